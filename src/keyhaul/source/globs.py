"""Patterns as Go's path.Match reads them, and as the doublestar library extends those."""

from collections.abc import Callable
from functools import lru_cache

from keyhaul.errors import InputError


def has_wildcard(pattern: str) -> bool:
    return any(each in pattern for each in "*?[]")


@lru_cache(1024)
def matcher(pattern: str, *, is_extended: bool) -> Callable[[str], bool]:
    """Only an extended one has {a,b}, [!a], and a ** that crosses folders."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(f"(?s){_expression(pattern, is_extended)}", options)
    except (re2.error, IndexError, UnicodeError):
        raise InputError(f"{pattern} is not a valid pattern") from None
    return lambda path: compiled.fullmatch(path.encode(errors="replace").decode()) is not None


def _expression(pattern: str, is_extended: bool) -> str:
    parts, at, depth = [], 0, 0
    while at < len(pattern):
        char, rest = pattern[at], pattern[at:]
        starts_name = at == 0 or pattern[at - 1] in ("/{," if depth else "/")
        ends = ("", ",", "}") if depth else ("",)
        if is_extended and rest.startswith("/**") and rest[3:4] in ends:
            part, length = "(?:/.*)?", 3
        elif is_extended and starts_name and rest.startswith("**/"):
            part, length = "(?:.*/)?", 3
        elif is_extended and starts_name and rest.startswith("**") and rest[2:3] in ends:
            part, length = ".*", 2
        elif char in "*?":
            part, length = "[^/]*" if char == "*" else "[^/]", 1
        elif char == "[":
            part, length = _one_of(rest, "^!" if is_extended else "^")
        elif is_extended and (char == "{" or (depth and char in ",}")):
            part, length = {"{": "(?:", ",": "|", "}": ")"}[char], 1
            depth += (char == "{") - (char == "}")
        else:
            length = 2 if char == "\\" else 1
            part = _literal(rest[length - 1])
        parts.append(part)
        at += length
    return "".join(parts)


def _one_of(text: str, negations: str) -> tuple[str, int]:
    at = 2 if text[1] in negations else 1
    parts = ["[^/" if at == 2 else "["]
    while text[at] != "]":
        is_escaped = text[at] == "\\"
        at += is_escaped
        parts.append("-" if text[at] == "-" and not is_escaped else _literal(text[at]))
        at += 1
    return "".join(parts) + "]", at + 1


def _literal(char: str) -> str:
    return f"\\x{{{ord(char):x}}}"
