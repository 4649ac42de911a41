"""Mends the OpenPGP messages of early sops releases, which gpg accepts and pysequoia does not.

Their Go library rounded the bit count of each big number up to whole bytes. No checksum covers it.
Mended, a message shows its recipients. Its encrypted part has faults too, so gpg still has to open it.
"""

import base64
import re

_ARMORED = re.compile(rb"\s*-----BEGIN PGP MESSAGE-----\r?\n(?:.+: .*\n)*([\w+/\s]+)")
# Version 3 of a session key packet, for RSA or ElGamal, in the framing that the library used.
_SESSION_KEY = re.compile(rb"\xc1([\x00-\xbf]|[\xc0-\xdf].)\x03.{8}[\x01\x02\x10]", re.DOTALL)


def repaired(message: bytes) -> bytes:
    """Anything that is not such a message comes back as it is."""
    if not (armored := _ARMORED.match(message)):
        return message
    try:
        packets = bytearray(base64.b64decode(armored[1] + b"=="))
    except ValueError:
        return message
    end = 0
    while packet := _SESSION_KEY.match(packets, end):
        length = int.from_bytes(packet[1])
        end = packet.end(1) + (length if length < 192 else length - 0xC000 + 192)
        _correct_bit_counts(packets, packet.end(), min(end, len(packets)))
    return bytes(packets) if end else message


def _correct_bit_counts(packets: bytearray, position: int, end: int) -> None:
    while position + 2 < end:
        start = position + 2
        size = (int.from_bytes(packets[position:start]) + 7) // 8
        if size and packets[start]:
            packets[position:start] = (8 * (size - 1) + packets[start].bit_length()).to_bytes(3)[1:]
        position = start + size
