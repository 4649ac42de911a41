"""Requires signed commits, and remembers where the accepted history ends."""

import base64
import time

from keyhaul.agent.marker import Marker
from keyhaul.agent.settings import AgentSettings, SignatureSettings
from keyhaul.errors import SetupError, StateError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.model import dig
from keyhaul.programs.threads import in_thread
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.signatures.commits import COMMIT_ID, lineage, present, verify
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.store import Store

# A key expires with no change to any file.
RECHECK_SECONDS = 600.0
# With these the merge base is known even when a force-push has taken the accepted commit away.
_KEPT_ANCESTORS = 100
_FORMAT_VERSION = b"1"


def refuse_unused_keys(wanted: SignatureSettings) -> None:
    """Whoever gives them believes that commits are checked."""
    if wanted.mode == "none" and (wanted.pgp_keys or wanted.allowed_signers or wanted.revoked_keys):
        raise SetupError(
            "keys for commit signatures are given, but no commit would be checked",
            hint="set --git-verify-signatures-mode to head, first-parent or all",
        )


class Verifier:
    def __init__(self, settings: AgentSettings, client: Client) -> None:
        self._settings, self._client = settings, client
        self._record = f"{settings.sync.name.object_name}.verified"
        self._passed: tuple[str, TrustedKeys] | None = None
        self._passed_at = 0.0

    async def check(self, snapshot: Snapshot) -> None:
        wanted, tip = self._settings.signatures, snapshot.origin.revision
        if wanted.mode == "none":
            return
        if not isinstance(snapshot, CommitSnapshot) or not tip:
            raise SetupError(
                "commit signatures are required, but SOURCE is a folder", hint="give a Git URL, or add --ref"
            )
        keys = TrustedKeys.read(wanted.pgp_keys, wanted.allowed_signers, wanted.revoked_keys)
        if self._passed == (tip, keys) and time.monotonic() - self._passed_at < RECHECK_SECONDS:
            return
        mirror, since = snapshot.mirror, []
        if wanted.mode != "head":
            since = await self._starting_point(mirror)
        await in_thread(lambda: verify(mirror, tip, keys, since, first_parent=wanted.mode == "first-parent"))
        await self._remember(mirror, tip)
        self._passed, self._passed_at = (tip, keys), time.monotonic()

    def check_other(self, mirror: Mirror, commit: str) -> None:
        """Another revision, which a unit names. It has no accepted history to start from."""
        wanted = self._settings.signatures
        if wanted.mode != "none":
            keys = TrustedKeys.read(wanted.pgp_keys, wanted.allowed_signers, wanted.revoked_keys)
            verify(mirror, commit, keys, (), first_parent=False)

    async def _starting_point(self, mirror: Mirror) -> list[str]:
        """The inventory names no revision after a killed pass, and a failed one proves nothing of its own."""
        inventory, recorded = (
            await Store(self._client, self._settings.sync.name).load(),
            await self._recorded(),
        )
        outcome = inventory.outcome if inventory else None
        applied = outcome.revision if outcome else None
        if recorded and (not outcome or outcome.errors or applied in (None, recorded[0])):
            return recorded
        start = applied or await Marker(self._settings, self._client).last(mirror)
        if not start:
            return []
        if not COMMIT_ID.fullmatch(start):
            raise StateError("the revision that was last synced is not a commit id")
        if recorded and not await in_thread(lambda: present(mirror, [start])):
            return recorded
        return await self._remember(mirror, start)

    async def _recorded(self) -> list[str]:
        namespace = self._settings.sync.name.state_namespace
        if not (secret := await self._client.get(SECRETS, namespace, self._record)):
            return []
        version, listed = (base64.b64decode(dig(secret, "data", key) or "") for key in ("version", "commits"))
        commits = listed.decode(errors="replace").split()
        if version != _FORMAT_VERSION or not commits or not all(map(COMMIT_ID.fullmatch, commits)):
            raise StateError(
                f"the Secret {namespace}/{self._record} is damaged, or is of a later release",
                hint="sync once with --git-verify-signatures-mode=head, which writes it again",
            )
        return commits

    async def _remember(self, mirror: Mirror, commit: str) -> list[str]:
        commits = await in_thread(lambda: lineage(mirror, commit, _KEPT_ANCESTORS))
        if not self._settings.sync.dry_run:
            data = {"version": _FORMAT_VERSION, "commits": "\n".join(commits).encode()}
            secret = {
                "apiVersion": "v1",
                "kind": "Secret",
                "type": "keyhaul.dev/verified",
                "metadata": {"name": self._record, "namespace": self._settings.sync.name.state_namespace},
                "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
            }
            await self._client.apply(SECRETS, secret)
        return commits
