"""What a render takes from a server other than that of the synced repository."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from keyhaul.errors import KeyhaulError, SourceOutageError, UnavailableError
from keyhaul.once import Once
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.login import Login
from keyhaul.source.refs import HEAD, Refs, is_full_commit
from keyhaul.source.revision import WantedRevision
from keyhaul.source.url import GitUrl

T = TypeVar("T")

Shared = Once[Hashable, Any]
"""For what several fetches of one moment have in common, such as an index."""

_SECONDS_WITH_A_COPY = 10.0


class Use(NamedTuple):
    """How a repository declares a source."""

    subject: str
    """The source object, or else the address without its credentials."""
    seconds: float | None = None
    """How often it is to be polled."""
    is_suspended: bool = False
    timeout: float | None = None

    def deadline(self, seconds: float) -> float:
        """For one fetch. A repository may shorten the operator's `seconds`, and not lengthen them."""
        return min(self.timeout or seconds, seconds)


def public_address(url: str) -> str:
    """Without a login or a query, which may be a token."""
    return re.sub(r"//[^/]*@", "//", url).partition("?")[0]


class Remote(ABC, Generic[T]):
    """An address with its credentials. Equal ones give the same."""

    @abstractmethod
    def fetch(self, seconds: float, shared: Shared, last: T | None) -> T:
        """Gives `last`, or its equal, if nothing has changed."""

    @property
    def can_move(self) -> bool:
        return True

    def on_disk(self, shared: Shared) -> T | None:
        """A copy that may stand in while the server is down."""
        return None


class Fetched(NamedTuple, Generic[T]):
    value: T | None
    error: KeyhaulError | None = None
    """With a value, the outage because of which that is only the last one known."""


def fetch(remote: Remote[T], seconds: float, shared: Shared, last: T | None = None) -> Fetched[T]:
    """A refusal is no outage: access that was withdrawn must stop working."""
    if last is None and (last := remote.on_disk(shared)) is not None:
        if not remote.can_move:
            return Fetched(last)
        seconds = min(seconds, _SECONDS_WITH_A_COPY)
    try:
        value = remote.fetch(seconds, shared, last)
    except KeyhaulError as error:
        # The copy has no traceback, which would keep a whole render alive.
        return Fetched(last if isinstance(error, UnavailableError) else None, error.at(error.file))
    return Fetched(last if value == last else value)


def blamed_on(use: Use, error: KeyhaulError) -> KeyhaulError:
    """A copy, which names the source if it is an outage."""
    if not isinstance(error, UnavailableError):
        return error.at(error.file)
    return SourceOutageError(error.message, subject=use.subject, details=error.details, hint=error.hint)


@dataclass(frozen=True, repr=False)
class RemoteFile(Remote[bytes]):
    url: str

    def fetch(self, seconds: float, shared: Shared, last: bytes | None) -> bytes:
        from keyhaul.source.download import download

        return download(self.url, seconds).content()


@dataclass(frozen=True, repr=False)
class RemoteRepository(Remote[CommitSnapshot]):
    url: str
    revision: WantedRevision
    login: Login
    submodules: bool
    trusted_server: str
    """That of the synced repository. Only it gets keyhaul's own credentials."""

    @property
    def can_move(self) -> bool:
        return not is_full_commit(self.revision.name)

    def fetch(self, seconds: float, shared: Shared, last: CommitSnapshot | None) -> CommitSnapshot:
        url, name, refs = GitUrl(self.url), self.revision.name, None
        is_chosen = url.server != self.trusted_server
        mirror = Mirror(url, seconds=seconds, chosen_by_repository=is_chosen, login=self.login)
        if self.revision.versions:
            listed: Refs = shared.get(("refs", self.url, self.login), mirror.refs)
            name, refs = self.revision.ref_in_range(url, listed), listed
            mirror.listed = refs
        if last and (name := mirror.fetch(name)) == last.origin.revision:
            last.mirror.listed = refs  # another tag of this commit may be the newest now
            return last
        return CommitSnapshot(
            url,
            None if name == HEAD else name,
            seconds=seconds,
            listed=refs,
            trusted_server=self.trusted_server,
            login=self.login,
            submodules=self.submodules,
            previous=last,
            commit=name if last else None,
            is_kept=True,
        )
