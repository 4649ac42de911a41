"""Finds the file that each object of a build was written in. For messages, a glance at the text will do."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from keyhaul.build.place import Place
from keyhaul.model import Manifest

_DOCUMENT = re.compile(rb"(?m)^---.*\n?")
_KIND = re.compile(rb"""(?m)^(?:\xef\xbb\xbf)?kind: *["']?(\w+)""")
_METADATA = re.compile(rb"(?m)^metadata:.*\n((?>[ #\r].*\n?|\n)*+)")
_NAME = re.compile(rb"""(?m)^( +)name: *(?:&\S+ +)?["']?([^\s"']+)""")
_FIRST_KEY = re.compile(rb"(?m)^[^\s#]")


def with_origins(manifests: Iterable[Manifest], resources: Iterable[Place]) -> Iterator[Manifest]:
    """An object that was generated, or that several files could be, keeps the kustomization as its file."""
    written: dict[str, dict[str, list[tuple[str, int | None]]]] = defaultdict(lambda: defaultdict(list))
    for place in resources:
        for kind, name, line in _written_in(place):
            written[kind][name].append((str(place), line))
    for manifest in manifests:
        names, name = written[manifest.id.kind], manifest.id.name
        found = names.get(name) or [
            origin for each in names if _is_affixed(name, each) for origin in names[each]
        ]
        file, start = found[0] if len(found) == 1 else (manifest.file, None)
        yield replace(manifest, file=file, line=start, built_by=manifest.file)


def _written_in(place: Place) -> list[tuple[str, str, int]]:
    """By default sops encrypts kinds and names too. The lines are those of the stored file."""
    stored = place.files.peek(place.path)
    found = list(objects_in(stored.data))
    is_sealed = stored.sops and any(kind == "ENC" or name.startswith("ENC[") for kind, name, _ in found)
    opened = place.files.if_read(place.path) if is_sealed else None
    clear = list(objects_in(opened.data)) if opened and not opened.unopened else []
    if len(clear) != len(found):
        return found
    return [(kind, name, line) for (kind, name, _), (*_, line) in zip(clear, found, strict=True)]


def _is_affixed(name: str, written: str) -> bool:
    return f"-{written}-" in f"-{name}-"


def objects_in(data: bytes) -> Iterator[tuple[str, str, int]]:
    """The kind, name and line of each."""
    starts = [0, *(match.end() for match in _DOCUMENT.finditer(data))]
    line, counted = 1, 0
    for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
        kind, metadata, first = (each.search(data, start, end) for each in (_KIND, _METADATA, _FIRST_KEY))
        if kind and metadata and first and (names := _NAME.findall(metadata[1])):
            line, counted = line + data.count(b"\n", counted, first.start()), first.start()
            yield kind[1].decode(), min(names)[1].decode(errors="replace"), line
