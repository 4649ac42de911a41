"""A Difference as the lines of a diff. The terminal colours them, and Markdown puts them in fences."""

import difflib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from keyhaul.printable import short_revision
from keyhaul.review.clusters import SYNCED, listed
from keyhaul.review.diff.result import AccessChange, CiphertextChange, Difference, FieldChange, ObjectChange
from keyhaul.review.printing import inert
from keyhaul.yamlio.objects import dump_yaml

_SIGNS = {"created": "+", "added": "+", "pruned": "-", "removed": "-", "stale": "#", "held": "#"}
_COLOURS = {"+": "green", "-": "red", "!": "cyan", "#": "yellow"}
_ACTIONS = ("created", "configured", "recreated", "pruned", "stale", "held")
# difflib takes quadratic time or worse, so a longer stretch of change is shown whole.
_MOST_LINES_TO_MATCH = 2_000
_CONTEXT = 3


@dataclass(frozen=True)
class Line:
    sign: str
    text: str
    is_heading: bool = False

    def __str__(self) -> str:
        return inert(f"{self.sign} {self.text}") if self.sign else ""

    @property
    def colour(self) -> str | None:
        return _COLOURS.get(self.sign)


def has_changes(difference: Difference) -> bool:
    """A sync leaves a stale or held object as it is, so neither is a change."""
    return bool(difference.access or difference.ciphertexts) or any(
        each.action not in ("stale", "held") for each in difference.objects
    )


def summary(difference: Difference) -> str:
    counts = Counter[str](each.action for each in difference.objects)
    parts = [f"{counts[action]} {action}" for action in _ACTIONS if counts[action]]
    if bare := sum(each.change == "unencrypted" for each in difference.ciphertexts):
        parts.insert(0, f"{bare} file{'s' * (bare > 1)} no longer encrypted")
    if any(each.clusters for each in difference.objects):
        count = len({name for each in difference.objects for name in each.clusters or (SYNCED,)})
        parts[-1] += f" on {count} cluster{'s' * (count > 1)}"
    parts[:0] = _access_counts(difference)
    if files := len(difference.ciphertexts) - bare:
        parts.append(f"{files} encrypted file{'s' * (files > 1)} changed")
    if errors := len(difference.errors):
        parts.append(f"{errors} error{'s' * (errors > 1)}")
    verdict = "Incomplete" if errors else "Changes" if has_changes(difference) else "No change"
    against = (
        "the cluster" if difference.against == "cluster" else short_revision(difference.base or "the base")
    )
    return f"{verdict} against {against}{': ' * bool(parts)}{', '.join(parts)}"


def _access_counts(difference: Difference) -> Iterator[str]:
    for change, count in Counter(each.change for each in difference.access).items():
        yield (
            "key groups changed"
            if change == "regrouped"
            else f"{count} recipient{'s' * (count > 1)} {change}"
        )


def body(difference: Difference) -> Iterator[Line]:
    for section in sections(difference):
        yield from section
        yield Line("", "")


def sections(difference: Difference) -> Iterator[list[Line]]:
    """One for each recipient, object or file, with its heading first."""
    yield from (list(_access_lines(each)) for each in difference.access)
    bare = [each for each in difference.ciphertexts if each.change == "unencrypted"]
    for each in bare:
        what = f": {', '.join(each.keys)}" if each.keys else ", so its values are in clear"
        yield [Line("-", f"{each.file}: no longer encrypted{what}", True)]
    yield from (list(_object_lines(each)) for each in difference.objects)
    yield from (list(_ciphertext_lines(each)) for each in difference.ciphertexts if each not in bare)


def _access_lines(change: AccessChange) -> Iterator[Line]:
    files = {each.file for each in change.places}
    where = next(iter(files)) if len(files) == 1 else f"{len(files)} files"
    if change.change == "regrouped":
        yield Line("!", f"key groups changed ({where})", True)
        yield from (Line("-", f"  {each}") for each in change.before)
        yield from (Line("+", f"  {each}") for each in change.after)
    else:
        key = f"{change.provider} {change.recipient}"
        yield Line(_SIGNS[change.change], f"recipient {change.change}: {key} ({where})", True)
    for place in change.places:
        groups = f"key group {' and '.join(map(str, place.groups))}" if place.groups else None
        yield Line(" ", "  " + ", ".join(filter(None, (place.file, place.part, groups))))


def _object_lines(change: ObjectChange) -> Iterator[Line]:
    label = "/".join(filter(None, (change.kind, change.namespace, change.name)))
    notes = ", ".join(filter(None, (change.file, change.release and f"from {change.release}", change.reason)))
    where = f" on {listed(change.clusters)}" if change.clusters else ""
    heading = f"{label} {change.action}{where}{f' ({notes})' * bool(notes)}"
    yield Line(_SIGNS.get(change.action, "!"), heading, True)
    for field in change.fields:
        yield from _field_lines(field)


def _field_lines(field: FieldChange) -> Iterator[Line]:
    before, after = field.before, field.after
    if field.is_secret:
        yield Line(_SIGNS.get(field.change, "!"), f"  {field.path}: (secret, {field.change})")
    elif isinstance(before, str) and isinstance(after, str) and "\n" in before + after:
        yield Line(" ", f"  {field.path}: |")
        yield from _line_diff(before.split("\n"), after.split("\n"))
    else:
        yield from _value_lines("-", field.path, before) if field.change != "added" else ()
        yield from _value_lines("+", field.path, after) if field.change != "removed" else ()


def _value_lines(sign: str, path: str, value: Any) -> Iterator[Line]:
    if isinstance(value, str) and "\n" in value:
        start, text = " |", value
    elif value and isinstance(value, dict | list):
        start, text = "", dump_yaml([value]).removeprefix("---\n")
    else:  # as JSON, so that 1 and "1" differ
        yield Line(sign, f"  {path}: {json.dumps(value, ensure_ascii=False, default=str)}")
        return
    yield Line(sign, f"  {path}:{start}")
    yield from (Line(sign, f"    {line}") for line in text.removesuffix("\n").split("\n"))


def _line_diff(before: list[str], after: list[str]) -> Iterator[Line]:
    if before[-1] == after[-1] == "":
        before, after = before[:-1], after[:-1]
    start = max(0, _alike(before, after) - _CONTEXT)
    end = max(0, _alike(before[start:][::-1], after[start:][::-1]) - _CONTEXT)
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    if max(len(old), len(new)) > _MOST_LINES_TO_MATCH:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = [
            list(each) for each in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
        ]
    for group in groups:
        yield Line(" ", f"    @@ line {start + group[0][3] + 1} @@")
        for tag, old_start, old_end, new_start, new_end in group:
            yield from (
                Line(" " if tag == "equal" else "-", f"    {each}") for each in old[old_start:old_end]
            )
            yield from (Line("+", f"    {each}") for each in new[new_start:new_end] if tag != "equal")


def _alike(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _ciphertext_lines(change: CiphertextChange) -> Iterator[Line]:
    yield Line(
        _SIGNS.get(change.change, "!"),
        f"{change.file}: ciphertext {change.change}, and no key opens it",
        True,
    )
    added = set(change.added_keys)
    yield from (Line("+" if key in added else " ", f"  {key}") for key in change.keys)
    yield from (Line("-", f"  {key}") for key in change.removed_keys)
