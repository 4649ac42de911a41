"""Where passing through sops would change what a JSON file says."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from keyhaul.errors import InputError, KeyhaulError, KeyPath
from keyhaul.secrets.sops.json_writer import format_number
from keyhaul.secrets.sops.selection import Rule, leaves_of
from keyhaul.yamlio.parse import parse_json
from keyhaul.yamlio.scalars import format_float
from keyhaul.yamlio.tree import Node, decode

_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


class _Number(str):
    """As it was written."""


def read_json(data: bytes, rule: Rule) -> tuple[list[Node], list[KeyhaulError]]:
    text = decode(data)
    tree = parse_json(text)
    for leaf in leaves_of(tree, rule):
        if (
            not leaf.selected
            and type(leaf.value) is int
            and format_float(float(leaf.value)) != str(leaf.value)
        ):
            raise InputError(
                "some releases of sops round this integer, and would then find the MAC wrong",
                key_path=leaf.path,
                hint="quote it, or let the rule encrypt it",
            )
    written = json.loads(text, object_pairs_hook=tuple, parse_int=_Number, parse_float=_Number)
    return [tree], list(_changes(written, ()))


def _changes(node: Any, path: KeyPath) -> Iterator[KeyhaulError]:
    if isinstance(node, tuple):
        for key, child in node:
            yield from _changes(key, path)
            yield from _changes(child, (*path, key))
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from _changes(child, (*path, index))
    elif isinstance(node, _Number):
        value = parse_json(node)
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError("the number is too large for sops", key_path=path, hint="quote it")
        if isinstance(value, float) and format_number(value) != node:
            yield InputError(
                "the number will be spelled differently when decrypted",
                key_path=path,
                hint="quote it to keep it as it is written",
            )
    elif isinstance(node, str) and _HALF_A_PAIR.search(node):
        raise InputError(
            "the text has half of a surrogate pair, which UTF-8 cannot hold",
            key_path=path,
            hint="correct the \\u escape",
        )
