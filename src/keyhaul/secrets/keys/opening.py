"""The progress of one file: which key groups have opened, and why the other keys did not."""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

from keyhaul.errors import IntegrityError, NoKeyError
from keyhaul.secrets.keys.provider import (
    LOCAL_PROVIDERS,
    Cause,
    KeyMissError,
    KeyUse,
    Unwrapped,
    WrappedKey,
    in_full,
)

# How long a key has to itself before the file's next key is tried beside it.
LOCAL_HEAD_START = 2.0
REMOTE_HEAD_START = 0.5
_DATA_KEY_BYTES = 32
_MOST_OFFERED = 5
_LACKS = (Cause.NO_KEY, Cause.LOCKED, Cause.NO_CREDENTIALS, Cause.DENIED)

Attempt = Callable[[WrappedKey, Callable[[], bool]], Unwrapped]
"""Its second argument tells whether the answer is still wanted."""


class Opening:
    def __init__(self, groups: Sequence[Sequence[WrappedKey]], threshold: int) -> None:
        keys = [(number, key) for number, group in enumerate(groups) for key in group]
        self._keys = sorted(keys, key=lambda each: _rank(each[1]))
        self._groups = len(groups)
        self._threshold = threshold
        self._shares: dict[int, tuple[WrappedKey, Unwrapped]] = {}
        self._misses: dict[int, KeyMissError] = {}

    @property
    def is_worth_staggering(self) -> bool:
        return len(self._keys) > 1 and any(key.provider not in LOCAL_PROVIDERS for _, key in self._keys)

    def in_turn(
        self, unwrap: Callable[[WrappedKey], Unwrapped], after: type[KeyMissError] | None = None
    ) -> None:
        """`after` limits this to the keys that missed in that way."""
        for index, (_, key) in enumerate(self._keys):
            if self._needs(index) and (after is None or isinstance(self._misses.get(index), after)):
                self._record(index, partial(unwrap, key))

    def staggered(self, attempt: Attempt, laggards: set[str]) -> None:
        """Starts no more keys than are needed, and one more whenever one fails or dawdles.

        Those join `laggards`, which later files try last.
        """
        from concurrent.futures import FIRST_COMPLETED, Future, wait

        from keyhaul.programs.threads import in_background

        waiting = sorted(range(len(self._keys)), key=lambda index: self._keys[index][1].master in laggards)
        running: dict[Future[Unwrapped], int] = {}
        due: dict[int, float] = {}
        while len(self._shares) < self._threshold:
            useful = {outcome: index for outcome, index in running.items() if self._needs(index)}
            now = monotonic()
            trusted = {self._keys[index][0]: due[index] for index in useful.values() if due[index] > now}
            ready = [index for index in waiting if self._needs(index) and self._keys[index][0] not in trusted]
            if ready and len(self._shares) + len(trusted) < self._threshold:
                waiting.remove(index := ready[0])
                key = self._keys[index][1]
                due[index] = now + (
                    LOCAL_HEAD_START if key.provider in LOCAL_PROVIDERS else REMOTE_HEAD_START
                )
                running[in_background(partial(attempt, key, partial(self._needs, index)))] = index
            elif useful:
                patience = min(trusted.values()) - now if trusted else None
                for outcome in wait(useful, patience, FIRST_COMPLETED).done:
                    self._record(running.pop(outcome), outcome.result)
            else:
                break
        started = list(due)
        last_to_open = max((n for n, index in enumerate(started) if self._opened_by(index)), default=0)
        overtaken = [index for index in started[:last_to_open] if index in running.values()]
        failed = [index for index in self._misses if self._keys[index][1].provider not in LOCAL_PROVIDERS]
        laggards.update(self._keys[index][1].master for index in overtaken + failed)

    def result(self, at_hand: Callable[[], list[str]] = list) -> tuple[bytes, list[KeyUse]]:
        """`at_hand` gives the public keys that a failure offers instead."""
        if len(self._shares) < self._threshold:
            raise self._failure(at_hand)
        shares = [self._shares[group] for group in sorted(self._shares)]
        secrets = [unwrapped.secret for _, unwrapped in shares]
        data_key = secrets[0]
        if self._groups > 1:
            from keyhaul.secrets.keys import shamir

            data_key = shamir.combine(secrets)
        if len(data_key) != _DATA_KEY_BYTES:
            raise IntegrityError("the wrapped key is not a SOPS data key")
        return data_key, [KeyUse(key.provider, key.name, got.credential) for key, got in shares]

    def _needs(self, index: int) -> bool:
        return len(self._shares) < self._threshold and self._keys[index][0] not in self._shares

    def _opened_by(self, index: int) -> bool:
        group, key = self._keys[index]
        return group in self._shares and self._shares[group][0] is key

    def _record(self, index: int, outcome: Callable[[], Unwrapped]) -> None:
        if self._needs(index):
            group, key = self._keys[index]
            try:
                self._shares[group] = key, outcome()
            except KeyMissError as miss:
                self._misses[index] = miss

    def _failure(self, at_hand: Callable[[], list[str]]) -> NoKeyError:
        details, misses = [], []
        for index, (group, key) in sorted(enumerate(self._keys), key=lambda each: each[1][0]):
            if group not in self._shares:
                misses.append(miss := self._misses[index])
                prefix = f"group {group + 1}: " if self._groups > 1 else ""
                details.append(f"{prefix}{key.provider} {in_full(key.name)}\t{miss.reason}")
        message = "no key opens this file"
        if self._groups > 1:
            opened = f"{len(self._shares)} of its {self._groups} key groups opened"
            message = f"{opened}, and the file needs {self._threshold}"
        hints = dict.fromkeys(miss.hint for miss in misses if miss.hint)
        is_temporary = any(miss.temporary for miss in misses)
        if not is_temporary and any(miss.cause in _LACKS for miss in misses):
            named = {in_full(key.name) for _, key in self._keys}
            hints |= dict.fromkeys(offer([each for each in at_hand() if each not in named]))
        error = NoKeyError(message, details=details, hint="\n".join(hints) or None)
        error.temporary = is_temporary
        return error


def offer(public_keys: list[str]) -> list[str]:
    """Lines of a hint. Each ends with one key, so that it is easy to copy."""
    return [f"or encrypt the file to a key that keyhaul has: {each}" for each in public_keys[:_MOST_OFFERED]]


def _rank(key: WrappedKey) -> int:
    return LOCAL_PROVIDERS.index(key.provider) if key.provider in LOCAL_PROVIDERS else len(LOCAL_PROVIDERS)
