"""Encrypts to age recipients: native, SSH, post-quantum and plugin."""

import base64
import re
from collections.abc import Callable

import bech32
import pyrage
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from keyhaul.secrets.keys.provider import Cause, KeyMissError, WrappedKey

_RECIPIENT = re.compile(rf"(age(?:1([a-z0-9+._-]+))?)1([{bech32.CHARSET}]{{6,}})")

_Encrypt = Callable[[bytes], bytes]


class AgeRecipients:
    def __init__(self) -> None:
        self._known: dict[str, _Encrypt] = {}

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        try:
            if key.name not in self._known:
                self._known.setdefault(key.name, _parse(key.name))
            return {"enc": _armored(self._known[key.name](secret))}
        except (ValueError, pyrage.RecipientError, pyrage.EncryptError):
            raise KeyMissError("it is not a valid public key", cause=Cause.DAMAGED) from None


def _parse(text: str) -> _Encrypt:
    if text.startswith("ssh-"):
        ssh = pyrage.ssh.Recipient.from_str(" ".join(text.split()[:2]))
        return lambda secret: bytes(pyrage.encrypt(secret, [ssh]))
    kind, key = _decode(text)
    if kind not in (None, "pq"):
        from keyhaul.secrets.keys.age.plugin import PluginRecipient

        return PluginRecipient(str(kind), text)
    # This refuses a point of low order, at which pyrage would panic.
    X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(key[-32:]))
    if kind == "pq":
        from keyhaul.secrets.keys.age.hybrid import HybridRecipient

        return HybridRecipient(key)
    native = pyrage.x25519.Recipient.from_str(text)
    return lambda secret: bytes(pyrage.encrypt(secret, [native]))


def _decode(text: str) -> tuple[str | None, bytes]:
    """The name between `age1` and the key, and the key. bech32_decode stops at 90 characters."""
    if not (match := _RECIPIENT.fullmatch(text)):
        raise ValueError("not a recipient")
    groups = [bech32.CHARSET.index(letter) for letter in match[3]]
    if not bech32.bech32_verify_checksum(match[1], groups):
        raise ValueError("checksum")
    return match[2], bytes(bech32.convertbits(groups[:-6], 5, 8, False) or [])


def _armored(message: bytes) -> str:
    lines = re.findall(".{1,64}", base64.b64encode(message).decode())
    return "\n".join(["-----BEGIN AGE ENCRYPTED FILE-----", *lines, "-----END AGE ENCRYPTED FILE-----", ""])
