"""Calls key services: bounded, under a deadline, backing off, and finding an outage only once."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar

from keyhaul.activity import doing
from keyhaul.errors import KeyhaulError
from keyhaul.programs.threads import in_background
from keyhaul.secrets.keys.calls import count_call
from keyhaul.secrets.keys.keyfiles import KeyFile
from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services import CALLS_AT_ONCE, Service, ServiceRoute, Setting, load_service

T = TypeVar("T")

_TRIES = 3
_THROTTLED_DEADLINES = 6


class _Lane:
    """The calls of one pass along one route."""

    def __init__(self, width: int) -> None:
        self.slots = threading.Semaphore(width)
        self.last_answer = 0.0
        self.outage: Future[KeyMissError] = Future()


class KeyServiceCalls:
    def __init__(self, files: list[KeyFile], seconds: float, warn: Callable[[KeyhaulError], None]) -> None:
        self._files = files
        self._seconds = seconds
        self._warn = warn
        self._services: dict[str, Service | KeyMissError] = {}
        self._troubled: set[str] = set()
        self._lanes: dict[ServiceRoute, _Lane] = {}
        self._loading = threading.Lock()

    def new_pass(self) -> None:
        """A service that failed starts afresh, so that a mended or rotated credential is found."""
        troubled, self._troubled, self._lanes = self._troubled, set(), {}
        self._services = {name: each for name, each in self._services.items() if name not in troubled}

    def unwrap(self, key: WrappedKey, wanted: Callable[[], bool]) -> Unwrapped:
        return self._call(key, lambda service: service.unwrap(key), wanted)

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        return self._call(key, lambda service: service.wrap(key, secret), lambda: True)

    def _call(self, key: WrappedKey, operation: Callable[[Service], T], wanted: Callable[[], bool]) -> T:
        route = None
        try:
            service = self._service(key.provider)
            route = service.route(key)
            lane = self._lanes.setdefault(route, _Lane(CALLS_AT_ONCE))
            with lane.slots:
                return self._persist(lambda: _guarded(service, operation), key.provider, route, lane, wanted)
        except KeyMissError as miss:
            # Once an entry has a route, what is not allowed is a server's answer, which may be kept.
            is_bad_address = miss.cause is Cause.NOT_ALLOWED and route is None
            if not (is_bad_address or miss.cause in (Cause.DAMAGED, Cause.WRONG_CONTEXT)):
                self._troubled.add(key.provider)
            raise

    def _service(self, provider: str) -> Service:
        if provider not in self._services:
            # One at a time: the libraries share modules, and threads that import in a cycle see halves.
            with self._loading:
                if provider not in self._services:
                    given = next((file for file in self._files if file.credential_for == provider), None)
                    try:
                        self._services[provider] = load_service(
                            provider, Setting(given, self._seconds, self._warn)
                        )
                    except KeyMissError as miss:
                        self._services[provider] = miss
        if isinstance(service := self._services[provider], KeyMissError):
            raise service.with_traceback(None)
        return service

    def _persist(
        self,
        call: Callable[[], T],
        provider: str,
        route: ServiceRoute,
        lane: _Lane,
        wanted: Callable[[], bool],
    ) -> T:
        started = time.monotonic()
        for tries in itertools.count(1):
            if lane.outage.done():
                break
            if not wanted():
                raise CancelledError
            try:
                result = self._attempt(call, route, lane)
                count_call(provider, "ok")
                return result
            except KeyMissError as miss:
                count_call(provider, miss.cause.value)
                if not miss.temporary or lane.outage.done():
                    raise
                pause = max(miss.retry_after, min(0.1 * 2**tries, 4) * random.uniform(0.5, 1))
                spent = time.monotonic() - started + pause
                is_silent = lane.last_answer < started
                if miss.cause is Cause.THROTTLED:
                    give_up = spent > _THROTTLED_DEADLINES * self._seconds
                else:
                    give_up = tries >= _TRIES or (is_silent and spent > self._seconds)
                if give_up:
                    # One lost request among answered ones is no outage.
                    if is_silent:
                        with suppress(InvalidStateError):
                            lane.outage.set_result(miss)
                    raise
                with doing(f"waiting to ask {route.name} again ({miss.cause})"):
                    wait([lane.outage], pause)
        raise lane.outage.result()

    def _attempt(self, call: Callable[[], T], route: ServiceRoute, lane: _Lane) -> T:
        # In a thread of its own, since a library's time-outs cover neither name lookups nor slow drips.
        outcome = in_background(call)
        either: list[Future[Any]] = [outcome, lane.outage]
        wait(either, self._seconds, FIRST_COMPLETED)
        if outcome.done():
            miss = outcome.exception()
            if not (isinstance(miss, KeyMissError) and miss.temporary):
                lane.last_answer = time.monotonic()
            return outcome.result()
        if lane.outage.done():
            raise lane.outage.result()
        raise KeyMissError(
            f"{route.name}, or the source of its credentials, gave no answer within {self._seconds:g} s",
            "`keyhaul doctor` shows which step is stuck; check firewalls and proxies, or raise --key-timeout",
            Cause.UNREACHABLE,
        )


def _guarded(service: Service, operation: Callable[[Service], T]) -> T:
    try:
        return operation(service)
    except KeyMissError:
        raise
    except Exception as error:  # its text may quote a credential, and the file's other keys may work
        raise KeyMissError(f"its library failed with {type(error).__name__}", cause=Cause.OTHER) from None
