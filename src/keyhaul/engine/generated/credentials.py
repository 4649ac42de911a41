"""What a password hash, a key or a certificate says of itself. No I/O."""

import base64
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import bcrypt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from keyhaul.memo import forgettable_cache

_BCRYPT = re.compile(r"\$2[aby]\$(?:0[4-9]|1[0-2])\$[./A-Za-z0-9]{53}")
_BCRYPT_BYTES = 72
_PEM = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----((?:\s|\\n)*)(.*?)-----END", re.DOTALL)
_LINKS = ("subject", "issuer", "key")


@forgettable_cache(1024)
def is_hash_of(text: str, password: str) -> bool:
    """A live hash of a higher cost is not tried, since that could take days."""
    with suppress(ValueError):
        return bool(_BCRYPT.fullmatch(text)) and bcrypt.checkpw(
            password.encode()[:_BCRYPT_BYTES], text.encode()
        )
    return False


def hash_of(password: str) -> str:
    return bcrypt.hashpw(password.encode()[:_BCRYPT_BYTES], bcrypt.gensalt(10, b"2a")).decode()


def still_serves(old: Any, sample: Any, other: Any) -> bool:
    """What two draws have in common was declared, and the old one must have that too."""
    declared = _traits(sample).items() & _traits(other).items()
    return declared <= _traits(old).items()


def links(sample: Any) -> set[Any]:
    """Keys and certificates that have one of these in common work only together."""
    return {value for name, value in _traits(sample).items() if name in _LINKS}


def laid_out_like(sample: Any, old: Any) -> Any:
    """With the sample's indentation."""
    ours, theirs = _PEM.search(str(sample)), _PEM.search(str(old))
    return old.replace(theirs[2], ours[2]) if ours and theirs and theirs[2] else old


def _traits(text: Any) -> dict[str, Any]:
    found = _PEM.search(str(text))
    if found is None:
        return {}
    with suppress(ValueError, TypeError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion):
        der = base64.b64decode(found[3].replace("\\n", ""))
        if found[1] != "CERTIFICATE":
            key = serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
            return {"key": _bytes_of(key.public_key()), "type": type(key)}
        certificate = x509.load_der_x509_certificate(der)
        extensions = {each.oid.dotted_string: each.value.public_bytes() for each in certificate.extensions}
        return {
            "subject": certificate.subject,
            "issuer": certificate.issuer,
            "key": _bytes_of(certificate.public_key()),
            "days": round(
                (certificate.not_valid_after_utc - certificate.not_valid_before_utc).total_seconds() / 86400
            ),
            "expired": certificate.not_valid_after_utc < datetime.now(UTC),
            x509.OID_SUBJECT_ALTERNATIVE_NAME.dotted_string: None,
            **extensions,
        }
    return {}


def _bytes_of(key: Any) -> bytes:
    return bytes(
        key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
