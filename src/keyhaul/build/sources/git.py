"""The root of a Git repository that a render names by URL."""

import copy
from collections.abc import Callable
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.build.locks import key_of_revision
from keyhaul.build.place import Place
from keyhaul.build.problems import MissingObjectError, OfflineError
from keyhaul.build.sources.local import local_by_url
from keyhaul.build.sources.signed import vet_stand_in
from keyhaul.build.sources.synced import UNREACHABLE, SyncedRepository
from keyhaul.errors import InputError, KeyhaulError, SourceError
from keyhaul.secrets.files import Files
from keyhaul.source.login import Login
from keyhaul.source.refs import is_full_commit
from keyhaul.source.remote import RemoteRepository, Use
from keyhaul.source.revision import WantedRevision
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.url import GitUrl


class _UnlistedError(SourceError):
    """The server of a clone does not list its refs."""

    reason: KeyhaulError


def root_at_hand(context: Context, url: str, revision: WantedRevision) -> Place | None:
    """The revision being synced, or a local folder. Neither needs a credential."""
    address, local = GitUrl(url), _stand_in(context, url)
    if local and context.ask(_prefix):
        return local
    if context.ask(_is_being_synced, url, revision, local is not None):
        return synced_root(context, str(address))
    return local


def synced_root(context: Context, name: str) -> Place:
    if prefix := context.ask(_prefix):
        raise InputError(
            f"paths in {name} start at the root of the repository, and SOURCE is its folder {prefix}",
            hint=f"give the root as SOURCE with --path {prefix}, or as --source {name}=DIR",
        )
    return Place(context.synced, "")


def is_synced_repository(context: Context, url: str) -> bool:
    return context.ask(_is_synced_repository, url)


def fetched_root(
    context: Context,
    url: str,
    revision: WantedRevision,
    login: Callable[[], Login] = Login,
    *,
    submodules: bool = True,
    use: Use | None = None,
) -> Place:
    """`login` gives the source's own credentials. It is called only if they are needed."""

    def as_named() -> Files:
        context.require_repository(address)
        remote = RemoteRepository(url, revision, login(), submodules, context.ask(_server))
        return context.fetch_files(remote, use or Use(str(address)))

    address = GitUrl(url)
    if not is_synced_repository(context, url):
        return Place(as_named(), "", str(address))
    wanted = context.moment.revision(url, revision) if context.moment else revision
    try:
        files = context.open(_other_revision, url, wanted, submodules)
        context.note_taken(key_of_revision(url, revision), None, (_other_revision, (url, wanted, submodules)))
    except _UnlistedError as error:
        files = _without_listing(context, url, wanted, as_named, submodules, copy.copy(error.reason))
    return Place(files, "", str(address))


def remote_base_root(context: Context, url: str, revision: WantedRevision) -> Place:
    """For kustomize. It is read with the keys of the unit that is being built."""
    address, snapshot = GitUrl(url), context.synced.snapshot
    if local := _stand_in(context, url):
        return local
    if not context.ask(_prefix) and context.ask(_is_being_synced, url, revision, False):
        name = "" if context.files.snapshot is snapshot else str(address)
        return Place(context.files_of(snapshot, context.files.opener), "", name)
    return fetched_root(context, url, revision)


def is_being_synced(context: Context, url: str, revision: WantedRevision) -> bool:
    return context.ask(_is_being_synced, url, revision, local_by_url(context, url) is not None)


def _stand_in(context: Context, url: str) -> Place | None:
    if (local := local_by_url(context, url)) and is_synced_repository(context, url):
        vet_stand_in(context, local)
    return local


def _prefix(context: Context) -> str:
    return context.synced.snapshot.origin.prefix


def _server(context: Context) -> str:
    return context.synced.snapshot.origin.server


def _is_synced_repository(context: Context, url: str) -> bool:
    return SyncedRepository.at(context, GitUrl(url)) is not None


def _is_being_synced(context: Context, url: str, revision: WantedRevision, has_stand_in: bool) -> bool:
    synced = SyncedRepository.at(context, GitUrl(url))
    return synced is not None and synced.is_being_synced(revision, has_stand_in=has_stand_in)


def _synced_at(context: Context, url: str) -> SyncedRepository:
    if (synced := SyncedRepository.at(context.root, GitUrl(url))) is None:
        raise SourceError(f"{GitUrl(url)} is no longer the repository that is synced")
    return synced


def _other_revision(context: Context, url: str, revision: WantedRevision, submodules: bool) -> Snapshot:
    synced = _synced_at(context, url)
    if is_full_commit(revision.name):
        with suppress(*UNREACHABLE):  # a partial clone may lack the commit's files
            if snapshot := synced.from_clone(revision, submodules=submodules):
                return snapshot
    try:
        refs = synced.refs()
    except OfflineError as error:
        if snapshot := synced.from_clone(revision, submodules=submodules):
            return snapshot
        raise OfflineError(error.message, hint="go online, or give a folder with --source URL=DIR") from None
    except UNREACHABLE as error:
        if synced.clone is None:
            raise
        unlisted = _UnlistedError(error.message)
        unlisted.reason = error
        raise unlisted from None
    return synced.from_server(revision, refs, submodules=submodules)


def _without_listing(
    context: Context,
    url: str,
    revision: WantedRevision,
    as_named: Callable[[], Files],
    submodules: bool,
    failure: KeyhaulError,
) -> Files:
    """Whoever has a clone may lack the right to fetch, as in CI. Then there are two more ways."""
    context.note_unknown_input()  # which signers are trusted
    synced = _synced_at(context, url)
    try:
        files = as_named()
        synced.verified(files.snapshot.holder("")[0])
    except MissingObjectError:
        pass
    except UNREACHABLE as error:
        failure = error
    else:
        return files
    if not context.settings.for_cluster and (own := synced.from_clone(revision, submodules=submodules)):
        context.warnings.append(SourceError(f"{failure.message}, so the clone's own copy is read"))
        return context.open(_given, own)
    raise failure


def _given(_: Context, snapshot: Snapshot) -> Snapshot:
    return snapshot
