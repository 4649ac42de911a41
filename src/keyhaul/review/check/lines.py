"""Lines for findings in files whose trees have none."""

import json

from keyhaul.errors import KeyPath


def line_at(data: bytes, position: int) -> int:
    return data.count(b"\n", 0, max(position, 0)) + 1


def json_line(data: bytes, path: KeyPath) -> int:
    """Where the path's keys first appear one after another."""
    position = 0
    for key in path:
        if isinstance(key, str):
            quoted = json.dumps(key, ensure_ascii=False).encode(errors="replace")
            position = max(position, data.find(quoted, position))
    return line_at(data, position)
