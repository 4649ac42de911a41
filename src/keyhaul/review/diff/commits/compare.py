"""What changes from one commit to another, object by object. It needs no cluster."""

import copy
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from keyhaul.build.committed import Committed
from keyhaul.build.parallel import in_parallel
from keyhaul.dialects.helm.release import is_release
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.programs.threads import in_background
from keyhaul.review.clusters import in_lanes, name_on_hub
from keyhaul.review.diff.access.signs import shows_encryption
from keyhaul.review.diff.commits.ciphertexts import ciphertext_changes
from keyhaul.review.diff.commits.departures import with_holds
from keyhaul.review.diff.commits.releases import ComparedReleases, lacks_a_file, touched_releases
from keyhaul.review.diff.commits.rounds import render_both
from keyhaul.review.diff.commits.sides import DeclaredSide, Side, by_id, differing, spoke_sides
from keyhaul.review.diff.fields import field_changes
from keyhaul.review.diff.folding import folded
from keyhaul.review.diff.result import Difference, ObjectChange
from keyhaul.review.rendering import Review
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.graph import OF_THE_HUB

Objects = dict[ObjectId, DeclaredSide]

_NOT_COMPARED = "the chart's objects are not compared"
_HASH_SUFFIX = re.compile(r"-[24-9bcdfghkmt]{10}$")


def against_commit(base: Snapshot, head: Snapshot, review: Review) -> Difference:
    committed = Committed(head)
    listed = in_background(lambda: committed.paths)
    before, after = render_both(base, head, review)
    difference = Difference(against="commit", base=base.origin.revision, revision=head.origin.revision)
    _add_cluster(difference, before, after)
    _add_spokes(difference, before, after)
    difference.ciphertexts = ciphertext_changes(before.rendered, after.rendered)
    listed.result()
    if shows_encryption(before.rendered, after.rendered, committed, review.paths):
        _add_access(difference, before, after, review)
    difference.ok = not difference.errors
    return difference


def _add_cluster(
    difference: Difference, before: Side, after: Side, on_hub: Collection[ObjectId] = ()
) -> None:
    _add_problems(difference, before, after)
    doubts = _Doubts(before, after)
    for change, declared in _changes(*_without_false_hashes(_staying(before), _staying(after))):
        difference.objects += doubts.weighed(change, declared)
    _add_releases(difference, before, after, doubts, on_hub)
    difference.objects = with_holds(difference.objects, before, after)


def _staying(side: Side) -> Objects:
    """A HelmRelease for another cluster is compared there."""
    leaving = {
        each.id
        for each in side.units.values()
        if each.id and is_release(each.id) and each.runs_on and not each.errors
    }
    return (
        {key: each for key, each in side.objects.items() if key not in leaving} if leaving else side.objects
    )


def _add_spokes(difference: Difference, before: Side, after: Side) -> None:
    if not (spokes := spoke_sides(before, after)):
        return
    changed, told = differing(before.objects, after.objects), set(difference.warnings)

    def compare(name: str) -> Difference:
        old, new = spokes[name]
        _add_cluster(part := Difference(against="commit"), old, new, changed)
        for at, change in enumerate(part.objects):
            side = old if change.action in ("pruned", "held") else new
            unit = storable(name_on_hub(side.rendered, change.unit))
            part.objects[at] = structs.replace(
                change, clusters=(name,), unit=unit, release=change.release and unit
            )
        return part

    for name, part in sorted(in_lanes(compare, [list(spokes)]).items()):
        difference.objects += part.objects
        difference.errors += [structs.replace(each, cluster=name) for each in part.errors]
        difference.warnings += [
            structs.replace(each, cluster=name) for each in part.warnings if each not in told
        ]
    difference.objects = folded(difference.objects)


def _add_access(difference: Difference, before: Side, after: Side, review: Review) -> None:
    from keyhaul.review.diff.access.compare import access_changes

    difference.access, unread = access_changes(before.rendered, after.rendered, review)
    failed = {each.file for each in difference.errors}
    prefix = "its recipients are not compared"
    difference.warnings += [_worded(prefix, each) for each in unread if each.file not in failed]


def _add_problems(difference: Difference, before: Side, after: Side) -> None:
    """A warning that the base has too is no news, unless it means that a unit was not compared."""
    old, new = before.rendered, after.rendered
    known = {(each.file, each.subject, each.message) for each in old.context.warnings}
    known |= {(each.file, None, f"not applied: {each.reason}") for each in old.skipped}
    difference.errors += [Problem.of(each) for each in new.errors if not lacks_a_file(each)]
    difference.warnings += [_worded(_NOT_COMPARED, each) for each in new.errors if lacks_a_file(each)]
    difference.warnings += [
        Problem.of(each)
        for each in new.warnings
        if (each.file, each.subject, each.message) not in known or each.message.startswith("not followed")
    ]
    failing = {name for name, unit in after.units.items() if unit.errors}
    mended = [error for unit in old.own_units if unit.name not in failing for error in unit.errors]
    difference.warnings += [_worded("in the base", each) for each in mended]


