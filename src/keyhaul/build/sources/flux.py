"""The files behind a Flux source object."""

import itertools
import json
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace

from keyhaul import limits
from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.redaction import redacting
from keyhaul.build.sources.filtered import sparse, without_ignored
from keyhaul.build.sources.git import fetched_root, is_synced_repository, root_at_hand, synced_root
from keyhaul.build.sources.local import local_by_name, local_by_url
from keyhaul.build.sources.opened import FluxSource
from keyhaul.build.sources.own_artifact import (
    MAKES_THE_SYNCED,
    OCI_BOOTSTRAP,
    is_left_by_installer,
    made_source,
    names_synced_artifact,
)
from keyhaul.build.sources.signed import vet_stand_in
from keyhaul.build.sources.spec import Include, SourceObject
from keyhaul.build.sources.verify import leave_to_the_tree, verify_repository
from keyhaul.errors import InputError, KeyhaulError, LimitError, NotFollowedError
from keyhaul.model import NOTHING_SECRET, Manifest, ObjectId
from keyhaul.source.login import Login
from keyhaul.source.remote import Use
from keyhaul.source.signatures.commits import SignatureError
from keyhaul.source.snapshot import Kind

__all__ = ["BOOTSTRAP", "FluxSource", "open_source", "source_root"]

BOOTSTRAP = ("GitRepository", "flux-system", "flux-system")
_KINDS = ("GitRepository", "OCIRepository", "Bucket", "ExternalArtifact")

OpenChart = Callable[[ObjectId], FluxSource]


def open_source(
    context: Context,
    lookup: Lookup,
    source_id: ObjectId,
    chart: Use | None = None,
    open_chart: OpenChart | None = None,
) -> FluxSource:
    """`chart` says how often a chart that is in it wants it polled. A chart is read as a whole, so its
    root lacks what is ignored. `open_chart` is for a HelmChart that an ArtifactGenerator names.
    """
    source = _open(context, lookup, (source_id,), itertools.count(), chart, open_chart)
    if chart is None:
        return source
    return replace(source, root=without_ignored(context, source.root, source.ignore), ignore=None)


def _open(
    context: Context,
    lookup: Lookup,
    chain: tuple[ObjectId, ...],
    count: Iterator[int],
    chart: Use | None = None,
    open_chart: OpenChart | None = None,
) -> FluxSource:
    """Opens the last source of `chain`. Each of the others includes the next."""
    source_id = chain[-1]
    _check_chain(chain, count)
    if source_id.kind == "HelmChart" and open_chart:
        return open_chart(source_id)
    if source_id.kind not in _KINDS:
        raise NotFollowedError(f"a source of the kind {source_id.kind or '(none)'} is not supported")
    root = _root_by_name(context, source_id)
    if source_id.kind == "ExternalArtifact":
        from keyhaul.build.sources.external import open_external

        def opener(named: ObjectId) -> FluxSource:
            return _open(context, lookup, (*chain, named), count, chart, open_chart)

        return FluxSource(root, None, []) if root else open_external(context, lookup, source_id, opener)
    written = lookup.rendered.get(source_id)
    if not written and lookup.is_complete:  # a release's lookup has only what files declare
        written = context.ask(made_source, source_id)
    if written and written.unsent == MAKES_THE_SYNCED:  # the tree answers for its verify
        return _as_synced(context, lookup, written, root)
    if source_id == OCI_BOOTSTRAP and not (written or root) and _is_presumed_synced(context, lookup):
        return FluxSource(Place(context.synced, ""), None, [])
    return _open_declared(context, lookup, chain, count, chart, root, written)


def _check_chain(chain: tuple[ObjectId, ...], count: Iterator[int]) -> None:
    if chain[-1] in chain[:-1]:
        what = "GitRepositories" if chain[-1].kind == "GitRepository" else "artifacts"
        raise InputError(f"{what} include each other: {' -> '.join(each.name for each in chain)}")
    if next(count) > limits.INCLUDES:
        raise LimitError(
            f"{chain[0]} includes more than {limits.INCLUDES} repositories, with those that they include"
        )


