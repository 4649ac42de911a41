"""The units, objects and files of one status, indexed. It is kept until the status changes."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from keyhaul.agent.web.address import address
from keyhaul.agent.web.facts import Facts
from keyhaul.problems import Problem, storable
from keyhaul.state.report import (
    Action,
    DecryptedFile,
    Health,
    ObjectHealth,
    ObjectResult,
    UnitResult,
    UnitState,
    on_cluster,
)

ObjectKey = tuple[str, str, str]
"""The label, the API group and the cluster."""

_HEALTH_RANK = {each.value: at for at, each in enumerate(Health)}
_GONE = (Action.PRUNED, Action.RELEASED)
_ORDINARY = (Action.UNCHANGED, Action.CREATED, Action.CONFIGURED, Action.RECREATED)
_STANDINGS = (
    *("failed", "unhealthy", "missing", "blocked", "running", "unknown", "progressing"),
    *("out-of-sync", "pinned", "paused", "synced"),
)


def key_of(found: ObjectResult | ObjectHealth) -> ObjectKey:
    return storable(found.label), found.api_version.rpartition("/")[0], storable(found.cluster or "")


def object_address(key: ObjectKey) -> str:
    return address(object=key[0], group=key[1], cluster=key[2])


class Item(NamedTuple):
    """An object, with its health and what the sync made of it."""

    key: ObjectKey
    kind: str
    api_version: str
    unit: str
    file: str
    health: str
    reason: str | None = None
    action: str | None = None
    """Only if it is worth a word, such as `failed` or `held`."""
    action_reason: str | None = None

    @property
    def label(self) -> str:
        return self.key[0]

    @property
    def cluster(self) -> str:
        return self.key[2]

    @property
    def state(self) -> str:
        return self.action if self.action and self.health in ("healthy", "unknown") else self.health


class File(NamedTuple):
    name: str
    objects: list[Item]
    openings: list[DecryptedFile]
    errors: list[Problem]
    has_namesake: bool = False
    """Another source has a file of its path, so the openings may be that one's."""

    @property
    def state(self) -> str:
        return "failed" if self.errors else "encrypted" if self.openings else "plain"


def standing(unit: UnitResult) -> str:
    """One word. `synced` is left for a unit of which nothing else need be said."""
    if unit.state is not UnitState.SYNCED:
        return unit.state.value
    if unit.health and unit.health is not Health.HEALTHY:
        return unit.health.value
    return "pinned" if unit.pinned_to else "synced"


def is_same(one: Facts, other: Facts) -> bool:
    """Whether they make the same catalog."""
    a, b = one.status, other.status
    return (
        one.objects is other.objects
        and one.health is other.health
        and (a.units, a.errors, a.decrypted) == (b.units, b.errors, b.decrypted)
    )


class Catalog:
    def __init__(self, facts: Facts) -> None:
        status = facts.status
        ranked = sorted(status.units, key=lambda each: (_STANDINGS.index(standing(each)), each.name))
        self.units = {storable(each.name): each for each in ranked}
        """The worst first."""
        self.standings = Counter(map(standing, ranked))
        self.children: dict[str, list[str]] = {}
        self.dependants: dict[str, list[str]] = {}
        for name, unit in self.units.items():
            if unit.parent and unit.parent != name:
                self.children.setdefault(unit.parent, []).append(name)
            for needed in dict.fromkeys(unit.depends_on):
                self.dependants.setdefault(needed, []).append(name)
        self.objects = {each.key: each for each in sorted(_items(facts), key=_urgency)}
        self.objects_of: dict[str, list[Item]] = {}
        for item in self.objects.values():
            self.objects_of.setdefault(item.unit, []).append(item)
        self.errors_of: dict[str, list[Problem]] = {}
        for error in status.errors:
            for name in error.units or ():
                self.errors_of.setdefault(name, []).append(error)
        self.files = _files(self.objects.values(), status.decrypted, status.errors)
        self._labels = {(label, cluster): (label, group, cluster) for label, group, cluster in self.objects}

    def find(self, label: str, group: str = "", cluster: str = "") -> Item | None:
        """The group may be left out."""
        if (found := self.objects.get((label, group, cluster))) or group:
            return found
        return self.objects[key] if (key := self._labels.get((label, cluster))) else None

    def encrypted_beside(self, file: str) -> list[File]:
        """A build with no kustomization file has its folder in the place of one."""
        folders = {(path := file.rpartition("//")[2]), posixpath.dirname(path)}
        return [
            each
            for each in self.files.values()
            if each.openings and posixpath.dirname(each.openings[0].file) in folders
        ]


def _items(facts: Facts) -> Iterable[Item]:
    def item(found: ObjectResult | ObjectHealth, key: ObjectKey, health: str, reason: str | None) -> Item:
        return Item(
            key, found.kind, found.api_version, storable(found.unit), storable(found.file), health, reason
        )

    items = {(key := key_of(each)): item(each, key, each.health.value, each.reason) for each in facts.health}
    units = {each.name: each for each in facts.status.units}
    for each in facts.objects:
        if each.action not in _GONE or facts.status.dry_run:
            if (key := key_of(each)) not in items:
                # A release has no health of its own but that of its objects.
                unit = units.get(on_cluster(each.label, each.cluster or "")) or units.get(each.label)
                health, reason = (unit.health, unit.health_reason) if unit else (None, None)
                items[key] = item(each, key, health.value if health else "unknown", reason or None)
            if each.action not in _ORDINARY or facts.status.dry_run:
                items[key] = items[key]._replace(action=each.action.value, action_reason=each.reason)
    return items.values()


def _urgency(item: Item) -> tuple[bool, int, bool, ObjectKey]:
    return item.action != "failed", _HEALTH_RANK[item.health], not item.action, item.key


def _files(items: Iterable[Item], decrypted: list[DecryptedFile], errors: list[Problem]) -> dict[str, File]:
    parts: defaultdict[str, File] = defaultdict(lambda: File("", [], [], []))
    for item in items:
        parts[item.file].objects.append(item)
    # An object's file has its source before it, unless that is the synced one. A decrypted file never has.
    by_path = defaultdict(list)
    for name in parts:
        by_path[name.rpartition("//")[2]].append(name)
    for opened in decrypted:
        for name in by_path.get(path := storable(opened.file), [path]):
            parts[name].openings.append(opened)
    for error in errors:
        parts[storable(error.file or "")].errors.append(error)
    parts.pop("", None)
    names = sorted(parts, key=lambda name: (not parts[name].errors, name))
    shared = {name for each in by_path.values() if each[1:] for name in each}
    return {name: parts[name]._replace(name=name, has_namesake=name in shared) for name in names}
