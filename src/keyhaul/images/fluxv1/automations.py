"""All of fluxd's automated workloads are one automation, which commits to the synced branch."""

from collections.abc import Iterator, Sequence

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.automation import Automation, Found, Scene, Wanted
from keyhaul.images.fluxd_settings import FluxdImages
from keyhaul.images.fluxv1.edits import Edit
from keyhaul.images.fluxv1.logins import Logins
from keyhaul.images.fluxv1.policies import rule_for, says, why_unscanned
from keyhaul.images.fluxv1.rollout import Rollout, render_paths
from keyhaul.images.fluxv1.workloads import Container, containers_of, is_release, is_secret, mapped_names
from keyhaul.images.model import Change, ImageRepository, Place, Policy, Rule
from keyhaul.images.target import Target
from keyhaul.images.workspace import Workspace
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Snapshot

_NOT_IN_CHARGE = "Flux v1's annotations count only for `run --git-url` and `images --fluxd`"


def automations(scene: Scene) -> Iterator[Found]:
    if (flags := scene.settings.fluxd) is None:
        return
    logins, policies = Logins(scene, flags), {}
    for unit, manifest in _automated(_paths(scene), flags, scene.namespace):
        yield from _unmapped(manifest)
        for container in containers_of(manifest):
            try:
                policies[manifest.id, container.name] = _policy(
                    scene, flags, logins, unit, manifest, container
                )
            except KeyhaulError as error:
                yield error.at(manifest.file, manifest.line, str(manifest.id))
    if policies:
        yield _Fluxd(scene, flags, policies)


def _paths(scene: Scene) -> list[Unit]:
    """fluxd never saw what a Kustomization, an Application or a chart makes."""
    return [unit for unit in scene.rendered.units if unit.id is None and unit.parent is None]


def _automated(units: Sequence[Unit], flags: FluxdImages, namespace: str) -> Iterator[tuple[Unit, Manifest]]:
    for unit in units:
        for manifest in unit.manifests:
            if says(manifest, "automated") and (
                not flags.namespaces or manifest.placed(namespace).namespace in flags.namespaces
            ):
                yield unit, manifest


def _unmapped(manifest: Manifest) -> Iterator[KeyhaulError]:
    if is_release(manifest):
        found = {container.name for container in containers_of(manifest)}
        for name in mapped_names(manifest.body):
            if name not in found:
                yield InputError(
                    f"the annotations for the image {name} name a value that is missing",
                    hint="write each as a dotted path below spec.values",
                ).at(manifest.file, manifest.line, str(manifest.id))


def _policy(
    scene: Scene, flags: FluxdImages, logins: Logins, unit: Unit, manifest: Manifest, container: Container
) -> Policy:
    name, rule = container.image.name, rule_for(manifest, container, flags)
    subject = f"{manifest.placed(scene.namespace)}:{_shown_name(manifest, container)}"
    is_scanned = not (why_unscanned(name, flags) or _hindrance(manifest, container, rule))
    repository = ImageRepository(
        name,
        subject if is_secret(manifest, container) else name,
        login=logins.of(unit, manifest, name) if is_scanned else None,
        seconds=flags.seconds,
        is_suspended=not is_scanned,
        is_secret=is_secret(manifest, container),
    )
    return Policy(subject, repository, rule)


def _shown_name(manifest: Manifest, container: Container) -> str:
    item = container.paths[-1][:-1]
    is_hidden = not is_release(manifest) and manifest.mask.hides((*item, "name"))
    return f"{item[-2]}[{item[-1]}]" if is_hidden else container.name


def _hindrance(manifest: Manifest, container: Container, rule: Rule) -> str:
    if says(manifest, "ignore"):
        return "it is annotated ignore"
    if container.image.digest:
        return "it is pinned to a digest"
    if not container.image.tag and (is_release(manifest) or rule.order != "semver"):
        return "it has no tag to start from"
    return container.flaw


class _Written(Workspace):
    """It takes whole files, once a render has shown them to be right."""

    def __init__(self, files: Files) -> None:
        super().__init__(files)
        self.units: list[Unit] | None = None
        self.written: dict[str, bytes] = {}

    def changed(self) -> dict[str, bytes]:
        return dict(self.written)


class _Fluxd(Automation):
    def __init__(
        self, scene: Scene, flags: FluxdImages, policies: dict[tuple[ObjectId, str], Policy]
    ) -> None:
        super().__init__("fluxd", scene.rendered.context, Target(), list(policies.values()))
        self.seconds = flags.seconds
        self._scene, self._flags, self._policies = scene, flags, policies

    def open(self, snapshot: Snapshot) -> Workspace:
        return _Written(super().open(snapshot).files)

    def places(self, workspace: Workspace) -> list[Place]:
        return [place for place, _ in self._places(workspace)]

    def update(self, workspace: Workspace, wanted: Wanted) -> list[Change]:
        assert isinstance(workspace, _Written)
        due = [
            (Change(place, place.current._replace(tag=image.tag)), edit._replace(tag=image.tag))
            for place, edit in self._places(workspace)
            if not place.frozen and (image := wanted(place)) and image.tag != place.current.tag
        ]
        if not due:
            return []
        rollout = Rollout(self.context, workspace.files, self._units(workspace), self._scene.namespace)
        made = set(map(id, rollout.make([edit for _, edit in due])))
        workspace.written = rollout.written
        workspace.problems += rollout.problems
        return [change for change, edit in due if id(edit) in made]

    def message(self, changes: Sequence[Change]) -> str:
        images = sorted(
            {f"an image of {place.owner}" if place.is_secret else str(new) for place, new in changes}
        )
        if len(images) == 1:
            return f"Auto-release {images[0]}{self._flags.message_suffix}"
        lines = "".join(f" - {each}\n" for each in images)
        return f"Auto-release multiple ({len(images)}) images\n\n{lines}{self._flags.message_suffix}"

    def _units(self, workspace: Workspace) -> list[Unit]:
        """The paths at the workspace's revision, which is a later one after a lost race."""
        assert isinstance(workspace, _Written)
        if workspace.units is None:
            units, ours, theirs = _paths(self._scene), self.context.files.snapshot, workspace.files.snapshot
            is_same = ours is theirs or (ours.version is not None and ours.version == theirs.version)
            if not is_same or any(unit.awaited or unit.name in self._scene.rendered.broken for unit in units):
                units = render_paths(self.context, workspace.files, [unit.name for unit in units])
                workspace.problems += [error for unit in units for error in unit.errors]
            workspace.units = units
        return workspace.units

    def _places(self, workspace: Workspace) -> Iterator[tuple[Place, Edit]]:
        flags, namespace = self._flags, self._scene.namespace
        for unit, manifest in _automated(self._units(workspace), flags, namespace):
            for container in containers_of(manifest):
                policy, rule = (
                    self._policies.get((manifest.id, container.name)),
                    rule_for(manifest, container, flags),
                )
                # What has changed since the render waits for the next one, and for its scan.
                if policy and (policy.repository.name, policy.rule) == (container.image.name, rule):
                    frozen = (
                        ("it is locked" if says(manifest, "locked") else "")
                        or _hindrance(manifest, container, rule)
                        or why_unscanned(container.image.name, flags)
                        or ("" if flags.is_in_charge else _NOT_IN_CHARGE)
                    )
                    owner, is_hidden = str(manifest.placed(namespace)), is_secret(manifest, container)
                    place = Place(
                        policy, manifest.file, manifest.line, owner, container.image, is_hidden, frozen
                    )
                    yield place, Edit(unit.name, manifest, container, "")
