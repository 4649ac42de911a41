"""Runs one pass under the Lease, and reports it."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from keyhaul.activity import doing
from keyhaul.dialects.paths import Rendered
from keyhaul.engine.claim import refuse_stale_clone
from keyhaul.engine.converge import Pass
from keyhaul.errors import BugError, KeyhaulError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.discovery import discover
from keyhaul.problems import Problem, storable
from keyhaul.secrets.file import Decryption
from keyhaul.state.control import read_suspensions
from keyhaul.state.lease import sole_writer
from keyhaul.state.report import ClusterName, DecryptedFile, KeyResult, Report, SkippedFile
from keyhaul.state.settings import SyncSettings
from keyhaul.state.store import Store
from keyhaul.tree.suspensions import honour


async def sync(
    rendered: Rendered, config: ClusterConfig, settings: SyncSettings, errors: Sequence[KeyhaulError] = ()
) -> Report:
    _refuse_stand_ins(rendered, settings)
    async with connect(config) as client:
        return await sync_through(client, rendered, settings, errors)


async def sync_through(
    client: Client, rendered: Rendered, settings: SyncSettings, errors: Sequence[KeyhaulError] = ()
) -> Report:
    """Failures go into the report, after `errors`.

    If no unit rendered, the cluster is not even contacted, except by an agent: they may be suspended.
    """
    _refuse_stand_ins(rendered, settings)
    origin = rendered.origin
    report = Report(
        name=settings.name.name,
        source=storable(origin.location),
        revision=origin.revision,
        cluster=ClusterName.of(client.transport.config),
        dry_run=settings.dry_run,
    )
    report.errors += map(Problem.of, (*errors, *(each for unit in rendered.units for each in unit.errors)))
    if settings.has_lease or not all(unit.errors for unit in rendered.units):
        try:
            await _run(client.scrubbing(rendered.redactor), rendered, settings, report)
        except KeyhaulError as error:
            report.errors.append(Problem.of(error))
    report.objects.sort(key=lambda each: (each.namespace or "", each.kind, each.name))
    report.decrypted = [
        _decrypted(file.path, each) for file in rendered.decrypted for each in file.decryptions
    ]
    report.skipped[:0] = [
        SkippedFile(storable(each.file), storable(each.reason)) for each in rendered.skipped
    ]
    report.warnings[:0] = map(Problem.of, rendered.warnings)
    report.ok = not report.errors
    return report


def _refuse_stand_ins(rendered: Rendered, settings: SyncSettings) -> None:
    """A preview's caller has withheld them, and a dry run stores nothing."""
    if rendered.may_hold_stand_ins and not (settings.dry_run and settings.preview):
        raise BugError("a render that may hold stand-ins for secrets cannot be synced")


async def _run(client: Client, rendered: Rendered, settings: SyncSettings, report: Report) -> None:
    async with AsyncExitStack() as stack:
        if not settings.has_lease:
            with doing(f"connecting to {client.transport.config.server}"):
                await client.transport.request("GET", "/api")
        if not settings.dry_run and not settings.has_lease:
            await stack.enter_async_context(sole_writer(client, settings.name, settings.timeout))
        store = Store(client, settings.name)
        with doing("reading the inventory"):
            stored, discovery, suspensions = await asyncio.gather(
                store.load(), discover(client), read_suspensions(client, settings.name)
            )
        await refuse_stale_clone(stored, rendered, settings, report)
        names, units = {each.unit for each in suspensions}, rendered.units
        namespace = settings.namespace or client.transport.config.namespace
        suspended, allowed = honour(names, units, stored, settings, namespace, report)
        if not all(unit.errors for unit in units):
            await Pass(client, discovery, store, stored, rendered, allowed, report).converge(suspended)
    report.warnings += [Problem(code="server-warning", message=text) for text in client.transport.warnings]


def _decrypted(path: str, decryption: Decryption) -> DecryptedFile:
    keys = (KeyResult(key.provider, storable(key.key), storable(key.credential)) for key in decryption.keys)
    return DecryptedFile(storable(path), decryption.scheme, tuple(keys))
