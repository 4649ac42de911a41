"""Finds the GitRepositories whose spec.verify covers the synced revision, and so every unit of it."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import structs

from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.rendered import Rendered
from keyhaul.build.sources.flux import BOOTSTRAP, source_root
from keyhaul.build.sources.git import is_being_synced
from keyhaul.build.sources.local import local_by_name
from keyhaul.build.sources.spec import SourceObject
from keyhaul.build.sources.synced import SyncedRepository
from keyhaul.build.sources.verify import (
    is_at_synced_commit,
    is_tenant,
    keys_of,
    left_to_the_tree,
    signed_of,
    verify_with,
)
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.kinds import is_followed
from keyhaul.errors import KeyhaulError
from keyhaul.model import SECRET, Manifest, ObjectId, dig
from keyhaul.source.url import GitUrl
from keyhaul.tree.artifact_signers import artifact_demands
from keyhaul.tree.generated import verified_sources
from keyhaul.tree.tenants import Chain, ClusterQueries, chain_with
from keyhaul.tree.tracking import names_synced

if TYPE_CHECKING:
    from keyhaul.state.signatures import Demand

_GIT_REPOSITORY = (SOURCE_GROUP, "GitRepository")


def verify_synced(rendered: Rendered, namespace: str) -> None:
    """For a render with no cluster, which knows nothing of earlier commits."""
    try:
        demands_of(rendered, namespace, None, ())
        artifact_demands(rendered, namespace, None, ())
    except KeyhaulError as error:
        rendered.tree_errors.append(error)


def demands_of(
    rendered: Rendered, namespace: str, cluster: ClusterQueries | None, remembered: Sequence["Demand"]
) -> tuple["Demand", ...]:
    """What the next commit must meet. This one has met the `remembered`, and must meet any other."""
    used = left_to_the_tree(rendered.context)
    declared = (each for unit in rendered.units for each in unit.manifests if each.id.kind == "GitRepository")
    generated = verified_sources(rendered, namespace, cluster)
    if not (remembered or used or generated or any(map(_verifies, declared))):
        return ()
    earlier = {ObjectId(*_GIT_REPOSITORY, each.namespace, each.name): each for each in remembered}
    tree = _Tree(rendered, namespace, cluster, used)
    demands = (tree.demand(each, earlier.get(each)) for each in sorted({*earlier, *used, *tree.sources}))
    return tuple(filter(None, demands))


def _verifies(source: Manifest) -> bool:
    return dig(source.body, "spec", "verify") is not None


class _Tree:
    def __init__(
        self, rendered: Rendered, namespace: str, cluster: ClusterQueries | None, used: frozenset[ObjectId]
    ) -> None:
        self._rendered, self._context, self._used = rendered, rendered.context, used
        self._platform = Lookup((), namespace, rendered.redactor, cluster)
        self._everyone = Lookup((), namespace, rendered.redactor, cluster)
        self._namespace, self._has_secrets = namespace, False
        self._add(_GIT_REPOSITORY)
        verified = verified_sources(rendered, namespace, cluster)
        generated = {
            each.id: each
            for each in verified
            if each.id not in self._platform.objects or not _verifies(self._platform.objects[each.id])
        }
        self._platform.objects.add(generated)
        self._aliases: set[ObjectId] = set()
        self._synced = {each.id for each in verified}
        self._everyone.objects.add(self._platform.objects)
        self.sources = [each for each in self._platform.objects if each.type == _GIT_REPOSITORY]

    def _add(self, kind: tuple[str, str]) -> None:
        for manifests, default, is_tenants in self._declared(kind):
            self._everyone.add(manifests, default)
            if not is_tenants:  # a tenant must not stop the others
                self._platform.add(manifests, default)

    def _need_secrets(self) -> None:
        """Most trees have many, and no source that verifies."""
        if not self._has_secrets:
            self._has_secrets = True
            self._add(SECRET)
            self._everyone.objects.add(self._platform.objects)

    def _declared(self, kind: tuple[str, str]) -> Iterator[tuple[list[Manifest], str, bool]]:
        chains: dict[str | None, Chain] = {}
        replaced = {unit.name for unit in self._rendered.units if not unit.id and not unit.manifests}
        for unit in self._rendered.units:
            chains[unit.name] = chain_with(chains.get(unit.parent, ()), unit)
            manifests = [each for each in unit.manifests if each.id.type == kind and not each.is_placeholder]
            is_tenants = is_tenant(chains[unit.name]) and unit.parent not in replaced
            yield manifests, unit.policy.namespace or self._namespace, is_tenants

    @property
    def _is_whole(self) -> bool:
        """Otherwise an object may only seem to have left."""
        units = self._rendered.units
        if any(each.errors or each.awaited or (each.policy.paused and not each.manifests) for each in units):
            return False
        return any(each.id for each in units) or not any(map(is_followed, self._rendered.manifests))

    def demand(self, source_id: ObjectId, earlier: "Demand | None") -> "Demand | None":
        is_bootstrap, is_used = source_id[1:] == BOOTSTRAP, source_id in self._used
        is_platforms = source_id in self._platform.objects or is_bootstrap or not is_used
        lookup = self._platform if is_platforms else self._everyone
        written = lookup.rendered.get(source_id)
        if earlier and not written and not self._is_whole:
            return earlier
        body = lookup.find(source_id) if written or is_used else None
        if body is None or dig(body, "spec", "verify") is None:
            return None
        self._need_secrets()
        try:
            source = SourceObject.read(body, source_id.namespace)
            if is_used or source_id in self._synced or self._is_synced(source):
                return self._demand_of(source, lookup, earlier)
            if alias := self._alias(source, earlier):
                demand = self._demand_of(source, lookup, earlier)
                return demand and structs.replace(demand, alias=alias)
        except KeyhaulError as error:
            is_own = is_used or is_bootstrap or source_id in self._synced or source_id in self._aliases
            if not (earlier or is_own or self._names_synced(body)):
                return None  # the units that name it say so
            raise _placed(error, written, source_id) from None
        revision = source.spec.ref.revision
        # To sync another ref for once lifts nothing.
        is_unchanged = earlier and (earlier.ref, earlier.semver) == (revision.name, revision.versions)
        return earlier if is_unchanged and self._names_synced(body) else None

    def _names_synced(self, body: object) -> bool:
        return names_synced(self._context, dig(body, "spec", "url"))

    def _is_synced(self, source: SourceObject) -> bool:
        context = self._context
        if local := local_by_name(context, source.id):
            return local.files is context.synced
        return source.id[1:] == BOOTSTRAP or is_being_synced(
            context, source.spec.url, source.spec.ref.revision
        )

    def _alias(self, source: SourceObject, earlier: "Demand | None") -> str:
        """Its URL, if that has led to the very commit being synced. A mirror may then lag behind."""
        context, revision = self._context, source.spec.ref.revision
        repository = context.synced.snapshot.repository
        if repository is None or names_synced(context, source.spec.url):
            return ""
        url = GitUrl(source.spec.url).comparable
        if earlier and (earlier.alias, earlier.ref, earlier.semver) == (
            url,
            revision.name,
            revision.versions,
        ):
            return url
        is_namesake = posixpath.basename(url) == posixpath.basename(repository.url.comparable)
        if not (is_namesake or is_at_synced_commit(context, source.id)):
            return ""
        if not SyncedRepository(context, repository).is_being_synced(revision, has_stand_in=True):
            return ""
        if not is_at_synced_commit(context, source.id):  # the source of a chart has not been fetched yet
            told = len(context.warnings)
            with suppress(KeyhaulError):  # the units that name it say so
                source_root(context, self._platform, source)
            del context.warnings[told:]
        if not is_at_synced_commit(context, source.id):
            return ""
        self._aliases.add(source.id)
        return url

    def _demand_of(self, source: SourceObject, lookup: Lookup, earlier: "Demand | None") -> "Demand | None":
        from keyhaul.state.signatures import Demand, StoredKeys

        context, secret, revision = self._context, source.verify_secret, source.spec.ref.revision
        is_declared = secret in lookup.rendered
        if earlier and not is_declared and not self._is_whole:
            return earlier
        told = len(context.warnings)
        keys = keys_of(context, lookup, source)
        if keys and not earlier:
            verify_with(context, source, Place(context.synced, ""), keys)
        written = lookup.rendered.get(source.id)
        context.warnings[told:] = [_placed(each, written, source.id) for each in context.warnings[told:]]
        if keys is None or not lookup.cluster:
            return None
        return Demand(
            source.id.namespace,
            source.id.name,
            signed_of(source),
            revision.name,
            revision.versions,
            secret.name,
            StoredKeys.of(keys) if is_declared else None,
        )


def _placed(error: KeyhaulError, written: Manifest | None, source_id: ObjectId) -> KeyhaulError:
    subject = None if str(source_id) in error.message else str(source_id)
    return error.at(written.file if written else None, written.line if written else None, subject)
