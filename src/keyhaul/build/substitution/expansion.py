"""Fills the placeholders of a text, and notes what went into the result."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from keyhaul import limits
from keyhaul.build.substitution.grammar import DEFAULTS, Placeholder, parse
from keyhaul.build.substitution.operators import operate, too_much_text
from keyhaul.errors import InputError

_NAME = re.compile(r"[_A-Za-z][_A-Za-z0-9]*")
_NEWLINE = re.compile(r"\r?\n")
_USUAL_WIDTHS = (60, 64, 76)  # of Ruby, openssl and base64


@dataclass(frozen=True, repr=False)
class Variables:
    values: Mapping[str, str]
    secret: frozenset[str] = frozenset()
    """The names whose values came from a Secret or an encrypted file."""
    undefined: Literal["error", "empty", "keep", "keep-or-default"] = "error"
    """`empty` is Flux before 2.9. `keep` is for when a source of variables could not be read;
    if that source is optional, a default still counts.
    """
    unresolved: frozenset[str] = frozenset()
    """The names whose values still hold a placeholder that could not be filled."""
    with_lines: Mapping[str, str] = field(init=False)
    """The values whose line breaks mean something. In `values` none has any, as in Flux."""

    def __post_init__(self) -> None:
        for name in self.values:
            if not _NAME.fullmatch(name):
                raise InputError(
                    f"{name!r} is not a valid name for a variable",
                    hint="use letters, digits and _, and do not start with a digit",
                )
        trimmed = {name: value.rstrip("\r\n") for name, value in self.values.items()}
        with_lines = {
            name: value for name, value in trimmed.items() if "\n" in value and not _is_base64(value)
        }
        object.__setattr__(self, "with_lines", with_lines)
        object.__setattr__(self, "values", {name: _NEWLINE.sub("", v) for name, v in self.values.items()})


def _is_base64(text: str) -> bool:
    """Wrapped. A list of words or of hexadecimal keys can be valid base64 too, by chance."""
    *lines, last = _NEWLINE.split(text)
    width, joined = len(lines[0]), "".join([*lines, last])
    if any(len(line) != width for line in lines) or len(last) > width or re.fullmatch("[0-9a-fA-F]*", joined):
        return False
    with suppress(ValueError):
        data = base64.b64decode(joined, validate=True)
        return (
            width in _USUAL_WIDTHS
            or last.endswith("=")
            or "".join(data.decode("ascii").split()).isprintable()
        )
    return False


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
    names: list[str] = field(default_factory=list)
    """Of the variables that were read."""
    lost_lines: bool = False
    has_secret_text: bool = False
    """An empty secret gives none: a default in its place is the author's."""

    def absorb(self, part: "Expansion") -> str:
        self.values += part.values
        self.secrets += part.secrets
        self.kept |= part.kept
        self.names += part.names
        self.lost_lines |= part.lost_lines
        self.has_secret_text |= part.has_secret_text
        return part.text


class Expander:
    """For one object: its texts share one allowance of characters."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._allowance = limits.SUBSTITUTED_CHARACTERS

    def expand(self, text: str, *, keeps_lines: bool = False) -> Expansion:
        whole = Expansion()
        whole.text = "".join(
            piece if isinstance(piece, str) else whole.absorb(self._fill(piece, keeps_lines))
            for piece in parse(text)
        )
        return whole

    def _fill(self, placeholder: Placeholder, keeps_lines: bool) -> Expansion:
        name, operator, arguments, written = placeholder
        variables, result = self._variables, Expansion()
        texts = [
            each if isinstance(each, str) else result.absorb(self._fill(each, keeps_lines))
            for each in arguments
        ]
        value = variables.values.get(name, "")
        if keeps_lines:
            value = variables.with_lines.get(name, value)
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
        result.names.append(name)
        result.lost_lines |= name in variables.with_lines
        result.has_secret_text |= bool(value) and name in variables.secret
        if result.secrets or name in variables.secret:
            result.secrets.append(result.text)
        return result
