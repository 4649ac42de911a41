"""The seam between encrypted files and the things that hold keys."""

import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

KEY_NAME_FIELDS = {
    "age": ("recipient",),
    "pgp": ("fp",),
    "kms": ("arn",),
    "gcp_kms": ("resource_id",),
    "azure_kv": ("vault_url", "name", "version"),
    "hc_vault": ("vault_address", "engine_path", "key_name"),
}
"""The providers that sops metadata can list, with the fields that name a key."""

LOCAL_PROVIDERS = ("age", "pgp")
"""In the order in which they are tried. All others come after them."""

Ask = Callable[[str], str]
"""Asks the user for the passphrase of the thing named."""


class WrappedKey(NamedTuple):
    """One entry of a provider list: the data key, or a share of it, encrypted to one master key."""

    provider: str
    fields: dict[str, Any]

    def text(self, name: str) -> str:
        return str(self.fields.get(name) or "")

    @property
    def name(self) -> str:
        return "/".join(map(self.text, KEY_NAME_FIELDS.get(self.provider, ("key_id",))))

    @property
    def master(self) -> str:
        """Equal for the entries of different files that use one key in one way."""
        way = [self.text(name) for name in ("role", "aws_profile", "context")]
        return repr((self.provider, self.name, *way))


class Unwrapped(NamedTuple):
    secret: bytes
    credential: str
    """Where the key or the credential came from."""

    def __repr__(self) -> str:
        return f"<a secret from {self.credential}>"


class KeyUse(NamedTuple):
    provider: str
    key: str
    credential: str


class Cause(StrEnum):
    """Why a key did not work. The values are part of doctor's JSON."""

    NO_KEY = "no-key"
    LOCKED = "locked"
    DAMAGED = "damaged"
    UNSUPPORTED = "unsupported"
    MISSING_LIBRARY = "missing-library"
    NOT_ALLOWED = "not-allowed"
    NO_CREDENTIALS = "no-credentials"
    HOP_LIMIT = "hop-limit"
    BAD_CREDENTIALS = "bad-credentials"
    EXPIRED = "expired"
    ROLE_DENIED = "role-denied"
    DENIED = "denied"
    NOT_FOUND = "not-found"
    DISABLED = "disabled"
    WRONG_CONTEXT = "wrong-context"
    THROTTLED = "throttled"
    UNREACHABLE = "unreachable"
    UNTRUSTED = "untrusted"
    OTHER = "other"


class KeyMissError(Exception):
    """This key does not open the file here. Unlike a broken file, that moves on to the next key."""

    def __init__(
        self, reason: str, hint: str | None = None, cause: Cause = Cause.NO_KEY, retry_after: float = 0
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint
        self.cause = cause
        self.retry_after = retry_after

    @property
    def temporary(self) -> bool:
        return self.cause in (Cause.THROTTLED, Cause.UNREACHABLE)


class KeyLockedError(KeyMissError):
    """The key is at hand, but needs a passphrase."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is locked with a passphrase",
            "keyhaul asks for a passphrase only on a terminal; elsewhere, give it a key that has none",
            Cause.LOCKED,
        )


class DamagedMessageError(KeyMissError):
    """The key is not at fault."""

    def __init__(self) -> None:
        super().__init__(
            "the OpenPGP message is damaged or cut short", "restore the file from Git", Cause.DAMAGED
        )


class Provider(Protocol):
    def unwrap(self, key: WrappedKey, ask: Ask | None) -> Unwrapped:
        """Raises KeyMissError. `ask` is given only after every other key has been tried."""


def in_full(key: str) -> str:
    """A key's name as it can be copied into .sops.yaml."""
    if re.search(r"SECRET-KEY|AGE-PLUGIN-|PRIVATE ?KEY", key, re.IGNORECASE):
        return "(not shown: it looks private)"
    return " ".join(key.split()[:2]) if key.startswith("ssh-") else key


def abbreviate(key: str) -> str:
    """Enough of a long key name to recognise it."""
    if key.startswith("ssh-"):
        key = " ".join(key.split()[:2])
    if key.startswith(("age1", "ssh-")) and len(key) > 24:
        return f"{key[: 8 if key.startswith('age1') else 16]}…{key[-6:]}"
    return key
