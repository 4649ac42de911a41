"""Keeps what a tenant declares from being used, during a render, with rights that the tenant lacks.

A tenant is a unit with a ServiceAccount, and all below it. The sync asks the cluster before it applies
anything for one; but by then the render has read Secrets and sent them to the sources that name them.
"""

import copy
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from keyhaul.build.cluster import ChartCluster
from keyhaul.build.lookup import Lookup, Objects, layered
from keyhaul.dialects.flux.installation import may_install_flux
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import V1_GROUP, V2_GROUP, is_release
from keyhaul.dialects.kinds import CONTROLLER_ACCOUNTS, INPUT_PROVIDER, KUSTOMIZATION, is_followed
from keyhaul.errors import KeyhaulError, RejectedError
from keyhaul.model import SECRET, FixedDeclarations, Manifest, Object, ObjectId, Unit, dig
from keyhaul.yamlio.objects import leaves

_READERS = (SOURCE_GROUP, V1_GROUP, V2_GROUP)
_NAMES_A_SECRET = (
    ("secretRef",),
    ("certSecretRef",),
    ("proxySecretRef",),
    ("verify", "secretRef"),
    ("valuesFrom",),
    ("kubeConfig",),
    ("decryption", "secretRef"),
    ("postBuild", "substituteFrom"),
)


class Account(NamedTuple):
    namespace: str = ""
    name: str = ""
    """Empty for keyhaul's own rights."""


class ClusterQueries(Protocol):
    """What a render may ask of the cluster."""

    @property
    def for_charts(self) -> ChartCluster | None: ...

    @property
    def is_preview(self) -> bool: ...

    @property
    def refused(self) -> Mapping[str, list[KeyhaulError]]:
        """The units that have lost an object to another. What they declare is hidden from the rest."""

    def __call__(self, object_id: ObjectId) -> Object | None: ...

    def may_create(self, account: Account, object_id: ObjectId) -> bool: ...

    def recorded_branch(self, repository: str) -> str: ...

    def fixed_declarations(self, parent: str) -> FixedDeclarations: ...


Chain = tuple[Account, ...]
"""The tenants that have a say over a unit, outermost first. Each is held to its own rights."""


def audience(chain: Chain, namespace: str) -> Chain:
    """Below whom an object counts. The cluster may refuse it to a tenant of another namespace."""
    return audience(chain[:-1], namespace) if chain and chain[-1].namespace == namespace else chain


def chain_with(above: Chain, unit: Unit) -> Chain:
    if not unit.policy.service_account:
        return above
    own = Account(unit.account_namespace, unit.policy.service_account)
    return above if own in (*CONTROLLER_ACCOUNTS, *above) else (*above, own)


class Declared:
    """What one build adds to a render. It is worked out once, however many renders use the build."""

    def __init__(self, manifests: list[Manifest], namespace: str) -> None:
        """`namespace` is for the objects that name none."""
        placed = [(manifest.placed(namespace), manifest) for manifest in manifests]
        real = [(object_id, manifest) for object_id, manifest in placed if not manifest.is_placeholder]
        self.objects = {object_id: manifest for object_id, manifest in real if not manifest.hook}
        self.hooks = {object_id: manifest for object_id, manifest in reversed(real) if manifest.hook}
        self.namespaces = {object_id.namespace for object_id, _ in real}
        followed = [(object_id, manifest) for object_id, manifest in placed if is_followed(manifest)]
        self.units = dict(sorted(followed, key=lambda each: not each[1].is_placeholder))
        self.readers = followed + [
            each for each in placed if each[0].group in _READERS or each[0].type == INPUT_PROVIDER
        ]
        """Those that make a render read Secrets."""
        self.releases = [manifest for object_id, manifest in real if is_release(object_id)]
        self.flux = [manifest for _, manifest in real if may_install_flux(manifest)]
        self.has_repeats = len({manifest.id for manifest in manifests}) < len(manifests)
        self.has_values_files = any(manifest.as_values for manifest in manifests)


