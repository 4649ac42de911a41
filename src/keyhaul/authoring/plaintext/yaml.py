"""Reads YAML so that each value comes back as it was typed, and notes those that cannot."""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.authoring.plaintext.fields import PlaintextField, top_of
from keyhaul.authoring.plaintext.reading import Plaintext, PlaintextSource
from keyhaul.errors import InputError, KeyPath, format_key_path
from keyhaul.secrets.sops.copies import is_credential, is_name
from keyhaul.secrets.sops.selection import Rule, leaves_of
from keyhaul.secrets.sops.yaml_scalars import Block, spell
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import YAML_1_1_BOOLEANS, format_float, sops_dialect
from keyhaul.yamlio.tree import MERGE_KEY, Comment, MapEntry, Mapping, Node, Timestamp, decode
from keyhaul.yamlio.written import Written, written_documents

_TYPES = {"bool": bool, "int": int, "float": int | float, "null": type(None), "timestamp": Timestamp}
_KNOWN_TAGS = ("", "str", "binary", "map", "seq", "merge", *_TYPES)
_KEEP = "quote it to keep it as it is written"
_UNQUOTED = re.compile(r"""[ -]*([\w.-]+): +(?:[!&*%@`|>,'"\[\]{}]|[-?] |.*:(?: |$))""")
_BLOCK_HEADER = re.compile(r"[|>][-+\d]*")
_ANCHOR_NAME = re.compile(r"[a-z_][\w-]*|[A-Z\d_-]+|[A-Za-z_-]+")
_SOPS_INDENT = 4

_Spelling = tuple[tuple[str, ...], str]


def read_yaml(source: PlaintextSource, result: Plaintext) -> list[Node]:
    text = re.sub("\r\n?", "\n", decode(source.data))
    shown = _spellings(source.shown)
    trees, lines = [], re.split("[\n\x85\u2028\u2029]", text)
    for tree, written in zip(_parse(text), written_documents(text), strict=True):
        reader = _Reader(result, shown, lines)
        trees.append(reader.node(tree, written, top_of(source.name)))
        result.aliased += _clear_aliases(trees[-1], reader.aliases, source.rule)
    return trees


def _parse(text: str) -> list[Node]:
    try:
        return parse_yaml(text, sops_dialect, keep_comments=True)
    except InputError as error:
        lines = text.split("\n")
        if error.line and error.line <= len(lines) and (found := _UNQUOTED.match(lines[error.line - 1])):
            error.key_path = (found[1],)
            error.hint = (
                error.hint or "if the value is text, put it in single quotes, and double each ' in it"
            )
        raise


def _spellings(data: bytes) -> set[_Spelling]:
    def walk(node: Written, keys: tuple[str, ...]) -> Iterator[_Spelling]:
        if node.source:
            yield keys, node.source
        for index, child in enumerate(node.children):
            if not node.is_map:
                yield from walk(child, keys)
            elif index % 2:
                yield from walk(child, (*keys, node.children[index - 1].text or ""))

    with suppress(InputError):
        parse_yaml(text := decode(data), sops_dialect)
        return {each for document in written_documents(text) for each in walk(document, ())}
    return set()


