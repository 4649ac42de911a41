"""Makes a history from a seed. Nothing that happens in a run changes it, so the seed replays it."""

import random
from dataclasses import dataclass, replace

from tests.model.model import CANARY, HUB, ROOT, SPOKE, Hold, Item, State, Unit

_NAMES = [*(f"{kind}-{number}" for kind in ("config", "secret") for number in range(4)), "claim-0"]
"""Few, so that they often return, and never more than the ten that make a mass deletion."""
_KEYS = ("a", "b", "c")
FILES = ("one", "two", "vault")
"""The key service guards the last. The others, if they hold a secret, are encrypted for an age key."""
_ANCHORS = {"base": "Kustomization", "outpost": "Application"}
"""Each login keeps a unit on the spoke, since losing the last one needs a confirmation."""
_STYLES = {
    "Kustomization": ("plain", "plain", "kustomized", "parent"),
    "Application": ("plain", "foreground"),
    "ResourceSet": ("plain",),
    "HelmRelease": ("in-git", "served"),
}
_OPTIONS = (("--prune",), ("--prune", "--allow-mass-prune"), ("--prune",), ())


@dataclass(frozen=True)
class Setup:
    driver: str
    options: tuple[str, ...]
    logins: int
    """For the spoke. With two, Flux's units and Argo CD's have an inventory each."""
    has_charts: bool

    @classmethod
    def of(cls, seed: int) -> "Setup":
        """The periods share no factor, so 420 seeds in a row have every mixture."""
        driver = "command" if seed % 7 == 0 else "agents"
        return cls(driver, _OPTIONS[seed % 4], logins=(1, 0, 2, 0, 0)[seed % 5], has_charts=seed % 3 == 0)

    @property
    def has_spoke(self) -> bool:
        return self.logins > 0

    @property
    def confirms_all(self) -> bool:
        return "--allow-mass-prune" in self.options

    def __str__(self) -> str:
        extras = [f"a spoke{' with two logins' * (self.logins > 1)}"] * self.has_spoke + [
            "charts"
        ] * self.has_charts
        return ", ".join([self.driver, " ".join(self.options) or "default options", *extras])


@dataclass(frozen=True)
class Fault:
    kind: str
    how: str = ""
    at: int = 1
    """Which of the requests that it could strike sets it off."""
    steps: int = 1
    """For how many it lasts."""
    pick: int = 0
    """Chooses among the objects that exist when it strikes."""

    def __str__(self) -> str:
        return f"{self.kind}{f' ({self.how})' * bool(self.how)} at request {self.at} for {self.steps}"


@dataclass(frozen=True)
class Step:
    number: int
    change: str
    state: State
    fault: Fault
    lingers: bool
    """The agent gets time to react before the next step."""


@dataclass(frozen=True)
class Round:
    """Its faults pile up. Then all are lifted, and the clusters must converge."""

    hold: Hold | None
    steps: list[Step]


@dataclass(frozen=True)
class History:
    seed: int
    setup: Setup
    first: State
    rounds: list[Round]


def generate(seed: int, length: int | None = None) -> History:
    """A shorter history is the beginning of the longer one."""
    setup = Setup.of(seed)
    length = length or (30 if setup.driver == "command" else 60)
    author, rounds = _Author(seed, setup), []
    while len(author.commits) <= length:
        made = author.round(rounds)
        rounds.append(replace(made, steps=[each for each in made.steps if each.number <= length]))
    return History(seed, setup, author.commits[0], rounds)


