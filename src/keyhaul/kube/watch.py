"""Tells subscribers when objects change, from watches that they all share.

Each kind is watched across the cluster. Where that is refused, each namespace in use is watched. What is
refused there too, or finds no room among the open watches, is polled: by a list, or else object by object.
A refused watch is tried again now and then. A watch that keeps failing lists before each attempt, and so
polls too.
"""

import asyncio
import contextvars
import random
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.cluster import Cluster
from keyhaul.kube.errors import ApiError
from keyhaul.kube.feed import WatchFeed
from keyhaul.kube.resources import Resource
from keyhaul.kube.subscribers import Listing, OnChange, Serves, Subscriber, Subscribers
from keyhaul.kube.transport import Transport
from keyhaul.model import Object, ObjectId
from keyhaul.redact import Redactor
from keyhaul.waiting import is_set_within

WATCHES_AT_ONCE = 64
POLL_SECONDS = 10.0
LINGER_SECONDS = 30.0
RETRY_REFUSED_SECONDS = 60.0
_LONGEST_REFUSAL_SECONDS = 900.0
_NAMESPACES_WORTH_ONE_LIST = 5
_REFUSALS = (400, 403, 405, 406)


def watcher_of(client: Client) -> "Watcher":
    """The session's one watcher. It acts as keyhaul itself, whomever the client impersonates."""
    cluster = client.cluster
    if cluster.watcher is None:
        cluster.watcher = Watcher(cluster)
    return cast(Watcher, cluster.watcher)


class Watcher:
    def __init__(self, cluster: Cluster) -> None:
        self.client = Client(Transport(cluster, Redactor()))
        self.kinds: dict[tuple[str, str, bool], _Kind] = {}
        self.open_watches = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._arranging: asyncio.TimerHandle | None = None

    def subscribe(self, resource: Resource, ids: Iterable[ObjectId], on_change: OnChange) -> "Subscription":
        """Every later change is followed by `on_change(id, metadata)`, with that state or a newer one.

        The id is the one that was subscribed. The metadata is None if the object does not exist, and is
        shared, so leave it as it is. There may be calls without a change, and with a state older than one
        that the caller has read. To miss nothing, subscribe first and read afterwards.

        An id with no name stands for all of the kind in its namespace, or anywhere if it has none. Its calls
        bring the metadata of what changed, or None for a deletion and for a list that differs from the last.
        Its changes count from the first list: see `Subscription.started`.
        """
        key = resource.group, resource.plural, resource.namespaced
        if key not in self.kinds:
            self.kinds[key] = _Kind(self, key, WatchFeed(self.client, resource))
        subscribers = [Subscriber(each, self._scope_of(resource, each), on_change) for each in set(ids)]
        return Subscription(self.kinds[key], subscribers)

    def _scope_of(self, resource: Resource, object_id: ObjectId) -> str:
        if not resource.namespaced:
            return ""
        if object_id.name and not object_id.namespace:
            return self.client.transport.config.namespace
        return object_id.namespace

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # It outlives the unit that first subscribed, and must not hold on to that unit's context.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self.client.cluster.is_closed:
            task.cancel()
        return task

    def arrange_soon(self, seconds: float = 0) -> None:
        """Once for many subscriptions, since it looks at every scope."""
        if self._arranging is None and not self.client.cluster.is_closed:
            self._arranging = asyncio.get_running_loop().call_later(seconds, self._arrange)

    def _arrange(self) -> None:
        self._arranging = None
        for kind in list(self.kinds.values()):
            kind.arrange()

    async def close(self) -> None:
        if self._arranging:
            self._arranging.cancel()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class Subscription:
    def __init__(self, kind: "_Kind", subscribers: list[Subscriber]) -> None:
        self._kind, self._subscribers = kind, subscribers
        self.scopes = {each.scope for each in subscribers}
        kind.add(subscribers)

    @property
    def is_watched(self) -> bool:
        """Whether changes are told as they happen, just now."""
        watches = map(self._kind.watch_of, self.scopes)
        return all(watch and watch.is_open for watch in watches)

    async def started(self) -> None:
        """Returns once the first list has been tried. Only an id with no name has to wait for that."""
        while any(each.is_new and not each.is_closed for each in self._subscribers):
            await self._kind.progress.wait()

    def poll_every(self, seconds: float) -> None:
        """For as long as its objects cannot be watched."""
        if self._subscribers:
            self._kind.hurried[self] = seconds
            self._kind.wake()

    def close(self) -> None:
        subscribers, self._subscribers = self._subscribers, []
        self._kind.hurried.pop(self, None)
        self._kind.remove(subscribers)


class _Refusal(NamedTuple):
    retry_at: float
    seconds: float


