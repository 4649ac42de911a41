"""What `check` can find. Codes and the shape of a Finding are public: they may be added to, never changed."""

from enum import StrEnum
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from keyhaul.errors import KeyPath, format_key_path
from keyhaul.problems import storable

Level = Literal["error", "warning"]


class Code(StrEnum):
    level: Level
    summary: str

    def __new__(cls, value: str, level: Level = "error", summary: str = "") -> "Code":
        member = str.__new__(cls, value)
        member._value_, member.level, member.summary = value, level, summary
        return member

    UNENCRYPTED_FILE = "unencrypted-file", "error", "A file that .sops.yaml says to encrypt is in clear"
    CLEAR_SECRET = "clear-secret", "error", "A Secret has real values in clear"
    CLEAR_COPY = "clear-copy", "error", "An encrypted file also holds one of its secrets in clear"
    VALUE_ADDED_BY_HAND = (
        "value-added-by-hand",
        "error",
        "An encrypted file has a value that sops did not write",
    )
    EDITED_BY_HAND = (
        "edited-by-hand",
        "error",
        "Clear values of an encrypted file changed, and its MAC did not",
    )
    BAD_MAC = "bad-mac", "error", "An encrypted file is damaged, or does not match its MAC"
    PRIVATE_KEY = "private-key", "error", "A private key is committed"
    WRONG_RECIPIENTS = "wrong-recipients", "error", "A file's recipients differ from its rule"
    MISSING_RECIPIENT = "missing-recipient", "error", "The cluster's key could not open a file"
    BAD_RULE = "bad-rule", "error", "sops cannot use a rule of .sops.yaml"
    MISSING_HIDDEN_FILE = "missing-hidden-file", "error", "git-secret lists a file that has no hidden form"
    RENDER_FAILED = "render-failed", "error", "A unit does not render"
    UNDEFINED_VARIABLE = "undefined-variable", "error", "A substitution variable is not defined"
    ALTERED_VALUE = "altered-value", "error", "A value would not arrive as stored, and no result is chosen"
    DROPPED_KEYS = "dropped-keys", "error", "A merge of Secrets would lose keys of the base's stringData"
    DUPLICATE_OBJECT = "duplicate-object", "error", "An object is defined twice"
    BAD_DEPENDENCY = (
        "bad-dependency",
        "error",
        "Units depend on each other in a cycle, or on one that is missing",
    )
    UNVERIFIED = "unverified", "error", "A source lacks the signature that the repository requires"
    NOT_FOLLOWED = "not-followed", "error", "keyhaul cannot deploy a unit"
    REFUSED_CLUSTER = "refused-cluster", "error", "keyhaul would refuse the credentials of another cluster"

    NOT_INCLUDED = "not-included", "warning", "Nothing includes a manifest"
    SECRET_OUTSIDE_SECRET = (
        "secret-outside-secret",
        "warning",
        "An encrypted value would rest outside a Secret",
    )
    NOT_BASE64 = "not-base64", "warning", "A Secret's data is not base64"
    NOT_A_STRING = "not-a-string", "warning", "A value that must be a string is not"
    UNKNOWN_FIELD = "unknown-field", "warning", "An object has a field that its kind lacks"
    WRONG_TYPE = "wrong-type", "warning", "A value is not of its field's type"
    MISSING_FIELD = "missing-field", "warning", "An object lacks a required field"
    UNKNOWN_VALUE = "unknown-value", "warning", "A value is none of those that its field allows"
    UNKNOWN_KIND = "unknown-kind", "warning", "A kind is misspelt, or has the wrong apiVersion"
    REMOVED_API = "removed-api", "warning", "An API version is no longer served"
    MISSING_KEY = "missing-key", "warning", "A workload uses a key that its Secret or ConfigMap lacks"
    NOT_HONOURED = "not-honoured", "warning", "keyhaul does not honour a field or an object"
    REPEATED_OBJECT = "repeated-object", "warning", "Two units define an object alike"
    QUOTED_ENV_VALUE = "quoted-env-value", "warning", "Quotes in an env file become part of the value"
    UNKNOWN_IMAGE_POLICY = "unknown-image-policy", "warning", "A marker names no ImagePolicy"
    UNUSED_IMAGE_POLICY = "unused-image-policy", "warning", "No marker uses an ImagePolicy"
    NOT_CHECKED = "not-checked", "warning", "Something cannot be checked without a key or the network"


class Finding(Struct, rename="camel", kw_only=True, frozen=True):
    code: str
    level: Level
    message: str
    file: str
    line: int
    object: str | None
    key_path: str | None
    details: tuple[str, ...]
    fix: str
    clusters: tuple[str, ...] | UnsetType = UNSET
    """Those that it is found for, unless that is only the synced one."""


def finding(
    code: Code,
    file: str,
    line: int | None,
    message: str,
    fix: str,
    *,
    subject: str | None = None,
    key_path: KeyPath = (),
    details: tuple[str, ...] = (),
) -> Finding:
    """No text may quote a value."""
    return Finding(
        code=code.value,
        level=code.level,
        message=storable(message),
        file=storable(file),
        line=line or 1,
        object=subject and storable(subject),
        key_path=storable(format_key_path(key_path)) or None,
        details=tuple(map(storable, details)),
        fix=storable(fix),
    )
