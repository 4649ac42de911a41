"""JSON with the bytes that Go's encoder gives it."""

import json
import re

from keyhaul.yamlio.scalars import format_float
from keyhaul.yamlio.tree import Comment, Mapping, Node, Revealed, Timestamp

_ESCAPED_FOR_HTML = re.compile("[<>&\u2028\u2029]")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


def format_json(document: Mapping) -> str:
    return _value(document, "\n") + "\n"


def _value(node: Node, newline: str) -> str:
    inner = newline + "\t"
    if isinstance(node, Mapping):
        members = [f"{_value(entry.key, inner)}: {_value(entry.value, inner)}" for entry in node.entries()]
        return "{" + inner + f",{inner}".join(members) + newline + "}" if members else "{}"
    if isinstance(node, list):
        members = [_value(item, inner) for item in node if not isinstance(item, Comment)]
        return "[" + inner + f",{inner}".join(members) + newline + "]" if members else "[]"
    if isinstance(node, Revealed):
        node = node.value
    if isinstance(node, float):
        return format_float(node, range(-6, 21)).replace("e-0", "e-")
    text = json.dumps(node.text if isinstance(node, Timestamp) else node, ensure_ascii=False)
    return _NOT_UTF8.sub(r"\\ufffd", _ESCAPED_FOR_HTML.sub(lambda match: f"\\u{ord(match[0]):04x}", text))
