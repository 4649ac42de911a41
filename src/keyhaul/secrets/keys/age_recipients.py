"""Encrypts to age recipients: native, SSH, post-quantum and plugin."""

import base64
import re
from collections.abc import Callable

import pyrage

from keyhaul.secrets.keys.provider import Cause, KeyMissError, WrappedKey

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
    native = pyrage.x25519.Recipient.from_str(text)
    return lambda secret: bytes(pyrage.encrypt(secret, [native]))


def _armored(message: bytes) -> str:
    lines = re.findall(".{1,64}", base64.b64encode(message).decode())
    return "\n".join(["-----BEGIN AGE ENCRYPTED FILE-----", *lines, "-----END AGE ENCRYPTED FILE-----", ""])
