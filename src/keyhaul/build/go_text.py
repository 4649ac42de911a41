"""What the Go templates of ResourceSets and ApplicationSets have in common: their tokens, and slugs."""

import re
from collections.abc import Iterator

from keyhaul.errors import InputError

STRING = r""""(?>\\.|[^"\\\n])*+"|`[^`]*+`|'(?>\\.|[^'\\\n])++'"""
KEYWORD = re.compile(r"\s*((?:else\s+)?(?:if|with)|range|else|end|break|continue|define|block|template)\b")
NAME = re.compile(rf"\s*({STRING})")
_FIELDS = r"(?:\.[^\W\d]\w*)*"
_TOKEN = re.compile(
    rf"\s*(?:(?P<literal>{STRING}|[-+]?\.?\d(?:[eEpP][-+]|[\w.])*)|(?P<mark>:=|[=,|(])"
    rf"|(?P<base>\)|\$\w*|[^\W\d]\w*|(?=\.[^\W\d])|\.)(?P<fields>{_FIELDS}))"
)
_SPELLINGS = {
    "&": "and",
    "@": "at",
    "\u2019": "",
    **dict.fromkeys("\u2012\u2013\u2014\u2015", "-"),
    # Go's table is another edition of the library's.
    **dict.fromkeys("Ъъ", "-"),
    "Є": "Ie",
    "€": "EU",
    "™": "",
}


def tokens(pipeline: str) -> Iterator[re.Match[str]]:
    """Each is a `literal`, a `mark`, or a `base` with its `fields`."""
    position, text = 0, pipeline.rstrip()
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise InputError("it has a character that no template may have")
        position = token.end()
        yield token


def spelling(character: str) -> str:
    """In a slug."""
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    from text_unidecode import unidecode

    return "" if (text := unidecode(character)) == "[?] " else str(text)