class _Kind:
    """Decides which scopes of one kind are watched, and polls the others."""

    def __init__(self, watcher: Watcher, key: tuple[str, str, bool], feed: WatchFeed) -> None:
        self._watcher, self._key = watcher, key
        self.feed = feed
        self.subscribers = Subscribers()
        self.errors: tuple[type[Exception], ...] = (KeyhaulError, *watcher.client.cluster.network_errors)
        self.hurried: dict[Subscription, float] = {}
        self.refusals: dict[str, _Refusal] = {}
        self.progress = asyncio.Event()
        self._watches: dict[str, _Watch] = {}
        self._unused_since: dict[str, float] = {}
        self._polled_at: dict[str, float] = {}
        self._list_refused_until: dict[str, float] = {}
        self._woken = asyncio.Event()
        self._now = asyncio.get_running_loop().time
        self._polling = watcher.start(self._poll_for_ever())

    def add(self, subscribers: list[Subscriber]) -> None:
        for subscriber in subscribers:
            scope = subscriber.scope
            if scope not in self.subscribers.by_scope:
                self._watcher.arrange_soon()
            self._unused_since.pop(scope, None)
            self.subscribers.add(subscriber)
            if watch := self.watch_of(scope):
                subscriber.is_new = not watch.has_tried
                subscriber.is_blind = watch.has_tried and not watch.has_listed
                if watch.is_unserved:  # its CRD may just have been applied
                    watch.woken.set()
            else:
                subscriber.is_new = scope not in self._polled_at
                if subscriber.is_new:
                    self._woken.set()

    def remove(self, subscribers: list[Subscriber]) -> None:
        for subscriber in subscribers:
            self.subscribers.remove(subscriber)
            if not self.subscribers.by_scope[subscriber.scope]:
                self._unused_since[subscriber.scope] = self._now()
        self._note_progress()

    def wake(self) -> None:
        self._woken.set()
        for watch in self._watches.values():
            watch.woken.set()

    def watch_of(self, scope: str) -> "_Watch | None":
        """None if the scope is polled. It still is while a refused watch is tried again."""
        for each in ("", scope):
            if each in self._watches and each not in self.refusals:
                return self._watches[each]
        return None

    def poll_seconds(self, serves: Serves) -> float:
        asked = [seconds for each, seconds in self.hurried.items() if any(map(serves, each.scopes))]
        return min([POLL_SECONDS, *asked])

    def note_tried(self, serves: Serves) -> None:
        for subscriber in self.subscribers.served(serves):
            if subscriber.is_new:
                subscriber.is_new, subscriber.is_blind = False, True
        self._note_progress()

    def _note_progress(self) -> None:
        self.progress.set()
        self.progress.clear()

    def note_allowed(self, scope: str) -> None:
        if self.refusals.pop(scope, None):
            self.arrange()

    def note_refused(self, scope: str, earlier: _Refusal | None) -> None:
        seconds = min(2 * earlier.seconds, _LONGEST_REFUSAL_SECONDS) if earlier else RETRY_REFUSED_SECONDS
        self.refusals[scope] = _Refusal(self._now() + seconds * random.uniform(1, 1.25), seconds)
        self._stop_watch(scope)
        if not scope:
            self.arrange()  # before a poll takes the namespaces that can be watched
        self._woken.set()

    def arrange(self) -> None:
        """Starts the watches that are wanted and may be had, and stops the others."""
        now, scopes = self._now(), self.subscribers.by_scope
        for scope, since in list(self._unused_since.items()):
            if now - since >= LINGER_SECONDS:
                del scopes[scope], self._unused_since[scope]
                self._polled_at.pop(scope, None)
                if scope:
                    self.refusals.pop(scope, None)
                    self._list_refused_until.pop(scope, None)
        wanted = dict.fromkeys(["", *scopes] if "" in self.refusals else [""]) if scopes else {}
        for scope in self._watches.keys() - wanted.keys():
            self._stop_watch(scope)
        for scope in wanted:
            # One kind in many namespaces must leave room for the kinds that one watch covers.
            room = WATCHES_AT_ONCE * 3 // 4 if scope else WATCHES_AT_ONCE
            if self._watcher.open_watches >= room:
                break
            is_refused = scope in self.refusals and now < self.refusals[scope].retry_at
            if scope not in self._watches and not is_refused:
                self._watcher.open_watches += 1
                self._watches[scope] = _Watch(self, scope, self._watcher.start)
        if not scopes:
            self._polling.cancel()
            del self._watcher.kinds[self._key]

    def _stop_watch(self, scope: str) -> None:
        self._watches.pop(scope).task.cancel()
        self._watcher.open_watches -= 1
        self._watcher.arrange_soon(0.05)

    async def _poll_for_ever(self) -> None:
        while True:
            self._woken.clear()
            self.arrange()
            times = self._poll_times()
            # Those that are nearly due go along, or scopes that began apart would never share a list.
            if any(at <= self._now() for at, _ in times.values()):
                await self._poll(
                    {scope for scope, (at, every) in times.items() if at - every / 2 <= self._now()}
                )
            next_poll = min((at for at, _ in self._poll_times().values()), default=float("inf"))
            await is_set_within(self._woken, min(next_poll - self._now(), POLL_SECONDS))

    def _poll_times(self) -> dict[str, tuple[float, float]]:
        """When each polled scope is due, and how often."""
        polled = [
            each for each, names in self.subscribers.by_scope.items() if names and not self.watch_of(each)
        ]
        every = dict.fromkeys(polled, POLL_SECONDS)
        for subscription, seconds in self.hurried.items():
            for scope in subscription.scopes & every.keys():
                every[scope] = min(every[scope], seconds)
        never = float("-inf")
        return {scope: (self._polled_at.get(scope, never) + every[scope], every[scope]) for scope in polled}

    async def _poll(self, scopes: set[str]) -> None:
        def among(chosen: set[str]) -> Serves:
            return lambda scope: scope in chosen and not self.watch_of(scope)

        with suppress(KeyhaulError):  # the server is away, and the next poll tells what this one missed
            is_wide = "" in scopes or len(scopes) >= _NAMESPACES_WORTH_ONE_LIST
            if not (is_wide and await self._poll_by_list("", among(scopes))):
                for scope in filter(among(scopes), scopes):
                    if not await self._poll_by_list(scope, among({scope})):
                        await self._poll_by_get(among({scope}))
        self._polled_at.update(dict.fromkeys(scopes & self.subscribers.by_scope.keys(), self._now()))
        self.note_tried(among(scopes))

    async def _poll_by_list(self, scope: str, serves: Serves) -> bool:
        if self._now() < self._list_refused_until.get(scope, float("-inf")):
            return False
        try:
            await self.feed.list(scope, Listing(self.subscribers, serves))
        except ApiError as error:
            if error.status not in _REFUSALS:
                raise
            self._list_refused_until[scope] = self._now() + RETRY_REFUSED_SECONDS
            return False
        return True

    async def _poll_by_get(self, serves: Serves) -> None:
        names = {(each.scope, each.id.name) for each in self.subscribers.served(serves) if each.id.name}
        for scope, name in names:
            with suppress(ApiError):  # a role may name the objects that it allows
                metadata = await self.feed.get(scope, name)
                if not serves(scope):
                    return
                for subscriber in self.subscribers.of(scope, name):
                    subscriber.tell(metadata)


