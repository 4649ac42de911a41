"""The synced repository, when something in it names it by URL.

A ref reads the revision being synced only if it is the ref being synced. A folder and a pinned commit have
no ref of their own, and stand for the branch that the cluster tracks. But a sync does not take the checkout
of one of the server's branches for another. Any other ref is fetched, in the way that the operator reaches
the repository.
"""

import re
from contextlib import suppress
from functools import partial

from keyhaul.build.context import Context
from keyhaul.errors import SourceError, UnavailableError
from keyhaul.source.clone import ORIGIN, Clone
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.history import contains
from keyhaul.source.refs import (
    BRANCHES,
    COMMIT,
    HEAD,
    TAGS,
    USUAL_DEFAULTS,
    Refs,
    is_full_commit,
    is_short_name,
)
from keyhaul.source.repository import Repository
from keyhaul.source.revision import WantedRevision
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.url import GitUrl

UNREACHABLE = (SourceError, UnavailableError)


class SyncedRepository:
    def __init__(self, context: Context, repository: Repository, remote: str = ORIGIN) -> None:
        self._context, self._repository, self._remote = context, repository, remote
        self.clone = repository.clone
        self._url = (self.clone and self.clone.url(remote)) or repository.url

    @classmethod
    def at(cls, context: Context, url: GitUrl) -> "SyncedRepository | None":
        """A preview of a fork may stand for the repository that it was forked from. A sync may not."""
        if (repository := context.synced.snapshot.repository) is None:
            return None
        if url.comparable == repository.url.comparable:
            return cls(context, repository)
        remote = repository.clone and repository.clone.remote_for(url)
        if remote == ORIGIN or (remote and not context.settings.for_cluster):
            return cls(context, repository, remote)
        return None

    def is_being_synced(self, revision: WantedRevision, *, has_stand_in: bool = False) -> bool:
        """`has_stand_in` says that a local folder is read otherwise, and not the server."""
        name = revision.name
        if revision.versions:
            if not self._is_name_of_ref(revision):
                return False
            name = revision.versions
        if COMMIT.fullmatch(name) and (self._context.synced.snapshot.origin.revision or "").startswith(name):
            return True
        if is_full_commit(name):
            return False
        if revision.is_implied and not self._exists(name):
            return True  # no ref is named, and the default one does not exist
        synced = self._context.synced_refs.get(self._context.settings.tracked_branch, self._synced_ref)
        if is_short_name(name):
            name = self._full_name(name, synced)
        if self._is_own_branch(name) and (synced == HEAD or not self._stands_for(synced)):
            return True
        if not self._is_same(name, synced):
            return False
        if self._stands_for(synced):
            return True
        warning = SourceError(
            f"this checkout is of another branch, so {name.removeprefix(BRANCHES)} is read from the server",
            hint="to give the checkout's files to the units that name it, pass --source URL=DIR",
        )
        if not has_stand_in and all(each.message != warning.message for each in self._context.warnings):
            self._context.warnings.append(warning)
        return False

    def _is_name_of_ref(self, revision: WantedRevision) -> bool:
        """To Argo CD, 1.x is a branch only while no tag is in that range."""
        if not revision.as_argo or not re.fullmatch(r"[\w.+,-]+", revision.versions):
            return False
        self._repository.watched.add(TAGS)
        refs = self._refs_if_reachable() or self._known_refs()
        return revision.newest_tag(refs.tags) is None

    def _is_same(self, name: str, synced: str) -> bool:
        if name == synced or HEAD not in (name, synced):
            return name == synced
        other = synced if name == HEAD else name
        return other.startswith(BRANCHES) and other == self._default(other)

    @property
    def _checkout(self) -> Clone | None:
        """The clone, if a sync writes what is checked out in it and it has a server."""
        is_written = self._context.settings.for_sync and self._repository.is_checkout
        return self.clone if is_written and not self._is_only_a_clone else None

    def _is_own_branch(self, name: str) -> bool:
        clone = self._checkout
        return clone is not None and name == clone.checked_out and name in clone.fetched_branches

    def _stands_for(self, tracked: str) -> bool:
        """False if the checkout is known to be of something else that the server has."""
        if (clone := self._checkout) is None:
            return True
        return self._context.stands_for.get(tracked, lambda: self._is_checkout_of(clone, tracked))

    def _is_checkout_of(self, clone: Clone, tracked: str) -> bool:
        if clone.branch:
            # A branch that is not pushed is work on the tracked one. So is any, if the cluster names its own.
            if tracked != HEAD or not clone.was_pushed(clone.branch):
                return True
        elif not (clone.fetched_branches or clone.is_shallow or self._refs_if_reachable()):
            return True
        if (base := clone.fetched_base) is None:
            return True
        tracked = self._default() if tracked == HEAD else tracked
        tips = clone.fetched_branches
        if tracked == clone.branch or tips.get(tracked) == base:
            return True
        if clone.branch or base in tips.values():
            return False
        if tracked in tips and clone.contains(tips[tracked], base):
            return True
        if listed := self._refs_if_reachable():
            if tracked not in listed.ids or listed.ids[tracked] == base:
                return True
            if any(tip == base for name, tip in listed.ids.items() if name.startswith(BRANCHES)):
                return False
            mirror = Mirror(self._url, seconds=self._context.settings.fetch_seconds, listed=listed)
            return contains(mirror, mirror.fetch(tracked), base)
        return not any(clone.contains(tip, base) for tip in tips.values())

    def _exists(self, ref: str) -> bool:
        if ref in self._known_refs().ids:
            return True
        listed = self._refs_if_reachable() if self._context.settings.for_cluster else None
        return listed is not None and ref in listed.ids

    def _synced_ref(self) -> str:
        settings = self._context.settings
        if self._repository.ref:
            return self._repository.ref
        declared = HEAD if settings.tracked_branch is None else settings.tracked_branch
        if settings.recorded_branch and (recorded := settings.recorded_branch(self._repository.url.identity)):
            if not (self._is_deleted(recorded) or self._is_back_on(declared, recorded)):
                return recorded
            self._repository.outdated_branch = recorded
        return declared

    def _is_deleted(self, branch: str) -> bool:
        clone = self.clone
        if clone and branch in clone.refs().ids and not clone.was_pushed(branch):
            return False
        if listed := self._refs_if_reachable():
            return branch not in listed.ids
        return clone is not None and not clone.may_lack_refs and branch not in clone.known_refs.ids

    def _is_back_on(self, declared: str, recorded: str) -> bool:
        """Whether the checkout is of the branch that the cluster would track, had it recorded none."""
        clone = self.clone if self._context.settings.for_sync and self._repository.is_checkout else None
        if clone is None or clone.checked_out in (None, recorded):
            return False
        if declared == HEAD:
            return clone.checked_out == self._known_default()
        return clone.checked_out == declared

    def _full_name(self, name: str, synced: str) -> str:
        """The name itself if it is neither a branch nor a tag, as far as can be told."""
        known, branch = self._known_refs().full_name(name), BRANCHES + name
        is_likely = bool(known) or branch in USUAL_DEFAULTS
        # The server may have a tag or a branch of that name which the clone never fetched.
        if (not is_likely or self._doubts_clone) and (listed := self._refs_if_reachable()) is not None:
            if found := listed.full_name(name):
                return found
            if not is_likely:
                return name
        if is_likely:
            return known or branch
        # An Application that bootstraps the path may name a tag, so only a preview takes it for a branch.
        return branch if branch == synced and not self._context.settings.for_cluster else name

    @property
    def _doubts_clone(self) -> bool:
        """A preview in an ordinary clone needs no network."""
        if self.clone is None or self._is_only_a_clone:
            return False
        return self._context.settings.for_cluster or self.clone.may_lack_refs

    def _known_default(self) -> str | None:
        """Only `git clone` records the default branch, and the server may have changed it since."""
        listed = self._refs_if_reachable() if self._doubts_clone else None
        return listed.default if listed and listed.default in listed.ids else self._known_refs().default

    def _default(self, candidate: str = "") -> str:
        if default := self._known_default():
            return default
        has_server = self.clone is not None and not self._is_only_a_clone
        if has_server and self._context.settings.for_sync:
            try:
                self.refs()  # a server that answers, and has no default, leaves only the names to go by
            except UNREACHABLE as error:
                raise SourceError(
                    f"cannot tell the default branch of {self._url}: the clone has no origin/HEAD",
                    details=[error.message, *error.details],
                    hint="let keyhaul reach the server, or run `git remote set-head origin BRANCH`",
                ) from None
        usual = [each for each in USUAL_DEFAULTS if each in self._known_refs().ids]
        if len(usual) == 1:
            return usual[0]
        if not usual and candidate in USUAL_DEFAULTS:
            return candidate
        listed = self._refs_if_reachable() if has_server else None
        return (
            listed.default
            if listed and listed.default and listed.default in listed.ids
            else USUAL_DEFAULTS[0]
        )

    @property
    def _is_only_a_clone(self) -> bool:
        """With no remote, it is its own server."""
        return self.clone is not None and self.clone.url(self._remote) is None

    def _known_refs(self) -> Refs:
        if self.clone:
            return self.clone.known_refs
        is_plain_folder = self._context.synced.snapshot.origin.revision is None
        return Refs({}) if is_plain_folder else self.refs()

    def _refs_if_reachable(self) -> Refs | None:
        if self.clone is None:
            return self.refs()
        with suppress(*UNREACHABLE):
            return self.refs()
        return None

    def refs(self) -> Refs:
        """As its server has them. --offline never keeps a SOURCE that is a URL from being fetched."""
        context, url = self._context, self._url
        if self.clone and url.scheme != "file":
            context.require_network(f"another revision of {url}")
        return context.listed.get(
            str(url), lambda: self._repository.refs_at(url, context.settings.fetch_seconds)
        )

    def from_server(self, revision: WantedRevision, refs: Refs, *, submodules: bool) -> Snapshot:
        name, watched = revision.name, self._repository.watched
        if revision.versions:
            watched.update((TAGS, BRANCHES + revision.versions))
            name = revision.ref_in_range(self._url, refs)
        elif is_short_name(name):
            watched.update((BRANCHES + name, TAGS + name))
        elif name == HEAD:
            name = refs.default or HEAD
        watched.add(name)
        return self._commit(self._url, name, refs, submodules)

    def from_clone(self, revision: WantedRevision, *, submodules: bool) -> Snapshot | None:
        """None if the clone lacks it. Its copy of a branch may be old, so that is only for previews."""
        if (clone := self.clone) is None:
            return None
        name = revision.name
        if is_full_commit(name):
            commit = clone.commit(name)
        elif self._context.settings.for_cluster and not self._names_tag(revision):
            commit = None
        else:
            commit = self._as_last_fetched(revision)
        return self._commit(GitUrl(str(clone.top)), commit, None, submodules) if commit else None

    def at_ref(self, ref: str) -> Snapshot:
        """A commit, a branch or a tag, with any ~ or ^ after it. HEAD is the revision being synced."""
        name, steps = re.split(r"(?=[~^]|\Z)", ref, maxsplit=1)
        if name == HEAD:
            name = self._context.synced.snapshot.origin.revision or name
        if self.clone and (commit := self.clone.commit(name + steps)):
            with suppress(*UNREACHABLE):  # a partial clone may lack the commit's files
                return self._commit(GitUrl(str(self.clone.top)), commit, None, True)
        if self.clone and name == HEAD:
            name = self.clone.commit(HEAD) or name
        if steps:
            seconds = self._context.settings.fetch_seconds
            mirror = Mirror(self._url, seconds=seconds, login=self._repository.login)
            found = mirror.git("rev-parse", "--quiet", "--verify", f"{mirror.fetch(name)}{steps}^{{commit}}")
            if found.status != 0:
                raise SourceError(f"{ref!r} names no commit in {self._url}")
            name = found.stdout.decode().strip()
        return self._commit(self._url, name, None, True)

    def _names_tag(self, revision: WantedRevision) -> bool:
        full_name = self._known_refs().full_name(revision.name) or revision.name
        return full_name.startswith(TAGS) and not revision.versions

    def _as_last_fetched(self, revision: WantedRevision) -> str | None:
        assert self.clone
        known, name = self.clone.known_refs, revision.name
        refs = Refs({**known.ids, **self.clone.refs(self._remote).ids}, known.default)
        if revision.versions:
            with suppress(SourceError):
                return self.clone.commit(refs.ids[revision.ref_in_range(self._url, refs)])
            return None
        if name == HEAD:
            name = refs.default or ""
        elif is_short_name(name):
            name = refs.full_name(name) or name
        if name in refs.ids:
            return self.clone.commit(refs.ids[name])
        return self.clone.commit(name) if COMMIT.fullmatch(name) else None

    def _commit(self, url: GitUrl, name: str, refs: Refs | None, submodules: bool) -> Snapshot:
        def fetch() -> CommitSnapshot:
            return CommitSnapshot(
                url,
                name,
                seconds=self._context.settings.fetch_seconds,
                upstream=self._url,
                listed=refs,
                tips_only=refs is None and bool(self.clone and self.clone.is_partial),
                login=self._repository.login,
                submodules=submodules,
                is_kept=True,
            )

        def kept() -> CommitSnapshot:
            """A later render takes the same, for as long as the server lists the same for the name."""
            commit = name if is_full_commit(name) else refs and refs.ids.get(name)
            memo = self._context.synced.opener.memo
            return memo.get((*key, commit, self._repository.login), fetch) if commit else fetch()

        key = "synced", str(url), name, submodules
        return self.verified(self._context.once(key, kept))

    def verified(self, snapshot: Snapshot) -> Snapshot:
        """Where commits must be signed, naming another ref is no way around that."""
        verify = self._repository.verify
        if verify and isinstance(snapshot, CommitSnapshot) and snapshot.origin.revision:
            self._context.verified.get(snapshot, partial(verify, snapshot.mirror, snapshot.origin.revision))
        return snapshot
