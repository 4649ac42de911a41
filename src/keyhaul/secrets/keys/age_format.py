"""The age file format, for the identities that pyrage cannot use: post-quantum ones and plugins."""

import base64
import hmac
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_COLUMNS = 64


@dataclass(frozen=True, repr=False)
class Stanza:
    words: tuple[str, ...]
    body: bytes = b""

    def __bytes__(self) -> bytes:
        body = base64.b64encode(self.body).rstrip(b"=")
        lines = [body[start : start + _COLUMNS] for start in range(0, len(body) + 1, _COLUMNS)]
        return b"\n".join([" ".join(["->", *self.words]).encode(), *lines, b""])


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
        only_chunk = bytes(11) + b"\x01"
        try:
            return ChaCha20Poly1305(_derive(file_key, payload[:16], b"payload")).decrypt(
                only_chunk, payload[16:], None
            )
        except InvalidTag:
            raise ValueError("payload") from None
    return None


def _derive(file_key: bytes, salt: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, purpose).derive(file_key)
