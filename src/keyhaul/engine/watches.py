"""Turns what happens in the cluster into work: drift, health, new kinds, and changes to what builds read."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import Protocol

from keyhaul.apply.view import ClusterView
from keyhaul.engine.drift import Drift
from keyhaul.engine.queue import Backoff
from keyhaul.kube.watch import Subscription, watcher_of
from keyhaul.model import CRD, Object, ObjectId
from keyhaul.releases.session import is_record

_GATHER_SECONDS = 0.01
"""For the events of one `kubectl apply` to arrive together."""
_HEALTH_SECONDS = 2.0
_BUSY_INPUT = Backoff(0.1, 30)
_CALM_SECONDS = 30.0


class WatchListener(Protocol):
    def can_mend(self, name: str) -> bool:
        """False while the unit's own run may be what changes its objects."""

    def on_drift(self, drifted: dict[str, set[ObjectId]]) -> None: ...

    def on_health(self, names: set[str]) -> None: ...

    def on_departed(self) -> None: ...

    def on_input(self) -> None: ...

    def on_kinds(self) -> None: ...


class Throttle:
    """Calls soon after it is asked, and later and later while it is asked without a break."""

    def __init__(self, call: Callable[[], None], backoff: Backoff) -> None:
        self._call, self._backoff, self._loop = call, backoff, asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._calls, self._last = 0, -_CALM_SECONDS

    def __call__(self) -> None:
        if self._timer is None:
            pause = self._loop.time() - self._last
            self._calls = 1 if pause > 2 * self._backoff.after(self._calls + 1) else self._calls + 1
            self._timer = self._loop.call_later(self._backoff.after(self._calls), self._fire)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _fire(self) -> None:
        self._timer, self._last = None, self._loop.time()
        self._call()


class Watches:
    def __init__(self, view: ClusterView, listener: WatchListener) -> None:
        self._view, self._listener, self._loop = view, listener, asyncio.get_running_loop()
        self.drift = Drift(view.client.cluster.server_time)
        self._subscriptions: dict[Hashable, tuple[frozenset[ObjectId], list[Subscription]]] = {}
        self.owners: dict[ObjectId, str] = {}
        self._stirred: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._health = Throttle(self._tell_health, Backoff(_HEALTH_SECONDS, _HEALTH_SECONDS))
        self._departed = Throttle(listener.on_departed, _BUSY_INPUT)
        self._input = Throttle(listener.on_input, _BUSY_INPUT)
        self._kinds = Throttle(listener.on_kinds, Backoff(0.3, 10))

    def follow_objects(self, name: str, ids: Collection[ObjectId], *, is_release: bool = False) -> None:
        """Before the unit reads them, so that no change falls between the two."""
        before = self._subscriptions.get(name, (frozenset[ObjectId](),))[0]
        if self._subscribe(name, ids, partial(self._on_object, name, is_release)):
            for gone in before.difference(ids):
                if self.owners.get(gone) == name:
                    del self.owners[gone]
                    self.drift.forget(gone)
        self.owners.update(dict.fromkeys(ids, name))

    def follow_checks(self, name: str, ids: Collection[ObjectId]) -> None:
        self._subscribe((name, "checks"), ids, lambda _id, _metadata: self._stir(name))

    def follow_departed(self, ids: Collection[ObjectId]) -> None:
        """An annotation may confirm a deletion, and a finalizer may let go."""
        drift = Drift(self._view.client.cluster.server_time)

        def on_change(object_id: ObjectId, metadata: Object | None) -> None:
            drift.observed(object_id, metadata, is_first_news=True)
            if drift.suspects:
                drift.suspects.clear()
                self._departed()

        self._subscribe(("departed",), ids, on_change)

    def follow_inputs(self, ids: Collection[ObjectId]) -> None:
        before = self._subscriptions.get(("inputs",), (frozenset[ObjectId](),))[0]
        if self._subscribe(("inputs",), ids, lambda _id, _metadata: self._input()) and not before.issuperset(
            ids
        ):
            self._input()  # they were read before they were watched

    def follow_kinds(self) -> None:
        self._subscribe(("kinds",), [ObjectId(*CRD, "", "")], lambda _id, _metadata: self._kinds())

    def drop(self, name: str) -> None:
        self.follow_objects(name, ())
        self.follow_checks(name, ())

    def applied(self, object_id: ObjectId, metadata: Object) -> None:
        self.drift.applied(object_id, metadata)

    def look_again(self, seconds: float = _GATHER_SECONDS) -> None:
        """For the suspects whose unit was busy, or whose repair had to wait."""
        if self.drift.suspects and (self._timer is None or self._timer.when() > self._loop.time() + seconds):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(seconds, self._tell_drift)

    def close(self) -> None:
        for key in list(self._subscriptions):
            self._subscribe(key, (), lambda _id, _metadata: None)
        for each in (self._timer, self._health, self._departed, self._input, self._kinds):
            if each:
                each.cancel()

    def _subscribe(
        self, key: Hashable, ids: Iterable[ObjectId], on_change: Callable[[ObjectId, Object | None], None]
    ) -> bool:
        """Returns whether that changed anything. What the cluster does not serve is left out."""
        versions = self._view.discovery.versions
        wanted = frozenset(each for each in ids if versions(*each.type))
        before, old = self._subscriptions.get(key, (frozenset(), []))
        if wanted == before:
            return False
        by_type = defaultdict(list)
        for each in wanted:
            by_type[each.type].append(each)
        watcher = watcher_of(self._view.client)
        new = [watcher.subscribe(versions(*kind)[0], members, on_change) for kind, members in by_type.items()]
        self._subscriptions[key] = wanted, new
        if not wanted:
            del self._subscriptions[key]
        for subscription in old:
            subscription.close()
        return True

    def _on_object(self, name: str, is_release: bool, object_id: ObjectId, metadata: Object | None) -> None:
        if metadata and is_release and is_record(object_id):
            self.drift.applied(
                object_id, metadata
            )  # only its end counts: before that, someone's helm is at work
        elif self.drift.observed(object_id, metadata, is_first_news=is_release):
            self._stir(name)
        self.look_again()

    def _stir(self, name: str) -> None:
        self._stirred.add(name)
        self._health()

    def _tell_health(self) -> None:
        names, self._stirred = self._stirred, set()
        self._listener.on_health(names)

    def _tell_drift(self) -> None:
        self._timer, now, drift = None, self._loop.time(), self.drift
        drift.suspects &= self.owners.keys()
        ready = [each for each in drift.suspects if self._listener.can_mend(self.owners[each])]
        drifted = defaultdict(set)
        for object_id in ready:
            if drift.due_at(object_id) <= now:
                drift.suspects.remove(object_id)
                drifted[self.owners[object_id]].add(object_id)
        if later := [drift.due_at(each) for each in ready if each in drift.suspects]:
            self.look_again(min(later) - now)
        if drifted:
            self._listener.on_drift(drifted)
