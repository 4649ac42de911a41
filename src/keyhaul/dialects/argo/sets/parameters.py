"""A generator's sets of parameters: how they are flattened, selected, named and joined."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from keyhaul.build.go_text import spelling
from keyhaul.build.schema import Spec
from keyhaul.errors import InputError
from keyhaul.label_selectors import Requirement
from keyhaul.model import Object
from keyhaul.yamlio.objects import leaves, scalar_text, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "!"}
_SLUG_LENGTH = 50


class Texts(dict[str, Any]):
    """Go's map[string]string, in which a template finds an empty text under a missing key."""


class _Expression(Spec, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values, and the other operators take none")


class Selector(Spec, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[_Expression, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.match_labels or self.match_expressions)

    def matches(self, labels: Mapping[str, object]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            Requirement(each.key, _OPERATORS[each.operator], frozenset(each.values)).holds(labels)
            for each in self.match_expressions
        )


def text_of(value: Any) -> str:
    return "<nil>" if value is None else scalar_text(value)


def flattened(parameters: Object) -> Object:
    return {".".join(map(str, path)): text_of(value) for path, value in leaves(parameters)}


def overlaid(base: Any, over: Any) -> Any:
    """Maps are merged at every depth. Anything else takes the place of what was there."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return type(base)(base | {key: overlaid(base.get(key), each) for key, each in over.items()})


def maps_in(text: str) -> list[Object]:
    found = to_object(next(iter(parse_yaml(text, kubectl_dialect)), None))
    maps = found if isinstance(found, list) else [{} if found is None else found]
    if not all(isinstance(each, dict) for each in maps):
        raise InputError("a generator's parameters must be a map or a list of maps")
    return maps


def normalized(name: str) -> str:
    return re.sub(r"[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def slug(name: str) -> str:
    """Of a branch. A long one is cut after a whole word."""
    spelt = re.sub(
        r"[&@]|[^\x00-\x7f]", lambda each: spelling(each[0]), re.sub("[\"'\U00010000-\U0010ffff]", "", name)
    )
    text = re.sub("[^a-z0-9]+", "-", spelt.lower()).strip("-")
    if len(text) <= _SLUG_LENGTH:
        return text
    return text[: _SLUG_LENGTH + 1].rpartition("-")[0] or text[:_SLUG_LENGTH]
