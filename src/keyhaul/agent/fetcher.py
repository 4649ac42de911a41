"""Fetches the source and checks its signatures. When that fails, the last good revision still holds."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from keyhaul.agent import log
from keyhaul.agent.login import Logins
from keyhaul.agent.marker import Marker
from keyhaul.agent.settings import AgentSettings
from keyhaul.build.opening import open_source
from keyhaul.engine.signers import SignersGate
from keyhaul.engine.verifier import Verifier
from keyhaul.errors import KeyhaulError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.programs.threads import in_thread
from keyhaul.source.login import Login
from keyhaul.source.open import is_artifact
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.snapshot import Snapshot


@dataclass(frozen=True, repr=False)
class FetchedRevision:
    snapshot: Snapshot | None
    """What to sync. After an error it is the last good one, if there is any."""
    seconds: float
    error: KeyhaulError | None = None

    @property
    def revision(self) -> str | None:
        """The one that this fetch found."""
        return self.snapshot.origin.revision if self.snapshot and not self.error else None

    @property
    def finding(self) -> object:
        """Equal for two fetches that found the same. A folder may always have changed."""
        if self.error:
            return str(self.error)
        if self.snapshot and self.revision:
            return self.revision, self.snapshot.repository and self.snapshot.repository.watched_state
        return self.snapshot


class Fetcher:
    """For one turn as the leader: an earlier turn's revision might undo what another has applied since."""

    def __init__(
        self, settings: AgentSettings, client: Client, logins: Logins, on_fetch: Callable[[bool], None]
    ) -> None:
        """`on_fetch` hears whether the source could be read, whatever its signatures."""
        self._settings, self._client, self._logins, self._on_fetch = settings, client, logins, on_fetch
        self._verifier = Verifier(
            client, settings.sync, settings.signatures, settings.render, Marker(settings, client).last
        )
        self._signers = SignersGate(client, settings.sync)
        self._good: Snapshot | None = None
        self._watched: set[str] = set()

    async def fetch(self) -> FetchedRevision:
        started, error = time.monotonic(), None
        try:
            snapshot = await self._open()
            await self.check(snapshot)
            await self._signers.read_live_shape(snapshot)
            self._good = snapshot
        except Exception as caught:
            error = as_reportable(caught)
            await self._drop_if_no_longer_trusted()
        return FetchedRevision(self._good, time.monotonic() - started, error)

    async def check(self, snapshot: Snapshot) -> None:
        try:
            await self._verifier.check(snapshot, is_own_word=True)
        finally:  # a refusal too, or a `sync` without the options would pass what the agent has refused
            if self._verifier.lifts and self._verifier.has_news:
                log.warning("this sync no longer requires signed commits")
            await self._verifier.remember()
        await self._signers.admit(snapshot, self._settings.render)

    async def would_admit(self, snapshot: Snapshot) -> None:
        """Raises as `check` would. It remembers nothing, so the commit need never be pushed."""
        settings, client = self._settings, self._client
        last_marked = Marker(settings, client).last
        verifier = Verifier(client, settings.sync, settings.signatures, settings.render, last_marked)
        await verifier.check(snapshot, is_own_word=True)
        await SignersGate(client, settings.sync).admit(snapshot, settings.render)

    async def _open(self) -> Snapshot:
        snapshot = None
        try:
            is_git = not is_artifact(self._settings.source)
            login = await self._logins.current(self._client) if is_git else None
            snapshot = await in_thread(lambda: self._open_with(login))
        finally:
            self._on_fetch(snapshot is not None)
        return snapshot

    def _open_with(self, login: Login | None) -> Snapshot:
        settings, seconds = self._settings, self._settings.render.fetch_seconds
        snapshot = open_source(
            settings.source,
            settings.ref,
            git_seconds=seconds,
            login=login,
            previous=self._good,
            means_branch=settings.ref_means_branch,
            offline=settings.render.offline,
            needs_history=True,  # for signatures
            credentials=settings.identity.credentials,
        )
        if is_artifact(settings.source):
            return snapshot
        repository, earlier = snapshot.repository, self._good and self._good.repository
        assert repository
        repository.watched, repository.live_shape = self._watched, earlier.live_shape if earlier else None
        # The refs that passes need are listed now. So a move is seen, and a pass works through an outage.
        if earlier and earlier.listings and repository.clone is None:
            repository.refs_at(repository.url, seconds)
        elif self._watched and repository.ref and not settings.render.offline:
            with suppress(KeyhaulError):  # a pass has other ways to the revisions of a clone
                repository.refs_at(repository.url, seconds)
        return snapshot

    async def _drop_if_no_longer_trusted(self) -> None:
        with log.if_it_fails("checking the last good revision"):
            try:
                if self._good:
                    await self.check(self._good)
            except SignatureError:
                self._good = None
