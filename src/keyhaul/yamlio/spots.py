"""Where the scalars of a YAML text are, so that one can be read or rewritten alone."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import yaml
from yaml._yaml import CParser

from keyhaul.errors import InputError, KeyPath, LimitError
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_PROPERTIES = re.compile(r"(?:[&!]\S*\s*(?:#.*\s*)*)*")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Spot(NamedTuple):
    document: int
    path: KeyPath
    role: Literal["root", "key", "value", "item"]
    start: int
    """After its anchor and tag."""
    end: int
    value: str
    style: str
    """Empty for a plain scalar."""
    tag: str | None
    in_flow: bool
    indent: int
    """Of the map or list that holds it."""

    def read(self, written: str) -> Any:
        """What other text would be in its place. InputError if that is not one value."""
        written = f"!<{self.tag}> {written}" if self.tag else written
        entry = {"key": f"{written}: 0", "item": written}.get(self.role, f"key: {written}")
        if self.in_flow:
            text = f"[{entry}]" if self.role == "item" else f"{{{entry}}}"
        else:
            text = " " * self.indent + "- " * (self.role == "item") + entry
        match [to_object(tree) for tree in parse_yaml(text, kubectl_dialect)]:
            case [[item]] if self.role == "item":
                return item
            case [dict(one)] if self.role == "key" and list(one.values()) == [0]:
                return next(iter(one))
            case [dict(one)] if self.role == "value" and list(one) == ["key"]:
                return one["key"]
        raise InputError("it is not one value")


def scalars_of(text: str) -> tuple[list[Any], list[Spot]] | None:
    """The documents, and their scalars in the order of the text. None if it is not YAML."""
    try:
        documents = [to_object(tree) for tree in parse_yaml(text, kubectl_dialect)]
    except LimitError as error:
        error.line = None
        raise
    except InputError:
        return None
    events = iter(CParser(text).get_event, None)
    starts = (each for each in events if isinstance(each, yaml.DocumentStartEvent))
    spots: list[Spot] = []
    for number, _ in enumerate(starts):
        root = Spot(number, (), "root", 0, 0, "", "", None, False, 0)
        spots += _within(text, events, next(events), root)
    return documents, spots


def _within(text: str, events: Iterator[Any], event: Any, place: Spot) -> Iterator[Spot]:
    start, end, column = event.start_mark.index, event.end_mark.index, event.end_mark.column
    if isinstance(event, yaml.ScalarEvent):
        properties = _PROPERTIES.match(text, start, end)
        start = properties.end() if properties else start
        yield place._replace(start=start, end=end, value=event.value, style=event.style or "", tag=event.tag)
    elif not isinstance(event, yaml.AliasEvent):
        column -= text[end - 1 : end] == "-"  # a list that is not indented starts with its first dash
        inside, key = place._replace(in_flow=bool(event.flow_style), indent=column), ""
        for index, child in enumerate(events):
            if isinstance(child, yaml.CollectionEndEvent):
                return
            if isinstance(event, yaml.SequenceStartEvent):
                here = inside._replace(role="item", path=(*place.path, index))
            else:
                key = key if index % 2 else getattr(child, "value", "")
                here = inside._replace(role="value" if index % 2 else "key", path=(*place.path, key))
            yield from _within(text, events, child, here)


def quoted(text: str) -> str:
    """On one line, and the same string in YAML and in JSON."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False))
