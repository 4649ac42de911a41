"""Answers `keyhaul history`."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.client import connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.problems import Problem
from keyhaul.state.control import resolve
from keyhaul.state.finding import only_sync
from keyhaul.state.history import Entry
from keyhaul.state.history_bounds import outcome_of
from keyhaul.state.history_store import read_history
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store


class History(Struct, rename="camel", kw_only=True, frozen=True):
    """The shape of `-o json`."""

    ok: bool = True
    name: str
    unit: str | None = None
    entries: Sequence[Entry] = ()
    warnings: Sequence[Problem] = ()
    errors: Sequence[Problem] = ()


async def find_history(
    config: ClusterConfig, name: SyncName, word: str | None, since: str, *, may_search: bool
) -> History:
    """`since` is a timestamp, or empty. With `may_search`, it finds the sync as `status` does."""
    async with connect(config) as client:
        if may_search:
            name = await only_sync(client, name)
        entries, warnings, inventory = await read_history(client, name), [], None
        try:
            inventory = await Store(client, name).load_existing()
        except KeyhaulError:
            if not entries:  # otherwise they may say what happened to it
                raise
    if inventory and inventory.spoke:
        message = f"a hub syncs this cluster as {inventory.spoke}, and keeps the history of that"
        warnings.append(Problem.of(InputError(message, hint="run `keyhaul history` against the hub")))
    unit = None
    if word is not None:
        present = {each.name for each in inventory.latest.units} if inventory and inventory.latest else set()
        former = {each.name for entry in entries for each in entry.units}
        with suppress(InputError):  # a short name means what `status` takes it for
            unit = resolve(word, present, "") if word not in former else word
        unit = unit or resolve(word, present | former, f"unit that the sync {name} has or had")
        entries = list(filter(None, (for_unit(each, unit) for each in entries)))
    entries = [each for each in entries if each.last_time >= since]
    return History(name=name.name, unit=unit, entries=entries, warnings=warnings)


def for_unit(entry: Entry, unit: str) -> Entry | None:
    """Its part of the entry, if it has any."""
    if not (units := tuple(each for each in entry.units if each.name == unit)):
        return None
    errors = tuple(each for each in entry.errors if each.fails(unit))
    outcome = outcome_of(units, errors)
    return replace(
        entry,
        outcome="interrupted" if (outcome, entry.outcome) == ("waiting", "interrupted") else outcome,
        units=units,
        objects=tuple(each for each in entry.objects if each.unit == unit),
        errors=errors,
    )
