"""Waits for objects to become ready."""

import time
from asyncio import Event
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from keyhaul.activity import doing
from keyhaul.errors import InputError, InterruptedWaitError, KeyhaulError, NotReadyError
from keyhaul.health.expressions import rule_for, unready_by_rule
from keyhaul.health.readiness import Unready, has_readiness, unavailable, unready
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.live import read_live
from keyhaul.model import HealthRule, Object, ObjectId, dig
from keyhaul.tree.targets import Target
from keyhaul.waiting import is_set_within

_LONGEST_PAUSE = 2.0


@dataclass(frozen=True)
class Watch:
    id: ObjectId
    judge: Callable[[ObjectId, Object], Unready | None]
    rule: HealthRule | None
    """If set, it judges instead."""
    if_missing: Unready | None
    blame: Callable[[KeyhaulError], KeyhaulError]


async def wait_until_ready(
    client: Client,
    discovery: Discovery,
    targets: Sequence[Target],
    seconds: float,
    interruption: Event | None,
) -> list[KeyhaulError]:
    """One error for each object that failed, or was not ready in time."""
    watches = []
    for target in targets:
        rule = rule_for(target.id, target.policy.health_rules)
        # Such a Job deletes itself when it has finished.
        expires = dig(target.body, "spec", "ttlSecondsAfterFinished") is not None
        if rule or has_readiness(target.id):
            if_missing = None if expires else Unready("it was deleted", final=True)
            watches.append(Watch(target.id, unready, rule, if_missing, target.blame))
    return await wait_for(client, discovery, watches, seconds, interruption)


async def wait_for_checks(
    client: Client,
    discovery: Discovery,
    ids: Sequence[ObjectId],
    rules: Sequence[HealthRule],
    seconds: float,
    interruption: Event | None,
) -> list[KeyhaulError]:
    """For objects that may be another's, and that may not exist yet, nor their kinds."""

    def watch(each: ObjectId) -> Watch:
        missing = Unready("it does not exist")
        return Watch(each, unavailable, rule_for(each, rules), missing, lambda e: e.at(None, None, str(each)))

    return await wait_for(client, discovery, list(map(watch, dict.fromkeys(ids))), seconds, interruption)


async def wait_for(
    client: Client, discovery: Discovery, waiting: Sequence[Watch], seconds: float, interruption: Event | None
) -> list[KeyhaulError]:
    errors: list[KeyhaulError] = []
    deadline, pause = time.monotonic() + seconds, 0.2
    with doing("waiting for readiness") as activity:
        while waiting:
            if not all(discovery.versions(*watch.id.type) for watch in waiting):
                discovery = await discover(client)
            ids = [discovery.place(watch.id, client.transport.config.namespace) for watch in waiting]
            live = await read_live(client, discovery, ids, metadata_only=False)
            overdue, watched, waiting = time.monotonic() >= deadline, waiting, []
            for watch, placed in zip(watched, ids, strict=True):
                try:
                    state = _state(watch, live.get(placed), discovery)
                except InputError as error:
                    details = [client.transport.scrub(line, watch.id) for line in error.details]
                    errors.append(watch.blame(InputError(error.message, details=details)))
                    continue
                if state and (state.final or overdue):
                    reason = client.transport.scrub(state.reason, watch.id)
                    verdict = "failed" if state.final else f"not ready after {seconds:g} s"
                    errors.append(watch.blame(NotReadyError(f"{verdict}: {reason}")))
                elif state:
                    waiting.append(watch)
            if waiting:
                others = f" and {len(waiting) - 1} more" if len(waiting) > 1 else ""
                activity.description = f"waiting for {waiting[0].id}{others} to be ready"
                if await is_set_within(interruption or Event(), min(pause, deadline - time.monotonic())):
                    given_up = InterruptedWaitError("not ready when the wait was interrupted")
                    return [*errors, *(watch.blame(given_up) for watch in waiting)]
                pause = min(pause * 1.5, _LONGEST_PAUSE)
    return errors


def _state(watch: Watch, live: Object | KeyhaulError | None, discovery: Discovery) -> Unready | None:
    if isinstance(live, KeyhaulError):
        return Unready(live.message, final=not live.temporary)
    if not (served := discovery.versions(*watch.id.type)):
        return Unready("the cluster does not serve its kind")
    if live is None:
        return watch.if_missing
    if watch.rule:
        # The items of a list come without these two.
        return unready_by_rule(
            watch.rule, {"apiVersion": served[0].api_version, "kind": watch.id.kind} | live
        )
    return watch.judge(watch.id, live)
