"""What a pin would change: a dry run of the sync with it, and the pin as that has resolved it."""

import dataclasses
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from keyhaul.build.rendered import Rendered
from keyhaul.engine.admission import Candidate
from keyhaul.engine.status import HOOK
from keyhaul.kube.config import ClusterConfig
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.review.diff.cluster.compare import against_cluster
from keyhaul.review.diff.result import Difference, ObjectChange
from keyhaul.state.pins import Pin, PinnedError, RollbackError
from keyhaul.state.report import UnitResult, UnitState
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.pins import Wish
from keyhaul.tree.tenants import ClusterQueries

_WRITES = ("created", "configured", "recreated", "pruned")


class Proposal(Struct, rename="camel", kw_only=True):
    """None of it is a secret value."""

    pin: Pin | None = None
    """None if it cannot be honoured."""
    objects: list[ObjectChange] = []
    family: list[str] = []
    """The unit, and those below it."""
    warnings: list[Problem] = []
    errors: list[Problem] = []

    @property
    def changes_the_unit(self) -> bool:
        own = (each for each in self.objects if self.family[0] in (each.unit, each.release, _label(each)))
        return any(each.action in _WRITES and each.reason != HOOK for each in own)


async def propose(
    render: Callable[[ClusterQueries, Wish], Rendered],
    config: ClusterConfig,
    settings: SyncSettings,
    pin: Pin,
    candidate: Candidate | None = None,
) -> Proposal:
    wish, name, public = Wish(pin), pin.unit, dict[str, set[str]]()
    # A rollback is asked for by hand, and what it brings is judged later.
    settings = dataclasses.replace(settings, is_automatic=False, wait=False)
    difference = await against_cluster(
        lambda reader: render(reader, wish), config, settings, candidate, public
    )
    unit = next((each for each in wish.units if each.name == name), None)
    if errors := _refusals(name, unit, difference) or list(_losses(wish, difference)):
        return Proposal(errors=errors)
    assert unit
    family = [name]
    for parent in family:
        family += [each.name for each in wish.units if each.parent == parent]
    warnings = [each for each in difference.errors if not each.units or set(each.units) & set(family)]
    warnings += [
        each for each in difference.warnings if each.object == name and each.code != PinnedError.code
    ]
    warnings += _rotated_secrets(
        [each for each in difference.objects if each.unit in family or each.release in family], public
    )
    if pin.point.digest not in ("", wish.digest) and not wish.is_altered:
        if pin.point.is_of_work_tree:
            return Proposal(errors=[_not_as_committed(pin)])
        warnings.append(_not_as_then(name))
    locks, commit = dict(pin.point.locks) | wish.locks, wish.commit or pin.point.commit
    revision = locks.get(pin.point.source, pin.point.revision)
    point = replace(pin.point, commit=commit, revision=revision, locks=tuple(sorted(locks.items())))
    return Proposal(
        pin=replace(pin, point=point, drops=wish.drops, keeps=()),
        objects=difference.objects,
        family=family,
        warnings=warnings,
    )


def _rotated_secrets(objects: list[ObjectChange], public: dict[str, set[str]]) -> Iterator[Problem]:
    for each in objects:
        changed = (field.path for field in each.fields if field.is_secret and field.change == "changed")
        if paths := [path for path in changed if path not in public.get(_label(each), ())]:
            yield Problem(
                code="rotated-secret",
                message="this would restore a secret that has been changed since",
                object=_label(each),
                file=each.file,
                details=tuple(paths),
                hint="if the earlier value was revoked or has leaked, revert the commit instead",
            )


def _label(change: ObjectChange) -> str:
    return "/".join(filter(None, (change.kind, change.namespace, change.name)))


def _losses(wish: Wish, difference: Difference) -> Iterator[Problem]:
    """Only its chart declares such an object today, so no unit could keep it while the release is pinned."""
    before = {str(each) for key in wish.declared for each in (key, key._replace(namespace=""))}
    for each in difference.objects:
        if each.action == "pruned" and each.release == wish.pin.unit and _label(each) in before:
            message = f"it would delete {_label(each)}, which has moved into its chart since that revision"
            yield Problem.of(RollbackError(message, subject=wish.pin.unit, hint="revert the commit instead"))


def _refusals(name: str, unit: UnitResult | None, difference: Difference) -> list[Problem]:
    if unit is None:
        gone = RollbackError("the newest revision does not declare it", subject=name)
        return difference.errors or [Problem.of(gone)]
    own = [each for each in difference.errors if each.fails(name) and each.units]
    if own or unit.state is UnitState.SYNCED:
        return own
    return [
        Problem.of(RollbackError(f"it cannot be rolled back now: {unit.reason or unit.state}", subject=name))
    ]


def _not_as_then(name: str) -> Problem:
    message = "it will not be exactly as it was: an option or a live input has changed"
    return Problem.of(RollbackError(message, subject=name))


def _not_as_committed(pin: Pin) -> Problem:
    commit = short_revision(pin.point.commit)
    return Problem.of(
        RollbackError(
            f"{commit} does not give the state that was synced from a checkout of it",
            subject=pin.unit,
            details=["the checkout had uncommitted changes, or an option or a live input has changed since"],
            hint=f"to go to that commit all the same, pass --to {commit}",
        )
    )
