"""One pass of the agent, and what it keeps for the next: keys, decrypted files and builds."""

import asyncio
import time
from dataclasses import replace
from functools import partial

from keyhaul.agent.fetcher import Fetched
from keyhaul.agent.renderer import Renderer
from keyhaul.agent.secret_folders import hide_paths, secret_paths
from keyhaul.agent.settings import AgentSettings
from keyhaul.dialects.paths import Rendered
from keyhaul.engine.reader import ClusterReader
from keyhaul.engine.rounds import sync_until_settled
from keyhaul.engine.run import sync_through
from keyhaul.errors import PruneHeldError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.kube.config import ClusterConfig
from keyhaul.problems import Problem
from keyhaul.releases.setbacks import Setbacks
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.report import Report


class Passes:
    def __init__(self, settings: AgentSettings, keyring: Keyring) -> None:
        self._settings, self.renderer = settings, Renderer(settings, keyring)
        self._doubted: str | None = None
        """The revision that was last rendered anew because its pruning was held."""
        self._secret_paths: set[str] = set()
        """Earlier ones too, since the inventory names the file of what is pruned."""
        self._setbacks = Setbacks()

    def retry_releases(self) -> None:
        self._setbacks = Setbacks()

    async def make(
        self, client: Client, fetched: Fetched, interruption: asyncio.Event, *, only_changes: bool
    ) -> Report:
        settings, errors = self._settings, [fetched.error] if fetched.error else []
        stages = {"fetch": round(fetched.seconds, 3)}
        report = Report(name=settings.sync.name.name, dry_run=settings.sync.dry_run)
        try:
            if snapshot := fetched.snapshot:
                started, config = time.monotonic(), client.cluster.config
                report.revision = snapshot.origin.revision
                rendered = await self._render_alone(snapshot, config)
                self._secret_paths |= secret_paths(rendered.units)
                stages["render"] = round(time.monotonic() - started, 3)
                wanted = replace(
                    settings.sync,
                    has_lease=True,
                    only_changes=only_changes and not errors,
                    interruption=interruption,
                    setbacks=self._setbacks,
                )
                render_again = partial(self._render_alone, snapshot, config)
                sync = partial(sync_through, client, settings=wanted, errors=errors)
                report, errors = await sync_until_settled(rendered, render_again, sync), []
        except Exception as error:  # a bug must not end the agent
            errors.append(as_reportable(error))
        report.errors += map(Problem.of, errors)
        report.ok, report.stages = not report.errors, stages | report.stages
        hide_paths(report, self._secret_paths)
        self._doubt_held_render(report)
        return report

    def _doubt_held_render(self, report: Report) -> None:
        """Objects may be missing only because a remembered build was wrong, so each is made once more."""
        is_held = any(each.code == PruneHeldError.code for each in report.errors)
        if is_held and self._doubted != (revision := report.revision or ""):
            self._doubted = revision
            self.renderer.forget()

    async def _render_alone(self, snapshot: Snapshot, config: ClusterConfig) -> Rendered:
        sync = self._settings.sync
        reader = ClusterReader(config, sync.name, sync.allowed_namespaces)
        return await self.renderer.render(snapshot, sync.namespace or config.namespace, reader)
