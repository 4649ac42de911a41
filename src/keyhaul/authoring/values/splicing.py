"""Copies of a tree with one value set or removed. The tree may be decrypted or as it is stored."""

from keyhaul.authoring.values.paths import child, has, places
from keyhaul.errors import InputError, KeyPath
from keyhaul.secrets.sops.selection import Rule
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node


def with_value(node: Node, path: KeyPath, value: Node, depth: int = 0) -> Node:
    """As in sops, what is missing on the way is made, and an index past the end appends."""
    if depth == len(path):
        return value
    step = path[depth]
    if not isinstance(node, Mapping | list):
        node = [] if isinstance(step, int) else Mapping()
    new = with_value(child(node, step), path, value, depth + 1)
    if isinstance(node, list) and isinstance(step, int):
        place = places(node)[step] if has(node, step) else len(node)
        return [*node[:place], new, *node[place + 1 :]]
    if not isinstance(node, Mapping) or isinstance(step, int):
        message = "this is a list, and takes an index" if isinstance(node, list) else "this is not a list"
        raise InputError(message, key_path=path[:depth])
    items = list(node.items)
    found = _entries(node, step)
    # Of a repeated key most readers take the last, so each gets the value.
    for place in found if depth == len(path) - 1 else found[:1]:
        items[place] = MapEntry(step, new)
    return Mapping(items if found else [*items, MapEntry(step, new)], node.line)


def without(node: Node, path: KeyPath, rule: Rule) -> Node:
    """The path must exist."""
    step = path[0]
    if len(path) > 1:
        rest = without(child(node, step), path[1:], rule)
        if not isinstance(node, Mapping):
            return with_value(node, (step,), rest)
        items = list(node.items)
        items[_entries(node, step)[0]] = MapEntry(step, rest)
        return Mapping(items, node.line)
    if isinstance(node, Mapping):
        gone = _with_own_comments(list(node.items), _entries(node, step), rule)
        return Mapping([item for place, item in enumerate(node.items) if place not in gone], node.line)
    assert isinstance(node, list)
    gone = _with_own_comments(list(node), [places(node)[int(step)]], rule)
    return [item for place, item in enumerate(node) if place not in gone]


def _entries(mapping: Mapping, key: str | int) -> list[int]:
    return [at for at, item in enumerate(mapping.items) if isinstance(item, MapEntry) and item.key == key]


def _with_own_comments(items: list[object], removed: list[int], rule: Rule) -> set[int]:
    """A marker that stayed would pass to the next value, and might leave that in clear."""
    gone = set(removed)
    for place in removed:
        while (place := place - 1) >= 0 and isinstance(comment := items[place], Comment):
            if comment.inline or rule.marks_comment(comment.text):
                gone.add(place)
    return gone
