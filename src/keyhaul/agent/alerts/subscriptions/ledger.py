"""What has been sent for each Application. A Secret keeps it for the next leader."""

import base64
import gzip
import hmac
import uuid
import zlib
from contextlib import suppress

import msgspec
from msgspec import Struct

from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.model import dig
from keyhaul.state.settings import SyncName

MOST_KEYS = 50


class Operation(Struct, frozen=True):
    phase: str
    revisions: tuple[str, ...]
    """The one that stands for all, and then each source's."""
    started_at: str
    finished_at: str = ""


class Record(Struct, kw_only=True):
    created_at: str
    above: tuple[str, ...] = ()
    """The units above it, nearest first."""
    operation: Operation | None = None
    health: str = "Unknown"
    health_since: str = ""
    sent: list[str] = []
    """A key for each message, oldest first."""


class Ledger(Struct, kw_only=True):
    records: dict[str, Record] = {}
    salt: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))

    def key_of(self, *parts: object) -> str:
        """Keyed, since a recipient may be secret."""
        return hmac.digest(self.salt.encode(), repr(parts).encode(), "sha256")[:6].hex()

    def uid_of(self, name: str) -> str:
        return str(uuid.uuid5(uuid.UUID(self.salt), f"{name} {self.records[name].created_at}"))

    def summary(self) -> dict[str, frozenset[str]]:
        """A change in anything else is not worth a write."""
        return {name: frozenset(each.sent) for name, each in self.records.items() if each.sent}


def _secret_name(name: SyncName) -> str:
    return f"{name.object_name}.subscriptions"


async def load(client: Client, name: SyncName) -> Ledger | None:
    """A damaged one counts as none."""
    stored = await client.get(SECRETS, name.state_namespace, _secret_name(name))
    with suppress(ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError):
        packed = base64.b64decode(dig(stored, "data", "ledger") or "")
        return msgspec.json.decode(gzip.decompress(packed), type=Ledger)
    return None


async def store(client: Client, name: SyncName, ledger: Ledger) -> None:
    packed = gzip.compress(msgspec.json.encode(ledger), mtime=0)
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": _secret_name(name), "namespace": name.state_namespace},
        "data": {"ledger": base64.b64encode(packed).decode()},
    }
    await client.apply(SECRETS, secret)
