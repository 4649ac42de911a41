"""Merges values in the order, and with the quirks, of helm-controller."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from keyhaul import limits
from keyhaul.errors import InputError, LimitError
from keyhaul.helm.release import ValuesSource
from keyhaul.model import Object
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_STEP = re.compile(r"((?:\\.|[^.\[\\])+)|\[([0-9]{1,5})\]")
_ASSIGNMENT = re.compile(
    r"((?:\\.|[^=,\\])+)=(?:\{((?:\\.|[^}\\])*)\}|(?!\{)((?:\\.|[^,\\])*\\?))(?:,|\Z)", re.DOTALL
)
_ITEM = re.compile(r"((?:\\.|[^,\\])*)(?:,|\Z)", re.DOTALL)


def merge_values(inline: Object, sources: Sequence[tuple[ValuesSource, str]]) -> Object:
    """Inline values are merged both before and after a targetPath, and share their nested maps with
    the result. So a targetPath beats an inline value only inside a map that no earlier source has.
    """
    inline, result = copy.deepcopy(inline), Object()
    for source, text in sources:
        try:
            if source.target_path:
                result = merge_maps(result, inline)
                _assign(result, source, text)
            else:
                result = merge_maps(result, parse_values(text))
        except InputError as error:
            name = f"{source.kind} {source.name}" + f", key {source.key}" * bool(source.namespace)
            raise (LimitError if isinstance(error, LimitError) else InputError)(
                f"the values from {name} cannot be used: {error.message}", hint=error.hint
            ) from None
    return merge_maps(result, inline)


def merge_maps(lower: Object, upper: Object) -> Object:
    merged = dict(lower)
    for key, value in upper.items():
        both_maps = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_maps(merged[key], value) if both_maps else value
    return merged


def parse_values(text: str) -> Object:
    values: Object = {}
    for document in map(to_object, parse_yaml(text.removeprefix("\ufeff"), kubectl_dialect)):
        if not isinstance(document, dict | None):
            raise InputError("they are not a map", hint="give a single value a targetPath")
        values = merge_maps(values, document or {})
    return values


def _assign(values: Object, source: ValuesSource, text: str) -> None:
    """As `helm --set PATH=TEXT`, in which a comma starts another assignment."""
    indexes = 0

    def assign(path: str, value: Any) -> None:
        nonlocal indexes
        steps = _steps(path)
        indexes += sum(step for step in steps if isinstance(step, int))  # a list is filled up to its index
        if indexes > limits.LIST_INDEXES:
            raise LimitError(f"the list indexes add up to more than {limits.LIST_INDEXES:,}")
        _set(values, steps, value)

    if source.literal:
        assign(source.target_path, text)
        return
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    line, position = f"{source.target_path}={text.strip(chr(34) + chr(39)) if is_quoted else text}", 0

    def value(escaped: str) -> Any:
        return _unescaped(escaped) if is_quoted else _typed(_unescaped(escaped))

    while position < len(line):
        if not (match := _ASSIGNMENT.match(line, position)):
            raise InputError(
                "a comma in the value starts another assignment, or a { a list", hint="set literal: true"
            )
        items = _ITEM.findall(match[2] or "")
        listed = items[:-1] if len(items) > 1 and not match[2].endswith(",") else items
        assign(match[1], value(match[3]) if match[2] is None else list(map(value, listed)))
        position = match.end()


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.?)", r"\1", text, flags=re.DOTALL)


def _typed(text: str) -> Any:
    if text.lower() in ("true", "false", "null"):
        return {"true": True, "false": False, "null": None}[text.lower()]
    is_integer = re.fullmatch(r"0|(?:[-+][0-9]|[1-9])[0-9]{0,18}", text) and abs(int(text)) < 2**63
    return int(text) if is_integer else text


def _steps(path: str) -> list[Any]:
    steps: list[Any] = [_unescaped(name) if name else int(index) for name, index in _STEP.findall(path)]
    if not steps:
        raise InputError("the targetPath names no key")
    if len(steps) > limits.NESTING:
        raise LimitError(f"values are nested more than {limits.NESTING} levels deep")
    return steps


def _set(values: Object, steps: list[Any], value: Any) -> None:
    parent: Any = values
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        _make_room(parent, step)
        if following is None:
            parent[step] = value
        elif parent[step] is None:
            parent[step] = [] if isinstance(following, int) else {}
        parent = parent[step]


def _make_room(parent: object, step: str | int) -> None:
    if isinstance(parent, list) and isinstance(step, int):
        parent.extend([None] * (step + 1 - len(parent)))
    elif isinstance(parent, dict) and isinstance(step, str):
        parent.setdefault(step, None)
    else:
        raise InputError("the targetPath does not fit the shape of the other values")
