"""age's post-quantum identities: ML-KEM-768 with X25519, through HPKE."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

import bech32
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from keyhaul.secrets.keys import age_format
from keyhaul.secrets.keys.age_format import Stanza

_STANZA = "mlkem768x25519"
_LABEL = b"age-encryption.org/mlkem768x25519"


class HybridIdentity:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        _, groups = bech32.bech32_decode(text)
        seed = bytes(bech32.convertbits(groups or [], 5, 8, False) or [])
        if len(seed) != 32:
            raise ValueError("not a post-quantum identity")
        expanded = hashlib.shake_256(seed).digest(96)
        self._key = hpke.MLKEM768X25519PrivateKey(
            MLKEM768PrivateKey.from_seed_bytes(expanded[:64]),
            X25519PrivateKey.from_private_bytes(expanded[64:]),
        )

    def __call__(self, armored: bytes) -> bytes | None:
        return age_format.decrypt(armored, self._file_keys)

    def _file_keys(self, stanzas: list[Stanza]) -> Iterator[bytes]:
        suite = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
        for stanza in stanzas:
            if stanza.words[0] == _STANZA:
                sealed = age_format.decode_unpadded(stanza.words[-1].encode()) + stanza.body
                with suppress(InvalidTag):
                    yield suite.decrypt(sealed, self._key, info=_LABEL)
