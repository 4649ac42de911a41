"""Parses the part of the expr language that triggers use. No error quotes the text, which may be secret."""

import re
from functools import lru_cache
from typing import Any

from keyhaul.errors import InputError

Node = tuple[Any, ...]
"""Its kind, and then its parts."""

_TOKEN = re.compile(
    r"""\s+|//[^\n]*|/\*.*?\*/|("(?>\\.|[^"\\])*+"|'(?>\\.|[^'\\])*+'|`[^`]*+`|\d[\d_]*(?:\.\d+)?"""
    r"|[A-Za-z_$][\w$]*|\?\.|\?\?|[=!<>]=|&&|\|\||\*\*|\.\.|.)",
    re.DOTALL | re.ASCII,
)
_NEGATABLE = ("in", "matches", "contains", "startsWith", "endsWith")
_BINDING = {
    **dict.fromkeys(("or", "||"), 10),
    **dict.fromkeys(("and", "&&"), 15),
    **dict.fromkeys(("==", "!=", "<", ">", "<=", ">=", "not", *_NEGATABLE), 20),
    **dict.fromkeys(("+", "-"), 30),
    **dict.fromkeys(("*", "/", "%"), 60),
    "??": 500,
}
_UNARY = {"not": 50, "!": 50, "-": 90}
_CONSTANTS = {"nil": None, "true": True, "false": False}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}
_MOST_TOKENS, _DEEPEST = 2000, 40


@lru_cache(maxsize=512)
def parse(text: str) -> Node:
    return _Parser(text).whole()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = [each for each in _TOKEN.finditer(text) if each[1]]
        self._position = self._depth = 0
        if len(self._tokens) > _MOST_TOKENS:
            raise InputError(f"it has more than {_MOST_TOKENS:,} words and signs")

    def whole(self) -> Node:
        node = self._expression()
        if self._next:
            raise self._error()
        return node

    @property
    def _next(self) -> str:
        return self._tokens[self._position][1] if self._position < len(self._tokens) else ""

    def _error(self) -> InputError:
        where = f"character {self._tokens[self._position].start() + 1}" if self._next else "its end"
        return InputError(f"it is not valid at {where}, or uses syntax that keyhaul lacks")

    def _takes(self, *tokens: str) -> str:
        if (token := self._next) not in tokens:
            return ""
        self._position += 1
        return token

    def _expect(self, *tokens: str) -> str:
        if not (token := self._takes(*tokens)):
            raise self._error()
        return token

    def _name(self) -> str:
        if not self._next.replace("$", "_").isidentifier():
            raise self._error()
        return self._expect(self._next)

    def _expression(self, weakest: int = 0) -> Node:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise InputError("it is nested too deeply")
        if sign := self._takes(*_UNARY):
            node: Node = ("negative" if sign == "-" else "not", self._expression(_UNARY[sign]))
        else:
            node = self._chain(self._operand())
        while (binding := _BINDING.get(self._next, -1)) >= weakest:
            sign = self._expect(self._next)
            negated = self._expect(*_NEGATABLE) if sign == "not" else ""
            node = ("binary", negated or sign, node, self._expression(binding + 1))
            node = ("not", node) if negated else node
        while not weakest and self._takes("|"):
            name = self._name()
            self._expect("(")
            node = ("call", name, (node, *self._list(")")))
        if not weakest and self._takes("?"):
            chosen = self._expression()
            self._expect(":")
            node = ("choice", node, chosen, self._expression())
        self._depth -= 1
        return node

    def _list(self, end: str) -> tuple[Node, ...]:
        items = []
        while not self._takes(end):
            items.append(self._expression())
            if self._next != end:
                self._expect(",")
        return tuple(items)

    def _operand(self) -> Node:
        token = self._next
        if opening := self._takes("(", "{"):  # braces may enclose a predicate
            node = self._expression()
            self._expect(")" if opening == "(" else "}")
            return node
        if self._takes("["):
            return "list", self._list("]")
        if token == "." or self._takes("#"):
            return "name", "#"
        if len(token) > 1 and token[0] in "\"'`":
            return "value", self._text()
        if token[:1].isascii() and token[:1].isdigit() and len(token) < 20:
            digits = self._expect(token).replace("_", "")
            return "value", float(digits) if "." in digits else int(digits)
        name = self._name()
        if name in _CONSTANTS:
            return "value", _CONSTANTS[name]
        return ("call", name, self._list(")")) if self._takes("(") else ("name", name)

    def _text(self) -> str:
        token = self._next
        if token[0] != "`" and not set(re.findall(r"\\(.)", token, re.DOTALL)) <= _ESCAPES.keys():
            raise self._error()
        inner = self._expect(token)[1:-1]
        return inner if token[0] == "`" else re.sub(r"\\(.)", lambda each: _ESCAPES[each[1]], inner)

    def _chain(self, start: Node) -> Node:
        """Each step has its key, whether nil ends the chain there, and its arguments if it is a call."""
        steps = []
        while sign := self._takes(".", "?.", "["):
            if sign == "[" or (sign == "?." and self._takes("[")):
                key = self._expression()
                self._expect("]")
            else:
                key = ("value", self._name())
            steps.append((key, sign == "?.", self._list(")") if self._takes("(") else None))
        return ("chain", start, tuple(steps)) if steps else start
