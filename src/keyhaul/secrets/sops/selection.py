"""Which leaves a file's rule encrypts. The rule decides, never the look of a value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import re2

RULE_NAMES = (
    "unencrypted_suffix",
    "encrypted_suffix",
    "unencrypted_regex",
    "encrypted_regex",
    "unencrypted_comment_regex",
    "encrypted_comment_regex",
)


@dataclass(frozen=True)
class Rule:
    """A key or a comment that matches marks its whole subtree."""

    name: str
    pattern: str

    @property
    def reads_comments(self) -> bool:
        return "comment" in self.name

    def marks_key(self, key: str) -> bool:
        if self.name.endswith("suffix"):
            return key.endswith(self.pattern)
        return not self.reads_comments and _searcher(self.pattern)(key)

    def marks_comment(self, text: str) -> bool:
        return self.reads_comments and _searcher(self.pattern)(text)

    def encrypts(self, marked: bool) -> bool:
        return marked == self.name.startswith("encrypted")


@lru_cache(maxsize=64)
def _searcher(pattern: str) -> Callable[[str], bool]:
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern.encode(errors="replace"), options)
    except re2.error:
        return lambda _: False  # as in sops, a regex that does not compile matches nothing
    return lambda text: compiled.search(text.encode(errors="replace")) is not None
