"""Keeps one inventory to one source. Another source would see everything in it as stale."""

import posixpath
from collections.abc import Iterable

from msgspec.structs import replace

from keyhaul.build.rendered import Rendered
from keyhaul.errors import OwnershipError, SourceError
from keyhaul.problems import storable
from keyhaul.programs.threads import in_thread
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.history import SyncedCommit, branch_ahead, is_behind, synced_commit
from keyhaul.source.refs import BRANCHES, HEAD
from keyhaul.state.inventory import Inventory
from keyhaul.state.owners import refuse_other_owner
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target


class StaleCloneError(SourceError):
    code = "stale-clone"


def claim_source(stored: Inventory | None, rendered: Rendered, settings: SyncSettings) -> Inventory:
    origin = rendered.origin
    repository = storable(origin.repository)
    from_root = (
        posixpath.normpath(posixpath.join(origin.prefix, unit.name)) for unit in rendered.units if not unit.id
    )
    paths = tuple(sorted(map(storable, from_root)))
    refuse_other_owner(stored, settings)
    if stored is None or (stored.spoke and not (settings.spoke or stored.entries)):  # a hub has left it
        return _with_revision(Inventory(repository=repository, paths=paths, spoke=settings.spoke), rendered)
    if (stored.repository, stored.paths) != (repository, paths) and not settings.adopt:
        raise OwnershipError(
            f"the sync {settings.name} belongs to another source",
            details=[
                f"it has\t{stored.repository}, path {', '.join(stored.paths)}",
                f"this is\t{repository}, path {', '.join(paths)}",
            ],
            hint="give this source its own --name, or pass --adopt to make it the old one's successor",
        )
    if stored.repository != repository:
        stored = replace(stored, branch="")
    return _with_revision(replace(stored, repository=repository, paths=paths, spoke=settings.spoke), rendered)


def _with_revision(inventory: Inventory, rendered: Rendered) -> Inventory:
    snapshot = rendered.context.synced.snapshot
    if ref := snapshot.repository and snapshot.repository.ref:
        inventory = replace(inventory, branch=storable(ref) if ref.startswith(BRANCHES) else "")
    elif snapshot.repository and snapshot.repository.outdated_branch == inventory.branch:
        inventory = replace(inventory, branch="")
    commit = synced_commit(snapshot)
    if commit and inventory.commit and commit.id == inventory.commit.id:
        # A shallow or detached checkout of the same commit knows less about it.
        is_pushed = commit.is_pushed or inventory.commit.is_pushed
        branch = commit.branch or inventory.commit.branch
        commit = replace(inventory.commit, branch=branch, is_pushed=is_pushed)
    return replace(inventory, commit=commit and replace(commit, branch=storable(commit.branch)))


async def stale_clone(
    stored: Inventory | None, rendered: Rendered, settings: SyncSettings
) -> StaleCloneError | None:
    """A clone that was not pulled would undo what others have synced, and prune what they added."""
    folder, how = rendered.context.synced.snapshot, rendered.context.settings
    if stored is None or not isinstance(folder, FolderSnapshot):
        return None
    last = stored.commit
    if last is None and stored.outcome and stored.outcome.revision:
        last = SyncedCommit(id=stored.outcome.revision)
    if last is None or stored.repository != storable(folder.origin.repository):
        return None
    is_outdated = folder.repository and folder.repository.outdated_branch == stored.branch
    tracked = (not is_outdated and stored.branch) or how.tracked_branch or HEAD
    if await in_thread(lambda: is_behind(folder, last, seconds=how.fetch_seconds, offline=how.offline)):
        error = StaleCloneError(
            f"this clone is behind {last.id[:12]}, the commit that {settings.name} last synced",
            hint="run `git pull`; to go back on purpose, name the revision with --ref",
        )
    elif branch := await in_thread(
        lambda: branch_ahead(folder, last, tracked, seconds=how.fetch_seconds, offline=how.offline)
    ):
        branch = branch.removeprefix(BRANCHES)
        error = StaleCloneError(
            f"this checkout lacks commits of {branch} that {settings.name} has synced, as of {last.id[:12]}",
            hint=f"fetch {branch}, and merge it or rebase onto it; to go back on purpose, pass --ref HEAD",
        )
    else:
        return None
    return error


def claim_namespace(inventory: Inventory, targets: Iterable[Target], settings: SyncSettings) -> Inventory:
    """Switching kubectl's namespace must not move objects, and prune them where they were."""
    default = next(
        (
            each.id.namespace
            for each in targets
            if each.id.namespace
            and not (each.manifest.id.namespace or each.policy.namespace or each.manifest.unsent)
        ),
        "",
    )
    if default and inventory.default_namespace not in ("", default) and not settings.adopt:
        raise OwnershipError(
            f"the sync {settings.name} puts objects that name no namespace into "
            f"{inventory.default_namespace}, but now they would go into {default}",
            hint=f"pass -n {inventory.default_namespace}, or --adopt to move them",
        )
    return replace(inventory, default_namespace=default or inventory.default_namespace)
