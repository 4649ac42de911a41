"""Where a value departs from its schema. No text quotes the value or a key of it."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple

from keyhaul.errors import KeyPath
from keyhaul.review.check.findings import Code
from keyhaul.review.check.renders.schemas.built_in import QUANTITY, Schema, built_in
from keyhaul.secrets.stand_in import holds_stand_in

_PRESERVES = "x-kubernetes-preserve-unknown-fields"
_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "string": ("a string", (str,)),
    "boolean": ("a boolean", (bool,)),
    "integer": ("an integer", (int,)),
    "number": ("a number", (int, float)),
    "array": ("a list", (list,)),
    "object": ("a map", (dict,)),
}
_INT_OR_STRING = "an integer or a string", (int, str)
_A_QUANTITY = "a quantity", (int, float, str)
_QUANTITY = re.compile(r"[+-]?[0-9]*(?:\.[0-9]*)?(?:[KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?")
_NUMBER_OR_BOOLEAN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?|true|false")
_FILLED_IN_LATER = re.compile(r"\$\{|^ENC\[|<path:")
_LEFT_OUT = ("status", "sops")
_MOST_LISTED = 12


class Fault(NamedTuple):
    code: Code
    path: KeyPath
    message: str
    fix: str
    guess: str = ""
    """A better fix, which tells something of the key or the value."""


def is_unknown(value: object) -> bool:
    """Whether a scalar takes the place of one that only a sync has."""
    if isinstance(value, dict | list):
        return False
    return holds_stand_in(value) or (isinstance(value, str) and _FILLED_IN_LATER.search(value) is not None)


def closest(word: str, among: Iterable[str], cutoff: float = 0.75) -> str | None:
    by_lower = {each.lower(): each for each in among}
    return next((by_lower[each] for each in get_close_matches(word[:256].lower(), by_lower, 1, cutoff)), None)


def faults_of(body: dict[str, Any], schema: Schema, *, is_custom: bool) -> list[Fault]:
    """The server writes `status`, and `sops` is for whatever decrypts the object in the cluster."""
    required = [each for each in _part(schema, "required", list) if each not in _LEFT_OUT]
    judged = {key: each for key, each in body.items() if key not in _LEFT_OUT}
    (walk := _Walk(is_custom)).fields(judged, {**schema, "required": required}, (), False)
    return walk.faults


def _part(schema: Any, key: str, kind: type) -> Any:
    """A CRD of the repository can have any shape."""
    part = schema.get(key) if isinstance(schema, dict) else None
    return part if isinstance(part, kind) else kind()


class _Walk:
    def __init__(self, is_custom: bool) -> None:
        self._is_custom = is_custom
        self.faults: list[Fault] = []

    def _value(self, value: Any, schema: Any, path: KeyPath, is_open: bool = False) -> None:
        if value is None or not schema or not isinstance(schema, dict):
            return  # a null is a field that was left out
        if not self._has_type(value, schema, path):
            return
        if isinstance(value, dict):
            self.fields(value, schema, path, is_open)
        elif isinstance(value, list):
            items, is_open = schema.get("items"), is_open or bool(schema.get(_PRESERVES))
            for index, item in enumerate(value):
                self._value(item, items, (*path, index), is_open)
        elif "enum" in schema:
            self._enum(value, _part(schema, "enum", list), path)

    def _has_type(self, value: Any, schema: Schema, path: KeyPath) -> bool:
        if "type" in schema:
            wanted = _TYPES.get(str(schema["type"]))
        else:
            wanted = _A_QUANTITY if QUANTITY in schema else None
        if schema.get("x-kubernetes-int-or-string"):
            wanted = _INT_OR_STRING
        if wanted is None:
            return True
        is_text = isinstance(value, str)
        if isinstance(value, wanted[1]) and isinstance(value, bool) == (bool in wanted[1]):
            if wanted is not _A_QUANTITY or not is_text or _QUANTITY.fullmatch(str(value).strip()):
                return True
            message, fix = (
                "the value is not a quantity",
                "write a number, with a suffix such as m, M, Mi or Gi",
            )
        else:
            found = next((name for name, types in _TYPES.values() if isinstance(value, types)), "none")
            message, fix = f"the value must be {wanted[0]}, but it is {found}", f"write {wanted[0]}"
        if not (is_text and is_unknown(value)):
            is_quoted = is_text and {int, bool} & {*wanted[1]} and _NUMBER_OR_BOOLEAN.fullmatch(value)
            guess = f"{fix}, without quotes" if is_quoted else ""
            self.faults.append(Fault(Code.WRONG_TYPE, path, message, fix, guess))
        return False

    def _enum(self, value: Any, allowed: list[Any], path: KeyPath) -> None:
        if not allowed or value in allowed or is_unknown(value):
            return
        words = [str(each) for each in allowed if each not in ("", None)]
        fix = f"use one of {', '.join(words[:_MOST_LISTED])}" + ", ..." * (len(words) > _MOST_LISTED)
        guess = f"did you mean {near}?" if (near := closest(str(value), words)) else ""
        self.faults.append(Fault(Code.UNKNOWN_VALUE, path, "the field does not allow this value", fix, guess))

    def fields(self, value: dict[str, Any], schema: Schema, path: KeyPath, is_open: bool) -> None:
        known, others = _part(schema, "properties", dict), schema.get("additionalProperties")
        if self._is_custom and (not path or schema.get("x-kubernetes-embedded-resource")):
            known = {"apiVersion": {}, "kind": {}, **known, "metadata": built_in().metadata}
        is_open = is_open or bool(schema.get(_PRESERVES))
        meant: set[str | None] = set()
        for key, child in value.items():
            if key in known:
                self._value(child, known[key], (*path, key))
            elif others:
                self._value(child, others, (*path, key))
            elif not is_open:
                meant.add(self._stray(key, [each for each in known if each not in value], known, path))
        for name in _part(schema, "required", list) if "required" in schema else ():
            if isinstance(name, str) and value.get(name) is None and name not in meant:
                own = _part(known, name, dict)
                is_excused = "default" in own or (name in value and own.get("nullable"))
                if not (is_excused or any(map(is_unknown, value))):
                    message = f"the required field {name} is missing"
                    self.faults.append(Fault(Code.MISSING_FIELD, path, message, f"add {name}"))

    def _stray(self, key: str, unused: list[str], known: Schema, path: KeyPath) -> str | None:
        """The field that was probably meant."""
        if is_unknown(key):
            return None
        near = closest(key, map(str, unused))
        homes = [
            name
            for name, each in known.items()
            if key in _part(_part(each, "items", dict) or each, "properties", dict)
        ]
        guess = (
            f"did you mean {near}?"
            if near
            else f"did you mean it under {homes[0]}?"
            if len(homes) == 1
            else ""
        )
        fix = "remove it, or check its spelling and indentation"
        self.faults.append(Fault(Code.UNKNOWN_FIELD, (*path, key), "has no such field", fix, guess))
        return near
