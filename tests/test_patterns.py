"""Before Python 3.11.5, and so on Debian 12, `(?:ab)*+` keeps the half of a last round that fails.

An atomic group puts the position back, so `(?>ab)*+` matches alike everywhere.
"""

import ast
import re
from pathlib import Path

import pytest

import keyhaul

_PART = "\0"
_POSSESSIVE = r"(?:[*+?]|\{[\d,]+\})\+"
_TOKEN = re.compile(rf"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?>|\(|[){_PART}](?:{_POSSESSIVE})?", re.DOTALL)


def is_unsafe(pattern):
    opened = []
    for token in _TOKEN.findall(pattern):
        if token[0] == "(":
            opened.append(token)
        elif token[0] in (")", _PART):
            start = opened.pop() if opened and token[0] == ")" else ""
            if len(token) > 1 and start != "(?>":
                return True
    return False


def texts(node):
    """A part that an f-string fills in may be a group."""
    if isinstance(node, ast.JoinedStr):
        yield (
            node.lineno,
            "".join(each.value if type(each) is ast.Constant else _PART for each in node.values),
        )
    elif isinstance(node, ast.Constant) and isinstance(text := node.value, str | bytes):
        yield node.lineno, text if isinstance(text, str) else text.decode("latin-1")
    else:
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


@pytest.mark.parametrize(
    ("source", "expected"),
    [("'(?:a(?>b))*+'", True), ("f'{GROUP}++'", True), ("'(?>a[)](b))*+c++'", False), (r"r'\)++'", False)],
)
def test_what_is_unsafe(source, expected):
    assert [is_unsafe(text) for _, text in texts(ast.parse(source))] == [expected]


def test_every_group_that_repeats_possessively_is_atomic():
    sources = {file: file.read_text() for file in Path(keyhaul.__file__).parent.rglob("*.py")}
    assert [
        f"{file}:{line}"
        for file, source in sources.items()
        if re.search(r"[*+?}]\+", source)
        for line, text in texts(ast.parse(source))
        if is_unsafe(text)
    ] == []
