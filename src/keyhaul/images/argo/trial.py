"""Builds an Application with an edit in place, since nothing else shows where its images come from."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.argo.application import App, Running
from keyhaul.images.argo.naming import is_same_image
from keyhaul.images.model import Image
from keyhaul.images.workspace import Workspace
from keyhaul.source.snapshot import Kind


class Aim(NamedTuple):
    image: Image
    names: tuple[str, ...]
    """Of the images that it may take the place of."""
    must_show: bool
    """False if no container names it, as under force-update."""

    def is_met(self, running: Running) -> bool:
        wanted = self.image
        return not self.must_show or any(
            is_same_image(each.name, wanted.name)
            and (each.digest == wanted.digest if wanted.digest else each.tag == wanted.tag)
            for each, _ in running
        )


class Trial:
    def __init__(self, app: App, url: str, workspace: Workspace, path: str) -> None:
        self._app, self._url, self._files, self._path = app, url, workspace.files, path

    @cached_property
    def _before(self) -> Running | None:
        """The written branch may not be the rendered one. None if it cannot be built."""
        files, path = self._files, self._path
        stored = {path: files.snapshot.content(path)} if files.kind(path) is Kind.FILE else {}
        try:
            return self._app.running_with(self._url, stored)
        except KeyhaulError as error:
            if error.temporary:
                raise
            return None

    def flaw(self, written: dict[str, bytes], aims: Sequence[Aim]) -> InputError | None:
        if not written and all(each.is_met(self._app.running) for each in aims):
            return None
        try:
            after = self._app.running_with(self._url, written) if written else self._before
        except KeyhaulError as error:
            if error.temporary:
                raise
            if self._before is None:
                return None
            return InputError(f"the update would break the Application's build: {error.message}")
        if after is None:
            return None
        if missed := next((each for each in aims if not each.is_met(after)), None):
            return InputError(
                f"what {self._path} says of {missed.image.name} does not reach the Application's objects",
                hint="see that the Application reads that file and nothing overrides it, and that "
                "helm.image-name, helm.image-tag or kustomize.image-name fit its chart or kustomization",
            )
        names = [name for each in aims for name in each.names]

        def lost(before: Running) -> set[Image]:
            gone = {each for each, _ in before} - {each for each, _ in after}
            return {each for each in gone if not any(is_same_image(each.name, name) for name in names)}

        if not written or not lost(self._app.running) or self._before is None:
            return None
        others, before = lost(self._before), self._before
        # Images of one release may share a tag. They then move together, and keep their names.
        shared = {each.tag for each, _ in before if any(is_same_image(each.name, name) for name in names)}
        kept = {each.name for each, _ in after}
        if any(each.name not in kept or (shared and each.tag not in shared) for each in others):
            return InputError(
                f"the update of {aims[-1].image.name} would change another image of the Application",
                hint="give it a helm.image-name and a helm.image-tag of its own",
            )
        return None
