"""Keeps what input providers exported in the inventory, for when they are skipped or may not be asked."""

from functools import cache

from msgspec.structs import replace

from keyhaul.build.rendered import Rendered
from keyhaul.dialects.kinds import INPUT_PROVIDER
from keyhaul.dialects.operator.exports import noted_exports
from keyhaul.engine.lockdown import RememberingReader
from keyhaul.engine.records import Records
from keyhaul.errors import StateError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig
from keyhaul.state.inventory import ExportRecord, Inventory
from keyhaul.state.settings import SyncSettings
from keyhaul.state.store import Store

_PURPOSE = b"exported inputs"
_PROVIDERS = Resource(
    INPUT_PROVIDER[0], "v1", INPUT_PROVIDER[1], "resourcesetinputproviders", namespaced=True
)


class ExportsReader(RememberingReader):
    """It reads the inventory, and the operator's objects, only when a render asks."""

    def __init__(self, client: Client, settings: SyncSettings, *, is_preview: bool = False) -> None:
        super().__init__(client, settings, is_preview=is_preview)
        self._stored = cache(lambda: self._ask(Store(client, settings.name).load()))
        self._left = cache(lambda provider: self._ask(self._read_provider(provider)))

    def recorded_export(self, provider: ObjectId) -> str | None:
        head = self.records.head if self.records else self._stored()
        if not (head and (record := _by_provider(head).get(provider))):
            return None
        if (text := _opened(record, head)) is None:
            raise StateError(f"what the inventory keeps of {provider} is damaged")
        return text

    def operators_provider(self, provider: ObjectId) -> Object | None:
        return self._left(provider)

    async def _read_provider(self, provider: ObjectId) -> Object | None:
        """A refusal counts as no operator. Any other failure might hide one, so it is raised."""
        try:
            status = dig(await self._client.get(_PROVIDERS, provider.namespace, provider.name), "status")
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        if not dig(status, "lastExportedRevision") and not dig(status, "exportedInputs"):
            return None
        return {
            "exportedInputs": [each for each in status.get("exportedInputs") or () if dig(each, "id")],
            "lastHandledForceAt": status.get("lastHandledForceAt") or "",
        }


def remember_exports(rendered: Rendered, records: Records) -> None:
    head, noted = records.head, noted_exports(rendered.context)
    if not (noted or head.exports):
        return
    from keyhaul.state.sealed import sealed

    known = _by_provider(head)
    if unused := known.keys() - noted.keys():
        units = rendered.units
        declared = {
            each.id.name for unit in units for each in unit.manifests if each.id.type == INPUT_PROVIDER
        }
        if not any(unit.errors or unit.awaited or unit.policy.paused for unit in units):
            known = {key: each for key, each in known.items() if key not in unused or key.name in declared}
    for provider, text in noted.items():
        if provider not in known or _opened(known[provider], head) != text:
            inputs = sealed(text, head.digest_key, _PURPOSE)
            known[provider] = ExportRecord(namespace=provider.namespace, name=provider.name, inputs=inputs)
    if (exports := tuple(known[each] for each in sorted(known))) != head.exports:
        records.head = replace(head, exports=exports)
        records.must_store()


def _by_provider(head: Inventory) -> dict[ObjectId, ExportRecord]:
    return {ObjectId(*INPUT_PROVIDER, each.namespace, each.name): each for each in head.exports}


def _opened(record: ExportRecord, head: Inventory) -> str | None:
    from keyhaul.state.sealed import unsealed

    text: str | None = unsealed(record.inputs, head.digest_key, _PURPOSE)
    return text