class Tenants:
    def __init__(self, lookup: Lookup, cluster: ClusterQueries | None) -> None:
        self._lookup, self._cluster = lookup, cluster
        self._chains: dict[str | None, Chain] = {}
        self._visible: dict[Chain, Objects] = {(): lookup.objects}
        self._lookups: dict[Chain, Lookup] = {(): lookup}

    def lookup_for(self, unit: Unit) -> Lookup:
        """With what the tenants above it declare outside their namespaces. Other units share it."""
        chain = self.chain_above(unit)
        if chain not in self._lookups:
            claims = (self._visible_below(chain[: end + 1]) for end in range(len(chain)))
            self._lookups[chain] = lookup = copy.copy(self._lookup)
            lookup.rendered = layered(lookup.rendered, *claims)
        return self._lookups[chain]

    def chain_above(self, unit: Unit) -> Chain:
        return self._chains.get(unit.parent, ())

    def publish(self, unit: Unit, declared: Declared, *, has_no_home: bool = False) -> None:
        """Lets other units look up its objects.

        It `has_no_home` if a tenant's repository wrote them, and its account is in a shared namespace.
        """
        chain = chain_with(self.chain_above(unit), unit)
        for tenant in chain:
            for object_id, manifest in declared.readers:
                self._check_may_declare(tenant, manifest, object_id, has_no_home)
        self._chains[unit.name] = chain
        audiences = {audience(chain, namespace) for namespace in declared.namespaces} if chain else {chain}
        if len(audiences) == 1 and not declared.hooks:
            self._visible_below(audiences.pop()).add(declared.objects)
            return
        for object_id, manifest in (declared.hooks | declared.objects).items():
            visible = self._visible_below(audience(chain, object_id.namespace))
            if not (manifest.hook and object_id in visible):
                visible.add({object_id: manifest})

    def check_pinned(self, unit: Unit, manifest: Manifest) -> None:
        """Its earlier declaration, as `publish` has checked today's."""
        assert unit.id
        for tenant in self.chain_above(unit):
            self._check_may_declare(tenant, manifest, unit.id, has_no_home=False)

    def _visible_below(self, chain: Chain) -> Objects:
        if chain not in self._visible:
            self._visible[chain] = Objects()
        return self._visible[chain]

    def _check_may_declare(
        self, tenant: Account, manifest: Manifest, object_id: ObjectId, has_no_home: bool
    ) -> None:
        """With no cluster there is nobody to ask, and no Secret but those that the user's own keys open."""
        if self._cluster is None:
            return
        if object_id.group == V2_GROUP and not (has_no_home or is_followed(manifest)):
            return  # its own run asks, before it reads anything
        for namespace in _needs_right_in("" if has_no_home else tenant.namespace, manifest, object_id):
            is_at_home = namespace == tenant.namespace
            if is_at_home and self._cluster.may_create(tenant, ObjectId(*SECRET, namespace, "")):
                continue
            if not self._cluster.may_create(tenant, object_id._replace(namespace=namespace)):
                whose = "the platform's Secrets beside" if is_at_home else "Secrets outside the namespace of"
                raise RejectedError(
                    f"it would read {whose} the ServiceAccount "
                    f"{tenant.namespace}/{tenant.name}, which may not create a {object_id.kind} "
                    f"in {namespace}",
                    file=manifest.file,
                    line=manifest.line,
                    subject=str(object_id),
                    hint="if this same sync grants that right, the next one will pass",
                )


def _needs_right_in(home: str, manifest: Manifest, object_id: ObjectId) -> list[str]:
    """The namespaces in which a tenant must be allowed to create it, for the Secrets that it reads."""
    spec = manifest.body.get("spec")
    if object_id.group in (SOURCE_GROUP, V2_GROUP) or object_id.type in (KUSTOMIZATION, INPUT_PROVIDER):
        reads = object_id.namespace != home and any(dig(spec, *path) for path in _NAMES_A_SECRET)
        return [object_id.namespace] * reads
    if object_id.group == V1_GROUP:  # each of its references may name a namespace
        references = leaves([dig(spec, "chart"), dig(spec, "valuesFrom")])
        named = {str(value) for path, value in references if path[-1] == "namespace" and value}
        return sorted((named if home else {*named, object_id.namespace}) - {home})
    # An Application uses the Secrets of Argo CD's namespace.
    return [object_id.namespace] * is_followed(manifest)
