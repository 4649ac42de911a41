"""A label selector as a spec holds it, with `matchLabels` and `matchExpressions`."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from keyhaul.build.schema import Spec
from keyhaul.label_selectors import Requirement, Selector

_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "!"}


class _Expression(Spec, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values, and the other operators take none")


class LabelSelector(Spec, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[_Expression, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.match_labels or self.match_expressions)

    def parsed(self) -> Selector:
        labels = (Requirement(key, "in", frozenset([value])) for key, value in self.match_labels.items())
        others = (
            Requirement(each.key, _OPERATORS[each.operator], frozenset(each.values))
            for each in self.match_expressions
        )
        return Selector((*labels, *others))

    def matches(self, labels: Mapping[str, object]) -> bool:
        return self.parsed().matches(labels)
