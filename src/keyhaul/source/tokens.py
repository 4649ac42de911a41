"""Short-lived tokens, kept in memory alone."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from time import time  # the monotonic clock stops while a machine sleeps, and a token's life does not

from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.programs.threads import in_background

Mint = Callable[[], tuple[str, float]]
"""Gives a token and the seconds for which it is good."""

_RENEW_AFTER = 2 / 3  # of the lifetime
_USE_UNTIL = 0.95


@dataclass(frozen=True, repr=False)
class _Token:
    value: str
    renew_at: float
    expires_at: float


class Tokens:
    """One request serves all who ask meanwhile. No failure is kept."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Token] = {}
        self._pending: dict[Hashable, Future[str]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, mint: Mint, seconds: float, issuer: str) -> str:
        with self._lock:
            if (old := self._known.get(key)) and time() < old.renew_at:
                return old.value
            if (pending := self._pending.get(key)) is None:
                pending = self._pending[key] = in_background(lambda: self._renew(key, mint))
        try:
            return pending.result(seconds)
        except TimeoutError:
            with self._lock:  # one that hangs must not hold up every later request
                self._pending.pop(key, None)
            failure: KeyhaulError = UnavailableError(f"{issuer} gave no token within {seconds:g} s")
        except KeyhaulError as error:
            failure = error.at(error.file)  # each who waited gives it a place of its own
        if old and failure.temporary and time() < old.expires_at:
            return old.value
        raise failure

    def forget(self, key: Hashable) -> None:
        """After a refusal: a token may be revoked, or be older than a grant."""
        with self._lock:
            self._known.pop(key, None)

    def _renew(self, key: Hashable, mint: Mint) -> str:
        started = time()
        try:
            value, seconds = mint()
            token = _Token(value, started + seconds * _RENEW_AFTER, started + seconds * _USE_UNTIL)
            with self._lock:
                self._known = {name: each for name, each in self._known.items() if each.expires_at > started}
                self._known[key] = token
            return value
        finally:
            with self._lock:
                self._pending.pop(key, None)
