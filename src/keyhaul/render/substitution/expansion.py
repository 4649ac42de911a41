"""Fills the placeholders of a text, and notes what went into the result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from keyhaul import limits
from keyhaul.errors import InputError
from keyhaul.render.substitution.grammar import DEFAULTS, Placeholder, parse
from keyhaul.render.substitution.operators import operate, too_much_text

_NAME = re.compile(r"[_A-Za-z][_A-Za-z0-9]*")
_NEWLINE = re.compile(r"\r?\n")


@dataclass(frozen=True, repr=False)
class Variables:
    values: Mapping[str, str]
    secret: frozenset[str] = frozenset()
    """The names whose values came from a Secret or an encrypted file."""
    undefined: Literal["error", "empty", "keep", "keep-or-default"] = "error"
    """`empty` is Flux before 2.9. `keep` is for when a source of variables could not be read;
    if that source is optional, a default still counts.
    """

    def __post_init__(self) -> None:
        for name in self.values:
            if not _NAME.fullmatch(name):
                raise InputError(
                    f"{name!r} is not a valid name for a variable",
                    hint="use letters, digits and _, and do not start with a digit",
                )
        object.__setattr__(self, "values", {name: _NEWLINE.sub("", v) for name, v in self.values.items()})


class UndefinedVariableError(InputError):
    """`variable` is for finding the place. The message leaves it out if it is part of a secret."""

    code = "undefined-variable"

    def __init__(self, message: str, *, variable: str = "", **place: Any) -> None:
        super().__init__(message, **place)
        self.variable = variable


@dataclass(repr=False)
class Expansion:
    text: str = ""
    values: list[str] = field(default_factory=list)
    """Those of the variables that were read."""
    secrets: list[str] = field(default_factory=list)
    """What each placeholder that read a secret variable gave."""
    kept: set[str] = field(default_factory=set)

    def absorb(self, part: "Expansion") -> str:
        self.values += part.values
        self.secrets += part.secrets
        self.kept |= part.kept
        return part.text


class Expander:
    """For one object: its texts share one allowance of characters."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._allowance = limits.SUBSTITUTED_CHARACTERS

    def expand(self, text: str) -> Expansion:
        whole = Expansion()
        whole.text = "".join(
            piece if isinstance(piece, str) else whole.absorb(self._fill(piece)) for piece in parse(text)
        )
        return whole

    def _fill(self, placeholder: Placeholder) -> Expansion:
        name, operator, arguments, written = placeholder
        variables, result = self._variables, Expansion()
        texts = [each if isinstance(each, str) else result.absorb(self._fill(each)) for each in arguments]
        value = variables.values.get(name, "")
        if name not in variables.values:
            if variables.undefined == "keep" or (
                variables.undefined == "keep-or-default" and operator not in DEFAULTS
            ):
                result.kept.add(name)
            elif variables.undefined == "error" and operator not in DEFAULTS:
                raise UndefinedVariableError(
                    f"the variable {name} is not defined",
                    variable=name,
                    hint="define it, give it a default with :=, or write $${ for a literal ${",
                )
        if value and operator in DEFAULTS:
            result = Expansion()  # the default plays no part
        if result.kept:
            return Expansion(written, kept=result.kept)
        result.text = operate(operator, value, texts)
        self._allowance -= max(len(value), len(result.text))
        if self._allowance < 0:
            raise too_much_text()
        result.values.append(value)
        if result.secrets or name in variables.secret:
            result.secrets.append(result.text)
        return result
