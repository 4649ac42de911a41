"""Private keys among what a leaver could read. Whatever those open, the leaver could open too."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.errors import KeyhaulError
from keyhaul.review.access.directory import pgp_key
from keyhaul.review.access.search import readings
from keyhaul.review.access.values import PEM
from keyhaul.secrets.sops.recipients import Recipient

_AGE = re.compile(rb"AGE-SECRET-KEY-(?:PQ-)?1[0-9A-Z]{58}")
_MARKS = (b"AGE-SECRET-KEY-", b" PRIVATE KEY")
_ENCODED = [base64.b64encode(mark[shift:][:9]) for mark in _MARKS for shift in range(3)]
_GIT_CRYPT = [b"GITCRYPTKEY", *(base64.b64encode(b"GITCRYPTKEY"[shift:][:9]) for shift in range(3))]


def git_crypt_keys_in(data: bytes) -> Iterator[bytes]:
    """The readings that hold a key file of git-crypt."""
    if any(mark in data for mark in _GIT_CRYPT):
        yield from (text for text in readings(data) if _GIT_CRYPT[0] in text)


def keys_in(data: bytes) -> Iterator[Recipient]:
    """Their public halves."""
    if not any(mark in data for mark in (*_MARKS, *_ENCODED)):
        return
    for text in readings(data):
        for identity in _AGE.findall(text):
            yield from _age(identity.decode())
        for kind, body in PEM.findall(text):
            lines = (line.strip() for line in body.splitlines())
            encoded = b"".join(
                line for line in lines if b":" not in line and not re.fullmatch(rb"=\S{4}", line)
            )
            with suppress(ValueError, KeyhaulError):
                if kind == b"PGP PRIVATE KEY BLOCK":
                    yield from _pgp(base64.b64decode(encoded))
                elif kind.endswith(b"PRIVATE KEY"):
                    yield from _ssh(kind, base64.b64decode(encoded))


def _age(identity: str) -> Iterator[Recipient]:
    import pyrage

    from keyhaul.secrets.keys.age.hybrid import HybridIdentity

    with suppress(ValueError, pyrage.IdentityError):
        if "-PQ-" in identity:
            yield Recipient("age", {"recipient": HybridIdentity(identity).recipient()})
        else:
            yield Recipient("age", {"recipient": str(pyrage.x25519.Identity.from_str(identity).to_public())})


def _pgp(block: bytes) -> Iterator[Recipient]:
    from pysequoia.packet import PacketPile, Tag

    with suppress(RuntimeError, OSError):
        for packet in PacketPile.from_bytes(block):
            with suppress(RuntimeError):  # a packet of an unknown kind
                if packet.tag in (Tag.SecretKey, Tag.SecretSubkey) and packet.fingerprint:
                    yield pgp_key(packet.fingerprint)


def _ssh(kind: bytes, key: bytes) -> Iterator[Recipient]:
    """A passphrase is not trusted to have kept them out."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as forms

    if kind.startswith(b"OPENSSH"):
        # The public key stands first, in clear and after its length.
        if found := re.search(rb"(?s)(.{4})(\0\0\0.(ssh-ed25519|ssh-rsa))", key):
            public = key[found.start(2) :][: int.from_bytes(found[1])]
            yield Recipient.parse("age", (found[3] + b" " + base64.b64encode(public)).decode())
        return
    with suppress(TypeError, UnsupportedAlgorithm):
        private = forms.load_der_private_key(key, None, unsafe_skip_rsa_key_validation=True)
        line = private.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
        yield Recipient.parse("age", line.decode())
