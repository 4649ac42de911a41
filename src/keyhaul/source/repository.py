"""The repository that a synced snapshot came from: which ref it is, and how to reach the others."""

from collections.abc import Callable
from dataclasses import dataclass, field

from keyhaul.source.clone import Clone
from keyhaul.source.git import Mirror
from keyhaul.source.login import Login
from keyhaul.source.refs import Refs
from keyhaul.source.url import GitUrl


@dataclass(repr=False)
class Repository:
    url: GitUrl
    """As the operator gave it. For a clone, that of its `origin`, or else its own path."""
    clone: Clone | None = None
    ref: str | None = None
    """The full name of the branch or tag being synced, or HEAD for the default branch.

    A folder and a pinned commit have none. They stand for the branch that the cluster tracks.
    """
    likely_branches: tuple[str, ...] = ()
    """Full names that a folder or a pinned commit may stand for, such as the branch that is checked out."""
    is_checkout: bool = False
    """What is read is the clone's work tree, or its HEAD."""
    outdated_branch: str | None = None
    """The branch that the cluster recorded, once a render has found that it no longer counts."""
    login: Login | None = None
    verify: Callable[[Mirror, str], None] | None = None
    """Raises for a commit that is not to be trusted."""
    vouched: frozenset[str] = frozenset()
    """The GitRepositories whose spec.verify, as the cluster remembers it, this revision has met."""
    live_shape: str | None = None
    """As JSON, what the cluster's own GitRepository for it leaves out or adds. None until that is known."""
    is_shape_fresh: bool = False
    """The cluster was asked just now, and had no such object."""
    watched: set[str] = field(default_factory=set)
    """The other refs that renders have read. A name that ends in a slash stands for all below it."""
    listings: dict[str, Refs] = field(default_factory=dict)
    """By URL. A server is asked once, so that every render of the snapshot sees the same revisions."""

    def refs_at(self, url: GitUrl, seconds: float) -> Refs:
        """`url` is its own, or that of one of the clone's remotes."""
        if str(url) not in self.listings:
            self.listings.setdefault(str(url), Mirror(url, seconds=seconds, login=self.login).refs())
        return self.listings[str(url)]

    @property
    def watched_state(self) -> object:
        """Differs between two fetches if a ref has moved that a render depends on."""
        refs, watched = self.listings.get(str(self.url)), self.watched.copy()
        if refs is None or not watched:
            return None
        folders = tuple(name for name in watched if name.endswith("/"))
        ids = {name: found for name, found in refs.ids.items() if name in watched or name.startswith(folders)}
        return refs.default, ids
