"""The ordered tree that every format is read into. Unlike a dict it keeps repeated keys and comments."""

from dataclasses import dataclass, field
from typing import TypeAlias

from keyhaul.errors import InputError

MERGE_KEY = "<<"


@dataclass(frozen=True)
class Timestamp:
    """An unquoted date or time, in the RFC 3339 spelling that sops gives it."""

    text: str


class QuotedKey(str):
    """A key spelled "<<", which the quotes keep from being a merge key."""


Scalar: TypeAlias = str | int | float | bool | Timestamp | None


@dataclass(frozen=True)
class Comment:
    """Without its #. An inline one stands beside a value."""

    text: str
    inline: bool = False


@dataclass(slots=True, repr=False)
class Revealed:
    """A leaf that was encrypted in its file."""

    value: Scalar


@dataclass(slots=True)
class MapEntry:
    """One key of a map, with its value."""

    key: "Node"
    value: "Node"
    line: int | None = None


@dataclass(slots=True)
class Mapping:
    """A map, in the order in which it was written."""

    items: list[MapEntry | Comment] = field(default_factory=list)
    line: int | None = None

    def entries(self) -> list[MapEntry]:
        return [item for item in self.items if isinstance(item, MapEntry)]

    def get(self, key: str) -> "Node":
        for item in self.items:
            if isinstance(item, MapEntry) and item.key == key:
                return item.value
        return None

    def __contains__(self, key: str) -> bool:
        return key in [item.key for item in self.items if isinstance(item, MapEntry)]


Node: TypeAlias = Scalar | Revealed | Mapping | list["Node | Comment"]


def count_values(node: object) -> int:
    """Of a tree, or of an object."""
    if isinstance(node, Mapping):
        return 1 + sum(1 + count_values(getattr(item, "value", None)) for item in node.items)
    if isinstance(node, dict):
        return 1 + sum(2 if type(each) is str else 1 + count_values(each) for each in node.values())
    return 1 + sum(map(count_values, node)) if isinstance(node, list) else 1


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            "the file is not UTF-8 text",
            line=data.count(b"\n", 0, error.start) + 1,
            hint="save it as UTF-8; some Windows programs write UTF-16 or a legacy code page",
        ) from None
