"""A list at a Git host's API, as a source that the agent polls."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.source.charts import Server
from keyhaul.source.github_app import GitHubApp
from keyhaul.source.inputs.api import PAGE_SIZE, Api, PartialAnswerError, ShiftedListError, text_at
from keyhaul.source.remote import Remote, Shared

_READINGS = 3


class Item(Protocol):
    @property
    def key(self) -> Hashable: ...


T = TypeVar("T", bound=Item)


@dataclass(frozen=True, repr=False)
class PolledList(Remote[tuple[T, ...]], Generic[T]):
    host: str
    """Which software answers, by Argo CD's name for it."""
    server: Server
    """Its URL is the root of the API."""
    app: GitHubApp | None
    """Its token takes the place of the server's login."""

    @abstractmethod
    def read(self, api: Api) -> Iterator[T]: ...

    def fetch(self, seconds: float, shared: Shared, last: tuple[T, ...] | None) -> tuple[T, ...]:
        server = replace(self.server, login=f"Bearer {self.app.token(seconds)}") if self.app else self.server
        try:
            return self._steady(Api(server.url, server.access(), seconds), last)
        except KeyhaulError as error:
            if self.app and isinstance(error, SourceError):  # it may have been revoked
                self.app.forget_token()
            # Those of `Api` name the fields of a Flux Operator's provider.
            error.hint = "check the generator's address, its token and its requeueAfterSeconds"
            raise

    def _steady(self, api: Api, last: tuple[T, ...] | None) -> tuple[T, ...]:
        """An item slips between two pages if one before it goes meanwhile. So a loss must be seen twice."""
        error = ShiftedListError(f"the list at {self.server} kept changing while its pages were read")
        for _ in range(_READINGS):
            try:
                found = tuple(self.read(api))
            except ShiftedListError as shifted:
                error = shifted
                continue
            keys = {each.key for each in found}
            if not api.has_turned_a_page or (last is not None and all(each.key in keys for each in last)):
                return found
            last = found
        raise error

    @property
    def page_size(self) -> dict[str, int]:
        return {"limit" if self.host == "gitea" else "per_page": PAGE_SIZE}

    def text(self, item: Any, path: str, *, is_needed: bool = True) -> str:
        return text_at(str(self.server), item, *path.split("."), is_needed=is_needed)

    def names(self, labels: Any) -> tuple[str, ...]:
        if not isinstance(labels := labels or [], list):
            raise PartialAnswerError(f"{self.server} answered with labels that are no list")
        return tuple(self.text(each if isinstance(each, dict) else {"name": each}, "name") for each in labels)
