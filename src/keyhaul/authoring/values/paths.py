"""The path of a value, in sops's spelling (`["a"][0]`) or dotted (`a[0]`, `a.0`)."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from keyhaul.authoring.plaintext.fields import PlaintextField
from keyhaul.authoring.trees import unmarked
from keyhaul.errors import InputError, KeyPath
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.yamlio.tree import Comment, Mapping, Node

_BRACKET = re.compile(r"""\[(?:"(.*?)"|'(.*?)'|([0-9]{1,9}))\](?=[\[.]|\Z)""", re.DOTALL)
_WORD = re.compile(r"(?:\\.|[^.\[\]\\])+")
_SPELLINGS = """write it as '["db"]["users"][0]' or as db.users[0]"""
_LEADING_DOT = """put a key that begins with a dot in brackets: 'data[".dockerconfigjson"]'"""


class SpellingError(InputError):
    """A path or a value is not written as it must be."""


class MissingError(InputError):
    """The file has nothing at the path."""


class _Word(NamedTuple):
    """What stands between dots: a key, a part of a key that has dots, or an index."""

    text: str


_Steps = tuple[str | int | _Word, ...]


@dataclass(frozen=True)
class ValuePath:
    steps: _Steps

    @property
    def is_dotted(self) -> bool:
        """Then it does not come from a script that was written for sops."""
        return any(isinstance(step, _Word) for step in self.steps)

    def within(self, document: Mapping, format: Format) -> KeyPath:
        """The keys and indexes that it means there. They need not exist."""
        node: Node = unmarked(document)
        field, rest = PlaintextField(), self.steps
        while rest:
            field, step, used = field.entering(node), rest[0], 1
            if isinstance(step, _Word) and isinstance(node, list) and re.fullmatch("[0-9]{1,9}", step.text):
                step = int(step.text)
            elif isinstance(step, _Word):
                step, used = _key(node, rest, field, format)
            elif isinstance(step, int) and isinstance(node, list) and not self.is_dotted:
                step = _as_sops_counts(node, step, field.path)
            node, field, rest = child(node, step), field.below(step), rest[used:]
        return field.path


def parse_path(text: str) -> ValuePath:
    """The text is never quoted: swapped arguments would make it the secret."""
    steps: list[str | int | _Word] = []
    at = 1 if text.startswith(".") else 0
    while at < len(text) or not steps:
        if match := _BRACKET.match(text, at):
            steps.append(int(match[3]) if match[3] else match[1] or match[2] or "")
        elif (not steps or text[at] == ".") and (match := _WORD.match(text, at + bool(steps))):
            steps.append(_Word(re.sub(r"\\(.)", r"\1", match[0])))
        else:
            hint = _LEADING_DOT if text.startswith("..", at) else _SPELLINGS
            raise SpellingError(f"the path is not valid at character {at + 1}", hint=hint)
        at = match.end()
    return ValuePath(tuple(steps))


def _key(node: Node, rest: _Steps, field: PlaintextField, format: Format) -> tuple[str, int]:
    """The key that the next words spell, and how many of them it takes."""
    words: list[str] = []
    for step in rest:
        if not isinstance(step, _Word):
            break
        words.append(step.text)
    keys = [(".".join(words[:count]), count) for count in range(1, len(words) + 1)]
    found = [
        (key, count)
        for key, count in keys
        if has(node, key) and (count == len(rest) or isinstance(child(node, key), Mapping | list))
    ]
    if len(found) > 1:
        message = f"the path may mean the key {found[0][0]} or the key {found[1][0]}"
        raise SpellingError(message, key_path=field.path, hint="""put the key in brackets: ["a.b"]""")
    is_flat = format is Format.DOTENV or (format is Format.INI and field.path) or field.below("*").is_text
    return found[0] if found else keys[-1] if is_flat else keys[0]


def _as_sops_counts(items: list[Node | Comment], index: int, path: KeyPath) -> int:
    """To sops a comment is an item, and a script that works has allowed for that."""
    if index < len(items) and isinstance(items[index], Comment):
        raise InputError(
            "sops counts the comments of a list as items, and this one is a comment",
            key_path=(*path, index),
            hint="a dotted path, such as a.list[0], counts only values",
        )
    return index - sum(isinstance(item, Comment) for item in items[:index])


def places(items: list[Node | Comment]) -> list[int]:
    """Where the values of a list stand, whether its comments are decrypted or not."""
    return [
        place
        for place, item in enumerate(items)
        if not isinstance(item, Comment)
        and not (isinstance(item, str) and item.startswith(MARKER) and item.endswith("type:comment]"))
    ]


def has(node: Node, step: str | int) -> bool:
    if isinstance(step, int):
        return isinstance(node, list) and step < len(places(node))
    return isinstance(node, Mapping) and step in node


def child(node: Node, step: str | int) -> Node:
    if isinstance(node, list) and isinstance(step, int) and has(node, step):
        item = node[places(node)[step]]
        return None if isinstance(item, Comment) else item
    return node.get(step) if isinstance(node, Mapping) and isinstance(step, str) else None


def find(node: Node, path: KeyPath) -> Node:
    for length, step in enumerate(path, 1):
        if not has(node, step):
            raise MissingError("the file has no such value", key_path=path[:length])
        node = child(node, step)
    return node


def document_at(documents: list[Mapping], number: int) -> Mapping:
    if number > len(documents):
        raise InputError(f"the file has no document {number}")
    return documents[number - 1]
