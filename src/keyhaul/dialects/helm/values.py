"""Merges values in the order, and with the quirks, of helm-controller."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from keyhaul import limits
from keyhaul.build.choices import UNASKED, Choices, Readings, Result
from keyhaul.build.problems import AlteredValueError
from keyhaul.dialects.helm.integers import Integer
from keyhaul.dialects.helm.release import ValuesSource
from keyhaul.errors import InputError, LimitError
from keyhaul.model import Object
from keyhaul.yamlio.objects import scalar_text, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import go_prints_in_full, kubectl_dialect

_STEP = re.compile(r"((?:\\.|[^.\[\\])+)|\[([0-9]{1,5})\]")
_ASSIGNMENT = re.compile(
    r"((?:\\.|[^=,\\])+)=(?:\{((?:\\.|[^}\\])*)\}|(?!\{)((?:\\.|[^,\\])*\\?))(?:,|\Z)", re.DOTALL
)
_ITEM = re.compile(r"((?:\\.|[^,\\])*)(?:,|\Z)", re.DOTALL)
_WHY = "helm --set reads commas, backslashes, braces and quotes as syntax, and gives words and digits a type"

Assignments = list[tuple[str, Any]]


def merge_values(
    inline: Object, sources: Sequence[tuple[ValuesSource, str]], choices: Choices = UNASKED
) -> Object:
    """Inline values are merged both before and after a targetPath, and share their nested maps with
    the result. So a targetPath beats an inline value only inside a map that no earlier source has.
    """
    inline, result = copy.deepcopy(inline), Object()
    for source, text in sources:
        try:
            if source.target_path:
                result = merge_maps(result, inline)
                assign(result, _at_target_path(source, text, choices))
            else:
                result = merge_maps(result, parse_values(text))
        except AlteredValueError:
            raise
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


def _at_target_path(source: ValuesSource, text: str, choices: Choices) -> Assignments:
    path = source.target_path
    if source.literal:
        return [(path, text)]
    is_quoted = text[:1] in ("'", '"') and text[0] == text[-1]
    parsed = parse_set(path, text.strip("'\"") if is_quoted else text, as_strings=is_quoted)
    what = f"the key {source.key} of {source.kind} {source.name}, at the targetPath {path},"
    return choose(path, text, parsed, choices, what, is_secret=source.is_secret)


def choose(
    path: str,
    text: str,
    parsed: Assignments | None,
    choices: Choices,
    what: str,
    *,
    is_secret: bool,
    loses_text: bool = False,
    why: str = _WHY,
) -> Assignments:
    """Between the stored text and what `--set` makes of it. A public value may be meant as that syntax."""
    stored = [(path, text)]
    if parsed is None:  # helm refuses it, so nobody has been given another value
        return stored
    value = parsed[0][1]
    is_same = len(parsed) == 1 and not isinstance(value, list | None) and scalar_text(value) == text
    if is_secret:
        # A secret cannot go on helm's command line, and in a file every number is a float.
        parsed = [(name, _without_integers(each)) for name, each in parsed]
        is_same = is_same and go_prints_in_full(value)
    if is_same:
        return parsed
    has_stray_backslash = any(not each or each.isalnum() for each in re.findall(r"\\(.?)", text, re.DOTALL))
    is_meant = not (is_secret or loses_text or has_stray_backslash or len(parsed) > 1)
    chosen: Assignments = choices.pick(
        [path], Readings(stored, parsed, Result.ALTERED if is_meant else None), what, why
    )
    return chosen


def _without_integers(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_integers, value))
    return int(value) if isinstance(value, Integer) else value


def parse_set(path: str, text: str, *, as_strings: bool) -> Assignments | None:
    """As `helm --set PATH=TEXT`, in which a comma starts another assignment. None if helm refuses it."""
    line, position, assignments = f"{path}={text}", 0, []

    def value(escaped: str) -> Any:
        return _unescaped(escaped) if as_strings else _typed(_unescaped(escaped))

    while position < len(line):
        if not (match := _ASSIGNMENT.match(line, position)):
            return None
        items = _ITEM.findall(match[2] or "")
        listed = items[:-1] if len(items) > 1 and not match[2].endswith(",") else items
        assignments.append((match[1], value(match[3]) if match[2] is None else list(map(value, listed))))
        position = match.end()
    return assignments


def assign(values: Object, assignments: Assignments) -> None:
    indexes = 0
    for path, value in assignments:
        steps = _steps(path)
        indexes += sum(step for step in steps if isinstance(step, int))  # a list is filled up to its index
        if indexes > limits.LIST_INDEXES:
            raise LimitError(f"the list indexes add up to more than {limits.LIST_INDEXES:,}")
        _set(values, steps, value)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.?)", r"\1", text, flags=re.DOTALL)


def _typed(text: str) -> Any:
    if text.lower() in ("true", "false", "null"):
        return {"true": True, "false": False, "null": None}[text.lower()]
    is_integer = re.fullmatch(r"0|(?:[-+][0-9]|[1-9])[0-9]{0,18}", text) and abs(int(text)) < 2**63
    return Integer(text) if is_integer else text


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
