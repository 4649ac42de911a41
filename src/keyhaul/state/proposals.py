"""How `rollback` has the agent try a pin, since only the agent may have the repository and the keys.

Question and answer are in a Secret of their own. The Lease only says that there is one, so whoever may ask
for a pass can neither choose a revision for the agent to render, nor see the difference.
"""

import asyncio
import base64
import gzip
import secrets
from contextlib import suppress

import msgspec

from keyhaul.errors import KeyhaulError, LimitError, StateError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Object, dig
from keyhaul.source.compressed import inflated
from keyhaul.state.pins import Pin
from keyhaul.state.settings import SyncName
from keyhaul.state.unit_requests import UnitRequest, await_units, request_units

_WORD = "\0rollback"
"""No unit has this name."""
MOST_BYTES = 700 * 1024


def is_proposal(request: UnitRequest) -> bool:
    return len(request.words) == 2 and request.words[0] == _WORD


async def ask_agent(client: Client, name: SyncName, pin: Pin, seconds: float) -> bytes:
    token, namespace = secrets.token_hex(6), name.state_namespace
    metadata = {"name": _secret_name(name, token), "namespace": namespace}
    data = {"pin": base64.b64encode(msgspec.json.encode(pin)).decode()}
    made = await client.create(SECRETS, {"type": "keyhaul.dev/rollback", "metadata": metadata, "data": data})
    try:
        answer = await await_units(client, name, await request_units(client, name, (_WORD, token)), seconds)
        packed = dig(await client.get(SECRETS, namespace, metadata["name"]), "data", "answer")
    finally:
        with suppress(KeyhaulError):
            await asyncio.shield(client.delete(SECRETS, namespace, metadata["name"], made["metadata"]["uid"]))
    if not packed:
        raise StateError(
            "the agent did not try the rollback",
            details=[each.message for each in answer.errors],
            hint="see its log; an agent of an earlier release cannot roll back",
        )
    return inflated(base64.b64decode(packed), "the agent's answer")


async def read_proposal(client: Client, name: SyncName, request: UnitRequest) -> tuple[Object, Pin]:
    token = request.words[1]
    secret = (
        await client.get(SECRETS, name.state_namespace, _secret_name(name, token))
        if token.isalnum()
        else None
    )
    with suppress(msgspec.DecodeError):
        if secret:
            return secret, msgspec.json.decode(base64.b64decode(dig(secret, "data", "pin") or ""), type=Pin)
    raise StateError("the request for a rollback was withdrawn")


async def answer_proposal(client: Client, secret: Object, answer: bytes) -> None:
    if len(packed := gzip.compress(answer, 3)) > MOST_BYTES:
        raise LimitError("the difference is too large for a Secret")
    await client.replace(SECRETS, {**secret, "data": {"answer": base64.b64encode(packed).decode()}})


def _secret_name(name: SyncName, token: str) -> str:
    return f"{name.object_name}.rollback-{token}"
