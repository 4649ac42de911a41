"""Turns trees into the JSON-like objects that Kubernetes sees, and such objects into YAML."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import yaml

from keyhaul.errors import InputError, KeyPath
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import format_float, kubectl_dialect, sops_dialect
from keyhaul.yamlio.tree import (
    MERGE_KEY,
    Comment,
    MapEntry,
    Mapping,
    Node,
    QuotedKey,
    Revealed,
    Timestamp,
    decode,
)


def load_yaml(data: bytes) -> list[Any]:
    """The documents of a file that is not a manifest and holds nothing encrypted."""
    return [to_object(tree) for tree in parse_yaml(decode(data), sops_dialect) if tree is not None]


def to_object(node: Node, revealed: set[KeyPath] | None = None, path: KeyPath = ()) -> Any:
    """Resolves merge keys and drops comments. The paths of decrypted leaves are added to `revealed`."""
    if type(node) is str:
        return node
    if isinstance(node, Mapping):
        result: dict[str, Any] = {}
        for entry in _merged(node):
            key, value = entry.key if type(entry.key) is str else _key_text(entry), entry.value
            result[key] = value if type(value) is str else to_object(value, revealed, (*path, key))
        return result
    if isinstance(node, list):
        items = [item for item in node if not isinstance(item, Comment)]
        return [to_object(item, revealed, (*path, index)) for index, item in enumerate(items)]
    if isinstance(node, Revealed):
        if revealed is not None:
            revealed.add(path)
        return to_object(node.value)
    if isinstance(node, Timestamp):
        return node.text
    if isinstance(node, float) and node.is_integer() and abs(node) < 2**63:
        return int(format_float(node))  # kubectl writes it in JSON, and reads that back
    return node


def _merged(mapping: Mapping) -> Iterator[MapEntry]:
    """Entries in the order in which kubectl sets them: a merge overrides the keys above it."""
    for entry in mapping.items:
        if isinstance(entry, Comment):
            continue
        if entry.key != MERGE_KEY or isinstance(entry.key, QuotedKey):
            yield entry
            continue
        for source in reversed(entry.value) if isinstance(entry.value, list) else [entry.value]:
            if isinstance(source, Mapping):
                yield from _merged(source)
            elif not isinstance(source, Comment):
                raise InputError("a merge key (<<) needs a map or a list of maps", line=entry.line)


def _key_text(entry: MapEntry) -> str:
    if entry.key is None or isinstance(entry.key, Mapping | list):
        raise InputError(
            "a map key is not text", line=entry.line, hint="quote a value that starts with { or ["
        )
    if isinstance(entry.key, float):
        return format_float(entry.key, range(-4, 6))
    return scalar_text(to_object(entry.key))


def scalar_text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return format_float(value, range(-4, 21)) if isinstance(value, float) else str(value)


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every scalar of an object, with its path."""
    waiting = [(path, value)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [((*path, key), value[key]) for key in reversed(value)]
        elif isinstance(value, list):
            waiting += [((*path, index), value[index]) for index in reversed(range(len(value)))]
        else:
            yield path, value


def find_leaf(value: Any, is_wanted: Callable[[Any], object]) -> KeyPath | None:
    """The path of the first such scalar. Quicker than `leaves`, since it builds no other path."""
    if isinstance(value, dict):
        children: Iterable[tuple[str | int, Any]] = value.items()
    elif isinstance(value, list):
        children = enumerate(value)
    else:
        return () if is_wanted(value) else None
    for step, child in children:
        if (below := find_leaf(child, is_wanted)) is not None:
            return (step, *below)
    return None


_MOST_TEXTS = 50_000
_RESOLVER = yaml.resolver.Resolver()
_REPRESENTER = yaml.representer.SafeRepresenter()
_MAP_START, _MAP_END = yaml.MappingStartEvent(None, None, True, flow_style=False), yaml.MappingEndEvent()
_LIST_START, _LIST_END = yaml.SequenceStartEvent(None, None, True, flow_style=False), yaml.SequenceEndEvent()


def dump_yaml(objects: Iterable[Any]) -> str:
    """A stream that sops, kustomize, kubectl and PyYAML all read as these same objects."""
    # PyYAML's own way to events takes several times as long as libyaml takes to write them.
    events: list[yaml.Event] = []
    texts: dict[str, yaml.ScalarEvent] = {}

    def add(value: Any) -> None:
        if isinstance(value, str):
            events.append(texts.get(value) or texts.setdefault(value, _text_event(str(value))))
        elif isinstance(value, dict):
            events.append(_MAP_START)
            for key, child in value.items():
                add(key)
                add(child)
            events.append(_MAP_END)
        elif isinstance(value, list | tuple):
            events.append(_LIST_START)
            for child in value:
                add(child)
            events.append(_LIST_END)
        else:
            events.append(
                yaml.ScalarEvent(None, None, (True, False), _REPRESENTER.represent_data(value).value)
            )

    def stream() -> Iterator[yaml.Event]:
        """One document's events at a time, since they take more memory than its objects."""
        yield yaml.StreamStartEvent()
        for each in objects:
            events[:] = [yaml.DocumentStartEvent(explicit=True)]
            add(each)
            yield from events
            yield yaml.DocumentEndEvent()
            if len(texts) > _MOST_TEXTS:
                texts.clear()
        yield yaml.StreamEndEvent()

    return str(yaml.emit(stream(), Dumper=yaml.CSafeDumper, allow_unicode=True, width=-1))


def _text_event(text: str) -> yaml.ScalarEvent:
    if not text.isascii() and text.encode(errors="replace").decode() != text:
        node = _REPRESENTER.represent_binary(text.encode(errors="surrogateescape"))
        return yaml.ScalarEvent(None, node.tag, (False, False), node.value, style="|")
    # PyYAML quotes what it would itself misread; the Go dialects misread more.
    plain = sops_dialect(text) is text and kubectl_dialect(text) is text
    style = "|" if "\n" in text else None if plain else '"'
    reads_as_text = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False)).endswith(":str")  # type: ignore[no-untyped-call]
    return yaml.ScalarEvent(None, None, (reads_as_text, True), text, style=style)


def dump_values(values: Any) -> str:
    """One document with no marker, since Helm 4 cannot read `--- {}`."""
    return dump_yaml([values]).removeprefix("---").lstrip()
