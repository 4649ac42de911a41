"""Renders two commits in rounds. Each round does the pieces that the last one showed to matter."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.kinds import RESOURCE_SET, is_followed
from keyhaul.errors import KeyhaulError
from keyhaul.memo import Memo
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.review.diff.commits.ciphertexts import now_in_clear
from keyhaul.review.diff.commits.pieces import DIGEST, BuildSkipper, Piece, is_placeholder
from keyhaul.review.diff.commits.releases import touched_releases
from keyhaul.review.diff.commits.sides import Side, SideReference, SkippingOpener, differing
from keyhaul.review.diff.pairing import is_same
from keyhaul.review.rendering import Review
from keyhaul.source.snapshot import Kind, Snapshot

_VARIABLE_IN_NAME = re.compile(rb"""name\\?["']?:\s*+[^\s:]*\$\{""")
_MOST_ROUNDS = 12


def render_both(base: Snapshot, head: Snapshot, review: Review) -> tuple[Side, Side]:
    shared, keyring = Memo(), review.opener().keyring
    wanted: frozenset[tuple[str, str]] = frozenset()
    blind_to: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()
    # What a command reads is not known.
    rounds_left = 0 if review.settings.manifest_generation else _MOST_ROUNDS
    while True:
        memos = [BuildSkipper(shared, each, wanted if rounds_left else None) for each in (base, head)]
        old, new = (SkippingOpener(keyring, review.ignore_mac, memo, blind_to=blind_to) for memo in memos)
        before = Side(base, old, review, is_base=True)
        after = Side(head, replace(new, hidden=hidden), review, is_base=False)
        due = _Round(before, after, memos).due() if rounds_left else []
        wanted |= {each.key for piece in due for each in (piece, *piece.inner)}
        # Until nothing is due, the Secret with a unit's own keys may still be waiting.
        lopsided = _opened(before) & _unopened(after) | _opened(after) & _unopened(before)
        lopsided = set() if due else lopsided - blind_to - hidden
        bare = now_in_clear(before.rendered, after.rendered) - hidden
        if not (due or lopsided or bare):
            is_spared = any(memo.pieces for memo in memos)
            has_gap = _has_argo_gap(after) or _has_resource_set(before) or _has_resource_set(after)
            if not is_spared or not (before.rendered.errors or after.rendered.errors or has_gap):
                return before, after
            rounds_left = 0  # what was left out may be the cause
        blind_to, hidden = blind_to | lopsided, hidden | bare
        rounds_left = max(0, rounds_left - 1)


def _opened(side: Side) -> set[str]:
    return {file.path for file in side.rendered.decrypted if not file.unopened}


def _unopened(side: Side) -> set[str]:
    return {file.path for file in side.rendered.stood_in}


def _has_argo_gap(side: Side) -> bool:
    """Argo CD finds repositories and clusters by label, so no reference leads to their Secrets."""
    return any(
        not each.is_followed and each.id and each.id.group == "argoproj.io" for each in side.units.values()
    )


def _has_resource_set(side: Side) -> bool:
    """Its templates may copy, or sum, any Secret or ConfigMap."""
    return any(each.id and each.id.type == RESOURCE_SET for each in side.units.values())


