"""The fields that charts generate in one unit, and how earlier values are put into them. No I/O."""

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from keyhaul.build.charts.probing import TIME
from keyhaul.engine.generated.parts import OPAQUE, Part, parts_of
from keyhaul.engine.generated.sealing import Kept
from keyhaul.engine.generated.text import carried_over, swapped, swaps
from keyhaul.errors import KeyPath
from keyhaul.model import SECRET, Generated, Manifest, Mask, Object, Sample

_CHECKSUM = re.compile("[0-9a-f]{40,}")
_RUN_ONCE = (("batch", "Job"), ("", "Pod"))


def digest(value: Any) -> str:
    """Only for what is sealed."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


@dataclass(frozen=True, repr=False)
class GeneratedField:
    index: int
    """Of its manifest in the unit."""
    key: str
    """The same in every render."""
    type: tuple[str, str]
    path: KeyPath
    build: str
    outline: str
    sample: Any
    other: Any
    probe: Any
    inputs: str

    @property
    def digest(self) -> str:
        """Of what feeds it."""
        return digest(self.inputs if self.probe is None else self.probe)

    @property
    def is_in_secret(self) -> bool:
        return self.type == SECRET

    @property
    def is_checksum(self) -> bool:
        """The annotation by which a chart restarts its pods when a Secret changes."""
        return self.path[-2:-1] == ("annotations",) and bool(_CHECKSUM.fullmatch(str(self.sample)))

    def is_stamp(self, part: Part) -> bool:
        """Whether it is there to differ at each upgrade, so that pods restart or a Job runs again."""
        is_on_pods = self.path[-4:-2] == ("template", "metadata")
        is_run = self.type in _RUN_ONCE and self.path == ("metadata", "name")
        return not self.is_checksum and (
            is_on_pods or is_run or (part.kind == TIME and not self.is_in_secret)
        )

    def parts(self, value: Any) -> list[Part]:
        return parts_of(self.probe, value) or [Part(OPAQUE, "", "", value)]

    def record(self, value: Any) -> Kept:
        """A stub can hold a declared password, so only its digest is stored."""
        parts = [[each.kind, digest(each.stub), digest(each.label), each.value] for each in self.parts(value)]
        return Kept(value, parts, self.digest, self.inputs, self.outline, self.build)

    def carried_over(self, old: Any) -> Any:
        return self._on_texts(carried_over, old, self.sample, self.other, old)

    def swaps(self, kept: Any) -> dict[str, str]:
        texts = self._texts(self.sample, kept)
        return swaps(*texts) if texts else {}

    def swapped(self, value: Any, replacements: dict[str, str]) -> Any:
        return self._on_texts(lambda text: swapped(text, replacements), value, value)

    @property
    def _is_base64(self) -> bool:
        return self.is_in_secret and self.path[:1] == ("data",)

    def _on_texts(self, change: Callable[..., str], otherwise: Any, *values: Any) -> Any:
        texts = self._texts(*values)
        if not texts:
            return otherwise
        result = change(*texts)
        return base64.b64encode(result.encode()).decode() if self._is_base64 else result

    def _texts(self, *values: Any) -> list[str]:
        """None of them, unless all are text."""
        if not all(isinstance(each, str) for each in values):
            return []
        with suppress(ValueError):
            return [base64.b64decode(each).decode() if self._is_base64 else each for each in values]
        return []


def fields_in(manifests: list[Manifest]) -> tuple[list[GeneratedField], list[GeneratedField]]:
    """Those that were drawn, and those that were looked up in place of that."""
    drawn: list[GeneratedField] = []
    looked_up: list[GeneratedField] = []
    seen: Counter[str] = Counter()
    for index, manifest in enumerate(manifests):
        if generated := manifest.generated:
            seen[generated.place] += 1  # a unit may have several builds
            place = f"{generated.place}/{seen[generated.place]}"
            unsampled = {path: Sample(None, None, probe, "") for path, probe in generated.looked_up.items()}
            drawn += _fields(index, manifest, generated, place, dict(generated.samples))
            looked_up += _fields(index, manifest, generated, place, unsampled)
    return drawn, looked_up


def _fields(
    index: int, manifest: Manifest, generated: Generated, place: str, samples: dict[KeyPath, Sample]
) -> Iterator[GeneratedField]:
    for path, sample in samples.items():
        key = json.dumps([place, *path])
        yield GeneratedField(index, key, manifest.id.type, path, generated.build, generated.outline, *sample)


def with_value(manifest: Manifest, field: GeneratedField, value: Any) -> Manifest:
    present = value_at(manifest.body, field.path)
    if present is None:
        return manifest
    if present != field.sample:  # variables have been substituted into it since
        value = field.swapped(present, field.swaps(value))
    mask = manifest.mask | Mask(frozenset([field.path]))
    return replace(manifest, body=_put(manifest.body, field.path, value), mask=mask)


def live_value(live: Object, path: KeyPath) -> Any:
    """None for a map or a list, which the server may have filled in."""
    if live.get("kind") == "Secret" and path[:1] == ("stringData",) and len(path) == 2:
        encoded = value_at(live, ("data", path[1]))
        if encoded is not None:
            with suppress(ValueError):
                return base64.b64decode(encoded).decode()
    value = value_at(live, path)
    return None if isinstance(value, dict | list) else value


def value_at(body: Any, path: KeyPath) -> Any:
    for step in path:
        if isinstance(body, dict):
            body = body.get(step)
        elif isinstance(body, list) and isinstance(step, int) and step < len(body):
            body = body[step]
        else:
            return None
    return body


def _put(body: Any, path: KeyPath, value: Any) -> Any:
    """A copy, since a render is remembered from pass to pass."""
    if not path:
        return value
    copy = body.copy()
    copy[path[0]] = _put(body[path[0]], path[1:], value)
    return copy
