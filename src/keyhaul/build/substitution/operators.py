"""What each operator does to a value. Lengths and offsets count bytes, as in Go."""

import re
from collections.abc import Sequence

from keyhaul import limits
from keyhaul.build.substitution.globs import trim_prefix
from keyhaul.build.substitution.grammar import DEFAULTS, LENGTH
from keyhaul.errors import InputError, LimitError

_INTEGER = re.compile(r"([-+]?)0*([0-9]{1,19})")


def too_much_text() -> LimitError:
    return LimitError(f"substitution makes more than {limits.SUBSTITUTED_CHARACTERS // 2**20} MiB of text")


def operate(operator: str, value: str, arguments: Sequence[str]) -> str:
    if operator in DEFAULTS:
        return value or "".join(arguments)
    if operator == LENGTH:
        return str(len(_bytes(value)))
    if operator in ("^", "^^", ",", ",,"):
        return _recase(operator, value)
    if operator == ":":
        return _substring(value, arguments)
    if operator in ("#", "##"):
        return trim_prefix(value, arguments[0], longest=operator == "##")
    if operator in ("%", "%%"):
        # Flux reverses the pattern too, which breaks its classes and escapes.
        return trim_prefix(value[::-1], arguments[0][::-1], longest=operator == "%%")[::-1]
    return _replace(operator, value, *arguments) if operator.startswith("/") else value


def _bytes(value: str) -> bytes:
    return value.encode(errors="surrogateescape")


def _recase(operator: str, value: str) -> str:
    change = str.upper if operator[0] == "^" else str.lower
    head, tail = (value, "") if operator[1:] else (value[:1], value[1:])
    # Go maps one character to one, so ß stays.
    table = {ord(old): new for old in set(head) if len(new := change(old)) == 1}
    return head.translate(table) + tail


def _substring(value: str, arguments: Sequence[str]) -> str:
    numbers = [int(match[1] + match[2]) for match in map(_INTEGER.fullmatch, arguments) if match]
    if len(numbers) < len(arguments) or any(abs(number) >= 2**63 for number in numbers):
        return value
    data = _bytes(value)
    start = numbers[0] if numbers[0] >= 0 else max(0, len(data) + numbers[0])
    end = start + numbers[1] if numbers[1:] else max(start, len(data))
    if end < min(start, len(data)):
        raise InputError("a substring's length is negative", hint="trim the end with % instead")
    return data[start:end].decode(errors="surrogateescape")


def _replace(operator: str, value: str, old: str, new: str | None = None) -> str:
    if operator == "/#":
        return new + value.removeprefix(old) if new is not None and value.startswith(old) else value
    if operator == "/%":
        return value.removesuffix(old) + new if new is not None and value.endswith(old) else value
    count = value.count(old) if operator == "//" else 1
    if count * len(new or "") > limits.SUBSTITUTED_CHARACTERS:
        raise too_much_text()
    return value.replace(old, new or "", count)
