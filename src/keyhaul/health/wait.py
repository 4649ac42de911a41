"""Waits for objects to become ready."""

import time
from asyncio import Event
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from keyhaul.activity import doing
from keyhaul.errors import InputError, InterruptedWaitError, KeyhaulError, NotReadyError
from keyhaul.health.expressions import rule_for, unready_by_rule
from keyhaul.health.pods import WORKLOADS, may_have_pods, pods_cause
from keyhaul.health.readiness import Judge, Judges, Unready, unavailable, unready, usual_judge
from keyhaul.health.scripts import ScriptJudge
from keyhaul.health.words import NOTHING_PUBLIC, Public, Wording, public_of_manifest
from keyhaul.kube.changes import Version, following, version_of
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.live import read_live
from keyhaul.model import HealthRule, Manifest, Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.tree.targets import Target
from keyhaul.waiting import waiting_for

FIRST_PAUSE = 0.2
_MOST_CAUSES = 10


@dataclass(frozen=True, eq=False)
class Watch:
    id: ObjectId
    judge: Judge
    rule: HealthRule | None
    """If set, it judges instead."""
    if_missing: Unready | None
    blame: Callable[[KeyhaulError], KeyhaulError]
    manifest: Manifest | None = None
    """It says which of its pods' words are public."""

    @property
    def is_customized(self) -> bool:
        """Whether the repository says how it is judged."""
        return bool(self.rule) or isinstance(self.judge, ScriptJudge)


def expires(target: Target) -> bool:
    """Such a Job deletes itself when it has finished."""
    return dig(target.body, "spec", "ttlSecondsAfterFinished") is not None


async def wait_until_ready(
    client: Client,
    discovery: Discovery,
    targets: Sequence[Target],
    seconds: float,
    interruption: Event | None,
    *,
    spent: float = 0,
    judges: Judges = usual_judge,
) -> list[KeyhaulError]:
    """One error for each object that failed, or was not ready in time."""
    watches = watches_of(targets, judges)
    return await wait_for(client, discovery, watches, seconds, interruption, tell_status=True, spent=spent)


def watches_of(targets: Sequence[Target], judges: Judges) -> list[Watch]:
    watches = []
    for target in targets:
        rule = rule_for(target.id, target.policy.health_rules)
        if (judge := judges(target.id)) or rule:
            if_missing = None if expires(target) else Unready("it was deleted", final=True)
            watches.append(
                Watch(target.id, judge or unready, rule, if_missing, target.blame, target.manifest)
            )
    return watches


async def look_at(
    client: Client, discovery: Discovery, watches: Sequence[Watch]
) -> dict[ObjectId, tuple[Unready | None, Version]]:
    """Once. A reason has not been scrubbed."""
    live = await read_live(client, discovery, [each.id for each in watches], metadata_only=False)
    return {
        each.id: (await state_of(each, live.get(each.id), discovery), version_of(live.get(each.id)))
        for each in watches
    }


async def wait_for_checks(
    client: Client,
    discovery: Discovery,
    ids: Sequence[ObjectId],
    rules: Sequence[HealthRule],
    seconds: float,
    interruption: Event | None,
    *,
    spent: float = 0,
    expiring: Container[ObjectId] = (),
    declared: Mapping[ObjectId, Target] | None = None,
) -> list[KeyhaulError]:
    """For objects that may be another's, and that may not exist yet, nor their kinds.

    The `expiring` ones have been applied, and are done if they have gone.
    """

    def watch(each: ObjectId) -> Watch:
        missing = None if each in expiring else Unready("it does not exist")
        target = declared.get(discovery.place(each, client.transport.config.namespace)) if declared else None
        rule, manifest = rule_for(each, rules), target.manifest if target else None
        return Watch(each, unavailable, rule, missing, lambda e: e.at(None, None, str(each)), manifest)

    watches = list(map(watch, dict.fromkeys(ids)))
    return await wait_for(client, discovery, watches, seconds, interruption, tell_status=True, spent=spent)


async def wait_for_rules(
    client: Client,
    discovery: Discovery,
    ids: Iterable[ObjectId],
    rules: Sequence[HealthRule],
    seconds: float,
    interruption: Event | None,
    *,
    spent: float = 0,
) -> list[KeyhaulError]:
    """For those of the objects that have a rule."""
    ruled = [each for each in ids if rule_for(each, rules)]
    return await wait_for_checks(client, discovery, ruled, rules, seconds, interruption, spent=spent)


