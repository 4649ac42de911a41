"""One Git commit, read straight from the object store. A submodule is fetched when first entered."""

import posixpath
import threading
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

from keyhaul import limits
from keyhaul.errors import InputError, LimitError, SourceError, UnavailableError, located
from keyhaul.limits import check_count, check_size
from keyhaul.once import Once
from keyhaul.source.git import Mirror, TreeDifference, TreeEntry
from keyhaul.source.login import Login
from keyhaul.source.refs import Refs
from keyhaul.source.snapshot import Kind, Origin, Snapshot, join
from keyhaul.source.url import GitUrl

_SYMLINK_MODE, _SUBMODULE_MODE, _DELETED_MODE = "120000", "160000", "000000"
# Neighbouring files are read by one git call, since a call costs as much as a few hundred files.
_BATCH_BYTES = 8 * 2**20


@dataclass(frozen=True)
class _Checkout:
    """The repository itself, or a submodule at its place in the tree."""

    mirror: Mirror
    commit: str
    url: GitUrl
    depth: int = 0


class _Blob(NamedTuple):
    entry: TreeEntry
    mirror: Mirror | None
    """That of a submodule."""
    batch: list[str]


class CommitSnapshot(Snapshot):
    def __init__(
        self,
        url: GitUrl,
        ref: str | None,
        *,
        seconds: float,
        upstream: GitUrl | None = None,
        listed: Refs | None = None,
        trusted_server: str | None = None,
        login: Login | None = None,
        submodules: bool = True,
        previous: "CommitSnapshot | None" = None,
        tips_only: bool = False,
        commit: str | None = None,
        is_kept: bool = False,
    ) -> None:
        """`upstream` is where a local clone came from. It names the repository and its submodules.

        `trusted_server` is that of the source whose files chose this URL. Only it gets all our credentials.
        `login` and `listed` are for the server of `url`. Without `submodules`, each is an empty folder.
        What `previous` has read is not read again. `tips_only` leaves the commit's history unfetched.
        `commit` is what `ref` names, if the caller has just fetched it. One that `is_kept` for many renders
        may outlive its mirror, and then fetches its commit again.
        """
        self._trusted_server = trusted_server or (upstream or url).server
        self._url = upstream or url
        self._seconds = seconds
        self._login = login
        self._has_submodules = submodules
        self._listings: dict[str, dict[str, Kind]] = {}
        self._blobs: dict[str, _Blob] = {}
        self._contents: dict[str, bytes] = {}
        self._submodules: dict[str, tuple[_Checkout, TreeEntry]] = {}
        self._is_kept, self._is_derived = is_kept, False
        self._has_links = False
        """To submodules, entered or not."""
        self._differences: Once[str, list[TreeDifference] | None] = Once()
        self._changed: Once[str, Set[str] | None] = Once()
        self._lock = threading.Lock()
        is_chosen = bool(trusted_server) and url.server != self._trusted_server
        self.mirror = mirror = Mirror(
            url,
            seconds=seconds,
            chosen_by_repository=is_chosen,
            login=login,
            listed=listed,
            tips_only=tips_only,
        )
        self._commit = commit = commit or mirror.fetch(ref)
        self._origin = Origin(str(url), self._url.identity, self._url.server, revision=commit)
        if previous and self._derive_from(previous):
            return
        self._add_tree("", _Checkout(mirror, commit, self._url))
        if previous:
            known = previous._contents
            self._contents = {
                blob.entry.id: known[blob.entry.id] for blob in self._blobs.values() if blob.entry.id in known
            }

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def version(self) -> str:
        return self._commit

    def changed_since(self, version: str) -> Set[str] | None:
        return self._changed.get(version, lambda: self._paths_changed_since(version))

    def _paths_changed_since(self, commit: str) -> Set[str] | None:
        if (differences := self._differences_from(commit)) is None:
            return None
        paths: set[str] = set()
        for entry, is_edit in differences:
            # These have a say over paths that the difference does not list.
            if entry.path.endswith((".gitattributes", ".gitmodules")):
                return None
            above = _folders_above(entry.path)
            paths.update([entry.path], above[-1:] if is_edit else above)
        return paths

    def _differences_from(self, commit: str) -> list[TreeDifference] | None:
        if commit == self._commit:
            return []
        return self._differences.get(commit, lambda: self.mirror.differences(commit, self._commit))

    def _derive_from(self, previous: "CommitSnapshot") -> bool:
        """Takes over its listing and mends that, which is far quicker than to list a large commit."""
        if previous._has_links or str(previous.mirror.url) != str(self.mirror.url):
            return False
        if (differences := self._differences_from(previous._commit)) is None:
            return False
        entries = [each.entry for each in differences]
        present = [each for each in entries if each.mode != _DELETED_MODE]
        sizes = self.mirror.sizes([each.id for each in present]) if present else []
        self._is_derived = True
        self._blobs, self._listings = previous._blobs.copy(), previous._listings.copy()
        with previous._lock:
            self._contents = previous._contents.copy()
        for folder in {above for each in entries for above in _folders_above(each.path)} & set(
            self._listings
        ):
            self._listings[folder] = self._listings[folder].copy()
        for entry in entries:
            if old := self._blobs.pop(entry.path, None):
                self._contents.pop(old.entry.id, None)
                self._unlist(entry.path)
        sized = [each._replace(size=size) for each, size in zip(present, sizes, strict=True)]
        self._add_entries("", _Checkout(self.mirror, self._commit, self._url), sized)
        return True

    def _unlist(self, path: str) -> None:
        """Git has no empty folders."""
        folder, name = posixpath.split(path)
        del self._listings[folder][name]
        if folder and not self._listings[folder]:
            del self._listings[folder]
            self._unlist(folder)

    def listing(self, folder: str) -> Mapping[str, Kind]:
        if folder in self._submodules:
            with self._lock, located(folder):
                if folder in self._submodules:
                    self._add_tree(folder, self._fetch_submodule(*self._submodules[folder]))
                    del self._submodules[folder]
        return self._listings[folder]

    def content(self, path: str) -> bytes:
        blob = self._blobs[path]
        check_size(path, blob.entry.size)
        with self._lock:
            if blob.entry.id not in self._contents:
                wanted = [each for each in blob.batch if each not in self._contents]
                if self._is_derived:  # the batch may name files that are gone, and that git has dropped
                    current = {each.entry.id for each in self._blobs.values()} if wanted[1:] else set(wanted)
                    wanted = [each for each in wanted if each in current]
                self._contents |= blob.mirror.blobs(wanted) if blob.mirror else self._own_blobs(wanted)
            return self._contents[blob.entry.id]

    def _own_blobs(self, ids: list[str]) -> dict[str, bytes]:
        try:
            return self.mirror.blobs(ids)
        except UnavailableError:
            if not self._is_kept:
                raise
        self.mirror.fetch(self._commit)
        return self.mirror.blobs(ids)

    def _add_tree(self, root: str, checkout: _Checkout) -> None:
        entries = checkout.mirror.tree(checkout.commit)
        self._listings[root] = {}
        self._add_entries(root, checkout, entries)

    def _add_entries(self, root: str, checkout: _Checkout, entries: list[TreeEntry]) -> None:
        check_count(len(self._blobs) + len(entries))
        mirror = checkout.mirror if root else None
        batch: list[str] = []
        batch_bytes = 0
        for entry in entries:
            path = join(root, entry.path)
            if not {"", ".", ".."}.isdisjoint(entry.path.split("/")):
                raise InputError("the commit holds a path that git itself would not check out", file=path)
            if entry.mode == _SUBMODULE_MODE:
                self._list(path, Kind.FOLDER)
                self._has_links = True
                if self._has_submodules:
                    self._submodules[path] = checkout, entry
                else:
                    self._listings[path] = {}
                continue
            if batch_bytes + entry.size > _BATCH_BYTES:
                batch, batch_bytes = [], 0
            batch.append(entry.id)
            batch_bytes += entry.size
            self._blobs[path] = _Blob(entry, mirror, batch)
            self._list(path, Kind.SYMLINK if entry.mode == _SYMLINK_MODE else Kind.FILE)

    def _list(self, path: str, kind: Kind) -> None:
        folder, name = posixpath.split(path)
        while folder not in self._listings:
            self._listings[folder] = {name: kind}
            (folder, name), kind = posixpath.split(folder), Kind.FOLDER
        self._listings[folder][name] = kind

    def _fetch_submodule(self, parent: _Checkout, entry: TreeEntry) -> _Checkout:
        if parent.depth >= limits.SUBMODULE_DEPTH:
            raise LimitError(f"submodules are nested more than {limits.SUBMODULE_DEPTH} deep")
        address = parent.mirror.submodule_urls(parent.commit).get(entry.path)
        if address is None:
            raise SourceError("this submodule has no URL in .gitmodules")
        url = parent.url.reference(address)
        login = self._login
        mirror = Mirror(
            url,
            seconds=self._seconds,
            chosen_by_repository=url.server != self._trusted_server,
            login=login if not login or url.server == self._url.server else login.for_other_server(),
        )
        return _Checkout(mirror, mirror.fetch(entry.id), url, parent.depth + 1)


def _folders_above(path: str) -> list[str]:
    steps = path.split("/")
    return ["/".join(steps[:count]) for count in range(len(steps))]
