"""The files behind an ExternalArtifact: made as its ArtifactGenerator says, or else downloaded."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from keyhaul.build.context import Context
from keyhaul.build.lockdown import LockdownError
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.problems import MissingObjectError
from keyhaul.build.redaction import redacting
from keyhaul.build.schema import read_spec
from keyhaul.build.sources.assembled import AssembledSnapshot, Copy
from keyhaul.build.sources.filtered import without_ignored
from keyhaul.build.sources.generator import GeneratorSpec, Output, may_be_named
from keyhaul.build.sources.opened import FluxSource
from keyhaul.errors import InputError, KeyhaulError, SourceError
from keyhaul.model import Object, ObjectId, dig
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.archive import ArchiveSnapshot
from keyhaul.source.remote import Remote, Shared, Use, public_address
from keyhaul.source.snapshot import Origin, Snapshot

GENERATOR = ("source.extensions.fluxcd.io", "ArtifactGenerator")
_RECONCILE = "source.extensions.fluxcd.io/reconcile"

OpenSource = Callable[[ObjectId], FluxSource]


def open_external(context: Context, lookup: Lookup, artifact: ObjectId, opener: OpenSource) -> FluxSource:
    declared = {
        key: each.body for key, each in lookup.matching(GENERATOR[1]).items() if key.type == GENERATOR
    }
    if made := _generated(context, lookup, artifact, opener, declared):
        return made
    written = lookup.find(artifact)  # waits for the rest of the render
    # Only a cluster has a status.
    live = lookup.cluster(artifact) if lookup.cluster and artifact in lookup.rendered else written
    if lookup.cluster and dig(live, "spec", "sourceRef", "kind") == GENERATOR[1]:
        maker = ObjectId(*GENERATOR, artifact.namespace, str(dig(live, "spec", "sourceRef", "name")))
        if body := declared.get(maker) or lookup.cluster(maker):
            if made := _generated(context, lookup, artifact, opener, {maker: body}):
                return made
            raise InputError(
                f"{maker} no longer makes {artifact}", hint="add it there, or name another source"
            )
    if not lookup.cluster or not dig(live, "status", "artifact", "url"):
        reason = (
            "the cluster has no status.artifact for it" if lookup.cluster else "only a cluster can have it"
        )
        raise MissingObjectError(
            f"no ArtifactGenerator makes {artifact}, and {reason}",
            hint=f"declare its generator, or give a folder with --source {artifact}=DIR",
        )
    url, digest, revision = (
        str(dig(live, "status", "artifact", key) or "") for key in ("url", "digest", "revision")
    )
    context.require_network(f"the artifact of {artifact}")
    files = context.fetch_files(_Published(url, digest, revision), Use(str(artifact)))
    chart_revision = revision if ":" in revision else None
    return FluxSource(Place(files, "", str(artifact)), None, [], chart_revision=chart_revision)


def _generated(
    context: Context, lookup: Lookup, artifact: ObjectId, opener: OpenSource, bodies: dict[ObjectId, Object]
) -> FluxSource | None:
    found = []
    for generator_id, body in bodies.items():
        outputs = dig(body, "spec", "artifacts")
        names = [str(dig(each, "name")) for each in outputs] if isinstance(outputs, list) else []
        if generator_id.namespace == artifact.namespace and any(
            may_be_named(n, artifact.name) for n in names
        ):
            with redacting(lookup.rendered.get(generator_id), context.files.redactor):
                generator = _Generator(context, lookup, generator_id, body, opener)
                found += [(generator, each) for each in generator.outputs_named(artifact.name)]
    if len(found) > 1:
        makers = " and ".join(dict.fromkeys(str(generator.id) for generator, _ in found))
        raise InputError(f"{artifact} is made more than once, by {makers}", hint="give each its own name")
    if not found:
        return None
    generator, output = found[0]
    with redacting(lookup.rendered.get(generator.id), context.files.redactor):
        return generator.make(artifact, output)


class _Generator:
    def __init__(
        self, context: Context, lookup: Lookup, own_id: ObjectId, body: Object, opener: OpenSource
    ) -> None:
        self.id, self._context, self._opener = own_id, context, opener
        self._is_declared = own_id in lookup.rendered
        self._is_disabled = str(dig(body, "metadata", "annotations", _RECONCILE)).lower() == "disabled"
        self._opened: dict[str, FluxSource] = {}
        try:
            self._spec, self._unknown = read_spec(body.get("spec"), GeneratorSpec)
        except KeyhaulError as error:
            raise error.at(None, subject=str(own_id)) from None
        foreign = [each for each in self._spec.sources if each.namespace not in ("", own_id.namespace)]
        if foreign and context.settings.lockdown.no_cross_namespace_refs:
            raise LockdownError(
                f"{own_id} has a source in {foreign[0].namespace}, which --no-cross-namespace-refs forbids",
                hint=f"declare a source in {own_id.namespace}",
            )

    def outputs_named(self, name: str) -> list[Output]:
        alias = self._spec.path_pattern.partition("/")[0].removeprefix("@")
        return self._spec.outputs_named(name, self._source(alias).root.files if alias else None)

    def _source(self, alias: str) -> FluxSource:
        if alias not in self._opened:
            named = self._spec.source(alias)
            where = named.namespace or self.id.namespace
            source = self._opener(ObjectId("source.toolkit.fluxcd.io", named.kind, where, named.name))
            root = without_ignored(self._context, source.root, source.ignore)
            self._opened[alias] = replace(source, root=root)
        return self._opened[alias]

    def make(self, artifact: ObjectId, output: Output) -> FluxSource:
        context, leading = self._context, (output.revision or output.origin_revision).removeprefix("@")
        if not output.copy:
            raise InputError(f"{self.id} copies nothing into {artifact.name}")
        aliases = tuple(dict.fromkeys([*filter(None, [leading]), *(each.alias for each in output.copy)]))
        sources = [self._source(alias) for alias in aliases]
        addresses = [context.source_of(each.root.files) for each in sources]
        # Whoever writes the generator chooses the files, so a tenant's must not get the platform's opened.
        is_platforms = self._is_declared and not context.ask(_is_tenants, self.id)
        files = context.open(_assembled, str(artifact), output.copy, aliases, is_platforms, *addresses)
        not_honoured = [f"{path} of its ArtifactGenerator" for path in self._unknown]
        not_honoured += [each for source in sources for each in source.not_honoured]
        # Only the first gives the revision, so a move of any other could not be told.
        held = [self.id if self._is_disabled else None, *(each.suspended for each in sources[1:])]
        held += [each.suspended_include for each in sources]
        revision = files.snapshot.origin.revision if output.revision else None
        root = Place(files, "", str(artifact))
        return FluxSource(
            root, None, not_honoured, sources[0].suspended, next(filter(None, held), None), revision
        )


def _is_tenants(context: Context, generator: ObjectId) -> bool:
    return generator in context.tenants_objects


def _assembled(
    context: Context,
    name: str,
    copies: tuple[Copy, ...],
    aliases: tuple[str, ...],
    is_platforms: bool,
    *addresses: Any,
) -> Snapshot:
    snapshots, synced = [context.snapshot_of(each) for each in addresses], context.synced
    origin = synced.snapshot.origin
    is_own = is_platforms and all(each.origin.repository == origin.repository for each in snapshots)
    origin = Origin(name, origin.repository if is_own else name, "", revision=snapshots[0].origin.revision)
    sources = {
        alias: Files(snapshot, Opener(Keyring.empty()), synced.redactor)
        for alias, snapshot in zip(aliases, snapshots, strict=True)
    }
    return AssembledSnapshot(copies, sources, origin, synced.snapshot.repository if is_own else None)


@dataclass(frozen=True, repr=False)
class _Published(Remote[ArchiveSnapshot]):
    url: str
    digest: str
    revision: str

    @property
    def can_move(self) -> bool:
        return False

    def fetch(self, seconds: float, shared: Shared, last: ArchiveSnapshot | None) -> ArchiveSnapshot:
        from keyhaul.source.download import download

        algorithm, _, wanted = self.digest.partition(":")
        shown = public_address(self.url)
        if algorithm not in ("sha256", "sha384", "sha512"):
            raise SourceError(f"the digest of {shown} is none of sha256, sha384 and sha512")
        archive = download(self.url, seconds).content()
        if hashlib.new(algorithm, archive).hexdigest() != wanted:
            raise SourceError(f"{shown} does not have the digest that its ExternalArtifact gives")
        # Its address does not make it the synced repository, whose files the operator's keys open.
        origin = Origin(shown, f"artifact {shown}", "", revision=self.revision or self.digest)
        return ArchiveSnapshot(archive, origin, self.digest)
