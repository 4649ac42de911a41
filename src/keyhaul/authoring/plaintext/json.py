"""Reads JSON so that each value comes back as it was typed, and notes those that cannot."""

import json
import math
import re
from typing import Any

from keyhaul.authoring.plaintext.fields import PlaintextField, top_of
from keyhaul.authoring.plaintext.reading import Plaintext, PlaintextSource
from keyhaul.errors import InputError
from keyhaul.secrets.sops.json_writer import format_number
from keyhaul.secrets.sops.selection import leaves_of
from keyhaul.yamlio.parse import parse_json
from keyhaul.yamlio.scalars import format_float
from keyhaul.yamlio.tree import MapEntry, Mapping, Node, decode

_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


class _Number(str):
    """As it was written."""


def read_json(source: PlaintextSource, result: Plaintext) -> list[Node]:
    text = decode(source.data)
    before = leaves_of(parse_json(decode(source.shown)), source.rule) if source.shown else ()
    shown = {(leaf.path, repr(leaf.value)) for leaf in before}

    def read(node: Any, written: Any, field: PlaintextField) -> Node:
        if isinstance(node, Mapping):
            field, entries = field.entering(node), []
            for entry, (key, child) in zip(node.entries(), written, strict=True):
                _check_text(key, field)
                entries.append(MapEntry(entry.key, read(entry.value, child, field.below(str(entry.key)))))
            return Mapping([*entries])
        if isinstance(node, list):
            return [read(item, written[index], field.below(index)) for index, item in enumerate(node)]
        if isinstance(node, str):
            _check_text(written, field)
        elif node is not None and field.is_text and (field.path, repr(node)) not in shown:
            return str(written) if isinstance(written, _Number) else json.dumps(node)
        elif isinstance(node, float) and not math.isfinite(node):
            raise InputError("the number is too large for sops", key_path=field.path, hint="quote it")
        elif isinstance(node, float) and not field.is_number and not _is_kept(node, written):
            hint = "quote it to keep it as it is written, or write the number in its shortest decimal form"
            message = "the number would come back spelled differently"
            result.changes.append(InputError(message, key_path=field.path, hint=hint))
        return node  # type: ignore[no-any-return]

    tree = parse_json(text)
    spelled = json.loads(text, object_pairs_hook=tuple, parse_int=_Number, parse_float=_Number)
    tree = read(tree, spelled, top_of(source.name))
    for leaf in leaves_of(tree, source.rule):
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
    return [tree]


def _is_kept(number: float, written: str) -> bool:
    """Python writes 1e-05 where Go writes 0.00001, with the same digits."""
    return written in (format_number(number), format_float(number)) or (
        "e" in written and written == repr(number)
    )


def _check_text(text: str, field: PlaintextField) -> None:
    if _HALF_A_PAIR.search(text):
        raise InputError(
            "the text has half of a surrogate pair, which UTF-8 cannot hold",
            key_path=field.path,
            hint="correct the \\u escape",
        )
