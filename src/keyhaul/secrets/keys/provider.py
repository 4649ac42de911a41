"""The seam between encrypted files and the things that hold keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

KEY_NAME_FIELDS = {
    "age": ("recipient",),
    "pgp": ("fp",),
    "kms": ("arn",),
    "gcp_kms": ("resource_id",),
    "azure_kv": ("vault_url", "name", "version"),
    "hc_vault": ("vault_address", "engine_path", "key_name"),
}
"""The providers that sops metadata can list, with the fields that name a key."""

Ask = Callable[[str], str]
"""Asks the user for the passphrase of the thing named."""


@dataclass(frozen=True)
class WrappedKey:
    """One entry of a provider list: the data key, or a share of it, encrypted to one master key."""

    provider: str
    fields: dict[str, Any]

    def text(self, name: str) -> str:
        return str(self.fields.get(name) or "")

    @property
    def name(self) -> str:
        return "/".join(self.text(name) for name in KEY_NAME_FIELDS.get(self.provider, ("key_id",)))


@dataclass(frozen=True)
class Unwrapped:
    secret: bytes = field(repr=False)
    credential: str
    """Where the key or the credential came from."""


@dataclass(frozen=True)
class KeyUse:
    provider: str
    key: str
    credential: str


class KeyMissError(Exception):
    """This key does not open the file here. Unlike a broken file, that moves on to the next key."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint


class KeyLockedError(KeyMissError):
    """The key is at hand, but needs a passphrase."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is locked with a passphrase",
            "keyhaul asks for a passphrase only on a terminal; elsewhere, give it a key that has none",
        )


class DamagedMessageError(KeyMissError):
    """The key is not at fault."""

    def __init__(self) -> None:
        super().__init__("the OpenPGP message is damaged or cut short", "restore the file from Git")


class Provider(Protocol):
    def unwrap(self, key: WrappedKey, ask: Ask | None) -> Unwrapped:
        """Raises KeyMissError. `ask` is given only after every other key has been tried."""


def abbreviate(key: str) -> str:
    """Enough of a long key name to recognise it."""
    if key.startswith("ssh-"):
        key = " ".join(key.split()[:2])
    if key.startswith(("age1", "ssh-")) and len(key) > 24:
        return f"{key[: 8 if key.startswith('age1') else 16]}…{key[-6:]}"
    return key
