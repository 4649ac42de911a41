"""What one ImageUpdateAutomation does to the files of its repository."""

import posixpath
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from keyhaul.build.context import Context
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.images.automation import Automation, Wanted
from keyhaul.images.flux.markers import Marker, folder_of, markers_in, yaml_files
from keyhaul.images.flux.message import DEFAULT, Edit, Owner, message
from keyhaul.images.flux.objects import ImageObject
from keyhaul.images.flux.source import Source
from keyhaul.images.flux.spec import AutomationSpec, duration
from keyhaul.images.model import Change, Image, Place, Policy
from keyhaul.images.target import Target
from keyhaul.images.workspace import Workspace
from keyhaul.model import Manifest
from keyhaul.redact import MASK

_IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))
_NO_OWNER = "", Owner("", "", "", "")


class Followed(NamedTuple):
    policy: Policy
    is_suspended: bool

    @property
    def hides_name(self) -> bool:
        """The image's name is stored encrypted, so it is never written in clear."""
        return self.policy.repository.is_secret


class _Spot(NamedTuple):
    """One whole reference, or the parts of one."""

    place: Place
    markers: list[Marker]
    followed: Followed
    shown: Mapping[Marker, Owner]


class FluxAutomation(Automation):
    def __init__(
        self,
        own: ImageObject,
        spec: AutomationSpec,
        context: Context,
        target: Target,
        followed: Mapping[tuple[str, ...], Followed],
    ) -> None:
        """`followed` is by namespace and name."""
        super().__init__(str(own.id), context, target, [each.policy for each in followed.values()])
        self._own, self._spec, self._followed = own, spec, followed
        self._edits: dict[tuple[Place, Image], list[Edit]] = {}
        self.paused = "it has spec.suspend" if spec.suspend else ""
        self.seconds = duration(spec.interval, "interval") or self.seconds

    def places(self, workspace: Workspace) -> list[Place]:
        return [each.place for each in self._spots(workspace)]

    def update(self, workspace: Workspace, wanted: Wanted) -> list[Change]:
        changes, self._edits, spots = [], {}, self._spots(workspace)
        texts = {each: each.value.text for spot in spots for each in spot.markers}
        edited: set[str] = set()
        for spot in spots:
            if spot.place.frozen or (image := wanted(spot.place)) is None:
                continue
            image = _settled(spot, image)
            try:
                edits = self._write(workspace, spot, image)
            except KeyhaulError as error:
                # A name with no tag, or a tag with another's digest, must not be committed.
                _restore(workspace, {each: each.value.text for each in spot.markers})
                workspace.problems.append(error.at(spot.place.file, spot.place.line))
                continue
            if edits:
                changes.append(Change(spot.place, image))
                self._edits.setdefault((spot.place, image), []).extend(edits)
                texts |= {each: _text(each, image) for each in spot.markers}
                edited |= {each.file for each in spot.markers}
        # An alias with a marker of its own must not follow its anchor to another policy's image.
        _restore(workspace, {each: text for each, text in texts.items() if each.file in edited})
        return changes

    def updates_another_branch(self) -> bool:
        return Source.of(self._own, self._spec).is_another_branch

    def _write(self, workspace: Workspace, spot: _Spot, image: Image) -> list[Edit]:
        edits, place = [], spot.place
        folder = folder_of(workspace.files, self._spec.update.path) or ""
        is_shown = not (place.is_secret or spot.followed.hides_name)
        for marker in spot.markers:
            value, new = marker.value, _text(marker, image)
            if new != value.text:
                workspace.set(marker.file, value.document, value.path, new)
                start = posixpath.dirname(folder) if marker.file == folder else folder
                file, owner = posixpath.relpath(f"/{marker.file}", f"/{start}"), spot.shown[marker]
                texts = (MASK, MASK) if value.is_secret else (value.text, new)
                edits.append(Edit(file, owner, marker.setter, *texts, image if is_shown else None))
        return edits

    def message(self, changes: Sequence[Change]) -> str:
        commit, manifest = self._spec.git.commit, self._own.manifest
        if not commit.message_template or _hides(manifest, "messageTemplate"):
            return DEFAULT
        values = {
            key: MASK if _hides(manifest, "messageTemplateValues", key) else text
            for key, text in commit.message_template_values.items()
            if ("spec", "git", "commit", "messageTemplateValues", key) not in manifest.mask.keys
        }
        edits = [edit for each in dict.fromkeys(changes) for edit in self._edits[each]]
        with self._own.blamed():
            return message(self.context, commit.message_template, self._own.id, values, edits)

    def _spots(self, workspace: Workspace) -> list[_Spot]:
        groups: list[list[Marker]] = []
        owners: dict[str, dict[int, tuple[str, Owner]]] = {}
        try:
            if folder_of(workspace.files, self._spec.update.path) is None:
                raise InputError(
                    f"it is outside SOURCE, which is the folder {workspace.files.snapshot.origin.prefix}",
                    key_path=("spec", "update", "path"),
                    hint="give the root of the repository as SOURCE, and the folder with --path",
                )
            paths = yaml_files(workspace.files, self._spec.update.path) if self._followed else []
        except KeyhaulError as error:
            _report(workspace, self._own.placed(error))
            return []
        for path in paths:
            try:
                markers = [each for each in markers_in(workspace, path) if each.policy in self._followed]
                owners[path] = _owners(workspace, path) if markers else {}
            except KeyhaulError as error:
                _report(workspace, error.at(path))
                continue
            groups += _grouped(markers)
        return [self._spot(group, owners) for group in _with_digests_joined(groups)]

    def _spot(self, markers: list[Marker], owners: Mapping[str, Mapping[int, tuple[str, Owner]]]) -> _Spot:
        first = markers[0]
        followed, parts = self._followed[first.policy], {each.form: each.value.text for each in markers[::-1]}
        if "" in parts:
            current = Image.parse(parts[""])
        else:
            name = parts.get("name", followed.policy.repository.name)
            current = Image(name, parts.get("tag", ""), parts.get("digest", ""))
        owned = {each: owners[each.file].get(each.value.document, _NO_OWNER) for each in markers}
        place = Place(
            followed.policy,
            first.file,
            first.value.line,
            owned[first][0],
            current,
            is_secret=any(each.value.is_secret for each in markers)
            or (followed.hides_name and not parts.keys() & {"", "name"}),
            frozen="its ImagePolicy has spec.suspend" if followed.is_suspended else "",
        )
        return _Spot(place, markers, followed, {each: shown for each, (_, shown) in owned.items()})


