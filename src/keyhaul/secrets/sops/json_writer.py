"""JSON with the bytes that Go's encoder gives it."""

import json
import re

from keyhaul.yamlio.scalars import format_float
from keyhaul.yamlio.tree import Comment, Mapping, Node, Revealed, Timestamp

_ESCAPED_FOR_HTML = re.compile("[<>&\u2028\u2029]")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


def format_json(document: Node, indent: int | None = None) -> str:
    return _value(document, "\n", "\t" if indent is None else " " * indent) + "\n"


def format_number(number: float) -> str:
    return format_float(number, range(-6, 21)).replace("e-0", "e-")


def _value(node: Node, newline: str, step: str) -> str:
    inner = newline + step
    if isinstance(node, Mapping):
        members = [
            f"{_value(entry.key, inner, step)}: {_value(entry.value, inner, step)}"
            for entry in node.entries()
        ]
        return "{" + inner + f",{inner}".join(members) + newline + "}" if members else "{}"
    if isinstance(node, list):
        members = [_value(item, inner, step) for item in node if not isinstance(item, Comment)]
        return "[" + inner + f",{inner}".join(members) + newline + "]" if members else "[]"
    if isinstance(node, Revealed):
        node = node.value
    if isinstance(node, float):
        return format_number(node)
    text = json.dumps(node.text if isinstance(node, Timestamp) else node, ensure_ascii=False)
    return _NOT_UTF8.sub(r"\\ufffd", _ESCAPED_FOR_HTML.sub(lambda match: f"\\u{ord(match[0]):04x}", text))
