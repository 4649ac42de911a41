"""An object may be defined only once in all that is synced."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from keyhaul.build.hook_names import drop_displacing_hooks
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit
from keyhaul.yamlio.objects import leaves

_SOURCES, _NOTIFICATIONS = "source.toolkit.fluxcd.io", "notification.toolkit.fluxcd.io"
_ONLY_WHEN = ("interval", "timeout")


class DuplicateError(InputError):
    code = "duplicate"


Precedence = Callable[[ObjectId, Unit], int]
"""How good a unit's claim to an object is. Higher wins."""


def fail_duplicates(
    units: Sequence[Unit],
    identify: Callable[[Unit, Manifest], ObjectId],
    precedence: Precedence = lambda _object_id, _unit: 0,
) -> list[KeyhaulError]:
    """The unit with the lesser claim fails. If neither has one, both do, since neither is known to be right.

    Flux and Argo CD trees often repeat an object exactly. One unit keeps it, and a warning is returned.
    A suspended unit applies nothing, so it gives way to any other.
    """
    clashes = drop_displacing_hooks(units, identify)
    claims: dict[ObjectId, list[tuple[Unit, Manifest]]] = defaultdict(list)
    for unit in units:
        for manifest in unit.manifests:
            # Otherwise each gets a name of its own from generateName, or is made anew for each run.
            if manifest.body["metadata"].get("name") and not manifest.gives_way:
                claims[identify(unit, manifest)].append((unit, manifest))
    warnings: list[KeyhaulError] = []
    for object_id, rivals in claims.items():
        if len(rivals) > 1:
            warnings += _settle(object_id, rivals, precedence, clashes, partial(_is_needed, units))
    for unit, error in clashes:
        unit.fail(error)
    return warnings


def _settle(
    object_id: ObjectId,
    rivals: list[tuple[Unit, Manifest]],
    precedence: Precedence,
    clashes: list[tuple[Unit, KeyhaulError]],
    is_needed: Callable[[ObjectId], bool],
) -> list[KeyhaulError]:
    """Adds to `clashes`, and takes harmless repeats out of their units."""

    def rank(unit: Unit) -> tuple[bool, bool, int]:
        return bool(unit.policy.paused), unit.id == object_id, -precedence(object_id, unit)

    (first_unit, first), *others = sorted(rivals, key=lambda rival: rank(rival[0]))
    warnings = []
    for unit, manifest in others:
        is_repeat = True
        is_itself = object_id == unit.id and manifest.body.get("spec") == first.body.get("spec")
        if is_itself or (
            _is_only_read(object_id) and unit is not first_unit and _gist(manifest) == _gist(first)
        ):
            pass  # each unit may have labelled its copy
        elif unit.policy.paused:
            if not manifest.unsent or manifest.body != first.body:
                warnings.append(_clash(object_id, manifest, first, first_unit))
        elif unit is first_unit:
            is_repeat = False
            clashes.append((unit, _clash(object_id, manifest, first, None)))
        elif _is_only_read(object_id) and not is_needed(object_id):
            warnings.append(_clash(object_id, manifest, first, first_unit, ", and the other counts"))
        elif (unit.id or first_unit.id) and manifest.body == first.body:
            if not manifest.unsent:
                warnings.append(_clash(object_id, manifest, first, first_unit, ", alike"))
        else:
            is_repeat = False
            clashes.append((unit, _clash(object_id, manifest, first, first_unit)))
            if precedence(object_id, unit) >= precedence(object_id, first_unit):
                clashes.append((first_unit, _clash(object_id, first, manifest, unit)))
        if is_repeat:
            del unit.manifests[max(at for at, each in enumerate(unit.manifests) if each is manifest)]
    return warnings


def _is_only_read(object_id: ObjectId) -> bool:
    return object_id.group in (_SOURCES, _NOTIFICATIONS)


def _gist(manifest: Manifest) -> object:
    """How often a source is polled does not change what it gives."""
    spec = manifest.body.get("spec")
    return (
        {key: each for key, each in spec.items() if key not in _ONLY_WHEN} if isinstance(spec, dict) else spec
    )


def _is_needed(units: Sequence[Unit], object_id: ObjectId) -> bool:
    """Whether what is deployed may depend on which of two different sources counts."""
    readers = (
        manifest
        for unit in units
        for manifest in unit.manifests
        if "fluxcd" in manifest.id.group and manifest.id.group != _NOTIFICATIONS
    )
    return object_id.group == _SOURCES and any(
        path[-1:] == ("name",) and "values" not in path and value == object_id.name
        for manifest in readers
        for path, value in leaves(manifest.body.get("spec"))
    )


def _clash(
    object_id: ObjectId, here: Manifest, there: Manifest, unit: Unit | None, how: str = ""
) -> KeyhaulError:
    under = f", under {'' if unit.id else 'the path '}{unit.name}" if unit else ""
    where, hint = f"also in {there.place}{under}", "remove or rename one of them"
    if here.place == there.place and here.built_by != there.built_by:
        builds = " and ".join(sorted(each.built_by or "its folder" for each in (here, there)))
        where = f"both {builds} include it{under}"
        hint = "choose the overlay with --path, or list its base in .sourceignore"
    message = f"defined twice{how}: {where}"
    return DuplicateError(message, file=here.file, line=here.line, subject=str(object_id), hint=hint)


def as_written(unit: Unit, manifest: Manifest) -> ObjectId:
    return manifest.placed(unit.policy.namespace)


def fail_duplicates_in_render(units: Sequence[Unit], *, for_cluster: bool) -> list[KeyhaulError]:
    """Only a cluster knows which of two units has an object now, so a sync settles those itself."""
    if not for_cluster:
        return fail_duplicates(units, as_written)
    repeating = (unit for unit in units if len({each.id for each in unit.manifests}) < len(unit.manifests))
    return [warning for unit in repeating for warning in fail_duplicates([unit], as_written)]
