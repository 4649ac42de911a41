"""dotenv as KSOPS reads it once it is decrypted: quotes are removed and $VARIABLES are expanded."""

import re

from keyhaul import limits
from keyhaul.build.choices import UNASKED, Choices, Readings, Result
from keyhaul.errors import InputError, LimitError

_SKIPPED = re.compile(r"(?:\s+|#.*)*")
_NAME = re.compile(r"(?:export[ \t]+)?([\w.][\w. \t]*)[=:][ \t\r]*")
_QUOTED = re.compile(r"""(["'])(.*?)(?<!\\)\1""", re.DOTALL)
_UNQUOTED = re.compile(r"[^\r\n]*")
_LINE = re.compile(r".*")
_TRAILING_COMMENT = re.compile(r"\A(.*)[ \t]#.*")
_VARIABLE = re.compile(r"(\\)?\$\(?\{?([A-Z0-9_]+)?\}?")
_REFERENCE = re.compile(r"\$\w+|\$\{\w+\}")
_WHY = "KSOPS reads $, \\, quotes, # and spaces in an env file as syntax"


def parse_godotenv(text: str, choices: Choices = UNASKED) -> dict[str, str]:
    text = text.replace("\r\n", "\n")
    values: dict[str, str] = {}
    position, line, counted = 0, 1, 0
    expander = _Expander(values)
    while (position := _end(_SKIPPED, text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if not (start := _NAME.match(text, position)):
            raise InputError("KSOPS allows only letters, digits, _ and . in a name", line=line)
        name = start[1].rstrip()
        try:
            values[name], position = _value(name, start, expander, choices)
        except InputError as error:
            error.line = line
            raise
    return values


def _value(name: str, start: re.Match[str], expander: "_Expander", choices: Choices) -> tuple[str, int]:
    """With its end. KSOPS reads what follows it on its line as another entry, named by a piece of it."""
    text, what = start.string, f"the value of {name}"
    is_spaced = name != start[1] or text[start.end(1)] == ":"
    first, line_end = start.end() if is_spaced else start.end(1) + 1, _end(_LINE, text, start.end())
    whole_line = text[first:line_end]
    if quoted := _QUOTED.match(text, start.end()):
        end = quoted.end()
        readings = _quoted(quoted, text[end : _end(_UNQUOTED, text, end)], expander)
    elif text.startswith(("'", '"'), start.end()):
        if choices.asks_for_stored(name):
            return whole_line, line_end
        hint = f"close it, or {choices.how_to_keep(name)}"
        raise InputError(f"the quote that starts {what} is not closed", hint=hint)
    else:
        end = _end(_UNQUOTED, text, start.end())
        readings = _unquoted(text[first:end], expander)
    rest = text[end : _end(_LINE, text, end)]
    if rest.lstrip()[:1] in ("", "#"):
        return choices.pick([name], readings, what, _WHY), end
    if choices.pick([name], Readings(Result.STORED, Result.ALTERED, None), what, _WHY) is Result.STORED:
        return whole_line, line_end
    if rest[0].isspace() and _NAME.match(rest.lstrip()):
        raise InputError(f"another entry follows {what} on its line", hint="give each a line of its own")
    return readings.altered, end + len(rest)


def _unquoted(written: str, expander: "_Expander") -> Readings:
    trimmed = _TRAILING_COMMENT.sub(r"\1", written.lstrip(" \t\r")).strip(" \t")
    is_meant = trimmed == written and "\\$" not in written and expander.names_only_variables(written)
    return Readings(written, expander.expand(trimmed), Result.ALTERED if is_meant else None)


def _quoted(match: re.Match[str], rest: str, expander: "_Expander") -> Readings:
    """Quotes around a whole value are syntax, and so are the usual escapes between double ones."""
    quote, inner = match.groups()
    value = inner.strip(quote)
    is_meant = value == inner and not rest.startswith("#")
    if quote == '"':
        is_meant &= all(each in 'nr"\\$' for each in re.findall(r"\\(.)", value, re.DOTALL))
        is_meant &= "\\\\$" not in value and expander.names_only_variables(_unescaped(value))
        value = expander.expand(_unescaped(value))
    stored = match[0] + rest if rest.startswith("#") else inner
    return Readings(stored, value, Result.ALTERED if is_meant else None)


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _unescaped(value: str) -> str:
    value = re.sub(r"\\.", lambda match: {r"\n": "\n", r"\r": "\r"}.get(match[0], match[0]), value)
    return re.sub(r"\\([^$])", r"\1", value)


class _Expander:
    """Only from earlier lines, never from the environment. Each line can double the one before."""

    def __init__(self, known: dict[str, str]) -> None:
        self._known = known
        self._allowance = limits.SUBSTITUTED_CHARACTERS

    def expand(self, value: str) -> str:
        return _VARIABLE.sub(self._replacement, value)

    def names_only_variables(self, value: str) -> bool:
        """False if a $ would take away text that is not the name of an earlier line."""
        for match in _VARIABLE.finditer(value):
            is_reference = match[2] in self._known and _REFERENCE.fullmatch(match[0])
            if match[2] and not match[1] and not is_reference:
                return False
        return True

    def _replacement(self, match: re.Match[str]) -> str:
        text = match[0][1:] if match[1] else self._known.get(match[2], "") if match[2] else match[0]
        self._allowance -= len(text)
        if self._allowance < 0:
            raise LimitError(f"variables expand to more than {limits.SUBSTITUTED_CHARACTERS // 2**20} MiB")
        return text
