"""The shapes of `diff -o json`, so fields may be added but never changed. None holds a secret value."""

from typing import Any, Literal

from msgspec import Struct, field

from keyhaul.sync.report import Problem

Change = Literal["added", "removed", "changed"]


class FieldChange(Struct, rename="camel", kw_only=True, frozen=True):
    path: str
    change: Change
    is_secret: bool = field(default=False, name="secret")
    before: Any = None
    after: Any = None
    """Both are null for a secret, and on the side that lacks the field."""


class ObjectChange(Struct, rename="camel", kw_only=True, frozen=True):
    action: Literal["created", "configured", "recreated", "pruned", "stale", "held"]
    """As `sync` would report it."""
    api_version: str
    kind: str
    namespace: str | None
    name: str
    unit: str
    file: str
    release: str | None = None
    """The HelmRelease whose chart holds it."""
    reason: str | None = None
    fields: tuple[FieldChange, ...] = ()


class CiphertextChange(Struct, rename="camel", kw_only=True, frozen=True):
    """An encrypted file that changed and that no key at hand opens, or one that is no longer encrypted."""

    file: str
    change: Change | Literal["unencrypted"]
    keys: tuple[str, ...] = ()
    added_keys: tuple[str, ...] = ()
    removed_keys: tuple[str, ...] = ()


class Difference(Struct, rename="camel", kw_only=True):
    ok: bool = False
    """There is no error. There may be changes."""
    against: Literal["cluster", "commit"]
    base: str | None = None
    """The commit that is compared with."""
    revision: str | None = None
    objects: list[ObjectChange] = []
    ciphertexts: list[CiphertextChange] = []
    warnings: list[Problem] = []
    errors: list[Problem] = []
