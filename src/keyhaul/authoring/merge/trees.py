"""A three-way merge of decrypted trees by key path. Where the sides conflict, ours is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from keyhaul.authoring.merge.members import (
    Member,
    Members,
    by_key,
    by_name_or_position,
    merged_order,
    split,
)
from keyhaul.authoring.trees import content
from keyhaul.errors import KeyPath, format_key_path
from keyhaul.secrets.sops.container import Format
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node


@dataclass(frozen=True)
class Conflict:
    path: KeyPath
    """Begins with the document's index if the file has several."""
    reason: str

    def __str__(self) -> str:
        path, document = self.path, ""
        if path and isinstance(index := path[0], int):
            path, document = path[1:], f"document {index + 1}"
        place = ": ".join(filter(None, (document, format_key_path(path))))
        return f"{place or 'the top level'}\t{self.reason}"


def merge_documents(
    format: Format, base: list[Mapping], ours: list[Mapping], theirs: list[Mapping]
) -> tuple[list[Mapping], list[Conflict]]:
    merge = _Merge(comments_follow=format is Format.INI)
    if len(base) <= len(ours) == len(theirs) == 1:
        return [merge.mapping(base[0] if base else Mapping(), ours[0], theirs[0], ())], merge.conflicts
    documents = [each for each in merge.sequence(base, ours, theirs, ()) if isinstance(each, Mapping)]
    if not documents:
        return ours, [Conflict((), "no document would be left")]
    return documents, merge.conflicts


class _Merge:
    def __init__(self, comments_follow: bool) -> None:
        self._direction = -1 if comments_follow else 1
        self.conflicts: list[Conflict] = []

    def mapping(self, base: Mapping, ours: Mapping, theirs: Mapping, path: KeyPath) -> Mapping:
        direction = self._direction if path else 1
        members, feet = zip(*(split(each.items[::direction]) for each in (base, ours, theirs)), strict=True)
        items: list[MapEntry | Comment] = []
        for member in self._members([by_key(each) for each in members], path):
            items += [*member.comments, MapEntry(member.step, member.value)]
        return Mapping([*items, *self._comments(feet, path)][::direction])

    def sequence(
        self,
        base: Sequence[Node | Comment],
        ours: Sequence[Node | Comment],
        theirs: Sequence[Node | Comment],
        path: KeyPath,
    ) -> list[Node | Comment]:
        members, feet = zip(*map(split, (base, ours, theirs)), strict=True)
        items: list[Node | Comment] = []
        for member in self._members(by_name_or_position(*members), path):
            items += [*member.comments, member.value]
        return [*items, *self._comments(feet, path)]

    def _members(self, versions: list[Members], path: KeyPath) -> list[Member]:
        base, ours, theirs = versions
        shared = [each for each in base if each in ours and each in theirs]
        orders = {tuple(filter(set(shared).__contains__, version)) for version in versions}
        if len(orders) == 3 and isinstance(base[shared[0]].step, int):
            self.conflicts.append(Conflict(path, "reordered on both sides"))
        merged = (
            self._member(base.get(identity), ours.get(identity), theirs.get(identity), path)
            for identity in merged_order(base, ours, theirs)
        )
        return [member for member in merged if member]

    def _member(
        self, base: Member | None, ours: Member | None, theirs: Member | None, parent: KeyPath
    ) -> Member | None:
        present = ours or theirs
        assert present
        path = (*parent, present.step)
        if ours and theirs:
            comments = self._comments([base.comments if base else [], ours.comments, theirs.comments], path)
            return Member(ours.step, self._value(base, ours, theirs, path), comments)
        if base is None:
            return present
        if content(base.value) == content(present.value) and set(present.comments) <= set(base.comments):
            return None
        reason = "changed in ours, deleted in theirs" if ours else "deleted in ours, changed in theirs"
        self.conflicts.append(Conflict(path, reason))
        return ours

    def _value(self, base: Member | None, ours: Member, theirs: Member, path: KeyPath) -> Node:
        if content(ours.value) == content(theirs.value) or (
            base and content(base.value) == content(theirs.value)
        ):
            return ours.value
        if base and content(base.value) == content(ours.value):
            return theirs.value
        if ours.is_sure and theirs.is_sure:
            if isinstance(ours.value, Mapping) and isinstance(theirs.value, Mapping):
                old = base.value if base and isinstance(base.value, Mapping) else Mapping()
                return self.mapping(old, ours.value, theirs.value, path)
            if isinstance(ours.value, list) and isinstance(theirs.value, list):
                items = base.value if base and isinstance(base.value, list) else []
                return self.sequence(items, ours.value, theirs.value, path)
        self.conflicts.append(Conflict(path, f"{'changed' if base else 'added'} on both sides"))
        return ours.value

    def _comments(self, versions: Sequence[list[Comment]], path: KeyPath) -> list[Comment]:
        base, ours, theirs = versions
        if theirs in (base, ours):
            return ours
        if ours == base:
            return theirs
        if any(each not in ours and each not in theirs for each in base) and not (
            set(ours) <= set(base) and set(theirs) <= set(base)
        ):
            self.conflicts.append(Conflict(path, "its comment changed on both sides"))
            return ours
        kept = [each for each in ours if each in theirs or each not in base]
        return kept + [each for each in theirs if each not in base and each not in ours]
