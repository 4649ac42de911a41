"""The one way in which check, diff and explain render: with stand-ins for what no key opens."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from keyhaul.build.context import RenderSettings
from keyhaul.build.rendered import Rendered
from keyhaul.errors import NoKeyError
from keyhaul.memo import Memo
from keyhaul.model import SECRET, ObjectId, Unit, dig
from keyhaul.review.clusters import all_renders
from keyhaul.secrets.file import File
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import GitCryptKeys, Opener, Stored
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole


@dataclass(frozen=True)
class Trial:
    """A render in which files fail to open as in a sync, since only then does a unit try its own keys."""

    given_keys: Keyring
    exempt: frozenset[str]
    """The files of units that have no keys of their own. A failure would hide the units below them."""


@dataclass(frozen=True)
class ReviewOpener(Opener):
    stands_in: bool = True
    own_keys: dict[tuple[str, bytes], Keyring] = field(default_factory=dict, compare=False, repr=False)
    """For each file that a unit reads with its decryption.secretRef, by path and content."""
    trial: Trial | None = None

    def peel(
        self, path: str, data: bytes, *, is_pgp: bool, repository_keys: GitCryptKeys | None = None
    ) -> Stored:
        return self.of_file(path, data).peel(path, data, is_pgp=is_pgp, repository_keys=repository_keys)

    def open(self, stored: Stored) -> File:
        return self.of_file(stored.path, stored.data).open(stored)

    def of_file(self, path: str, data: bytes) -> Opener:
        is_strict = False
        if self.trial and self.keyring is self.trial.given_keys:
            is_strict = path not in self.trial.exempt
        elif self.trial:
            self.own_keys[path, data] = self.keyring
        keyring = self.keyring if self.trial else self.own_keys.get((path, data), self.keyring)
        return Opener(keyring, self.ignore_mac, self.memo, stands_in=not is_strict)

    def afresh(self, trial: Trial | None = None) -> Self:
        """Without the objects that were made from stand-ins so far."""
        return replace(self, memo=Memo(), trial=trial)


@dataclass(frozen=True)
class Review:
    """How the source is to be read."""

    keyring: Keyring | None
    """With None no key is tried: neither the environment's, nor a unit's own."""
    paths: Sequence[str] = ()
    settings: RenderSettings = field(default_factory=RenderSettings)
    follows: bool = True
    namespace: str = "default"
    ignore_mac: bool = False
    delegates_releases: bool = False

    def opener(self) -> ReviewOpener:
        return ReviewOpener(self.keyring or Keyring.empty(), self.ignore_mac, Memo())

    def render(self, snapshot: Snapshot, opener: ReviewOpener, paths: Sequence[str]) -> Rendered:
        """A unit's own keys are used where the repository holds their Secret, and a key opens that."""
        rendered, tried = self._render(snapshot, opener, paths), set[str]()
        while self.keyring and rendered.stood_in and (keyed := self._with_own_keys(rendered)) - tried:
            tried |= keyed
            exempt = {
                each.file
                for tree in all_renders(rendered)
                for unit in tree.own_units
                if unit.name not in keyed
                for each in unit.manifests
            }
            opener = replace(opener, own_keys=dict(opener.own_keys))
            self._render(snapshot, opener.afresh(Trial(opener.keyring, frozenset(exempt))), paths)
            rendered = self._render(snapshot, opener.afresh(), paths)
        return rendered

    def render_as_sync(self, snapshot: Snapshot, cluster: ClusterQueries) -> Rendered:
        """With stand-ins only if a sync would fail for want of a key."""
        if self.keyring:
            rendered = self._render(snapshot, Opener(self.keyring, self.ignore_mac), self.paths, cluster)
            if not any(isinstance(error, NoKeyError) for error in rendered.errors):
                return rendered
        return self._render(snapshot, self.opener(), self.paths, cluster)

    def _render(
        self, snapshot: Snapshot, opener: Opener, paths: Sequence[str], cluster: ClusterQueries | None = None
    ) -> Rendered:
        rendered = render_whole(
            snapshot,
            opener,
            paths,
            self.settings,
            follows=self.follows,
            namespace=self.namespace,
            cluster=cluster,
        )
        if cluster is None:  # what the other clusters read is part of the render
            all_renders(rendered)
        return rendered

    def _with_own_keys(self, hub: Rendered) -> set[str]:
        """The units whose decryption.secretRef is in the render that declares them, and open."""
        return {name for each in all_renders(hub) for name in self._keyed_in(each)}

    def _keyed_in(self, rendered: Rendered) -> set[str]:
        secrets = {
            manifest.placed(unit.policy.namespace or self.namespace): manifest
            for unit in rendered.units
            for manifest in unit.manifests
            if manifest.id.type == SECRET
        }
        named = {unit.name: secrets.get(name) for unit in rendered.units if (name := _key_secret(unit))}
        return {name for name, secret in named.items() if secret and not holds_stand_in(secret.body)}


def _key_secret(unit: Unit) -> ObjectId | None:
    name = unit.declared_by and dig(unit.declared_by.body, "spec", "decryption", "secretRef", "name")
    return ObjectId(*SECRET, unit.id.namespace, str(name)) if unit.id and name else None
