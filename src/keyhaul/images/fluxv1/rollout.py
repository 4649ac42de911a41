"""Makes edits, and keeps them only if a render shows the new tags and no other change of an image."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from keyhaul.build.context import Context
from keyhaul.dialects.fluxv1.config import FluxConfig, find_config
from keyhaul.dialects.paths import render
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.fluxv1.edits import Edit, in_kustomization, in_manifest, in_patch_file
from keyhaul.images.fluxv1.overlay import Overlay
from keyhaul.images.fluxv1.updaters import run_updaters
from keyhaul.images.fluxv1.workloads import containers_of, is_secret
from keyhaul.images.model import Image
from keyhaul.images.workspace import Workspace
from keyhaul.model import ObjectId, Unit
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import join

_Images = dict[tuple[ObjectId, str], tuple[Image, bool]]
"""Of each container, with whether it is secret."""


class Rollout:
    def __init__(self, context: Context, files: Files, units: Sequence[Unit], namespace: str) -> None:
        """`units` are the paths as `files` gives them."""
        self.written: dict[str, bytes] = {}
        self.problems: list[KeyhaulError] = []
        self._context, self._files, self._units, self._namespace = context, files, units, namespace

    def make(self, edits: Sequence[Edit]) -> list[Edit]:
        """Returns those that it has made. One that cannot be made holds back no other."""
        try:
            self._make_all(edits)
        except KeyhaulError as error:
            by_image = defaultdict(list)
            for edit in edits:  # an entry in a kustomization moves these together
                by_image[edit.container.image.name].append(edit)
            parts = list(by_image.values()) if len(by_image) > 1 else [[edit] for edit in edits]
            if len(parts) > 1:
                return [edit for part in parts for edit in self.make(part)]
            manifest = edits[0].manifest
            self.problems.append(error.at(manifest.file, manifest.line, str(manifest.id)))
            return []
        return list(edits)

    def _make_all(self, edits: Sequence[Edit]) -> None:
        failure = InputError(
            "the update changes no file that may be committed",
            hint="let the updaters write the tag, and no secret, where the generators read it",
        )
        tried = [self.written]
        for written in self._proposals(edits):
            if written not in tried:
                tried.append(written)
                units = self._rendered(written)
                if (flaw := self._flaw(edits, units)) is None:
                    self.written, self._units = written, units
                    return
                failure = flaw
        raise failure

    def _proposals(self, edits: Sequence[Edit]) -> Iterator[dict[str, bytes]]:
        """The modest one first: the object's own file, and none of the files that updaters have added."""
        configs = {edit.path: self._config(edit.path) for edit in edits}
        base, added = dict(self.written), set()
        for path, config in configs.items():
            if config and not config.patch_file:
                workspace, own = self._open(base), [edit for edit in edits if edit.path == path]
                clear = run_updaters(self._context, workspace, config, own, self._namespace)
                added |= {file for file in clear if workspace.files.kind(file) is None}
                base |= clear | workspace.changed()
        yield self._edited({file: base[file] for file in base if file not in added}, edits, configs, False)
        yield self._edited(base, edits, configs, True)

    def _edited(
        self,
        base: dict[str, bytes],
        edits: Sequence[Edit],
        configs: Mapping[str, FluxConfig | None],
        overrides: bool,
    ) -> dict[str, bytes]:
        workspace = self._open(base)
        for edit in edits:
            if config := configs[edit.path]:
                if config.patch_file:
                    file = workspace.files.resolve(join(config.folder, config.patch_file))
                    in_patch_file(workspace, file, edit)
            elif (overrides and _can_override(edit)) or not in_manifest(workspace, edit):
                in_kustomization(workspace, edit)
        return base | workspace.changed()

    def _config(self, path: str) -> FluxConfig | None:
        config = find_config(self._files, self._files.resolve(path))
        return config if config and config.commands is not None else None

    def _open(self, written: Mapping[str, bytes]) -> Workspace:
        files = self._files
        return Workspace(Files(Overlay(files.snapshot, written), files.opener, files.redactor))

    def _rendered(self, written: Mapping[str, bytes]) -> list[Unit]:
        files = Files(Overlay(self._files.snapshot, written), self._files.opener)
        return render_paths(self._context, files, [unit.name for unit in self._units])

    def _flaw(self, edits: Sequence[Edit], units: Sequence[Unit]) -> InputError | None:
        for old, new in zip(self._units, units, strict=True):
            if new.errors and not old.errors:
                return InputError(f"the update would break the build: {new.errors[0]}")
        before, after = _images(self._units), _images(units)
        if _objects(units) != _objects(self._units) or before.keys() != after.keys():
            return InputError("the update would add or remove objects or containers")
        tags = {(edit.manifest.id, edit.container.name): edit.tag for edit in edits}
        for key, (image, was_secret) in before.items():
            now, is_still_secret = after[key]
            if key in tags and now != image._replace(tag=tags[key]):
                return InputError(
                    "the new tag would not reach the object",
                    hint="see what overrides it, or whether an updater writes a secret into the same file",
                )
            if key not in tags and now != image:
                return InputError(
                    f"the update would also change an image of {key[0]}",
                    hint="automate both alike, or give each its own value",
                )
            if was_secret and not is_still_secret:
                return InputError(
                    "the update would write an encrypted image in clear",
                    hint="encrypt that value in the patch file or the patch",
                )
        return None


def render_paths(context: Context, files: Files, paths: Sequence[str]) -> list[Unit]:
    return render(files.snapshot, files.opener, paths, context.settings, context.sources).units


def _can_override(edit: Edit) -> bool:
    return bool(edit.manifest.built_by) and edit.manifest.id.kind != "HelmRelease"


def _objects(units: Sequence[Unit]) -> list[ObjectId]:
    return sorted(manifest.id for unit in units for manifest in unit.manifests)


def _images(units: Sequence[Unit]) -> _Images:
    return {
        (manifest.id, container.name): (container.image, is_secret(manifest, container))
        for unit in units
        for manifest in unit.manifests
        for container in containers_of(manifest)
    }
