"""What `check` says of image objects and markers. It reads no Secret, and is silent where it cannot know."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from keyhaul.build.problems import MissingObjectError
from keyhaul.build.rendered import Rendered
from keyhaul.errors import InputError, KeyhaulError, RejectedError
from keyhaul.images.automation import Scene
from keyhaul.images.flux.markers import markers_in, yaml_files
from keyhaul.images.flux.objects import AUTOMATION, POLICY, REPOSITORY, ImageObject, ImageObjects
from keyhaul.images.flux.source import Source
from keyhaul.images.flux.spec import AutomationSpec, PolicySpec, RepositorySpec
from keyhaul.images.workspace import Workspace
from keyhaul.secrets.files import Files
from keyhaul.secrets.stand_in import holds_stand_in

_MENTION = re.compile(rb'"\$imagepolicy"\s*:\s*"([^":]*):([^":]*)')


class UnknownPolicyError(InputError):
    code = "unknown-image-policy"


class UnusedPolicyError(InputError):
    code = "unused-image-policy"


def findings(
    wholes: Sequence[Scene], fragments: Sequence[Scene], *, are_all: bool
) -> Iterator[tuple[Rendered, KeyhaulError]]:
    """Clusters share files, so one's marker may name another's policy. `are_all` if no tree is left out."""
    trees = [_Tree(each) for each in wholes]
    # A fragment does not show into which namespace its objects go.
    loose = {each.id.name for scene in fragments for each in ImageObjects(scene).of_kind(POLICY)}
    known = {(each.id.namespace, each.id.name) for tree in trees for each in tree.objects.of_kind(POLICY)}
    used = {_written_at(each) for tree in trees for each in tree.maybe_used()}
    for tree in trees:
        policies = tree.objects.of_kind(POLICY)
        errors = [*tree.broken(), *(_unused(each) for each in policies if _written_at(each) not in used)]
        if all(each.is_known for each in trees):
            errors += tree.unknown(known, loose, everywhere=are_all)
        yield from ((tree.rendered, each) for each in errors)


class _Tree:
    def __init__(self, scene: Scene) -> None:
        self.objects, self.rendered = ImageObjects(scene), scene.rendered
        self._files = scene.rendered.context.synced
        self._problems: list[KeyhaulError] = []
        self._paths: dict[str, list[str]] = {}
        """For the automations that update the files at hand."""
        for own in self.objects.of_kind(AUTOMATION):
            try:
                self._read(own)
            except MissingObjectError:
                pass  # the cluster may have its GitRepository
            except KeyhaulError as error:
                self._problems += [] if self._is_vague(own) else [own.placed(error)]

    def _read(self, own: ImageObject) -> None:
        spec = own.read(AutomationSpec)
        source = Source.of(own, spec)
        _ = source.branch
        if not self._is_vague(own) and source.is_at_hand:
            self._paths[str(own.id)] = yaml_files(self._files, spec.update.path)

    def _is_vague(self, own: ImageObject) -> bool:
        return own.manifest.is_unresolved or (
            self.rendered.may_hold_stand_ins and holds_stand_in(own.manifest.body)
        )

    @cached_property
    def is_known(self) -> bool:
        """Whether each of its image objects is there, under its real name."""
        rendered = self.rendered
        if not all(each.is_followed and not (each.errors or each.awaited) for each in rendered.units):
            return False
        if self.objects.problems or any(each.is_opaque for each in rendered.stood_in):
            return False
        if any("${" in "".join(each.id) for each in self._all()):
            return False
        return not rendered.stood_in or not any(holds_stand_in(list(each.id)) for each in rendered.manifests)

    def _all(self) -> list[ImageObject]:
        return [each for kind in (REPOSITORY, POLICY, AUTOMATION) for each in self.objects.of_kind(kind)]

    def broken(self) -> Iterator[KeyhaulError]:
        yield from self._problems
        for own in (*self.objects.of_kind(REPOSITORY), *self.objects.of_kind(POLICY)):
            try:
                if not self._is_vague(own):
                    self._check(own)
            except KeyhaulError as error:
                if error.subject is None:  # or else its ImageRepository is at fault
                    yield own.placed(error)

    def _check(self, own: ImageObject) -> None:
        if own.id.kind == REPOSITORY:
            own.read(RepositorySpec)
            return
        spec = own.read(PolicySpec)
        try:
            with suppress(RejectedError):  # only the cluster knows a namespace's labels
                self.objects.repository_of(own, spec)
        except MissingObjectError:
            if self.is_known:
                raise

    def maybe_used(self) -> Iterator[ImageObject]:
        """Of its policies. With no automation in a namespace, another repository may declare one."""
        used = {subject: _mentioned(self._files, paths) for subject, paths in self._paths.items()}
        automations = self.objects.of_kind(AUTOMATION)
        for policy in self.objects.of_kind(POLICY):
            beside = [
                used.get(str(each.id)) for each in automations if each.id.namespace == policy.id.namespace
            ]
            if not (self.is_known and beside) or any(
                each is None or policy.id[2:] in each for each in beside
            ):
                yield policy

    def unknown(
        self, known: set[tuple[str, str]], loose: set[str], *, everywhere: bool
    ) -> Iterator[KeyhaulError]:
        paths = {path for each in self._paths.values() for path in each}
        if not everywhere:
            paths &= {each.path for files in self.rendered.context.all_files() for each in files.looked_at()}
        namespaces = {each.id.namespace for each in self.objects.of_kind(AUTOMATION)}
        workspace = Workspace(self._files)
        for path in sorted(paths):
            for marker in markers_in(workspace, path) if _is_clear(self._files, path) else ():
                if not marker.policy:
                    message = "the marker is not NAMESPACE:NAME, with :name, :tag or :digest if need be"
                elif marker.policy[0] in namespaces or marker.policy[1] in {name for _, name in known}:
                    if marker.policy in known or marker.policy[1] in loose:
                        continue
                    message = f"the marker's {POLICY} {'/'.join(marker.policy)} is not in the repository"
                else:
                    continue  # another repository may automate that namespace
                hint = "correct the marker, or declare the policy"
                yield UnknownPolicyError(message, file=path, line=marker.value.line, hint=hint)


def _written_at(policy: ImageObject) -> tuple[object, ...]:
    """A base may give every cluster the policies of all."""
    return policy.manifest.file, policy.manifest.line, policy.id.name


def _unused(policy: ImageObject) -> KeyhaulError:
    marker = f'# {{"$imagepolicy": "{policy.id.namespace}:{policy.id.name}"}}'
    message = "no marker names it, in the files that the automations of its namespace update"
    hint = f"end the image's line with {marker}, widen update.path, or remove the policy"
    return policy.placed(UnusedPolicyError(message, hint=hint))


def _is_clear(files: Files, path: str) -> bool:
    with suppress(KeyhaulError):
        stored = files.peek(path)
        return not (stored.sops or stored.decryptions or stored.unopened)
    return False


def _mentioned(files: Files, paths: Sequence[str]) -> set[tuple[str, ...]] | None:
    """The policies that these files name. None if one may name any."""
    found: set[tuple[str, ...]] = set()
    workspace = Workspace(files)
    for path in paths:
        try:
            stored = files.peek(path)
        except KeyhaulError:
            return None
        if stored.unopened:
            return None
        found |= {
            (each[1].decode(errors="replace"), each[2].decode(errors="replace"))
            for each in _MENTION.finditer(stored.data)
        }
        if stored.sops:
            found |= {each.policy for each in markers_in(workspace, path)}
    return None if workspace.problems else found
