"""Kubernetes's label selectors, with the API server's grammar. No I/O."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from keyhaul.errors import InputError

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,63}")
_TOKEN = re.compile(r"==|!=|[!=<>(),]|[^ \t\r\n!=<>(),]+")
_AS_SET = {"=": "in", "==": "in", "!=": "notin"}


class Requirement(NamedTuple):
    key: str
    operator: str
    """`in`, `notin`, `exists`, `!`, `<` or `>`."""
    values: frozenset[str] = frozenset()

    def holds(self, labels: Mapping[str, object]) -> bool:
        if self.key not in labels:
            return self.operator in ("notin", "!")
        value = "" if labels[self.key] is None else str(labels[self.key])
        if self.operator in ("in", "notin"):
            return (value in self.values) == (self.operator == "in")
        if self.operator in ("<", ">"):
            number, bound = _integer(value), int(min(self.values))
            return number is not None and (number < bound if self.operator == "<" else number > bound)
        return self.operator == "exists"


class Selector(NamedTuple):
    requirements: tuple[Requirement, ...] = ()
    """With none it selects everything."""

    def matches(self, labels: Mapping[str, object]) -> bool:
        return all(each.holds(labels) for each in self.requirements)


def parse_selector(text: str) -> Selector:
    terms: list[list[str]] = [[]]
    is_in_set = False
    for token in _TOKEN.findall(text):
        is_in_set = token == "(" or (is_in_set and token != ")")
        if token == "," and not is_in_set:
            terms.append([])
        else:
            terms[-1].append(token)
    if terms == [[]]:
        return Selector()
    requirements = []
    for number, term in enumerate(terms, 1):
        if not (found := _requirement(term)) or not _is_valid(found):
            raise InputError(  # without its text, which may be a secret
                f"term {number} of the selector is not valid",
                hint="a term is key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)",
            )
        requirements.append(found)
    return Selector(tuple(requirements))


def selects(text: str, labels: object) -> bool:
    """For a selector and labels as a repository has them. One that does not parse selects nothing."""
    try:
        return parse_selector(text).matches(labels if isinstance(labels, dict) else {})
    except InputError:
        return False


def _requirement(tokens: list[str]) -> Requirement | None:
    match tokens:
        case [key]:
            return Requirement(key, "exists")
        case ["!", key]:
            return Requirement(key, "!")
        case [key, "=" | "==" | "!=" | "<" | ">" as operator, *value]:
            return Requirement(key, _AS_SET.get(operator, operator), frozenset([" ".join(value)]))
        case [key, "in" | "notin" as operator, "(", *values, ")"]:
            return Requirement(key, operator, frozenset(map(str.strip, " ".join(values).split(","))))
    return None


def _is_valid(requirement: Requirement) -> bool:
    key, operator, values = requirement
    if operator in ("<", ">") and _integer(min(values)) is None:
        return False
    return bool(_KEY.fullmatch(key)) and all(map(_VALUE.fullmatch, values))


def _integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None
