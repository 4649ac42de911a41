"""One Git commit, read straight from the object store. A submodule is fetched when first entered."""

import posixpath
import threading
from collections.abc import Mapping
from dataclasses import dataclass

from keyhaul import limits
from keyhaul.errors import InputError, LimitError, SourceError, located
from keyhaul.limits import check_count, check_size
from keyhaul.source.git import Mirror, TreeEntry
from keyhaul.source.login import Login
from keyhaul.source.refs import Refs
from keyhaul.source.snapshot import Kind, Origin, Snapshot, join
from keyhaul.source.url import GitUrl

_SYMLINK_MODE, _SUBMODULE_MODE = "120000", "160000"
# Neighbouring files are read by one git call, since a call costs as much as a few hundred files.
_BATCH_BYTES = 8 * 2**20


@dataclass(frozen=True)
class _Checkout:
    """The repository itself, or a submodule at its place in the tree."""

    mirror: Mirror
    commit: str
    url: GitUrl
    depth: int = 0


@dataclass(frozen=True)
class _Blob:
    entry: TreeEntry
    mirror: Mirror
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
        named_by: Snapshot | None = None,
        login: Login | None = None,
        submodules: bool = True,
        previous: "CommitSnapshot | None" = None,
        tips_only: bool = False,
    ) -> None:
        """`upstream` is where a local clone came from. It names the repository and its submodules.

        `named_by` is the source whose files chose this URL. Only its server gets all of our credentials.
        `login` and `listed` are for the server of `url`. Without `submodules`, each is an empty folder.
        What `previous` has read is not read again. `tips_only` leaves the commit's history unfetched.
        """
        self._trusted_server = named_by.origin.server if named_by else (upstream or url).server
        self._url = upstream or url
        self._seconds = seconds
        self._login = login
        self._has_submodules = submodules
        self._listings: dict[str, dict[str, Kind]] = {}
        self._blobs: dict[str, _Blob] = {}
        self._contents: dict[str, bytes] = {}
        self._submodules: dict[str, tuple[_Checkout, TreeEntry]] = {}
        self._lock = threading.Lock()
        is_chosen = bool(named_by) and url.server != self._trusted_server
        mirror = Mirror(
            url,
            seconds=seconds,
            chosen_by_repository=is_chosen,
            login=login,
            listed=listed,
            tips_only=tips_only,
        )
        commit = mirror.fetch(ref)
        self._origin = Origin(str(url), self._url.identity, self._url.server, revision=commit)
        self._add_tree("", _Checkout(mirror, commit, self._url))
        if previous:
            known = previous._contents
            self._contents = {
                blob.entry.id: known[blob.entry.id] for blob in self._blobs.values() if blob.entry.id in known
            }
        self.mirror = mirror

    @property
    def origin(self) -> Origin:
        return self._origin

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
                self._contents |= blob.mirror.blobs(
                    [each for each in blob.batch if each not in self._contents]
                )
            return self._contents[blob.entry.id]

    def _add_tree(self, root: str, checkout: _Checkout) -> None:
        entries = checkout.mirror.tree(checkout.commit)
        check_count(len(self._blobs) + len(entries))
        self._listings[root] = {}
        batch: list[str] = []
        batch_bytes = 0
        for entry in entries:
            path = join(root, entry.path)
            if not {"", ".", ".."}.isdisjoint(entry.path.split("/")):
                raise InputError("the commit holds a path that git itself would not check out", file=path)
            if entry.mode == _SUBMODULE_MODE:
                self._list(path, Kind.FOLDER)
                if self._has_submodules:
                    self._submodules[path] = checkout, entry
                else:
                    self._listings[path] = {}
                continue
            if batch_bytes + entry.size > _BATCH_BYTES:
                batch, batch_bytes = [], 0
            batch.append(entry.id)
            batch_bytes += entry.size
            self._blobs[path] = _Blob(entry, checkout.mirror, batch)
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
        mirror = Mirror(
            url,
            seconds=self._seconds,
            chosen_by_repository=url.server != self._trusted_server,
            login=self._login if url.server == self._url.server else None,
        )
        return _Checkout(mirror, mirror.fetch(entry.id), url, parent.depth + 1)
