"""A chart in memory."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from keyhaul import limits
from keyhaul.build.charts.helmignore import for_staging
from keyhaul.errors import LimitError, located
from keyhaul.model import Object, dig
from keyhaul.programs.staging import write_file
from keyhaul.source.archive import unpacked
from keyhaul.source.compressed import check_unpacked
from keyhaul.yamlio.objects import load_yaml

Members = dict[str, bytes]


@dataclass(frozen=True, repr=False)
class Chart:
    digest: str
    """Known without unpacking. It covers plaintext, so it is never stored as it is."""
    load: Callable[[], Members]

    @classmethod
    def of(cls, members: Members) -> "Chart":
        digest = hashlib.sha256()
        for name in sorted(members):
            digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(members[name]).digest())
        return cls(digest.hexdigest(), lambda: members)

    @cached_property
    def members(self) -> Members:
        return self.load()

    def write(self, folder: Path) -> None:
        for name, data in for_staging(self.members).items():
            write_file(folder / name, data)


def unpack(archive: bytes) -> Members:
    """Without the one folder that holds it all."""
    files = ((path.partition("/")[2], data) for path, data in unpacked(archive, "the chart"))
    return {name: data for name, data in files if name and data is not None}


def document(members: Members, name: str) -> Object:
    with located(name):
        found = next(iter(load_yaml(members.get(name, b""))), None)
    return found if isinstance(found, dict) else {}


def dependencies(members: Members, *names: str) -> list[Object]:
    """From the first of these files that lists any."""
    listed: Any = next(filter(None, (document(members, name).get("dependencies") for name in names)), [])
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def subcharts(members: Members) -> dict[str, Members]:
    """By the name in their Chart.yaml."""
    found: dict[str, Members] = {}
    size = 0
    for name, data in members.items():
        top, _, rest = name.partition("/")
        folder, _, inner = rest.partition("/")
        if top == "charts" and inner:
            found.setdefault(folder, {})[inner] = data
        elif top == "charts" and folder.endswith(".tgz"):
            found[folder] = unpack(data)
            size += sum(map(len, found[folder].values()))
            check_unpacked(size, "the chart, with its subcharts,")
    return {str(document(each, "Chart.yaml").get("name")): each for each in found.values()}


def crd_files(members: Members, values: Any, depth: int = 0) -> Iterator[bytes]:
    """Those of the chart, and of each subchart that its `condition` or `tags` do not switch off."""
    yield from (
        members[name]
        for name in sorted(members)
        if name.startswith("crds/") and name.endswith((".yaml", ".yml", ".json"))
    )
    if depth > limits.SUBCHART_DEPTH:
        raise LimitError(f"subcharts are nested more than {limits.SUBCHART_DEPTH} deep")
    declared = dependencies(members, "Chart.yaml", "requirements.yaml")
    for name, subchart in subcharts(members).items():
        for each in [each for each in declared if each.get("name") == name] or [{}]:
            key = str(each.get("alias") or name)
            layers = [values, document(members, "values.yaml"), {key: document(subchart, "values.yaml")}]
            if _is_enabled(each, layers):
                yield from crd_files(subchart, dig(values, key) or dig(layers[1], key), depth + 1)


def _is_enabled(dependency: Object, layers: list[Any]) -> bool:
    def switch(*path: str) -> bool | None:
        return next((found for layer in layers if isinstance(found := dig(layer, *path), bool)), None)

    conditions = [
        switch(*path.strip().split(".")) for path in str(dependency.get("condition") or "").split(",")
    ]
    tags = [switch("tags", str(tag)) for tag in dependency.get("tags") or ()]
    return next((each for each in conditions if each is not None), True in tags or False not in tags)
