"""The shapes of `diff -o json`, so fields may be added but never changed. None holds a secret value."""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field

from keyhaul.problems import Problem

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
    clusters: tuple[str, ...] | UnsetType = UNSET
    """Those that it is for, unless that is only the synced one."""


class CiphertextChange(Struct, rename="camel", kw_only=True, frozen=True):
    """An encrypted file that changed and that no key at hand opens, or one that is no longer encrypted.

    If only some of its values are now in clear, `keys` are those.
    """

    file: str
    change: Change | Literal["unencrypted"]
    keys: tuple[str, ...] = ()
    added_keys: tuple[str, ...] = ()
    removed_keys: tuple[str, ...] = ()


class AccessPlace(Struct, rename="camel", kw_only=True, frozen=True):
    file: str
    part: str | None = None
    """A rule of a .sops.yaml, or a SOPS file inside this one."""
    groups: tuple[int, ...] = ()
    """The key groups that the recipient is or was in, from 1, where there are several."""


class AccessChange(Struct, rename="camel", kw_only=True, frozen=True):
    """A key that came or went, or else key groups that are now made up or counted in another way."""

    change: Literal["added", "removed", "regrouped"]
    provider: str | None = None
    recipient: str | None = None
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """For `regrouped`: the threshold, then each group."""
    places: tuple[AccessPlace, ...] = ()


class Difference(Struct, rename="camel", kw_only=True):
    ok: bool = False
    """There is no error. There may be changes."""
    against: Literal["cluster", "commit"]
    base: str | None = None
    """The commit that is compared with."""
    revision: str | None = None
    access: list[AccessChange] = []
    objects: list[ObjectChange] = []
    ciphertexts: list[CiphertextChange] = []
    warnings: list[Problem] = []
    errors: list[Problem] = []
