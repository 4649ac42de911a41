"""Follows one helm process through its requests: says what it waits for, and ends it where that is safe.

helm is killed, and the caller then corrects its record. A signal would not do: `helm rollback` has no handler
for one, and `helm upgrade` goes on writing objects while it handles one, and then runs --cleanup-on-fail. Nor
would refusing its reads: Helm 3 polls on for a minute, and a hook's watch is retried until the timeout.

It is safe to end helm before it stores the revision, before it starts a hook, before it comes to the first
object, and while it waits for anything but a hook that is running.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from keyhaul.apply.running import PAUSE_SECONDS, can_run, first_running, has_ended, read_hook
from keyhaul.dialects.helm.program import Helm, HelmError, major_version
from keyhaul.errors import InterruptedWaitError, KeyhaulError, NotReadyError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.gateway import GatewayAnswer, Relayed, Rule, refusal
from keyhaul.model import ObjectId
from keyhaul.programs.threads import in_thread
from keyhaul.releases.hooks import Hooks
from keyhaul.releases.placeholders import leave_out_placeholders
from keyhaul.releases.session import helm_session, is_about_history, named_by
from keyhaul.releases.slots import slots
from keyhaul.waiting import waiting_for

_QUICK_SECONDS = 1.0
"""helm checks readiness even when all is ready. That is no wait."""
_TICK_SECONDS = 0.2
_READS_OF_AN_UPDATE = 3
"""Helm 3 reads an object to see that it exists, to make its patch, and once more if the patch is empty."""


def interrupted() -> InterruptedWaitError:
    return InterruptedWaitError("helm was interrupted before the release was ready")


def still_running(hook: ObjectId, seconds: float) -> NotReadyError:
    return NotReadyError(
        f"the hook {hook} of an earlier run is still running after {seconds:g} s",
        hint="let it finish, or delete it",
    )


class Progress:
    def __init__(
        self,
        client: Client,
        discovery: Callable[[], Discovery],
        stored_id: ObjectId,
        guard: Rule,
        interruption: asyncio.Event | None,
    ) -> None:
        self._client, self._discovery, self._stored_id, self._guard = client, discovery, stored_id, guard
        self._interruption = interruption or asyncio.Event()
        self._goal = ""
        self._objects: Collection[ObjectId] = ()
        self._hooks: Hooks = {}
        self._unvisited: set[ObjectId] = set()
        self._written: set[ObjectId] = set()
        self._reads: Counter[ObjectId] = Counter()
        self._started_hooks: set[ObjectId] = set()
        self._awaited_hook: ObjectId | None = None
        self._waits_since: float | None = None
        self._polls = self._has_stored = self._has_begun_objects = self._is_stopped = False
        self._are_tests = False

    def expect(
        self, goal: str, objects: Collection[ObjectId], hooks: Hooks, *, are_tests: bool = False
    ) -> None:
        """`goal` completes "waiting for helm to". Objects that helm is to write come with their bodies."""
        self._goal, self._objects, self._hooks, self._unvisited = goal, objects, hooks, set(objects)
        self._are_tests = are_tests

    async def run(self, target_namespace: str, call: Callable[[Helm], object]) -> None:
        """Raises InterruptedWaitError unless helm got to its end first. The record is then the caller's."""
        offer_slot: Callable[[], None] | None = None

        async def work() -> None:
            nonlocal offer_slot
            async with slots().for_write() as offer_slot:
                self._polls = await in_thread(major_version) == 3
                async with helm_session(self._client, self._stored_id, target_namespace, self._rule) as helm:
                    await _to_its_end(partial(call, helm))

        task = asyncio.create_task(work())
        try:
            with ExitStack() as status:
                shown, reword = None, None
                while not (task.done() or await self._should_stop()):
                    what = self._wait()
                    if what is None:
                        status.close()
                    elif shown is None:
                        reword = status.enter_context(waiting_for(what))
                    elif what != shown and reword:
                        reword(what)
                    if (shown := what) and offer_slot:
                        offer_slot()
                    await asyncio.wait([task], timeout=PAUSE_SECONDS if shown else _TICK_SECONDS)
        finally:
            task.cancel()
            await asyncio.wait([task])
            failure = None if task.cancelled() else task.exception()
        if self._is_stopped:
            with suppress(KeyhaulError):  # the next revision replaces what is left
                await self._delete_hooks()
        if self._is_stopped or (isinstance(failure, HelmError) and self._interruption.is_set()):
            raise interrupted()
        task.result()

    async def _delete_hooks(self) -> None:
        """Those that helm had yet to delete by their policy, and the one that could still start later."""
        if await self._must_finish(self._started_hooks):
            return
        for each in sorted(self._started_hooks):
            hook = self._hooks[each]
            is_in_the_way = hook.is_deleted_after and not hook.is_deleted_before
            if each not in self._objects and (is_in_the_way or each == self._awaited_hook):
                resource = self._discovery().versions(*each.type)[0]
                if live := await self._client.get(resource, each.namespace, each.name, metadata_only=True):
                    await self._client.delete(resource, each.namespace, each.name, live["metadata"]["uid"])

    async def _must_finish(self, hooks: set[ObjectId]) -> ObjectId | None:
        """A hook that is running may be a migration. A test can be run again."""
        return None if self._are_tests else await first_running(self._client, hooks)

    def _wait(self) -> str | None:
        if self._waits_since is None or time.monotonic() - self._waits_since < _QUICK_SECONDS:
            return None
        return f"the hook {self._awaited_hook} to finish" if self._awaited_hook else f"helm to {self._goal}"

    async def _should_stop(self) -> bool:
        if self._is_stopped or not self._interruption.is_set():
            return self._is_stopped
        if not self._has_stored:
            self._is_stopped = True
        elif self._wait():
            since = self._waits_since
            # helm may have gone on while the hook was read.
            if not await self._hook_holds_on() and since == self._waits_since:
                self._is_stopped = True
        return self._is_stopped

    async def _hook_holds_on(self) -> bool:
        """After a hook that has ended, helm is let go on to clean up, and is stopped at its next step."""
        hook = self._awaited_hook
        with suppress(KeyhaulError):
            if await self._must_finish(self._started_hooks):
                return True
            live = await read_hook(self._client, hook) if hook else None
            return bool(live and has_ended(live))
        return True

    async def _rule(self, request: Relayed) -> GatewayAnswer | None:
        if self._is_stopped:
            raise interrupted()
        if is_about_history(request, self._stored_id.name):
            return await self._on_history(request)
        named = named_by(request, self._discovery()) if self._has_stored else None
        object_id = named[1] if named else None
        if request.method == "GET":
            self._note_read(request, object_id)
            return await self._guard(request)
        self._note_write(request, object_id)
        # After a timeout helm deletes hooks by their policy, along with the account that one may run as.
        if request.method == "DELETE" and object_id and object_id in self._hooks:
            running = await self._must_finish({object_id, *self._started_hooks})
            if running:
                return refusal(403, f"the hook {running} is still running, and is left to finish")
        if named and isinstance(self._objects, Mapping) and (body := self._objects.get(object_id)):
            await leave_out_placeholders(self._client, request, *named, body)
        return await self._guard(request)

    async def _on_history(self, request: Relayed) -> GatewayAnswer | None:
        if request.method == "GET":
            return await self._guard(request)
        self._waits_since = self._awaited_hook = None
        answer = await self._guard(request)
        if not self._has_stored and request.method != "DELETE":  # that only trims the history
            self._stop_if_interrupted()
            self._has_stored = True
        return answer

    def _note_read(self, request: Relayed, object_id: ObjectId | None) -> None:
        is_waiting = request.query.get("watch") in ("true", "1")
        if object_id:
            if object_id in self._objects and object_id not in self._hooks:
                self._begin_objects()
            self._unvisited.discard(object_id)
            self._reads[object_id] += 1
            if self._polls and (object_id in self._written or self._reads[object_id] > _READS_OF_AN_UPDATE):
                is_waiting = True
        is_halfway = self._has_begun_objects and self._unvisited
        if is_waiting and self._has_stored and not is_halfway and self._waits_since is None:
            self._waits_since = time.monotonic()

    def _note_write(self, request: Relayed, object_id: ObjectId | None) -> None:
        self._waits_since = self._awaited_hook = None
        if object_id is None:
            return
        # An early hook may have the name of an object.
        is_object = object_id in self._objects and (
            object_id not in self._hooks or object_id in self._started_hooks or self._has_begun_objects
        )
        if is_object and not (request.method == "DELETE" and object_id in self._hooks):
            self._begin_objects()
        elif object_id in self._hooks and request.method != "DELETE":
            self._stop_if_interrupted()
            self._started_hooks.add(object_id)
            self._awaited_hook = object_id if can_run(object_id) else None
        self._unvisited.discard(object_id)
        self._written.add(object_id)

    def _begin_objects(self) -> None:
        if not self._has_begun_objects:
            self._stop_if_interrupted()
            self._has_begun_objects = True
            self._waits_since = self._awaited_hook = None

    def _stop_if_interrupted(self) -> None:
        if self._is_stopped or self._interruption.is_set():
            self._is_stopped = True
            raise interrupted()


async def _to_its_end(work: Callable[[], object]) -> None:
    """A cancelled thread may still be staging the chart, and would leave files behind in a removed folder."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def run() -> None:
        try:
            work()
        finally:
            loop.call_soon_threadsafe(ended.set)

    try:
        await in_thread(run)
    finally:
        await ended.wait()
