"""Data in the inventory that may hold secrets. Sealed, it is not shown by a look at the inventory."""

import hmac
import json
import secrets
import zlib
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


def sealed(value: Any, digest_key: bytes, purpose: bytes) -> bytes:
    nonce, packed = secrets.token_bytes(_NONCE_BYTES), zlib.compress(json.dumps(value).encode())
    return nonce + _cipher(digest_key, purpose).encrypt(nonce, packed, None)


def unsealed(stored: bytes, digest_key: bytes, purpose: bytes) -> Any:
    """None if it does not open."""
    try:
        packed = _cipher(digest_key, purpose).decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        return None
    return json.loads(zlib.decompress(packed))


def _cipher(digest_key: bytes, purpose: bytes) -> AESGCM:
    return AESGCM(hmac.digest(digest_key, purpose, "sha256"))
