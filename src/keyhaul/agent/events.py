"""Kubernetes Events on the sync's Lease: for changes, failure and recovery."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from keyhaul.agent import log
from keyhaul.agent.status import PassResult, timestamp
from keyhaul.agent.summary import at_revision, failure_of, listing, written
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import LEASES, Resource
from keyhaul.model import dig
from keyhaul.printable import plain
from keyhaul.sync.brevity import shortened
from keyhaul.sync.report import Report
from keyhaul.sync.settings import SyncName

EVENTS = Resource("", "v1", "Event", "events", namespaced=True)
_MESSAGE_BYTES = 1024


@dataclass
class _Memory:
    """Spares the role the right to read Events."""

    failure: object = None
    event_name: str = ""
    count: int = 0
    has_warned: bool = False


_memories: WeakKeyDictionary[Client, _Memory] = WeakKeyDictionary()


async def record_events(client: Client, name: SyncName, result: PassResult) -> None:
    with _warning_if_forbidden(client, name) as memory:
        await _record(client, name, result, memory)


async def record_changes(client: Client, name: SyncName, report: Report) -> None:
    """For a pass that was interrupted, and so has no result."""
    with _warning_if_forbidden(client, name):
        await _record_changes(client, name, report)


@contextmanager
def _warning_if_forbidden(client: Client, name: SyncName) -> Iterator[_Memory]:
    memory = _memories.setdefault(client, _Memory())
    try:
        yield memory
    except ApiError as error:
        if error.status != 403:
            raise
        if not memory.has_warned:
            hint = f"grant create and patch on events in the namespace {name.state_namespace}"
            log.warning("Events are not recorded", hint=hint)
        memory.has_warned = True


async def _record(client: Client, name: SyncName, result: PassResult, memory: _Memory) -> None:
    report, where = result.report, at_revision(result.report)
    if report.ok:
        memory.failure = None
    await _record_changes(client, name, report)
    if not report.ok:
        message = _message(f"Failed{where}:", [each.headline for each in report.errors])
        if memory.failure != failure_of(report) or not await _count_up(client, name, memory, message):
            memory.event_name = await _create(client, name, "Warning", "Failed", message)
            memory.failure, memory.count = failure_of(report), 1
    elif result.previous and not result.previous.ok:
        await _create(client, name, "Normal", "Recovered", f"Recovered{where}")


async def _record_changes(client: Client, name: SyncName, report: Report) -> None:
    if lines := [f"{each.action} {each.label}" for each in written(report)]:
        await _create(client, name, "Normal", "Changed", _message(f"Changed{at_revision(report)}:", lines))


def _message(heading: str, lines: list[str]) -> str:
    return listing([heading, *(shortened(plain(line)) for line in lines)], _MESSAGE_BYTES)


async def _count_up(client: Client, name: SyncName, memory: _Memory, message: str) -> bool:
    """False if the Event has expired."""
    patch = {"count": memory.count + 1, "lastTimestamp": timestamp(), "message": message}
    try:
        await client.merge(EVENTS, name.state_namespace, memory.event_name, patch)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    memory.count += 1
    return True


async def _create(client: Client, name: SyncName, level: str, reason: str, message: str) -> str:
    namespace, now = name.state_namespace, timestamp()
    lease = await client.get(LEASES, namespace, name.object_name, metadata_only=True)
    event_name = f"{name.object_name}.{secrets.token_hex(8)}"
    event = {
        "metadata": {"name": event_name, "namespace": namespace},
        "involvedObject": {
            "apiVersion": LEASES.api_version,
            "kind": LEASES.kind,
            "namespace": namespace,
            "name": name.object_name,
            "uid": dig(lease, "metadata", "uid"),  # `kubectl describe` looks for it
        },
        "type": level,
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "source": {"component": "keyhaul"},
    }
    try:
        await client.create(EVENTS, event)
    except ApiError as error:
        if error.status != 409:  # the name is random, so a retry has met its own first attempt
            raise
    return event_name
