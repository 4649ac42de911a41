"""The agent's renders, and what one keeps for the next: keys, other sources, decrypted files and builds."""

import asyncio
import gc
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.sources import SourcePoller
from keyhaul.build.builds import Builds
from keyhaul.build.rendered import Rendered
from keyhaul.memo import Memo
from keyhaul.programs.threads import in_thread
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.pins import Wish
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole

_COLLECTION_SECONDS = 1.0
"""After a render, so that it does not delay what is applied."""
_CROWDED_OBJECTS = 100_000
"""A render that leaves so many is collected at once, and applying it then reuses that memory."""


class Renderer:
    def __init__(self, settings: AgentSettings, keyring: Keyring) -> None:
        self.on_news: Callable[[], None] = lambda: None
        """Called on the event loop when another render would give something else, even during a render."""
        self._settings, self._keyring = settings, keyring
        self._poller = SourcePoller(settings, self._tell_news)
        self._memo, self._builds = Memo(), Builds(self._tell_news)
        self._rendering = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._collection: asyncio.TimerHandle | None = None
        self._has_forgotten = False

    @property
    def is_rendering(self) -> bool:
        """A thread cannot be cancelled, so a render may outlive its caller."""
        return self._rendering.locked()

    @property
    def polls(self) -> SourcePoller:
        return self._poller

    def forget(self) -> None:
        """The next render builds everything anew. Sources keep their last state, which is not decrypted."""
        forgotten = self._builds
        self._memo, self._builds = Memo(), Builds(self._tell_news)
        self._has_forgotten = True
        forgotten.close()

    async def render(self, snapshot: Snapshot, namespace: str, cluster: ClusterQueries) -> Rendered:
        """One at a time. A unit whose build is slow is `awaited`, and `on_news` tells when that has ended."""

        def render() -> Rendered:
            with self._rendering:
                rendered = self._render(snapshot, namespace, cluster)
                if gc.get_count()[0] > _CROWDED_OBJECTS or gc.get_count()[1]:
                    gc.collect(1)
                return rendered

        self._loop = asyncio.get_running_loop()
        while self.is_rendering:
            await asyncio.sleep(0.1)
        self._expire()
        try:
            return await in_thread(render)
        finally:
            if self._collection is None:
                self._collection = self._loop.call_later(_COLLECTION_SECONDS, self._collect)

    def try_out(self, snapshot: Snapshot, namespace: str, cluster: ClusterQueries, wish: Wish) -> Rendered:
        """With a pin that is not set yet. It blocks, and leaves the kept builds as they are."""
        settings = self._settings
        with self._keyring.in_use():
            return render_whole(
                snapshot,
                Opener(self._keyring, settings.ignore_mac, self._memo),
                settings.paths,
                settings.render,
                follows=settings.follows,
                namespace=namespace,
                cluster=cluster,
                sources=self._poller.sources,
                wish=wish,
            )

    def _collect(self) -> None:
        """Builds leave cycles that hold their whole render, and the command line holds the collector back."""
        generation, self._collection, self._has_forgotten = 2 if self._has_forgotten else 1, None, False
        gc.collect(generation)

    async def poll_sources(self) -> None:
        """Until it is cancelled."""
        await self._poller.run()

    async def refresh_sources(self) -> None:
        """Asks all sources now. It waits only a few seconds; `on_news` tells of a change, however late."""
        await self._poller.refresh()

    def poll_now(self, subjects: Collection[str]) -> bool:
        """Whether they are all sources that a render has fetched."""
        return self._poller.poll_now(subjects)

    def _tell_news(self) -> None:
        if self._loop:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(lambda: self.on_news())

    def _expire(self) -> None:
        """Plaintext goes with the keys that opened it, even while no pass is made."""
        if self._keyring.expire():
            self.forget()
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(self._keyring.seconds_left, self._expire_between)

    def _expire_between(self) -> None:
        """The engine holds plaintext too, until it gets another render."""
        memo = self._memo
        self._expire()
        if self._memo is not memo:
            self.on_news()

    def _render(self, snapshot: Snapshot, namespace: str, cluster: ClusterQueries) -> Rendered:
        settings, key_files = self._settings, self._keyring.files
        self._keyring.new_pass()
        if self._keyring.files != key_files:  # a key that was taken away must stop working
            self.forget()
        memo, builds, sources = self._memo, self._builds, self._poller.sources
        memo.new_pass()
        builds.begin_render()
        sources.begin_render()
        rendered = render_whole(
            snapshot,
            Opener(self._keyring, settings.ignore_mac, memo),
            settings.paths,
            settings.render,
            follows=settings.follows,
            namespace=namespace,
            cluster=cluster,
            sources=sources,
            builds=builds,
        )
        builds.end_render(awaits_any=any(unit.awaited for unit in rendered.units))
        sources.end_render()
        return rendered
