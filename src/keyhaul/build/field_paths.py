"""Reads JSON pointers, and the part of jq that names fields, into paths. No I/O."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from keyhaul.model import dig

Test = Callable[[Any], bool]


@dataclass(frozen=True)
class Each:
    """Every item of a list, or value of a map."""


@dataclass(frozen=True)
class Select:
    test: Test


Path = tuple[str | int | Each | Select, ...]

_STRING = r'"(?>\\.|[^"\\])*+"?'  # an open quote matches too, or each would be a new scan
_TOKEN = re.compile(rf"{_STRING}|\.?[A-Za-z_]\w*|-?\d+(?:\.\d+)?|[=!]=|\S")
_TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "startswith": str.startswith,
    "endswith": str.endswith,
    "contains": str.__contains__,
}
_MOST_TOKENS = 200
_MOST_PATHS = 100


def pointer_path(pointer: str) -> Path:
    """A number stays text: only the object shows whether it is a key or an index."""
    parts = pointer.strip().removeprefix("/").removesuffix("/").split("/")
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in parts if part)


def unsupported_jq(expression: str) -> bool:
    return not _read(expression)[1]


def jq_paths(expression: str) -> list[Path]:
    """For an unsupported expression, paths that hold whatever it can mean: at worst the whole object."""
    return _read(expression)[0]


@lru_cache(maxsize=256)
def _read(expression: str) -> tuple[list[Path], bool]:
    tokens = _TOKEN.findall(expression)
    if len(tokens) > _MOST_TOKENS:
        return [()], False
    # What follows a pipe can only name fields inside what precedes it.
    for end in reversed([*(at for at, token in enumerate(tokens) if token == "|"), len(tokens)]):
        try:
            return _Parser(tokens[:end]).whole(), end == len(tokens)
        except ValueError:
            continue
    return [()], False


class _Parser:
    """Raises ValueError at anything that it does not know."""

    def __init__(self, tokens: list[str]) -> None:
        self._rest = ["", *reversed(tokens)]

    def whole(self) -> list[Path]:
        paths = self._pipeline()
        self._expect("")
        return paths

    def _take(self, token: str) -> bool:
        if found := self._rest[-1] == token:
            self._next()
        return found

    def _next(self) -> str:
        return self._rest.pop() if len(self._rest) > 1 else ""

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise ValueError

    def _pipeline(self) -> list[Path]:
        paths: list[Path] = [()]
        while True:
            stage = self._term()
            while self._take(","):
                stage += self._term()
            paths = [left + right for left in paths for right in stage]
            if len(paths) > _MOST_PATHS:
                raise ValueError
            if not self._take("|"):
                return paths

    def _term(self) -> list[Path]:
        heads: list[Path] = [()]
        if self._take("select"):
            self._expect("(")
            heads = [(Select(self._condition()),)]
            self._expect(")")
        elif self._take("("):
            heads = self._pipeline()
            self._expect(")")
        elif not self._rest[-1].startswith("."):
            raise ValueError
        tail = self._steps()
        return [head + tail for head in heads]

    def _steps(self) -> Path:
        steps: Path = ()
        while True:
            if self._take("."):
                if self._rest[-1].startswith("."):  # `..` descends to any depth
                    raise ValueError
                if self._rest[-1].startswith('"'):
                    steps += (self._literal(),)
            elif self._rest[-1].startswith("."):
                steps += (self._next()[1:],)
            elif self._take("["):
                key = Each() if self._rest[-1] == "]" else self._literal()
                if type(key) not in (Each, str, int):
                    raise ValueError
                steps += (key,)
                self._expect("]")
            elif not self._take("?"):
                return steps

    def _literal(self) -> Any:
        return json.loads(self._next())

    def _condition(self) -> Test:
        if self._rest[-1].startswith("."):
            before = list(self._rest)
            steps = self._steps()
            if self._take("|"):
                field, inner = _getter(steps), self._condition()
                return lambda value: inner(field(value))
            self._rest = before
        alternatives = [[self._comparison()]]
        while self._rest[-1] in ("and", "or"):
            if self._next() == "or":
                alternatives.append([])
            alternatives[-1].append(self._comparison())
        if negated := self._take("|"):
            self._expect("not")
        return lambda value: negated != any(all(test(value) for test in each) for each in alternatives)

    def _comparison(self) -> Test:
        if self._take("("):
            test = self._condition()
            self._expect(")")
            return test
        if self._rest[-1] in ("has", *_TEXT_TESTS):
            return self._call()
        if not self._rest[-1].startswith("."):
            raise ValueError
        field = _getter(self._steps())
        if self._rest[-1] not in ("==", "!="):
            return lambda value: field(value) is not None and field(value) is not False
        wants_equal, literal = self._next() == "==", self._literal()
        return lambda value: bool(field(value) == literal) == wants_equal

    def _call(self) -> Test:
        name = self._next()
        self._expect("(")
        text = self._literal()
        self._expect(")")
        if not isinstance(text, str):
            raise ValueError
        if name == "has":
            return lambda value: isinstance(value, dict) and text in value
        return lambda value: isinstance(value, str) and _TEXT_TESTS[name](value, text)


def _getter(steps: Path) -> Callable[[Any], Any]:
    keys = [step for step in steps if isinstance(step, str)]
    if len(keys) != len(steps):
        raise ValueError
    return lambda value: dig(value, *keys)
