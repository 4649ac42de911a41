"""The OpenPGP provider: key files first, then the user's keyring through gpg."""

import threading
from contextlib import ExitStack, suppress

import pysequoia
from pysequoia.packet import PacketPile

from keyhaul import limits
from keyhaul.errors import LimitError
from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind, read_key_file
from keyhaul.secrets.keys.pgp.direct import DirectKeys
from keyhaul.secrets.keys.pgp.gpg import Gpg, throwaway_gpg, users_home
from keyhaul.secrets.keys.pgp.packets import Message, check_size, key_blocks
from keyhaul.secrets.keys.pgp.sequoia import decrypt_with_sequoia
from keyhaul.secrets.keys.provider import Ask, Cause, KeyMissError, Unwrapped, WrappedKey

# For a SOPS entry's message, and for what it unpacks to. One for an RSA-4096 key has 900.
_ENTRY_BYTES = 64 * 2**10


class _SecretKey:
    def __init__(self, key: pysequoia.Tsk, origin: str) -> None:
        self.origin = origin
        self.data = bytes(key)
        packets = [packet for packet in PacketPile.from_bytes(self.data) if packet.key_id]
        self.key_ids = frozenset(filter(None, (packet.key_id for packet in packets)))
        self.fingerprint = (packets[0].fingerprint or "").upper() if packets else ""
        self.gpg: Gpg | None = None
        self._key, self._direct = key, DirectKeys(self.data)

    def decrypt_without_gpg(self, message: Message, most_bytes: int) -> bytes | None:
        if (plaintext := self._direct.decrypt(message, most_bytes)) is not None:
            return plaintext
        try:
            self._key.decryptor()
        except RuntimeError:  # it is locked or has expired, so no process need be started
            return None
        return decrypt_with_sequoia(message, self.data)


class PgpProvider:
    def __init__(self, files: list[KeyFile], cleanup: ExitStack, *, looks_around: bool = True) -> None:
        self._cleanup = cleanup
        self._lock = threading.Lock()
        self._problems: list[str] = []
        self._keyrings = [Gpg(users_home(), f"the keyring {users_home()}")] if looks_around else []
        if looks_around:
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

    def unwrap(self, key: WrappedKey, ask: Ask | None) -> Unwrapped:
        message = key.text("enc").encode(errors="replace")
        if len(message) <= _ENTRY_BYTES:
            with suppress(LimitError):
                return self._open(Message(message), ask, _ENTRY_BYTES)
        raise KeyMissError(
            "its enc is far too large for a data key", "restore the file from Git", Cause.DAMAGED
        )

    def fingerprints(self, *, asks_gpg: bool) -> list[str]:
        found = [key.fingerprint for key in self._keys]
        for home in self._gpg_homes() if asks_gpg else ():
            with suppress(KeyMissError), self._lock:
                found += home.fingerprints
        return list(dict.fromkeys(filter(None, found)))

    def decrypt(self, message: bytes, ask: Ask | None) -> Unwrapped:
        """A whole file."""
        return self._open(Message(message), ask, limits.FILE_BYTES)

    def _parse(self, file: KeyFile) -> None:
        refused = []
        for block in key_blocks(file.data):
            if not block.startswith(b"-----BEGIN PGP PUBLIC"):
                try:
                    self._keys += [_SecretKey(key, file.origin) for key in pysequoia.Tsk.split_bytes(block)]
                except (RuntimeError, OSError):
                    refused.append(block)  # as is one GnuPG 2.5 key in 256, whose secret starts with a zero
        if refused:
            self._unparsed.append(KeyFile(file.origin, b"\n".join(refused)))

    def _open(self, message: Message, ask: Ask | None, most_bytes: int) -> Unwrapped:
        opened = self._try_each_key(message, ask, most_bytes)
        check_size(len(opened.secret), most_bytes)
        return opened

    def _try_each_key(self, message: Message, ask: Ask | None, most_bytes: int) -> Unwrapped:
        miss = None
        for key in self._keys:
            if message.may_be_for(key.key_ids):
                try:
                    return Unwrapped(self._decrypt_with(key, message, ask, most_bytes), key.origin)
                except KeyMissError as error:
                    miss = miss or error
        homes = self._gpg_homes()
        for home in homes:
            try:
                with self._lock:
                    key_ids = home.key_ids
                if message.may_be_for(key_ids):
                    return Unwrapped(home.decrypt(message.data, message.recipients, ask), home.description)
            except KeyMissError as error:
                miss = miss or error
        origins = [*(key.origin for key in self._keys), *(home.description for home in homes)]
        places = ", ".join(dict.fromkeys(origins))
        raise miss or KeyMissError(
            "; ".join([f"no secret key for it in {places}", *self._problems]),
            "pass the private key with --keys, or import it into your GnuPG keyring",
        )

    def _decrypt_with(self, key: _SecretKey, message: Message, ask: Ask | None, most_bytes: int) -> bytes:
        if (plaintext := key.decrypt_without_gpg(message, most_bytes)) is not None:
            return plaintext
        with self._lock:
            if key.gpg is None:
                key.gpg = self._cleanup.enter_context(throwaway_gpg(key.data, key.origin))
        return key.gpg.decrypt(message.data, message.recipients, ask)

    def _gpg_homes(self) -> list[Gpg]:
        """One for each key file that only gpg can read, then the user's keyring."""
        with self._lock:
            while self._unparsed:
                file = self._unparsed.pop(0)
                try:
                    self._homes.append(self._cleanup.enter_context(throwaway_gpg(file.data, file.origin)))
                except KeyMissError as miss:
                    self._problems.append(f"cannot use {file.origin} as an OpenPGP key ({miss.reason})")
            return [*self._homes, *self._keyrings]
