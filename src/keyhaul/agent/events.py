"""Kubernetes Events on the sync's Lease: for changes, failure and recovery."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from keyhaul.agent import log
from keyhaul.agent.summary import at_revision, failure_of, listing, written
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import LEASES, Resource
from keyhaul.model import Object, dig
from keyhaul.printable import plain
from keyhaul.problems import shortened
from keyhaul.state.report import Report, timestamp
from keyhaul.state.settings import SyncName

EVENTS = Resource("", "v1", "Event", "events", namespaced=True)
_MESSAGE_BYTES = 1024


@dataclass
class _Failure:
    """Remembering it spares the role the right to read Events."""

    errors: object
    event_name: str
    count: int = 1


class Events:
    def __init__(self, name: SyncName) -> None:
        self._name, self._has_warned = name, False
        self._failure: _Failure | None = None
        self._has_failed = False

    def forget(self) -> None:
        self._failure, self._has_failed = None, False

    async def judged(self, client: Client, report: Report) -> None:
        had_failed, self._has_failed = self._has_failed, not report.ok
        if report.ok:
            self._failure = None
        with self._warning_if_forbidden():
            if not report.ok:
                await self._failed(client, report)
            elif had_failed:
                await _create(client, self._name, "Normal", "Recovered", f"Recovered{at_revision(report)}")

    async def changed(self, client: Client, report: Report) -> None:
        if lines := [f"{each.action} {each.placed}" for each in written(report)]:
            message = event_message(f"Changed{at_revision(report)}:", lines)
            with self._warning_if_forbidden():
                await _create(client, self._name, "Normal", "Changed", message)

    async def _failed(self, client: Client, report: Report) -> None:
        message = event_message(f"Failed{at_revision(report)}:", [each.headline for each in report.errors])
        last, errors = self._failure, failure_of(report)
        if not (last and last.errors == errors and await _count_up(client, self._name, last, message)):
            self._failure = _Failure(errors, await _create(client, self._name, "Warning", "Failed", message))

    @contextmanager
    def _warning_if_forbidden(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.status != 403:
                raise
            if not self._has_warned:
                hint = f"grant create and patch on events in the namespace {self._name.state_namespace}"
                log.warning("Events are not recorded", hint=hint)
            self._has_warned = True


def event_message(heading: str, lines: list[str]) -> str:
    return listing([heading, *(shortened(plain(line)) for line in lines)], _MESSAGE_BYTES)


async def _count_up(client: Client, name: SyncName, failure: _Failure, message: str) -> bool:
    """False if the Event has expired."""
    patch = {"count": failure.count + 1, "lastTimestamp": timestamp(), "message": message}
    try:
        await client.merge(EVENTS, name.state_namespace, failure.event_name, patch)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    failure.count += 1
    return True


async def _create(client: Client, name: SyncName, level: str, reason: str, message: str) -> str:
    lease = await client.get(LEASES, name.state_namespace, name.object_name, metadata_only=True)
    about = {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.kind,
        "namespace": name.state_namespace,
        "name": name.object_name,
        "uid": dig(lease, "metadata", "uid"),  # `kubectl describe` looks for it
    }
    return await create_event(client, about, level, reason, message)


async def create_event(client: Client, about: Object, level: str, reason: str, message: str) -> str:
    event_name, now = f"{about['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}", timestamp()
    event = {
        "metadata": {"name": event_name, "namespace": about["namespace"]},
        "involvedObject": about,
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
