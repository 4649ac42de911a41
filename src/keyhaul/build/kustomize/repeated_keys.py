"""kustomize says that a key is given twice, but not in which file, and counts lines within a document."""

import re
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.kustomize.batch import Contents
from keyhaul.errors import InputError
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node

_COMPLAINT = re.compile(r'line (\d+): mapping key "(.*)" already defined at line (\d+)')


def repeated_key(words: str, files: Contents) -> tuple[str, int] | None:
    """The staged file that kustomize's words fit, and the line in it."""
    if not (said := _COMPLAINT.search(words)):
        return None
    key, distance = said[2], int(said[1]) - int(said[3])
    for path, data in files:
        if data.count(key.encode()) > 1:
            with suppress(InputError):
                for first, second in _repeats(
                    parse_yaml(data.decode(errors="replace"), kubectl_dialect), key
                ):
                    if second - first == distance:
                        return path, second
    return None


def _repeats(waiting: list[Node], key: str) -> Iterator[tuple[int, int]]:
    seen = set()  # aliases share their anchor's tree
    while waiting:
        if id(node := waiting.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, list):
            waiting += [each for each in node if not isinstance(each, Comment)]
        elif isinstance(node, Mapping):
            entries = [each for each in node.items if isinstance(each, MapEntry)]
            lines = [each.line or 0 for each in entries if str(each.key) == key]
            yield from ((lines[0], line) for line in lines[1:])
            waiting += [each.value for each in entries]
