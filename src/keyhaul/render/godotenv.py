"""dotenv as KSOPS reads it once it is decrypted: quotes are removed and $VARIABLES are expanded."""

import re

from keyhaul import limits
from keyhaul.errors import InputError, LimitError

_SKIPPED = re.compile(r"(?:\s+|#.*)*")
_NAME = re.compile(r"(?:export[ \t]+)?([\w.][\w. \t]*)[=:][ \t\r]*")
_QUOTED = re.compile(r"""(["'])(.*?)(?<!\\)\1""", re.DOTALL)
_UNQUOTED = re.compile(r"[^\r\n]*")
_TRAILING_COMMENT = re.compile(r"\A(.*)[ \t]#.*")
_VARIABLE = re.compile(r"(\\)?\$\(?\{?([A-Z0-9_]+)?\}?")


def parse_godotenv(text: str) -> dict[str, str]:
    text = text.replace("\r\n", "\n")
    values: dict[str, str] = {}
    position, line, counted = 0, 1, 0
    expander = _Expander(values)
    while (position := _end(_SKIPPED, text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if not (name := _NAME.match(text, position)):
            raise InputError("KSOPS allows only letters, digits, _ and . in a name", line=line)
        if quoted := _QUOTED.match(text, name.end()):
            value, position = quoted[2].strip(quoted[1]), quoted.end()
            value = expander.expand(_unescaped(value)) if quoted[1] == '"' else value
        elif text.startswith(("'", '"'), name.end()):
            raise InputError("a quoted value is not closed", line=line)
        else:
            position = _end(_UNQUOTED, text, name.end())
            value = expander.expand(_TRAILING_COMMENT.sub(r"\1", text[name.end() : position]).strip(" \t"))
        values[name[1].rstrip()] = value
    return values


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

    def _replacement(self, match: re.Match[str]) -> str:
        text = match[0][1:] if match[1] else self._known.get(match[2], "") if match[2] else match[0]
        self._allowance -= len(text)
        if self._allowance < 0:
            raise LimitError(f"variables expand to more than {limits.SUBSTITUTED_CHARACTERS // 2**20} MiB")
        return text
