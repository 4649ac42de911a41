"""Says in YAML's terms why a value does not fit a Struct. It never quotes the value, which may be secret."""

import re
from typing import Any

import msgspec
from msgspec import inspect

_TYPES = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a map",
}
_READ_AS = _TYPES | {"int": "a number", "float": "a decimal number", "bool": "a boolean", "null": "null"}


def mismatch(error: msgspec.ValidationError, shape: Any) -> tuple[str, str, str | None]:
    """The message, the place as in `.a[0].b`, and a hint."""
    what, is_key, place = str(error), "", ""
    if found := re.fullmatch(r"(.*) - at (`key` in )?`\$(.*)`", what, re.DOTALL):
        what, is_key, place = found[1], found[2], found[3]
    shown = place.replace("[...]", ".*")
    if isinstance(error.__cause__, ValueError):  # a Struct's own check, in our words
        return what, shown, None
    if found := re.fullmatch(r"Expected `([^`]+)`, got `([^`]+)`", what):
        wanted = [_TYPES[each] for each in found[1].split(" | ") if each in _TYPES]
        subject, got = "each key" if is_key else "the value", _READ_AS.get(found[2], "something else")
        is_unquoted = _TYPES["str"] in wanted and found[2] in ("int", "float", "bool")
        message = f"{subject} must be {' or '.join(wanted) or 'empty'}, but YAML reads it as {got}"
        return message, shown, "put it in quotes" if is_unquoted else None
    if found := re.fullmatch(r"Object missing required field `(.+)`", what):
        return f"the field {found[1]} is missing", shown, None
    if found := re.fullmatch(r"Object contains unknown field `(.+)`", what):
        return f"there is no field {found[1]}", shown, None
    if what.startswith("Invalid") and (choices := _choices(inspect.type_info(shape), place)):
        return f"the value must be {' or '.join(choices)}", shown, None
    if found := re.fullmatch(r"Expected `\w+` (of length )?([<>]=) (\S+)", what):
        bound = "at least" if found[2] == ">=" else "at most"
        return f"{'its length' if found[1] else 'the value'} must be {bound} {found[3]}", shown, None
    return "the value is not valid", shown, None


def _choices(kind: inspect.Type, place: str) -> list[str]:
    if isinstance(kind, inspect.UnionType):
        return [choice for each in kind.types for choice in _choices(each, place)]
    if not (step := re.match(r"\.([^.\[]+)|\[[^\]]*\]", place)):
        return (
            [str(each) for each in kind.values if each != ""] if isinstance(kind, inspect.LiteralType) else []
        )
    if isinstance(kind, inspect.StructType):
        inner = next((each.type for each in kind.fields if each.encode_name == step[1]), None)
    else:
        inner = getattr(kind, "item_type", None) or getattr(kind, "value_type", None)
    return _choices(inner, place[step.end() :]) if inner else []
