"""Whom a file is encrypted to, against its rule and against the cluster's keys."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import structs

from keyhaul.errors import KeyhaulError
from keyhaul.problems import storable
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.lines import line_at
from keyhaul.secrets.files import Files
from keyhaul.secrets.git_secret import HiddenFiles
from keyhaul.secrets.keys.provider import KeyMissError, WrappedKey
from keyhaul.secrets.sops.alignment import differences, missing_and_extra
from keyhaul.secrets.sops.creation_rules import CreationRule
from keyhaul.secrets.sops.embedded import embedded_in_file
from keyhaul.secrets.sops.metadata import Metadata
from keyhaul.secrets.sops.recipients import Recipient

_METADATA = re.compile(rb"""^(?:["']?sops["']?:|[ \t]*"sops"\s*:|sops_\w+=|\[sops\])""", re.MULTILINE)


def wrong_recipients(
    path: str, data: bytes, metadata: Metadata, rule: CreationRule, place: str
) -> Finding | None:
    if not rule.groups or not (details := differences(metadata, rule)):
        return None
    _, extra = missing_and_extra(metadata, rule)
    fix = "run `keyhaul rekey`" + (", which also shuts out the old keys" if extra else "")
    message = f"the file's recipients differ from those of the rule at {place}"
    return finding(Code.WRONG_RECIPIENTS, path, _metadata_line(data), message, fix, details=tuple(details))


def recipient_findings(files: Files, recipients: Sequence[str], paths: Iterable[str]) -> list[Finding]:
    """Which of `paths`, as Files names them, a cluster that holds all of `recipients` could not open.

    Raises InputError for a text that names no key.
    """
    keys = [Recipient.recognise(part) for text in recipients for part in text.split(",") if part.strip()]
    found: list[Finding | None] = []
    for path in dict.fromkeys(paths) if keys else ():
        with suppress(KeyhaulError):  # a damaged file has its own finding
            stored = files.stored_path(path) or path
            data = files.snapshot.content(stored)
            if stored != path:
                found.append(_hidden_from(keys, files, stored, data))
            peeked = files.peek(path)
            if peeked.sops:
                found.append(_closed_to(keys, stored, data, peeked.sops.metadata))
            for inner in embedded_in_file(peeked.data, peeked.sops):
                if inner.is_opened and (closed := _closed_to(keys, stored, b"", inner.sops.metadata)):
                    found.append(
                        structs.replace(closed, message=f"{storable(inner.label)}: {closed.message}")
                    )
    return [each for each in found if each]


def _closed_to(keys: list[Recipient], path: str, data: bytes, metadata: Metadata) -> Finding | None:
    opened = sum(any(own.is_key_of(key) for own in keys for key in group) for group in metadata.groups)
    if opened >= metadata.threshold:
        return None
    message = "the file is not encrypted to any of the cluster's keys"
    if opened:
        message = (
            f"the cluster's keys open {opened} of the {metadata.threshold} key groups that the file needs"
        )
    details = tuple(f"encrypted to: {Recipient.of(key)}" for key in _keys(metadata))
    fix = "add the cluster's key to the file's rule in .sops.yaml, and run `keyhaul rekey`"
    return finding(Code.MISSING_RECIPIENT, path, _metadata_line(data), message, fix, details=details)


def _hidden_from(keys: list[Recipient], files: Files, path: str, data: bytes) -> Finding | None:
    """A message names subkeys, and only git-secret's keyring says whose they are."""
    from keyhaul.secrets.keys.pgp.packets import recipients_of

    try:
        addressed = recipients_of(data.removeprefix(b"\xef\xbb\xbf"))
    except KeyMissError:
        return None
    users = HiddenFiles(files.snapshot).users()
    all_known = addressed <= {fingerprint[-16:] for user in users for fingerprint in user}
    for key in (key for key in keys if key.provider == "pgp"):
        own = [each for user in users if _names(key, user) for each in user]
        may_be_addressed = (
            _names(key, addressed) or not (own or all_known) or not all(map(_is_key_id, addressed))
        )
        if may_be_addressed or not addressed.isdisjoint(each[-16:] for each in own):
            return None
    return finding(
        Code.MISSING_RECIPIENT,
        path,
        1,
        "git-secret did not hide this file for any of the cluster's keys",
        "run `git secret tell` with the cluster's OpenPGP key, then `git secret hide`",
        details=tuple(f"encrypted to: pgp {key_id.upper()}" for key_id in sorted(addressed)),
    )


def _is_key_id(text: str) -> bool:
    """A message may withhold its recipient."""
    return len(text) == 16 and text != "0" * 16


def _names(key: Recipient, fingerprints: Iterable[str]) -> bool:
    return any(key.is_key_of(WrappedKey("pgp", {"fp": each})) for each in fingerprints)


def _keys(metadata: Metadata) -> list[WrappedKey]:
    return [key for group in metadata.groups for key in group]


def _metadata_line(data: bytes) -> int:
    return line_at(data, block.start()) if (block := _METADATA.search(data)) else 1
