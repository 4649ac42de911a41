"""Where passing through sops would change what a YAML file says. Only events keep the spelling."""

import base64
from collections.abc import Iterator
from typing import Any

import yaml
from yaml._yaml import CParser

from keyhaul.errors import InputError, KeyhaulError, KeyPath, format_key_path
from keyhaul.secrets.sops.selection import Rule, leaves_of
from keyhaul.secrets.sops.yaml_scalars import spell
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import YAML_1_1_BOOLEANS, sops_dialect
from keyhaul.yamlio.tree import MERGE_KEY, Node, Timestamp, decode

_TAG = "tag:yaml.org,2002:"
_TYPES = {"bool": bool, "int": int, "float": int | float, "null": type(None), "timestamp": Timestamp}
_HARMLESS_TAGS = ("str", "binary", "map", "seq", "merge", "bool", "int", "null", "timestamp")
_KEEP = "quote it to keep it as it is written"


def read_yaml(data: bytes, rule: Rule) -> tuple[list[Node], list[KeyhaulError]]:
    text = decode(data)
    trees = parse_yaml(text, sops_dialect, keep_comments=True)
    walk = _Walk(text)
    return trees, [warning for tree in trees for warning in walk.document(tree, rule)]


class _Walk:
    def __init__(self, text: str) -> None:
        self._next = CParser(text).get_event
        self._next()
        self._anchors: dict[str, KeyPath] = {}
        self._aliases: list[tuple[KeyPath, KeyPath, int]] = []

    def document(self, tree: Node, rule: Rule) -> Iterator[KeyhaulError]:
        self._anchors, self._aliases = {}, []
        self._next()
        yield from self._node(self._next(), ())
        self._next()
        if self._aliases:
            yield from self._clear_copies(tree, rule)

    def _node(self, event: Any, path: KeyPath) -> Iterator[KeyhaulError]:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor in self._anchors:
                self._aliases.append((self._anchors[event.anchor], path, line))
            return
        if event.anchor:
            self._anchors[event.anchor] = path
        if event.tag and event.tag.removeprefix(_TAG) not in _HARMLESS_TAGS:
            # A password that starts with ! reads as a tag, so the tag is not named.
            yield InputError(
                "sops drops the tag", line=line, key_path=path, hint="quote a value that starts with !"
            )
        if isinstance(event, yaml.ScalarEvent):
            if event.anchor and not event.value and not event.style:
                hint = "quote a value that starts with &"
                yield InputError(
                    "the value reads as an anchor, and is lost", line=line, key_path=path, hint=hint
                )
            yield from _scalar(event, path, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            index = 0
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                yield from self._node(item, (*path, index))
                index += 1
        else:
            yield from self._entries(path)

    def _entries(self, path: KeyPath) -> Iterator[KeyhaulError]:
        while not isinstance(key := self._next(), yaml.MappingEndEvent):
            line = key.start_mark.line + 1
            if isinstance(key, yaml.CollectionStartEvent):
                hint = "quote a value that starts with { or ["
                raise InputError("sops allows only text as a key", line=line, key_path=path, hint=hint)
            below = (*path, getattr(key, "value", "?"))
            if below[-1] == MERGE_KEY and key.style:
                yield InputError("sops turns this quoted key into a merge key", line=line, key_path=below)
            yield from self._node(self._next(), below)

    def _clear_copies(self, tree: Node, rule: Rule) -> Iterator[KeyhaulError]:
        holding: dict[bool, set[KeyPath]] = {True: set(), False: set()}
        for leaf in leaves_of(tree, rule):
            holding[leaf.selected].update(leaf.path[:length] for length in range(len(leaf.path) + 1))
        for anchor, alias, line in self._aliases:
            for secret, copy in ((anchor, alias), (alias, anchor)):
                if secret in holding[True] and secret not in holding[False] and copy in holding[False]:
                    message = f"an alias leaves a copy of {format_key_path(secret)} in clear here"
                    yield InputError(message, line=line, key_path=copy)


def _scalar(event: Any, path: KeyPath, line: int) -> Iterator[KeyhaulError]:
    def problem(message: str, hint: str = _KEEP) -> InputError:
        return InputError(message, line=line, key_path=path, hint=hint)

    text, tag = event.value, (event.tag or "").removeprefix(_TAG)
    is_bare = not tag and not event.style
    value = sops_dialect(text) if is_bare or tag in _TYPES else text
    if tag in _TYPES and (not isinstance(value, _TYPES[tag]) or (tag != "bool" and type(value) is bool)):
        raise problem(f"the value is not what its tag !!{tag} says", "remove the tag")
    if tag == "binary":
        try:
            base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise problem("a !!binary value is not base64", "remove the tag") from None
    if type(value) is int and value >= 2**63:
        raise problem("the integer is too large for sops")
    if type(value) in (int, float, Timestamp) and spell(value) != text:
        kind = "date" if isinstance(value, Timestamp) else "number"
        yield problem(f"the value reads as a {kind}, and will be spelled differently when decrypted")
    elif is_bare and text in YAML_1_1_BOOLEANS and path[-2:-1] not in (("data",), ("stringData",)):
        yield problem(
            "kubectl and Helm read the value as a boolean, but sops makes it text",
            "write true or false, or quote it",
        )
    elif "\n" in text and (text[0] == "\t" or (text[0] in " \n" and int in map(type, path))):
        yield problem(
            "the text is stored whole, but sops may garble it in YAML: its first line starts with a blank",
            "decrypt it with keyhaul, or with sops's --output-type json",
        )
