"""What the reader of each format is given, and what it gives."""

from dataclasses import dataclass, field

from keyhaul.errors import KeyhaulError
from keyhaul.secrets.sops.selection import Rule
from keyhaul.yamlio.tree import Mapping


@dataclass(frozen=True, repr=False)
class PlaintextSource:
    data: bytes
    name: str
    rule: Rule
    shown: bytes = b""
    """What an edit began with. A value that is still written as it is there stays as sops reads it."""


@dataclass(repr=False)
class Plaintext:
    documents: list[Mapping] = field(default_factory=list)
    changes: list[KeyhaulError] = field(default_factory=list)
    """Values that would not come back as they were typed. The documents have what sops makes of them."""
    aliased: list[KeyhaulError] = field(default_factory=list)
    """Encrypted values that an alias leaves in clear, which the documents no longer show."""
    warnings: list[KeyhaulError] = field(default_factory=list)
