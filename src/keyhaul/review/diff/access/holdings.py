"""What one commit shows of who can read each of its files."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from keyhaul.build.committed import Committed
from keyhaul.errors import KeyhaulError
from keyhaul.review.diff.access.readers import Key, Readers
from keyhaul.secrets import git_crypt
from keyhaul.secrets.files import Files
from keyhaul.secrets.git_secret import HiddenFiles
from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.secrets.opener import Opener, Stored
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.creation_rules import Configs
from keyhaul.secrets.sops.embedded import embedded_in, embedded_in_file, holds_encoded
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.source.snapshot import Snapshot
from keyhaul.yamlio.objects import leaves, to_object

GIT_SECRET, GIT_CRYPT = "git-secret", "git-crypt"
_GIT_CRYPT_USER = re.compile(rf"{re.escape(git_crypt.KEYS_FOLDER)}/([^/]+)/[^/]+/([^/]+)\.gpg")
# A value that is long enough to be a SOPS file itself.
_LONG_VALUE = re.compile(rb"ENC\[AES256_GCM,data:[\w+/]{400}")
_NAMING = (("kind",), ("metadata", "namespace"), ("metadata", "name"))


@dataclass(frozen=True)
class Holding:
    """An encrypted file, or one layer or part of it."""

    file: str
    scheme: str
    readers: Readers
    part: str | None = None
    sops: SopsFile | None = None
    is_inner: bool = False
    """It shows only to a key."""

    @cached_property
    def likeness(self) -> tuple[object, object]:
        """What it is known by after a move: its ciphertext, or else its names and keys."""
        if not self.sops:
            return None, posixpath.basename(self.file)
        found = []
        with suppress(KeyhaulError):
            found = [leaf for document in self.sops.documents for leaf in leaves(to_object(document))]
        sealed = [(path, value) for path, value in found if str(value).startswith(MARKER)]
        names = [(path, str(value)) for path, value in found if path in _NAMING and MARKER not in str(value)]
        return tuple(sealed) or None, tuple(names) or tuple(path for path, _ in sealed) or None


@dataclass
class KeyHoldings:
    found: list[Holding]
    is_whole: bool = True
    """False if there may be more inside, where no key at hand reaches."""


class Commit:
    def __init__(self, snapshot: Snapshot, opener: Opener) -> None:
        self.files = Files(snapshot, opener)
        self.configs = Configs(snapshot)
        self._committed = Committed(snapshot)
        self.content = self._committed.content

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(self._committed.paths)

    def has(self, path: str) -> bool:
        """Git also lists a file that was deleted on disk."""
        with suppress(KeyhaulError):
            return path in self.paths and self.files.snapshot.kind(path) is not None
        return False

    def may_hold(self, path: str) -> bool:
        data = self.content(path)
        return (
            MARKER.encode() in data
            or data.startswith(git_crypt.MAGIC)
            or is_pgp_message(data)
            or holds_encoded(data)
            or bool(data and self.files.git_crypt_key_name(path))
        )

    def holdings(self, path: str, *, opens: bool = True) -> KeyHoldings:
        """Raises for a file that is damaged."""
        result = KeyHoldings([])
        if not self.may_hold(path) or _GIT_CRYPT_USER.fullmatch(path):
            return result
        data, opener = self.content(path), self.files.opener
        if name := self.files.git_crypt_key_name(path):
            result.found.append(
                Holding(path, GIT_CRYPT, Readers.any_of([Key.named(GIT_CRYPT, f"key {name}")]))
            )
        if is_pgp := is_pgp_message(data):
            result.found.append(Holding(path, GIT_SECRET, Readers.any_of(self._addressed(data))))
        is_wrapped = is_pgp or bool(name) or data.startswith(git_crypt.MAGIC)
        if is_wrapped and not opens:
            return KeyHoldings(result.found, is_whole=False)
        stored = opener.peel(path, data, is_pgp=is_pgp, repository_keys=self.files.git_crypt_keys)
        result.is_whole = not stored.unopened
        if stored.sops:
            readers = Readers.of_file(stored.sops.metadata)
            result.found.append(Holding(path, "sops", readers, None, stored.sops, is_wrapped))
        self._add_embedded(result, stored, opens=opens, is_wrapped=is_wrapped)
        return result

    def _add_embedded(self, result: KeyHoldings, stored: Stored, *, opens: bool, is_wrapped: bool) -> None:
        embedded = embedded_in_file(stored.data, stored.sops)
        shown = set() if is_wrapped else {each.label for each in embedded}
        if stored.sops and _LONG_VALUE.search(stored.data):
            result.is_whole = False
            with suppress(KeyhaulError):  # a render that needs the file says what is wrong
                if opens and not (file := self.files.opener.open(stored)).unopened:
                    embedded, result.is_whole = list(embedded_in(file.sops_trees)), True
        for each in embedded:
            readers = Readers.of_file(each.sops.metadata)
            result.found.append(
                Holding(stored.path, "sops", readers, each.label, each.sops, each.label not in shown)
            )

    def _addressed(self, message: bytes) -> Iterator[Key]:
        """A message names subkeys, and git-secret's keyring says whose they are."""
        for key_id in _key_ids(message):
            owners = [user[0] for user in self._users if any(each.endswith(key_id) for each in user)]
            yield Key("pgp", key_id, (owners[0] if len(owners) == 1 else key_id).upper())

    @cached_property
    def _users(self) -> list[list[str]]:
        return HiddenFiles(self.files.snapshot).users()

    def git_secret_users(self) -> Readers:
        return Readers.any_of(Key.named("pgp", user[0].upper()) for user in self._users if user)

    def git_crypt_users(self) -> dict[str, dict[str, str]]:
        """By the name of the key, each user's fingerprint with the file that holds their copy."""
        users: dict[str, dict[str, str]] = {}
        for path in sorted(self.paths):
            if (match := _GIT_CRYPT_USER.fullmatch(path)) and self.has(path):
                users.setdefault(match[1], {})[match[2]] = path
        return users

    def addressees(self, path: str) -> Readers:
        return Readers.any_of(Key.named("pgp", each.upper()) for each in _key_ids(self.content(path)))


def _key_ids(message: bytes) -> frozenset[str]:
    from keyhaul.secrets.keys.pgp.packets import recipients_of

    try:
        return recipients_of(message)
    except KeyMissError:
        return frozenset()  # damaged, so nobody reads it
