"""An Application whose images are automated: what it runs, and what its project leaves it."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

from keyhaul.build.context import Context
from keyhaul.build.lockdown import GovernedUnit, Standing
from keyhaul.build.lookup import Lookup
from keyhaul.build.schema import read_spec
from keyhaul.dialects.argo.installation import namespace_of, terms_of
from keyhaul.dialects.argo.project import DEFAULT, Project
from keyhaul.dialects.argo.source import read_source
from keyhaul.dialects.argo.spec import ApplicationSpec, Source
from keyhaul.dialects.kinds import APPLICATION
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.automation import Scene
from keyhaul.images.fluxv1.overlay import Overlay
from keyhaul.images.model import Image
from keyhaul.model import SECRET, Manifest, Mask, Object, ObjectId, Unit
from keyhaul.secrets.files import Files
from keyhaul.source.url import GitUrl
from keyhaul.tree.pending import Pending, outbound
from keyhaul.tree.tenants import Chain, chain_with
from keyhaul.yamlio.objects import leaves

_CONTAINERS = ("containers", "initContainers")
Running = list[tuple[Image, bool]]
"""The images of its objects, each with whether it is secret."""


class Family:
    """The units of a render, with who declares whom."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.units: Mapping[str, Unit] = {unit.name: unit for unit in scene.rendered.units}

    @cached_property
    def home(self) -> str:
        """Argo CD's namespace."""
        return namespace_of(self.scene.rendered.context)

    def namespace_in(self, unit: Unit, manifest: Manifest) -> str:
        """An object to which nothing gives a namespace was meant for Argo CD's."""
        return manifest.id.namespace or unit.policy.namespace or self.home

    def line(self, unit: Unit) -> Iterator[Unit]:
        """It, and those above it."""
        yield unit
        if unit.parent and unit.parent in self.units:
            yield from self.line(self.units[unit.parent])

    def is_confined(self, unit: Unit) -> bool:
        """Whether it or a unit above it lacks the rights to declare any Application that it likes."""
        return any(map(self._confines, self.line(unit)))

    def _confines(self, unit: Unit) -> bool:
        if chain_with((), unit) or (isinstance(unit, GovernedUnit) and unit.reads_tenant):
            return True
        try:
            if unit.policy.project:
                unit.policy.project.check(ObjectId(*APPLICATION, self.home, ""))
        except KeyhaulError:
            return True
        return False


@dataclass(frozen=True, repr=False)
class WrittenSource:
    source: Source
    written: Object
    mask: Mask


class App:
    def __init__(self, family: Family, unit: Unit) -> None:
        assert unit.declared_by
        assert unit.parent
        self.family, self.unit, self.manifest = family, unit, unit.declared_by
        self.parent, self.name = family.units[unit.parent], self.manifest.id.name
        self.namespace = family.namespace_in(self.parent, self.manifest)

    @cached_property
    def is_confined(self) -> bool:
        return self.family.is_confined(self.unit)

    @cached_property
    def is_tenants(self) -> bool:
        """A tenant has written the Application itself, and so has chosen its sources."""
        return self.family.is_confined(self.parent)

    @cached_property
    def spec(self) -> ApplicationSpec:
        return read_spec(self.manifest.body.get("spec"), ApplicationSpec, "Application")[0]

    @cached_property
    def project(self) -> Project | None:
        return terms_of(self.family.scene.rendered.context, self.spec.project or DEFAULT).project

    @cached_property
    def lookup(self) -> Lookup:
        return self.family.scene.lookup_for(self.parent)

    @cached_property
    def context(self) -> Context:
        """With the keys that its build has."""
        context = self.family.scene.rendered.context
        if not self.is_confined:
            return context
        return context.for_tenant(self.spec.destination.namespace or self.unit.account_namespace)

    @cached_property
    def sources(self) -> list[WrittenSource]:
        spec, mask = self.manifest.body["spec"], self.manifest.mask.below("spec")
        found = [(each, mask.below("sources", index)) for index, each in enumerate(spec.get("sources") or ())]
        return [
            WrittenSource(read_source(written, "spec.source")[0], written, hidden)
            for written, hidden in found or [(spec["source"], mask.below("source"))]
        ]

    @cached_property
    def running(self) -> Running:
        """The hub's render has no object of an Application for another cluster."""
        return self.running_with("", {}) if self.unit.runs_on else _images_in(self.unit.manifests)

    def running_with(self, url: str, written: Mapping[str, bytes]) -> Running:
        """From a build in which that repository has these files."""
        whole, unit = self.family.scene.rendered.context, self.unit

        def edited(named: str, files: Files) -> Files:
            if not written or GitUrl(named).comparable != GitUrl(url).comparable:
                return files
            return Files(Overlay(files.snapshot, written), files.opener, files.redactor)

        if unit.runs_on and unit.policy.cluster:
            node = outbound(whole)[unit.name].on_a_visit(unit.policy.cluster)
            context = whole.for_spoke(None, cluster=None)
        else:
            assert unit.id
            assert isinstance(unit, GovernedUnit)
            node, context = Pending(self.manifest, unit.id), whole.for_spoke(None)
            nobody: Chain = ()
            node.above = reduce(chain_with, reversed(list(self.family.line(self.parent))), nobody)
            node.standing, node.lookup = unit.built_under or Standing(), copy.copy(self.lookup)
            node.lookup.is_complete = True
        context.edited = edited
        built = (outcome := node.build(context, node.lookup)).unit
        if built.errors:
            raise built.errors[0]
        if outcome.problems or outcome.needs or not built.is_followed:
            raise InputError(next(iter(outcome.problems), "the Application cannot be built"))
        return _images_in(built.manifests)

    def secret(self, reference: str) -> dict[str, bytes]:
        """By [NAMESPACE/]NAME."""
        namespace, _, name = reference.rpartition("/")
        object_id = ObjectId(*SECRET, namespace or self.namespace, name)
        if self.is_confined and not self._may_read_in(object_id.namespace):
            raise self._anothers(object_id)
        if (entries := self.lookup.data(object_id)) is None:
            raise self.lookup.missing(object_id)
        owner = entries.get("project", b"").decode(errors="replace").strip()
        if self.is_confined and owner not in ("", self.spec.project or DEFAULT):
            raise self._anothers(object_id)
        return entries

    def _may_read_in(self, namespace: str) -> bool:
        if namespace == self.family.home:
            return namespace == self.namespace and not self.is_tenants
        if namespace == self.namespace:
            return True
        # Its pods could mount those.
        is_reached = not (self.unit.runs_on or self.is_tenants)
        return is_reached and namespace == self.spec.destination.namespace

    def _anothers(self, object_id: ObjectId) -> InputError:
        return InputError(
            f"the project {self.spec.project or DEFAULT} confines it, and {object_id} is not its own",
            hint="name a Secret in the Application's own namespace that belongs to no other project",
        )


def _images_in(manifests: list[Manifest]) -> Running:
    return [
        (Image.parse(value), manifest.mask.hides(path))
        for manifest in manifests
        for path, value in leaves(manifest.body)
        if path[-1:] == ("image",) and isinstance(value, str)
        if (len(path) > 2 and path[-3] in _CONTAINERS) or "." in manifest.id.group
    ]
