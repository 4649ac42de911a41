"""What the generators of one ApplicationSet work with."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.schema import S, read_spec
from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.dialects.argo.sets.templating import Templates
from keyhaul.errors import InputError
from keyhaul.masking.feed import Feed
from keyhaul.model import Skipped

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Surroundings:
    """The same for the true run and for those on decoys."""

    context: Context
    lookup: Lookup
    namespace: str
    project: str
    """Empty if it is a template."""
    repositories: Repositories
    fetched: dict[Hashable, Any] = field(default_factory=dict)


@dataclass(repr=False)
class Notes:
    not_honoured: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    lacks_live_clusters: bool = False
    has_pull_requests: bool = False
    has_idle_generator: bool = False
    """One that is not of pull requests has given nothing."""
    doubts: list[str] = field(default_factory=list)
    """Why there may be more Applications than were generated."""

    @property
    def may_be_empty(self) -> bool:
        """Pull requests come and go. If another generator gives nothing, that may be an accident."""
        return self.has_pull_requests and not self.has_idle_generator


@dataclass(frozen=True, repr=False)
class Run:
    around: Surroundings
    templates: Templates
    feed: Feed
    notes: Notes

    def read(self, written: Any, shape: type[S], where: str) -> S:
        spec, unknown = read_spec(written, shape, "ApplicationSet", where)
        self.notes.not_honoured.extend(unknown)
        return spec

    def fetch(self, key: Hashable, work: Callable[[], T]) -> T:
        """A matrix may put a secret into an address, and no server is asked about its decoy."""
        fetched = self.around.fetched
        if key not in fetched:
            if self.feed.gives_decoys:
                raise InputError("a generator's address depends on a secret")
            fetched[key] = work()
        result: T = fetched[key]
        return result
