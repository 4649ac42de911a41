"""Requires the signed commits that the operator's options ask for, or that an earlier sync's did."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from keyhaul.build.context import RenderSettings
from keyhaul.errors import SetupError, StateError
from keyhaul.kube.client import Client
from keyhaul.programs.threads import in_thread
from keyhaul.source.git import Mirror
from keyhaul.source.signatures.checkout import commit_of
from keyhaul.source.signatures.commits import COMMIT_ID, SignatureError, lineage, present, verify
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.signatures.requirement import RECHECK_SECONDS
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.settings import SignatureSettings, SyncSettings
from keyhaul.state.signatures import SignatureRecords, StoredKeys, Verified
from keyhaul.state.store import Store

# With these the merge base is known even when a force-push has taken the accepted commit away.
_KEPT_ANCESTORS = 100


def refuse_unused_keys(wanted: SignatureSettings) -> None:
    """Whoever gives them believes that commits are checked."""
    if wanted.mode == "none" and (wanted.pgp_keys or wanted.allowed_signers or wanted.revoked_keys):
        raise SetupError(
            "keys for commit signatures are given, but no commit would be checked",
            hint="set --git-verify-signatures-mode to head, first-parent or all",
        )


class Verifier:
    def __init__(
        self,
        client: Client,
        settings: SyncSettings,
        wanted: SignatureSettings,
        how: RenderSettings,
        last_marked: Callable[[Mirror], Awaitable[str | None]] | None = None,
    ) -> None:
        """`last_marked` gives the revision that fluxd's tag or annotation names."""
        self._client, self._settings, self._wanted, self._how = client, settings, wanted, how
        self._last_marked, self._records = last_marked, SignatureRecords(client, settings.name)
        self._stored = self._record = Verified()
        self._passed: tuple[str, TrustedKeys, str] | None = None
        self._passed_at = 0.0

    async def check(self, snapshot: Snapshot, *, is_own_word: bool = False, is_binding: bool = True) -> None:
        """It stores nothing. An agent's options are its `own_word`: the stored ones add nothing to them."""
        self._stored = self._record = stored = await self._records.verified()
        mode = self._wanted.mode or stored.mode
        if mode == "none":
            refuse_unused_keys(replace(self._wanted, mode=mode))
            self._record = Verified(commits=stored.commits)
            return
        if stored.damage and self._wanted.mode != "head":
            raise stored.damage
        self._record = replace(stored, mode=mode)  # it holds even if the keys cannot be read
        keys = self._keys(None if is_own_word else stored.keys)
        self._record = Verified(mode, StoredKeys.of(keys), stored.commits)
        if snapshot.repository:  # another revision, which a unit names, has no accepted history to start from
            snapshot.repository.verify = partial(verify, keys=keys, since=(), first_parent=False)
        seconds, offline = self._how.fetch_seconds, self._how.offline
        commit = await in_thread(lambda: commit_of(snapshot, seconds, offline=offline, is_binding=is_binding))
        mirror, tip = commit.mirror, commit.version
        is_fresh = time.monotonic() - self._passed_at < RECHECK_SECONDS
        if self._passed == (tip, keys, mode) and is_fresh:
            await self._accept(mirror, tip)
            return
        since = await self._starting_point(mirror) if mode != "head" else ()
        await in_thread(lambda: verify(mirror, tip, keys, since, first_parent=mode == "first-parent"))
        await self._accept(mirror, tip)
        self._passed, self._passed_at = (tip, keys, mode), time.monotonic()

    @property
    def has_news(self) -> bool:
        return self._record != self._stored and not self._settings.dry_run

    @property
    def lifts(self) -> bool:
        """Whether the last check has passed over a stored requirement."""
        return self._record.mode == "none" != self._stored.mode

    async def remember(self) -> None:
        """What the last check required, and what it accepted. Only the holder of the Lease may."""
        if self.has_news:
            await self._records.store_verified(self._record)
            self._stored = self._record

    def _keys(self, stored: StoredKeys | None) -> TrustedKeys:
        """Signers that are given replace the stored ones, and so do revoked keys."""
        wanted = self._wanted
        given = TrustedKeys.read(wanted.pgp_keys, wanted.allowed_signers, wanted.revoked_keys)
        names_signers = wanted.pgp_keys or wanted.allowed_signers
        keys = stored.trusted if stored and not names_signers else given
        keys = replace(keys, revoked=stored.revoked if stored and not wanted.revoked_keys else given.revoked)
        if keys.trusts_any:
            return keys
        hint = "name OpenPGP keys with --git-gpg-key-import, or SSH keys with --allowed-signers"
        if wanted.mode is None and not names_signers:
            raise SignatureError(
                f"the sync {self._settings.name} requires signed commits, and its record names no keys",
                hint=f"{hint}; or lift the requirement with --git-verify-signatures-mode=none",
            )
        raise SetupError("commit signatures are required, but no key is trusted", hint=hint)

    async def _starting_point(self, mirror: Mirror) -> tuple[str, ...]:
        """The inventory names no revision after a killed pass, and a failed one proves nothing of its own."""
        inventory, recorded = await Store(self._client, self._settings.name).load(), self._stored.commits
        outcome = inventory.outcome if inventory else None
        applied = outcome.revision if outcome else None
        if recorded and (not outcome or outcome.errors or applied in (None, recorded[0])):
            return recorded
        start = applied or (await self._last_marked(mirror) if self._last_marked else None)
        if not start:
            return ()
        if not COMMIT_ID.fullmatch(start):
            raise StateError("the revision that was last synced is not a commit id")
        if recorded and not await in_thread(lambda: present(mirror, [start])):
            return recorded
        await self._accept(mirror, start)
        return self._record.commits

    async def _accept(self, mirror: Mirror, commit: str) -> None:
        if self._record.commits[:1] != (commit,):
            commits = await in_thread(lambda: lineage(mirror, commit, _KEPT_ANCESTORS))
            self._record = replace(self._record, commits=tuple(commits))
