"""Opens the usual messages in process, with OpenSSL: RSA or ECDH keys, and AES.

pysequoia is slower, and cannot be stopped while it unpacks a message that was made to be huge.
"""

import hashlib
import hmac
import io
from collections.abc import Callable
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.decrepit.ciphers.modes import CFB
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap
from pysequoia.packet import PacketPile, Tag

from keyhaul.secrets.keys.pgp.packets import CFB_DATA, OCB_DATA, SESSION_KEY, Message, plaintext_in
from keyhaul.secrets.keys.provider import DamagedMessageError

_RSA, _ECDH = (1, 2), 18
_AES_KEY_BYTES = {7: 16, 8: 24, 9: 32}
_HASHES = {8: "sha256", 9: "sha384", 10: "sha512"}
_CURVE_25519 = "2b060104019755010501"
_NIST_CURVES = {
    "2a8648ce3d030107": ec.SECP256R1(),
    "2b81040022": ec.SECP384R1(),
    "2b81040023": ec.SECP521R1(),
}
_NOT_OPENED = (ValueError, LookupError, InvalidTag, InvalidUnwrap, DamagedMessageError)


class _Fields(io.BytesIO):
    def number(self) -> int:
        return int.from_bytes(self.digits())

    def digits(self) -> bytes:
        return self.read((int.from_bytes(self.read(2)) + 7) // 8)

    def counted(self) -> bytes:
        return self.read(self.read(1)[0])

    def expect_no_passphrase(self) -> None:
        if self.read(1) != b"\0":
            raise ValueError("the key is locked, or on a card")


_Unwrap = Callable[[_Fields], bytes]
"""Gives a byte that names the cipher, the session key, and a checksum."""


class DirectKeys:
    """The version 4 subkeys of one secret key, as far as they have no passphrase."""

    def __init__(self, secret_key: bytes) -> None:
        self._keys: dict[str, _Unwrap] = {}
        for packet in PacketPile.from_bytes(secret_key):
            if packet.tag in (Tag.SecretKey, Tag.SecretSubkey) and packet.body[:1] == b"\x04":
                algorithm, fields = packet.body[5], _Fields(packet.body[6:])
                with suppress(*_NOT_OPENED):
                    if algorithm in _RSA:
                        self._keys[packet.key_id] = _rsa(fields)
                    elif algorithm == _ECDH:
                        self._keys[packet.key_id] = _ecdh(fields, bytes.fromhex(packet.fingerprint))

    def decrypt(self, message: Message, most_bytes: int) -> bytes | None:
        """None for a message of another form, and for one that does not open."""
        *before, (tag, sealed) = message.packets
        if tag not in _MODES or any(each.tag != SESSION_KEY for each in before):
            return None
        for key_id in self._keys.keys() & message.recipients:
            with suppress(*_NOT_OPENED):
                opened = self._keys[key_id](_Fields(message.session_keys[key_id][1:]))
                key, checksum = opened[1:-2], int.from_bytes(opened[-2:])
                if len(key) == _AES_KEY_BYTES[opened[0]] and sum(key) == checksum:
                    return plaintext_in(_MODES[tag](key, sealed), most_bytes)
        return None


def _rsa(fields: _Fields) -> _Unwrap:
    n, e = fields.number(), fields.number()
    fields.expect_no_passphrase()
    d, p, q = fields.number(), fields.number(), fields.number()
    if p * q != n or min(p, q) < 2:
        raise ValueError("not a key")
    helpers = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, *helpers, rsa.RSAPublicNumbers(e, n))
    # The primality tests take a third of a second, and these numbers are the user's own.
    key = numbers.private_key(unsafe_skip_rsa_key_validation=True)
    size = (key.key_size + 7) // 8
    return lambda wrapped: key.decrypt(wrapped.digits().rjust(size, b"\0"), padding.PKCS1v15())


def _ecdh(fields: _Fields, fingerprint: bytes) -> _Unwrap:
    """RFC 9580, section 11.5."""
    curve, _, derivation = fields.counted(), fields.digits(), fields.counted()
    fields.expect_no_passphrase()
    agree = _agreement(curve.hex(), fields.number())
    digest, size = _HASHES[derivation[1]], _AES_KEY_BYTES[derivation[2]]
    context = bytes([len(curve), *curve, _ECDH, len(derivation), *derivation])
    context += b"Anonymous Sender    " + fingerprint

    def unwrap(wrapped: _Fields) -> bytes:
        key = hashlib.new(digest, b"\0\0\0\1" + agree(wrapped.digits()) + context).digest()[:size]
        padded = aes_key_unwrap(key, wrapped.counted())
        return padded[: -padded[-1]]

    return unwrap


def _agreement(curve: str, secret: int) -> Callable[[bytes], bytes]:
    """From the sender's point to the shared secret."""
    if curve == _CURVE_25519 and secret < 2**256:
        key = x25519.X25519PrivateKey.from_private_bytes(secret.to_bytes(32, "little"))
        return lambda point: key.exchange(x25519.X25519PublicKey.from_public_bytes(point[1:]))
    nist = ec.derive_private_key(secret, _NIST_CURVES[curve])
    return lambda point: nist.exchange(
        ec.ECDH(), ec.EllipticCurvePublicKey.from_encoded_point(nist.curve, point)
    )


def _open_cfb(key: bytes, sealed: bytes) -> bytes:
    """A random prefix, the content, and a packet with the SHA-1 of all that comes before it."""
    opened = Cipher(algorithms.AES(key), CFB(bytes(16))).decryptor().update(sealed[1:])
    expected = b"\xd3\x14" + hashlib.sha1(opened[:-20]).digest()
    if sealed[0] != 1 or not hmac.compare_digest(opened[-22:], expected):
        raise ValueError("altered, or of a later version")
    return opened[18:-22]


def _open_ocb(key: bytes, sealed: bytes) -> bytes:
    """GnuPG's own mode, for a message of one chunk. The tags also cover its version and its mode."""
    ocb, iv, header = AESOCB3(key), int.from_bytes(sealed[4:19]), bytes([0xC0 | OCB_DATA]) + sealed[:4]
    content = ocb.decrypt(iv.to_bytes(15), sealed[19:-16], header + bytes(8))
    ocb.decrypt((iv ^ 1).to_bytes(15), sealed[-16:], header + (1).to_bytes(8) + len(content).to_bytes(8))
    return content


_MODES = {CFB_DATA: _open_cfb, OCB_DATA: _open_ocb}
