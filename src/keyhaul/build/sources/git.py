"""The root of a Git repository that a render names by URL."""

from collections.abc import Callable
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.build.problems import MissingObjectError, OfflineError
from keyhaul.build.sources.local import local_by_url
from keyhaul.build.sources.revision import Revision
from keyhaul.build.sources.synced import UNREACHABLE, SyncedRepository
from keyhaul.errors import InputError, KeyhaulError, SourceError
from keyhaul.secrets.files import Files
from keyhaul.source.login import Login
from keyhaul.source.refs import HEAD, is_full_commit
from keyhaul.source.url import GitUrl


def root_at_hand(context: Context, url: str, revision: Revision) -> Place | None:
    """The revision being synced, or a local folder. Neither needs a credential."""
    address, local = GitUrl(url), local_by_url(context, url)
    if local and context.synced.snapshot.origin.prefix:
        return local
    synced = SyncedRepository.at(context, address)
    if synced and synced.is_being_synced(revision, has_stand_in=local is not None):
        return synced_root(context, str(address))
    return local


def synced_root(context: Context, name: str) -> Place:
    if prefix := context.synced.snapshot.origin.prefix:
        raise InputError(
            f"paths in {name} start at the root of the repository, and SOURCE is its folder {prefix}",
            hint=f"give the root as SOURCE with --path {prefix}, or as --source {name}=DIR",
        )
    return Place(context.synced, "")


def fetched_root(
    context: Context,
    url: str,
    revision: Revision,
    login: Callable[[], Login] = Login,
    *,
    submodules: bool = True,
) -> Place:
    """`login` gives the source's own credentials. It is called only if they are needed."""

    def as_named() -> Files:
        context.require_repository(address)
        credentials, name = login(), revision.name
        if revision.versions:
            name = revision.newest_tag(address, context.tags(url, credentials))
        return context.repository(url, None if name == HEAD else name, credentials, submodules=submodules)

    address = GitUrl(url)
    synced = SyncedRepository.at(context, address)
    files = _other_revision(context, synced, revision, as_named, submodules) if synced else as_named()
    return Place(files, "", str(address))


def _other_revision(
    context: Context,
    synced: SyncedRepository,
    revision: Revision,
    as_named: Callable[[], Files],
    submodules: bool,
) -> Files:
    """Whoever has a clone may lack the right to fetch, as in CI. Then there are two more ways."""
    if is_full_commit(revision.name):
        with suppress(*UNREACHABLE):  # a partial clone may lack the commit's files
            if files := synced.from_clone(revision, submodules=submodules):
                return files
    failure: KeyhaulError
    try:
        refs = synced.refs()
    except OfflineError as error:
        if files := synced.from_clone(revision, submodules=submodules):
            return files
        raise OfflineError(error.message, hint="go online, or give a folder with --source URL=DIR") from None
    except UNREACHABLE as error:
        if synced.clone is None:
            raise
        failure = error
    else:
        return synced.from_server(revision, refs, submodules=submodules)
    try:
        return synced.verified(as_named())
    except MissingObjectError:
        pass
    except UNREACHABLE as error:
        failure = error
    if not context.settings.for_cluster and (files := synced.from_clone(revision, submodules=submodules)):
        context.warnings.append(SourceError(f"{failure.message}, so the clone's own copy is read"))
        return files
    raise failure


def remote_base_root(context: Context, url: str, revision: Revision) -> Place:
    """For kustomize. It is read with the keys of the unit that is being built."""
    address, snapshot = GitUrl(url), context.synced.snapshot
    if local := local_by_url(context, url):
        return local
    synced = SyncedRepository.at(context, address)
    if synced and not snapshot.origin.prefix and synced.is_being_synced(revision):
        name = "" if context.files.snapshot is snapshot else str(address)
        return Place(context.files_of(snapshot, context.files.opener), "", name)
    return fetched_root(context, url, revision)
