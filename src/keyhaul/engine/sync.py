"""Runs the engine until it is idle, under the Lease, and reports."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from keyhaul.activity import doing
from keyhaul.build.rendered import Rendered
from keyhaul.engine.admission import Admission, Candidate
from keyhaul.engine.chronicle import Chronicle
from keyhaul.engine.engine import Engine
from keyhaul.engine.queue import Trigger
from keyhaul.engine.secret_folders import SecretFolders
from keyhaul.engine.session import Render, Session
from keyhaul.engine.ties import ToSpokes
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.problems import Problem
from keyhaul.programs.threads import in_thread
from keyhaul.releases.preview import Preview
from keyhaul.state.lease import sole_writer
from keyhaul.state.owners import HubOwnsError
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncSettings
from keyhaul.state.store import Store
from keyhaul.tree.tenants import ClusterQueries

_MOST_REBUILDS = 3


def open_fleet(hub: Session, settings: SyncSettings, preview: Preview | None) -> ToSpokes:
    """Most syncs have one cluster, and need not load this."""
    from keyhaul.engine.fleet import Fleet

    return Fleet(hub, settings, preview)


async def sync(
    render: Callable[[ClusterQueries], Rendered],
    config: ClusterConfig,
    settings: SyncSettings,
    candidate: Candidate | None = None,
) -> Report:
    """`render` blocks, and gives the same revision each time."""
    async with connect(config) as client:
        report = await sync_through(
            client, lambda reader: in_thread(lambda: render(reader)), settings, None, candidate
        )
        if report.units or not any(each.code == HubOwnsError.code for each in report.errors):
            return report
        return await _sync_by_hand(client, render, settings) or report


async def _sync_by_hand(
    client: Client, render: Callable[[ClusterQueries], Rendered], settings: SyncSettings
) -> Report | None:
    """None unless a hub syncs this cluster from the very same source."""
    from keyhaul.engine.by_hand import ByHand

    if not ((stored := await Store(client, settings.name).load()) and stored.spoke):
        return None
    alone = await in_thread(lambda: ByHand(render, stored, settings))
    if not alone.is_the_hubs_source:
        return None
    renders: list[Rendered] = []

    async def render_spoke(reader: ClusterQueries) -> Rendered:
        renders[:] = [await in_thread(lambda: alone.render(reader))]
        return renders[0]

    report = await sync_through(client, render_spoke, alone.settings)
    report.errors += map(Problem.of, renders[0].tree_errors)
    report.ok = not report.errors
    return report


async def sync_through(
    client: Client,
    render: Render,
    settings: SyncSettings,
    preview: Preview | None = None,
    candidate: Candidate | None = None,
) -> Report:
    """Failures go into the report, except those that keep the source from being read.

    `candidate` is what `render` reads, unless the caller has checked its signatures. If no unit has rendered,
    nothing is written.
    """
    session = Session(client, settings, render, preview)
    session.open_fleet = None if settings.spoke else open_fleet
    async with AsyncExitStack() as outer:
        outer.push_async_callback(session.close)
        admission = candidate and Admission(client, settings, candidate, is_preview=preview is not None)
        try:
            if admission:
                with doing(f"connecting to {client.transport.config.server}"):
                    await admission.check()
        except KeyhaulError as error:
            session.errors = [error]
            return session.report()
        rendered = await session.render()
        rendered.context.warnings += admission.warnings if admission else []
        if all(unit.errors for unit in rendered.units):
            return session.report()
        try:
            with doing(f"connecting to {client.transport.config.server}"):
                await client.transport.request("GET", "/api")
            async with AsyncExitStack() as stack:
                if not settings.dry_run:
                    await stack.enter_async_context(
                        sole_writer(client, settings.name, settings.timeout, spoke=settings.spoke)
                    )
                stack.push_async_callback(session.halt)  # before the Lease is given up
                if admission:
                    await admission.remember(rendered)
                report = await _run(session, client, settings, rendered)
                if preview and preview.look_at_spokes:
                    await preview.look_at_spokes(report)
        except KeyhaulError as error:
            session.errors = [error]
            report = session.report()
    report.stages = {name: round(seconds, 3) for name, seconds in session.stages.items() if name != "render"}
    return report


async def _run(session: Session, client: Client, settings: SyncSettings, rendered: Rendered) -> Report:
    folders = SecretFolders()
    chronicle = Chronicle(client, settings.name, folders.hide_in)
    await session.update(Trigger.FULL, rendered)
    if not settings.dry_run:
        chronicle.begin(session)
    try:
        if session.engine:
            await _until_idle(session, settings)
        report = await session.conclude()
    except BaseException:  # Ctrl-C too
        folders.learn((session.rendered or rendered).units)
        await chronicle.cut_short(session, session.halt())
        raise
    folders.learn((session.rendered or rendered).units)
    report.warnings += await chronicle.record(session, report, is_last=True)
    return report


async def _until_idle(hub: Session, settings: SyncSettings) -> None:
    """Each step is taken on all clusters, since a unit on one may wait for a unit on another."""

    started = time.monotonic()
    await _idle(hub)
    for _ in range(0 if settings.dry_run else _MOST_REBUILDS):
        if not await _everywhere(hub, partial(_look_again, hub)):
            break
    await _everywhere(hub, _roll)
    if settings.wait and not settings.dry_run:
        await _everywhere(hub, _wait)
    hub.stages["apply"], started = time.monotonic() - started, time.monotonic()
    await _everywhere(hub, lambda _, engine: engine.swept())
    hub.stages["prune"] = time.monotonic() - started
    if hub.fleet:
        if not settings.dry_run:
            if hub.fleet.retry_shared():  # until then those had failed, and held deletions
                await _idle(hub)
                await _everywhere(hub, lambda _, engine: engine.swept())
            await _idle(hub)
        await hub.fleet.on_each(Session.store)
        await _idle(hub)


async def _idle(hub: Session) -> None:
    if hub.fleet:
        await hub.fleet.idle()
    elif hub.engine:
        await hub.engine.queue.idle()


async def _everywhere(hub: Session, step: Callable[[Session, Engine], Awaitable[object]]) -> bool:
    """Whether it was true on any."""

    async def on(session: Session) -> object:
        return session.engine and await step(session, session.engine)

    if hub.fleet:
        own, others = await asyncio.gather(on(hub), hub.fleet.on_each(on))
    else:
        own, others = await on(hub), []
    await _idle(hub)
    return bool(own) or any(others)


async def _look_again(hub: Session, session: Session, engine: Engine) -> bool:
    """It may have changed what its own builds saw, as by bringing a CRD that a chart looks for."""
    if not session.has_changed_cluster:
        return False
    tree = engine.tree
    await session.check_inputs()
    await _idle(hub)
    if has_new_values := await engine.values.refresh():
        engine.check_releases()
    return engine.tree is not tree or has_new_values


async def _roll(session: Session, engine: Engine) -> None:
    if session.has_changed_cluster:
        engine.wake_rolling()


async def _wait(_: Session, engine: Engine) -> None:
    for name, node in engine.tree.graph.nodes.items() if engine.tree else ():
        if (
            not (node.is_release or node.unit.runs_on or node.unit.policy.wait)
            and engine.statuses[name].is_ready
        ):
            engine.queue.wake(name, Trigger.HEALTH)
