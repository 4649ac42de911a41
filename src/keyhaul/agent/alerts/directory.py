"""The Alerts, Providers and Receivers in force. A Secret keeps them, for a standby and the next leader."""

import base64
import gzip
import uuid
import zlib
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec import Struct

from keyhaul.dialects.flux.notifications import Notifying, read
from keyhaul.dialects.kinds import NOTIFICATION_GROUP
from keyhaul.engine.reader import check_may_read
from keyhaul.errors import InputError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.model import SECRET, Object, ObjectId, dig
from keyhaul.state.settings import SyncName, SyncSettings


class MissingSecretError(InputError):
    temporary = True  # an operator may be about to make it


class Declared(Struct, kw_only=True, frozen=True, dict=True):
    body: Object
    shown: Object
    """The same, with its secret values masked."""
    namespace: str
    file: str
    line: int | None
    units: tuple[str, ...]
    """The one that declares it, and those above."""
    uid: str = ""
    reach: tuple[tuple[str, str], ...] = ()
    """Each kind and namespace that it names and is allowed."""
    secrets: dict[str, dict[str, bytes]] = {}
    """Those that Git has. Any other is read from the cluster when it is needed."""
    targets: tuple[tuple[int, Object], ...] = ()
    """For a Receiver: the objects that its resources stand for, each with that resource's position."""

    def __repr__(self) -> str:
        return str(self.id)

    @property
    def id(self) -> ObjectId:
        return ObjectId(NOTIFICATION_GROUP, self.body["kind"], self.namespace, self.body["metadata"]["name"])

    @cached_property
    def spec(self) -> Notifying:
        return read(self.body)[0]

    async def secret(self, client: Client, settings: SyncSettings, name: str, field: str) -> dict[str, bytes]:
        if name in self.secrets:
            return self.secrets[name]
        path = ("spec", field)
        try:
            check_may_read(ObjectId(*SECRET, self.namespace, name), settings)
        except InputError:  # it quotes the name, which may be secret
            raise InputError(
                "a repository may not read that Secret from the cluster", key_path=path
            ) from None
        if (live := await client.get(SECRETS, self.namespace, name)) is None:
            raise MissingSecretError("its Secret is not in the repository or the cluster", key_path=path)
        return {key: base64.b64decode(value or "") for key, value in (live.get("data") or {}).items()}


class Directory(Struct, kw_only=True, frozen=True):
    objects: tuple[Declared, ...] = ()
    salt: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))

    def uid_of(self, object_id: ObjectId) -> str:
        """These objects are not in the cluster, so they have none. Two clusters must not share one."""
        return str(uuid.uuid5(uuid.UUID(self.salt), str(object_id)))


def _secret_name(name: SyncName) -> str:
    return f"{name.object_name}.notifications"


async def load(client: Client, name: SyncName) -> Directory:
    """It is made from the repository, so a damaged one is only replaced."""
    stored = await client.get(SECRETS, name.state_namespace, _secret_name(name))
    with suppress(ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError):
        packed = base64.b64decode(dig(stored, "data", "directory") or "")
        return msgspec.json.decode(gzip.decompress(packed), type=Directory)
    return Directory()


async def store(client: Client, name: SyncName, directory: Directory) -> None:
    packed = gzip.compress(msgspec.json.encode(directory), mtime=0)
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": _secret_name(name), "namespace": name.state_namespace},
        "data": {"directory": base64.b64encode(packed).decode()},
    }
    await client.apply(SECRETS, secret)
