"""Evaluates a trigger's `when` and `oncePer`, over their variables alone, in bounded steps and sizes."""

import operator
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote_plus

from keyhaul.build.go_regexp import compiled
from keyhaul.dialects.argo.notifications.grammar import Node, parse
from keyhaul.durations import parse_go_duration
from keyhaul.errors import InputError, LimitError

_STEPS, _LONGEST = 100_000, 2**18
_UNITS = {"Millisecond": 0.001, "Second": 1, "Minute": 60, "Hour": 3600}
_PACKAGES = {
    "time": {name: timedelta(seconds=seconds) for name, seconds in _UNITS.items()},
    "strings": {},
    "repo": {},
}
_VARIABLES = ("app", "appProject", "context", "#", *_PACKAGES)


class AbsentError(Exception):
    """It reads a field of nil. Triggers do so until the first sync, and are then false."""


def _time(text: str) -> datetime:
    if text is None:
        raise AbsentError
    return datetime.fromisoformat(text).astimezone(UTC)


def _replaced(text: str, old: str, new: str) -> str:
    _bound(len(text) + text.count(old) * len(new))
    return text.replace(old, new)


def _joined(items: list[str], between: str = "") -> str:
    _bound(sum(map(len, items)) + len(items) * len(between))
    return between.join(items)


