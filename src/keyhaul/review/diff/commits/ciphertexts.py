"""What can be told of encrypted files with no key."""

import base64
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

from keyhaul.build.committed import Committed
from keyhaul.build.rendered import Rendered
from keyhaul.errors import InputError, KeyPath, NoKeyError, format_key_path
from keyhaul.problems import storable
from keyhaul.review.diff.result import Change, CiphertextChange
from keyhaul.review.rendering import ReviewOpener
from keyhaul.secrets.file import Decryption, File
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import GitCryptKeys, Opener, Stored
from keyhaul.secrets.sops.container import Format, parse_sops
from keyhaul.secrets.sops.decrypt import context_of
from keyhaul.secrets.sops.dotenv import parse_dotenv
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.secrets.sops.ini import parse_ini
from keyhaul.secrets.stand_in import opaque_content
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.objects import leaves, load_yaml, to_object

_ENVELOPE = re.compile(r"ENC\[AES256_GCM,data:([A-Za-z0-9+/=]+),iv:[^,]+,tag:[^,]+,type:(\w+)\]")
_NO_KEY = ""
_NONE = Decryption("none", ())
_NAMING = (("kind",), ("metadata", "name"))

_Mark = tuple[str, str | None]
"""A key path, with its value if that counts."""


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
class SteadyOpener(ReviewOpener):
    """Its stand-ins stay the same when the ciphertext changes, and so does all that is made from them."""

    blind_to: frozenset[str] = frozenset()
    """Files that do not open in the other commit. A real value cannot be compared with a stand-in."""
    hidden: frozenset[str] = frozenset()
    """Clear files that the other commit has encrypted. Their values are still treated as secrets."""

    def peel(
        self, path: str, data: bytes, *, is_pgp: bool, repository_keys: GitCryptKeys | None = None
    ) -> Stored:
        if path in self.blind_to:
            stored = _keyless().peel(path, data, is_pgp=is_pgp)
        else:
            stored = super().peel(path, data, is_pgp=is_pgp, repository_keys=repository_keys)
        if path in self.hidden and _is_clear(stored):
            return replace(stored, decryptions=(_NONE,))
        return _opaque(stored, data) if stored.unopened else stored

    def revealed(self, stored: Stored, scheme: str) -> Stored:
        stored = super().revealed(stored, scheme)
        return _opaque(stored, stored.data) if stored.path in self.blind_to - self.hidden else stored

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


def _opaque(stored: Stored, data: bytes) -> Stored:
    whole = frozenset({(_NO_KEY, hashlib.sha256(data).hexdigest())})
    return replace(stored, data=opaque_content(b""), sops=None, unopened=UnopenedError.of(whole))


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


def now_in_clear(before: Rendered, after: Rendered) -> set[str]:
    """The files that are encrypted in the one commit, and not in the next."""
    old, new = ({each.path: each for each in side.context.synced.looked_at()} for side in (before, after))
    kept = {each.data for each in new.values()}
    left = (each for path, each in old.items() if path not in new and each.data not in kept)
    gone = list(filter(None, map(_marks_of_encrypted, left)))
    moved = {each.data for path, each in old.items() if path not in new and each.decryptions}

    def was_encrypted(stored: Stored) -> bool:
        if stored.path in old:
            return not _is_clear(old[stored.path])
        return stored.data in moved or (
            bool(gone) and any(map(_marks_of_clear(stored.data).issuperset, gone))
        )

    bare = {
        path
        for path, each in new.items()
        if _is_clear(each) and each.data.strip() and MARKER.encode() not in each.data and was_encrypted(each)
    }
    # An unlocked git-crypt clone has its files in clear on disk, and Git encrypts them.
    return set(filterfalse(Committed(after.context.synced.snapshot).is_unlocked_git_crypt, bare))


def _marks_of_encrypted(stored: Stored) -> set[_Mark]:
    """What a SOPS file is known by under another name: its encrypted keys, and the names of its objects."""
    marks: set[_Mark] = set()
    with suppress(InputError):
        marks |= {(context_of(path), None) for _, path, _ in _envelopes(stored)}
        for document in stored.sops.documents if marks and stored.sops else ():
            names = ((path, str(value)) for path, value in leaves(to_object(document)) if path in _NAMING)
            marks |= {(context_of(path), name) for path, name in names if not name.startswith(MARKER)}
    return marks


def _marks_of_clear(data: bytes) -> set[_Mark]:
    """Nothing says which format it has, so each is tried."""
    documents: list[Any] = []
    with suppress(InputError):
        documents += load_yaml(data)
    for parse in (parse_dotenv, parse_ini):
        with suppress(InputError):
            documents.append(to_object(parse(data.decode(errors="replace"))))
    found = [leaf for document in documents for leaf in leaves(document)]
    return {(context_of(path), name) for path, value in found for name in (None, str(value))}


def _is_clear(stored: Stored) -> bool:
    """No key was needed to read it, though it may be masked."""
    return not (stored.sops or stored.unopened or any(layer.keys for layer in stored.decryptions))


def ciphertext_changes(before: Rendered, after: Rendered) -> list[CiphertextChange]:
    """A new list of recipients leaves the values' ciphertext alone, and so does a move."""
    old, new = _unopened(before), _unopened(after)
    gone, come = (
        {one[path] for path in one.keys() - other.keys()} for one, other in ((old, new), (new, old))
    )
    bare = now_in_clear(before, after)
    changes = [CiphertextChange(file=storable(path), change="unencrypted") for path in sorted(bare)]
    changes += _keys_now_in_clear(before, after)
    for path in sorted((old.keys() | new.keys()) - bare):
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


def _keys_now_in_clear(before: Rendered, after: Rendered) -> Iterator[CiphertextChange]:
    """Of files that are still encrypted, under a narrower rule."""
    old = {each.path: each for each in before.context.synced.looked_at() if each.sops}
    for stored in sorted(after.context.synced.looked_at(), key=lambda each: each.path):
        if stored.sops and (was := old.get(stored.path)) and was.data != stored.data:
            encrypted = {context_of(path) for _, path, _ in _envelopes(was)}
            had, has = (Counter(map(context_of, _clear_paths(each))) for each in (was, stored))
            bare = encrypted & (has - had).keys()
            if keys := sorted(
                {format_key_path(each) for each in _clear_paths(stored) if context_of(each) in bare}
            ):
                yield CiphertextChange(
                    file=storable(stored.path), change="unencrypted", keys=tuple(map(storable, keys))
                )


def _clear_paths(stored: Stored) -> Iterator[KeyPath]:
    for document in map(to_object, stored.sops.documents if stored.sops else ()):
        for path, value in leaves(document):
            if value not in (None, "") and not str(value).startswith(MARKER):
                yield path


def _unopened(rendered: Rendered) -> dict[str, frozenset[tuple[str, str]]]:
    found: dict[str, frozenset[tuple[str, str]]] = defaultdict(frozenset)
    for file in rendered.stood_in:
        if isinstance(file.unopened, UnopenedError):
            found[file.path] |= file.unopened.values
    return dict(found)


def _stored(files: Files, path: str) -> bytes | None:
    stored_path = files.stored_path(path) if files.kind(path) is Kind.FILE else None
    return files.sealed(stored_path) if stored_path else None
