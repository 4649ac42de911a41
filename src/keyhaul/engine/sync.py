"""Runs the engine until it is idle, under the Lease, and reports."""

import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from keyhaul.activity import doing
from keyhaul.build.rendered import Rendered
from keyhaul.engine.admission import Admission, Candidate
from keyhaul.engine.engine import Engine
from keyhaul.engine.queue import Trigger
from keyhaul.engine.session import Render, Session
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.programs.threads import in_thread
from keyhaul.releases.preview import Preview
from keyhaul.state.lease import sole_writer
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.tenants import ClusterQueries

_MOST_REBUILDS = 3


async def sync(
    render: Callable[[ClusterQueries], Rendered],
    config: ClusterConfig,
    settings: SyncSettings,
    candidate: Candidate | None = None,
) -> Report:
    """`render` blocks, and gives the same revision each time."""
    async with connect(config) as client:
        return await sync_through(
            client, lambda reader: in_thread(lambda: render(reader)), settings, None, candidate
        )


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
                    await stack.enter_async_context(sole_writer(client, settings.name, settings.timeout))
                stack.push_async_callback(session.halt)  # before the Lease is given up
                if admission:
                    await admission.remember(rendered)
                await session.update(Trigger.FULL, rendered)
                if session.engine:
                    await _until_idle(session, session.engine, settings)
                report = await session.conclude()
        except KeyhaulError as error:
            session.errors = [error]
            report = session.report()
    report.stages = {name: round(seconds, 3) for name, seconds in session.stages.items() if name != "render"}
    return report


async def _until_idle(session: Session, engine: Engine, settings: SyncSettings) -> None:
    started = time.monotonic()
    await engine.queue.idle()
    # It may have changed what its own builds saw, as by bringing a CRD that a chart looks for.
    for _ in range(_MOST_REBUILDS if session.has_changed_cluster and not settings.dry_run else 0):
        tree = engine.tree
        await session.check_inputs()
        await engine.queue.idle()
        if has_new_values := await engine.values.refresh():
            engine.check_releases()
            await engine.queue.idle()
        if engine.tree is tree and not has_new_values:
            break
    if session.has_changed_cluster:
        engine.wake_rolling()
        await engine.queue.idle()
    if settings.wait and not settings.dry_run and engine.tree:
        for name, node in engine.tree.graph.nodes.items():
            if not node.is_release and not node.unit.policy.wait and engine.statuses[name].is_ready:
                engine.queue.wake(name, Trigger.HEALTH)
        await engine.queue.idle()
    session.stages["apply"], started = time.monotonic() - started, time.monotonic()
    await engine.swept()
    session.stages["prune"] = time.monotonic() - started
