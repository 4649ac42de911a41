"""Parses the files that hold age identities: native, SSH, plugin, and any of them under a passphrase."""

import base64
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyrage

from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind
from keyhaul.secrets.keys.provider import Ask, KeyLockedError, KeyMissError

Decrypt = Callable[[bytes, Ask | None], bytes | None]
"""Gives None when the identity does not fit. Raises ValueError on a damaged message."""


class Identity(NamedTuple):
    origin: str
    decrypt: Decrypt
    recipient: str | None = None
    slow: bool = False
    native: pyrage.x25519.Identity | None = None
    derive_recipient: Callable[[], str | None] | None = None
    """Where that takes time, and only a hint needs it."""


def parse_identities(file: KeyFile) -> list[Identity]:
    """Raises KeyMissError, which never quotes the file."""
    if file.kind is KeyKind.SSH:
        return [_ssh_identity(file)]
    if file.kind is KeyKind.LOCKED_AGE:
        return [Identity(file.origin, _Locked(file, _unlock_age, lambda _: True).decrypt, slow=True)]
    identities = []
    for number, line in enumerate(file.data.decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            identities += [_identity(word, file.origin) for word in line.partition("#")[0].split()]
        except (ValueError, pyrage.IdentityError):
            raise KeyMissError(f"line {number} of {file.origin} is not an age identity") from None
    return identities


def _identity(text: str, origin: str) -> Identity:
    if text.startswith("AGE-PLUGIN-"):
        from keyhaul.secrets.keys.age.plugin import PluginIdentity

        return Identity(origin, PluginIdentity(text).decrypt, slow=True)
    if text.startswith("AGE-SECRET-KEY-PQ-"):
        from keyhaul.secrets.keys.age.hybrid import HybridIdentity

        hybrid = HybridIdentity(text)
        return Identity(origin, lambda armored, _: hybrid(armored), derive_recipient=hybrid.recipient)
    native = pyrage.x25519.Identity.from_str(text)
    return Identity(origin, _through_pyrage(native), str(native.to_public()), native=native)


def _through_pyrage(identity: Any) -> Decrypt:
    def decrypt(armored: bytes, _: Ask | None) -> bytes | None:
        try:
            return bytes(pyrage.decrypt(armored, [identity]))
        except (pyrage.DecryptError, OSError) as error:
            if "No matching keys" in str(error):  # pyrage has one error type for both cases
                return None
            raise ValueError("damaged") from None

    return decrypt


def _ssh_identity(file: KeyFile) -> Identity:
    pem = file.data.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip().encode() + b"\n"
    with suppress(pyrage.IdentityError):
        decrypt = _through_pyrage(pyrage.ssh.Identity.from_buffer(pem))
        return Identity(file.origin, decrypt, derive_recipient=lambda: _ssh_recipient(pem))
    try:
        return _converted_ssh(KeyFile(file.origin, pem), None)[0]
    except TypeError:  # how cryptography says that it wants a passphrase
        locked = _Locked(KeyFile(file.origin, pem), _converted_ssh, _is_for_ssh)
        return Identity(file.origin, locked.decrypt, slow=True)
    except (ValueError, pyrage.IdentityError):
        raise KeyMissError(f"{file.origin} is not an ed25519 or RSA key") from None


def _converted_ssh(file: KeyFile, passphrase: str | None) -> list[Identity]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as formats

    load = formats.load_ssh_private_key if b"OPENSSH" in file.data else formats.load_pem_private_key
    try:
        key = load(file.data, passphrase.encode() if passphrase else None)
    except UnsupportedAlgorithm:
        raise ValueError("unsupported") from None
    clear = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption())
    decrypt = _through_pyrage(pyrage.ssh.Identity.from_buffer(clear))
    return [Identity(file.origin, decrypt, derive_recipient=lambda: _ssh_recipient(clear))]


def _ssh_recipient(pem: bytes) -> str | None:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as formats

    load = formats.load_ssh_private_key if b"OPENSSH" in pem else formats.load_pem_private_key
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        public = load(pem, None).public_key()
        return public.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()
    return None


def _is_for_ssh(armored: bytes) -> bool:
    return b"\n-> ssh-" in base64.b64decode(b"".join(armored.splitlines()[1:-1]))


def _unlock_age(file: KeyFile, passphrase: str) -> list[Identity]:
    return parse_identities(KeyFile(file.origin, pyrage.passphrase.decrypt(file.data, passphrase)))


class _Locked:
    """Identities behind a passphrase, which is asked for once."""

    def __init__(
        self,
        file: KeyFile,
        unlock: Callable[[KeyFile, str], list[Identity]],
        may_fit: Callable[[bytes], bool],
    ) -> None:
        self._file = file
        self._unlock = unlock
        self._may_fit = may_fit
        self._identities: list[Identity] | None = None

    def decrypt(self, armored: bytes, ask: Ask | None) -> bytes | None:
        if not self._may_fit(armored):
            return None
        if self._identities is None:
            if ask is None:
                raise KeyLockedError(self._file.origin)
            self._identities = []
            with suppress(ValueError, TypeError, pyrage.DecryptError, pyrage.IdentityError):
                self._identities = self._unlock(self._file, ask(self._file.origin))
        if not self._identities:
            raise KeyMissError(f"the passphrase does not unlock {self._file.origin}")
        return next(filter(None, (identity.decrypt(armored, ask) for identity in self._identities)), None)
