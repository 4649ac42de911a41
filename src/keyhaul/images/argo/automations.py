"""Finds the Applications whose images are automated, by ImageUpdater objects or by annotations."""

from collections.abc import Iterator
from typing import NamedTuple

from keyhaul.build.problems import NotHonouredError
from keyhaul.build.schema import read_spec
from keyhaul.dialects.argo_itself import IMAGE_UPDATER
from keyhaul.dialects.kinds import APPLICATION
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.argo.annotations import annotated, annotation_path, is_annotated, stored_encrypted
from keyhaul.images.argo.application import App, Family
from keyhaul.images.argo.automation import ArgoAutomation
from keyhaul.images.argo.config import Config
from keyhaul.images.argo.destination import check_method, destination_of
from keyhaul.images.argo.policies import tracked
from keyhaul.images.argo.spec import Reference, UpdaterSpec, resolved
from keyhaul.images.automation import Found, Scene
from keyhaul.model import Manifest, Unit, dig


class _Updater(NamedTuple):
    unit: Unit
    manifest: Manifest
    namespace: str
    """That of its Applications."""

    def blame(self, error: KeyhaulError) -> KeyhaulError:
        return error.at(self.manifest.file, self.manifest.line, str(self.manifest.id))


def automations(scene: Scene) -> Iterator[Found]:
    family = Family(scene)
    config = Config(family)
    for each in _requests(family):
        if isinstance(each, KeyhaulError):
            yield each
            continue
        subject, app, reference = each
        try:
            yield _automation(subject, app, config, reference)
        except KeyhaulError as error:
            yield app.unit.blame(error)


def findings(scene: Scene) -> Iterator[KeyhaulError]:
    """What asks for automation and will get none, as far as that shows without a Secret."""
    family = Family(scene)
    for request in _requests(family):
        if isinstance(request, KeyhaulError):
            yield request
            continue
        try:
            _to_git(*request[1:])
        except KeyhaulError as error:
            yield request[1].unit.blame(error)
    yield from _unheeded(family)


def _unheeded(family: Family) -> Iterator[KeyhaulError]:
    apps, updaters = _apps(family), _updaters(family)
    read = set()
    for updater in updaters:
        try:
            selected = list(_selected(updater, _spec_of(updater), apps))
        except KeyhaulError:  # it is among the requests
            return
        read |= {app.unit.name for app, reference in selected if reference.use_annotations}
        if not selected:
            yield updater.blame(NotHonouredError("not honoured: it selects no Application of the tree"))
    for app in apps:
        if is_annotated(app.manifest) and app.unit.name not in read and _is_under_objects(app, updaters):
            yield app.unit.blame(
                NotHonouredError(
                    "not honoured: beside ImageUpdater objects, annotations count only if one asks for them",
                    key_path=annotation_path("image-list"),
                    hint="select the Application with useAnnotations: true, or remove them",
                )
            )


def _requests(family: Family) -> Iterator[tuple[str, App, Reference] | KeyhaulError]:
    updaters = _updaters(family)
    apps, seen = _apps(family, annotated_only=not updaters), set[str]()
    for updater in updaters:
        try:
            spec = _spec_of(updater)
            selected = list(_selected(updater, spec, apps))
        except KeyhaulError as error:
            yield updater.blame(error)
            continue
        for app, reference in selected:
            subject = app.unit.name + f" by {updater.manifest.id}" * (app.unit.name in seen)
            seen.add(app.unit.name)
            yield subject, app, reference if reference.use_annotations else resolved(reference, spec)
    for app in apps:
        if is_annotated(app.manifest) and not _is_under_objects(app, updaters):
            yield app.unit.name, app, Reference(app.name, use_annotations=True)


def _to_git(app: App, reference: Reference) -> Reference:
    """With the annotations read. Raises unless it asks for commits."""
    if reference.use_annotations:
        reference = annotated(app.manifest, reference.images_verification)
    check_method(reference.write_back_config)
    return reference


def _automation(subject: str, app: App, config: Config, reference: Reference) -> ArgoAutomation:
    reference = _to_git(app, reference)
    # Its project may be what has refused it.
    if app.unit.errors or not app.unit.is_followed:
        raise InputError("no image is updated while the Application cannot be built")
    destination = destination_of(app, reference.write_back_config)
    images = [tracked(subject, app, config, each) for each in reference.images]
    if len({each.policy.subject for each in images}) < len(images):
        raise InputError("two of its images have the same alias")
    automation = ArgoAutomation(subject, app, config, destination, images)
    if app.unit.awaited:
        automation.paused = f"the build of its Application waits for {app.unit.awaited}"
    return automation


def _apps(family: Family, *, annotated_only: bool = False) -> list[App]:
    return [
        App(family, unit)
        for unit in family.units.values()
        if unit.declared_by and unit.declared_by.id.type == APPLICATION and unit.parent
        if not annotated_only or is_annotated(unit.declared_by)
    ]


def _updaters(family: Family) -> list[_Updater]:
    """One that is sent to the cluster is for an Image Updater that the repository wants installed."""
    found = []
    for unit in family.units.values():
        for each in unit.manifests:
            if each.id.type == IMAGE_UPDATER and each.unsent and not each.is_placeholder:
                named = None if family.is_confined(unit) else dig(each.body, "spec", "namespace")
                found.append(_Updater(unit, each, str(named or family.namespace_in(unit, each))))
    return found


def _spec_of(updater: _Updater) -> UpdaterSpec:
    if updater.manifest.mask.below("spec"):
        raise stored_encrypted(("spec",))
    spec, unknown = read_spec(updater.manifest.body.get("spec"), UpdaterSpec)
    if unknown:  # it may restrict what is chosen
        raise InputError(f"no image is updated: keyhaul does not know {', '.join(unknown)}")
    return spec


def _reaches(updater: _Updater, app: App) -> bool:
    """A tenant's object has no say over the Applications that others declare."""
    family = app.family
    if updater.namespace != app.namespace or not family.is_confined(updater.unit):
        return updater.namespace == app.namespace
    if any(each is updater.unit for each in family.line(app.parent)):
        return True
    is_seen = updater.manifest.placed(updater.namespace) in app.lookup.rendered
    return is_seen and app.is_tenants and app.namespace != family.home


def _is_under_objects(app: App, updaters: list[_Updater]) -> bool:
    """Image Updater 1 reads no annotation unasked, so those that are left over must not start commits."""
    return any(_reaches(each, app) for each in updaters)


def _selected(updater: _Updater, spec: UpdaterSpec, apps: list[App]) -> Iterator[tuple[App, Reference]]:
    references = sorted(spec.application_refs, key=lambda each: -each.specificity)
    for app in apps:
        labels = dig(app.manifest.body, "metadata", "labels")
        fitting = (
            each
            for each in references
            if each.selects(app.name, labels if isinstance(labels, dict) else {})
            if not each.use_annotations or is_annotated(app.manifest)
        )
        if _reaches(updater, app) and (reference := next(fitting, None)):
            yield app, reference
