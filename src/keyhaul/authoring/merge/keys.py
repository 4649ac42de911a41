"""The recipients, data key and rule of a merged file."""

from typing import Any, TypeVar

from keyhaul.authoring.opened_file import OpenedFile
from keyhaul.authoring.wrapping import Wrapper, new_data_key
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.secrets.sops.selection import RULE_NAMES

T = TypeVar("T")

_Access = tuple[tuple[frozenset[str], ...], int]
"""The master keys of each group, and how many groups it takes."""

_SETTINGS = (*RULE_NAMES, "mac_only_encrypted")


def merge_keys(
    base: OpenedFile | None, ours: OpenedFile, theirs: OpenedFile, keyring: Keyring
) -> tuple[dict[str, Any], bytes, list[KeyhaulError]]:
    """The metadata, the data key, and warnings. Nobody whom a side removed has ever held that key."""
    versions = [each for each in (base, ours, theirs) if each]
    settings = _merge_settings(base, ours, theirs)
    access = _merge_access(base, ours, theirs)
    retired = {each.data_key for each in versions if _is_wider(_access(each), access)}
    if base and {ours.data_key, theirs.data_key} != {base.data_key}:
        retired.add(base.data_key)
    sides = [ours, theirs]
    if base and ours.file.metadata.groups == base.file.metadata.groups:
        sides.reverse()
    for side in sides:
        if _access(side) == access and side.data_key not in retired:
            block = {name: value for name, value in side.file.block.items() if name not in _SETTINGS}
            return block | settings, side.data_key, []

    known = {
        key.master: Recipient.of(key)
        for side in sides
        for group in side.file.metadata.groups
        for key in group
    }
    groups = [[each for master, each in known.items() if master in group] for group in access[0]]
    data_key = new_data_key()
    block = Wrapper(keyring).key_block(groups, access[1], data_key)
    details = [str(each) for group in groups for each in group]
    return block | settings, data_key, [KeyhaulError("the merged file has a new data key", details=details)]


def _merge_settings(base: OpenedFile | None, ours: OpenedFile, theirs: OpenedFile) -> dict[str, Any]:
    old = base.file.metadata if base else None
    own, other = ours.file.metadata, theirs.file.metadata
    rule = _pick(old.rule if old else None, own.rule, other.rule, "the rule that selects what is encrypted")
    mac_only = _pick(
        old.mac_only_encrypted if old else None,
        own.mac_only_encrypted,
        other.mac_only_encrypted,
        "mac_only_encrypted",
    )
    return {rule.name: rule.pattern} | ({"mac_only_encrypted": True} if mac_only else {})


def _merge_access(base: OpenedFile | None, ours: OpenedFile, theirs: OpenedFile) -> _Access:
    old, own, other = _access(base) if base else None, _access(ours), _access(theirs)
    if old and len(old[0]) == len(own[0]) == len(other[0]) == 1:
        (before,), (left,), (right,) = old[0], own[0], other[0]
        if merged := (left & right) | ((left | right) - before):
            return (merged,), 1
    return _pick(old, own, other, "the recipients")


def _pick(base: T | None, ours: T, theirs: T, what: str) -> T:
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    raise InputError(f"both sides changed {what}")


def _access(version: OpenedFile) -> _Access:
    metadata = version.file.metadata
    return tuple(frozenset(key.master for key in group) for group in metadata.groups), metadata.threshold


def _is_wider(access: _Access, wanted: _Access) -> bool:
    """Whether someone may hold the data key under `access` who must not under `wanted`."""
    if len(access[0]) != len(wanted[0]) or access[1] < wanted[1]:
        return True
    return any(group - allowed for group, allowed in zip(access[0], wanted[0], strict=True))
