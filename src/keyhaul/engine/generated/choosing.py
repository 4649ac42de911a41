"""Decides, for each drawn part of a unit's fields, between the earlier value and the new one. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from keyhaul.build.charts.probing import CIPHERTEXT, HASH, PEM, RANDOM, STUB, TIME
from keyhaul.engine.generated.credentials import hash_of, is_hash_of, laid_out_like, links, still_serves
from keyhaul.engine.generated.fields import GeneratedField, digest
from keyhaul.engine.generated.parts import OPAQUE, Part, has_stub, parts_of, with_parts
from keyhaul.engine.generated.sealing import Kept

_SHORTEST_SHARED = 4
_MOST_GUESSES = 32


@dataclass(frozen=True, repr=False)
class Live:
    """An earlier value, of which nobody recorded what fed it."""

    value: Any


@dataclass(repr=False, eq=False)
class _Slot:
    field: GeneratedField
    part: Part
    other: Any
    old: Any = None
    is_alike: bool = False
    """`old` is known to have been drawn with the same arguments."""
    is_live: bool = False
    kept: Any = None

    @property
    def value(self) -> Any:
        return self.part.value if self.kept is None else self.kept

    @property
    def is_blind(self) -> bool:
        """It may be made both of something declared and of something drawn, and cannot be checked."""
        part = self.part
        is_mixed = part.kind == CIPHERTEXT and has_stub(part.arguments)
        return (
            (part.kind == OPAQUE or is_mixed) and not self.field.is_checksum and not self.field.is_stamp(part)
        )


class Choice:
    def __init__(self, fields: list[GeneratedField], earlier: dict[str, Kept | Live]) -> None:
        self._fields, self._earlier = fields, earlier
        self._by_field = {field.key: _slots_of(field, earlier.get(field.key)) for field in fields}
        self._slots = [slot for slots in self._by_field.values() for slot in slots]
        self._choose_plain()
        self._choose_certificates()
        self._share()
        for slot in self._of(HASH):
            self._choose_hash(slot)
        self._renew_checksums()

    def values(self) -> dict[str, Any]:
        values = {}
        for field in self._fields:
            slots = self._by_field[field.key]
            chosen = [slot.value for slot in slots]
            is_whole = slots[0].part.kind == OPAQUE
            values[field.key] = chosen[0] if is_whole else with_parts(field.probe, field.sample, chosen)
        return values

    def unproven(self) -> Iterator[GeneratedField]:
        """Those that kept a live value, which may have been made of something that Git no longer says."""
        return (slot.field for slot in self._slots if slot.is_blind and slot.is_live)

    def torn(self) -> Iterator[GeneratedField]:
        """Those with no earlier value to keep, which may hold a password or belong with one that stays."""
        staying = {
            slot.field.inputs
            for slot in self._slots
            if slot.kept is not None and (slot.part.kind in (RANDOM, PEM) or slot.is_blind)
            if not slot.field.is_stamp(slot.part)
        }
        for slot in self._slots:
            field = slot.field
            may_hold = field.key in self._earlier and (field.probe is None or has_stub(field.probe))
            if slot.is_blind and slot.kept is None and (may_hold or field.inputs in staying):
                yield field

    def _of(self, *kinds: str) -> list[_Slot]:
        return [slot for slot in self._slots if slot.part.kind in kinds]

    def _choose_plain(self) -> None:
        slots = self._of(RANDOM, TIME, OPAQUE, CIPHERTEXT)
        renewed = {str(slot.part.value) for slot in slots if self._is_due(slot)}
        renewed -= {str(slot.part.value) for slot in slots if slot.field.is_in_secret}
        for slot in slots:
            is_declared = slot.part.kind == CIPHERTEXT and not has_stub(slot.part.arguments)
            if (slot.is_alike or (slot.is_live and not is_declared)) and str(slot.part.value) not in renewed:
                slot.kept = slot.old

    def _is_due(self, slot: _Slot) -> bool:
        field, old = slot.field, self._earlier.get(slot.field.key)
        is_upgrade = isinstance(old, Kept) and old.inputs != field.inputs and old.outline != field.outline
        return is_upgrade and field.is_stamp(slot.part)

    def _choose_certificates(self) -> None:
        slots = self._of(PEM)
        serving = {
            slot: links(slot.part.value)
            for slot in slots
            if slot.old is not None and still_serves(slot.old, slot.part.value, slot.other)
        }
        copied = {slot.part.value for slot in serving}
        spoilt = {link for slot in slots if slot.part.value not in copied for link in links(slot.part.value)}
        while linked := [slot for slot, own in serving.items() if own & spoilt]:
            spoilt = spoilt.union(*map(serving.pop, linked))
        for slot in serving:
            slot.kept = laid_out_like(slot.part.value, slot.old)

    def _share(self) -> None:
        """A part with no earlier value may repeat one that has, such as a password in an address."""
        slots = [each for each in self._slots if len(str(each.part.value)) >= _SHORTEST_SHARED]
        known = {str(slot.part.value): slot.kept for slot in slots if slot.kept is not None}
        for slot in slots:
            if slot.kept is None:
                slot.kept = known.get(str(slot.part.value))

    def _choose_hash(self, slot: _Slot) -> None:
        for drawn, kept in islice(self._passwords(slot.part.arguments), _MOST_GUESSES):
            if slot.old is not None and drawn == kept and is_hash_of(str(slot.old), kept):
                slot.kept = slot.old
                return
            if is_hash_of(str(slot.part.value), drawn):
                if is_hash_of(str(slot.old), kept):
                    slot.kept = slot.old
                elif drawn != kept:
                    slot.kept = hash_of(kept)
                return
        # The chart has changed the hash, or shows its password nowhere.
        if slot.is_alike or (slot.is_live and has_stub(slot.part.arguments)):
            slot.kept = slot.old

    def _passwords(self, argument: str) -> Iterator[tuple[str, str]]:
        """What the argument may have been in this render, each with what it then is to be."""
        options = [
            {
                str(slot.part.value): str(slot.value) for slot in self._slots if slot.part.stub == stub[0]
            }.items()
            for stub in STUB.finditer(argument)
        ]
        for pairs in product(*options):
            drawn, kept = ([pair[side] for pair in pairs] for side in (0, 1))
            yield _filled(argument, drawn), _filled(argument, kept)

    def _renew_checksums(self) -> None:
        changed = {
            slot.field.inputs
            for slot in self._slots
            if slot.old is not None and slot.value != slot.old and not slot.field.is_checksum
        }
        for slot in self._slots:
            if slot.field.is_checksum and slot.field.inputs in changed:
                slot.kept = None


def _filled(probe: str, values: list[str]) -> str:
    waiting = iter(values)
    return STUB.sub(lambda _: next(waiting), probe)


def _slots_of(field: GeneratedField, earlier: Kept | Live | None) -> list[_Slot]:
    parts = field.parts(field.sample)
    others = field.parts(field.other)
    others = others if len(others) == len(parts) else parts
    slots = [_Slot(field, part, other.value) for part, other in zip(parts, others, strict=True)]
    if isinstance(earlier, Live):
        return _with_live(field, slots, earlier.value)
    if earlier is None:
        return slots
    spare = [Part(*each) for each in earlier.parts]
    if parts[0].kind == OPAQUE:
        # A chart can be unsteady in ways that no stub covers, as in the order of `keys`.
        if earlier.probe == field.digest or earlier.build == field.build:
            slots[0].old, slots[0].is_alike = earlier.value, True
        return slots
    if spare[0].kind == OPAQUE:  # it was not drawn by the chart as it is now
        if earlier.probe == field.digest:
            return [
                _Slot(field, Part(OPAQUE, "", "", field.sample), field.other, earlier.value, is_alike=True)
            ]
        return _with_live(field, slots, earlier.value)
    for names in (("stub", "label"), ("kind", "label"), ("stub",)):
        for slot in (each for each in slots if each.old is None):
            wanted = slot.part._replace(stub=digest(slot.part.stub), label=digest(slot.part.label))
            alike = (
                old for old in spare if all(getattr(old, name) == getattr(wanted, name) for name in names)
            )
            if (old := next(alike, None)) is not None:
                spare.remove(old)
                slot.old, slot.is_alike = old.value, old.stub == wanted.stub
    return slots


def _with_live(field: GeneratedField, slots: list[_Slot], live: Any) -> list[_Slot]:
    if slots[0].part.kind != OPAQUE:
        # The text around the drawn parts may have changed.
        olds = parts_of(field.probe, live) or parts_of(field.probe, field.carried_over(live))
        if len(olds) == len(slots):
            for slot, old in zip(slots, olds, strict=True):
                slot.old, slot.is_live = old.value, True
            return slots
    whole = Part(OPAQUE, "", "", field.sample)
    return [_Slot(field, whole, field.other, field.carried_over(live), is_live=True)]
