"""A chart in memory."""

import hashlib
import io
import os
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from keyhaul import limits
from keyhaul.errors import InputError, LimitError, located
from keyhaul.model import Object, dig
from keyhaul.programs.staging import write_file
from keyhaul.source.compressed import check_unpacked, inflated
from keyhaul.source.snapshot import check_count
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
        for name, data in self.members.items():
            write_file(folder / name, data)


def unpack(archive: bytes) -> Members:
    members, total = {}, 0
    try:
        with tarfile.open(fileobj=io.BytesIO(inflated(archive, "the chart")), mode="r:") as tar:
            for count, member in enumerate(tar, 1):
                total += member.size  # a sparse file is larger than its part of the archive
                check_unpacked(total, "the chart")
                check_count(count)
                steps = posixpath.normpath(member.name).split("/")
                if ".." in steps or member.name.startswith("/"):
                    raise InputError("the chart's archive holds a path that leads outside it")
                if member.isfile() and steps[1:] and (content := tar.extractfile(member)):
                    members["/".join(steps[1:])] = content.read()
    except (tarfile.TarError, OSError, EOFError, ValueError, RecursionError, zlib.error):
        raise InputError("the chart is not a whole .tgz archive") from None
    return members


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
    unpacked = 0
    for name, data in members.items():
        top, _, rest = name.partition("/")
        folder, _, inner = rest.partition("/")
        if top == "charts" and inner:
            found.setdefault(folder, {})[inner] = data
        elif top == "charts" and folder.endswith(".tgz"):
            found[folder] = unpack(data)
            unpacked += sum(map(len, found[folder].values()))
            check_unpacked(unpacked, "the chart, with its subcharts,")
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
