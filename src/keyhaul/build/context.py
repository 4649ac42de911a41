"""What all renderers share during one pass."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from keyhaul.build.charts.cluster import Accounts, ChartCluster
from keyhaul.build.problems import OfflineError
from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.masking.feed import Feed
from keyhaul.model import Manifest
from keyhaul.once import Once
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Opener, Stored
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.login import Login
from keyhaul.source.open import GIT_SECONDS
from keyhaul.source.refs import Refs
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.url import GitUrl

T = TypeVar("T")


@dataclass(frozen=True)
class RenderSettings:
    offline: bool = False
    manifest_generation: bool = False
    fetch_seconds: float = GIT_SECONDS
    build_seconds: float = 300.0
    kube_version: str | None = None
    api_versions: tuple[str, ...] = ()
    """With `kube_version`, what a chart may assume of the cluster."""
    cluster: ChartCluster | None = None
    """It gives charts what those two leave open, and answers their lookups."""
    accounts: Callable[[], Accounts] = tuple
    """Whose rights a lookup has. A unit knows its own account only once it has read its spec."""
    shows_secrets: bool = False
    """The user has asked for them, so a failing program's words are not withheld."""
    for_argocd: bool = False
    """Argo CD applies the result: it can name hooks itself, and has a marker for files to skip."""
    template_chart: "Callable[[Context, str], list[Manifest]] | None" = None
    """How to template a path that is itself a chart. Without it, such a path is passed over."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """For substitution in the root units."""
    allow_undefined_variables: bool = False
    local_sources: Mapping[str, Path] = field(default_factory=dict)
    """Folders that stand in for other repositories, by the name of a source object or by URL."""
    for_cluster: bool = False
    """The result is for a cluster, so a clone's other remotes and its copies of branches do not count."""
    for_sync: bool = False
    """It is to be written there, so a checkout of one branch does not stand for another."""
    tracked_branch: str | None = None
    """The full name of the branch that the repository says its cluster follows. Empty if it follows none."""
    recorded_branch: Callable[[str], str] | None = None
    """Asks the cluster which branch of a repository its syncs were told to follow."""


class Context:
    def __init__(self, files: Files, settings: RenderSettings) -> None:
        self.files = files
        self.synced = files
        """The source being synced, where `files` may be another that it names."""
        self.settings = settings
        self.warnings: list[KeyhaulError] = []
        self.outages: list[KeyhaulError] = []
        """Of sources whose last known state was used instead."""
        self._loose: list[File] = []
        self._snapshots: Once[Hashable, Snapshot] = Once()
        self._files: Once[tuple[Snapshot, Opener], Files] = Once()
        self._tags: Once[Hashable, list[str]] = Once()
        self.listed: Once[str, Refs] = Once()
        self.verified: Once[Snapshot, None] = Once()
        self.synced_refs: Once[str | None, str] = Once()
        self.stands_for: Once[str, bool] = Once()
        self.openers: Once[Hashable, Opener] = Once()
        self.fetched: Once[Hashable, bytes] = Once()

    def reading(self, files: Files) -> "Context":
        """The same pass, for the renderers to read other files in."""
        other = copy.copy(self)
        other.files = files
        return other

    def with_settings(self, **changes: Any) -> "Context":
        other = copy.copy(self)
        other.settings = replace(self.settings, **changes)
        return other

    def decrypted(self) -> list[File]:
        """Each file once, even if several sets of keys opened it."""
        everywhere = self.all_files()
        opened = {(files.snapshot, file.path): file for files in everywhere for file in files.decrypted()}
        return [*opened.values(), *self._loose]

    def all_files(self) -> list[Files]:
        return [self.synced, *self._files.results()]

    def files_of(self, snapshot: Snapshot, opener: Opener) -> Files:
        if snapshot is self.synced.snapshot and opener is self.synced.opener:
            return self.synced
        return self._files.get((snapshot, opener), lambda: Files(snapshot, opener, self.synced.redactor))

    def other_source(self, key: Hashable, load: Callable[[], Snapshot]) -> Files:
        """Loaded once in a pass, and read with the keys of this context."""
        return self.files_of(self._snapshots.get(key, load), self.files.opener)

    def remembered(self, key: tuple[Hashable, ...], work: Callable[["Context"], T]) -> T:
        """For work that depends only on what `key` holds. It must use the context that it is given."""

        def first_time() -> tuple[T, list[File]]:
            own = copy.copy(self)
            own._loose = []
            return work(own), own._loose

        result, opened = self.files.opener.memo.get((*key, self.settings.for_argocd), first_time)
        for file in opened:
            self.files.redactor.learn(file.secret_values)
        self._loose += opened
        return result

    def open_loose(self, stored: Stored) -> File:
        """For ciphertext that is no file of a repository: a Secret's value, a download, some output."""
        file = self.files.opener.open(stored)
        if file.decryptions:
            self.files.redactor.learn(file.secret_values)
            self._loose.append(file)
        return file

    def plaintext_of(self, name: str, data: bytes, feed: Feed) -> bytes:
        """For a values file that was downloaded, or lies in a chart's archive."""
        return feed.file(self.open_loose(self.files.opener.peel(name, data, is_pgp=False))).data

    def require_network(self, what: str) -> None:
        if self.settings.offline:
            raise OfflineError(
                f"{what} is not fetched, because of --offline",
                hint="copy it into the repository, or go online",
            )

    def require_repository(self, url: GitUrl) -> None:
        if url.scheme == "file":
            raise SourceError(f"{url} is a path on this machine, outside the repository")
        self.require_network(f"the repository {url}")

    def repository(
        self, address: str, ref: str | None, login: Login | None = None, *, submodules: bool = True
    ) -> Files:
        """Another repository, which this one names."""

        def fetch() -> Snapshot:
            seconds, synced = self.settings.fetch_seconds, self.synced.snapshot
            return CommitSnapshot(
                url, ref, seconds=seconds, named_by=synced, login=login, submodules=submodules
            )

        self.require_repository(url := GitUrl(address))
        return self.other_source((str(url), ref, login or Login(), submodules), fetch)

    def tags(self, address: str, login: Login) -> list[str]:
        self.require_repository(url := GitUrl(address))
        is_chosen = url.server != self.synced.snapshot.origin.server
        mirror = Mirror(url, seconds=self.settings.fetch_seconds, chosen_by_repository=is_chosen, login=login)
        return self._tags.get((str(url), login), lambda: mirror.refs().tags)

    def download(self, url: str) -> bytes:
        from keyhaul.source.download import download

        self.require_network(f"the remote file {GitUrl(url)}")
        return self.fetched.get(url, lambda: download(url, self.settings.fetch_seconds).content())
