"""How two versions of an object differ, with no secret from either."""

import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.model import SECRET, Manifest, Object, dig, is_identity, with_string_data_folded
from keyhaul.problems import storable
from keyhaul.redact import DISTINCTIVE_LENGTH, MASK
from keyhaul.review.diff.pairing import ORDER, PairedPlace, PathStep, differences
from keyhaul.review.diff.result import FieldChange
from keyhaul.yamlio.objects import leaves, scalar_text

Test = Callable[[KeyPath, Any], bool]

_NOT_COMPARED = {
    *("name", "namespace", "uid", "resourceVersion", "generation", "managedFields", "selfLink"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
}
_OUR_ANNOTATIONS = ("keyhaul.dev/sync", "keyhaul.dev/inputs", "keyhaul.dev/rolled-for")
# Copies of a whole object, and digests against which a guess at a secret could be tried.
_TELLING_ANNOTATION = re.compile(r"applied|original|checksum|hash|digest|sha\d", re.IGNORECASE)
_COPY = re.compile(r"""\bapiVersion\\?["']?\s*:""")
_PLAIN_KEY = re.compile(r"[\w-]+", re.ASCII)


def field_changes(
    before: Manifest | None, after: Manifest | None, *, is_doubtful: Test = lambda *_: False
) -> tuple[FieldChange, ...]:
    """One for each scalar. `is_doubtful` hides values of `before` whose origin nobody knows."""
    old, new = (_Side(manifest) if manifest else None for manifest in (before, after))
    comparison = _Comparison(old, new, is_doubtful)
    ways = differences(PairedPlace((), old.body) if old else None, PairedPlace((), new.body) if new else None)
    return tuple(map(comparison.describe, ways))


class _Side:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self.body = _comparable(with_string_data_folded(manifest.id, manifest.body))

    def is_secret(self, path: KeyPath, value: Any) -> bool:
        if is_identity(self._manifest.body, path):
            return False
        if self._manifest.id.type == SECRET and path[0] == "data":
            return True
        if path[-3:-1] == ("metadata", "annotations") and (
            _TELLING_ANNOTATION.search(str(path[-1])) or _COPY.search(str(value))
        ):
            return True
        return self._is_in_inner_secret(path) or self._manifest.mask.hides(path)

    def _is_in_inner_secret(self, path: KeyPath) -> bool:
        """Some custom resources wrap whole objects."""
        holder: Any = self.body
        for step in path:
            if step in ("data", "stringData") and dig(holder, "kind") == "Secret":
                return True
            holder = holder[step]
        return False

    def has_secret_key(self, path: KeyPath) -> bool:
        written = dig(self._manifest.body, "stringData")
        if self._manifest.id.type == SECRET and path[:-1] == ("data",) and path[-1] in (written or ()):
            path = ("stringData", path[-1])
        return path in self._manifest.mask.keys

    def secrets(self) -> set[str]:
        found = set()
        for path, value in leaves(self.body):
            if value not in (None, "") and not isinstance(value, bool) and self.is_secret(path, value):
                found.add(scalar_text(value))
                if path[0] in ("data", "binaryData"):
                    with suppress(ValueError):
                        found.add(base64.b64decode(str(value), validate=True).decode())
        return {each for each in found if len(each) >= DISTINCTIVE_LENGTH}


class _Comparison:
    def __init__(self, old: _Side | None, new: _Side | None, is_doubtful: Test) -> None:
        self._old, self._new, self._is_doubtful = old, new, is_doubtful

    def describe(self, way: tuple[PathStep, ...]) -> FieldChange:
        before, after, _ = last = way[-1]
        is_order = bool(before and after and before.path[-1] == ORDER and len(way) > 1 and _is_list(way[-2]))
        is_secret = not is_order and (self._hides(last) or bool(before and self._is_doubtful(*before)))
        return FieldChange(
            path=storable("".join(map(self._label, way)).removeprefix(".")),
            change="changed" if before and after else "added" if after else "removed",
            is_secret=is_secret,
            before=None if is_secret else _shown(before),
            after=None if is_secret else _shown(after),
        )

    @cached_property
    def _secrets(self) -> set[str]:
        return {text for side in (self._old, self._new) if side for text in side.secrets()}

    def _sides(self, step: PathStep) -> list[tuple[_Side, PairedPlace]]:
        pairs = ((self._old, step.before), (self._new, step.after))
        return [(side, place) for side, place in pairs if side and place]

    def _hides(self, step: PathStep) -> bool:
        return any(side.is_secret(*place) or self._repeats_secret(place) for side, place in self._sides(step))

    def _repeats_secret(self, place: PairedPlace) -> bool:
        """One commit may have it encrypted, and the other, by mistake, in clear."""
        text = scalar_text(place.value)
        return place.path != ("apiVersion",) and any(secret in text for secret in self._secrets)

    def _label(self, step: PathStep) -> str:
        sides = self._sides(step)
        key = sides[-1][1].path[-1]
        if isinstance(key, int):
            return self._item_label(step) or f"[{key}]"
        if any(side.has_secret_key(place.path) for side, place in sides):
            return f".{MASK}"
        return f".{key}" if _PLAIN_KEY.fullmatch(key) or key == ORDER else f"[{json.dumps(key)}]"

    def _item_label(self, step: PathStep) -> str | None:
        if not (key := step.merge_key):
            return None
        before, after = (each and PairedPlace((*each.path, key), each.value[key]) for each in step[:2])
        name = after or before
        if not name or self._hides(PathStep(before, after)) or (not after and self._is_doubtful(*name)):
            return None
        text = str(name.value)
        return f"[{key}={text if text.isprintable() and ']' not in text else json.dumps(text)}]"


def _is_list(step: PathStep) -> bool:
    return bool(step.before and isinstance(step.before.value, list))


def _shown(place: PairedPlace | None) -> Any:
    return place and (storable(place.value) if isinstance(place.value, str) else place.value)


def _comparable(body: Object) -> Object:
    metadata = {key: value for key, value in body["metadata"].items() if key not in _NOT_COMPARED}
    rest = {key: value for key, value in body.items() if key not in ("kind", "status")}
    result = _without_our_marks({**rest, "metadata": metadata})
    if isinstance(template := dig(body, "spec", "template"), dict):
        result["spec"] = {**body["spec"], "template": _without_our_marks(template)}
    return result


def _without_our_marks(holder: Object) -> Object:
    if not isinstance(annotations := dig(holder, "metadata", "annotations"), dict):
        return holder
    kept = {key: value for key, value in annotations.items() if key not in _OUR_ANNOTATIONS}
    return {**holder, "metadata": {**holder["metadata"], "annotations": kept}}
