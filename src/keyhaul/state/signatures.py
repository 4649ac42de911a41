"""The two Secrets in which a sync remembers which signatures it requires."""

import base64
from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from keyhaul.errors import StateError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.source.signatures.commits import COMMIT_ID
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.signatures.signers import Signers as ArtifactSigners
from keyhaul.state.settings import SignatureMode, SyncName

_FORMAT_VERSION = b"1"


class StoredKeys(msgspec.Struct, rename="camel", frozen=True):
    pgp: tuple[bytes, ...]
    allowed_signers: bytes
    revoked: bytes

    @classmethod
    def of(cls, keys: TrustedKeys) -> "StoredKeys":
        return cls(tuple(data for _, data in keys.public.pgp), keys.allowed_signers, keys.revoked)

    @property
    def trusted(self) -> TrustedKeys:
        return TrustedKeys(tuple(("", each) for each in self.pgp), self.allowed_signers, self.revoked)


@dataclass(frozen=True, repr=False)
class Verified:
    """What the operator's options require, and how far the history has been accepted."""

    mode: SignatureMode = "none"
    keys: StoredKeys | None = None
    commits: tuple[str, ...] = ()
    """The last accepted one, then its ancestors."""
    damage: StateError | None = None


class Demand(msgspec.Struct, rename="camel", frozen=True):
    """The spec.verify of one GitRepository that stands for the synced revision."""

    namespace: str
    name: str
    mode: Literal["HEAD", "Tag", "TagAndHEAD"]
    ref: str
    semver: str
    secret: str
    keys: StoredKeys | None
    """None if only the cluster has the Secret, which is then read each time."""
    alias: str = ""
    """Its URL, if that is another name for the synced repository."""

    @property
    def source(self) -> str:
        return f"GitRepository/{self.namespace}/{self.name}"


class ArtifactDemand(msgspec.Struct, rename="camel", frozen=True):
    """The spec.verify of one OCIRepository that stands for the synced artifact."""

    source: str
    signers: ArtifactSigners
    namespace: str = ""
    secret: str = ""
    """If only the cluster has the Secret with the keys, which is then read each time."""


class Signers(msgspec.Struct, rename="camel", frozen=True):
    """What the last accepted commit demands of the next."""

    demands: tuple[Demand, ...] = ()
    changed_by: str = ""
    earlier: tuple[Demand, ...] = ()
    """Those that the commit `changed_by` has met and replaced. It need not meet its own."""
    artifacts: tuple[ArtifactDemand, ...] = ()

    def of(self, commit: str) -> tuple[Demand, ...]:
        earlier = {each.source: each for each in self.earlier} if commit == self.changed_by else {}
        return tuple(earlier.get(each.source, each) for each in self.demands)


class SignatureRecords:
    def __init__(self, client: Client, name: SyncName) -> None:
        self._client, self._namespace, self._prefix = client, name.state_namespace, name.object_name

    async def verified(self) -> Verified:
        """A record that names no mode counts as the strictest."""
        if (data := await self._read("verified")) is None:
            return Verified()
        commits = tuple(data.get("commits", b"").decode(errors="replace").split())
        try:
            keys = msgspec.json.decode(data.get("keys") or b"null", type=StoredKeys | None)
            mode = next(each for each in get_args(SignatureMode) if each.encode() == data.get("mode", b"all"))
            is_whole = all(map(COMMIT_ID.fullmatch, commits)) and (commits or "mode" in data)
            if is_whole and data.get("version") == _FORMAT_VERSION:
                return Verified(mode, keys, commits)
        except (msgspec.MsgspecError, StopIteration):
            pass
        hint = "sync once with --git-verify-signatures-mode=head and the keys, which writes it again"
        return Verified("all", damage=self._damaged("verified", hint))

    async def store_verified(self, record: Verified) -> None:
        commits, keys = "\n".join(record.commits).encode(), msgspec.json.encode(record.keys)
        await self._write("verified", {"commits": commits, "mode": record.mode.encode(), "keys": keys})

    async def signers(self) -> Signers:
        if (data := await self._read("signers")) is None:
            return Signers()
        try:
            if data.get("version") == _FORMAT_VERSION:
                return msgspec.json.decode(data.get("signers", b""), type=Signers)
        except msgspec.MsgspecError:
            pass
        raise self._damaged("signers", f"review the revision, then run `{self.forget_signers}`")

    async def store_signers(self, record: Signers) -> None:
        await self._write("signers", {"signers": msgspec.json.encode(record)})

    @property
    def forget_signers(self) -> str:
        return f"kubectl -n {self._namespace} delete secret {self._prefix}.signers"

    def _damaged(self, suffix: str, hint: str) -> StateError:
        secret = f"{self._namespace}/{self._prefix}.{suffix}"
        return StateError(f"the Secret {secret} is damaged, or is of a later release", hint=hint)

    async def _read(self, suffix: str) -> dict[str, bytes] | None:
        return await secret_entries(self._client, self._namespace, f"{self._prefix}.{suffix}")

    async def _write(self, suffix: str, entries: dict[str, bytes]) -> None:
        data = {"version": _FORMAT_VERSION, **entries}
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "type": f"keyhaul.dev/{suffix}",
            "metadata": {"name": f"{self._prefix}.{suffix}", "namespace": self._namespace},
            "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
        }
        await self._client.apply(SECRETS, secret)


async def secret_entries(client: Client, namespace: str, name: str) -> dict[str, bytes] | None:
    if (secret := await client.get(SECRETS, namespace, name)) is None:
        return None
    return {key: base64.b64decode(value or "") for key, value in (secret.get("data") or {}).items()}
