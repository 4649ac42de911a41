"""An object may be defined only once in all that is synced."""

from collections.abc import Callable, Sequence

from keyhaul.errors import InputError
from keyhaul.model import Manifest, ObjectId, Unit


def fail_duplicates(units: Sequence[Unit], identify: Callable[[Manifest], ObjectId]) -> None:
    """Both units fail, since neither definition is known to be the right one."""
    first_seen: dict[ObjectId, tuple[Unit, Manifest]] = {}
    clashes: list[tuple[Unit, InputError]] = []
    for unit in units:
        for manifest in unit.manifests:
            if not manifest.body["metadata"].get("name"):
                continue  # each gets a name of its own from generateName
            object_id = identify(manifest)
            other_unit, other = first_seen.setdefault(object_id, (unit, manifest))
            if other is manifest:
                continue
            clashes.append(
                (unit, _clash(object_id, manifest, other, other_unit is not unit and other_unit.name))
            )
            if other_unit is not unit:
                clashes.append((other_unit, _clash(object_id, other, manifest, unit.name)))
    for unit, error in clashes:
        unit.fail(error)


def _clash(object_id: ObjectId, here: Manifest, there: Manifest, other_unit: str | bool) -> InputError:
    return InputError(
        f"defined twice: also in {there.place}" + (f", under the path {other_unit}" if other_unit else ""),
        file=here.file,
        line=here.line,
        subject=str(object_id),
        hint="remove or rename one of them",
    )
