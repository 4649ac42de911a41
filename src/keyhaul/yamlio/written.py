"""How each value of a YAML text is written, which a tree forgets."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml._yaml import CParser

_TIGHT_COMMENT = re.compile(r"[ \t]+#[^\s#]")


@dataclass(repr=False, eq=False)
class Written:
    line: int
    text: str | None
    """None for a collection or an alias."""
    source: str
    """With its tag, anchor and quotes. Empty for a collection that is not in brackets on one line."""
    is_plain: bool
    tag: str
    """YAML's own tags without their prefix, such as `int`."""
    anchor: str | None
    touches_comment: bool
    """A # follows it, with no space after that."""
    is_map: bool
    children: list["Written"] = field(default_factory=list)
    """A list's items, or a map's keys and values in turn."""
    target: "Written | None" = None
    """What an alias names."""
    has_alias: bool = False


def written_documents(text: str) -> list[Written]:
    """`parse_yaml` must have accepted the text."""
    following: Callable[[], Any] = CParser(text).get_event
    anchors: dict[str, Written] = {}

    def read(event: Any) -> Written:
        children, end = [], event
        if isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(end := following(), yaml.CollectionEndEvent):
                children.append(read(end))
        is_short = end is event or (event.flow_style and event.start_mark.line == end.end_mark.line)
        node = Written(
            event.start_mark.line + 1,
            getattr(event, "value", None),
            text[event.start_mark.index : end.end_mark.index] if is_short else "",
            not getattr(event, "style", None),
            (getattr(event, "tag", None) or "").removeprefix("tag:yaml.org,2002:"),
            event.anchor,
            bool(_TIGHT_COMMENT.match(text, end.end_mark.index)),
            isinstance(event, yaml.MappingStartEvent),
            children,
        )
        if isinstance(event, yaml.AliasEvent):
            node.target = anchors[str(event.anchor)]
            node.target.has_alias = True
        elif event.anchor:
            anchors[event.anchor] = node
        return node

    documents = []
    following()
    while not isinstance(following(), yaml.StreamEndEvent):
        documents.append(read(following()))
        following()
    return documents
