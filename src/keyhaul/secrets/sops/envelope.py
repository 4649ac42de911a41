"""One encrypted value: ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]."""

import os
import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.errors import IntegrityError
from keyhaul.yamlio.scalars import format_float, parse_timestamp
from keyhaul.yamlio.tree import Comment, Scalar, Timestamp

MARKER = "ENC[AES256_GCM,"
_ENVELOPE = re.compile(r"ENC\[AES256_GCM,data:([^,]+),iv:([^,]+),tag:([^,]+),type:(\w+)\]\s*")


def _timestamp(text: str) -> Timestamp:
    if (timestamp := parse_timestamp(text)) is None:
        raise ValueError
    return timestamp


_TYPES: dict[str, Callable[[str], Scalar | Comment]] = {
    "str": str,
    "bytes": str,
    "int": int,
    "float": float,
    "bool": lambda text: {"true": True, "false": False}[text.lower()],
    "time": _timestamp,
    "comment": Comment,
}


def open_envelope(envelope: str, cipher: AESGCM, context: str) -> Scalar | Comment:
    """`context` is the associated data, which ties a value to its key path."""
    match = _ENVELOPE.fullmatch(envelope)
    if not match:
        raise IntegrityError(
            "the encrypted value is cut short or malformed", hint="restore the file from Git"
        )
    data, iv, tag, kind = match.groups()
    try:
        sealed = a2b_base64(data, strict_mode=True) + a2b_base64(tag, strict_mode=True)
        plaintext = cipher.decrypt(a2b_base64(iv, strict_mode=True), sealed, to_bytes(context))
        return _TYPES[kind](plaintext.decode(errors="surrogateescape"))
    except (InvalidTag, ValueError, KeyError):
        raise IntegrityError(
            "the value does not decrypt: it was altered, renamed, or copied from another file",
            hint="restore the file from Git, and make changes with `keyhaul edit`",
        ) from None


def seal_envelope(value: Scalar | Comment, cipher: AESGCM, context: str) -> str:
    iv = os.urandom(32)
    sealed = cipher.encrypt(
        iv, to_bytes(value.text if isinstance(value, Comment) else value), to_bytes(context)
    )
    data, nonce, tag = (b2a_base64(part, newline=False).decode() for part in (sealed[:-16], iv, sealed[-16:]))
    return f"{MARKER}data:{data},iv:{nonce},tag:{tag},type:{type_name(value)}]"


def type_name(value: Scalar | Comment) -> str:
    return {bool: "bool", int: "int", float: "float", Timestamp: "time", Comment: "comment"}.get(
        type(value), "str"
    )


def to_bytes(value: Scalar) -> bytes:
    """The spelling that sops encrypts and hashes."""
    if isinstance(value, Timestamp):
        value = value.text
    elif isinstance(value, float):
        value = format_float(value)
    return str(value).encode(errors="surrogateescape")
