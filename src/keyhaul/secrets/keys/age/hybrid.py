"""age's post-quantum keys: ML-KEM-768 with X25519, through HPKE."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

import bech32
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from keyhaul.secrets.keys.age import message
from keyhaul.secrets.keys.age.message import Stanza

_STANZA = "mlkem768x25519"
_LABEL = b"age-encryption.org/mlkem768x25519"
_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_SEALED_KEY_BYTES = 32


class HybridIdentity:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        _, groups = bech32.bech32_decode(text)
        seed = bytes(bech32.convertbits(groups or [], 5, 8, False) or [])
        if len(seed) != 32:
            raise ValueError("not a post-quantum identity")
        expanded = hashlib.shake_256(seed).digest(96)
        self._parts = (
            MLKEM768PrivateKey.from_seed_bytes(expanded[:64]),
            X25519PrivateKey.from_private_bytes(expanded[64:]),
        )
        self._key = hpke.MLKEM768X25519PrivateKey(*self._parts)

    def recipient(self) -> str:
        public = b"".join(each.public_key().public_bytes_raw() for each in self._parts)
        return bech32.bech32_encode("age1pq", bech32.convertbits(public, 8, 5) or [])

    def __call__(self, armored: bytes) -> bytes | None:
        return message.decrypt(armored, self._file_keys)

    def _file_keys(self, stanzas: list[Stanza]) -> Iterator[bytes]:
        for stanza in stanzas:
            if stanza.words[0] == _STANZA:
                sealed = message.decode_unpadded(stanza.words[-1].encode()) + stanza.body
                with suppress(InvalidTag):
                    yield _SUITE.decrypt(sealed, self._key, info=_LABEL)


class HybridRecipient:
    def __init__(self, key: bytes) -> None:
        """Raises ValueError."""
        self._key = hpke.MLKEM768X25519PublicKey(
            MLKEM768PublicKey.from_public_bytes(key[:-32]), X25519PublicKey.from_public_bytes(key[-32:])
        )

    def __call__(self, secret: bytes) -> bytes:
        return message.encrypt(secret, self._stanzas)

    def _stanzas(self, file_key: bytes) -> list[Stanza]:
        sealed = _SUITE.encrypt(file_key, self._key, info=_LABEL)
        share = message.encode_unpadded(sealed[:-_SEALED_KEY_BYTES]).decode()
        return [Stanza((_STANZA, share), sealed[-_SEALED_KEY_BYTES:])]
