"""The health of an Application or ApplicationSet that another unit declares.

keyhaul sends neither, so a check from argocd-cm is given the object with the status that Argo CD would write.
"""

import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from keyhaul.dialects.argo.health_scripts import script_for
from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.order import Site
from keyhaul.errors import InterruptedWaitError, KeyhaulError, NotReadyError, UnavailableError
from keyhaul.health.argo import argo_judges, is_ignored
from keyhaul.health.readiness import Unready
from keyhaul.health.scripts import Purpose, ScriptJudge
from keyhaul.health.wait import FIRST_PAUSE, Watch, look_at, watches_of
from keyhaul.kube.changes import SAFETY_SECONDS, Version, following
from keyhaul.kube.client import Client
from keyhaul.model import Manifest, Object, ObjectId
from keyhaul.programs.threads import in_thread
from keyhaul.state.report import Action, UnitState, timestamp
from keyhaul.tree.graph import Node
from keyhaul.waiting import is_set_within, waiting_for

_BEST_FIRST = ("Healthy", "Suspended", "Progressing", "Missing", "Degraded", "Unknown")
_POLL_SECONDS = 1.0
_SYNC = {UnitState.SYNCED: "Synced", UnitState.PAUSED: "Unknown"}


@dataclass(repr=False)
class _Health:
    status: str = "Healthy"
    causes: list[KeyhaulError] = field(default_factory=list)
    is_stuck: bool = False
    """No wait for objects can mend it."""

    def add(self, part: "_Health") -> None:
        self.status = max(self.status, part.status, key=_BEST_FIRST.index)
        self.causes += part.causes
        self.is_stuck |= part.is_stuck


def _health_of(state: Unready | None, cause: KeyhaulError) -> _Health:
    if state is None:
        return _Health()
    status = state.health or ("Degraded" if state.final else "Progressing")
    return _Health(status, [cause], is_stuck=state.final and status == "Unknown")


