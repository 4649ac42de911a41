"""The images of one Application, which go into one commit."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.spelling import respelled, respelled_mask
from keyhaul.dialects.argo.spec import Source
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.argo import wording
from keyhaul.images.argo.application import App
from keyhaul.images.argo.config import TEMPLATE, Config
from keyhaul.images.argo.destination import Destination
from keyhaul.images.argo.naming import is_same_image
from keyhaul.images.argo.policies import Tracked
from keyhaul.images.argo.slots import (
    HelmValues,
    Inherited,
    KustomizationImage,
    OverriddenImage,
    Parameters,
    Sheet,
    Slot,
    is_short_for,
)
from keyhaul.images.argo.spec import Names
from keyhaul.images.argo.trial import Aim, Trial
from keyhaul.images.automation import Automation, Wanted
from keyhaul.images.model import Change, Image, Place
from keyhaul.images.workspace import Workspace
from keyhaul.model import dig
from keyhaul.source.snapshot import Kind, join

_UNUSED = "the Application runs no such image, and force-update is not set"


class _Found(NamedTuple):
    place: Place
    slot: Slot


class ArgoAutomation(Automation):
    def __init__(
        self, subject: str, app: App, config: Config, destination: Destination, images: Sequence[Tracked]
    ) -> None:
        # The platform's key does not vouch for a place that a tenant has chosen.
        key = b"" if app.is_tenants else config.signing_key
        target = replace(destination.target, author=config.author, signing_key=key)
        super().__init__(subject, app.context, target, [each.policy for each in images])
        self._app, self._config, self._destination, self._images = app, config, destination, images
        self.seconds = config.seconds

    def places(self, workspace: Workspace) -> list[Place]:
        return [each.place for each in self._find(workspace)]

    def update(self, workspace: Workspace, wanted: Wanted) -> list[Change]:
        found = self._find(workspace)
        aims = {
            index: new._replace(name=slot.name)
            for index, (place, slot) in enumerate(found)
            if not place.frozen and (new := wanted(place))
        }
        if aims and (url := self._destination.own_url):
            aims = self._reaching(workspace, Trial(self._app, url, workspace, found[0].place.file), aims)
        return self._write(found, aims)

    def updates_another_branch(self) -> bool:
        return self._destination.is_another_branch

    def _reaching(self, workspace: Workspace, trial: Trial, aims: dict[int, Image]) -> dict[int, Image]:
        """Without those that the Application would not get. One of them holds back no other."""

        def flaw_of(some: dict[int, Image]) -> KeyhaulError | None:
            draft = Workspace(workspace.files)
            self._write(self._find(draft), some)
            return trial.flaw(draft.changed(), [self._aim(*each) for each in some.items()])

        if (flaw := flaw_of(aims)) is None:
            return aims
        kept: dict[int, Image] = {}
        for index, image in aims.items():
            if own := (flaw if len(aims) == 1 else flaw_of(kept | {index: image})):
                workspace.problems.append(self._app.unit.blame(own))
            else:
                kept[index] = image
        return kept

    def _aim(self, index: int, new: Image) -> Aim:
        image = self._images[index]
        names = (image.name, *filter(None, [image.original]))
        return Aim(new, names, self._live(image) is not None)

    def _write(self, found: list[_Found], aims: dict[int, Image]) -> list[Change]:
        changes = []
        for index, new in aims.items():
            place, slot = found[index]
            old = place.current
            if is_short_for(old.name, new.name) and old.tag == new.tag and new.digest in ("", old.digest):
                continue
            before = slot.read().image
            slot.write(new)  # a failure ends the commit, which might have a name without its tag
            if (after := slot.read()).image != before:
                changes.append(Change(replace(place, is_secret=place.is_secret or after.is_secret), new))
        return changes

    def _live(self, image: Tracked) -> tuple[Image, bool] | None:
        names = [image.name, *filter(None, [image.original])]
        return next(
            (each for name in names for each in self._app.running if is_same_image(each[0].name, name)), None
        )

    def message(self, changes: Sequence[Change]) -> str:
        text = wording.message(
            self.context, self._config.text(TEMPLATE), self._app.name, self._shown(changes)
        )
        if self._config.signs_off:
            settings = self._app.family.scene.settings
            author = self.target.author or (settings.user, settings.email)
            return f"{text.rstrip()}\n\nSigned-off-by: {author[0]} <{author[1]}>\n"
        return text

    def push_branch(self, changes: Sequence[Change]) -> str:
        app, template = self._app, self.target.push_branch
        if "{{" not in template:
            return template
        if name := wording.branch(self.context, template, app.namespace, app.name, self._shown(changes)):
            return name
        raise app.unit.blame(InputError("the template of the branch to push to gives no name"))

    def _shown(self, changes: Sequence[Change]) -> list[wording.Shown]:
        images = {each.policy.subject: each for each in self._images}
        found = [(change, images[change.place.policy.subject]) for change in changes]
        return [wording.Shown.of(change, image.name, image.spec.alias) for change, image in found]

    def _find(self, workspace: Workspace) -> list[_Found]:
        try:
            found = [self._placed(image, slot) for image, slot in self._slots(workspace)]
            keys = [each.slot.keys for each in found if not each.place.frozen]
            if twice := next((each for each in keys if keys.count(each) > 1), None):
                raise InputError(
                    f"two of its images would be written to {twice[0]}",
                    hint="give each its own Helm parameters, or its own name for Kustomize",
                )
        except KeyhaulError as error:
            workspace.problems.append(self._app.unit.blame(error))
            return []
        return found

    def _placed(self, image: Tracked, slot: Slot) -> _Found:
        current, line, is_secret = slot.read()
        frozen = ""
        if not (is_short_for(current.name, image.name) and (current.tag or current.digest)):
            live, is_hidden = self._live(image) or (None, False)
            if live is None and not image.spec.common_update_settings.force_update:
                frozen = _UNUSED
            # What the file says is newer than the render.
            is_stored = not (frozen or current.name) and bool(current.tag or current.digest)
            if is_stored:
                current = current._replace(name=live.name if live else image.name)
            else:
                current, is_secret = live or Image(image.name), is_secret or is_hidden
        place = Place(image.policy, slot.sheet.path, line, self._app.unit.name, current, is_secret, frozen)
        return _Found(place, slot)

    def _slots(self, workspace: Workspace) -> Iterator[tuple[Tracked, Slot]]:
        destination, files = self._destination, workspace.files
        path = files.resolve(destination.path)
        if destination.form == "kustomization":
            found = kustomization_in(files, path) if files.kind(path) is Kind.FOLDER else None
            if not found:
                raise InputError(f"{path or 'the root'} has no kustomization to write to")
            path = files.resolve(found)
        destination.check(path)
        sheet = Sheet(workspace, path)
        for image in self._images:
            yield image, self._slot(workspace, sheet, image)

    def _slot(self, workspace: Workspace, sheet: Sheet, image: Tracked) -> Slot:
        form, targets, name = self._destination.form, image.spec.manifest_targets, image.name
        given = targets.helm or Names()
        names = Names(given.name or "image.name", given.tag or "image.tag", given.spec)
        if form == "helmvalues":
            return HelmValues(sheet, name, names)
        if form == "kustomization":
            return KustomizationImage(sheet, self._as_spelled(image), image.original)
        tool = self._tool(workspace)
        if tool == "kustomize":
            below = self._inherited(workspace, sheet, (tool, "images"))
            return OverriddenImage(sheet, self._as_spelled(image), image.original, below)
        if tool == "plugin" and not targets.plugin:
            raise InputError(
                "its source has a plugin, and the image names none of that plugin's variables",
                hint="set manifestTargets.plugin, or the write-back target helmvalues or kustomization",
            )
        path = (tool, "env" if tool == "plugin" else "parameters")
        names = targets.plugin if targets.plugin and tool == "plugin" else names
        return Parameters(sheet, name, names, path, self._inherited(workspace, sheet, path))

    def _as_spelled(self, image: Tracked) -> str:
        """To kustomize, nginx and docker.io/library/nginx are two images."""
        live = self._live(image)
        return (
            live[0].name if live and not live[1] and is_same_image(live[0].name, image.name) else image.name
        )

    def _tool(self, workspace: Workspace) -> str:
        chosen, files = self._destination.source, workspace.files
        source, folder = chosen.source, files.resolve(chosen.source.path)
        plain = Source(source.repo_url)
        for tool in ("plugin", "helm", "kustomize"):
            if getattr(source, tool) != getattr(plain, tool):
                return tool
        if source.directory == plain.directory and files.kind(folder) is Kind.FOLDER:
            if kustomization_in(files, folder):
                return "kustomize"
            if files.kind(join(folder, "Chart.yaml")):
                return "helm"
        raise InputError(
            "only the images of a chart or a kustomization can be updated, and its source is neither"
        )

    def _inherited(self, workspace: Workspace, sheet: Sheet, path: tuple[str, str]) -> Inherited:
        common = Sheet(workspace, join(posixpath.dirname(sheet.path), ".argocd-source.yaml"))
        if (entries := common.items(*path)) is not None:
            return Inherited(
                entries, any(each.is_secret for at, each in common.values.items() if at[:2] == path)
            )
        source = self._destination.source
        entries = dig(respelled(source.written, Source), *path) or []
        return Inherited(list(entries), bool(respelled_mask(source.mask, Source).below(*path)))
