"""Lines for findings in files whose trees have none."""

import json
import re
from bisect import bisect_left
from functools import cached_property

from keyhaul.errors import KeyPath
from keyhaul.secrets.sops.selection import Leaf

_QUOTED = re.compile(rb'"(?>[^"\\\n]++|\\.)*+"?')


def line_at(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, max(position, 0)) + 1


class Lines:
    """Reads the file once, however many findings it has, and only if it has one."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def of(self, leaf: Leaf) -> int:
        return leaf.line or self.in_json(leaf.path)

    def in_json(self, path: KeyPath) -> int:
        """Where the path's keys first appear one after another."""
        position = 0
        for key in path:
            if isinstance(key, str):
                starts = self._quoted.get(json.dumps(key, ensure_ascii=False).encode(errors="replace"), [])
                if (index := bisect_left(starts, position)) < len(starts):
                    position = starts[index]
        return self.at(position)

    def at(self, position: int) -> int:
        return bisect_left(self._ends, position) + 1

    def start_of(self, line: int) -> int:
        before = min(line - 1, len(self._ends))
        return self._ends[before - 1] + 1 if before > 0 else 0

    @cached_property
    def _ends(self) -> list[int]:
        return [each.start() for each in re.finditer(rb"\n", self._data)]

    @cached_property
    def _quoted(self) -> dict[bytes, list[int]]:
        starts: dict[bytes, list[int]] = {}
        for each in _QUOTED.finditer(self._data):
            starts.setdefault(each[0], []).append(each.start())
        return starts