class ChildHealth:
    """For one wait."""

    def __init__(self, attempt: Attempt, site: Site, client: Client) -> None:
        self._attempt, (self._tree, self._order, self._view) = attempt, site
        self._client, self._scripts = client, attempt.node.unit.policy.health_scripts
        self._is_elsewhere = False
        """Some of what it waits for is on another cluster, which it looks at anew each time."""
        self._watches: dict[str, list[Watch]] = {}
        self._seen: dict[ObjectId, tuple[Unready | None, Version]] = {}
        self._since: dict[tuple[str, str], str] = {}

    def counts(self, node: Node) -> bool:
        """Argo CD knows an ApplicationSet's health, but an Application's only if argocd-cm has a check."""
        kind = node.id and node.id.type
        return kind == APPLICATION_SET or (kind == APPLICATION and bool(script_for(self._scripts, kind)))

    async def problems(self, child: Node, purpose: Purpose, seconds: float) -> list[KeyhaulError]:
        """Waits until it is healthy, and then there are none."""
        run, health = self._attempt.run, await self._judged(child, purpose)
        deadline = time.monotonic() + seconds
        with ExitStack() as stack:
            changes = None
            while health.causes and not (health.is_stuck or health.status == "Degraded"):
                if (left := deadline - time.monotonic()) <= 0:
                    return [NotReadyError(f"not healthy after {seconds:g} s"), *health.causes]
                if changes is None:
                    stack.enter_context(waiting_for(f"{child.name} to be healthy"))
                    changes = stack.enter_context(following(self._client, run.interruption, FIRST_PAUSE))
                if read := {each: version for each, (state, version) in self._seen.items() if state}:
                    for each in await changes.due(self._view.discovery, read, deadline) or ():
                        del self._seen[each]
                else:  # only time can change the script's mind
                    pause = _POLL_SECONDS if self._is_elsewhere else SAFETY_SECONDS
                    await is_set_within(run.interruption, min(left, pause))
                run.stop_if_superseded()
                if run.interruption.is_set():
                    raise InterruptedWaitError(f"the wait for {child.name} was interrupted")
                health = await self._judged(child, purpose)
        return health.causes

    async def _judged(self, node: Node, purpose: Purpose) -> _Health:
        """As its parent sees it."""
        assert node.id
        assert node.manifest
        script = script_for(self._scripts, node.id.type)
        health, parts = await self._own(node)
        if script is None:
            return health
        if node.id.type == APPLICATION_SET:
            for each in self._tree.graph.children.get(node.name, ()):
                if each.id and each.id not in parts:
                    parts[each.id] = (await self._own(each))[0].status
        judge = ScriptJudge(script, node.manifest, purpose, self._client.transport.scrub, {})
        made = self._as_object(node, node.id, node.manifest, health.status, parts)
        state = await in_thread(partial(judge, node.id, made))
        judged = _health_of(state, NotReadyError(state.reason if state else "", subject=node.name))
        if state:
            judged.add(_Health(causes=health.causes, is_stuck=health.is_stuck))
        return judged

    async def _own(self, node: Node) -> tuple[_Health, dict[ObjectId, str]]:
        """And the status of each part that has a say in it."""
        await self._order.await_end(self._attempt.run, node.name)
        if reason := self._order.why_not_deployed(node.name):
            status = "Degraded" if self._order.has_failed(node.name) else "Missing"
            return _Health(status, [NotReadyError(reason, subject=node.name)], is_stuck=True), {}
        if node.unit.runs_on:
            return await self._own_there(node)
        parts = await self._objects(node)
        for child in self._tree.graph.children.get(node.name, ()):
            if not (child.id and child.manifest):
                continue
            if node.id and node.id.type == APPLICATION_SET:  # it is in progress only during a rollout
                if child.manifest.step and child.manifest.step.is_in_a_step:
                    parts[child.id] = (await self._own(child))[0]
            elif self.counts(child) and not is_ignored(child.manifest.body):
                parts[child.id] = await self._judged(child, "application")
        health = _Health()
        for part in parts.values():
            health.add(part)
        return health, {each: part.status for each, part in parts.items()}

    async def _own_there(self, node: Node) -> tuple[_Health, dict[ObjectId, str]]:
        self._is_elsewhere, cause = (
            True,
            NotReadyError(f"the cluster {node.unit.runs_on} does not answer", subject=node.name),
        )
        if (site := self._order.site_of(node)) and (there := site.tree.graph.nodes.get(node.name)):
            with suppress(UnavailableError):
                return await ChildHealth(self._attempt, site, site.view.client)._own(there)
        return _Health("Unknown", [cause]), {}

    async def _objects(self, node: Node) -> dict[ObjectId, _Health]:
        scrub = self._client.transport.scrub
        if node.name not in self._watches:
            targets = list(filter(self._tree.is_applied, self._tree.by_unit.get(node.name, ())))
            self._watches[node.name] = watches_of(targets, argo_judges(targets, "application", scrub))
        watches = self._watches[node.name]
        due = [each for each in watches if each.id not in self._seen]
        self._seen |= await look_at(self._client, self._view.discovery, due)
        return {
            each.id: _health_of(
                state, each.blame(NotReadyError(scrub(state.reason, each.id) if state else ""))
            )
            for each in watches
            for state in [self._seen[each.id][0]]
        }

    def _as_object(
        self, node: Node, object_id: ObjectId, manifest: Manifest, health: str, parts: dict[ObjectId, str]
    ) -> Object:
        unit, now = self._order.status_of(node.name), timestamp(time.time())
        has_failed = self._order.has_failed(node.name)
        site = self._order.site_of(node) if node.unit.runs_on else None
        behind = {each.label for each in unit.objects if each.action in (Action.OUT_OF_SYNC, Action.FAILED)}
        resources = [
            {
                **{name: value for name, value in each.id._asdict().items() if value},
                "version": each.body["apiVersion"].rpartition("/")[2],
                "status": "OutOfSync" if str(each.id) in behind else "Synced",
                "health": {"status": parts[each.id]} if each.id in parts else None,
            }
            for each in (site.tree if site else self._tree).by_unit.get(node.name, ())
            if not each.manifest.hook
        ]
        status: Object = {
            "health": {
                "status": health,
                "lastTransitionTime": self._since.setdefault((node.name, health), now),
            },
            "resources": resources or None,
        }
        if object_id.type == APPLICATION_SET:
            status["conditions"] = _set_conditions(has_failed, health == "Healthy")
        else:
            status |= {"reconciledAt": now, **self._sync_status(node)}
        metadata = {**manifest.body["metadata"], "namespace": object_id.namespace}
        return {**manifest.body, "metadata": metadata, "status": status}

    def _sync_status(self, node: Node) -> Object:
        unit, revision = self._order.status_of(node.name), self._tree.revision_of(node.name)
        if node.unit.errors:
            problem = {"type": "ComparisonError", "message": "it did not render"}
            return {"sync": {"status": "Unknown"}, "conditions": [problem]}
        sync = "Synced" if unit.is_applied else _SYNC.get(unit.state, "OutOfSync")
        status: Object = {"sync": {"status": sync, "revision": revision}}
        has_failed = unit.state is UnitState.FAILED and not unit.is_applied
        if has_failed or unit.is_applied or unit.revision:
            ended = self._since.setdefault((node.name, ""), timestamp(time.time()))
            status["operationState"] = {
                "phase": "Failed" if has_failed else "Succeeded",
                "message": unit.reason or "",
                "startedAt": ended,
                "finishedAt": ended,
                "syncResult": {"revision": revision if has_failed or unit.is_applied else unit.revision},
            }
        return status


def _set_conditions(has_failed: bool, is_healthy: bool) -> list[Object]:
    truths = {
        "ErrorOccurred": has_failed,
        "ParametersGenerated": not has_failed,
        "ResourcesUpToDate": not has_failed,
        "RolloutProgressing": not (has_failed or is_healthy),
    }
    return [
        {"type": name, "status": str(truth), "reason": "", "message": ""} for name, truth in truths.items()
    ]
