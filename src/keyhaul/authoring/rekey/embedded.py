"""Puts re-keyed SOPS files back into the Secrets that hold them."""

import codecs
from collections.abc import Mapping as Table

from keyhaul.authoring.trees import content, with_values
from keyhaul.errors import InputError
from keyhaul.secrets.sops.embedded import clear_trees
from keyhaul.yamlio.replacing import with_strings_replaced
from keyhaul.yamlio.tree import Mapping, Node, decode


def in_tree(tree: Mapping, new: Table[str, str]) -> Mapping:
    return with_values(tree, lambda _, value: new.get(value, value) if isinstance(value, str) else value)


def in_clear_file(data: bytes, new: Table[str, str]) -> bytes:
    """Its comments and layout stay."""
    mark = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
    result = mark + with_strings_replaced(decode(data), new).encode(errors="surrogateescape")
    wanted: list[Node] = [
        in_tree(each, new) if isinstance(each, Mapping) else each for each in clear_trees(data)
    ]
    if list(map(content, clear_trees(result))) != list(map(content, wanted)):
        raise InputError(
            "a SOPS file inside this one cannot be replaced without changing something else",
            hint="write that value as one line of base64 under `data`",
        )
    return result