def _open_declared(
    context: Context,
    lookup: Lookup,
    chain: tuple[ObjectId, ...],
    count: Iterator[int],
    chart: Use | None,
    root: Place | None,
    written: Manifest | None,
) -> FluxSource:
    """From its object, in the tree or in the cluster. `root` stands in for its files."""
    source_id = chain[-1]
    if root and root.files is context.synced and source_id not in lookup.rendered:
        if source_id.kind == "GitRepository":
            leave_to_the_tree(context, source_id)  # a later unit may declare it, or the cluster may have it
        if source_id[1:] == BOOTSTRAP and not written and not _is_searching(context, lookup):
            written = _live_bootstrap(context, source_id)
        if not written and (source_id.kind == "GitRepository" or _is_searching(context, lookup)):
            return FluxSource(root, None, [])
    if (body := written.body if written else lookup.find(source_id)) is None:
        if root:
            return FluxSource(root, None, [])
        raise lookup.missing(source_id)
    if source_id.kind == "Bucket":
        from keyhaul.build.sources.bucket import open_bucket

        with redacting(written, context.files.redactor):
            return open_bucket(context, lookup, source_id, body, chart, root)
    try:
        source = SourceObject.read(body, source_id.namespace).for_chart(chart)
    except KeyhaulError as error:
        raise error.at(None, subject=str(source_id)) from None
    told = len(context.warnings)
    root = _in_place_of(context, lookup, source, root) if root else source_root(context, lookup, source)
    _place_warnings(context.warnings[told:], lookup.rendered.get(source_id))
    not_honoured, suspended_include = source.not_honoured, None
    for include in source.spec.include:
        included = _open(context, lookup, (*chain, source_id._replace(name=include.repository.name)), count)
        root = _combined(context, root, without_ignored(context, included.root, included.ignore), include)
        not_honoured += included.not_honoured
        suspended_include = suspended_include or included.suspended or included.suspended_include
    suspended = source_id if source.use.is_suspended else None
    return FluxSource(root, source.spec.ignore, not_honoured, suspended, suspended_include)


def _live_bootstrap(context: Context, source_id: ObjectId) -> Manifest | None:
    if not (shape := context.ask(_live_shape)):
        return None
    body = {
        "apiVersion": f"{source_id.group}/v1",
        "kind": source_id.kind,
        "metadata": {"name": source_id.name},
    }
    return Manifest(body | {"spec": json.loads(shape)}, "", None, NOTHING_SECRET)


def _live_shape(context: Context) -> str | None:
    repository = context.synced.snapshot.repository
    return repository.live_shape if repository else None


def _as_synced(context: Context, lookup: Lookup, made: Manifest, root: Place | None) -> FluxSource:
    """`root` is a folder that stands in for it."""
    is_git, spec = made.id.kind == "GitRepository", made.body["spec"]
    source = SourceObject.read(
        {**made.body, "spec": {**spec, "url": str(spec.get("url"))}}, made.id.namespace
    )
    if root is None:
        root = synced_root(context, str(made.id)) if is_git else Place(context.synced, "")
    elif is_git:
        vet_stand_in(context, root)
    elif root.files is not context.synced:
        _note_artifact(context, lookup, source)
    folders = source.spec.sparse_checkout
    return FluxSource(sparse(context, root, folders) if folders else root, source.spec.ignore, [])


def _is_presumed_synced(context: Context, lookup: Lookup) -> bool:
    """The FluxInstance that makes OCIRepository/flux-system/flux-system may lie in a unit that reads it."""
    if _is_searching(context, lookup) or (live := lookup.find(OCI_BOOTSTRAP)) is None:
        return True
    if not is_left_by_installer(context, lookup, OCI_BOOTSTRAP, live):
        return False
    _require_signed_artifact(context, lookup, SourceObject.read(live, OCI_BOOTSTRAP.namespace))
    return True


