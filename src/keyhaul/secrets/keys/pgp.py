"""The OpenPGP provider: key files in process, and the user's keyring through gpg."""

import re
import threading
from contextlib import ExitStack, suppress
from typing import Any

import pysequoia
from pysequoia.packet import PacketPile, Tag

from keyhaul.secrets.keys.gpg import Gpg, throwaway_gpg, users_home
from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind, read_key_file
from keyhaul.secrets.keys.provider import Ask, KeyMissError, Unwrapped, WrappedKey

_HIDDEN_RECIPIENT = "0" * 16
_ARMORED_KEY = re.compile(
    rb"-----BEGIN PGP PRIVATE KEY BLOCK.*?-----END PGP PRIVATE KEY BLOCK-----", re.DOTALL
)


class _SecretKey:
    def __init__(self, key: pysequoia.Tsk, origin: str) -> None:
        self.origin = origin
        self.data = bytes(key)
        self.key_ids = frozenset(
            packet.key_id for packet in PacketPile.from_bytes(self.data) if packet.key_id
        )
        self.gpg: Gpg | None = None
        self._decryptor: Any = None
        with suppress(RuntimeError):
            self._decryptor = key.decryptor()

    def decrypt_in_process(self, message: bytes) -> bytes | None:
        """None where pysequoia will not: expired or locked keys, older subkeys, GnuPG's OCB mode."""
        if self._decryptor is not None:
            with suppress(RuntimeError, OSError):
                return pysequoia.decrypt(message, self._decryptor).bytes
        return None


class PgpProvider:
    def __init__(self, files: list[KeyFile], cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._lock = threading.Lock()
        self._problems: list[str] = []
        self._keyring = Gpg(users_home(), f"the keyring {users_home()}")
        with suppress(OSError):
            files = [*files, read_key_file(users_home() / "secring.gpg")]
        self._keys = [key for file in files if file.kind is KeyKind.PGP for key in self._parse(file)]

    def _parse(self, file: KeyFile) -> list[_SecretKey]:
        try:
            blocks = _ARMORED_KEY.findall(file.data) or [file.data]
            return [
                _SecretKey(key, file.origin) for block in blocks for key in pysequoia.Tsk.split_bytes(block)
            ]
        except (RuntimeError, OSError):
            self._problems.append(f"{file.origin} is not a valid OpenPGP key")
            return []

    def unwrap(self, key: WrappedKey, ask: Ask | None) -> Unwrapped:
        return self.decrypt(key.text("enc").encode(errors="replace"), ask)

    def decrypt(self, message: bytes, ask: Ask | None) -> Unwrapped:
        recipients = recipients_of(message)
        miss = None
        for key in self._keys:
            if _addressed(recipients, key.key_ids):
                try:
                    return Unwrapped(self._decrypt_with(key, message, recipients, ask), key.origin)
                except KeyMissError as error:
                    miss = miss or error
        try:
            with self._lock:
                in_keyring = _addressed(recipients, self._keyring.key_ids)
            if in_keyring:
                return Unwrapped(self._keyring.decrypt(message, recipients, ask), self._keyring.description)
        except KeyMissError as error:
            miss = miss or error
        places = ", ".join(dict.fromkeys([*(key.origin for key in self._keys), self._keyring.description]))
        raise miss or KeyMissError(
            "; ".join([f"no secret key for it in {places}", *self._problems]),
            "pass the private key with --keys, or import it into your GnuPG keyring",
        )

    def _decrypt_with(
        self, key: _SecretKey, message: bytes, recipients: frozenset[str], ask: Ask | None
    ) -> bytes:
        if (plaintext := key.decrypt_in_process(message)) is not None:
            return plaintext
        with self._lock:
            if key.gpg is None:
                key.gpg = self._cleanup.enter_context(throwaway_gpg(key.data, key.origin))
        return key.gpg.decrypt(message, recipients, ask)


def recipients_of(message: bytes) -> frozenset[str]:
    """The ids of the subkeys that a message is encrypted to."""
    try:
        bodies = [packet.body for packet in PacketPile.from_bytes(message) if packet.tag == Tag.PKESK]
    except (RuntimeError, OSError):
        bodies = []
    if not bodies:
        raise KeyMissError("the OpenPGP message is damaged or cut short", "restore the file from Git")
    return frozenset(body[1:9].hex() if body[:1] == b"\x03" else _HIDDEN_RECIPIENT for body in bodies)


def _addressed(recipients: frozenset[str], key_ids: frozenset[str]) -> bool:
    return bool(recipients & key_ids or (key_ids and _HIDDEN_RECIPIENT in recipients))
