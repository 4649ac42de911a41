"""Whose signature an artifact in a registry must bear."""

from dataclasses import dataclass
from typing import NamedTuple


class Identity(NamedTuple):
    """Go's regular expressions, unanchored. An empty one matches all."""

    issuer: str = ""
    subject: str = ""


@dataclass(frozen=True, repr=False)
class Signers:
    """Any one of the keys. With no keys, any one of the identities; with neither, anyone certified."""

    keys: tuple[bytes, ...] = ()
    identities: tuple[Identity, ...] = ()
    trusted_root: bytes | None = None
    """Who certifies identities, if not Sigstore's public instance."""
