"""Decides when each image is scanned, and keeps a slow registry from holding up the others."""

import copy
import math
import re
import threading
import time
from collections.abc import Collection, Hashable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from keyhaul.errors import InputError, KeyhaulError, NotReadyError, as_reportable
from keyhaul.images.model import Choice, Image, ImageRepository, Policy
from keyhaul.images.registry_client import AT_ONCE, Host
from keyhaul.images.registry_logins import RegistryLogin, canonical_name, is_valid_name
from keyhaul.images.scanned import Listing, Scanned
from keyhaul.programs.threads import for_each, in_background
from keyhaul.redact import MASK
from keyhaul.source.charts import Server

_FIRST_RETRY = 10.0
_SHORTEST_INTERVAL = 1.0
_Key = tuple[str, Server]


@dataclass(repr=False, eq=False)
class _Round:
    """One scan of an image."""

    listing: Future[Listing] = field(default_factory=Future)
    choices: dict[Hashable, Future[Choice]] = field(default_factory=dict)
    has_failed: bool = False


@dataclass(repr=False, eq=False)
class _Entry:
    scanned: Scanned
    interval: float = math.inf
    round: _Round | None = None
    ended: float = -math.inf
    failures: int = 0
    is_asked_for: bool = False
    answers: dict[Hashable, Choice] = field(default_factory=dict)
    """The last for each policy. It stands in while a slow scan runs, unless a place is to be written."""

    @property
    def is_running(self) -> bool:
        return self.round is not None and not self.round.listing.done()

    @property
    def due(self) -> float:
        if self.round is None:
            return -math.inf
        retry = _FIRST_RETRY * 2 ** min(self.failures - 1, 9) if self.round.has_failed else math.inf
        pause = min(self.interval, retry)
        return max(self.ended + (0 if self.is_asked_for else pause), self.scanned.host.not_before)

    def fail(self, round_: _Round) -> None:
        self.failures += not round_.has_failed
        round_.has_failed = True


def _masked(choice: Choice, policy: Policy) -> Choice:
    """Without the image's name, and without its filter, which is stored beside it."""
    host, _, path = canonical_name(policy.repository.name).partition("/")
    rule = policy.rule
    texts = (repr(rule.pattern), rule.pattern, rule.constraint, host, host.partition(":")[0], path)
    words = (rf"(?<!\w){re.escape(each)}(?!\w)" for each in texts if each)
    hide = partial(re.compile("|".join([r"\w+://\S*[^\s:,]", *words])).sub, MASK)
    if error := copy.copy(choice.error):
        error.message, error.hint, error.details = hide(error.message), error.hint and hide(error.hint), ()
        error.args = (error.message,)
    reasons = tuple(each._replace(reason=hide(each.reason)) for each in choice.passed_over)
    return Choice(choice.image, reasons, error)


