"""git-crypt's blobs and key files."""

import hmac
import struct
from collections.abc import Iterator
from typing import NamedTuple

from keyhaul.errors import IntegrityError

MAGIC = b"\0GITCRYPT\0"
KEYS_FOLDER = ".git-crypt/keys"
_KEY_START = b"\0GITCRYPTKEY\0\0\0\2"
_NONCE_BYTES = 12
EMPTY_BLOB = MAGIC + bytes(_NONCE_BYTES)
"""It looks like an encrypted file, and no key opens it."""
_AES_FIELD, _HMAC_FIELD = 3, 5


class GitCryptKey(NamedTuple):
    aes: bytes
    hmac: bytes

    def __repr__(self) -> str:
        return "<a git-crypt key>"

    def decrypt(self, blob: bytes) -> bytes | None:
        """None when the key is wrong or the blob is damaged; the format cannot tell which."""
        nonce, ciphertext = blob[len(MAGIC) :][:_NONCE_BYTES], blob[len(MAGIC) + _NONCE_BYTES :]
        if len(nonce) < _NONCE_BYTES:
            raise IntegrityError("the git-crypt file is cut short", hint="restore it from Git")
        plaintext = self._with_key_stream(nonce, ciphertext)
        return plaintext if hmac.compare_digest(self._nonce(plaintext), nonce) else None

    def encrypt(self, plaintext: bytes) -> bytes:
        """The same bytes as git-crypt gives, since nothing in them is random."""
        nonce = self._nonce(plaintext)
        return MAGIC + nonce + self._with_key_stream(nonce, plaintext)

    def _nonce(self, plaintext: bytes) -> bytes:
        return hmac.digest(self.hmac, plaintext, "sha1")[:_NONCE_BYTES]

    def _with_key_stream(self, nonce: bytes, data: bytes) -> bytes:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        return Cipher(algorithms.AES(self.aes), modes.CTR(nonce + bytes(4))).encryptor().update(data)


def parse_keys(data: bytes) -> list[GitCryptKey]:
    """Every version of the key in a key file."""
    sections = list(_sections(data, len(_KEY_START))) if data.startswith(_KEY_START) else []
    keys = [GitCryptKey(fields.get(_AES_FIELD, b""), fields.get(_HMAC_FIELD, b"")) for fields in sections[1:]]
    if not keys or any((len(key.aes), len(key.hmac)) != (32, 64) for key in keys):
        raise IntegrityError(
            "this is not a whole git-crypt key", hint="export it with `git-crypt export-key`"
        )
    return keys


def _sections(data: bytes, position: int) -> Iterator[dict[int, bytes]]:
    fields: dict[int, bytes] = {}
    while position + 4 <= len(data):
        field_id, length = struct.unpack(">II", data[position : position + 8].ljust(8, b"\0"))
        if field_id == 0:
            yield fields
            fields, position = {}, position + 4
        else:
            fields[field_id] = data[position + 8 : position + 8 + length]
            position += 8 + length
