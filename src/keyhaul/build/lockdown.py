"""Flux's multi-tenancy lockdown, and what it comes to for one Kustomization or HelmRelease."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from keyhaul.errors import InputError
from keyhaul.model import ObjectId, Unit
from keyhaul.secrets.keys.withheld import Withholding

if TYPE_CHECKING:
    from keyhaul.build.past import Past

_HOW_TO_LIFT = "to lift it, pass --lift-lockdown to `keyhaul sync` or `keyhaul run`"
_ORIGINS = {
    "removed": "from the Flux that the repository once declared",
    "cluster": "from the Deployments of Flux in the cluster's flux-system",
}


class LockdownError(InputError):
    code = "lockdown"


@dataclass(frozen=True)
class Rules:
    """What one controller's arguments say."""

    is_installed: bool = False
    default_account: str = ""
    no_cross_namespace_refs: bool = False
    no_remote_bases: bool = False
    only_namespace: str = ""
    selectors: tuple[str, ...] = ()
    """One for each shard. An object must match one of them, if there are any."""
    age_secret: str = ""
    """As NAMESPACE/NAME."""
    has_age_key: bool = False
    has_decryption_account: bool = False
    set_account: str = ""
    """The Flux Operator's default for ResourceSets."""

    @property
    def arguments(self) -> list[str]:
        """Those that are options too."""
        spelt = {
            f"--default-service-account={self.default_account}": self.default_account,
            "--no-cross-namespace-refs": self.no_cross_namespace_refs,
            "--no-remote-bases": self.no_remote_bases,
        }
        return [argument for argument, is_set in spelt.items() if is_set]

    @property
    def note_as_options(self) -> str:
        """For an error that they cause in a command that was not given them."""
        return (
            f"{' '.join(self.arguments)} is stored with this sync, from the options of its agent "
            "or of an earlier sync; to lift it, pass --lift-lockdown"
        )

    def tightened_by(self, other: "Rules") -> "Rules":
        """Where neither of two values is the stricter, this one's counts. So do its keys."""
        keys = self if self.is_installed else other
        return Rules(
            self.is_installed or other.is_installed,
            self.default_account or other.default_account,
            self.no_cross_namespace_refs or other.no_cross_namespace_refs,
            self.no_remote_bases or other.no_remote_bases,
            self.only_namespace or other.only_namespace,
            keys.selectors,
            keys.age_secret,
            keys.has_age_key,
            self.has_decryption_account or other.has_decryption_account,
            self.set_account or other.set_account,
        )


@dataclass(frozen=True)
class Lockdown:
    """Of a repository's Flux, or of the cluster's."""

    kustomize: Rules = Rules()
    helm: Rules = Rules()
    holders: tuple[str, ...] = ()
    """The units that declare Flux, and those above them."""
    origin: Literal["repository", "removed", "cluster", "lifted"] = "repository"
    """Once it is `lifted`, the cluster's Flux is no longer asked."""

    @property
    def is_installed(self) -> bool:
        return self.kustomize.is_installed or self.helm.is_installed

    @property
    def note(self) -> str:
        """For an error that it causes, if the repository does not show it."""
        if self.origin not in _ORIGINS:
            return ""
        return f"this sync keeps a lockdown {_ORIGINS[self.origin]}; {_HOW_TO_LIFT}"

    def tightened_by(self, other: "Lockdown") -> "Lockdown":
        return Lockdown(
            self.kustomize.tightened_by(other.kustomize),
            self.helm.tightened_by(other.helm),
            tuple(sorted({*self.holders, *other.holders})),
            self.origin if self.is_installed else other.origin,
        )


class Standing(NamedTuple):
    """It holds only what bears on its object, since it is a part of the build's key."""

    default_account: str = ""
    refusal: tuple[str, str] | None = None
    """Why Flux would not reconcile it, and the way out."""
    no_remote_bases: bool = False
    withholding: Withholding | None = None
    """If it is a tenant's: which of the operator's keys open what is not in the synced repository."""
    is_from_tenant: bool = False
    """A tenant's repository declares it, so that holds for the synced repository too."""
    home: str = ""
    """With `is_from_tenant`, the namespace whose Secrets are all that tenant's, if there is one."""
    age_secret: ObjectId | None = None
    """The controller's own keys."""
    no_cross_namespace_refs: bool = False
    """For the ArtifactGenerator behind its source."""
    past: "Past | None" = None
    """If it is pinned."""

    def check(self) -> None:
        if self.refusal:
            raise LockdownError(self.refusal[0], hint=self.refusal[1])


class Author(NamedTuple):
    """Who has a say over what a unit declares."""

    is_tenant: bool = False
    repository_of: str = ""
    """The namespace of the tenant in whose own repository it may have been written."""
    home: str = ""
    """The same, unless the platform keeps its own Secrets there."""


@dataclass
class GovernedUnit(Unit):
    """A unit of a tree that was followed."""

    reads_tenant: bool = False
    """What it declares may have been written in a tenant's repository."""
    author: Author = field(default=Author(), compare=False)
    built_under: Standing | None = field(default=None, compare=False)
    releases: dict[ObjectId, Standing] = field(default_factory=dict)
    releases_await: str | None = None
    """What must be built before its releases may run."""
