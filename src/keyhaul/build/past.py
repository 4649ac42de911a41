"""What a pinned unit takes from its earlier revision, and what stays as the repository says today."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from keyhaul.build.locks import LockError, Moment
from keyhaul.build.lookup import Label, Lookup, Searchable, matching
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, Object, ObjectId, dig

SOURCES = "source.toolkit.fluxcd.io"
_GATES = ("suspend", "serviceAccountName", "dependsOn")
_TODAYS = {
    "Kustomization": (*_GATES, "prune", "deletionPolicy", "decryption", "force"),
    "HelmRelease": (*_GATES, "uninstall", "driftDetection"),
    "ResourceSet": _GATES,
    "Application": ("project", "syncPolicy", "ignoreDifferences"),
    "ApplicationSet": ("syncPolicy", "strategy"),
}
"""Who may write where, and when. To go back must not bring back a right, or open a gate."""
_OF_SOURCES = ("verify", "suspend")
_LOGINS = ("secretRef", "certSecretRef", "proxySecretRef", "serviceAccountName", "provider")


@dataclass(eq=False, repr=False)
class Past:
    moment: Moment
    declaration: Manifest | None = None
    """None for a path."""
    inputs: dict[ObjectId, Manifest] = field(default_factory=dict)
    """The sources, values and variables that it names, as the repository had them."""
    lacking: dict[ObjectId, bool] = field(default_factory=dict)
    """Those that the repository did not have, each with whether the unit then did without."""
    declared: frozenset[ObjectId] = frozenset()
    """All that any unit declared."""
    locks: dict[str, str] = field(default_factory=dict)
    """As they were resolved."""
    error: KeyhaulError | None = None
    awaited: str | None = None

    def check(self) -> None:
        if self.error:
            raise copy.copy(self.error)

    def beside(self, today: Manifest) -> "Past":
        """With an error, if the unit has gone to another cluster since."""
        if self.error or not self.declaration or _cluster_of(self.declaration) == _cluster_of(today):
            return self
        message = "at that revision it named another cluster"
        return replace(self, error=LockError(message, hint="revert the commit instead"))

    def in_place_of(self, today: Manifest) -> Manifest:
        if self.declaration is None or self.error:
            return today
        return _merged(self.declaration, today, _TODAYS[today.id.kind])

    def over(self, lookup: Lookup) -> Lookup:
        """Keys and logins are still today's."""
        other, cluster = copy.copy(lookup), lookup.cluster
        other.rendered = _AsThen(self, lookup)
        if cluster and any(self.lacking.values()):

            def unless_new(object_id: ObjectId) -> Object | None:
                is_new = self.lacking.get(object_id) and object_id in lookup.rendered
                return None if is_new else cluster(object_id)

            other.cluster = unless_new
        return other


class _AsThen(Mapping[ObjectId, Manifest], Searchable):
    def __init__(self, past: Past, today: Lookup) -> None:
        self._past, self._today = past, today

    def __getitem__(self, object_id: ObjectId) -> Manifest:
        past, lookup = self._past, self._today
        old = past.inputs.get(object_id)
        if old and object_id.group != SOURCES:
            return old
        today = lookup.rendered.get(object_id)
        if old and today:
            is_same_place = dig(old.body, "spec", "url") == dig(today.body, "spec", "url")
            return _merged(old, today, _OF_SOURCES + _LOGINS * is_same_place)
        # Until the render is complete, a unit may yet declare the source with a verify.
        if old and (lookup.is_complete or object_id in lookup.given_up):
            return old
        if today is None or past.lacking.get(object_id):
            raise KeyError(object_id)
        if object_id in past.lacking:
            raise LockError(
                f"it reads {object_id}, and nothing says what that held at this revision",
                hint="choose a revision at which the repository declares it",
            )
        return today

    def __iter__(self) -> Iterator[ObjectId]:
        ids = dict.fromkeys((*self._today.rendered, *self._past.inputs))
        return (each for each in ids if each not in self._past.lacking and each in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True

    def matching(self, kind: str, label: Label | None) -> dict[ObjectId, Manifest]:
        today = matching(self._today.rendered, kind, label)
        if kind != "ResourceSetInputProvider":  # any other search is for logins, clusters or schemas
            return today
        return matching(self._past.inputs, kind, label)


def _cluster_of(declaration: Manifest) -> object:
    spec = declaration.body.get("spec")
    return dig(spec, "kubeConfig"), dig(spec, "destination", "server"), dig(spec, "destination", "name")


def _merged(old: Manifest, today: Manifest, kept: tuple[str, ...]) -> Manifest:
    """Today's object with the earlier spec, but for the fields that are `kept`."""
    before, now = old.body.get("spec"), today.body.get("spec")
    if not isinstance(before, dict):
        return today
    now = now if isinstance(now, dict) else {}
    spec = {key: each for key, each in before.items() if key not in kept}
    spec |= {key: now[key] for key in kept if key in now}
    body = {**today.body, "apiVersion": old.body["apiVersion"], "spec": spec}
    return replace(today, body=body, mask=old.mask | today.mask, integers=old.integers)