class _Author:
    def __init__(self, seed: int, setup: Setup) -> None:
        self.random, self.setup, self._count = random.Random(seed), setup, 0
        self.commits: list[State] = []
        self._converged, self._hold, self._last_fault = [0], None, ""
        self.units, self.items = {ROOT: Unit("path")}, {}
        for name in list(_ANCHORS)[: setup.logins]:
            self.units[name] = Unit(_ANCHORS[name], SPOKE)
            self.items[f"config-{name}"] = Item(name, "one", {"a": "anchor"})
        for kind in ("Kustomization", "Application", "HelmRelease" if setup.has_charts else "ResourceSet"):
            self._create(self.random.choice(self._free()[:-1]), self._new_unit(kind))
        self._add()
        self._add()
        self.commits.append(State(self.units, self.items))

    def round(self, earlier: list[Round]) -> Round:
        is_calm = not (earlier and earlier[-1].hold)
        if is_calm:
            self._converged.append(len(self.commits) - 1)
        self._hold = self._choose_hold() if is_calm and self.random.random() < 0.35 else None
        return Round(self._hold, [self._step() for _ in range(self.random.randint(3, 9))])

    def _choose_hold(self) -> Hold | None:
        head, now = self.commits[-1], len(self.commits) - 1
        leaves = [name for name, each in head.units.items() if name != ROOT and each.style != "parent"]
        if not leaves:
            return None
        name = self.random.choice(leaves)
        how = self.random.choice(("pin", "pin", "suspend", "suspend-in-git"))
        earlier = [
            number
            for number in self._converged[-4:]
            if all(each.units.get(name) == head.units[name] for each in self.commits[number:])
            and self.commits[number].objects(name) != head.objects(name)
        ]
        if how == "pin":
            return Hold(how, name, self.random.choice(earlier) if earlier else now)
        is_flux = head.units[name].kind in ("Kustomization", "HelmRelease")
        return Hold(how if is_flux else "suspend", name, now)

    def _step(self) -> Step:
        changes = {
            self._add: 4,
            self._remove: 3,
            self._rename: 2,
            self._move: 6,
            self._refile: 1,
            self._edit: 3,
            self._drop_key: 3,
            self._move_key: 1,
            self._remove_unit: 1,
            self._rename_unit: 1,
            self._convert: 1,
            self._reparent: 1,
            self._relocate: 1,
            self._revert: 12 if self._last_fault in ("kill", "freeze") else 2,
        }
        before = self.commits[-1]
        while True:
            self.units, self.items = dict(before.units), dict(before.items)
            chosen = self.random.choices(list(changes), list(changes.values()), k=self.random.randint(1, 2))
            told = [text for change in chosen if self._movable() and (text := change())]
            self._drop_empty_units()
            state = State(self.units, self.items)
            if told and state != before and self._is_allowed(state):
                break
        self.commits.append(state)
        fault = self._fault(before, state)
        self._last_fault = fault.kind
        return Step(len(self.commits) - 1, "; ".join(told), state, fault, self.random.random() < 0.5)

    def _is_allowed(self, state: State) -> bool:
        if len(state.units) > 5 + self.setup.logins or len(self._movable()) < 2:
            return False
        if self._hold and state.units.get(self._hold.unit) != self.commits[-1].units[self._hold.unit]:
            return False
        # Only --allow-mass-prune confirms the uninstall of a release that has a claim.
        claim = state.items.get("claim-0")
        return self.setup.confirms_all or not claim or state.units[claim.unit].kind != "HelmRelease"

    def _drop_empty_units(self) -> None:
        """An empty render needs a confirmation, so a unit leaves with its last object."""
        used = {ROOT, *(each.unit for each in self.items.values())}
        self.units = {
            name: each if each.parent in used else replace(each, parent=ROOT)
            for name, each in self.units.items()
            if name in used
        }

    # What is chosen.

    def _free(self) -> list[str]:
        return [each for each in _NAMES if each not in self.items]

    def _movable(self) -> list[str]:
        return [each for each in self.items if each in _NAMES]

    def _some_item(self) -> tuple[str, Item]:
        name = self.random.choice(self._movable())
        return name, self.items[name]

    def _some_unit(self) -> str | None:
        names = [each for each in self.units if each not in (ROOT, *_ANCHORS)]
        return self.random.choice(names) if names else None

    def _number(self) -> int:
        self._count += 1
        return self._count

    def _value(self, name: str) -> str:
        return f"{CANARY if name.startswith('secret') else 'value'}-{self._number()}"

    def _new_unit(self, kind: str | None = None) -> str:
        kind = kind or self.random.choice(
            [each for each in _STYLES if each != "HelmRelease" or self.setup.has_charts]
        )
        style = self.random.choice(_STYLES[kind])
        may_travel = self.setup.has_spoke and kind != "ResourceSet" and style != "parent"
        name = f"{kind.lower()}-{self._number()}"
        self.units[name] = Unit(kind, self.random.choice((HUB, SPOKE)) if may_travel else HUB, ROOT, style)
        return name

    def _destination(self) -> str:
        return self._new_unit() if self.random.random() < 0.3 else self.random.choice(list(self.units))

    def _where(self, unit: str) -> str:
        return f"{unit} ({self.units[unit].style}, {self.units[unit].cluster})"

    def _create(self, name: str, unit: str) -> str:
        data = {key: self._value(name) for key in self.random.sample(_KEYS, 2)}
        self.items[name] = Item(unit, self.random.choice(FILES), data)
        return f"add {name} to {self._where(unit)}"

    def _hand_over(self, old: str, new: str) -> None:
        self.items = {
            name: replace(each, unit=new) if each.unit == old else each for name, each in self.items.items()
        }

    # The changes. Each says what it did, or None if it found nothing to do.

    def _add(self) -> str | None:
        return self._create(self.random.choice(self._free()), self._destination()) if self._free() else None

    def _remove(self) -> str:
        name, _ = self._some_item()
        del self.items[name]
        return f"remove {name}"

    def _rename(self) -> str | None:
        name, _ = self._some_item()
        if not (alike := [each for each in self._free() if each[:5] == name[:5]]):
            return None
        self.items[new := self.random.choice(alike)] = self.items.pop(name)
        return f"rename {name} to {new}"

    def _move(self) -> str:
        (name, item), unit = self._some_item(), self._destination()
        self.items[name] = replace(item, unit=unit, file=self.random.choice(FILES))
        return f"move {name} from {item.unit} to {self._where(unit)}"

    def _refile(self) -> str:
        name, item = self._some_item()
        self.items[name] = replace(item, file=self.random.choice(FILES))
        return f"move {name} to the file {self.items[name].file}"

    def _edit(self) -> str:
        (name, item), key = self._some_item(), self.random.choice(_KEYS)
        self.items[name] = replace(item, data=item.data | {key: self._value(name)})
        return f"set {name}.{key}"

    def _drop_key(self) -> str | None:
        name, item = self._some_item()
        if not item.data:
            return None
        key = self.random.choice(list(item.data))
        self.items[name] = replace(item, data={k: each for k, each in item.data.items() if k != key})
        return f"remove {name}.{key}"

    def _move_key(self) -> str | None:
        name, item = self._some_item()
        other = self.random.choice([each for each in self._movable() if each[:5] == name[:5]])
        if not item.data:
            return None
        data, old, new = dict(item.data), self.random.choice(list(item.data)), self.random.choice(_KEYS)
        value = data.pop(old)
        self.items[name] = replace(item, data=data)
        self.items[other] = replace(self.items[other], data=self.items[other].data | {new: value})
        return f"move {name}.{old} to {other}.{new}"

    def _revert(self) -> str:
        number = max(0, len(self.commits) - self.random.choice((2, 2, 2, 3, 5)))
        self.units, self.items = dict(self.commits[number].units), dict(self.commits[number].items)
        return f"revert to step {number}"

    def _remove_unit(self) -> str | None:
        if unit := self._some_unit():
            self.items = {name: each for name, each in self.items.items() if each.unit != unit}
        return unit and f"remove {unit}"

    def _rename_unit(self) -> str | None:
        if not (old := self._some_unit()):
            return None
        self.units[new := f"{self.units[old].kind.lower()}-{self._number()}"] = self.units[old]
        self._hand_over(old, new)
        return f"rename {old} to {new}"

    def _convert(self) -> str | None:
        if not (old := self._some_unit()):
            return None
        self._hand_over(old, new := self._new_unit())
        return f"replace {old} with {self._where(new)}"

    def _reparent(self) -> str | None:
        unit = self._some_unit()
        if not unit or self.units[unit].style == "parent":
            return None
        parents = [ROOT, *(name for name, each in self.units.items() if each.style == "parent")]
        self.units[unit] = replace(self.units[unit], parent=self.random.choice(parents))
        return f"declare {unit} in {self.units[unit].parent}"

    def _relocate(self) -> str | None:
        name = self._some_unit()
        if not name or not self.setup.has_spoke:
            return None
        unit = self.units[name]
        is_stuck = unit.kind == "HelmRelease" and not self.setup.confirms_all  # it has nothing to annotate
        if is_stuck or unit.kind == "ResourceSet" or unit.style == "parent":
            return None
        self.units[name] = replace(unit, cluster=SPOKE if unit.cluster == HUB else HUB)
        return f"send {name} to the {self.units[name].cluster}"

    def _fault(self, before: State, after: State) -> Fault:
        """One that the change gives a chance to strike: an agent asks a service only for what is new."""
        changed = [name for name, each in after.items.items() if before.items.get(name) != each]
        units = [after.units[after.items[each].unit] for each in changed]
        secrets = [after.items[each] for each in changed if each.startswith("secret")]
        old, new = before.objects(), after.objects()
        written = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        outage = ("reset", "503", "lost answers")
        kinds = {
            "kill": (3, ("before", "after", "after", "after, and the Lease runs out")),
            "freeze": (2.5, ("briefly", "briefly", "past the Lease")),
            "hub outage": (3, outage),
            "spoke outage": (8 * any(cluster == SPOKE for cluster, _ in written), outage),
            "git outage": (1.5, ("",)),
            "key outage": (25 * any(each.file == "vault" for each in secrets), outage[:2]),
            "chart outage": (20 * any(each.style == "served" for each in units), outage[:2]),
            "quoting refusal": (
                4 * any(key in new and key[1].startswith("secret") for key in written),
                ("",),
            ),
            "cut watches": (1.5 * (self.setup.driver == "agents"), ("",)),
            "broken file": (3 * bool(changed), [after.items[each].unit for each in changed]),
            "outside edit": (3, ("change a value", "remove a key", "delete")),
            "stuck finalizer": (5 if old.keys() - new.keys() else 1, ("",)),
        }
        (kind,) = self.random.choices(list(kinds), [weight for weight, _ in kinds.values()])
        is_rare = kind in ("git outage", "key outage", "chart outage", "quoting refusal")
        at = 1 if is_rare else self.random.choice((1, 1, 2, 2, 2, 3, 3, 4, 5, 7))
        how, steps = self.random.choice(kinds[kind][1]), self.random.choice((1, 1, 1, 2, 3))
        return Fault(kind, how, at, steps, self.random.randrange(1000))
