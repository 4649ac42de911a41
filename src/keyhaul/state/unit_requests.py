"""Requests to sync single units. Each has an annotation of its own on the Lease, and so has its answer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from keyhaul.errors import KeyhaulError, LimitError
from keyhaul.kube.client import Client
from keyhaul.model import Object, dig
from keyhaul.state.requests import Answer, annotate, await_annotation
from keyhaul.state.settings import SyncName

LASTS_SECONDS = 300
"""A request that no agent has taken up by then must not approve whatever is committed later."""
_REQUEST, _ANSWER = "keyhaul.dev/sync-units.", "keyhaul.dev/synced-units."
_LAST = "keyhaul.dev/last-unit-request"
"""The server's clock is known only to the second, and a number that came again would get the old answer."""
_KEPT_ANSWERS_BYTES = 64 * 1024
_MOST_UNITS = 100
_NUMBER = "([1-9][0-9]{0,17})"


class UnitRequest(NamedTuple):
    number: int
    """When it was made, in milliseconds on the API server's clock."""
    words: tuple[str, ...]


def pending_unit_requests(lease: Object | None) -> list[UnitRequest]:
    found = []
    for number, text in _numbered(lease, _REQUEST):
        with suppress(msgspec.DecodeError):
            found.append(UnitRequest(number, msgspec.json.decode(text, type=tuple[str, ...])))
    return found


async def request_units(client: Client, name: SyncName, words: Sequence[str]) -> int:
    """The agent finds the units, since they may be new in the commit that it is about to fetch."""
    if len(words) > _MOST_UNITS:
        raise LimitError(f"a request may name at most {_MOST_UNITS} units")
    number = 0

    def add(lease: Object) -> dict[str, str]:
        nonlocal number
        taken = [each + 1 for prefix in (_REQUEST, _ANSWER) for each, _ in _numbered(lease, prefix)]
        if re.fullmatch(_NUMBER, last := dig(lease, "metadata", "annotations", _LAST) or ""):
            taken.append(int(last) + 1)
        number = max([int(client.cluster.server_time() * 1000), *taken])
        return {f"{_REQUEST}{number}": msgspec.json.encode(words).decode(), _LAST: str(number)}

    await annotate(client, name, add)
    return number


async def answer_units(client: Client, name: SyncName, number: int, answer: Answer) -> None:
    """The oldest answers that nobody has fetched make room."""
    text = msgspec.json.encode(answer).decode()

    def marks(lease: Object) -> dict[str, str | None]:
        changes: dict[str, str | None] = {f"{_REQUEST}{number}": None}
        size = len(text)
        for other, earlier in reversed(_numbered(lease, _ANSWER)):
            if (size := size + len(earlier)) > _KEPT_ANSWERS_BYTES:
                changes[f"{_ANSWER}{other}"] = None
        return changes | {f"{_ANSWER}{number}": text}

    await annotate(client, name, marks)


async def await_units(client: Client, name: SyncName, number: int, seconds: float) -> Answer:
    key = f"{_ANSWER}{number}"
    answer = await await_annotation(
        client, name, key, lambda lease: bool(dig(lease, "metadata", "annotations", key)), seconds
    )
    with suppress(KeyhaulError):  # the agent drops it in time
        await annotate(client, name, lambda _: {key: None})
    return answer


def _numbered(lease: Object | None, prefix: str) -> list[tuple[int, str]]:
    annotations = dig(lease, "metadata", "annotations") or {}
    pattern = re.escape(prefix) + _NUMBER
    return sorted((int(m[1]), text) for key, text in annotations.items() if (m := re.fullmatch(pattern, key)))
