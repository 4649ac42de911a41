"""The root of a Git repository that a render names by URL."""

from keyhaul.errors import InputError, SourceError
from keyhaul.render.charts.versions import best_match, is_exact
from keyhaul.render.context import Context
from keyhaul.render.place import Place
from keyhaul.render.sources.local import local_by_url
from keyhaul.source.login import Login
from keyhaul.source.url import GitUrl


def root_at_hand(context: Context, url: str) -> Place | None:
    """The revision being synced, or a local folder. Neither needs a ref or a credential."""
    address, origin = GitUrl(url), context.synced.snapshot.origin
    local = local_by_url(context, url)
    if address.comparable in origin.aliases and not (local and origin.prefix):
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
    context: Context, url: str, ref: str | None, login: Login, *, submodules: bool = True
) -> Place:
    return Place(context.repository(url, ref, login, submodules=submodules), "", str(GitUrl(url)))


def newest_tag(context: Context, url: str, versions: str, login: Login) -> str:
    """As in Flux, only a tag with three numbers is a version."""
    if (tag := best_match(filter(is_exact, context.tags(url, login)), versions)) is None:
        raise SourceError(f"no tag of {GitUrl(url)} matches {versions}")
    return f"refs/tags/{tag}"


def may_be_other_revision(context: Context, ref: str) -> bool:
    """Whether a ref that is given for the synced repository may mean something else than what is synced."""
    origin = context.synced.snapshot.origin
    same = ("", "HEAD", "main", "master", _short(origin.ref or ""))
    return _short(ref) not in same and not (origin.revision or "").startswith(ref)


def _short(ref: str) -> str:
    return ref.removeprefix("refs/heads/").removeprefix("refs/tags/")
