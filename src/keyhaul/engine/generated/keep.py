"""Gives a render the values that its charts generated earlier: the stored ones, or else the live ones."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from keyhaul.build.charts.probing import CIPHERTEXT
from keyhaul.build.cluster import Accounts, user_of
from keyhaul.engine.generated.choosing import Choice, Live
from keyhaul.engine.generated.fields import GeneratedField, fields_in, live_value, with_value
from keyhaul.engine.generated.parts import OPAQUE
from keyhaul.engine.generated.sealing import History, Kept, seal, unseal
from keyhaul.engine.reader import check_may_read
from keyhaul.errors import InputError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.model import Object, ObjectId, Unit, dig
from keyhaul.problems import storable
from keyhaul.state.inventory import GeneratedRecord, Inventory
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.scope import why_outside

_ANSWER = "keyhaul.dev/generated"
_UNPROVEN = "whether the live value was made of what the repository now says"
_CHANGED = "how to follow the change to its inputs and also keep the chart's other generated values"
_NEW = "whether it must match the generated values that are already in use"
_SHORTEST_SECRET = 6


async def keep_generated(
    client: Client, discovery: Discovery, units: Sequence[Unit], inventory: Inventory, settings: SyncSettings
) -> Inventory:
    """Changes or fails the units. What it returns must be stored before they are applied."""
    stored = {each.unit: each for each in inventory.generated}
    histories = {name: unseal(each.values, inventory.digest_key) for name, each in stored.items()}
    owners = {entry.id: entry.unit for entry in inventory.entries if entry.uid}
    records, current = [], set()
    for unit in (each for each in units if not each.errors and not each.policy.paused):
        name = storable(unit.name)
        try:
            history = await _Keeper(client, discovery, settings, unit, histories, owners).keep()
        except InputError as error:
            unit.fail(error)
            continue
        current.add(name)
        if history and history == histories.get(name):
            records.append(stored[name])
        elif history:
            records.append(GeneratedRecord(unit=name, values=seal(history, inventory.digest_key)))
    # A unit that cannot be seen into, or that is hidden below such a one, may come back as it was.
    absent = {entry.unit for entry in inventory.entries} | {record.name for record in inventory.units}
    records += [record for record in inventory.generated if record.unit in absent - current]
    return replace(inventory, generated=tuple(sorted(records, key=lambda each: each.unit)))


def _is_distinctive(value: Any) -> bool:
    return isinstance(value, str) and len(value) >= _SHORTEST_SECRET


class _Keeper:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        settings: SyncSettings,
        unit: Unit,
        histories: dict[str, History],
        owners: dict[ObjectId, str],
    ) -> None:
        self._client, self._discovery, self._settings = client, discovery, settings
        self._unit, self._histories, self._owners = unit, histories, owners
        self._history = histories.get(storable(unit.name), {})
        self._objects: dict[int, Object] = {}

    async def keep(self) -> History:
        fields, looked_up = fields_in(self._unit.manifests)
        if not fields and not looked_up:
            return {}
        earlier = {field.key: old for field in fields if (old := await self._earlier(field))}
        values = (await self._choice(fields, earlier)).values()
        manifests, history = self._unit.manifests, {}
        for field in fields:
            manifests[field.index] = with_value(manifests[field.index], field, values[field.key])
            history[field.key] = self._after(field, field.record(values[field.key]), earlier.get(field.key))
        for field in (each for each in looked_up if each.key not in history):
            if kept := await self._last_synced(field):
                history[field.key] = [kept]
        secrets = [values[field.key] for field in fields if field.path[:1] != ("metadata",)]
        self._client.transport.redactor.learn(lambda: filter(_is_distinctive, secrets))
        return history

    def _after(self, field: GeneratedField, new: Kept, old: Kept | Live | None) -> list[Kept]:
        stored = self._history.get(field.key, [])
        if not isinstance(old, Kept) or old not in stored:
            return [new]
        if old.value != new.value:
            return [new, old]
        # To store a digest that nothing depends on would write the inventory whenever the cluster stirs.
        is_same = old._replace(build=new.build) == new and new.parts[0][0] != OPAQUE
        return [old if is_same else new, *stored[stored.index(old) + 1 :]]

    async def _earlier(self, field: GeneratedField) -> Kept | Live | None:
        if stored := self._history.get(field.key):
            last, before = stored[0], stored[-1]
            # A change that fails before it is applied, and is reverted, must not cost the password.
            is_reverted = (
                last.probe != field.digest == before.probe or last.inputs != field.inputs == before.inputs
            )
            return before if is_reverted and await self._live_value(field) == before.value else last
        live = await self._live_value(field)
        if live is None:
            return None
        # The unit may have had another name. To match the live value shows that it may read the record.
        former = self._histories.get(self._owners.get(self._id_of(field), ""), {}).get(field.key, [])
        return next((each for each in former if each.value == live), Live(live))

    async def _last_synced(self, field: GeneratedField) -> Kept | None:
        """For the day when the object that the chart looks up is gone."""
        manifest = self._unit.manifests[field.index]
        value = live_value(
            await self._object(field) if manifest.is_placeholder else manifest.body, field.path
        )
        last = next(iter(self._history.get(field.key, [])), None)
        if value is None:
            return None
        new = field.record(value)._replace(outline="", build="")
        # What cannot be checked stays tied to what it was really made of.
        is_unchecked = any(part[0] in (OPAQUE, CIPHERTEXT) for part in new.parts)
        return last if last and last.value == value and (is_unchecked or last.probe == new.probe) else new

    async def _choice(self, fields: list[GeneratedField], earlier: dict[str, Kept | Live]) -> Choice:
        choice = Choice(fields, earlier)
        doubts = [(each, _UNPROVEN) for each in choice.unproven()]
        doubts += [(each, _CHANGED if each.key in earlier else _NEW) for each in choice.torn()]
        redrawn = set()
        for field, doubt in doubts:
            live = [
                found
                for each in fields
                if each.inputs == field.inputs and (found := await self._object(each))
            ]
            answers = {dig(each, "metadata", "annotations", _ANSWER) for each in live}
            if "redraw" in answers or not live:
                redrawn.add(field.inputs)
            elif "keep" not in answers or doubt == _CHANGED:
                raise self._refusal(field, doubt)
        if not redrawn:
            return choice
        staying = {field.key for field in fields if field.inputs not in redrawn}
        return Choice(fields, {key: old for key, old in earlier.items() if key in staying})

    def _refusal(self, field: GeneratedField, doubt: str) -> InputError:
        keep = "" if doubt == _CHANGED else f"{_ANSWER}=keep to keep the live values, or "
        return InputError(
            f"the chart computes this value from something random, and keyhaul cannot tell {doubt}",
            file=self._unit.manifests[field.index].file,
            subject=str(self._id_of(field)),
            key_path=field.path,
            hint=f"give the chart the value in a values file, or annotate a live object that holds one of "
            f"its generated values: {keep}"
            f"{_ANSWER}=redraw to draw them all anew",
        )

    async def _live_value(self, field: GeneratedField) -> Any:
        return live_value(await self._object(field), field.path)

    def _id_of(self, field: GeneratedField) -> ObjectId:
        default = self._settings.namespace or self._client.transport.config.namespace
        return self._discovery.place(
            self._unit.manifests[field.index].id, self._unit.policy.namespace or default
        )

    async def _object(self, field: GeneratedField) -> Object:
        if field.index not in self._objects:
            manifest = self._unit.manifests[field.index]
            assert manifest.generated
            found = await self._live(
                self._id_of(field), manifest.body["apiVersion"], manifest.generated.accounts
            )
            self._objects[field.index] = found or {}
        return self._objects[field.index]

    async def _live(self, object_id: ObjectId, api_version: str, accounts: Accounts) -> Object | None:
        """What is read here can end up in the unit's other objects, so it has the limits of a lookup."""
        resource = self._discovery.find(api_version, object_id.kind)
        if resource is None or why_outside(self._settings, object_id):
            return None
        readers = [self._client]
        try:
            if self._owners.get(object_id) != storable(self._unit.name):
                check_may_read(object_id, self._settings)
                readers = [self._client.acting_as(user_of(each)) for each in accounts] or readers
            found = [await each.get(resource, object_id.namespace, object_id.name) for each in readers]
        except InputError:
            return None
        except ApiError as error:
            if error.temporary:
                raise
            return None
        return found[0]
