"""Every key at hand, and the order in which a file's keys are tried."""

import codecs
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from keyhaul.errors import IntegrityError, KeyhaulError, NoKeyError
from keyhaul.secrets.keys import shamir
from keyhaul.secrets.keys.keyfiles import read_key_files
from keyhaul.secrets.keys.provider import (
    Ask,
    DamagedMessageError,
    KeyLockedError,
    KeyMissError,
    KeyUse,
    Provider,
    Unwrapped,
    WrappedKey,
    abbreviate,
)

if TYPE_CHECKING:
    from keyhaul.secrets.keys.pgp import PgpProvider

_DATA_KEY_BYTES = 32
_LOCAL_PROVIDERS = ("age", "pgp")


class _Opening:
    """The progress of one file: which key groups have opened, and why the other keys did not."""

    def __init__(self, groups: Sequence[Sequence[WrappedKey]], threshold: int) -> None:
        self.keys = [(number, key) for number, group in enumerate(groups) for key in group]
        self.threshold = threshold
        self.shares: dict[int, tuple[WrappedKey, Unwrapped]] = {}
        self.misses: dict[int, KeyMissError] = {}

    def needs(self, index: int) -> bool:
        return len(self.shares) < self.threshold and self.keys[index][0] not in self.shares

    def failure(self, groups: int) -> NoKeyError:
        details, hints = [], []
        for index, (group, key) in enumerate(self.keys):
            if group not in self.shares:
                miss = self.misses[index]
                prefix = f"group {group + 1}: " if groups > 1 else ""
                details.append(f"{prefix}{key.provider} {abbreviate(key.name)}\t{miss.reason}")
                hints += [miss.hint] if miss.hint else []
        message = "no key opens this file"
        if groups > 1:
            message = (
                f"{len(self.shares)} of its {groups} key groups opened, and the file needs {self.threshold}"
            )
        return NoKeyError(message, details=details, hint="\n".join(dict.fromkeys(hints)) or None)


class Keyring:
    """Providers are made, and their libraries imported, when a file first needs them."""

    def __init__(self, paths: Iterable[Path] = (), ask: Ask | None = None) -> None:
        self.files = read_key_files(paths)
        self.warnings: list[KeyhaulError] = []
        self._ask = ask
        self._providers: dict[str, Provider] = {}
        self._pgp: PgpProvider | None = None
        self._cleanup = ExitStack()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def data_key(self, groups: Sequence[Sequence[WrappedKey]], threshold: int) -> tuple[bytes, list[KeyUse]]:
        """Stops as soon as enough groups have opened. A passphrase is the last resort."""
        opening = _Opening(groups, threshold)
        order = sorted(range(len(opening.keys)), key=lambda index: _rank(opening.keys[index][1]))
        for index in order:
            self._try(opening, index, None)
        for index in order:
            if self._ask and isinstance(opening.misses.get(index), KeyLockedError):
                self._try(opening, index, self._ask)
        if len(opening.shares) < threshold:
            raise opening.failure(len(groups))
        secrets = [unwrapped.secret for _, unwrapped in opening.shares.values()]
        data_key = shamir.combine(secrets) if len(groups) > 1 else secrets[0]
        if len(data_key) != _DATA_KEY_BYTES:
            raise IntegrityError("the wrapped key is not a SOPS data key")
        return data_key, [
            KeyUse(key.provider, key.name, got.credential) for key, got in opening.shares.values()
        ]

    def _try(self, opening: _Opening, index: int, ask: Ask | None) -> None:
        if opening.needs(index):
            group, key = opening.keys[index]
            try:
                opening.shares[group] = key, self._provider(key.provider).unwrap(key, ask)
            except KeyMissError as miss:
                opening.misses[index] = miss

    def open_pgp_message(self, message: bytes) -> tuple[bytes, KeyUse]:
        """For files that are one OpenPGP message."""
        from keyhaul.secrets.keys.pgp import recipients_of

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
            raise NoKeyError("no key opens this file", details=details, hint=miss.hint) from None
        return opened.secret, KeyUse("pgp", recipients, opened.credential)

    def _decrypt_pgp(self, message: bytes) -> Unwrapped:
        try:
            return self._pgp_provider().decrypt(message, None)
        except KeyLockedError:
            if self._ask is None:
                raise
        return self._pgp_provider().decrypt(message, self._ask)

    def _pgp_provider(self) -> "PgpProvider":
        from keyhaul.secrets.keys.pgp import PgpProvider

        with self._lock:
            self._pgp = self._pgp or PgpProvider(self.files, self._cleanup)
            return self._pgp

    def _provider(self, name: str) -> Provider:
        with self._lock:
            if name not in self._providers:
                self._providers[name] = self._make_provider(name)
            return self._providers[name]

    def _make_provider(self, name: str) -> Provider:
        if name == "age":
            from keyhaul.secrets.keys.age import AgeProvider

            return AgeProvider(self.files)
        if name == "pgp":
            return self._pgp_provider()
        raise KeyMissError(f"keyhaul does not support {name} keys")


def _rank(key: WrappedKey) -> int:
    return _LOCAL_PROVIDERS.index(key.provider) if key.provider in _LOCAL_PROVIDERS else len(_LOCAL_PROVIDERS)
