"""The age file format, for the keys that pyrage cannot use: post-quantum ones and plugins."""

import base64
import hmac
import io
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_COLUMNS = 64
_ONLY_CHUNK = bytes(11) + b"\x01"


@dataclass(frozen=True, repr=False)
class Stanza:
    words: tuple[str, ...]
    body: bytes = b""

    def __bytes__(self) -> bytes:
        body = encode_unpadded(self.body)
        lines = [body[start : start + _COLUMNS] for start in range(0, len(body) + 1, _COLUMNS)]
        return b"\n".join([" ".join(["->", *self.words]).encode(), *lines, b""])


def encode_unpadded(data: bytes) -> bytes:
    return base64.b64encode(data).rstrip(b"=")


def decode_unpadded(text: bytes) -> bytes:
    return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)


def read_stanza(stream: IO[bytes]) -> Stanza:
    """Raises ValueError."""
    arrow, *words = stream.readline(2**16).decode().split()
    if arrow != "->" or not words:
        raise ValueError("not a stanza")
    body = line = stream.readline(_COLUMNS + 1).rstrip()
    while len(line) == _COLUMNS:
        body += (line := stream.readline(_COLUMNS + 1).rstrip())
    return Stanza(tuple(words), decode_unpadded(body))


def decrypt(armored: bytes, file_keys: Callable[[list[Stanza]], Iterable[bytes]]) -> bytes | None:
    """Opens a message of one chunk, which is all that a data key needs. Raises ValueError."""
    message = base64.b64decode(b"".join(armored.strip().splitlines()[1:-1]))
    header_end = message.index(b"\n--- ") + len(b"\n---")
    mac, _, payload = message[header_end + 1 :].partition(b"\n")
    stream = io.BytesIO(message)
    stream.readline()
    stanzas = []
    while message.startswith(b"->", stream.tell()):
        stanzas.append(read_stanza(stream))
    for file_key in file_keys(stanzas):
        expected = hmac.digest(_derive(file_key, b"", b"header"), message[:header_end], "sha256")
        if not hmac.compare_digest(expected, decode_unpadded(mac)):
            raise ValueError("header MAC")
        try:
            return ChaCha20Poly1305(_derive(file_key, payload[:16], b"payload")).decrypt(
                _ONLY_CHUNK, payload[16:], None
            )
        except InvalidTag:
            raise ValueError("payload") from None
    return None


def encrypt(secret: bytes, wrap_file_key: Callable[[bytes], list[Stanza]]) -> bytes:
    """A message of one chunk, without armor."""
    file_key, nonce = os.urandom(16), os.urandom(16)
    header = b"".join([b"age-encryption.org/v1\n", *map(bytes, wrap_file_key(file_key)), b"---"])
    mac = hmac.digest(_derive(file_key, b"", b"header"), header, "sha256")
    payload = ChaCha20Poly1305(_derive(file_key, nonce, b"payload")).encrypt(_ONLY_CHUNK, secret, None)
    return header + b" " + encode_unpadded(mac) + b"\n" + nonce + payload


def _derive(file_key: bytes, salt: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, purpose).derive(file_key)
