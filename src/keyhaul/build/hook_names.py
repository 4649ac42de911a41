"""A hook gives way to an object of its name, since running it would replace that object."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import TASKS, Manifest, ObjectId, Skipped, Unit

_Named = tuple[ObjectId, Unit, Manifest]


def drop_displacing_hooks(
    units: Sequence[Unit], identify: Callable[[Unit, Manifest], ObjectId]
) -> list[tuple[Unit, KeyhaulError]]:
    """Returns the units that must fail, because no object can do their hook's work."""
    if not any(manifest.gives_way for unit in units for manifest in unit.manifests):
        return []
    named: list[_Named] = [
        (identify(unit, manifest), unit, manifest)
        for unit in units
        for manifest in unit.manifests
        if manifest.body["metadata"].get("name")
    ]
    objects = {object_id: manifest for object_id, _, manifest in named if not manifest.gives_way}
    running = {object_id for object_id, _, manifest in named if manifest.hook}
    failures: list[tuple[Unit, KeyhaulError]] = []
    for object_id, unit, hook in named:
        declared = objects.get(object_id)
        if hook.is_placeholder and (declared or object_id in running):
            _drop(unit, hook, f"{object_id} is {hook.unsent}")
        elif hook.hook and declared:
            if _does_work(object_id) and not unit.policy.paused:
                failures.append((unit, _clash(object_id, hook, declared)))
                continue
            reason = f"the hook {object_id} would replace the object of that name in {declared.place}"
            _drop(unit, hook, reason, surprising=True)
            unit.manifests = [
                _in_time_for(hook, each) if not each.gives_way and identify(unit, each) == object_id else each
                for each in unit.manifests
            ]
    return failures


def _does_work(object_id: ObjectId) -> bool:
    return object_id.type in TASKS or object_id.group == "argoproj.io"


def _drop(unit: Unit, hook: Manifest, reason: str, *, surprising: bool = False) -> None:
    unit.manifests = [each for each in unit.manifests if each is not hook]
    unit.skipped.append(Skipped(hook.file, reason, surprising=surprising))


def _in_time_for(hook: Manifest, declared: Manifest) -> Manifest:
    """Charts repeat a ServiceAccount or a Secret as a hook because another hook needs it."""
    phases = hook.hook.phases if hook.hook else ()
    if "PreSync" in phases:
        return replace(declared, phase="PreSync", wave=hook.wave)
    if "Sync" in phases and declared.phase == "Sync":
        return replace(declared, wave=min(hook.wave, declared.wave))
    return declared


def _clash(object_id: ObjectId, hook: Manifest, declared: Manifest) -> KeyhaulError:
    return InputError(
        f"this hook would replace the object of the same name in {declared.place}",
        file=hook.file,
        line=hook.line,
        subject=str(object_id),
        hint="rename the hook, or give it a generateName",
    )