async def wait_for(
    client: Client,
    discovery: Discovery,
    waiting: Sequence[Watch],
    seconds: float,
    interruption: Event | None,
    *,
    tell_status: bool = False,
    spent: float = 0,
) -> list[KeyhaulError]:
    """Without `tell_status`, the caller has words of its own for the unit's status, as a hook has."""
    errors: list[KeyhaulError] = []
    deadline = time.monotonic() + seconds - spent
    versions: dict[ObjectId, Version] = {}
    reword: Callable[[str], None] | None = None

    def placed(watch: Watch) -> ObjectId:
        return discovery.place(watch.id, client.transport.config.namespace)

    with ExitStack() as stack:
        activity = stack.enter_context(doing("waiting for readiness"))
        changes = stack.enter_context(following(client, interruption, FIRST_PAUSE))
        due = waiting
        while due:
            if not all(discovery.versions(*watch.id.type) for watch in due):
                discovery = await discover(client)
            is_overdue = time.monotonic() >= deadline
            live = await read_live(client, discovery, map(placed, due), metadata_only=False)
            settled = set()
            for watch in due:
                found = live.get(placed(watch))
                versions[placed(watch)] = version_of(found)
                overdue_after = seconds if is_overdue else None
                is_settled, error = await _verdict(client, discovery, watch, found, overdue_after)
                if is_settled:
                    settled.add(watch)
                if error:
                    errors.append(watch.blame(error))
            waiting = [watch for watch in waiting if watch not in settled]
            if not waiting:
                break
            others = f" and {len(waiting) - 1} more" if len(waiting) > 1 else ""
            what = f"{waiting[0].id}{others} to be ready"
            activity.description = f"waiting for {what}"
            if reword:
                reword(what)
            elif tell_status:
                reword = stack.enter_context(waiting_for(what))
            read = {each: versions.get(each) for each in map(placed, waiting)}
            changed = await changes.due(discovery, read, deadline)
            if changed is None:
                given_up = InterruptedWaitError("not ready when the wait was interrupted")
                return [*errors, *(watch.blame(given_up) for watch in waiting)]
            due = [watch for watch in waiting if placed(watch) in changed]
    return errors


async def _verdict(
    client: Client,
    discovery: Discovery,
    watch: Watch,
    live: Object | KeyhaulError | None,
    overdue_after: float | None,
) -> tuple[bool, KeyhaulError | None]:
    """Whether the wait for it is over, and the error if it ended badly."""
    try:
        state = await state_of(watch, live, discovery)
    except InputError as error:
        details = [client.transport.scrub(line, watch.id) for line in error.details]
        return True, InputError(error.message, details=details)
    if state is None:
        return True, None
    if not state.final and overdue_after is None:
        return False, None
    verdict = "failed" if state.final else f"not ready after {overdue_after:g} s"
    reason, scrub = client.transport.scrub(state.reason, watch.id), client.transport.scrub
    if isinstance(live, dict) and may_have_pods(watch.id, live):
        public = public_of_manifest(watch.manifest) if watch.manifest else NOTHING_PUBLIC
        if cause := await pods_cause(client, watch.id, live, Wording(scrub, watch.id, public)):
            reason += f"; {cause.text}"
    return True, NotReadyError(f"{verdict}: {reason}")


async def causes_among(
    client: Client, discovery: Discovery, ids: Iterable[ObjectId], public: Callable[[], Awaitable[Public]]
) -> list[str]:
    """A line for each of the first workloads whose pods say why it is not ready."""
    lines, workloads = list[str](), sorted({each for each in ids if each.type in WORKLOADS})
    with suppress(KeyhaulError):  # the failure that this is to explain comes first
        live = await read_live(client, discovery, workloads, metadata_only=False)
        stuck = [
            (each, found)
            for each in workloads
            if isinstance(found := live.get(each), dict)
            and may_have_pods(each, found)
            and unready(each, found)
        ]
        words = await public() if stuck else None
        for each, found in stuck[:_MOST_CAUSES]:
            if cause := await pods_cause(client, each, found, Wording(client.transport.scrub, each, words)):
                lines.append(f"{each}: {cause.text}")
    return lines


async def state_of(watch: Watch, live: Object | KeyhaulError | None, discovery: Discovery) -> Unready | None:
    if isinstance(live, KeyhaulError):
        return Unready(live.message, final=not live.temporary)
    if not (served := discovery.versions(*watch.id.type)):
        return Unready("the cluster does not serve its kind")
    if live is None:
        return watch.if_missing
    if not watch.is_customized:
        return watch.judge(watch.id, live)
    whole = {"apiVersion": served[0].api_version, "kind": watch.id.kind} | live  # a list's items lack these
    if watch.rule:
        return unready_by_rule(watch.rule, whole)
    if dig(live, "metadata", "deletionTimestamp"):  # Argo CD asks no script then
        return Unready("it is being deleted")
    return await in_thread(partial(watch.judge, watch.id, whole))
