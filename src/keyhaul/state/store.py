"""Keeps an Inventory in Secrets.

The head Secret holds the first piece and names the others. Those are written first, under new names,
so replacing the head switches from one whole inventory to the next.
"""

import base64
import gzip
import secrets
import zlib

import msgspec

from keyhaul.errors import StateError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Object, dig
from keyhaul.source.compressed import inflated
from keyhaul.state.inventory import Inventory
from keyhaul.state.settings import SyncName

FORMAT_VERSION = 1
PIECE_BYTES = 512 * 1024  # a Secret holds at most 1 MiB
_LABEL = "keyhaul.dev/inventory"


class Store:
    def __init__(self, client: Client, name: SyncName) -> None:
        self._client = client
        self._name = name
        self._head: Object | None = None

    async def load(self) -> Inventory | None:
        previous = None
        while True:
            self._head = await self._get(self._name.object_name)
            if self._head is None:
                return None
            self._check_version(self._head)
            pieces = [self._head, *[await self._get(name) for name in _continuations(self._head)]]
            if all(pieces):
                return self._decode(b"".join(_field(piece, "inventory") for piece in pieces))
            if self._head == previous:  # otherwise a writer replaced the pieces as we read
                raise self._damaged("one of its Secrets is missing")
            previous = self._head

    async def exists(self) -> bool:
        place = SECRETS, self._name.state_namespace, self._name.object_name
        return await self._client.get(*place, metadata_only=True) is not None

    async def is_overtaken(self) -> bool:
        """Whether anyone else has written or deleted it since `load` or `save`."""
        place = SECRETS, self._name.state_namespace, self._name.object_name
        head = await self._client.get(*place, metadata_only=True)
        return len({dig(each, "metadata", "resourceVersion") for each in (head, self._head)}) > 1

    async def load_existing(self) -> Inventory:
        if (inventory := await self.load()) is None:
            hint = "check --name, --state-namespace and --context"
            raise StateError(f"nothing has been synced as {self._name}", hint=hint)
        return inventory

    async def save(self, inventory: Inventory) -> None:
        """Fails if anyone else has written since `load`."""
        packed = gzip.compress(msgspec.json.encode(inventory), compresslevel=3, mtime=0)
        first, *rest = (packed[start : start + PIECE_BYTES] for start in range(0, len(packed), PIECE_BYTES))
        names = [f"{self._name.object_name}.{secrets.token_hex(6)}" for _ in rest]
        for name, piece in zip(names, rest, strict=True):
            await self._client.apply(SECRETS, self._secret(name, inventory=piece))
        had_pieces = bool(self._head and _continuations(self._head))
        version, continued = str(FORMAT_VERSION).encode(), "\n".join(names).encode()
        await self._write_head(
            self._secret(self._name.object_name, version=version, inventory=first, continued=continued)
        )
        if names or had_pieces:
            await self._remove_pieces_except({self._name.object_name, *names})

    async def _write_head(self, head: Object) -> None:
        try:
            if self._head is None:
                self._head = await self._client.create(SECRETS, head)
            else:
                self._head = await self._client.replace(SECRETS, {**head, "metadata": self._head["metadata"]})
        except ApiError as error:
            if error.status != 409:
                raise
            # A retry conflicts with its own first attempt if only the answer was lost.
            stored = await self._get(self._name.object_name)
            if _field(stored, "inventory") != _field(head, "inventory"):
                raise UnavailableError(
                    f"someone else changed the inventory {self._name} during this sync"
                ) from None
            self._head = stored

    async def _remove_pieces_except(self, wanted: set[str]) -> None:
        namespace, labels = self._name.state_namespace, f"{_LABEL}={self._name.name}"
        async for secret in self._client.list(SECRETS, namespace, labels=labels, metadata_only=True):
            metadata = secret["metadata"]
            if metadata["name"] not in wanted and metadata["name"].startswith(f"{self._name.object_name}."):
                await self._client.delete(SECRETS, namespace, metadata["name"], metadata["uid"])

    async def _get(self, name: str) -> Object | None:
        return await self._client.get(SECRETS, self._name.state_namespace, name)

    def _secret(self, name: str, **data: bytes) -> Object:
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "keyhaul.dev/inventory",
            "metadata": {
                "name": name,
                "namespace": self._name.state_namespace,
                "labels": {_LABEL: self._name.name},
            },
            "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
        }

    def _check_version(self, head: Object) -> None:
        version = _field(head, "version")
        if not version.isdigit():
            raise self._damaged("it has no format version")
        if int(version) > FORMAT_VERSION:
            raise StateError(
                f"the inventory {self._name} has format {int(version)}, which is newer than this keyhaul",
                hint="upgrade keyhaul",
            )

    def _decode(self, packed: bytes) -> Inventory:
        try:
            return msgspec.json.decode(inflated(packed, f"the inventory {self._name}"), type=Inventory)
        except (OSError, EOFError, zlib.error, msgspec.DecodeError):
            raise self._damaged("its content does not decode") from None

    def _damaged(self, why: str) -> StateError:
        secret = f"{self._name.state_namespace}/{self._name.object_name}"
        return StateError(
            f"the inventory {self._name} is damaged: {why}",
            hint=f"restore the Secret {secret}, or delete it: the next sync then starts a new inventory",
        )


async def stored_syncs(client: Client, namespace: str) -> list[SyncName]:
    names = []
    async for secret in client.list(SECRETS, namespace, labels=_LABEL, metadata_only=True):
        name = SyncName(secret["metadata"]["labels"][_LABEL], namespace)
        if secret["metadata"]["name"] == name.object_name:
            names.append(name)
    return sorted(names, key=str)


def _field(secret: Object | None, key: str) -> bytes:
    return base64.b64decode(((secret or {}).get("data") or {}).get(key) or "")


def _continuations(head: Object) -> list[str]:
    return _field(head, "continued").decode(errors="replace").split()