class _Watch:
    """Lists one scope and then follows it, until that is refused."""

    def __init__(
        self, kind: _Kind, scope: str, start: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    ) -> None:
        self._kind, self._scope = kind, scope
        self._version: str | None = None
        self._now = asyncio.get_running_loop().time
        self._opened_at = self._current_at = self._now()
        self._failures = 0
        self.is_open = self.has_tried = self.has_listed = self.is_unserved = False
        self.woken = asyncio.Event()
        self.task = start(self._run())

    def _serves(self, scope: str) -> bool:
        return self._scope in ("", scope)

    async def _run(self) -> None:
        earlier = self._kind.refusals.get(self._scope)
        if await self._is_worth_a_list(was_refused=earlier is not None):
            self._kind.note_allowed(self._scope)
            await self._follow_until_refused()
        self._kind.note_refused(self._scope, earlier)

    async def _is_worth_a_list(self, *, was_refused: bool) -> bool:
        if not self._scope and not was_refused:
            return True
        try:
            await self._kind.feed.check_right_to_watch(self._scope)
        except self._kind.errors as error:
            status = error.status if isinstance(error, ApiError) else None
            return status == 404 or (status not in _REFUSALS and not was_refused)
        return True

    async def _follow_until_refused(self) -> None:
        while True:
            self.woken.clear()
            is_silent = False
            try:
                await self._follow()
            except ApiError as error:
                if error.status in _REFUSALS:
                    return
                if error.status in (404, 410, 504):  # 504: the server has not reached that version
                    self._version = None
            except self._kind.errors as error:
                is_silent = isinstance(error, TimeoutError)
            self._note_tried()
            if self.is_open and not is_silent and self._now() - self._opened_at >= 0.9:
                self._failures, self._current_at = 0, self._now()
            else:
                self._failures += 1
            self.is_open = False
            if self._failures:
                await self._back_off()

    async def _back_off(self) -> None:
        longest = self._kind.poll_seconds(self._serves)
        pause = min(0.05 * 2 ** min(self._failures, 10), longest) * random.uniform(0.75, 1)
        await is_set_within(self.woken, pause)
        if self._failures > 1 and self._now() - self._current_at >= longest * 0.75:
            self._version = None

    async def _follow(self) -> None:
        feed = self._kind.feed
        if not self._version:
            self._version = await feed.list(self._scope, Listing(self._kind.subscribers, self._serves))
            self._current_at, self.is_unserved = self._now(), self._version is None
            self.has_listed = True
            self._note_tried()
        if self._version:
            await feed.watch(self._scope, self._version, self._on_open, self._on_event)

    def _note_tried(self) -> None:
        if not self.has_tried:
            self.has_tried = True
            self._kind.note_tried(self._serves)

    def _on_open(self) -> None:
        self.is_open, self._opened_at = True, self._now()

    def _on_event(self, event_type: str, metadata: Object) -> None:
        self._version, self._current_at = metadata["resourceVersion"], self._now()
        self._failures = 0
        if event_type != "BOOKMARK":
            self._kind.subscribers.tell_event(event_type, metadata, self._serves)