def _settled(spot: _Spot, image: Image) -> Image:
    current, policy = spot.place.current, spot.place.policy
    is_named_in_clear = any(each.form in ("", "name") and not each.value.is_secret for each in spot.markers)
    keeps_name = spot.followed.hides_name and is_named_in_clear
    image = image._replace(name=current.name if keeps_name else policy.repository.name)
    if policy.rule.digests == "if-not-present" and current.digest and current[:2] == image[:2]:
        return current
    return image


def _text(marker: Marker, image: Image) -> str:
    return getattr(image, marker.form) if marker.form else str(image)


def _restore(workspace: Workspace, texts: Mapping[Marker, str]) -> None:
    files = {each.file for each in texts}
    now = {(file, each.document, each.path): each.text for file in files for each in workspace.values(file)}
    for (file, value, _), text in texts.items():
        if now.get((file, value.document, value.path), text) != text:
            workspace.set(file, value.document, value.path, text)


def _with_digests_joined(groups: list[list[Marker]]) -> list[list[Marker]]:
    """A digest with no tag beside it is that of the nearest tag. Alone, it could move without that."""
    tagged: dict[tuple[str, ...], list[tuple[list[Marker], bool]]] = {}
    loose = []
    for group in groups:
        forms = {each.form: each for each in group}
        if "tag" in forms:
            tagged.setdefault(group[0].policy, []).append((group, "digest" in forms))
        elif "digest" in forms:
            loose.append((group, forms["digest"]))
    for group, digest in loose:
        rivals = [
            (_nearness(other[0], digest), not is_whole, other)
            for other, is_whole in tagged.get(digest.policy, ())
            if other[0].file == digest.file or not is_whole
        ]
        if rivals:
            group.remove(digest)
            max(rivals, key=lambda each: each[:2])[2].append(digest)
    return list(filter(None, groups))


def _nearness(*markers: Marker) -> int:
    """How many folders and keys they share."""
    addresses = ((*each.file.split("/"), each.value.document, *each.value.path) for each in markers)
    return len(list(takewhile(lambda steps: len(set(steps)) == 1, zip(*addresses, strict=False))))


def _grouped(markers: Sequence[Marker]) -> list[list[Marker]]:
    """A name, a tag and a digest in one map are one image, so they move together or not at all."""
    groups: list[list[Marker]] = []
    last: dict[object, list[Marker]] = {}
    for marker in markers:
        key = marker.value.document, marker.value.path[:-1], marker.policy
        if marker.form and key in last and all(each.form != marker.form for each in last[key]):
            last[key].append(marker)
            continue
        groups.append([marker])
        if marker.form:
            last[key] = groups[-1]
    return groups


def _owners(workspace: Workspace, path: str) -> dict[int, tuple[str, Owner]]:
    """Each document's object: as keyhaul lists it, and as a commit message may show it."""
    found = {(each.document, each.path): each for each in workspace.values(path) if each.path in _IDENTITY}
    owners = {}
    for document in {document for document, _ in found}:
        values = [found.get((document, each)) for each in _IDENTITY]
        _, kind, name, namespace = (each.text if each else "" for each in values)
        shown = Owner(*("" if each is None else MASK if each.is_secret else each.text for each in values))
        owners[document] = "/".join(filter(None, (kind, namespace, name))) if kind and name else "", shown
    return owners


def _hides(manifest: Manifest, *path: str) -> bool:
    return manifest.mask.hides(("spec", "git", "commit", *path)) or manifest.mask.hides(
        ("spec", "commit", *path)
    )


def _report(workspace: Workspace, error: KeyhaulError) -> None:
    """Once, although both `places` and `update` meet it."""
    if all(str(each) != str(error) for each in workspace.problems):
        workspace.problems.append(error)
