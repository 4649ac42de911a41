"""The Secret that lists what was suspended or pinned by command, and the commands that change it."""

import base64
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from keyhaul.errors import InputError, KeyhaulError, StateError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Object, dig
from keyhaul.state.owners import steered_from_hub
from keyhaul.state.pins import Pin
from keyhaul.state.report import timestamp
from keyhaul.state.settings import SyncName
from keyhaul.state.store import Store

FORMAT_VERSION = 2
"""Written only while there is a pin. A keyhaul that knows no pins then stops, and does not undo them."""
_ATTEMPTS = 20
_NAMES_SHOWN = 20
_ON_A_CLUSTER = re.compile(r"([A-Z]\w*/[^@/]+/[^@/]+)@(.+)")


class Suspension(Struct, frozen=True):
    unit: str
    since: str


class Control(NamedTuple):
    suspended: list[Suspension]
    pinned: list[Pin]

    def without(self, units: Collection[str]) -> "Control":
        return Control(
            [each for each in self.suspended if each.unit not in units],
            [each for each in self.pinned if each.unit not in units],
        )


async def read_control(client: Client, name: SyncName) -> Control:
    return _decode(await _get(client, name), name)


async def read_suspensions(client: Client, name: SyncName) -> list[Suspension]:
    return (await read_control(client, name)).suspended


async def pin_unit(client: Client, name: SyncName, pin: Pin) -> None:
    """In the same write its own suspension ends, or the pin would never be applied."""

    def add(before: Control) -> Control:
        rest = before.without([pin.unit])
        return rest._replace(pinned=[*rest.pinned, pin])

    await _change(client, name, add)


async def suspend_units(client: Client, name: SyncName, words: Sequence[str]) -> list[str]:
    """Returns their full names. If one word is wrong, nothing changes."""
    units, now = resolve_all(words, await _known_units(client, name), name), timestamp()

    def add(before: Control) -> Control:
        new = (Suspension(unit, now) for unit in units if all(unit != s.unit for s in before.suspended))
        return before._replace(suspended=[*before.suspended, *new])

    await _change(client, name, add)
    return units


async def resume_units(client: Client, name: SyncName, words: Sequence[str]) -> list[str]:
    """Goes by what is suspended or pinned, since a unit may have left the repository meanwhile."""
    control = await read_control(client, name)
    suspended = {each.unit for each in control.suspended} | {each.unit for each in control.pinned}
    if not suspended:
        await refuse_spoke(client, name)
    what = f"unit of the sync {name} that was suspended by command, or pinned"
    units = list(dict.fromkeys(resolve(word, suspended, what) for word in words))
    await _change(client, name, lambda before: before.without(units))
    return units


async def refuse_spoke(client: Client, name: SyncName) -> None:
    """Its hub keeps the list of what is suspended."""
    inventory = None
    with suppress(KeyhaulError):
        inventory = await Store(client, name).load()
    if inventory and inventory.spoke:
        raise steered_from_hub(name, inventory.spoke)


def resolve_all(words: Sequence[str], units: Collection[str], name: SyncName) -> list[str]:
    return list(dict.fromkeys(resolve(word, units, f"unit of the sync {name}") for word in words))


def resolve(word: str, units: Collection[str], what: str) -> str:
    """A full name, or a short form that only one unit has."""
    wanted = word.removeprefix("./").rstrip("/") or word[:1]
    if wanted in units:
        return wanted
    found = [unit for unit in units if wanted.lower() in _short_forms(unit)]
    if len(found) == 1:
        return found[0]
    shown = sorted(found or units)
    rest = [f"and {len(shown) - _NAMES_SHOWN} more"] if len(shown) > _NAMES_SHOWN else []
    raise InputError(
        f"{word!r} names {'more than one' if found else 'no'} {what}",
        details=[*shown[:_NAMES_SHOWN], *rest],
        hint="use one of these names" if shown else None,
    )


def is_on_a_cluster(unit: str) -> bool:
    return _ON_A_CLUSTER.fullmatch(unit) is not None


def _short_forms(unit: str) -> set[str]:
    if there := _ON_A_CLUSTER.fullmatch(unit):
        endings = ("", *(f"@{each}" for each in _short_forms(there[2])))
        return {form + ending for form in _short_forms(there[1]) for ending in endings}
    parts = unit.lower().split("/")
    return {f"{parts[0]}/{parts[-1]}", *("/".join(parts[start:]) for start in range(len(parts)))}


async def _known_units(client: Client, name: SyncName) -> set[str]:
    inventory = await Store(client, name).load_existing()
    if inventory.spoke:
        raise steered_from_hub(name, inventory.spoke)
    if inventory.latest and inventory.latest.units:
        return {unit.name for unit in inventory.latest.units}
    return {  # an earlier release's sync was killed
        *(each for record in inventory.units for each in (record.name, record.parent) if each),
        *(entry.unit for entry in inventory.entries),
        *(str(entry.declared_id) for entry in inventory.entries if entry.release),
    }


def _secret_name(name: SyncName) -> str:
    return f"{name.object_name}.control"


async def _get(client: Client, name: SyncName) -> Object | None:
    return await client.get(SECRETS, name.state_namespace, _secret_name(name))


def _decode(secret: Object | None, name: SyncName) -> Control:
    if secret is None:
        return Control([], [])
    version, listed, pinned = (
        base64.b64decode(dig(secret, "data", key) or "") for key in ("version", "suspended", "pinned")
    )
    title = f"the Secret {name.state_namespace}/{_secret_name(name)}"
    try:
        if int(version) > FORMAT_VERSION:
            raise StateError(f"{title} has a format that is newer than this keyhaul", hint="upgrade keyhaul")
        pins = msgspec.json.decode(pinned, type=list[Pin]) if int(version) > 1 else []
        return Control(msgspec.json.decode(listed, type=list[Suspension]), pins)
    except (ValueError, msgspec.DecodeError):
        raise StateError(
            f"{title} is damaged, so nobody knows what is suspended",
            hint="restore it, or delete it to resume everything",
        ) from None


async def _change(client: Client, name: SyncName, change: Callable[[Control], Control]) -> None:
    for _ in range(_ATTEMPTS):
        stored = await _get(client, name)
        before = _decode(stored, name)
        if (after := change(before)) == before:
            return
        data = {"version": b"1", "suspended": msgspec.json.encode(after.suspended)}
        if after.pinned:
            data |= {"version": str(FORMAT_VERSION).encode(), "pinned": msgspec.json.encode(after.pinned)}
        new = {
            "type": "keyhaul.dev/control",
            "metadata": {"name": _secret_name(name), "namespace": name.state_namespace},
        }
        secret = (stored or new) | {"data": {key: base64.b64encode(data[key]).decode() for key in data}}
        try:
            await (client.replace if stored else client.create)(SECRETS, secret)
            return
        except ApiError as error:
            if error.status != 409:
                raise
    raise UnavailableError(f"others keep changing what is suspended in the sync {name}", hint="try again")
