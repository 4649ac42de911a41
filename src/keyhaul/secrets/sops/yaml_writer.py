"""YAML laid out as sops lays it out.

A decrypted file often becomes the value of a Secret, where one changed byte restarts pods. So this
keeps sops's oddities, except those that lose data.
"""

from typing import NamedTuple

from keyhaul.secrets.sops.yaml_scalars import Block, spell
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node, Revealed

_INDENT = 4
_LONGEST_SIMPLE_KEY = 128


class _Member(NamedTuple):
    """An entry or an item, with the comments that precede it."""

    key: str | None
    value: Node
    above: list[str]
    beside: list[str]


class _Collection(NamedTuple):
    brackets: str
    members: list[_Member]
    head: list[str]
    foot: list[str]


def format_yaml(documents: list[Mapping], indent: int | None = None, *, every_comment: bool = False) -> str:
    """`every_comment` also writes those that sops drops."""
    return "---\n".join(
        _Writer(indent or _INDENT, every_comment).document(document) for document in documents
    )


def format_yaml_value(node: Node) -> str:
    """A list or a scalar that is not text, on its own."""
    if isinstance(node, Mapping | list):
        return _Writer(_INDENT, False).document(node)
    return f"{spell(node.value if isinstance(node, Revealed) else node, allow_block=False)}\n"


def _group(node: Mapping | list[Node | Comment]) -> _Collection:
    collection = _Collection("{}" if isinstance(node, Mapping) else "[]", [], [], [])
    above: list[str] = []
    beside: list[str] = []
    for item in node.items if isinstance(node, Mapping) else node:
        if isinstance(item, Comment):
            (beside if item.inline else above).append(f"#{item.text}")
            continue
        if not collection.members:
            collection.head.extend(above)
            above = []
        key, value = (str(item.key), item.value) if isinstance(item, MapEntry) else (None, item)
        collection.members.append(_Member(key, value, above, beside))
        above, beside = [], []
    (collection.foot if collection.members else collection.head).extend(above + beside)
    return collection


class _Writer:
    def __init__(self, step: int, every_comment: bool) -> None:
        self._step, self._every_comment = step, every_comment
        self._lines: list[str] = []
        self._open = ""  # dashes that wait for the first line of their item
        self._blank_line_at: int | None = None
        self._late: list[str] = []  # comments below a collection come out after the next value

    def document(self, document: Mapping | list[Node | Comment]) -> str:
        root = _group(document)
        self._comments(root.head, 0)
        if root.members:
            self._members(root, 0)
        else:
            self._line(root.brackets, 0)
        self._blank_line_at = 0
        self._comments(self._late, 0)
        return "".join(f"{line}\n" for line in self._lines)

    def _line(self, text: str, indent: int) -> None:
        if self._blank_line_at == indent:
            self._lines.append("")
        self._lines.append(self._open.ljust(indent) + text)
        self._open, self._blank_line_at = "", None

    def _comments(self, comments: list[str], indent: int) -> None:
        for comment in comments:
            self._line(comment, indent)

    def _foot(self, comments: list[str], indent: int) -> None:
        if comments:
            self._comments(comments, indent)
            self._blank_line_at = indent

    def _flush_late(self, indent: int) -> None:
        late, self._late = self._late, []
        self._foot(late, indent)

    def _members(self, collection: _Collection, indent: int) -> None:
        held: list[str] = []  # comments of an empty list come out below it, unless the next key has some
        for member in collection.members:
            if member.key is None:
                self._item(member, indent)
            else:
                self._comments(held + member.above if self._every_comment else member.above or held, indent)
                self._entry(member.key, member, indent)
                held = [] if _is_collection(member.value) else _comments_in(member.value)
        if collection.foot and collection.brackets == "[]" and _is_collection(collection.members[-1].value):
            self._late += collection.foot
        else:
            self._foot(collection.foot, indent)
        self._comments(held, indent)

    def _entry(self, key: str, member: _Member, indent: int) -> None:
        lead = f"{spell(key, allow_block=False)}:"
        if len(key.encode(errors="replace")) > _LONGEST_SIMPLE_KEY or "\n" in key:
            self._line(f"? {lead[:-1]}", indent)
            lead = ":"
        inner = (indent + self._step) // self._step * self._step
        if not isinstance(member.value, Mapping | list):
            self._scalar(lead, member, indent, inner)
        elif (child := _group(member.value)).members:
            self._start_collection(lead, indent, same_line=lead == ":")
            if self._every_comment or not _first_item_has_head(child):
                self._comments(child.head, inner)
            self._members(child, inner)
        else:
            self._line(f"{lead} {child.brackets}", indent)
            self._flush_late(indent)

    def _item(self, member: _Member, indent: int) -> None:
        if not isinstance(member.value, Mapping | list):
            self._comments(member.above, indent)
            self._scalar("-", member, indent, indent + 2)
            return
        child = _group(member.value)
        self._comments(member.above + child.head, indent)
        if not child.members:
            self._line(" ".join(["-", child.brackets, *member.beside]), indent)
            self._flush_late(indent)
            return
        if self._every_comment:
            self._comments(member.beside, indent)
        self._start_collection("-", indent, same_line=True)
        self._members(child, indent + 2)

    def _start_collection(self, lead: str, indent: int, *, same_line: bool) -> None:
        if self._late or not same_line:
            self._line(lead, indent)
            self._flush_late(indent)
            return
        if self._blank_line_at == indent:
            self._lines.append("")
        self._open, self._blank_line_at = self._open.ljust(indent) + lead, None

    def _scalar(self, lead: str, member: _Member, indent: int, inner: int) -> None:
        value = member.value.value if isinstance(member.value, Revealed) else member.value
        assert not isinstance(value, Mapping | list)
        spelling = spell(value)
        if isinstance(spelling, Block):
            self._line(" ".join([lead, _block_header(spelling, inner - indent), *member.beside]), indent)
            self._lines += [
                line and " " * inner + line for line in spelling.text.removesuffix("\n").split("\n")
            ]
        else:
            self._line(" ".join([lead, spelling, *member.beside]), indent)
        self._flush_late(indent)


def _is_collection(node: Node) -> bool:
    return isinstance(node, Mapping | list) and bool(_group(node).members)


def _first_item_has_head(collection: _Collection) -> bool:
    """Then sops writes the item's comments in place of the list's."""
    first = collection.members[0]
    return first.key is None and bool(_comments_in(first.value))


def _comments_in(node: Node) -> list[str]:
    return _group(node).head if isinstance(node, Mapping | list) else []


def _block_header(block: Block, indent: int) -> str:
    text = block.text
    # sops always writes 4 here, which does not parse where the real indent is 2.
    indentation = str(indent) if text[0] in " \n" else ""
    chomping = "-" if not text.endswith("\n") else "+" if text.endswith("\n\n") or text == "\n" else ""
    return f"{block.tag}|{indentation}{chomping}"