def _matches(text: str, pattern: str) -> bool:
    _bound(len(text) * len(pattern) // 100)
    return bool(compiled(pattern).search(text))


def _bound(size: int) -> None:
    if size > _LONGEST:
        raise LimitError("it makes too large a value")


def printed(value: Any, depth: int = 0) -> str:
    """As Go's %v, near enough to tell values apart."""
    if isinstance(value, list | dict):
        _bound(_LONGEST * depth // 20)
        parts, size = [], 0
        for each in value if isinstance(value, list) else (list(pair) for pair in sorted(value.items())):
            parts.append(printed(each, depth + 1))
            _bound(size := size + len(parts[-1]) + 1)
        return f"[{' '.join(parts)}]"
    return "<nil>" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _equal(left: Any, right: Any) -> bool:
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "int": lambda value: int(float(value)),
    "float": float,
    "abs": abs,
    "string": printed,
    "lower": str.lower,
    "upper": str.upper,
    "trim": str.strip,
    "trimPrefix": str.removeprefix,
    "trimSuffix": str.removesuffix,
    "hasPrefix": str.startswith,
    "hasSuffix": str.endswith,
    "replace": _replaced,
    "split": lambda text, between: text.split(between) if between else list(text),
    "join": _joined,
    "keys": lambda entries: list(entries.keys()),
    "values": lambda entries: list(entries.values()),
    "first": lambda items: items[0] if items else None,
    "last": lambda items: items[-1] if items else None,
    "now": lambda: datetime.now(UTC),
    "date": _time,
    "duration": lambda text: timedelta(seconds=1) * parse_go_duration(text),  # type: ignore[operator]
}
_PREDICATES: dict[str, Callable[[list[Any], list[Any]], Any]] = {
    "all": lambda _, results: all(results),
    "any": lambda _, results: any(results),
    "none": lambda _, results: not any(results),
    "one": lambda _, results: sum(results) == 1,
    "count": lambda _, results: sum(results),
    "map": lambda _, results: results,
    "filter": lambda items, results: [each for each, holds in zip(items, results, strict=True) if holds],
    "find": lambda items, results: items[results.index(True)] if any(results) else None,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "Parse": lambda _, text: _time(text),
    "Now": lambda _: datetime.now(UTC),
    "ToUpper": lambda _, text: str.upper(text),
    "ToLower": lambda _, text: str.lower(text),
    "ReplaceAll": lambda _, *texts: _replaced(*texts),
    "QueryEscape": lambda _, text: quote_plus(text),
    "Add": datetime.__add__,
    "Sub": datetime.__sub__,
    "Before": lambda one, other: datetime.timestamp(one) < datetime.timestamp(other),
    "After": lambda one, other: datetime.timestamp(one) > datetime.timestamp(other),
    "Equal": lambda one, other: datetime.timestamp(one) == datetime.timestamp(other),
    "UTC": lambda moment: moment.astimezone(UTC),
    "Unix": lambda moment: int(moment.timestamp()),
    "Hour": lambda moment: moment.hour,
    "Minute": lambda moment: moment.minute,
    "Seconds": timedelta.total_seconds,
    "Minutes": lambda span: span.total_seconds() / 60,
    "Hours": lambda span: span.total_seconds() / 3600,
}
_OF_TEXTS: dict[str, Callable[[str, str], bool]] = {
    "contains": str.__contains__,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "matches": _matches,
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
}


def check(text: str) -> None:
    try:
        nodes = list(_walk(parse(text)))
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    for kind, *parts in nodes:
        if kind == "name" and parts[0] not in _VARIABLES:
            raise InputError("it uses a variable other than app, appProject, context, time and strings")
        is_unknown = kind == "call" and parts[0] not in _FUNCTIONS and parts[0] not in _PREDICATES
        if is_unknown or (kind == "method" and parts[0] not in _METHODS):
            raise InputError("it calls a function that keyhaul lacks")


def _walk(node: Node) -> Iterator[Node]:
    yield node
    match node:
        case ("chain", start, steps):
            below = [start]
            for key, _, arguments in steps:
                below += [key] if arguments is None else [("method", key[1]), *arguments]
        case ("list", items) | ("call", _, items):
            below = items
        case _:
            below = [each for each in node[1:] if isinstance(each, tuple)]
    for each in below:
        yield from _walk(each)


def evaluate(text: str, variables: Mapping[str, Any]) -> Any:
    try:
        return _Run({**_PACKAGES, **variables}).value(parse(text))
    except (TypeError, ValueError, AttributeError, ArithmeticError, KeyError, RecursionError):
        raise InputError("it gives an operator or a function a value that does not fit") from None


class _Run:
    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables, self._steps = variables, 0

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _STEPS:
            raise LimitError(f"it takes more than {_STEPS:,} steps")

    def value(self, node: Node) -> Any:
        result = self._value(node)
        self._spend(1 + (len(result) // 16 if isinstance(result, str | list) else 0))
        return result

    def _value(self, node: Node) -> Any:
        match node:
            case ("name", name):
                return self._variables[name]
            case ("list", items):
                return list(map(self.value, items))
            case ("not", operand):
                return not self._truth(operand)
            case ("negative", operand):
                return -self.value(operand)
            case ("choice", condition, chosen, otherwise):
                return self.value(chosen if self._truth(condition) else otherwise)
            case ("binary", sign, left, right):
                return self._binary(sign, left, right)
            case ("call", name, arguments):
                return self._call(name, arguments)
            case ("chain", start, steps):
                return self._chain(self.value(start), steps)
        return node[1]

    def _truth(self, node: Node) -> bool:
        if not isinstance(result := self.value(node), bool):
            raise AbsentError if result is None else TypeError
        return result

    def _binary(self, sign: str, first: Node, second: Node) -> Any:
        if sign in ("and", "&&"):
            return self._truth(first) and self._truth(second)
        if sign in ("or", "||"):
            return self._truth(first) or self._truth(second)
        left = self.value(first)
        if sign == "??":
            return self.value(second) if left is None else left
        right = self.value(second)
        if sign in ("==", "!=", "in"):
            if isinstance(left, list):  # shared parts can make one far larger than it looks
                self._spend(len(printed(left)) * (1 + len(right or ())))
            if sign != "in":
                return _equal(left, right) == (sign == "==")
            if not isinstance(right, list | dict | None):
                raise TypeError
            return any(_equal(left, each) for each in right or ())
        if sign in _OF_TEXTS:
            return left is not None and right is not None and _OF_TEXTS[sign](left, right)
        return _computed(sign, left, right)

    def _call(self, name: str, arguments: tuple[Node, ...]) -> Any:
        values = list(map(self.value, arguments[:1] if name in _PREDICATES else arguments))
        if values[:1] == [None] and name != "string":
            raise AbsentError
        if name not in _PREDICATES:
            result = _FUNCTIONS[name](*values)
            self._spend(len(result) if isinstance(result, list) else 0)
            return result
        (_, predicate), outer, results = arguments, self._variables.get("#"), []
        for each in list.copy(values[0]):
            self._variables["#"] = each
            results.append(self.value(predicate) if name == "map" else self._truth(predicate))
        self._variables["#"] = outer
        return _PREDICATES[name](values[0], results)

    def _chain(self, current: Any, steps: tuple[Node, ...]) -> Any:
        for key_node, is_optional, arguments in steps:
            if current is None:
                if is_optional:
                    return None
                raise AbsentError
            key = self.value(key_node)
            if arguments is not None:
                current = _METHODS[key](current, *map(self.value, arguments))
            elif not isinstance(current, list):
                current = dict.get(current, key)
            elif -len(current) <= key < len(current):
                current = current[key]
            else:
                raise AbsentError
        return current


def _computed(sign: str, left: Any, right: Any) -> Any:
    if left is None or right is None:
        raise AbsentError
    for each in (left, right):  # Python would repeat or format these
        if isinstance(each, list | dict) or (isinstance(each, str) and sign in "*%"):
            raise TypeError
    result = _OPERATORS[sign](left, right)
    if isinstance(result, int) and abs(result) >= 2**63:
        raise OverflowError
    return result
