"""Opens a wrapped data key with OpenSSL's RSA, which is several times faster than pysequoia's or gpg's.

Whatever this does not open goes to those two.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import pysequoia
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.decrepit.ciphers.modes import CFB
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3
from pysequoia.packet import PacketPile, Tag

_RSA = (b"\x01", b"\x02")
_PASSWORD, _SALT = "session", bytes(8)
_WRAPPING_KEY = hashlib.sha256(_SALT + _PASSWORD.encode()).digest()
# Version 4, AES-256, and a key derived by one salted SHA-256.
_SKESK_HEAD = bytes([4, 9, 1, 8]) + _SALT
_SKESK, _SEIP, _OCB = 3, 18, 20
_AES = (7, 8, 9)
_MOST_BYTES = 4096


class RsaKeys:
    """The version 4 RSA keys of one secret key, as far as they have no passphrase."""

    def __init__(self, secret_key: bytes) -> None:
        self._keys: dict[str, rsa.RSAPrivateKey] = {}
        for packet in PacketPile.from_bytes(secret_key):
            is_secret = packet.tag in (Tag.SecretKey, Tag.SecretSubkey)
            if is_secret and packet.key_id and packet.body[:1] == b"\x04" and packet.body[5:6] in _RSA:
                with suppress(ValueError):
                    self._keys[packet.key_id] = _private_key(packet.body[6:])

    def decrypt(self, message: bytes) -> bytes | None:
        """None for any message that is not of the plainest form, or does not open."""
        with suppress(ValueError, RuntimeError, OSError, InvalidTag):
            packets = (
                list(PacketPile.from_bytes(message)) if self._keys and len(message) < _MOST_BYTES else []
            )
            sealed = [packet for packet in packets if packet.tag in (Tag.SEIP, Tag.AED)]
            for body in (packet.body for packet in packets if packet.tag == Tag.PKESK and len(sealed) == 1):
                if body[:1] == b"\x03" and body[9:10] in _RSA and (key := self._keys.get(body[1:9].hex())):
                    opening = _open if sealed[0].tag == Tag.SEIP else _open_ocb
                    return opening(_session_key(key, body[10:]), sealed[0].body)
        return None


def _private_key(material: bytes) -> rsa.RSAPrivateKey:
    (n, _), (e, rest) = islice(_integers(material), 2)
    if rest[:1] != b"\0":
        raise ValueError  # it is locked, or on a card
    d, p, q = (number for number, _ in islice(_integers(rest[1:]), 3))
    if p * q != n or min(p, q) < 2:
        raise ValueError
    helpers = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    # The primality tests take a third of a second, and these numbers are the user's own.
    numbers = rsa.RSAPrivateNumbers(p, q, d, *helpers, rsa.RSAPublicNumbers(e, n))
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


def _integers(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each with the bytes that follow it."""
    while True:
        end = 2 + (int.from_bytes(data[:2]) + 7) // 8
        number, data = int.from_bytes(data[2:end]), data[end:]
        yield number, data


def _session_key(key: rsa.RSAPrivateKey, encrypted: bytes) -> bytes:
    """With the byte that names its cipher."""
    number, _ = next(_integers(encrypted))
    if number.bit_length() > key.key_size:
        raise ValueError
    opened = key.decrypt(number.to_bytes((key.key_size + 7) // 8), padding.PKCS1v15())
    if sum(opened[1:-2]) % 2**16 != int.from_bytes(opened[-2:]):
        raise ValueError
    return opened[:-2]


def _open(session_key: bytes, sealed: bytes) -> bytes | None:
    """pysequoia takes no session key, so it gets this one under a password."""
    wrapped = Cipher(algorithms.AES(_WRAPPING_KEY), CFB(bytes(16))).encryptor().update(session_key)
    message = _packet(_SKESK, _SKESK_HEAD + wrapped) + _packet(_SEIP, sealed)
    return pysequoia.decrypt(message, passwords=[_PASSWORD]).bytes


def _open_ocb(session_key: bytes, sealed: bytes) -> bytes | None:
    """GnuPG's own mode, for a message of one chunk."""
    version, cipher, mode, _ = head = sealed[:4]
    if (version, mode) != (1, 2) or cipher not in _AES or session_key[:1] != bytes([cipher]):
        return None
    ocb, iv, header = AESOCB3(session_key[1:]), int.from_bytes(sealed[4:19]), bytes([0xC0 | _OCB]) + head
    content = ocb.decrypt(iv.to_bytes(15), sealed[19:-16], header + bytes(8))
    ocb.decrypt((iv ^ 1).to_bytes(15), sealed[-16:], header + (1).to_bytes(8) + len(content).to_bytes(8))
    (literal,) = (
        packet.literal_data for packet in PacketPile.from_bytes(content) if packet.tag == Tag.Literal
    )
    return bytes(literal)


def _packet(tag: int, body: bytes) -> bytes:
    return bytes([0xC0 | tag, 0xFF]) + len(body).to_bytes(4) + body
