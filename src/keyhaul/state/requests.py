"""Requests for a pass, and the agent's answers. Both are annotations on the sync's Lease."""

import asyncio
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping

import msgspec
from msgspec import Struct

from keyhaul.activity import doing
from keyhaul.errors import SetupError, StateError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import LEASES
from keyhaul.model import Object, dig
from keyhaul.problems import Problem, brief
from keyhaul.state.lease import DURATION_SECONDS, current_holder, is_agent
from keyhaul.state.owners import steered_from_hub
from keyhaul.state.report import Report, UnitResult
from keyhaul.state.settings import SyncName

REQUESTED = "keyhaul.dev/requested"
ANSWERED = "keyhaul.dev/answered"
ANSWER = "keyhaul.dev/answer"
_ERRORS = 10
_ANSWER_BYTES = 16 * 1024  # the Lease is written every 2 s
_ATTEMPTS = 20
_POLL_SECONDS = 0.25


class Answer(Struct, rename="camel", kw_only=True, frozen=True):
    """Stored, and the shape of `trigger -o json`, so fields may be added but never changed."""

    ok: bool
    name: str
    request: int | None = None
    revision: str | None = None
    counts: dict[str, int] = {}
    error_count: int = 0
    errors: tuple[Problem, ...] = ()
    units: tuple[UnitResult, ...] = ()
    """Those that the request named."""


def pending_request(lease: Object | None) -> int:
    """The newest number that is not answered, else 0."""
    requested = _number(lease, REQUESTED)
    return requested if requested > _number(lease, ANSWERED) else 0


async def request_sync(client: Client, name: SyncName) -> int:
    def count_up(lease: Object) -> dict[str, str]:
        return {REQUESTED: str(max(_number(lease, REQUESTED), _number(lease, ANSWERED)) + 1)}

    return _number(await annotate(client, name, count_up), REQUESTED)


async def request_of_agent(client: Client, name: SyncName) -> int | None:
    """None if no agent holds the Lease."""
    return await request_sync(client, name) if await has_agent(client, name) else None


async def answer(client: Client, name: SyncName, number: int, report: Report) -> None:
    """It also answers every lower number."""
    marks = {ANSWERED: str(number), ANSWER: msgspec.json.encode(answer_of(name, number, report)).decode()}
    await annotate(client, name, lambda lease: marks if number > _number(lease, ANSWERED) else {})


def answer_of(name: SyncName, number: int, report: Report) -> Answer:
    errors = [brief(each) for each in report.errors[:_ERRORS]]
    while len(errors) > 1 and len(msgspec.json.encode(errors)) > _ANSWER_BYTES:
        errors.pop()
    return Answer(
        ok=report.ok,
        name=name.name,
        request=number,
        revision=report.revision,
        counts=Counter(each.action.value for each in report.objects),
        error_count=len(report.errors),
        errors=tuple(errors),
    )


async def await_answer(client: Client, name: SyncName, number: int, seconds: float) -> Answer:
    """To this number or a later one. It outlasts a change of leader."""
    return await await_annotation(
        client, name, ANSWER, lambda lease: _number(lease, ANSWERED) >= number, seconds
    )


async def await_annotation(
    client: Client, name: SyncName, key: str, is_there: Callable[[Object | None], bool], seconds: float
) -> Answer:
    started = agent_seen = time.monotonic()
    with doing(f"waiting for the agent of the sync {name}"):
        while not is_there(lease := await _read(client, name)):
            now = time.monotonic()
            agent_seen = now if _has_agent(client, lease) else agent_seen
            if now - agent_seen > DURATION_SECONDS:
                raise UnavailableError(f"the agent of the sync {name} stopped before it answered")
            if now - started > seconds:
                raise UnavailableError(
                    f"the agent of the sync {name} did not finish a pass within {seconds:g} s",
                    hint="the request stands; see `keyhaul status`, or raise --timeout",
                )
            await asyncio.sleep(_POLL_SECONDS)
    try:
        return msgspec.json.decode(dig(lease, "metadata", "annotations", key) or "", type=Answer)
    except msgspec.DecodeError:
        raise StateError(f"the answer on the Lease of the sync {name} is damaged", hint="ask again") from None


async def require_agent(client: Client, name: SyncName) -> None:
    """A hub holds the Lease of a spoke too, but takes requests only on its own."""
    lease = await _read(client, name)
    if spoke := dig(lease, "metadata", "annotations", "keyhaul.dev/spoke"):
        raise steered_from_hub(name, str(spoke))
    if not _has_agent(client, lease):
        raise no_agent(name)


async def has_agent(client: Client, name: SyncName) -> bool:
    return _has_agent(client, await _read(client, name))


def no_agent(name: SyncName) -> SetupError:
    return SetupError(
        f"no agent holds the Lease of the sync {name}",
        hint="check --name, --state-namespace and --context; without an agent, use `keyhaul sync`",
    )


def _has_agent(client: Client, lease: Object | None) -> bool:
    return is_agent(current_holder(lease, client.cluster.server_time()))


def _number(lease: Object | None, annotation: str) -> int:
    text = dig(lease, "metadata", "annotations", annotation) or ""
    return int(text) if re.fullmatch(r"[0-9]{1,30}", text) else 0


async def _read(client: Client, name: SyncName) -> Object | None:
    return await client.get(LEASES, name.state_namespace, name.object_name)


async def annotate(
    client: Client, name: SyncName, marks_for: Callable[[Object], Mapping[str, str | None]]
) -> Object:
    for attempt in range(_ATTEMPTS):
        if (lease := await _read(client, name)) is None:
            raise no_agent(name)
        if not (marks := marks_for(lease)):
            return lease
        metadata = {"resourceVersion": lease["metadata"]["resourceVersion"], "annotations": marks}
        try:
            return await client.merge(LEASES, name.state_namespace, name.object_name, {"metadata": metadata})
        except ApiError as error:
            if error.status != 409:
                raise
        await asyncio.sleep(random.uniform(0, 0.02 * (attempt + 1)))
    raise UnavailableError(f"others keep writing the Lease of the sync {name}", hint="try again")
