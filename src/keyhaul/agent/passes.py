"""One pass of the agent, and what it keeps for the next: keys, decrypted files and builds."""

import asyncio
import threading
import time
from dataclasses import replace
from functools import partial

from keyhaul.agent.fetcher import Fetched
from keyhaul.agent.secret_folders import hide_paths, secret_paths
from keyhaul.agent.settings import AgentSettings
from keyhaul.dialects.whole import render_whole
from keyhaul.errors import PruneHeldError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.kube.config import ClusterConfig
from keyhaul.memo import Memo
from keyhaul.programs.threads import in_thread
from keyhaul.render.tree import Rendered
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot
from keyhaul.sync.reader import ClusterReader
from keyhaul.sync.releases.setbacks import Setbacks
from keyhaul.sync.report import Problem, Report
from keyhaul.sync.rounds import sync_until_settled
from keyhaul.sync.run import sync_through


class Passes:
    def __init__(self, settings: AgentSettings, keyring: Keyring) -> None:
        self._settings, self._keyring = settings, keyring
        self._memo = Memo()
        self._doubted: str | None = None
        """The revision that was last rendered anew because its pruning was held."""
        self._secret_paths: set[str] = set()
        """Earlier ones too, since the inventory names the file of what is pruned."""
        self._setbacks = Setbacks()
        self._rendering = threading.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    @property
    def is_rendering(self) -> bool:
        """A thread cannot be cancelled, so a render may outlive its pass."""
        return self._rendering.locked()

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
            self._memo, self._doubted = Memo(), revision

    async def _render_alone(self, snapshot: Snapshot, config: ClusterConfig) -> Rendered:
        """The keyring and the memo serve one pass at a time."""

        def render() -> Rendered:
            with self._rendering:
                return self._render(snapshot, config)

        while self.is_rendering:
            await asyncio.sleep(0.1)
        self._expire()
        return await in_thread(render)

    def _expire(self) -> None:
        """Plaintext goes with the keys that opened it, even while no pass is made."""
        if self._keyring.expire():
            self._memo = Memo()
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(self._keyring.seconds_left, self._expire)

    def _render(self, snapshot: Snapshot, config: ClusterConfig) -> Rendered:
        settings, key_files = self._settings, self._keyring.files
        self._keyring.new_pass()
        if self._keyring.files != key_files:  # a key that was taken away must stop working
            self._memo = Memo()
        self._memo.new_pass()
        return render_whole(
            snapshot,
            Opener(self._keyring, settings.ignore_mac, self._memo),
            settings.paths,
            settings.render,
            follows=settings.follows,
            namespace=settings.sync.namespace or config.namespace,
            cluster=ClusterReader(config, settings.sync.name, settings.sync.allowed_namespaces),
        )
