"""SOPS files that were damaged or edited by hand."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from keyhaul.build.committed import Committed
from keyhaul.errors import IntegrityError, KeyhaulError, format_key_path
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.lines import Lines, line_at
from keyhaul.secrets.sops.container import ClearDocumentError, SopsFile, parse_sops
from keyhaul.secrets.sops.decrypt import MacError, decrypt_documents
from keyhaul.secrets.sops.envelope import MARKER, to_bytes
from keyhaul.secrets.sops.selection import Leaf, leaves_of
from keyhaul.source.snapshot import Snapshot

_ENVELOPE = re.compile(r"ENC\[AES256_GCM,data:[\w+/=]+,iv:[\w+/=]+,tag:[\w+/=]+,type:\w+\]\s*")
_MAC = re.compile(rb"""mac["']? ?[:=] ?["']?(ENC\[[^][\n]*+\])""")
_MEND = "restore it from Git and use `keyhaul edit`, or keep the change with `keyhaul edit --sops-ignore-mac`"


class Earlier:
    """The SOPS files of the base. A MAC names a file, wherever it has been moved or copied to."""

    def __init__(self, base: Snapshot) -> None:
        self._files = Committed(base)

    def versions(self, path: str, data: bytes, mac: str) -> Iterator[SopsFile]:
        before, wanted = self._files.content(path), to_bytes(mac)
        if before == data:
            return
        for name in [path] if wanted in before else self._by_mac.get(wanted, ()):
            with suppress(KeyhaulError):
                if (sops := parse_sops(self._files.content(name), name)) and sops.metadata.mac == mac:
                    yield sops

    @cached_property
    def _by_mac(self) -> dict[bytes, list[str]]:
        paths: dict[bytes, list[str]] = {}
        for path in self._files.paths:
            for mac in set(_MAC.findall(self._files.content(path))):
                paths.setdefault(mac, []).append(path)
        return paths


def damage_finding(path: str, data: bytes, error: KeyhaulError) -> Finding:
    line = error.line or (Lines(data).in_json(error.key_path) if error.key_path else _mac_line(data))
    if isinstance(error, ClearDocumentError):
        return finding(
            Code.VALUE_ADDED_BY_HAND, path, line, error.message, "take it out and add it with `keyhaul edit`"
        )
    fix = _MEND if isinstance(error, MacError) or not error.hint else error.hint
    return finding(
        Code.BAD_MAC, path, line, error.message, fix, key_path=error.key_path, details=error.details
    )


def integrity_findings(
    path: str, data: bytes, sops: SopsFile, data_key: bytes | None, earlier: Earlier | None
) -> list[Finding]:
    """Raises IntegrityError for damaged metadata."""
    metadata, leaves = sops.metadata, _leaves(sops)
    unsound = [leaf for leaf in leaves if leaf.selected and not _ENVELOPE.fullmatch(str(leaf.value))]
    if unsound:
        lines = Lines(data)
        return [_unsound(path, lines.of(leaf), leaf, metadata.rule.name) for leaf in unsound]
    if not _ENVELOPE.fullmatch(metadata.mac):
        raise IntegrityError("the sops metadata has no whole mac", hint="restore the file from Git")
    found = []
    if data_key:
        try:
            decrypt_documents(sops, data_key)
            return []
        except IntegrityError as error:
            found.append(damage_finding(path, data, error))
    versions = list(earlier.versions(path, data, metadata.mac)) if earlier else []
    edits = [_edit(path, data, _covered(version), _covered(sops)) for version in versions]
    if edits and all(edits):
        found += filter(None, edits[:1])
    return found


def _unsound(path: str, line: int, leaf: Leaf, rule: str) -> Finding:
    if str(leaf.value).startswith(MARKER):
        message = "the encrypted value is cut short or malformed"
        return finding(Code.BAD_MAC, path, line, message, "restore the file from Git", key_path=leaf.path)
    message = f"the value is in clear, but the file's {rule} says that it is encrypted"
    fix = "take it out and add it with `keyhaul edit`; if it was ever pushed, change it too"
    return finding(Code.VALUE_ADDED_BY_HAND, path, line, message, fix, key_path=leaf.path)


def _edit(path: str, data: bytes, before: list[Leaf], after: list[Leaf]) -> Finding | None:
    if _signed(before) == _signed(after):
        return None
    changes = _changes(before, after)
    first = changes[0][1]
    return finding(
        Code.EDITED_BY_HAND,
        path,
        Lines(data).of(first),
        "values changed since the base but the MAC did not, so sops will refuse the file",
        _MEND,
        key_path=first.path,
        details=tuple(f"{action}: {format_key_path(leaf.path)}" for action, leaf in changes),
    )


def _changes(before: list[Leaf], after: list[Leaf]) -> list[tuple[str, Leaf]]:
    """In the order of the file. A removed value is placed where it would now stand."""
    old, new = ([(leaf.path, to_bytes(leaf.value)) for leaf in leaves] for leaves in (before, after))
    places: dict[object, list[int]] = {}
    for at in reversed(range(len(new))):
        places.setdefault(new[at], []).append(at)
    gone, position = [], 0
    for leaf, entry in zip(before, old, strict=True):
        if places.get(entry):
            position = places[entry].pop() + 1
        else:
            gone.append((position, leaf))
    unpaired, changes = Counter(leaf.path for _, leaf in gone), []
    for at in sorted(at for left in places.values() for at in left):
        changes.append((at, "changed" if unpaired[after[at].path] > 0 else "added", after[at]))
        unpaired[after[at].path] -= 1
    for at, leaf in gone:
        if unpaired[leaf.path] > 0:
            unpaired[leaf.path] -= 1
            near = after[min(at, len(after) - 1)].line if after else 1
            changes.append((at, "removed", leaf._replace(line=near)))
    if not changes:  # the MAC also covers their order
        return [("moved", leaf) for leaf, was, now in zip(after, old, new, strict=True) if was != now]
    return [(action, leaf) for _, action, leaf in sorted(changes, key=lambda each: each[0])]


def _signed(leaves: list[Leaf]) -> tuple[bytes, list[list[str]]]:
    """The MAC covers the values but not their keys. Only an encrypted value is tied to its keys."""
    contexts = [[key for key in leaf.path if isinstance(key, str)] for leaf in leaves if leaf.selected]
    return b"".join(to_bytes(leaf.value) for leaf in leaves), contexts


def _leaves(sops: SopsFile) -> list[Leaf]:
    return [leaf for document in sops.documents for leaf in leaves_of(document, sops.metadata.rule)]


def _covered(sops: SopsFile) -> list[Leaf]:
    return [leaf for leaf in _leaves(sops) if leaf.selected or not sops.metadata.mac_only_encrypted]


def _mac_line(data: bytes) -> int:
    return line_at(data, mac.start()) if (mac := _MAC.search(data)) else 1
