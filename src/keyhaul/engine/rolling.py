"""Which workloads of a unit or a release are rolled for their Secrets and ConfigMaps, and when."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from keyhaul.apply.plan import Change, Step
from keyhaul.apply.pod_inputs import SOURCES
from keyhaul.apply.rollout import ROLL, WORKLOADS, Rollouts, Start, choice_of, is_rolled, template_of
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.emitting import mentions
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import Release
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.records import Records
from keyhaul.errors import InputError
from keyhaul.health.wait import wait_until_ready
from keyhaul.model import Object, ObjectId, dig, with_string_data_folded
from keyhaul.programs.threads import in_thread
from keyhaul.releases.history import History, last_good, objects_by_id, read_history, read_record
from keyhaul.state.report import WRITES, UnitState
from keyhaul.tree.graph import Node
from keyhaul.tree.targets import Target
from keyhaul.tree.tree import Tree

Objects = dict[ObjectId, Object]
_ANNOTATION = ("metadata", "annotations", ROLL)


def rolls_by_default(tree: Tree, node: Node) -> bool:
    """The nearest annotation counts: that of the unit, or of one above it. Then the sync's option does."""
    if node.manifest and (choice := choice_of(node.manifest.body)) is not None:
        return choice
    parent = tree.graph.nodes.get(node.parent) if node.parent else None
    return rolls_by_default(tree, parent) if parent else tree.settings.roll


@dataclass(repr=False)
class _Upgrade:
    """For a run in which helm makes a revision."""

    start: Start
    templates: Objects
    """As the revision before it declares them."""
    planned: Objects | None = None
    """What a dry run would have deployed."""


@dataclass(repr=False)
class _Deployed:
    """Of a release that may have workloads to roll."""

    revision: str = ""
    """The uid of the record that lists them."""
    workloads: Objects = field(default_factory=dict)
    upgrade: _Upgrade | None = None
    awaited: set[ObjectId] = field(default_factory=set)
    """Rolled, and not yet seen to be ready."""
    rolled_at: float = 0


