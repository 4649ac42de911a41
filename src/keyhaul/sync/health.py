"""Waits for applied objects to become ready."""

import asyncio
import time
from collections.abc import Sequence

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError, NotReadyError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object, dig
from keyhaul.sync.live import read_live
from keyhaul.sync.readiness import Unready, has_readiness, unready
from keyhaul.sync.targets import Target

_LONGEST_PAUSE = 2.0


async def wait_until_ready(
    client: Client, discovery: Discovery, targets: Sequence[Target], seconds: float
) -> list[KeyhaulError]:
    """One error for each object that failed, or was not ready in time."""
    waiting = [target for target in targets if has_readiness(target.id)]
    errors: list[KeyhaulError] = []
    deadline, pause = time.monotonic() + seconds, 0.2
    with doing("waiting for readiness") as activity:
        while waiting:
            live = await read_live(client, discovery, [target.id for target in waiting], metadata_only=False)
            states = [(target, state) for target in waiting if (state := _state(target, live.get(target.id)))]
            overdue = time.monotonic() >= deadline
            for target, state in states:
                if state.final or overdue:
                    reason = client.transport.scrub(state.reason, target.id)
                    verdict = "failed" if state.final else f"not ready after {seconds:g} s"
                    errors.append(target.blame(NotReadyError(f"{verdict}: {reason}")))
            waiting = [target for target, state in states if not state.final and not overdue]
            if waiting:
                others = f" and {len(waiting) - 1} more" if len(waiting) > 1 else ""
                activity.description = f"waiting for {waiting[0].id}{others} to be ready"
                await asyncio.sleep(min(pause, deadline - time.monotonic()))
                pause = min(pause * 1.5, _LONGEST_PAUSE)
    return errors


def _state(target: Target, live: Object | KeyhaulError | None) -> Unready | None:
    if live is None:
        # Such a Job deletes itself when it has finished.
        expires = dig(target.body, "spec", "ttlSecondsAfterFinished") is not None
        return None if expires else Unready("it was deleted", final=True)
    if isinstance(live, KeyhaulError):
        return Unready(live.message, final=not live.temporary)
    return unready(target.id, live)
