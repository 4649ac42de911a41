"""Splits text into literal pieces and placeholders, by the rules of Flux's envsubst."""

import re
from typing import NamedTuple

from keyhaul import limits
from keyhaul.errors import InputError, LimitError

DEFAULTS = frozenset(("=", ":=", ":-", ":+", ":?"))
LENGTH = "length"

_SPECIAL = re.compile(r"\$[${]")
_HEAD = re.compile(r"#(\w+)|(\w+)(:[-=?+]?|=|[,^]{1,2}|/[/#%]?|##?|%%?|)")
_WORD = re.compile(r"(?>[^$}]|\$(?!\{))++")
_OFFSET = re.compile(r"(?>[^$}:]|\$(?!\{))++")
# Only the two sides of a replacement know escapes.
_SOUGHT = re.compile(r"(?>\$\$|\\[/\\]|[^$/]|\$(?!\{))++")
_REPLACEMENT = re.compile(r"(?>\$\$|\\[/\\]|[^$}]|\$(?!\{))++")
_ESCAPE = re.compile(r"\$(\$)|\\([/\\])")
_COLONS = re.compile(":+")
_SLASHES = re.compile("/+")
_CLOSE = re.compile("}")
_NOT_IN_NAMES = {"-": "a dash", ".": "a dot"}
_STRAY = re.compile(r"[-.][\w.-]*+[:=}]")


class Placeholder(NamedTuple):
    name: str
    operator: str
    arguments: "tuple[str | Placeholder, ...]"
    written: str


def parse(text: str) -> list[str | Placeholder]:
    parser = _Parser(text)
    pieces: list[str | Placeholder] = []
    while special := _SPECIAL.search(text, parser.position):
        pieces.append(text[parser.position : special.start()])
        if special[0] == "$$":
            pieces.append("$")
            parser.position = special.end()
        else:
            parser.position = special.start()
            pieces.append(parser.placeholder(1))
    return [*pieces, text[parser.position :]]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self.position = 0

    def placeholder(self, depth: int) -> Placeholder:
        if depth > limits.PLACEHOLDER_DEPTH:
            raise LimitError(f"placeholders are nested more than {limits.PLACEHOLDER_DEPTH} levels deep")
        start = self.position
        self.position += len("${")
        measured, name, operator = self._take(_HEAD, "a variable's name").groups()
        arguments = () if measured else tuple(self._arguments(operator, depth))
        if not operator and (stray := _STRAY.match(self._text, self.position)):
            what = _NOT_IN_NAMES[stray[0][0]]
            raise self._error(
                f"has {what} in its variable's name, which may hold only letters, digits and _",
                "rename the variable, or write ${name:-default} for a default, or $${ for a literal ${",
            )
        self._take(_CLOSE, "a closing brace" if operator else "a closing brace, or an operator such as :-")
        written = self._text[start : self.position]
        return Placeholder(measured or name, LENGTH if measured else operator, arguments, written)

    def _arguments(self, operator: str, depth: int) -> list[str | Placeholder]:
        found = []
        if operator in DEFAULTS:
            while not self._sees("}") and self.position < len(self._text):
                found.append(self._argument(_WORD, depth))
        elif operator == ":":
            found.append(self._argument(_OFFSET, depth))
            if not self._sees("}"):
                self._take(_COLONS, "a closing brace")
                found.append(self._argument(_WORD, depth))
        elif operator.startswith("/"):
            found.append(self._argument(_SOUGHT, depth))
            self._take(_SLASHES, "the / before its replacement")
            if not self._sees("}"):
                found.append(self._argument(_REPLACEMENT, depth))
        elif operator.startswith(("#", "%")):
            found.append(self._argument(_WORD, depth))
        return found

    def _argument(self, form: re.Pattern[str], depth: int) -> str | Placeholder:
        if self._sees("${"):
            return self.placeholder(depth + 1)
        text = self._take(form, "its operator's argument")[0]
        return _ESCAPE.sub(r"\1\2", text) if form in (_SOUGHT, _REPLACEMENT) else text

    def _sees(self, text: str) -> bool:
        return self._text.startswith(text, self.position)

    def _take(self, form: re.Pattern[str], what: str) -> re.Match[str]:
        match = form.match(self._text, self.position)
        if not match:
            raise self._error(f"lacks {what}", "write $${ for a literal ${")
        self.position = match.end()
        return match

    def _error(self, fault: str, advice: str) -> InputError:
        line = self._text.count("\n", 0, self.position) + 1
        where = f" on line {line} of the value" if "\n" in self._text else ""
        return InputError(
            f"a placeholder{where} {fault}",
            hint=f"{advice}, or annotate the object kustomize.toolkit.fluxcd.io/substitute: disabled",
        )
