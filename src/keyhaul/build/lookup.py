"""Finds the objects that a release or a unit names: in the render first, then in the cluster."""

import base64
import copy
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from keyhaul.build.problems import MissingObjectError
from keyhaul.errors import InputError
from keyhaul.model import SECRET, Manifest, Object, ObjectId, dig
from keyhaul.redact import Redactor

FromCluster = Callable[[ObjectId], Object | None]
Label = tuple[str, str]


class AwaitedError(Exception):
    """The object is not in the render so far, and the render is not finished."""

    def __init__(self, object_id: ObjectId) -> None:
        self.object_id = object_id


class Searchable(ABC):
    @abstractmethod
    def matching(self, kind: str, label: Label | None) -> dict[ObjectId, Manifest]: ...


class Objects(dict[ObjectId, Manifest], Searchable):
    """Remembers each search until objects are added, since a thousand units may make the same."""

    def __init__(self) -> None:
        self._searches: dict[tuple[str, Label | None], dict[ObjectId, Manifest]] = {}

    def add(self, objects: Mapping[ObjectId, Manifest]) -> None:
        self.update(objects)
        self._searches = {}

    def matching(self, kind: str, label: Label | None) -> dict[ObjectId, Manifest]:
        searches = self._searches
        if (kind, label) not in searches:
            searches[kind, label] = dict(_search(self.copy(), kind, label))
        return searches[kind, label]


def layered(*layers: Mapping[ObjectId, Manifest]) -> Mapping[ObjectId, Manifest]:
    """The first that has an object counts."""
    return ChainMap(*layers)  # type: ignore[arg-type]


def matching(
    objects: Mapping[ObjectId, Manifest], kind: str, label: Label | None
) -> dict[ObjectId, Manifest]:
    if isinstance(objects, Searchable):
        return objects.matching(kind, label)
    if isinstance(objects, ChainMap):  # what a later map has may be hidden by an earlier one
        found = [each for layer in reversed(objects.maps) for each in matching(layer, kind, label)]
        objects = {object_id: objects[object_id] for object_id in found}
    return dict(_search(objects, kind, label))


def _search(
    objects: Mapping[ObjectId, Manifest], kind: str, label: Label | None
) -> Iterator[tuple[ObjectId, Manifest]]:
    for object_id, manifest in objects.items():
        if object_id.kind == kind and (
            not label or dig(manifest.body, "metadata", "labels", label[0]) == label[1]
        ):
            yield object_id, manifest


class Lookup:
    def __init__(
        self,
        manifests: Iterable[Manifest],
        default_namespace: str,
        redactor: Redactor,
        cluster: FromCluster | None = None,
    ) -> None:
        self.objects = Objects()
        self.rendered: Mapping[ObjectId, Manifest] = self.objects
        """All that it sees, which may be more than its own `objects`."""
        self.add(manifests, default_namespace)
        self.default_namespace = default_namespace
        self.is_complete = True
        self.given_up: Container[ObjectId] = ()
        """What is no longer waited for, although the render is not complete."""
        self._redactor = redactor
        self.cluster = cluster

    def add(self, manifests: Iterable[Manifest], default_namespace: str) -> None:
        self.objects.add({manifest.placed(default_namespace): manifest for manifest in manifests})

    def with_more(self, manifests: Iterable[Manifest]) -> "Lookup":
        """These count only where the render has no object of that name."""
        other = copy.copy(self)
        if more := {each.placed(self.default_namespace): each for each in manifests}:
            other.rendered = layered(self.rendered, more)
        return other

    def matching(self, kind: str, label: Label | None = None) -> dict[ObjectId, Manifest]:
        """Of the render so far. A build that goes through all of `rendered` is made anew for each render."""
        return matching(self.rendered, kind, label)

    def find(self, object_id: ObjectId) -> Object | None:
        if manifest := self.rendered.get(object_id):
            return manifest.body
        if not self.is_complete and object_id not in self.given_up:
            raise AwaitedError(object_id)
        return self.cluster(object_id) if self.cluster else None

    def await_the_rest(self) -> None:
        """For what is found by a search, and so may be in any unit."""
        if not self.is_complete:
            raise AwaitedError(ObjectId(*SECRET, "", ""))

    def missing(self, object_id: ObjectId) -> InputError:
        return MissingObjectError(
            f"{object_id} is not in the repository{' or the cluster' if self.cluster else ''}"
        )

    def data(self, object_id: ObjectId) -> dict[str, bytes] | None:
        """The entries of a Secret or a ConfigMap."""
        if (body := self.find(object_id)) is None:
            return None
        is_secret = object_id.type == SECRET
        encoded, text = (
            body.get(name) or {} for name in (("data", "stringData") if is_secret else ("binaryData", "data"))
        )
        try:
            entries = {key: base64.b64decode(value or "") for key, value in encoded.items()}
            entries |= {
                key: ("" if value is None else value).encode(errors="surrogateescape")
                for key, value in text.items()
            }
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"the data of {object_id} is not valid") from None
        if is_secret:
            texts = [each.decode(errors="surrogateescape") for each in entries.values()]
            self._redactor.learn(lambda: texts)
        return entries

    def is_secret(self, object_id: ObjectId, key: str) -> bool:
        """Of an entry that `data` gives."""
        manifest = self.rendered.get(object_id)
        hides = manifest and (manifest.mask.hides(("data", key)) or manifest.mask.hides(("binaryData", key)))
        return object_id.type == SECRET or bool(hides)