def _require_signed_artifact(context: Context, lookup: Lookup, source: SourceObject) -> None:
    if source.spec.verify and not _is_searching(context, lookup):
        from keyhaul.build.sources.signers import require_of_synced

        require_of_synced(context, lookup, source)


def _root_by_name(context: Context, source_id: ObjectId) -> Place | None:
    root = local_by_name(context, source_id)
    if source_id[1:] == BOOTSTRAP:
        root = root or synced_root(context, "flux-system/flux-system")
        vet_stand_in(context, root)
    return root


def _in_place_of(context: Context, lookup: Lookup, source: SourceObject, root: Place) -> Place:
    if source.kind != "GitRepository":
        _note_artifact(context, lookup, source)
        return root
    if root.files is not context.synced and is_synced_repository(context, source.spec.url):
        vet_stand_in(context, root)
    return _as_checked_out(context, lookup, source, root)


def _note_artifact(context: Context, lookup: Lookup, source: SourceObject) -> None:
    if source.spec.verify and not _is_searching(context, lookup):
        from keyhaul.build.sources.signers import note_stand_in

        note_stand_in(context, source)


def _is_searching(context: Context, lookup: Lookup) -> bool:
    """The search for a bootstrap builds no unit, and asks only whether this is the synced repository."""
    return not lookup.is_complete and context.settings.accounts is tuple


def _place_warnings(warnings: list[KeyhaulError], written: Manifest | None) -> None:
    """Those about a signature, at the source that requires it."""
    for each in warnings:
        if written and isinstance(each, SignatureError) and not each.file:
            each.file, each.line = written.file, written.line


def source_root(context: Context, lookup: Lookup, source: SourceObject) -> Place:
    written = lookup.rendered.get(source.id)
    with redacting(written, context.files.redactor):
        if source.kind == "GitRepository":
            root = _repository_root(context, lookup, source)
        elif local := local_by_url(context, source.spec.url):
            _note_artifact(context, lookup, source)
            root = local
        elif names_synced_artifact(context, source):
            _require_signed_artifact(context, lookup, source)
            root = Place(context.synced, "")
        else:
            from keyhaul.build.sources.oci import artifact_root

            with source.fetching():
                root = artifact_root(context, lookup, source)
        if root.remote and written and written.mask.hides(("spec", "url")):
            root = replace(root, remote=str(source.id))  # it goes into the names of files
        return _as_checked_out(context, lookup, source, root) if source.kind == "GitRepository" else root


def _as_checked_out(context: Context, lookup: Lookup, source: SourceObject, root: Place) -> Place:
    if source.spec.verify:
        verify_repository(context, lookup, source, root)
    if source.spec.sparse_checkout and not _is_searching(context, lookup):
        return sparse(context, root, source.spec.sparse_checkout)
    return root


def _repository_root(context: Context, lookup: Lookup, source: SourceObject) -> Place:
    spec, revision = source.spec, source.spec.ref.revision
    if root := root_at_hand(context, spec.url, revision):
        return root

    def login() -> Login:
        from keyhaul.build.sources.logins import git_login

        return git_login(lookup, source)

    with source.fetching():
        return fetched_root(
            context, spec.url, revision, login, submodules=spec.recurse_submodules, use=source.use
        )


def _combined(context: Context, root: Place, other: Place, include: Include) -> Place:
    name = include.repository.name
    part = other.follow(include.from_path.lstrip("/"))
    at = root.follow(posixpath.normpath(include.to_path or name).lstrip("/")).path
    if part.kind is None:
        raise InputError(f"the included GitRepository {name} has no {part.path}")
    if not at and part.kind is not Kind.FOLDER:
        raise InputError(f"the file included from the GitRepository {name} needs a toPath with a name")
    return Place(context.combined(root.files, at, other.files, part.path), "", root.remote)
