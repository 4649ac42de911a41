"""Generated values as the inventory stores them. Sealed, they are not shown by a look at the inventory."""

import hmac
import json
import secrets
import zlib
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class Kept(NamedTuple):
    """The value of one field, with digests of what it was drawn for."""

    value: Any
    parts: list[list[Any]]
    probe: str
    inputs: str
    outline: str
    build: str


History = dict[str, list[Kept]]
"""By the object's place and the key path: the last value, and then the one before."""


def seal(history: History, digest_key: bytes) -> bytes:
    nonce, packed = secrets.token_bytes(_NONCE_BYTES), zlib.compress(json.dumps(history).encode())
    return nonce + _cipher(digest_key).encrypt(nonce, packed, None)


def unseal(sealed: bytes, digest_key: bytes) -> History:
    try:
        packed = _cipher(digest_key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        return {}
    return {key: [Kept(*each) for each in kept] for key, kept in json.loads(zlib.decompress(packed)).items()}


def _cipher(digest_key: bytes) -> AESGCM:
    return AESGCM(hmac.digest(digest_key, b"generated", "sha256"))
