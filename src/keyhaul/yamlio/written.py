"""How each value of a YAML text is written, which a tree forgets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from yaml._yaml import CParser

from keyhaul.errors import KeyPath


@dataclass(frozen=True)
class Written:
    path: KeyPath
    line: int
    text: str | None
    """None for a collection or an alias."""
    is_plain: bool
    tag: str
    """YAML's own tags without their prefix, such as `int`."""
    anchor: str | None
    """That which it defines or, as an alias, names."""
    is_alias: bool
    is_key: bool


def written_nodes(text: str) -> Iterator[list[Written]]:
    """Those of each document, in order. `parse_yaml` must have accepted the text."""
    following: Callable[[], Any] = CParser(text).get_event
    following()
    while not isinstance(following(), yaml.StreamEndEvent):
        yield list(_nodes(following(), following, (), False))
        following()


def _nodes(event: Any, following: Callable[[], Any], path: KeyPath, is_key: bool) -> Iterator[Written]:
    yield Written(
        path,
        event.start_mark.line + 1,
        getattr(event, "value", None),
        not getattr(event, "style", None),
        (getattr(event, "tag", None) or "").removeprefix("tag:yaml.org,2002:"),
        event.anchor,
        isinstance(event, yaml.AliasEvent),
        is_key,
    )
    if isinstance(event, yaml.SequenceStartEvent):
        index = 0
        while not isinstance(item := following(), yaml.SequenceEndEvent):
            yield from _nodes(item, following, (*path, index), is_key)
            index += 1
    elif isinstance(event, yaml.MappingStartEvent):
        while not isinstance(key := following(), yaml.MappingEndEvent):
            yield from _nodes(key, following, path, True)
            yield from _nodes(following(), following, (*path, getattr(key, "value", "?")), is_key)
