"""Encrypts a data key to master keys, and gives the entries that sops stores for them."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from keyhaul.errors import InputError, KeyhaulError, SetupError, UnavailableError
from keyhaul.secrets.keys import shamir
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import Cause, KeyMissError, WrappedKey, abbreviate
from keyhaul.secrets.sops.recipients import Recipient

_MOST_GROUPS = 255  # a share's number is one byte
_PRIVATE = re.compile(r"SECRET-KEY|AGE-PLUGIN-|PRIVATE ?KEY|://[^/]*@")


def new_data_key() -> bytes:
    return os.urandom(32)


class Wrapper:
    """Safe to call from many threads."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring

    def key_block(
        self, groups: Sequence[Sequence[Recipient]], threshold: int, data_key: bytes
    ) -> dict[str, Any]:
        """A threshold of 0 means every group. With one group it means nothing, as for sops."""
        if not any(groups):
            raise InputError("there is no key to encrypt to", hint="name one in .sops.yaml, or with --age")
        if len(groups) == 1:
            return self._lists(groups[0], data_key)
        threshold = threshold or len(groups)
        _check_sharing(groups, threshold)
        shares = shamir.split(data_key, len(groups), threshold)
        lists = [self._lists(group, share) for group, share in zip(groups, shares, strict=True)]
        padded = [_sorted({"age": [], "hc_vault": [], **each}) for each in lists]  # as sops writes them
        return {"key_groups": padded, "shamir_threshold": threshold}

    def wrap(self, recipient: Recipient, secret: bytes) -> dict[str, Any]:
        try:
            made = self._keyring.wrap(WrappedKey(recipient.provider, recipient.fields), secret)
        except KeyMissError as miss:
            raise _failure(recipient, miss) from None
        entry: dict[str, Any] = {**recipient.fields, **made}
        if recipient.provider != "age":
            entry["created_at"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        if recipient.provider == "kms":
            entry.setdefault("aws_profile", "")
        if isinstance(context := entry.get("context"), dict):
            entry["context"] = _sorted(context)
        return _sorted(entry)

    def _lists(self, group: Sequence[Recipient], secret: bytes) -> dict[str, Any]:
        lists: dict[str, list[dict[str, Any]]] = {}
        for recipient in dict.fromkeys(group):
            lists.setdefault(recipient.provider, []).append(self.wrap(recipient, secret))
        return _sorted(lists)


def _sorted(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in sorted(fields, key=str)}


def _check_sharing(groups: Sequence[Sequence[Recipient]], threshold: int) -> None:
    if len(groups) > _MOST_GROUPS:
        raise InputError(f"there are more than {_MOST_GROUPS} key groups")
    if not 2 <= threshold <= len(groups):
        raise InputError(f"shamir_threshold must be between 2 and the {len(groups)} key groups")
    for number, group in enumerate(groups, 1):
        if not group:
            raise InputError(f"key group {number} has no key")


def _failure(recipient: Recipient, miss: KeyMissError) -> KeyhaulError:
    name = "(not shown: it looks private)" if _PRIVATE.search(recipient.name) else abbreviate(recipient.name)
    message = f"cannot encrypt to {recipient.provider} {name.rstrip('/')}: {miss.reason}"
    if miss.cause is Cause.DAMAGED:
        return InputError(message, hint="correct the key where it is named, in .sops.yaml or a flag")
    return (UnavailableError if miss.temporary else SetupError)(message, hint=miss.hint)
