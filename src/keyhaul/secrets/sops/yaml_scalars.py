"""How sops spells a scalar in YAML."""

import base64
import re
from typing import NamedTuple

from keyhaul.yamlio.scalars import YAML_1_1_BOOLEANS, format_float, sops_dialect
from keyhaul.yamlio.tree import Scalar, Timestamp

# Listing the printable characters instead would take Python 20 ms to compile.
_UNPRINTABLE = "\0-\x08\v-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe-\U0010ffff"
# sops writes a block that starts with a tab as null; it is quoted here instead.
_UNFIT_FOR_A_BLOCK = f"[{_UNPRINTABLE}]| \n| \\Z|\\A\t"
_NEEDS_QUOTES = re.compile(r"""\A(?:[ #,\[\]{}&*!|>'"%@`]|[-?](?: |\Z)|---|\.\.\.)|:(?: |\Z)| #| \Z""")
_NEEDS_ESCAPE = f"[\t\n{_UNPRINTABLE}]"
_ESCAPES = dict(zip('\0\a\b\t\n\v\f\r\x1b"\\\x85\xa0\u2028\u2029', '0abtnvfre"\\N_LP', strict=True))
_BASE_60 = re.compile(r"[-+]?[0-9][0-9_]*(?::[0-5]?[0-9])+(?:\.[0-9_]*)?")
_NOT_UTF8 = "[\ud800-\udfff]"
_BINARY_LINE = 70
_FLOAT_WORDS = {"+Inf": ".inf", "-Inf": "-.inf", "NaN": ".nan"}


class Block(NamedTuple):
    """Text to be written as a literal block."""

    text: str
    tag: str = ""


def spell(value: Scalar, *, allow_block: bool = True) -> str | Block:
    if isinstance(value, str):
        return _spell_text(value, allow_block)
    if isinstance(value, Timestamp):
        return value.text
    if isinstance(value, float):
        digits = format_float(value, range(-4, 6))
        return _FLOAT_WORDS.get(digits, digits)
    return "null" if value is None else str(value).lower()


def _spell_text(text: str, allow_block: bool) -> str | Block:
    is_simple = text.isascii() and text.isprintable()  # most text is, and needs no pattern compiled
    if not is_simple and re.search(_NOT_UTF8, text):
        encoded = base64.b64encode(text.encode(errors="surrogateescape")).decode()
        if len(encoded) < _BINARY_LINE or not allow_block:
            return f"!!binary {encoded}"
        lines = (encoded[start : start + _BINARY_LINE] for start in range(0, len(encoded), _BINARY_LINE))
        return Block("".join(f"{line}\n" for line in lines), "!!binary ")
    if text == "<<":
        return "!!merge <<"
    if "\n" in text and allow_block and not re.search(_UNFIT_FOR_A_BLOCK, text):
        return Block(text)
    looks_typed = sops_dialect(text) is not text or text in YAML_1_1_BOOLEANS or _BASE_60.fullmatch(text)
    if looks_typed or (not is_simple and re.search(_NEEDS_ESCAPE, text)):
        # After a leading byte order mark, sops escapes every character.
        escaped = "(?s)." if text.startswith("\ufeff") else _NEEDS_ESCAPE + r'|["\\]'
        return '"' + re.sub(escaped, _escape, text) + '"'
    return "'" + text.replace("'", "''") + "'" if _NEEDS_QUOTES.search(text) else text


def _escape(match: re.Match[str]) -> str:
    if match[0] in _ESCAPES:
        return "\\" + _ESCAPES[match[0]]
    code = ord(match[0])
    return f"\\x{code:02X}" if code <= 0xFF else f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
