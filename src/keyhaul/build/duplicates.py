"""An object may be defined only once in all that is synced."""

from collections.abc import Callable, Sequence

from keyhaul.build.hook_names import drop_displacing_hooks
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit


class DuplicateError(InputError):
    code = "duplicate"


def fail_duplicates(
    units: Sequence[Unit], identify: Callable[[Unit, Manifest], ObjectId]
) -> list[KeyhaulError]:
    """Both units fail, since neither definition is known to be the right one.

    Flux and Argo CD trees often repeat an object exactly. The first unit keeps it, and a warning is returned.
    A suspended unit applies nothing, so it gives way to any other.
    """
    first_seen: dict[ObjectId, tuple[Unit, Manifest]] = {}
    clashes = drop_displacing_hooks(units, identify)
    warnings: list[KeyhaulError] = []
    for unit in sorted(units, key=lambda each: bool(each.policy.paused)):
        repeated = set()
        for manifest in unit.manifests:
            if not manifest.body["metadata"].get("name") or manifest.gives_way:
                continue  # each gets a name of its own from generateName, or is made anew for each run
            object_id = identify(unit, manifest)
            other_unit, other = first_seen.setdefault(object_id, (unit, manifest))
            if other is manifest and other_unit is unit:
                continue
            if object_id == unit.id and manifest.body.get("spec") == other.body.get("spec"):
                repeated.add(id(manifest))  # it includes itself, and may have labelled the copy
            elif unit.policy.paused:
                repeated.add(id(manifest))
                if not manifest.unsent or manifest.body != other.body:
                    warnings.append(_clash(object_id, manifest, other, other_unit))
            elif other_unit is unit:
                clashes.append((unit, _clash(object_id, manifest, other, None)))
            elif unit.id and manifest.body == other.body:
                repeated.add(id(manifest))
                if not manifest.unsent:
                    warnings.append(_clash(object_id, manifest, other, other_unit, ", alike"))
            else:
                clashes.append((unit, _clash(object_id, manifest, other, other_unit)))
                clashes.append((other_unit, _clash(object_id, other, manifest, unit)))
        unit.manifests = [each for each in unit.manifests if id(each) not in repeated]
    for unit, error in clashes:
        unit.fail(error)
    return warnings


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
