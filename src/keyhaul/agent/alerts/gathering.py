"""Makes the directory from a tree. None of it goes to the cluster, so a tenant's rights are asked here."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from keyhaul.agent.alerts.directory import Declared, Directory
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.flux.notifications import (
    COMMENTS,
    COMMIT_STATUSES,
    Notifying,
    Receiver,
    read,
    secret_names,
    selections,
)
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import V2_GROUP
from keyhaul.dialects.kinds import ARTIFACT_GENERATOR, INPUT_PROVIDER, KUSTOMIZATION, RESOURCE_SET
from keyhaul.errors import KeyhaulError, RejectedError
from keyhaul.images.dialects import FLUX_GROUP
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.masking.shown import masked
from keyhaul.model import SECRET, Manifest, Object, ObjectId, Unit, dig, is_left_alone, policy
from keyhaul.problems import storable
from keyhaul.redact import Redactor
from keyhaul.tree.notifications import forbids_cross_namespace, notifying_objects
from keyhaul.tree.scope import why_outside
from keyhaul.tree.tenancy import VisibleObjects, may_create, tenants_of
from keyhaul.tree.tenants import Account, Chain
from keyhaul.tree.tree import Tree

_GROUPS = {
    **{kind: group for group, kind in (KUSTOMIZATION, RESOURCE_SET, INPUT_PROVIDER, ARTIFACT_GENERATOR)},
    "HelmRelease": V2_GROUP,
    **dict.fromkeys(("ImageRepository", "ImagePolicy", "ImageUpdateAutomation"), FLUX_GROUP),
}


def flux_id(kind: str, namespace: str, name: str = "") -> ObjectId:
    return ObjectId(_GROUPS.get(kind, SOURCE_GROUP), kind, namespace, name)


def flux_objects(tree: Tree) -> dict[ObjectId, Manifest]:
    groups = {SOURCE_GROUP, *_GROUPS.values()}
    return {
        each.placed(unit.policy.namespace or tree.namespace): each
        for unit in tree.rendered.units
        for each in unit.manifests
        if each.id.group in groups
    }


def shown_metadata(manifest: Manifest | None, part: str) -> dict[str, str]:
    """Its labels or annotations."""
    if manifest is None:
        return {}
    found = dig(masked(manifest) if manifest.mask else manifest.body, "metadata", part)
    return {str(key): str(value) for key, value in found.items()} if isinstance(found, dict) else {}


class Gathering:
    def __init__(self, client: Client, tree: Tree, last: Directory) -> None:
        self._client, self._tree, self._last = client, tree, last
        self._earlier = {each.id: each for each in last.objects}
        self._rights: dict[tuple[Account, ObjectId], bool] = {}
        self.refusals: list[KeyhaulError] = []

    async def directory(self) -> Directory:
        tree = self._tree
        found = {each.id: each for each in self._last.objects if self._is_kept(each)}
        frozen = {each.units[0] for each in found.values()}
        declared = notifying_objects(tree.rendered.units, tree.namespace)
        # Of two that have one name, the platform's counts.
        for object_id, manifest, unit in sorted(declared, key=lambda each: len(self._tenants(each[2]))):
            if object_id in found or storable(unit.name) in frozen or is_left_alone(manifest.body):
                continue
            try:
                found[object_id] = await self._declared(object_id, manifest, unit)
            except _RefusedError as error:
                self.refusals.append(error.at(manifest.file, manifest.line, str(object_id)))
            except _UnreadableError:  # the render has warned of it
                if earlier := self._earlier.get(object_id):
                    found[object_id] = earlier
        return Directory(objects=tuple(found[each] for each in sorted(found)), salt=self._last.salt)

    def _is_kept(self, earlier: Declared) -> bool:
        """A unit that does not render has no objects, yet its Alerts are to tell of that very failure."""
        nodes = self._tree.graph.nodes
        if not (unit := next((nodes[name].unit for name in earlier.units if name in nodes), None)):
            return False
        return bool(unit.errors or unit.awaited or unit.policy.paused)

    def _tenants(self, unit: Unit) -> Chain:
        return tenants_of(self._tree.graph, unit.name)

    async def _declared(self, own: ObjectId, manifest: Manifest, unit: Unit) -> Declared:
        tree = self._tree
        await self._check_may_declare(own, unit)
        try:
            spec = read(manifest.body)[0]
            secrets = dict(self._secrets_in_git(spec, own, unit))
        except KeyhaulError:
            raise _UnreadableError from None
        named = sorted({(each.kind, each.namespace or own.namespace) for each in selections(spec)})
        reach = tuple([each for each in named if await self._may_reach(own, manifest, unit, *each)])
        return Declared(
            body=manifest.body,
            shown=masked(manifest),
            namespace=own.namespace,
            file=storable(manifest.file),
            line=manifest.line,
            units=tuple(map(storable, reversed(tree.graph.chain(tree.graph.nodes[unit.name])))),
            uid=await self._uid(own, manifest),
            reach=reach,
            secrets=secrets,
            targets=tuple(self._targets(spec, own, reach)) if isinstance(spec, Receiver) else (),
        )

    async def _check_may_declare(self, own: ObjectId, unit: Unit) -> None:
        """It may read any Secret of its namespace."""
        if reason := why_outside(self._tree.settings, own):
            raise _RefusedError(f"it has no effect: {reason}")
        try:
            if unit.policy.project:
                unit.policy.project.check(own)
        except KeyhaulError as error:
            raise _RefusedError(f"it has no effect: {error.message}") from None
        for tenant in self._tenants(unit):
            secrets = ObjectId(*SECRET, own.namespace, "")
            is_at_home = tenant.namespace == own.namespace and await self._may(tenant, secrets)
            if not (is_at_home or await self._may(tenant, own._replace(name=""))):
                raise _RefusedError(
                    f"it has no effect, as the ServiceAccount {tenant.namespace}/{tenant.name} "
                    f"may not create this kind in {own.namespace}"
                )

    async def _may_reach(self, own: ObjectId, by: Manifest, unit: Unit, kind: str, namespace: str) -> bool:
        if namespace == own.namespace:
            return True
        if self._is_locked:  # the render has warned of it
            return False
        try:
            if unit.policy.project:
                unit.policy.project.check(flux_id(kind, namespace))
            is_allowed = all(
                [await self._may(each, flux_id(kind, namespace)) for each in self._tenants(unit)]
            )
        except KeyhaulError as error:
            if error.temporary:
                raise
            is_allowed = False
        if not is_allowed:
            refusal = _RefusedError("what it names in another namespace is not its tenant's, and is left out")
            self.refusals.append(refusal.at(by.file, by.line, str(own)))
        return is_allowed

    @cached_property
    def _is_locked(self) -> bool:
        return forbids_cross_namespace(self._tree.rendered)

    async def _may(self, tenant: Account, kind: ObjectId) -> bool:
        if (tenant, kind) not in self._rights:
            try:
                self._rights[tenant, kind] = await may_create(self._client, tenant, kind)
            except KeyhaulError as error:
                if error.temporary:
                    raise
                self._rights[tenant, kind] = False
        return self._rights[tenant, kind]

    def _secrets_in_git(
        self, spec: Notifying, own: ObjectId, unit: Unit
    ) -> Iterator[tuple[str, dict[str, bytes]]]:
        tree = self._tree
        lookup = Lookup((), own.namespace, Redactor())
        lookup.rendered = VisibleObjects(self._tenants(unit), tree.graph, tree.targets)
        for name in secret_names(spec):
            secret = lookup.rendered.get(secret_id := ObjectId(*SECRET, own.namespace, name))
            # Git may hold only an empty shell, for an operator to fill.
            is_shell = (
                not secret or is_left_alone(secret.body) or policy(secret.body, "ssa") == "ifnotpresent"
            )
            if not is_shell and (data := lookup.data(secret_id)):
                yield name, data

    async def _uid(self, own: ObjectId, manifest: Manifest) -> str:
        """A commit status is named after its Provider's uid, so that of one which Flux has left goes on."""
        if (earlier := self._earlier.get(own)) and earlier.uid:
            return earlier.uid
        live = None
        if own.kind == "Provider" and dig(manifest.body, "spec", "type") in (*COMMIT_STATUSES, *COMMENTS):
            version = manifest.body["apiVersion"].rpartition("/")[2]
            with suppress(KeyhaulError):
                providers = Resource(own.group, version, own.kind, "providers", namespaced=True)
                live = await self._client.get(providers, own.namespace, own.name, metadata_only=True)
        return str(dig(live, "metadata", "uid") or self._last.uid_of(own))

    @cached_property
    def _flux_objects(self) -> dict[ObjectId, Manifest]:
        return flux_objects(self._tree)

    def _targets(
        self, spec: Receiver, own: ObjectId, reach: tuple[tuple[str, str], ...]
    ) -> Iterator[tuple[int, Object]]:
        """One that is named need not be in the repository."""
        for index, each in enumerate(spec.resources):
            namespace = each.namespace or own.namespace
            if (each.kind, namespace) not in reach:
                continue
            names = [each.name]
            if each.name == "*":
                names = [
                    key.name
                    for key, other in self._flux_objects.items()
                    if (key.kind, key.namespace) == (each.kind, namespace)
                    and each.selects(own.namespace, *key[1:], shown_metadata(other, "labels"))
                ]
            for name in names:
                manifest = self._flux_objects.get(flux_id(each.kind, namespace, name))
                metadata: Object = {"name": name, "namespace": namespace}
                metadata |= {part: shown_metadata(manifest, part) for part in ("labels", "annotations")}
                version = manifest.body["apiVersion"] if manifest else each.api_version
                yield index, {"apiVersion": version, "kind": each.kind, "metadata": metadata}


class _RefusedError(RejectedError):
    pass


class _UnreadableError(Exception):
    pass
