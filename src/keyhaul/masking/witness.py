"""Masks a program's objects wherever a run on decoys, the witness, has printed something else."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from keyhaul.errors import KeyhaulError, KeyPath
from keyhaul.model import NOTHING_SECRET, Manifest, Mask, Object, ObjectId, dig, is_identity
from keyhaul.redact import Redactor
from keyhaul.yamlio.objects import leaves, scalar_text, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect
from keyhaul.yamlio.tree import decode

_OF_ANY_OBJECT = {
    *("apiVersion", "kind", "metadata", "name", "generateName", "namespace", "labels", "annotations"),
    *("spec", "data", "stringData", "type"),
}
_MISSING: Any = object()


class Witness:
    """With no objects, it vouches for nothing but identities."""

    def __init__(self, objects: list[Any]) -> None:
        self._manifests = [Manifest(each, "", None, NOTHING_SECRET) for each in _objects_in(objects)]

    @classmethod
    def of(cls, run: Callable[[], bytes]) -> "Witness":
        try:
            return cls([to_object(tree) for tree in parse_yaml(decode(run()), kubectl_dialect)])
        except KeyhaulError as error:
            if error.temporary:  # or what is recorded as secret would depend on luck
                raise
            return cls([])

    @cached_property
    def keys(self) -> set[str]:
        paths = (path for each in self._manifests for path in _paths(each.body, ()))
        return _OF_ANY_OBJECT | {step for *_, step in paths if isinstance(step, str)}

    def masking(self, manifests: list[Manifest], redactor: Redactor) -> list[Manifest]:
        """The redactor learns what is hidden, because the API server may quote it."""
        masked = [
            replace(each, mask=each.mask | mask) if mask else each
            for each, mask in zip(manifests, self.masks(manifests), strict=True)
        ]
        hidden = [each for each in masked if each.mask]
        redactor.learn(lambda: (text for each in hidden for text in hidden_texts(each)))
        return masked

    def masks(self, manifests: list[Manifest]) -> list[Mask]:
        pairs = list(zip(manifests, (twin for _, twin in twins(manifests, self._manifests)), strict=True))
        # A name is shown in any case, so a reference to one that has a hash in it is too.
        names = {(each.id.name, twin.id.name) for each, twin in pairs if twin}
        return [self.mask(each.body, twin.body if twin else {}, names) for each, twin in pairs]

    def mask(self, body: Object, twin: Object, names: set[tuple[str, str]] | None = None) -> Mask:
        values, keys = set[KeyPath](), set[KeyPath]()

        def compare(ours: Any, theirs: Any, path: KeyPath) -> None:
            if ours == theirs or is_identity(body, path):
                return
            if isinstance(ours, dict):
                known = theirs if isinstance(theirs, dict) else {}
                has_other_keys = bool(known.keys() - ours.keys())  # then a key may be made of a value
                for key, child in ours.items():
                    if key not in known and (has_other_keys or key not in self.keys):
                        keys.add((*path, key))
                    compare(child, known.get(key, _MISSING), (*path, key))
            elif isinstance(ours, list):
                for index, other in enumerate(_aligned(ours, theirs if isinstance(theirs, list) else [])):
                    compare(ours[index], other, (*path, index))
            elif not (isinstance(theirs, str) and (ours, theirs) in (names or ())):
                values.add(path)

        compare(body, twin, ())
        return Mask(frozenset(values), frozenset(keys))


def twins(manifests: list[Manifest], others: list[Manifest]) -> Iterator[tuple[str, Manifest | None]]:
    """For each manifest, a place that it has in every render, and the one of `others` in that place.

    Objects whose names differ from render to render are paired in order, kind by kind.
    """
    shared = {each.id for each in manifests} & {each.id for each in others}

    def places(render: list[Manifest]) -> Iterator[str]:
        seen: Counter[ObjectId] = Counter()
        for manifest in render:
            steady = manifest.id if manifest.id in shared else manifest.id._replace(namespace="", name="")
            seen[steady] += 1
            yield "/".join([*steady, str(seen[steady])])

    by_place = dict(zip(places(others), others, strict=True))
    for place in places(manifests):
        yield place, by_place.get(place)


def hidden_texts(manifest: Manifest) -> Iterator[str]:
    yield from (str(path[-1]) for path in manifest.mask.keys)
    for path, value in leaves(manifest.body):
        is_telling = value is not None and not isinstance(value, bool)
        if is_telling and manifest.mask.hides(path) and not is_identity(manifest.body, path):
            yield scalar_text(value)


def _aligned(ours: list[Any], theirs: list[Any]) -> list[Any]:
    """For each item, the one to compare it with. A decoy may add or drop items, and so shift the rest."""
    by_name = {str(each["name"]): each for each in theirs if dig(each, "name")}
    aligned = [by_name.get(str(dig(each, "name")), _MISSING) for each in ours]
    aligned = list(theirs) if len(ours) == len(theirs) else aligned
    # If we have an item more often than they do, any of those may be a secret.
    own, other = Counter(map(repr, ours)), Counter(map(repr, theirs))
    for index, item in enumerate(ours):
        if own[repr(item)] == other[repr(item)]:
            aligned[index] = item
    for indexes in (range(len(ours)), range(-1, -len(ours) - 1, -1)):
        for index in indexes[: len(theirs)]:
            if ours[index] != theirs[index]:
                break
            aligned[index] = theirs[index]
    return aligned


def _paths(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for step, child in children:
        yield (*path, step)
        yield from _paths(child, (*path, step))


def _objects_in(documents: Any) -> Iterator[Object]:
    for each in documents if isinstance(documents, list) else ():
        if str(dig(each, "kind")).endswith("List") and "items" in each:
            yield from _objects_in(each["items"])
            continue
        name = dig(each, "metadata", "name") or dig(each, "metadata", "generateName")
        identity = dig(each, "apiVersion"), dig(each, "kind"), name, dig(each, "metadata", "namespace") or ""
        if all(isinstance(part, str) for part in identity):
            yield each
