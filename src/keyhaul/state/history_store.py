"""Keeps a sync's history in a Secret beside its inventory."""

import base64
import zlib
from collections.abc import Sequence

import msgspec

from keyhaul.errors import StateError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.source.compressed import inflated
from keyhaul.state.history import Entry
from keyhaul.state.settings import SyncName


async def read_history(client: Client, name: SyncName) -> Sequence[Entry]:
    """Newest first, in one request. Raises a StateError if it is damaged."""
    secret = await client.get(SECRETS, name.state_namespace, f"{name.object_name}.history")
    if secret is None:
        return ()
    try:
        packed = base64.b64decode(secret["data"]["entries"])
        return msgspec.json.decode(inflated(packed, f"the history of {name}"), type=list[Entry])
    except (KeyError, OSError, EOFError, zlib.error, msgspec.DecodeError):
        raise StateError(f"the history of {name} is damaged") from None
