"""Matches a path against all the rules of a .sops.yaml in one pass."""

from collections.abc import Sequence
from contextlib import suppress

import re2

from keyhaul.secrets.sops.selection import regex_problem

_FEW = 16


class PathPatterns:
    """It only narrows the rules down, so it may always answer with all of them."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._count = len(patterns)
        self._set = None
        if self._count > _FEW:
            options = re2.Options()
            options.log_errors, options.max_mem = False, 64 << 20
            with suppress(re2.error):
                together = re2.Set.SearchSet(options)
                # A broken rule stops every file that comes to it. The last pattern shows that a search ended.
                for pattern in (*patterns, ""):
                    together.Add(b"" if regex_problem(pattern) else pattern.encode(errors="replace"))
                together.Compile()
                self._set = together

    def candidates(self, path: str) -> Sequence[int]:
        """In the order of the rules."""
        found = sorted(self._set.Match(path.encode(errors="replace")) or ()) if self._set else []
        return found[:-1] if found[-1:] == [self._count] else range(self._count)