class _Reader:
    """Walks a tree beside its spelling. An alias is read anew in each place, since the place decides."""

    def __init__(self, result: Plaintext, shown: set[_Spelling], lines: list[str]) -> None:
        self._result, self._shown, self._lines = result, shown, lines
        self._anchors: dict[Written, KeyPath] = {}
        self.aliases: list[tuple[KeyPath, KeyPath, int]] = []

    def _change(self, written: Written, field: PlaintextField, message: str, hint: str = _KEEP) -> None:
        self._result.changes.append(InputError(message, line=written.line, key_path=field.path, hint=hint))

    def node(self, node: Node, written: Written, field: PlaintextField) -> Node:
        if written.target:
            if (anchor := self._anchors.get(written.target)) is not None:
                self.aliases.append((anchor, field.path, written.line))
            written = written.target
        elif written.has_alias:
            self._anchors.setdefault(written, field.path)
        is_shown = (
            tuple(step for step in field.path if isinstance(step, str)),
            written.source,
        ) in self._shown
        is_cut = self._runs_into_comment(written) or (not is_shown and self._is_cut_by_comment(written))
        if is_cut and (field.is_data or is_credential(field.path)):
            hint = "quote the whole value, or put a space on each side of the # of a comment"
            self._change(written, field, "the end of the value reads as a comment", hint)
        if is_shown and not written.touches_comment:
            return node
        if written.text is not None:
            return self._scalar(node, written, written.text, field)
        if written.tag not in _KNOWN_TAGS:
            self._change(written, field, "sops would drop the tag", "remove it, or quote the whole value")
        if field.is_data and written.source.startswith(("{", "[")) and MERGE_KEY not in field.path[-2:]:
            return written.source
        if isinstance(node, Mapping):
            return self._mapping(node, written, field.entering(node))
        assert isinstance(node, list)
        children = enumerate(written.children)
        items: list[Node | Comment] = []
        for item in node:
            if not isinstance(item, Comment):
                index, child = next(children)
                item = self.node(item, child, field.below(index))
            items.append(item)
        return items

    def _runs_into_comment(self, written: Written) -> bool:
        """As in `"a"#b`, which YAML forbids and its parsers accept."""
        is_closed = written.source.endswith(("'", '"', "]", "}")) and not (written.text and written.is_plain)
        return is_closed and f"{written.source}#" in self._lines[written.line - 1]

    def _is_cut_by_comment(self, written: Written) -> bool:
        """As in `abc #def`. People begin a comment with a space."""
        ending = rf"{re.escape(written.source)}[ \t]+#[^\s#]"
        return bool(written.text and written.is_plain and re.search(ending, self._lines[written.line - 1]))

    def _mapping(self, node: Mapping, written: Written, field: PlaintextField) -> Mapping:
        children = iter(written.children)
        items: list[MapEntry | Comment] = []
        for item in node.items:
            if isinstance(item, MapEntry):
                key, child = self._key(item.key, next(children), field), next(children)
                item = MapEntry(key, self.node(item.value, child, field.below(key)), item.line)
                sources = item.value if isinstance(item.value, list) else [item.value]
                if key == MERGE_KEY and not all(isinstance(each, Mapping | Comment) for each in sources):
                    self._change(child, field.below(key), "a merge key needs a map", "rename the key")
            items.append(item)
        return Mapping(items, node.line)

    def _key(self, key: Node, written: Written, parent: PlaintextField) -> str:
        text = (written.target or written).text
        field = parent.below(text or "")
        if text is None:
            hint = "quote a value that starts with { or ["
        elif written.tag not in _KNOWN_TAGS:
            hint = "quote a key that starts with !"
        elif isinstance(key, str):
            if text == MERGE_KEY and not written.is_plain:
                self._change(
                    written, field, "sops would turn the quoted key << into a merge key", "rename it"
                )
            elif text in YAML_1_1_BOOLEANS and written.is_plain and not written.tag and not field.is_text:
                self._change(written, field, "kubectl and Helm read the key as a boolean, but sops as text")
            return key
        elif text and (
            field.is_text
            or (field.is_for_kubernetes and not isinstance(key, float) and _is_canonical(key, text))
        ):
            return text
        else:
            hint = "quote it"
        raise InputError("sops allows only text as a key", line=written.line, key_path=parent.path, hint=hint)

    def _scalar(self, value: Node, written: Written, text: str, field: PlaintextField) -> Node:
        tag, is_blank = written.tag, written.is_plain and not text
        # A password that starts with ! or & reads as a tag or an anchor, so neither is named.
        is_joined = bool(written.anchor and re.match(r"&[\w-]++\S", written.source))
        if tag not in _KNOWN_TAGS or is_joined or _is_doubtful_anchor(written, field):
            is_whole = not (written.has_alias or written.touches_comment or "\n" in written.source)
            if (is_blank or is_joined) and field.is_text and is_whole:
                return written.source
            what, sign = ("a tag", "!") if tag else ("an anchor", "&")
            hint = f"quote a value that starts with {sign}"
            self._change(written, field, f"the value starts with {what}, which would be lost", hint)
            return value
        _check_tag(written, text, field)
        if not text.strip("\n") and (header := _BLOCK_HEADER.match(written.source)):
            return self._empty_block(value, written, header[0], field)
        if is_blank and written.touches_comment and (field.is_data or is_credential(field.path)):
            hint = "quote a value that starts with #, or put a space after the # of a comment"
            self._change(written, field, "the value reads as a comment", hint)
        return self._typed(value, written, text, field)

    def _typed(self, value: Node, written: Written, text: str, field: PlaintextField) -> Node:
        if value is not None and not isinstance(value, str) and field.is_text:
            return text
        if isinstance(value, Timestamp):
            return value if value.text == text else text  # to kubectl and Helm a date is text
        if type(value) is int and value >= 2**63:
            self._change(written, field, "the integer is too large for sops")
        elif isinstance(value, float) and not math.isfinite(value) and field.is_for_kubernetes:
            self._change(written, field, "the value reads as a number that kubectl and Helm cannot hold")
        elif type(value) in (int, float) and not (field.is_number or _is_canonical(value, text)):
            message = "the value reads as a number, and would come back spelled differently"
            self._change(
                written, field, message, f"{_KEEP}, or write the number in its shortest decimal form"
            )
        elif written.is_plain and not written.tag and text in YAML_1_1_BOOLEANS and not field.is_text:
            if field.is_for_kubernetes and not is_credential(field.path):
                return YAML_1_1_BOOLEANS[text]
            message = "kubectl and Helm read the value as a boolean, but sops and others as text"
            self._change(written, field, message, "write true or false, or quote it")
        elif isinstance(value, str) and _is_garbled_by_sops(value, field.path):
            message = "sops would garble a text of several lines that starts with this blank"
            hint = "remove the blank, or encrypt the file whole with --input-type binary"
            if field.is_data:
                base64_field = "data" if field.kind == "Secret" else "binaryData"
                hint = f"remove the blank, or put the value under {base64_field}, in base64"
            self._change(written, field, message, hint)
        return value

    def _empty_block(self, value: Node, written: Written, header: str, field: PlaintextField) -> Node:
        """A password that starts with | or > reads as the header of a block that has no lines."""
        line = written.source.partition("\n")[0].rstrip()
        rest = line.removeprefix(header)
        is_odd = rest.startswith("#") or any(map(str.isdigit, header))
        if is_odd and field.is_text and not re.search(r"\s#", rest):
            return line
        if is_odd or is_credential(field.path) or (field.is_data and re.match(r"\s+#[^\s#]", rest)):
            hint = "quote a value that starts with | or >, and write an empty one as ''"
            self._change(written, field, "the value reads as an empty block of text", hint)
        return value


