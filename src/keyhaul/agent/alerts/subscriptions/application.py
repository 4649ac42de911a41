"""The Application that Argo CD would show for a unit, as triggers and templates see it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from keyhaul.agent.alerts.subscriptions.ledger import Operation, Record
from keyhaul.masking.shown import masked
from keyhaul.model import Manifest, Object, dig
from keyhaul.problems import Problem, shortened
from keyhaul.state.report import Action, ObjectResult, UnitResult, UnitState

_MESSAGE_BYTES = 1500
_MESSAGES = {"Running": "the sync is under way", "Succeeded": "successfully synced"}


@dataclass(frozen=True, repr=False)
class Sighting:
    """Of one unit, in one report."""

    result: UnitResult
    revision: str
    """That of its present input."""
    errors: Sequence[Problem]
    is_unbuilt: bool
    writes: Sequence[ObjectResult]

    @property
    def sync(self) -> str:
        return (
            "Unknown"
            if self.is_unbuilt
            else "Synced"
            if self.result.state is UnitState.SYNCED
            else "OutOfSync"
        )

    @property
    def is_telling(self) -> bool:
        """A unit that waits for its turn may yet turn out to be in sync."""
        state = self.result.state
        is_waiting = state in (UnitState.RUNNING, UnitState.BLOCKED) and not self.writes
        return state is not UnitState.PAUSED and not is_waiting


@dataclass(frozen=True, repr=False)
class Status:
    sync: str
    revisions: tuple[str, ...]
    health: str
    health_since: str
    operation: Operation | None
    failure: str = ""
    writes: Sequence[ObjectResult] = ()


def shown(manifest: Manifest, namespace: str) -> Object:
    body = masked(manifest)
    metadata = {**body["metadata"], "namespace": namespace}
    annotations = metadata.get("annotations")
    annotations = annotations if isinstance(annotations, dict) else {}
    metadata["annotations"] = {k: v for k, v in annotations.items() if not k.startswith("keyhaul.dev/masked")}
    result: Object = _without_logins({**body, "metadata": metadata})
    return result


def _without_logins(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_logins(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_logins, value))
    return re.sub(r"^(https?://)[^/\s]*@", r"\1", value) if isinstance(value, str) else value


def _sources(body: Object) -> list[Any]:
    several = dig(body, "spec", "sources")
    return several if several and isinstance(several, list) else [dig(body, "spec", "source")]


def _revisions(body: Object, commit: str) -> tuple[str, ...]:
    """A chart's is its version. A unit knows one commit only, that of its first repository."""
    sources = _sources(body)
    first = next((dig(each, "repoURL") for each in sources if not dig(each, "chart")), None)
    own = [
        commit if first and dig(each, "repoURL") == first else str(dig(each, "targetRevision") or "")
        for each in sources
    ]
    return commit if first else own[0], *own


def statuses(body: Object, record: Record, seen: Sighting, health: str, now: str) -> Iterator[Status]:
    """Brings the record up to date. Most syncs begin and end between two reports, so both ends are given.

    As in Argo CD, a commit that changes nothing of an Application starts no operation.
    """
    state, last = seen.result.state, record.operation
    is_synced, has_failed = state is UnitState.SYNCED, state is UnitState.FAILED and not seen.is_unbuilt
    revisions = _revisions(body, (is_synced and seen.result.revision) or seen.revision)
    goes_on = last and last.revisions == revisions and last.phase != "Succeeded"
    if (seen.writes or has_failed) and not goes_on:
        start = Status("OutOfSync", revisions, "Progressing", now, Operation("Running", revisions, now))
        if not last and seen.writes and all(each.action is Action.CREATED for each in seen.writes):
            yield replace(start, health="Missing", operation=None)
        record.operation = start.operation
        yield start
    elif is_synced and not last:
        record.operation = Operation("Running", revisions, now)
    phase = "Succeeded" if is_synced else "Failed" if has_failed else ""
    if phase and record.operation and record.operation.phase != phase:
        record.operation = structs.replace(
            record.operation, phase=phase, revisions=revisions, finished_at=now
        )
    if record.health != health or not record.health_since:
        record.health, record.health_since = health, now
    failure = "\n".join(each.headline for each in seen.errors) or seen.result.reason or ""
    failure = shortened(failure, _MESSAGE_BYTES) if state is UnitState.FAILED else ""
    yield Status(seen.sync, revisions, health, record.health_since, record.operation, failure, seen.writes)


def application(body: Object, status: Status, now: str, escape: Callable[[str], str] = str) -> Object:
    """`escape` is for the text that the author of no template has written."""
    has_several = bool(dig(body, "spec", "sources"))

    def at(revisions: tuple[str, ...]) -> Object:
        return {"revision": revisions[0], **({"revisions": list(revisions[1:])} if has_several else {})}

    sources = {"sources": _sources(body)} if has_several else {"source": _sources(body)[0]}
    compared = {**sources, "destination": dig(body, "spec", "destination")}
    result: Object = {
        "sync": {"status": status.sync, **at(status.revisions), "comparedTo": compared},
        "health": {"status": status.health, "lastTransitionTime": status.health_since},
        "reconciledAt": now,
        "summary": {},
    }
    if status.failure:
        kind = "ComparisonError" if status.sync == "Unknown" else "SyncError"
        result["conditions"] = [{"type": kind, "message": escape(status.failure), "lastTransitionTime": now}]
    if operation := status.operation:
        resources = list(map(_resource, status.writes[:200]))
        result["operationState"] = {
            "phase": operation.phase,
            "message": _MESSAGES.get(operation.phase) or escape(status.failure) or "the sync has failed",
            "startedAt": operation.started_at,
            **({"finishedAt": operation.finished_at} if operation.finished_at else {}),
            "operation": {"sync": at(operation.revisions), "initiatedBy": {"automated": True}},
            "syncResult": {**at(operation.revisions), **sources, "resources": resources},
        }
    return {**body, "status": result}


def _resource(write: ObjectResult) -> Object:
    group, _, version = write.api_version.rpartition("/")
    return {
        "group": group,
        "version": version,
        "kind": write.kind,
        "namespace": write.namespace or "",
        "name": write.name,
        "status": "Pruned" if write.action is Action.PRUNED else "Synced",
        "message": f"{write.label} {write.action}",
    }
