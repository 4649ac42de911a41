"""Finds base64 that was wrapped onto a second line of a dotenv or INI file.

Its padding makes that line read as a key, and sops encrypts no key.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from keyhaul.errors import KeyPath
from keyhaul.secrets.sops.copies import looks_random
from keyhaul.yamlio.tree import MapEntry, Mapping, Revealed

_BASE64 = re.compile(r"[\w+/-]*", re.ASCII)
_PADDING = re.compile(r"""=*["']?|=+["';&, ].*""")
_ONE_BYTE = re.compile(r"ENC\[AES256_GCM,data:[\w+/]{2}==,.*")
_WORD = r"(?:[A-Za-z][a-z]++|[A-Z]{2,}(?![a-z])|[A-Za-z](?=\d))\d*+"
_NAME = re.compile(rf"[A-Z_][A-Z\d_]*|[a-z_][a-z\d_-]*|(?>{_WORD}[_-]*)+")
# The last character before one = has two spare bits, which are zero.
_LAST_LINE = re.compile(r"(?:[\w+/-]{4})*[\w+/-]{2}[AEIMQUYcgkosw048]")
_WIDTHS = (60, 64, 76)  # of Ruby, openssl and base64
_LONG = 16


class Wrapped(NamedTuple):
    path: KeyPath
    """Of the value that goes on. The key that its next line reads as must never be shown."""
    line: int | None


def wrapped_values(section: Mapping, path: KeyPath = ()) -> Iterator[Wrapped]:
    """The tree may be clear, decrypted or, with fewer results, encrypted."""
    entries = section.entries()
    for entry in entries:
        if isinstance(entry.value, Mapping):
            yield from wrapped_values(entry.value, (*path, str(entry.key)))
    owner = None
    for above, entry in pairwise(entries):
        owner = owner or above
        if _goes_on(_text(above), str(entry.key).strip(), _text(entry)):
            yield Wrapped((*path, str(owner.key)), entry.line)
        else:
            owner = None


def _text(entry: MapEntry) -> str:
    value = entry.value.value if isinstance(entry.value, Revealed) else entry.value
    text = str(value).strip()
    # For want of a key, one encrypted byte is taken for padding, after a character that can precede ==.
    return "=" if _ONE_BYTE.fullmatch(text) and str(entry.key).endswith(tuple("AQgw")) else text


def _goes_on(above: str, key: str, value: str) -> bool:
    if not _PADDING.fullmatch(value) or not _BASE64.fullmatch(key):
        return False
    if "-----BEGIN" in above and "-----END" not in above:
        return True
    if value.startswith("=") and _has_both_cases(key) and re.search(r"[\d+]", key):
        return True
    start = _BASE64.findall(above.rstrip("\\ "))[-2:][0]
    if value and len(start) >= _LONG and looks_random(start):
        return True
    is_name = bool(_NAME.fullmatch(key))
    is_random = len(key) >= _LONG and _has_both_cases(key) and (looks_random(key) or "+" in key)
    if is_random and (key.isalnum() or not is_name):
        return True
    if not is_name:
        is_same_alphabet = "_" not in key or bool(re.search("[_-]", start))
        return len(start) >= _LONG and is_same_alphabet
    # A short last line may spell a name, so all else must fit.
    is_full = len(start) in _WIDTHS and _has_both_cases(start)
    return is_full and bool(_LAST_LINE.fullmatch(key)) and key.isalnum()


def _has_both_cases(text: str) -> bool:
    return text not in (text.lower(), text.upper())
