"""Decrypted trees: comparing them, and changing each of their values."""

from collections.abc import Callable, Hashable

from keyhaul.errors import KeyPath
from keyhaul.secrets.sops.envelope import to_bytes, type_name
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node, Revealed, Scalar

Change = Callable[[KeyPath, Scalar], Node]


def content(node: Node | Comment | MapEntry) -> Hashable:
    """Equal for equal plaintext. Python alone takes 1 for True, and NaN for unequal to itself."""
    if isinstance(node, Mapping):
        return "map", tuple(map(content, node.items))
    if isinstance(node, list):
        return "list", tuple(map(content, node))
    if isinstance(node, MapEntry):
        return "entry", content(node.key), content(node.value)
    if isinstance(node, Comment):
        return "comment", node.text
    value = node.value if isinstance(node, Revealed) else node
    if value is None:
        return None
    # Releases of sops differ on whether a whole number in JSON is a float.
    return type_name(value).replace("float", "int"), to_bytes(value)


def with_values(mapping: Mapping, change: Change, path: KeyPath = ()) -> Mapping:
    """As in the context of an encrypted value, the path has keys but no indexes."""
    items = [
        MapEntry(item.key, _changed(item.value, change, (*path, str(item.key))), item.line)
        if isinstance(item, MapEntry)
        else item
        for item in mapping.items
    ]
    return Mapping(items, mapping.line)


def unmarked(mapping: Mapping) -> Mapping:
    """Without the marks of what was encrypted, so that an encrypted `kind` reads like any other."""
    return with_values(mapping, lambda _, value: value)


def _changed(node: Node, change: Change, path: KeyPath) -> Node:
    if isinstance(node, Mapping):
        return with_values(node, change, path)
    if isinstance(node, list):
        return [item if isinstance(item, Comment) else _changed(item, change, path) for item in node]
    return change(path, node.value if isinstance(node, Revealed) else node)
