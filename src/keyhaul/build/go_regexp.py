"""Regular expressions that a repository wrote for a Go program."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=512)
def compiled(pattern: str) -> Any:
    """None if Go would refuse it."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeError):
        return None