def _is_doubtful_anchor(written: Written, field: PlaintextField) -> bool:
    """No alias uses it, and it may as well be the first word of a password."""
    if not written.anchor or written.has_alias or not written.is_plain:
        return False
    if not written.text:
        return True
    is_secret = (field.is_data and field.kind == "Secret") or is_credential(field.path)
    return not written.tag and (is_secret or not _ANCHOR_NAME.fullmatch(written.anchor))


def _is_garbled_by_sops(text: str, path: KeyPath) -> bool:
    """sops prints a block that starts with a tab as null, and misstates the indent of one in a list."""
    if not text.startswith(("\t", " ", "\n")) or not text.strip("\n"):
        return False
    block = spell(f"a{text}")
    if not isinstance(block, Block) or block.tag:
        return False
    outer = inner = 0
    for step in path:
        outer, inner = inner, inner + (2 if isinstance(step, int) else _SOPS_INDENT - inner % _SOPS_INDENT)
    return text[0] == "\t" or inner - outer != _SOPS_INDENT


def _is_canonical(value: Node, text: str) -> bool:
    if isinstance(value, float):
        return text in (spell(value), format_float(value)) and text != "-0"
    return isinstance(value, Timestamp) or (isinstance(value, int) and spell(value) == text)


def _check_tag(written: Written, text: str, field: PlaintextField) -> None:
    tag, problem = written.tag, None
    if tag in _TYPES:
        value = sops_dialect(text)
        if not isinstance(value, _TYPES[tag]) or (tag != "bool" and type(value) is bool):
            problem = f"the value is not what its tag !!{tag} says"
    elif tag == "binary":
        try:
            base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            problem = "a !!binary value is not base64"
    if problem:
        raise InputError(problem, line=written.line, key_path=field.path, hint="remove the tag")


def _clear_aliases(
    tree: Node, aliases: list[tuple[KeyPath, KeyPath, int]], rule: Rule
) -> Iterator[InputError]:
    """A name that is reused in the encrypted part is public all the same."""
    if not aliases:
        return
    leaves = {leaf.path: leaf for leaf in leaves_of(tree, rule)}
    below: dict[KeyPath, list[KeyPath]] = {}
    for path in leaves:
        for length in range(len(path) + 1):
            below.setdefault(path[:length], []).append(path[length:])
    for anchor, alias, line in aliases:
        for rest in below.get(anchor, ()):
            first, second = leaves[(*anchor, *rest)], leaves.get((*alias, *rest))
            if not second or first.selected == second.selected:
                continue
            secret, copy = (first, second) if first.selected else (second, first)
            if not is_name(copy.path) and (first.selected or is_credential(secret.path)):
                message = f"an alias leaves a copy of {format_key_path(secret.path)} in clear here"
                yield InputError(message, line=line, key_path=copy.path, hint="remove the copy")