class Rolling:
    """Every request is made with the unit's own rights."""

    def __init__(self, view: ClusterView, records: Records) -> None:
        self._view, self._records = view, records
        self._releases: dict[str, _Deployed] = {}

    def follow(self, tree: Tree) -> None:
        for gone in self._releases.keys() - tree.graph.nodes.keys():
            del self._releases[gone]

    def concerns(self, tree: Tree, name: str, writer: Attempt | None = None) -> bool:
        """Whether the unit has workloads to roll, and in a namespace where `writer` may have changed data."""
        if deployed := self._releases.get(name):
            workloads = list(deployed.workloads.items())
        elif WORKLOADS.isdisjoint(tree.types.get(name, ())):  # every unit that writes asks of every other
            return False
        else:
            workloads = [(t.id, t.body) for t in tree.by_unit.get(name, ()) if t.id.type in WORKLOADS]
        if not workloads:
            return False
        by_default = rolls_by_default(tree, tree.graph.nodes[name])
        wanted = {each.namespace for each, body in workloads if is_rolled(each, body, by_default)}
        if not (wanted and writer) or writer.node.is_release:  # a chart can write anywhere
            return bool(wanted)
        return any(each.namespace in wanted for each in writer.recorder.objects if each.action in WRITES)

    async def before_applying(self, attempt: Attempt, changes: Sequence[Change]) -> Start | None:
        updated = [each.target for each in changes if each.step is Step.UPDATE]
        if not (workloads := self._wanted(attempt, updated)):
            return None
        start = await self._rollouts(attempt).look(attempt.acting, [each.id for each in workloads])
        first = min((each.manifest.phase, each.manifest.wave) for each in workloads)
        start.declared = {
            each.id: each.body
            for each in updated
            if each.id.type in SOURCES and (each.manifest.phase, each.manifest.wave) <= first
        }
        return start

    async def roll_applied(self, attempt: Attempt, start: Start | None = None) -> None:
        if not (workloads := self._wanted(attempt, attempt.recorder.applied)):
            return
        for each in workloads:
            if start and (versions := self._view.previewed.get(each.id)):
                start.foreseen[each.id] = template_of(versions.live) != template_of(versions.after)
        await attempt.confirm()
        await self._rollouts(attempt).roll(attempt.acting, workloads, start)

    async def before_helm(
        self, attempt: Attempt, release: Release, inputs: Inputs, history: History, *, is_current: bool
    ) -> None:
        """Reads nothing unless the release or its chart asks for rolling."""
        name = attempt.node.name
        if not (
            rolls_by_default(attempt.tree, attempt.node) or await in_thread(lambda: mentions(inputs, ROLL))
        ):
            self._releases.pop(name, None)
            return
        deployed = self._releases.setdefault(name, _Deployed())
        deployed.upgrade = None
        objects = await self._read(attempt, deployed, history, always=not is_current)
        if not is_current:
            ids = [each.id for each in self._targets(attempt, release, deployed.workloads)]
            start = await self._rollouts(attempt).look(attempt.acting, ids)
            deployed.upgrade = _Upgrade(start, {each: template_of(objects[each]) for each in ids})

    def foresee(self, attempt: Attempt, record: Object | None) -> None:
        """Takes the record of a dry run. Workloads of any unit may use the data in it."""
        if record and attempt.settings.dry_run:
            objects = objects_by_id(record, self._view.discovery)
            self._view.foreseen |= _sources(objects)
            if (deployed := self._releases.get(attempt.node.name)) and deployed.upgrade:
                deployed.upgrade.planned = objects

    async def roll_release(self, attempt: Attempt, release: Release) -> tuple[UnitState, str] | None:
        """Once it is deployed. It makes no revision, and Helm's record stays as it is. None is success."""
        if not (deployed := self._releases.get(attempt.node.name)):
            return None
        upgrade, deployed.upgrade = deployed.upgrade, None
        workloads = await self._after(attempt, release, deployed, upgrade) if upgrade else deployed.workloads
        for each, body in workloads.items():  # no build has checked what a chart makes
            if choice_of(body) is False and str(dig(body, *_ANNOTATION)).lower() != "disabled":
                attempt.is_ready = False
                raise InputError(
                    "the value must be enabled or disabled", subject=str(each), key_path=_ANNOTATION
                )
        if not (targets := self._targets(attempt, release, workloads)):
            return None
        await attempt.confirm()
        client, recorder, known = attempt.acting, attempt.recorder, len(attempt.recorder.errors)
        rollouts = self._rollouts(attempt, release)
        rolled = await rollouts.roll(client, targets, upgrade.start if upgrade else None)
        if len(recorder.errors) > known:
            attempt.is_ready = False
            return UnitState.FAILED, "not all of its workloads were rolled"
        if not release.upgrade.wait or attempt.settings.dry_run:
            return None
        if rolled:
            deployed.awaited |= {each.id for each in rolled}
            deployed.rolled_at = time.monotonic()
        return await self._await_rolled(attempt, release, deployed, targets)

    async def _await_rolled(
        self, attempt: Attempt, release: Release, deployed: _Deployed, targets: list[Target]
    ) -> tuple[UnitState, str] | None:
        """As helm would have. A later run has nothing to roll, and must not pass for that reason."""
        if not (awaited := [each for each in targets if each.id in deployed.awaited]):
            return None
        errors = await wait_until_ready(
            attempt.acting,
            self._view.discovery,
            awaited,
            release.upgrade.seconds,
            attempt.run.interruption,
            spent=time.monotonic() - deployed.rolled_at,
        )
        if not errors:
            deployed.awaited = set()
            return None
        attempt.is_ready = False
        for error in errors:
            attempt.recorder.error(error)
        return UnitState.FAILED, f"{errors[0].subject} is not healthy"

    async def _after(
        self, attempt: Attempt, release: Release, deployed: _Deployed, upgrade: _Upgrade
    ) -> Objects:
        """The workloads of the new revision."""
        if not attempt.settings.dry_run:
            history = await read_history(attempt.acting, release.stored_id)
            upgrade.start.declared = _sources(await self._read(attempt, deployed, history))
        elif (planned := upgrade.planned) is not None:
            upgrade.start.declared, deployed.workloads = _sources(planned), _workloads(planned)
            deployed.revision = ""
            for each in upgrade.templates.keys() & planned.keys():
                upgrade.start.foreseen[each] = upgrade.templates[each] != template_of(planned[each])
        return deployed.workloads

    async def _read(
        self, attempt: Attempt, deployed: _Deployed, history: History, *, always: bool = False
    ) -> Objects:
        """The objects of the deployed revision, unless its workloads are known already."""
        good = last_good(history)
        revision = good.metadata["uid"] if good else ""
        if revision == deployed.revision and not always:
            return {}
        objects = objects_by_id(await read_record(attempt.acting, good), self._view.discovery) if good else {}
        deployed.revision, deployed.workloads = revision, _workloads(objects)
        return objects

    def _targets(self, attempt: Attempt, release: Release, workloads: Objects) -> list[Target]:
        """One that a manifest declares too is left to that unit."""
        name, policy = attempt.node.name, attempt.node.unit.policy
        own = workloads.keys() - attempt.tree.sent.keys()
        return self._wanted(
            attempt,
            [Target(each, name, release.manifest, workloads[each], "", policy) for each in sorted(own)],
        )

    def _wanted(self, attempt: Attempt, targets: Sequence[Target]) -> list[Target]:
        workloads = [each for each in targets if each.id.type in WORKLOADS]
        by_default = bool(workloads) and rolls_by_default(attempt.tree, attempt.node)
        return [each for each in workloads if is_rolled(each.id, each.body, by_default)]

    def _rollouts(self, attempt: Attempt, release: Release | None = None) -> Rollouts:
        return Rollouts(
            self._view, attempt.recorder, attempt.settings, self._records.head.digest_key, release
        )


def _workloads(objects: Objects) -> Objects:
    """Without their specs, since the agent keeps them."""
    return {
        each: {name: body[name] for name in ("apiVersion", "kind", "metadata")}
        for each, body in objects.items()
        if each.type in WORKLOADS
    }


def _sources(objects: Objects) -> Objects:
    return {
        each: with_string_data_folded(each, body) for each, body in objects.items() if each.type in SOURCES
    }
