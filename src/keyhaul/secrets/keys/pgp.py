"""The OpenPGP provider: key files in process, and the user's keyring through gpg."""

import re
import threading
from contextlib import ExitStack, suppress
from typing import Any

import pysequoia
from pysequoia.packet import PacketPile, Tag

from keyhaul.errors import SetupError
from keyhaul.secrets.keys.gpg import Gpg, throwaway_gpg, users_home
from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind, read_key_file
from keyhaul.secrets.keys.pgp_bounded import decrypt_bounded
from keyhaul.secrets.keys.pgp_repair import repaired
from keyhaul.secrets.keys.pgp_rsa import RsaKeys
from keyhaul.secrets.keys.provider import Ask, DamagedMessageError, KeyMissError, Unwrapped, WrappedKey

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
        self._rsa = RsaKeys(self.data)
        self._decryptor: Any = None
        with suppress(RuntimeError):
            self._decryptor = key.decryptor()

    def decrypt_in_process(self, message: bytes, is_file: bool) -> bytes | None:
        """None where pysequoia will not: expired or locked keys, older subkeys, GnuPG's OCB mode."""
        if (plaintext := self._rsa.decrypt(message)) is not None:
            return plaintext
        if self._decryptor is not None:
            with suppress(RuntimeError, OSError, SetupError):
                if is_file:
                    return decrypt_bounded(message, self._decryptor)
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
        self._keys: list[_SecretKey] = []
        self._unparsed: list[KeyFile] = []
        self._homes: list[Gpg] = []
        for file in files:
            if file.kind is KeyKind.PGP:
                self._parse(file)
            elif file.kind is KeyKind.PUBLIC_PGP:
                self._problems.append(f"{file.origin} holds only a public key")

    def _parse(self, file: KeyFile) -> None:
        for block in _ARMORED_KEY.findall(file.data) or [file.data]:
            try:
                self._keys += [_SecretKey(key, file.origin) for key in pysequoia.Tsk.split_bytes(block)]
            except (RuntimeError, OSError):
                # One GnuPG 2.5 key in 256 has a secret that starts with a zero byte, which pysequoia refuses.
                self._unparsed.append(KeyFile(file.origin, block))

    def _gpg_homes(self) -> list[Gpg]:
        """One for each key file that only gpg can read, then the user's keyring."""
        with self._lock:
            while self._unparsed:
                file = self._unparsed.pop(0)
                try:
                    self._homes.append(self._cleanup.enter_context(throwaway_gpg(file.data, file.origin)))
                except KeyMissError as miss:
                    self._problems.append(f"cannot use {file.origin} as an OpenPGP key ({miss.reason})")
            return [*self._homes, self._keyring]

    def unwrap(self, key: WrappedKey, ask: Ask | None) -> Unwrapped:
        return self.decrypt(repaired(key.text("enc").encode(errors="replace")), ask, is_file=False)

    def decrypt(self, message: bytes, ask: Ask | None, *, is_file: bool = True) -> Unwrapped:
        recipients = recipients_of(message)
        miss = None
        for key in self._keys:
            if _addressed(recipients, key.key_ids):
                try:
                    return Unwrapped(self._decrypt_with(key, message, recipients, ask, is_file), key.origin)
                except KeyMissError as error:
                    miss = miss or error
        homes = self._gpg_homes()
        for home in homes:
            try:
                with self._lock:
                    is_there = _addressed(recipients, home.key_ids)
                if is_there:
                    return Unwrapped(home.decrypt(message, recipients, ask), home.description)
            except KeyMissError as error:
                miss = miss or error
        origins = [*(key.origin for key in self._keys), *(home.description for home in homes)]
        places = ", ".join(dict.fromkeys(origins))
        raise miss or KeyMissError(
            "; ".join([f"no secret key for it in {places}", *self._problems]),
            "pass the private key with --keys, or import it into your GnuPG keyring",
        )

    def _decrypt_with(
        self, key: _SecretKey, message: bytes, recipients: frozenset[str], ask: Ask | None, is_file: bool
    ) -> bytes:
        if (plaintext := key.decrypt_in_process(message, is_file)) is not None:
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
        raise DamagedMessageError
    return frozenset(body[1:9].hex() if body[:1] == b"\x03" else _HIDDEN_RECIPIENT for body in bodies)


def _addressed(recipients: frozenset[str], key_ids: frozenset[str]) -> bool:
    return bool(recipients & key_ids or (key_ids and _HIDDEN_RECIPIENT in recipients))
