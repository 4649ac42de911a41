"""What a repository declares, and what the manual then promises of the clusters. It knows no keyhaul code."""

from dataclasses import dataclass, field

HUB, SPOKE = "hub", "spoke"
ROOT = "root"
CANARY = "canary-5d1c9be07a43f268"

Key = tuple[str, str]
"""The cluster and the name of an object. A name begins with its kind: config, secret or claim."""


@dataclass(frozen=True)
class Unit:
    kind: str
    """path, Kustomization, Application, ResourceSet or HelmRelease."""
    cluster: str = HUB
    parent: str = ROOT
    style: str = "plain"
    """How it is written: see `repository`. No promise depends on it."""


@dataclass(frozen=True)
class Item:
    unit: str
    file: str
    data: dict[str, str]


@dataclass(frozen=True)
class State:
    """One commit."""

    units: dict[str, Unit]
    items: dict[str, Item]

    def key(self, name: str) -> Key:
        return self.units[self.items[name].unit].cluster, name

    def objects(self, unit: str | None = None) -> dict[Key, dict[str, str]]:
        return {self.key(name): each.data for name, each in self.items.items() if unit in (None, each.unit)}

    def releases(self) -> set[Key]:
        return {(each.cluster, name) for name, each in self.units.items() if each.kind == "HelmRelease"}


@dataclass(frozen=True)
class Hold:
    how: str
    """`suspend` by the command, `suspend-in-git`, or `pin`."""
    unit: str
    since: int
    """The commit whose objects the unit is to keep."""


@dataclass
class Model:
    """keyhaul may be at any commit since it last converged, and the promises allow for that."""

    prunes: bool
    confirms_all: bool
    commits: list[State] = field(default_factory=list)
    hold: Hold | None = None
    converged_at: int = 0
    confirmed: set[Key] = field(default_factory=set)
    _given_up: set[Key] = field(default_factory=set)
    _once_in_a_chart: set[Key] = field(default_factory=set)

    @property
    def head(self) -> State:
        return self.commits[-1]

    def commit(self, state: State) -> None:
        if self.commits:
            self._given_up |= self.head.objects().keys() - state.objects().keys()
        self.commits.append(state)
        for _, release in state.releases():
            self._once_in_a_chart |= state.objects(release).keys()
        self._give_up_what_the_pin_lacks()

    def begin(self, hold: Hold) -> None:
        self.hold = hold
        self._give_up_what_the_pin_lacks()

    def _give_up_what_the_pin_lacks(self) -> None:
        """What was added to a pinned unit is pruned. What has moved there from another unit stays."""
        if self.hold and self.hold.how == "pin":
            always = set.intersection(*(set(each.objects()) for each in self.commits[self.hold.since :]))
            pinned = self.commits[self.hold.since].objects(self.hold.unit)
            self._given_up |= self.head.objects(self.hold.unit).keys() - always - pinned.keys()

    def converged(self, live: set[Key]) -> None:
        self.converged_at = len(self.commits) - 1
        self._given_up = live - self.head.objects().keys()
        self.confirmed &= self._given_up

    def why_it_must_stay(self, key: Key) -> str | None:
        """None if keyhaul may delete it now."""
        if key in self.head.objects() and key not in self._given_up:
            return "it has never left Git"
        if not self.prunes and key not in self._once_in_a_chart:
            return "there is no --prune, and no chart has dropped it"
        if key[1].startswith("claim") and not (self.confirms_all or key in self.confirmed):
            return "nobody has confirmed the deletion of this claim"
        return None

    def needs_confirmation(self, key: Key) -> bool:
        """A claim that has left does, and what a unit leaves behind when it goes to another cluster."""
        if not self.prunes or self.confirms_all or key in self.head.objects():
            return False
        cluster, name = key
        owners = {
            each.items[name].unit for each in self.commits[self.converged_at :] if key in each.objects()
        }
        has_moved = any(self.head.units[each].cluster != cluster for each in owners & self.head.units.keys())
        return has_moved or name.startswith("claim")

    def expected(self, meddled: set[Key]) -> dict[Key, dict[str, str] | None]:
        """The data of each object, or None for one that must not exist.

        While a unit is held, nothing is said of objects that have been both in it and in another, and those
        that are `meddled` with are not repaired in a suspended one.
        """
        if not self.hold:
            return dict(self.head.objects())
        unit, span = self.hold.unit, self.commits[self.hold.since :]
        inside = {key for each in span for key in each.objects(unit)}
        outside = {key for each in span for key in each.objects().keys() - each.objects(unit).keys()}
        kept = span[0].objects(unit)
        expected = {key: data for key, data in self.head.objects().items() if key not in inside}
        for key in inside - outside - (set() if self.hold.how == "pin" else meddled):
            if key in kept:
                expected[key] = kept[key]
            elif self.prunes and not key[1].startswith("claim"):
                expected[key] = None
        return expected
