"""Gives one SOPS file the keys of its rule, in memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from keyhaul.authoring.opened_file import data_key_of
from keyhaul.authoring.rekey.embedded import in_clear_file, in_tree
from keyhaul.authoring.wrapping import Wrapper, new_data_key
from keyhaul.errors import IntegrityError, KeyhaulError, NoKeyError
from keyhaul.secrets.keys.provider import KEY_NAME_FIELDS, KeyMissError, WrappedKey
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.alignment import differences, group_difference, missing_and_extra
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.creation_rules import CreationRule
from keyhaul.secrets.sops.decrypt import decrypt_documents
from keyhaul.secrets.sops.embedded import Embedded, embedded_in
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.metadata import Metadata, parse_metadata
from keyhaul.secrets.sops.recipients import Recipient


@dataclass(frozen=True, repr=False)
class Rekeyed:
    data: bytes
    has_new_data_key: bool
    locks_out: bool
    """No key at hand opens it."""
    former: tuple[Metadata, ...]
    """That of each SOPS file which was re-keyed: this one, and those inside it."""


def is_in_line(metadata: Metadata, rule: CreationRule) -> bool:
    return not differences(metadata, rule) and not takes_access_away(metadata, rule)


def takes_access_away(metadata: Metadata, rule: CreationRule) -> bool:
    """Whether keys that open the file now might not suffice under the rule. When in doubt, yes."""
    if len(rule.groups) == 1:
        return bool(missing_and_extra(metadata, rule)[1])
    return rule.threshold > metadata.threshold or _successors(metadata, rule) is None


def _successors(metadata: Metadata, rule: CreationRule) -> dict[int, int] | None:
    """Pairs each group of the file (the values) with a different one of the rule that has all its keys."""
    pairs: dict[int, int] = {}

    def place(old: int, tried: set[int]) -> bool:
        for new, wanted in enumerate(rule.groups):
            if new not in tried and not group_difference(wanted, metadata.groups[old])[1]:
                tried.add(new)
                if new not in pairs or place(pairs[new], tried):
                    pairs[new] = old
                    return True
        return False

    return pairs if all(place(old, set()) for old in range(len(metadata.groups))) else None


class Rekeyer:
    """Safe to call from many threads."""

    def __init__(self, opener: Opener) -> None:
        self._keyring, self._ignore_mac = opener.keyring, opener.ignore_mac
        self._wrapper = Wrapper(opener.keyring)

    def rekey(self, file: SopsFile, rule: CreationRule, rotate: bool) -> Rekeyed:
        metadata = file.metadata
        data_key = data_key_of(file, self._keyring)
        documents = decrypt_documents(file, data_key, ignore_mac=self._ignore_mac, to_write_back=True)
        new, inner = self._embedded(embedded_in(documents), rule, rotate)
        documents = [in_tree(each, new) for each in documents] if new else documents
        if rotate := rotate or takes_access_away(metadata, rule):
            data_key = new_data_key()
        extended = None if rotate else self._extended(metadata, rule, data_key)
        keys = extended or self._wrapper.key_block(_recipients(metadata, rule), rule.threshold, data_key)
        block = _without_keys(file) | keys
        earlier = () if rotate else (file,)
        data = seal(file.format, documents, block, data_key, *earlier, indent=file.indent)
        own = Rekeyed(data, rotate, not extended and not self._opens(block, data_key), (metadata,))
        return _together(data, [own, *inner])

    def hides_other_keys(self, file: SopsFile, rule: CreationRule) -> bool:
        """Whether one of its encrypted values is a SOPS file that is out of line."""
        documents = decrypt_documents(file, data_key_of(file, self._keyring), ignore_mac=self._ignore_mac)
        return any(
            each.is_opened and not is_in_line(each.sops.metadata, rule) for each in embedded_in(documents)
        )

    def rekey_inside(
        self, data: bytes, embedded: Iterable[Embedded], rule: CreationRule, rotate: bool
    ) -> Rekeyed:
        """For a clear file."""
        new, inner = self._embedded(embedded, rule, rotate)
        return _together(in_clear_file(data, new), inner)

    def _embedded(
        self, embedded: Iterable[Embedded], rule: CreationRule, rotate: bool
    ) -> tuple[dict[str, str], list[Rekeyed]]:
        """Each new value by the old one. The rule is that of the file around them."""
        new, made = {}, []
        for each in embedded:
            if (
                each.is_opened
                and each.text not in new
                and (rotate or not is_in_line(each.sops.metadata, rule))
            ):
                try:
                    made.append(self.rekey(each.sops, rule, rotate))
                except KeyhaulError as error:
                    error.line, error.key_path = None, (*each.key_path, *error.key_path)
                    raise
                new[each.text] = each.encoded(made[-1].data)
        return new, made

    def _extended(self, metadata: Metadata, rule: CreationRule, data_key: bytes) -> dict[str, Any] | None:
        """The file's entries and those that it lacks. None if the data key must be split afresh."""
        if (len(metadata.groups), metadata.threshold) != (len(rule.groups), rule.threshold):
            return None
        pairs = _successors(metadata, rule) or {}
        groups = []
        for new, wanted in enumerate(rule.groups):
            kept = metadata.groups[pairs[new]]
            lists: dict[str, list[dict[str, Any]]] = defaultdict(list)
            for key in kept:
                lists[key.provider].append(key.fields)
            if missing := group_difference(wanted, kept)[0]:
                if not (secret := data_key if len(rule.groups) == 1 else self._share(kept)):
                    return None
                for recipient in dict.fromkeys(missing):
                    lists[recipient.provider].append(self._wrapper.wrap(recipient, secret))
            groups.append(dict(lists))
        return groups[0] if len(groups) == 1 else {"key_groups": groups, "shamir_threshold": rule.threshold}

    def _share(self, group: Sequence[WrappedKey]) -> bytes | None:
        for key in group:
            with suppress(KeyMissError):
                return self._keyring.unwrap(key).secret
        return None

    def _opens(self, block: dict[str, Any], data_key: bytes) -> bool:
        metadata = parse_metadata(block)
        try:
            opened, _ = self._keyring.data_key(metadata.groups, metadata.threshold)
        except NoKeyError:
            return False
        if opened != data_key:
            raise IntegrityError("a key that was just wrapped does not give the data key back")
        return True


def _together(data: bytes, parts: Sequence[Rekeyed]) -> Rekeyed:
    former = tuple(metadata for each in parts for metadata in each.former)
    return Rekeyed(
        data, any(each.has_new_data_key for each in parts), any(each.locks_out for each in parts), former
    )


def _recipients(metadata: Metadata, rule: CreationRule) -> list[list[Recipient]]:
    """A KMS key that stays keeps its context and profile, which flags may have added to the rule's."""
    stored = [key for group in metadata.groups for key in group if key.provider == "kms"]
    return [
        [next(map(Recipient.of, filter(each.matches, stored)), each) for each in dict.fromkeys(group)]
        for group in rule.groups
    ]


def _without_keys(file: SopsFile) -> dict[str, Any]:
    providers = (key.provider for group in file.metadata.groups for key in group)
    dropped = {"key_groups", "shamir_threshold", *KEY_NAME_FIELDS, *providers}
    return {name: value for name, value in file.block.items() if name not in dropped}
