"""Takes a value only in the shape that is expected."""

from typing import Any, TypeVar

from keyhaul.model import Object
from keyhaul.yamlio.doubt import DoubtError, require

T = TypeVar("T")


def typed(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise DoubtError(f"a field that is no {kind.__name__}")
    return value


def listed(value: Any, kind: type[T]) -> list[T]:
    return [] if value is None else [typed(each, kind) for each in typed(value, list)]


def with_fields(value: Any, known: set[str]) -> Object:
    """A map of a kustomization, without its nulls. kustomize would take other letter cases too."""
    if value is None:
        return {}
    require(typed(value, dict).keys() <= known, "a field that is not built in process")
    return {key: each for key, each in value.items() if each is not None}
