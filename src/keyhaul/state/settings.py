"""What the caller chooses for a sync."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from asyncio import Event

OWNER_ANNOTATION = "keyhaul.dev/sync"


@dataclass(frozen=True)
class SyncName:
    """Names one sync: its inventory, its Lease, and the mark on the objects that it owns."""

    name: str = "default"
    state_namespace: str = "keyhaul"

    def __str__(self) -> str:
        return f"{self.state_namespace}/{self.name}"

    @property
    def object_name(self) -> str:
        return f"keyhaul-{self.name}"


@dataclass(frozen=True)
class Fluxd:
    """The fluxd whose place this sync takes."""

    sync_set: str
    """Its digest of the URL, branch and paths."""
    excluded_kinds: tuple[str, ...] = ()
    """Patterns of GROUP/VERSION/KIND, for what it never collected."""
    is_certain: bool = False
    """Otherwise there may have been no fluxd, and only a mark shows that there was."""


SignatureMode = Literal["none", "head", "first-parent", "all"]


@dataclass(frozen=True)
class SignatureSettings:
    mode: SignatureMode | None = "none"
    """None leaves it as the sync has stored it."""
    pgp_keys: tuple[Path, ...] = ()
    allowed_signers: Path | None = None
    revoked_keys: Path | None = None


@dataclass(frozen=True)
class SyncSettings:
    name: SyncName
    namespace: str | None = None
    """For objects that name none. The default is the kubeconfig's."""
    dry_run: bool = False
    prune: bool = False
    allow_mass_prune: bool = False
    adopt: bool = False
    lift_lockdown: bool = False
    """Only the command's own options and the repository's Flux count, and what is remembered is dropped."""
    wait: bool = False
    roll: bool = False
    """Workloads are rolled for their Secrets and ConfigMaps, unless an annotation says otherwise."""
    delegate_releases: bool = False
    is_automatic: bool = False
    """It is the agent's. Any other sync counts as pressing Sync for every Application."""
    timeout: float = 300
    """For each wait: the Lease, a CRD, a deletion, readiness."""
    allowed_namespaces: frozenset[str] = frozenset()
    """Empty for all of them."""
    fluxd: Fluxd | None = None
    spoke: str = ""
    """The name by which the hub knows this cluster, if the sync reaches it from another."""
    is_without_hub: bool = False
    """It is run by hand on a spoke, where nothing is pruned."""
    interruption: "Event | None" = None
    """Each run of a unit has its own. Once it is set, that run's waits give up."""

    def why_stale(self, reason: str) -> str:
        """`reason` says what --prune would do, which is nothing without the hub."""
        return "only the hub's sync prunes this cluster" if self.is_without_hub else reason
