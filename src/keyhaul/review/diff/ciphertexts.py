"""What can be told of encrypted files with no key."""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from keyhaul.errors import KeyPath, NoKeyError, format_key_path
from keyhaul.render.tree import Rendered
from keyhaul.review.diff.result import Change, CiphertextChange
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import GitCryptKeys, Opener, Stored
from keyhaul.secrets.sops.container import Format, parse_sops
from keyhaul.secrets.stand_in import opaque_content
from keyhaul.source.snapshot import Kind
from keyhaul.sync.report import storable
from keyhaul.yamlio.objects import leaves, to_object

_ENVELOPE = re.compile(r"ENC\[AES256_GCM,data:([A-Za-z0-9+/=]+),iv:[^,]+,tag:[^,]+,type:(\w+)\]")
_NO_KEY = ""


class UnopenedError(NoKeyError):
    """Travels with a stand-in, and remembers the ciphertext that the stand-in no longer tells."""

    values: frozenset[tuple[str, str]] = frozenset()
    """Each key with its ciphertext. A file that was encrypted as one piece names no key."""

    @classmethod
    def of(cls, values: frozenset[tuple[str, str]]) -> "UnopenedError":
        error = cls("no key opens this file")
        error.values = values
        return error


@dataclass(frozen=True)
class SteadyOpener(Opener):
    """Its stand-ins stay the same when the ciphertext changes, and so does all that is made from them."""

    blind_to: frozenset[str] = frozenset()
    """Files that do not open in the other commit. A real value cannot be compared with a stand-in."""

    def peel(
        self, path: str, data: bytes, *, is_pgp: bool, repository_keys: GitCryptKeys | None = None
    ) -> Stored:
        if path in self.blind_to:
            stored = _keyless().peel(path, data, is_pgp=is_pgp)
        else:
            stored = super().peel(path, data, is_pgp=is_pgp, repository_keys=repository_keys)
        if not stored.unopened:
            return stored
        whole = frozenset({(_NO_KEY, hashlib.sha256(data).hexdigest())})
        return replace(stored, data=opaque_content(b""), unopened=UnopenedError.of(whole))

    def open(self, stored: Stored) -> File:
        if stored.unopened or not stored.sops:
            return stored.as_it_is()
        if stored.path not in self.blind_to and not (file := super().open(stored)).unopened:
            return file
        found = list(_envelopes(stored))
        steady = {text: _steady(stored.path, number, path, text) for number, path, text in found}
        data = _ENVELOPE.sub(lambda match: steady.get(match[0], match[0]), stored.data.decode("latin-1"))
        sops = parse_sops(data.encode("latin-1"), stored.path)
        file = _keyless().open(replace(stored, data=b"", sops=sops))
        has_keys = stored.sops.format is not Format.BINARY and not stored.decryptions
        is_long = len(stored.sops.documents) > 1
        values = frozenset(
            (f"document {number}: " * is_long + format_key_path(path) if has_keys else _NO_KEY, text)
            for number, path, text in found
        )
        return replace(file, unopened=UnopenedError.of(values))


def _keyless() -> Opener:
    return Opener(Keyring.empty(), stands_in=True)


def _envelopes(stored: Stored) -> Iterator[tuple[int, KeyPath, str]]:
    for number, document in enumerate(stored.sops.documents if stored.sops else (), 1):
        for path, value in leaves(to_object(document)):
            if isinstance(value, str) and (match := _ENVELOPE.match(value)) and match[2] != "comment":
                yield number, path, match[0]


def _steady(file: str, number: int, path: KeyPath, envelope: str) -> str:
    """An envelope that depends only on its place. Names must differ between objects."""
    data, kind = _ENVELOPE.findall(envelope)[0]
    place = (file, number, path) if path[-2:] == ("metadata", "name") else path
    is_guessed_by_length = path[-1:] == ("kind",) or path[-2:-1] == ("annotations",)
    filler = re.sub("[^=]", "A", data) if is_guessed_by_length else "AAAA"
    iv = base64.b64encode(hashlib.sha256(ascii(place).encode()).digest()).decode()
    return f"ENC[AES256_GCM,data:{filler},iv:{iv},tag:{'A' * 22}==,type:{kind}]"


def ciphertext_changes(before: Rendered, after: Rendered) -> list[CiphertextChange]:
    """A new list of recipients leaves the values' ciphertext alone, and so does a move."""
    old, new = _unopened(before), _unopened(after)
    gone, come = (
        {one[path] for path in one.keys() - other.keys()} for one, other in ((old, new), (new, old))
    )
    changes = []
    for path in sorted(old.keys() | new.keys()):
        was, now = old.get(path, frozenset()), new.get(path, frozenset())
        stored = [_stored(side.context.synced, path) for side in (before, after)]
        if was == now or (None not in stored and stored[0] == stored[1]):
            continue
        if (path not in new and was in come) or (path not in old and now in gone):
            continue
        change: Change = "changed"
        if (path not in old and stored[0] is None) or (path not in new and stored[1] is None):
            change = "added" if path in new else "removed"
        old_keys, new_keys = ({storable(key) for key, _ in each if key} for each in (was, now))
        changes.append(
            CiphertextChange(
                file=storable(path),
                change=change,
                keys=tuple(sorted(new_keys)),
                added_keys=tuple(sorted(new_keys - old_keys)),
                removed_keys=tuple(sorted(old_keys - new_keys)),
            )
        )
    return changes


def _unopened(rendered: Rendered) -> dict[str, frozenset[tuple[str, str]]]:
    found: dict[str, frozenset[tuple[str, str]]] = defaultdict(frozenset)
    for file in rendered.stood_in:
        if isinstance(file.unopened, UnopenedError):
            found[file.path] |= file.unopened.values
    return dict(found)


def _stored(files: Files, path: str) -> bytes | None:
    stored_path = files.stored_path(path) if files.kind(path) is Kind.FILE else None
    return files.snapshot.content(stored_path) if stored_path else None
