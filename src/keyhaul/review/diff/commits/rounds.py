"""Renders two commits in rounds. Each round does the pieces that the last one showed to matter."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.kinds import RESOURCE_SET, is_followed
from keyhaul.errors import KeyhaulError
from keyhaul.memo import Memo
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.review.clusters import all_renders
from keyhaul.review.diff.commits.ciphertexts import now_in_clear
from keyhaul.review.diff.commits.pieces import DIGEST, BuildSkipper, Piece, is_placeholder
from keyhaul.review.diff.commits.releases import touched_releases
from keyhaul.review.diff.commits.sides import Side, SideReference, SkippingOpener, differing, spoke_sides
from keyhaul.review.diff.pairing import is_same
from keyhaul.review.rendering import Review
from keyhaul.source.snapshot import Kind, Snapshot
from keyhaul.tree.graph import OF_THE_HUB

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
        before = Side.of(base, old, review, is_base=True)
        after = Side.of(head, replace(new, hidden=hidden), review, is_base=False)
        due = _due(before, after, memos) if rounds_left else []
        wanted |= {each.key for piece in due for each in (piece, *piece.inner)}
        # Until nothing is due, the Secret with a unit's own keys may still be waiting.
        lopsided = _opened(before) & _unopened(after) | _opened(after) & _unopened(before)
        lopsided = set() if due else lopsided - blind_to - hidden
        bare = now_in_clear(before.rendered, after.rendered) - hidden
        if not (due or lopsided or bare):
            is_spared = any(memo.pieces for memo in memos)
            was, now = all_renders(before.rendered), all_renders(after.rendered)
            has_gap = any(map(_has_argo_gap, now)) or any(map(_has_resource_set, (*was, *now)))
            if not is_spared or not (any(each.errors for each in (*was, *now)) or has_gap):
                return before, after
            rounds_left = 0  # what was left out may be the cause
        blind_to, hidden = blind_to | lopsided, hidden | bare
        rounds_left = max(0, rounds_left - 1)


def _opened(side: Side) -> set[str]:
    return {file.path for file in side.rendered.decrypted if not file.unopened}


def _unopened(side: Side) -> set[str]:
    return {file.path for file in side.rendered.stood_in}


def _has_argo_gap(rendered: Rendered) -> bool:
    """Argo CD finds repositories and clusters by label, so no reference leads to their Secrets."""
    return any(
        not each.is_followed and each.id and each.id.group == "argoproj.io" for each in rendered.own_units
    )


def _has_resource_set(rendered: Rendered) -> bool:
    """Its templates may copy, or sum, any Secret or ConfigMap."""
    return any(each.id and each.id.type == RESOURCE_SET for each in rendered.own_units)


def _due(before: Side, after: Side, memos: list[BuildSkipper]) -> list[Piece]:
    """Each step trusts the render only as far as the steps before it have found nothing to do."""
    blocked = [piece for memo in memos for piece in memo.blocked]
    pieces = {digest: piece for memo in memos for digest, piece in memo.pieces.items()}
    hub = _Round(before, after, pieces)
    # The hub comes last, since a spoke tells it which of its units have to be rendered truly.
    rounds = [*(_Round(*sides, pieces, hub) for sides in spoke_sides(before, after).values()), hub]
    # No reference leads from an ExternalArtifact to its generator or its files, so nothing is spared.
    if any(each.has_artifacts for each in rounds) or any(
        b"ArtifactGenerator" in each.text for each in pieces.values()
    ):
        return [*blocked, *pieces.values()]
    return (
        blocked
        or [*_astray(rounds, pieces), *(piece for each in rounds for piece in each.with_other_inputs())]
        or [piece for each in rounds for piece in each.for_altered_units()]
        or [piece for each in rounds for piece in each.for_changed_objects()]
    )


def _astray(rounds: list["_Round"], pieces: dict[str, Piece]) -> list[Piece]:
    """Those whose placeholder was used up, or met its twin from another unit."""
    seen = {each.digest for one in rounds for piece in one.placed for each in (piece, *piece.inner)}
    seen -= {digest for one in rounds for digest in one.in_problems()}
    return [piece for digest, piece in pieces.items() if digest not in seen]


class _Round:
    """For one cluster."""

    def __init__(
        self, before: Side, after: Side, pieces: dict[str, Piece], hub: "_Round | None" = None
    ) -> None:
        self._before, self._after, self._sides = before, after, (before, after)
        self._pieces, self._hub = pieces, hub
        self._for_spokes: set[str] = set()
        """The hub's units whose inputs a spoke needs."""
        self._places = [
            {
                (unit.name, each.id.name)
                for unit in side.units.values()
                for each in filter(is_placeholder, unit.manifests)
            }
            for side in self._sides
        ]
        self.placed = [self._pieces[each] for each in {digest for side in self._places for _, digest in side}]

    @cached_property
    def _changed(self) -> set[ObjectId]:
        return differing(self._before.objects, self._after.objects)

    @cached_property
    def _altered(self) -> set[str]:
        named, names = set(map(SideReference.to, self._changed)), self._before.units | self._after.units
        on_hub = self._hub._altered if self._hub else ()
        return {name for name in names if name in on_hub or self._is_altered(name, named)}

    @property
    def has_artifacts(self) -> bool:
        return any(each.kind == "ArtifactGenerator" for side in self._sides for each in side.objects)

    def in_problems(self) -> set[str]:
        problems = (each for side in self._sides for each in (*side.rendered.warnings, *side.rendered.errors))
        return {digest for each in problems for digest in DIGEST.findall(str(each))}

    def with_other_inputs(self) -> list[Piece]:
        return [self._pieces[digest] for _, digest in self._places[0] ^ self._places[1]]

    def for_altered_units(self) -> list[Piece]:
        within = [
            self._pieces[digest] for side in self._places for name, digest in side if name in self._altered
        ]
        return [*within, *self._defining(self._needed(self._altered | self._for_spokes, self._changed))]

    def for_changed_objects(self) -> list[Piece]:
        return [*self._defining(self._changed), *self._reading(self._changed)]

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
        releases = touched_releases(
            self._before, self._after, changed, self._hub._changed if self._hub else ()
        )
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
            if self._hub:
                self._hub._for_spokes |= {
                    name.removeprefix(OF_THE_HUB) for name in (*done, *map(str, releases))
                }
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
        return [piece for piece in self.placed if any(map(piece.may_define, asked))]

    def _reading(self, changed: set[ObjectId]) -> list[Piece]:
        """Releases that may take their values or their chart from a changed object."""
        names = {
            each.name.encode(errors="replace")
            for each in changed
            if each.kind in ("Secret", "ConfigMap") or each.group == SOURCE_GROUP
        }
        return [
            piece
            for piece in (self.placed if names else ())
            if b"HelmRelease" in piece.text
            and (
                piece.is_unpredictable
                or _VARIABLE_IN_NAME.search(piece.text)
                or any(each in piece.text for each in names)
            )
        ]


def _real(manifests: Iterable[Manifest]) -> Iterator[Manifest]:
    return (each for each in manifests if not is_placeholder(each))
