"""A render's image objects, with who declares each and what it may refer to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from keyhaul.build.context import Context
from keyhaul.build.emitted import EmittedUnit
from keyhaul.build.lockdown import Author, GovernedUnit, LockdownError, Standing
from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import MissingObjectError
from keyhaul.build.redaction import redacted
from keyhaul.build.schema import read_spec
from keyhaul.build.shield import shielded
from keyhaul.dialects.kinds import IMAGE_GROUP
from keyhaul.errors import InputError, KeyhaulError, KeyPath, RejectedError
from keyhaul.images.automation import Scene
from keyhaul.images.flux.spec import AutomationSpec, PolicySpec, RepositorySpec, from_v1alpha1
from keyhaul.model import SECRET, Manifest, ObjectId, Unit, dig
from keyhaul.secrets.keys.withheld import Withholding
from keyhaul.tree.notifications import forbids_cross_namespace
from keyhaul.tree.tenants import Account, Chain, chain_with

REPOSITORY, POLICY, AUTOMATION = "ImageRepository", "ImagePolicy", "ImageUpdateAutomation"

S = TypeVar("S", RepositorySpec, PolicySpec, AutomationSpec)


@dataclass(repr=False)
class ImageObject:
    id: ObjectId
    manifest: Manifest
    unit: Unit
    tenants: Chain
    scene: Scene

    @property
    def author(self) -> Author:
        return self.unit.author if isinstance(self.unit, GovernedUnit) else Author()

    @property
    def is_tenants(self) -> bool:
        return bool(self.tenants) or self.author.is_tenant

    @property
    def labels(self) -> dict[str, object]:
        labels = dig(self.manifest.body, "metadata", "labels")
        return labels if isinstance(labels, dict) else {}

    @cached_property
    def standing(self) -> Standing:
        """As for a Kustomization in its place."""
        tenant, settings = self.author.repository_of, self.scene.rendered.context.settings
        if not tenant and (not self.is_tenants or settings.shares_keys_with(self.id.namespace)):
            return Standing()
        withholding = Withholding(tenant or self.id.namespace)
        return Standing(withholding=withholding, is_from_tenant=bool(tenant), home=self.author.home)

    @cached_property
    def context(self) -> Context:
        return self.scene.rendered.context.under(self.standing)

    @cached_property
    def lookup(self) -> Lookup:
        lookup = self.scene.lookup_for(self.unit)
        if isinstance(self.unit, EmittedUnit):
            lookup = lookup.with_more(self.unit.holders)
        return shielded(lookup, self.standing, self.scene.rendered.context.tenants_objects)

    def read(self, shape: type[S]) -> S:
        """A field that is not known may restrict what is written, so it stops the object."""
        if self.manifest.is_unresolved:
            raise InputError("it has variables that are not resolved")
        spec = self.manifest.body.get("spec")
        parsed, unknown = read_spec(from_v1alpha1(spec) if self.id.kind == AUTOMATION else spec, shape)
        if unknown:
            raise InputError("the field is not known", key_path=(unknown[0],), hint="correct or remove it")
        parsed.check()
        return parsed

    def secret(self, name: str) -> dict[str, bytes]:
        secret = ObjectId(*SECRET, self.id.namespace, name)
        if (entries := self.lookup.data(secret)) is None:
            raise self.lookup.missing(secret)
        return entries

    def placed(self, error: KeyhaulError) -> KeyhaulError:
        error = redacted(error, self.manifest, self.scene.rendered.redactor)
        return error.at(self.manifest.file, self.manifest.line, str(self.id))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except KeyhaulError as error:
            raise self.placed(error) from None

    def check_stays_home(self, named: ObjectId, key_path: KeyPath) -> None:
        if named.namespace != self.id.namespace and forbids_cross_namespace(self.scene.rendered):
            raise LockdownError(
                f"{named} is in another namespace, which --no-cross-namespace-refs forbids",
                key_path=key_path,
                hint=f"declare one in {self.id.namespace}",
            )

    def check_is_admitted(self) -> None:
        """It is never sent, so the cluster cannot refuse it to a tenant that may not create it."""
        namespace, author, cluster = self.id.namespace, self.author, self.scene.cluster
        if cluster is None or not self.tenants:
            if author.repository_of and namespace != author.home:
                raise RejectedError(
                    f"the repository of the tenant {author.repository_of} declares it in {namespace}, "
                    "which is not the tenant's own",
                    hint="move it to the tenant's namespace",
                )
            return
        for tenant in self.tenants:
            if not self._may_declare(tenant):
                raise RejectedError(
                    f"the ServiceAccount {tenant.namespace}/{tenant.name} may not create it in {namespace}",
                    hint="move it to the tenant's namespace, or grant that right",
                )

    def _may_declare(self, tenant: Account) -> bool:
        assert self.scene.cluster
        may_create, author = self.scene.cluster.may_create, self.author
        if self.id.namespace == tenant.namespace:
            has_home = author.home or not author.repository_of
            if has_home or may_create(tenant, ObjectId(*SECRET, tenant.namespace, "")):
                return True
        return may_create(tenant, self.id)


class ImageObjects:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.problems: list[KeyhaulError] = []
        """Of those that are left out."""
        self._all: dict[ObjectId, ImageObject] = {}
        chains: dict[str | None, Chain] = {}
        for unit in scene.rendered.units:
            chains[unit.name] = chain_with(chains.get(unit.parent, ()), unit)
            for manifest in unit.manifests:
                if manifest.unsent and manifest.id.group == IMAGE_GROUP and not manifest.is_placeholder:
                    own = manifest.placed(unit.policy.namespace or scene.namespace)
                    self._admit(ImageObject(own, manifest, unit, chains[unit.name], scene))

    def _admit(self, found: ImageObject) -> None:
        try:
            found.check_is_admitted()
        except KeyhaulError as error:
            self.problems.append(found.placed(error))
        else:
            self._all.setdefault(found.id, found)

    def of_kind(self, kind: str) -> list[ImageObject]:
        return [each for each in self._all.values() if each.id.kind == kind]

    def policies_for(self, automation: ImageObject, spec: AutomationSpec) -> list[ImageObject]:
        """Only those of its own namespace, as in Flux."""
        return [
            each
            for each in self.of_kind(POLICY)
            if each.id.namespace == automation.id.namespace and spec.policy_selector.matches(each.labels)
        ]

    def repository_of(self, policy: ImageObject, spec: PolicySpec) -> tuple[ImageObject, RepositorySpec]:
        reference, key_path = spec.image_repository_ref, ("spec", "imageRepositoryRef")
        named = ObjectId(IMAGE_GROUP, REPOSITORY, reference.namespace or policy.id.namespace, reference.name)
        policy.check_stays_home(named, key_path)
        if (found := self._all.get(named)) is None:
            raise MissingObjectError(f"{named} is not in the repository", key_path=key_path)
        with found.blamed():
            theirs = found.read(RepositorySpec)
        if named.namespace != policy.id.namespace and not self._is_open_to(
            policy.id.namespace, found, theirs
        ):
            raise RejectedError(
                f"spec.accessFrom of {named} does not select the namespace {policy.id.namespace}",
                key_path=key_path,
                hint="add a selector for that namespace's labels",
            )
        return found, theirs

    def _is_open_to(self, name: str, repository: ImageObject, spec: RepositorySpec) -> bool:
        """The cluster's labels count where there is one, since a tenant may declare any for its Namespace."""
        namespace, cluster = ObjectId("", "Namespace", "", name), self.scene.cluster
        wanted = [each.match_labels for each in spec.access_from.namespace_selectors]
        labels = {"kubernetes.io/metadata.name": name}
        if wanted and all(not each.items() <= labels.items() for each in wanted):
            body = cluster(namespace) if cluster else self._declared_namespace(namespace, repository)
            labels = (dig(body, "metadata", "labels") or {}) | labels
        return any(each.items() <= labels.items() for each in wanted)

    def _declared_namespace(self, namespace: ObjectId, repository: ImageObject) -> object:
        found = repository.lookup.matching("Namespace")
        return next((each.body for key, each in found.items() if key.name == namespace.name), None)