class Scanner:
    def __init__(self, seconds: float, patience: float | None = None) -> None:
        """`seconds` is the deadline of a repository that has none of its own.

        With `patience`, no call waits longer than that for one registry. The work goes on, a choice has
        a NotReadyError meanwhile, and `seconds_until_due` says when to come back.
        """
        self._seconds, self._patience = seconds, patience
        self._lock = threading.Lock()
        self._entries: dict[_Key, _Entry] = {}
        self._keys: dict[tuple[str, Hashable], _Key] = {}
        self._hosts: WeakValueDictionary[Server, Host] = WeakValueDictionary()
        self._slots: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()
        self._late: set[Host] = set()
        """Those that have used up the patience since `scan` was last called."""

    def scan(self, repositories: Iterable[ImageRepository], *, now: Collection[str] = ()) -> None:
        """Scans those that are due or whose subject is in `now`, and forgets all that are not given."""
        with self._lock:
            self._keys, self._late = {}, set()
            wanted: dict[_Key, list[ImageRepository]] = {}
            for repository in repositories:
                try:
                    if not repository.is_suspended:
                        wanted.setdefault(self._key(repository), []).append(repository)
                except KeyhaulError:
                    continue  # `choose` reports it
            self._entries = {key: self._entry(key, equal) for key, equal in wanted.items()}
            for key, entry in self._entries.items():
                entry.is_asked_for |= any(each.subject in now for each in wanted[key])
            moment = time.monotonic()
            entries = list(self._entries.values())
            started = self._start([each for each in entries if not each.is_running and each.due <= moment])
        wait(started, self._patience)
        with self._lock:
            self._late |= {each.scanned.host for each in entries if each.is_running}

    def seconds_until_due(self) -> float:
        """Infinite if there is nothing to scan."""
        with self._lock:
            dues = [each.due for each in self._entries.values() if not each.is_running]
            soonest = max(min(dues, default=math.inf) - time.monotonic(), 0)
            return min(soonest, self._patience or math.inf) if self._late else soonest

    def choose(self, policy: Policy, current: Image | None = None) -> Choice:
        """From the last scan. No error shows `current`."""
        choice = self._awaited_choice(policy, current)
        return _masked(choice, policy) if policy.repository.is_secret else choice

    def _awaited_choice(self, policy: Policy, current: Image | None) -> Choice:
        repository = policy.repository
        if repository.is_suspended:
            return Choice(None)
        try:
            with self._lock:
                if (key := self._key(repository)) not in self._entries:
                    self._entries[key] = self._entry(key, [repository])
                if (entry := self._entries[key]).round is None:
                    self._start([entry])
                round_ = entry.round
                assert round_
                question = repository.name, repository.exclusions, policy.rule, current
                if (choice := round_.choices.get(question)) is None:
                    work = partial(self._choose, entry, round_, policy, current)
                    choice = round_.choices[question] = in_background(work)
            host = entry.scanned.host
            # What needs no request is worth a moment even so.
            patience = (
                self._patience
                if host not in self._late or not self._patience
                else 0.05 * round_.listing.done()
            )
            if wait([choice], patience).not_done:
                with self._lock:
                    self._late.add(host)
                if question in entry.answers:
                    return entry.answers[question]
                raise NotReadyError("the registry is slow, and its scan goes on")
            entry.answers.pop(question, None)
            if current is None:
                entry.answers[question] = choice.result()
            return choice.result()
        except Exception as error:
            return Choice(None, error=as_reportable(error).at(None, subject=policy.subject))

    def _choose(self, entry: _Entry, round_: _Round, policy: Policy, current: Image | None) -> Choice:
        listing = round_.listing.result()
        try:
            return entry.scanned.choose(listing, policy, current)
        except KeyhaulError as error:
            if error.temporary:
                with self._lock:
                    entry.fail(round_)
            raise

    def _key(self, repository: ImageRepository) -> _Key:
        """Logins that differ only in what they have for other registries give the same."""
        name, login = repository.name, repository.login or RegistryLogin()
        if (name, login) not in self._keys:
            if not is_valid_name(name):
                raise InputError(
                    "the name of the image is not valid",
                    hint="give it in lower case, with no scheme, tag or digest",
                )
            assert isinstance(login, RegistryLogin)
            self._keys[name, login] = canonical_name(name).partition("/")[2], login.server(name)
        return self._keys[name, login]

    def _entry(self, key: _Key, equal: list[ImageRepository]) -> _Entry:
        if (entry := self._entries.get(key)) is None:
            path, server = key
            # A repository's own proxy may be slow, and must not take the turns of those who have none.
            slots = self._slots.setdefault((server.url, server.proxy), threading.Semaphore(AT_ONCE))
            entry = _Entry(Scanned(self._hosts.setdefault(server, Host(server, slots)), path))
        entry.interval = max(min(each.seconds for each in equal), _SHORTEST_INTERVAL)
        entry.scanned.seconds = max(each.timeout or self._seconds for each in equal)
        return entry

    def _start(self, entries: list[_Entry]) -> list[Future[Listing]]:
        queues: dict[Host, list[tuple[_Entry, _Round]]] = {}
        # Those that failed go last, so that they cannot keep the others from ever being asked.
        for entry in sorted(entries, key=lambda each: (each.failures, -each.ended)):
            if entry.round and not entry.round.has_failed:
                entry.failures = 0
            entry.round, entry.is_asked_for = _Round(), False
            queues.setdefault(entry.scanned.host, []).append((entry, entry.round))
        for host, queue in queues.items():
            host.silences = 0
            in_background(partial(for_each, queue, self._list, AT_ONCE))
        return [round_.listing for queue in queues.values() for _, round_ in queue]

    def _list(self, job: tuple[_Entry, _Round]) -> None:
        entry, round_ = job
        try:
            listing = entry.scanned.list_tags()
        except Exception as error:
            with self._lock:
                entry.ended = time.monotonic()
                entry.fail(round_)
            round_.listing.set_exception(error)
        else:
            with self._lock:
                entry.ended = time.monotonic()
            round_.listing.set_result(listing)