class _Round:
    def __init__(self, before: Side, after: Side, memos: list[BuildSkipper]) -> None:
        self._before, self._after, self._sides = before, after, (before, after)
        self._blocked = [piece for memo in memos for piece in memo.blocked]
        self._pieces = {digest: piece for memo in memos for digest, piece in memo.pieces.items()}
        self._places = [
            {
                (unit.name, each.id.name)
                for unit in side.units.values()
                for each in filter(is_placeholder, unit.manifests)
            }
            for side in self._sides
        ]
        self._placed = [
            self._pieces[each] for each in {digest for side in self._places for _, digest in side}
        ]

    def due(self) -> list[Piece]:
        """Each step trusts the render only as far as the steps before it have found nothing to do."""
        if self._has_artifacts():
            return [*self._blocked, *self._pieces.values()]
        if first := self._blocked or [*self._astray(), *self._with_other_inputs()]:
            return first
        changed = differing(self._before.objects, self._after.objects)
        named = set(map(SideReference.to, changed))
        altered = {name for name in self._before.units | self._after.units if self._is_altered(name, named)}
        in_altered = [
            self._pieces[digest] for side in self._places for name, digest in side if name in altered
        ]
        needed = self._needed(altered, changed)
        return [*in_altered, *self._defining(needed)] or [*self._defining(changed), *self._reading(changed)]

    def _has_artifacts(self) -> bool:
        """No reference leads from an ExternalArtifact to its generator or its files, so nothing is spared."""
        is_built = any(each.kind == "ArtifactGenerator" for side in self._sides for each in side.objects)
        return is_built or any(b"ArtifactGenerator" in piece.text for piece in self._pieces.values())

    def _astray(self) -> list[Piece]:
        """Those whose placeholder was used up, or met its twin from another unit."""
        seen = {each.digest for piece in self._placed for each in (piece, *piece.inner)}
        problems = (each for side in self._sides for each in (*side.rendered.warnings, *side.rendered.errors))
        seen -= {digest for each in problems for digest in DIGEST.findall(str(each))}
        return [piece for digest, piece in self._pieces.items() if digest not in seen]

    def _with_other_inputs(self) -> list[Piece]:
        return [self._pieces[digest] for _, digest in self._places[0] ^ self._places[1]]

    def _is_altered(self, name: str, changed: set[SideReference]) -> bool:
        """Whether the same files may give other objects in this unit."""
        old, new = self._before.units.get(name), self._after.units.get(name)
        if not old or not new:
            return True
        if not is_same(*(each.declared_by and each.declared_by.body for each in (old, new))):
            return True
        return not changed.isdisjoint(self._after.read_by(new))

    def _needed(self, altered: set[str], changed: set[ObjectId]) -> set[ObjectId]:
        """The variables, values and sources of all that has to be rendered truly."""
        releases = touched_releases(self._before, self._after, changed)
        needed: set[SideReference] = set()
        for side in self._sides:
            due = [each for each in side.units.values() if each.name in altered or self._must_be_true(each)]
            for declared, namespace in ((side.objects.get(each), each.namespace) for each in releases):
                due += [declared.unit] if declared else []
                due += (
                    self._providers(side, side.reads(declared.manifest, namespace), needed)
                    if declared
                    else []
                )
            done: set[str] = set()
            while due:
                if (unit := due.pop()).name not in done:
                    done.add(unit.name)
                    due += self._providers(side, side.read_by(unit), needed)
        return {
            ObjectId("", *each) for each in needed if any(each not in side.referred for side in self._sides)
        }

    @staticmethod
    def _providers(side: Side, references: set[SideReference], needed: set[SideReference]) -> list[Unit]:
        needed |= references
        return [side.referred[each].unit for each in references if each in side.referred]

    def _must_be_true(self, unit: Unit) -> bool:
        if unit.errors or not unit.is_followed:
            return True
        old, new = (
            {each.file for each in _real(side.units.get(unit.name, unit).manifests)} for side in self._sides
        )
        if old != new or any(each.built_by or is_followed(each) for each in _real(unit.manifests)):
            return True
        return not all(map(self._is_same_file, new))

    def _is_same_file(self, path: str) -> bool:
        with suppress(KeyhaulError):
            if all(side.snapshot.kind(path) is Kind.FILE for side in self._sides):
                return self._before.snapshot.content(path) == self._after.snapshot.content(path)
        return False

    def _defining(self, ids: Iterable[ObjectId]) -> list[Piece]:
        """Also finds a second definition of a changed object. Flux's own source is always built."""
        asked = [each for each in ids if each.kind != "GitRepository"]
        return [piece for piece in self._placed if any(map(piece.may_define, asked))]

    def _reading(self, changed: set[ObjectId]) -> list[Piece]:
        """Releases that may take their values or their chart from a changed object."""
        names = {
            each.name.encode(errors="replace")
            for each in changed
            if each.kind in ("Secret", "ConfigMap") or each.group == SOURCE_GROUP
        }
        return [
            piece
            for piece in (self._placed if names else ())
            if b"HelmRelease" in piece.text
            and (
                piece.is_unpredictable
                or _VARIABLE_IN_NAME.search(piece.text)
                or any(each in piece.text for each in names)
            )
        ]


def _real(manifests: Iterable[Manifest]) -> Iterator[Manifest]:
    return (each for each in manifests if not is_placeholder(each))
