"""The signatures that one `sync` or `diff` requires of its source, before anything of that is rendered."""

import asyncio
from dataclasses import dataclass

from keyhaul.build.context import RenderSettings
from keyhaul.build.rendered import Rendered
from keyhaul.engine.claim import claim_source
from keyhaul.engine.signers import SignersGate, is_excused
from keyhaul.engine.verifier import Verifier
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.settings import SignatureSettings, SyncSettings
from keyhaul.state.store import Store


@dataclass(frozen=True, repr=False)
class Candidate:
    snapshot: Snapshot
    signatures: SignatureSettings
    how: RenderSettings


class Admission:
    def __init__(
        self, client: Client, settings: SyncSettings, candidate: Candidate, *, is_preview: bool
    ) -> None:
        self._client, self._settings, self._candidate = client, settings, candidate
        self._is_binding = not is_preview
        self._verifier = Verifier(client, settings, candidate.signatures, candidate.how)
        self.warnings: list[KeyhaulError] = []

    async def check(self) -> None:
        snapshot, is_binding = self._candidate.snapshot, self._is_binding
        gate = SignersGate(self._client, self._settings)
        of_options, of_repository, _ = await asyncio.gather(
            self._verifier.check(snapshot, is_binding=is_binding),
            gate.admit(snapshot, self._candidate.how, is_binding=is_binding),
            gate.read_live_shape(snapshot),
            return_exceptions=True,
        )
        for error in filter(None, (of_options, of_repository)):
            if is_binding or not (isinstance(error, SignatureError) and is_excused(snapshot, error)):
                raise error
        if isinstance(of_options, SignatureError):  # the session tells of the other
            of_options.message = f"a sync requires a signature: {of_options.message}"
            self.warnings.append(of_options)
        if self._verifier.lifts:
            lifted = SignatureError(f"the sync {self._settings.name} no longer requires signed commits")
            self.warnings.append(lifted)

    async def remember(self, rendered: Rendered) -> None:
        """Under the Lease. Whoever had it before may have set a requirement, or moved on in the history."""
        if self._settings.dry_run:
            return
        await self._verifier.check(self._candidate.snapshot)
        if self._verifier.has_news:
            # Another source must not change the requirement of a sync that is not its own.
            claim_source(await Store(self._client, self._settings.name).load(), rendered, self._settings)
            await self._verifier.remember()
