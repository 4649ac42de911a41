"""Argo CD's three kinds of glob, and the walk that they filter."""

import re
from collections.abc import Callable, Iterator
from typing import Literal

from keyhaul import limits
from keyhaul.build.place import Place
from keyhaul.errors import InputError, LimitError
from keyhaul.source.snapshot import Kind, join

_TOKEN = re.compile(r"\\.|\[[^\]]{1,256}+\]|\*\*/|\*+|.", re.DOTALL)

Matcher = Callable[[str], bool]


def glob(pattern: str, slashes: Literal["any", "**", "none"], *, braces: bool = False) -> Matcher:
    """`slashes` says which wildcard matches a slash. RE2, because a repository chooses the pattern."""
    import re2

    one = "." if slashes == "any" else "[^/]"
    parts, depth = [], 0
    for token in _TOKEN.findall(pattern):
        if token == "**/" and slashes == "**":
            parts.append("(?:.*/)?")
        elif token[0] == "*":
            parts.append((".*" if token == "**" and slashes == "**" else f"{one}*") + token.lstrip("*"))
        elif token == "?":
            parts.append(one)
        elif token[0] == "[" and token[1:]:
            parts.append(token.replace("[!", "[^", 1))
        elif braces and (token == "{" or (depth and token in ",}")):
            depth += {"{": 1, ",": 0, "}": -1}[token]
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        else:
            parts.append(re2.escape(token[-1]))
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile("".join(parts).encode(errors="replace"), options)
    except re2.error:
        raise InputError(f"{pattern} is not a valid glob") from None
    return lambda path: compiled.fullmatch(path.encode(errors="replace")) is not None


def walk(folder: Place, enters: Callable[[str], bool], prefix: str = "") -> Iterator[tuple[str, Kind]]:
    """Paths from the folder, in order. A symlink is not entered."""
    if prefix.count("/") > limits.NESTING:
        raise LimitError(f"folders are nested more than {limits.NESTING} deep", file=str(folder))
    listing = folder.files.listing(join(folder.path, prefix) if prefix else folder.path)
    for name in sorted(listing):
        path = join(prefix, name)
        yield path, listing[name]
        if listing[name] is Kind.FOLDER and enters(path):
            yield from walk(folder, enters, path)
