"""Every key at hand, and the order in which a file's keys are tried."""

import codecs
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from keyhaul.errors import IntegrityError, KeyhaulError, NoKeyError
from keyhaul.secrets.keys.cache import ExpiringCache
from keyhaul.secrets.keys.keyfiles import KeyKind, read_key_files
from keyhaul.secrets.keys.opening import Opening, offer
from keyhaul.secrets.keys.provider import (
    Ask,
    Cause,
    DamagedMessageError,
    KeyLockedError,
    KeyMissError,
    KeyUse,
    Provider,
    Unwrapped,
    WrappedKey,
)

if TYPE_CHECKING:
    from keyhaul.secrets.keys.age.provider import AgeProvider
    from keyhaul.secrets.keys.age.recipients import AgeRecipients
    from keyhaul.secrets.keys.pgp.provider import PgpProvider
    from keyhaul.secrets.keys.pgp.recipients import PgpRecipients
    from keyhaul.secrets.keys.remote import KeyServiceCalls

ATTEMPT_SECONDS = 10.0
CACHE_SECONDS = 3600.0
CACHED_KEYS = 50_000


class NoPgpKeyError(NoKeyError):
    """For a file that is one OpenPGP message."""

    recipients: str
    miss: KeyMissError


class Keyring:
    """Providers are made, and their libraries imported, when a file first needs them."""

    tries_keys = True
    looks_around = True
    """Whether the keys of the environment and the home folder count too."""
    refusal: tuple[str, str] | None = None
    """Why the operator's keys are not among these, and the way out."""

    def __init__(
        self,
        paths: Iterable[Path] = (),
        ask: Ask | None = None,
        *,
        attempt_seconds: float = ATTEMPT_SECONDS,
        cache_seconds: float = CACHE_SECONDS,
    ) -> None:
        self._paths = tuple(paths)
        self.files = read_key_files(self._paths)
        self._ask = ask
        self._attempt_seconds = attempt_seconds
        self._data_keys: ExpiringCache[tuple[bytes, list[KeyUse]]] = ExpiringCache(cache_seconds, CACHED_KEYS)
        self._laggards: set[str] = set()
        self._warnings: dict[str, KeyhaulError] = {}
        self._age: AgeProvider | None = None
        self._pgp: PgpProvider | None = None
        self._remote: KeyServiceCalls | None = None
        self._age_recipients: AgeRecipients | None = None
        self._pgp_recipients: PgpRecipients | None = None
        self._cleanup = ExitStack()
        self._pass = 0
        self._users: list[int] = []
        """The pass in which each began."""
        self._retired: dict[int, ExitStack] = {}
        self._lock = threading.Lock()
        self._asking = threading.Lock()

    @staticmethod
    def empty() -> "Keyring":
        """One that tries no key, not even those of the environment, and contacts nothing."""
        return _EmptyKeyring()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._data_keys.clear()
        self._age = None  # it may hold data keys that were opened ahead
        while self._retired:
            self._retired.popitem()[1].close()
        self._cleanup.close()

    @property
    def warnings(self) -> list[KeyhaulError]:
        """What went wrong in this pass without stopping a file from opening."""
        return list(self._warnings.copy().values())

    def new_pass(self) -> None:
        """Forgets outages and warnings, and reads the key files again. Work that spans it must be `in_use`.

        Data keys and working credentials stay until they expire, unless a key file has changed.
        """
        files = read_key_files(self._paths)
        with self._lock:
            if files != self.files:
                self.files, self._remote = files, None
                self._data_keys.clear()
            if self._remote:
                self._remote.new_pass()
            self._age = self._pgp = self._age_recipients = self._pgp_recipients = None
            self._laggards, self._warnings = set(), {}
            self._retired[self._pass], self._cleanup = self._cleanup, ExitStack()
            self._pass += 1
        self._data_keys.drop_expired()
        self._close_retired()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps a new pass from removing what the providers have set up, such as GnuPG's folder."""
        with self._lock:
            self._users.append(began := self._pass)
        try:
            yield
        finally:
            with self._lock:
                self._users.remove(began)
            self._close_retired()

    def _close_retired(self) -> None:
        with self._lock:
            oldest = min(self._users, default=self._pass)
            unused = [self._retired.pop(each) for each in list(self._retired) if each < oldest]
        for cleanup in unused:
            cleanup.close()

    @property
    def seconds_left(self) -> float:
        """Until `expire` next forgets the data keys."""
        return self._data_keys.seconds_left

    def expire(self) -> bool:
        """True once in each term of the cache. The caller then drops what it has kept of any plaintext."""
        return self._data_keys.end_term()

    def data_key(self, groups: Sequence[Sequence[WrappedKey]], threshold: int) -> tuple[bytes, list[KeyUse]]:
        """Stops as soon as enough groups have opened. A passphrase is the last resort."""
        # Every field counts: with another context or role, the same wrapped key may be refused.
        fingerprint = hashlib.sha256(ascii((groups, threshold)).encode()).digest()
        if cached := self._data_keys.get(fingerprint):
            return cached
        opening = Opening(groups, threshold)
        if opening.is_worth_staggering:
            opening.staggered(self.unwrap, self._laggards)
        else:
            opening.in_turn(self.unwrap)
        if self._ask:
            opening.in_turn(self._unlock, after=KeyLockedError)
        has_pgp = any(key.provider == "pgp" for group in groups for key in group)
        opened = opening.result(lambda: [*self.public_age_keys(), *self.public_pgp_keys(asks_gpg=has_pgp)])
        self._data_keys.put(fingerprint, opened)
        return opened

    def public_age_keys(self) -> list[str]:
        """Of the identities that open files with no prompt."""
        return self._age_provider().public_keys

    def public_pgp_keys(self, *, asks_gpg: bool) -> list[str]:
        """Fingerprints. `asks_gpg` is for a file for which its keyring has been listed anyway."""
        if not (asks_gpg or any(file.kind is KeyKind.PGP for file in self.files)):
            return []
        return self._pgp_provider().fingerprints(asks_gpg=asks_gpg)

    def may_have_in_sync(self, provider: str) -> bool:
        """Whether a sync could have a key of that kind which a review lacks."""
        return True

    def unwrap(self, key: WrappedKey, wanted: Callable[[], bool] = lambda: True) -> Unwrapped:
        """One key, with no cache and no prompt. Raises KeyMissError."""
        if local := self._local_provider(key):
            return local.unwrap(key, None)
        return self._remote_providers().unwrap(key, wanted)

    def unwrap_ahead(self, keys: Iterable[WrappedKey]) -> None:
        """Opens age keys in another process while `keys` looks for more, for a later `unwrap`."""
        self._age_provider().unwrap_ahead(keys)

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        """Gives `enc`, and any other field that had to be looked up. Raises KeyMissError."""
        if key.provider == "age":
            return self._age_public_keys().wrap(key, secret)
        if key.provider == "pgp":
            return self._pgp_public_keys().wrap(key, secret)
        return self._remote_providers().wrap(key, secret)

    def _unlock(self, key: WrappedKey) -> Unwrapped:
        local = self._local_provider(key)
        assert local, "only local keys have passphrases"
        with self._asking:
            return local.unwrap(key, self._ask)

    def open_pgp_message(self, message: bytes) -> tuple[bytes, KeyUse]:
        """For files that are one OpenPGP message."""
        from keyhaul.secrets.keys.pgp.packets import recipients_of

        message = message.removeprefix(codecs.BOM_UTF8)
        try:
            recipients = ", ".join(sorted(recipients_of(message))).upper()
        except KeyMissError as miss:
            raise IntegrityError(miss.reason, hint=miss.hint) from None
        try:
            opened = self._decrypt_pgp(message)
        except DamagedMessageError as miss:
            raise IntegrityError(miss.reason, hint=miss.hint) from None
        except KeyMissError as miss:
            details = [f"pgp {recipients}\t{miss.reason}"]
            offered = offer(self.public_pgp_keys(asks_gpg=True))
            is_lacking = miss.cause is Cause.NO_KEY
            hint = "\n".join(filter(None, [miss.hint, *(offered if is_lacking else ())]))
            error = NoPgpKeyError("no key opens this file", details=details, hint=hint or None)
            error.recipients, error.miss = recipients, miss
            raise error from None
        return opened.secret, KeyUse("pgp", recipients, opened.credential)

    def _decrypt_pgp(self, message: bytes) -> Unwrapped:
        try:
            return self._pgp_provider().decrypt(message, None)
        except KeyLockedError:
            if self._ask is None:
                raise
        with self._asking:
            return self._pgp_provider().decrypt(message, self._ask)

    def _local_provider(self, key: WrappedKey) -> Provider | None:
        if key.provider == "age":
            return self._age_provider()
        return self._pgp_provider() if key.provider == "pgp" else None

    def _age_provider(self) -> "AgeProvider":
        with self._lock:
            if self._age is None:
                from keyhaul.secrets.keys.age.provider import AgeProvider

                self._age = AgeProvider(self.files, looks_around=self.looks_around)
            return self._age

    def _age_public_keys(self) -> "AgeRecipients":
        from keyhaul.secrets.keys.age.recipients import AgeRecipients

        with self._lock:
            self._age_recipients = self._age_recipients or AgeRecipients()
            return self._age_recipients

    def _pgp_provider(self) -> "PgpProvider":
        from keyhaul.secrets.keys.pgp.provider import PgpProvider

        with self._lock:
            self._pgp = self._pgp or PgpProvider(self.files, self._cleanup, looks_around=self.looks_around)
            return self._pgp

    def _pgp_public_keys(self) -> "PgpRecipients":
        from keyhaul.secrets.keys.pgp.recipients import PgpRecipients

        with self._lock:
            self._pgp_recipients = self._pgp_recipients or PgpRecipients(self.files, self._cleanup)
            return self._pgp_recipients

    def _remote_providers(self) -> "KeyServiceCalls":
        from keyhaul.secrets.keys.remote import KeyServiceCalls

        with self._lock:
            self._remote = self._remote or KeyServiceCalls(self.files, self._attempt_seconds, self._warn)
            return self._remote

    def _warn(self, warning: KeyhaulError) -> None:
        self._warnings.setdefault(warning.message, warning)


class _EmptyKeyring(Keyring):
    tries_keys = False

    def data_key(self, groups: Sequence[Sequence[WrappedKey]], threshold: int) -> tuple[bytes, list[KeyUse]]:
        opening = Opening(groups, threshold)
        opening.in_turn(self.unwrap)
        return opening.result()

    def public_age_keys(self) -> list[str]:
        return []

    def public_pgp_keys(self, *, asks_gpg: bool) -> list[str]:
        return []

    def unwrap(self, key: WrappedKey, wanted: Callable[[], bool] = lambda: True) -> Unwrapped:
        raise KeyMissError("not tried")

    def unwrap_ahead(self, keys: Iterable[WrappedKey]) -> None:
        pass

    def _decrypt_pgp(self, message: bytes) -> Unwrapped:
        raise KeyMissError("not tried")

    def _remote_providers(self) -> "KeyServiceCalls":
        raise KeyMissError("not tried")