def _add_releases(
    difference: Difference, before: Side, after: Side, doubts: "_Doubts", on_hub: Collection[ObjectId]
) -> None:
    old, new = ComparedReleases(before), ComparedReleases(after)
    touched = touched_releases(before, after, differing(before.objects, after.objects), on_hub)
    listed = [
        each for each in touched if each in after.objects or doubts.is_surely_gone(before.objects[each])
    ]
    # One commit after the other, so that the second finds in the memo what the first has templated.
    pairs = in_parallel(lambda each: (old.templated(each), new.templated(each)), listed)
    old_units, new_units = [], []
    for was, now in pairs:
        if now.error and not now.is_unknown:
            difference.errors.append(Problem.of(now.error))
        elif error := now.error or was.error:
            where = "" if now.error else "in the base: "
            difference.warnings.append(_worded(where + _NOT_COMPARED, error))
        else:
            old_units += was.units
            new_units += now.units
    changes = _changes(by_id(old_units, before.namespace), by_id(new_units, after.namespace))
    difference.objects += [structs.replace(change, release=change.unit) for change, _ in changes]


def _worded(prefix: str, error: KeyhaulError) -> Problem:
    error = copy.copy(error)
    error.message = f"{prefix}: {error.message}"
    return Problem.of(error)


def _changes(before: Objects, after: Objects) -> Iterator[tuple[ObjectChange, DeclaredSide]]:
    for object_id in sorted(
        differing(before, after), key=lambda each: (each.namespace, each.kind, each.name, each.group)
    ):
        old, new = before.get(object_id), after.get(object_id)
        unit, manifest = declared = new or before[object_id]
        fields = field_changes(old.manifest if old else None, new.manifest) if new else ()
        is_unnamed = holds_stand_in(list(object_id))
        if (old and new and not fields) or (is_unnamed and not (old and new)):
            continue  # written another way, or told only by its file's ciphertext
        namespace = object_id.namespace and (manifest.id.namespace or unit.policy.namespace)
        kind, namespace, name, api_version = (
            "<encrypted>" if holds_stand_in(each) else storable(each)
            for each in (object_id.kind, namespace, object_id.name, manifest.body["apiVersion"])
        )
        change = ObjectChange(
            action="configured" if old and new else "created" if new else "pruned",
            api_version=api_version,
            kind=kind,
            namespace=namespace or None,
            name=name,
            unit=storable(unit.name),
            file=storable(manifest.file),
            fields=fields,
        )
        yield change, declared


class _Doubts:
    """An object that one commit seems to lack may be in a part of it that could not be read."""

    def __init__(self, before: Side, after: Side) -> None:
        self._before, self._after = before, after
        self._unread = [_unread(side) for side in (before, after)]
        self._has_failures = any(
            unit.errors for side in (after, after.hub) if side for unit in side.units.values()
        )
        self._unopened = [
            {file.path for file in side.rendered.stood_in if file.is_opaque}
            | {each.manifest.file for key, each in side.objects.items() if holds_stand_in(list(key))}
            for side in (before, after)
        ]

    def weighed(self, change: ObjectChange, declared: DeclaredSide) -> list[ObjectChange]:
        if change.action == "created":
            if declared.manifest.file in self._unopened[0]:
                return [structs.replace(change, reason="no key opens its file in the base", fields=())]
            if self._unread[0] & self._after.lineage(declared.unit):
                return [structs.replace(change, reason="the base of its unit does not render", fields=())]
        if change.action != "pruned" or self.is_surely_gone(declared):
            return [change]
        if self._is_unread(declared):
            return []
        return [structs.replace(change, action="held", reason="it may be in a unit that does not render")]

    def is_surely_gone(self, declared: DeclaredSide) -> bool:
        return not self._is_unread(declared) and not self._has_failures

    def _is_unread(self, declared: DeclaredSide) -> bool:
        is_in_failed_unit = bool(self._unread[1] & self._before.lineage(declared.unit))
        return is_in_failed_unit or declared.manifest.file in self._unopened[1]


def _unread(side: Side) -> set[str]:
    """On a spoke also the hub's, by either name that they can have there."""
    own = {name for name, unit in side.units.items() if unit.errors or not unit.is_followed}
    return own | {
        prefix + name for name in (_unread(side.hub) if side.hub else ()) for prefix in ("", OF_THE_HUB)
    }


def _without_false_hashes(*sides: Objects) -> list[Objects]:
    """kustomize names a generated object by its content, so a name made from stand-ins means nothing."""
    names = {
        object_id.name: _HASH_SUFFIX.sub("-<hash>", object_id.name)
        for objects in sides
        for object_id, (_, manifest) in objects.items()
        if object_id.kind in ("Secret", "ConfigMap")
        and _HASH_SUFFIX.search(object_id.name)
        and holds_stand_in(manifest.body)
    }

    def renamed(manifest: Manifest) -> Manifest:
        return replace(manifest, body=_mapped(manifest.body, lambda text: names.get(text, text)))

    return [
        {
            object_id._replace(name=names.get(object_id.name, object_id.name)): DeclaredSide(
                unit, renamed(manifest)
            )
            for object_id, (unit, manifest) in objects.items()
        }
        if names
        else objects
        for objects in sides
    ]


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(child, change) for key, child in value.items()}
    if isinstance(value, list):
        return [_mapped(child, change) for child in value]
    return change(value) if isinstance(value, str) else value
