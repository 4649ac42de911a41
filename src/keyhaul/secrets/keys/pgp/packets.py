"""OpenPGP's armor and framing. pysequoia's reader would unpack compressed packets with no limit."""

import base64
import bz2
import codecs
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from keyhaul.errors import LimitError
from keyhaul.secrets.keys.provider import DamagedMessageError

SESSION_KEY, COMPRESSED, LITERAL, CFB_DATA, OCB_DATA = 1, 8, 11, 18, 20
_PUBLIC_KEY, _PUBLIC_SUBKEY = 6, 14
HIDDEN_RECIPIENT = "0" * 16
_MOST_PIECES = 200_000  # the largest file, in the smallest pieces that the standard allows, has fewer


class Packet(NamedTuple):
    tag: int
    body: bytes


class Message:
    def __init__(self, data: bytes) -> None:
        """Takes either form. Raises DamagedMessageError."""
        try:
            self.data = _without_armor(data.removeprefix(codecs.BOM_UTF8))
        except ValueError:
            raise DamagedMessageError from None
        self.packets = _packets(self.data)
        self.session_keys = {
            body[1:9].hex() if body[:1] == b"\x03" else HIDDEN_RECIPIENT: body[9:]
            for tag, body in self.packets
            if tag == SESSION_KEY
        }
        """By the id of the subkey that each is encrypted to: its algorithm, then its fields."""
        self.recipients = frozenset(self.session_keys)
        if not self.recipients:
            raise DamagedMessageError

    def may_be_for(self, key_ids: frozenset[str]) -> bool:
        return bool(key_ids and self.recipients & {*key_ids, HIDDEN_RECIPIENT})


def recipients_of(message: bytes) -> frozenset[str]:
    """The ids of the subkeys that a message is encrypted to."""
    return Message(message).recipients


def fingerprints_in(keyring: bytes) -> list[list[str]]:
    """For each version 4 key in a pubring.gpg, its own and those of its subkeys."""
    keys: list[list[str]] = []
    with suppress(DamagedMessageError):
        for tag, body in _packets(keyring):
            keys += [[]] if tag == _PUBLIC_KEY else []
            if keys and tag in (_PUBLIC_KEY, _PUBLIC_SUBKEY) and len(body) < 2**16:
                framed = b"\x99" + len(body).to_bytes(2) + body
                keys[-1].append(hashlib.sha1(framed, usedforsecurity=False).hexdigest())
    return keys


def key_blocks(data: bytes) -> list[bytes]:
    """Each armored key in a file. A binary file is one block."""
    pieces = re.split(rb"(?=-----BEGIN PGP \w{6,7} KEY BLOCK)", data)[1:]
    ends = ((piece, re.search(rb"-----END PGP \w{6,7} KEY BLOCK-----", piece)) for piece in pieces)
    return [piece[: end.end()] for piece, end in ends if end] or [data]


def plaintext_in(decrypted: bytes, most_bytes: int) -> bytes:
    """Unpacking stops soon after `most_bytes`."""
    packets = _packets(decrypted)
    if packets and packets[0].tag == COMPRESSED:
        packets = _packets(_unpacked(packets[0].body, most_bytes))
    if any(tag == COMPRESSED for tag, _ in packets):
        raise LimitError("the plaintext is compressed more than once")
    match [body for tag, body in packets if tag == LITERAL]:
        case [literal] if len(literal) >= 6:  # a format, a counted file name and a date come first
            content = literal[6 + literal[1] :]
            return content.replace(b"\r\n", b"\n") if literal[0] in b"tu" else content  # text travels as CRLF
    raise DamagedMessageError


def check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise LimitError(f"the plaintext is larger than {most_bytes / 2**20:g} MiB")


def _unpacked(body: bytes, most_bytes: int) -> bytes:
    algorithm, packed = body[:1], body[1:]
    if algorithm == b"\0":
        return packed
    room = most_bytes + most_bytes // 256 + 4096  # for framing and a signature
    unpacker = (
        bz2.BZ2Decompressor() if algorithm == b"\3" else zlib.decompressobj(-15 if algorithm == b"\1" else 15)
    )
    try:
        unpacked = unpacker.decompress(packed, room)
    except (zlib.error, OSError):
        raise DamagedMessageError from None
    if not unpacker.eof:
        check_size(len(unpacked), most_bytes)
        raise DamagedMessageError
    return unpacked


def _without_armor(data: bytes) -> bytes:
    if data[:1] >= b"\x80":
        return data
    inside = data.partition(b"-----BEGIN PGP MESSAGE-----")[2].partition(b"-----END")[0]
    # Headers and the checksum go. b64decode passes over white space, and over padding that it does not need.
    return base64.b64decode(re.sub(rb"(?m)^(?:[ \t]*=.*|[^:\n]*:.*)", b"", inside) + b"==")


def _packets(data: bytes) -> list[Packet]:
    stream, pieces, packets = io.BytesIO(data), count(), []

    def read(size: int) -> bytes:
        if size > len(data) - stream.tell():
            raise DamagedMessageError
        return stream.read(size)

    def sizes(first: int) -> Iterator[int]:
        if not first & 0x40:  # the old framing, in which the last kind of length means "all the rest"
            yield len(data) - stream.tell() if first & 3 == 3 else int.from_bytes(read(1 << (first & 3)))
            return
        while 224 <= (size := read(1)[0]) < 255:
            yield 1 << (size & 31)
        if size == 255:
            yield int.from_bytes(read(4))
        else:
            yield size if size < 192 else (size - 192 << 8) + read(1)[0] + 192

    while stream.tell() < len(data):
        first, body = read(1)[0], []
        for size in sizes(first):
            if first < 0x80 or next(pieces) > _MOST_PIECES:
                raise DamagedMessageError
            body.append(read(size))
        packets.append(Packet(first & 0x3F if first & 0x40 else first >> 2 & 15, b"".join(body)))
    return packets
