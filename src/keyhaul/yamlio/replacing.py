"""Changes values in a YAML or JSON text, and leaves every other character as it is."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import yaml
from yaml._yaml import CParser

_WORD = re.compile(r"[A-Za-z0-9+/]+=*")


def with_strings_replaced(text: str, new: Mapping[str, str]) -> str:
    """Each keeps its style where that can hold it. The caller reads the result back, to be sure of it."""
    pieces, position = [], 0
    following: Callable[[], Any] = CParser(text).get_token
    with suppress(yaml.YAMLError):
        while token := following():
            if isinstance(token, yaml.ScalarToken) and token.value in new:
                start, end = token.start_mark.index, token.end_mark.index
                pieces += [text[position:start], _written(text[start:end], token.style, new[token.value])]
                position = end
    return "".join(pieces) + text[position:]


def _written(old: str, style: str | None, value: str) -> str:
    if style in ("|", ">") and (block := re.match(r"[|>]([^\r\n]*)(\r?\n)\s*?( *)\S", old)):
        header, line_end, indent = block.groups()
        chomping = "" if value.endswith("\n") else "-"
        lines = (indent * bool(line) + line for line in value.removesuffix("\n").split("\n"))
        body = line_end.join([f"|{chomping}{header.lstrip('+-')}", *lines])
        return body + old[len(old.rstrip()) :]
    if style != '"' and _WORD.fullmatch(value):
        return f"{style or ''}{value}{style or ''}"
    return json.dumps(value, ensure_ascii=False)
