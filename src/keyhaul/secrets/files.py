"""A Snapshot that decrypts as it is read. Every renderer reads through it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from keyhaul import activity
from keyhaul.activity import doing
from keyhaul.errors import InputError, NoKeyError, located
from keyhaul.memo import NoMemo
from keyhaul.once import Once
from keyhaul.programs.cpus import cpu_limit
from keyhaul.redact import Redactor
from keyhaul.secrets import git_crypt
from keyhaul.secrets.file import File
from keyhaul.secrets.git_crypt import GitCryptKey
from keyhaul.secrets.git_secret import HiddenFiles
from keyhaul.secrets.keys.provider import KeyUse, WrappedKey
from keyhaul.secrets.opener import Opener, Stored
from keyhaul.secrets.unlocked import Unlocked
from keyhaul.source.snapshot import Kind, Snapshot, join
from keyhaul.yamlio.allowance import Allowance

FILES_AT_ONCE = 32
FILES_WORTH_A_PROCESS = 250


class Files:
    """Paths are those that `resolve` gives. A git-secret file is listed under its clear name."""

    def __init__(self, snapshot: Snapshot, opener: Opener, redactor: Redactor | None = None) -> None:
        self.snapshot = snapshot
        self.redactor = redactor or Redactor()
        self.resolve = snapshot.resolve
        self.opener = opener
        self.allowance = Allowance()
        self._hidden: Once[str, dict[str, str | None]] = Once()
        self._stored: Once[str, Stored] = Once()
        self._opened: Once[str, File] = Once()
        self._wrapped_keys: Once[str, list[tuple[GitCryptKey, KeyUse]]] = Once()
        self._unlocked = Unlocked(snapshot)
        activity.ask_for_clear_text(self)

    def listing(self, folder: str) -> Mapping[str, Kind]:
        if not (hidden := self.hidden_in(folder)):
            return self.snapshot.listing(folder)
        concealed = set(hidden.values())
        visible = {
            name: kind for name, kind in self.snapshot.listing(folder).items() if name not in concealed
        }
        return visible | dict.fromkeys(hidden, Kind.FILE)

    def kind(self, path: str) -> Kind | None:
        folder, _, name = path.rpartition("/")
        if path and self.snapshot.kind(folder) is Kind.FOLDER and name in self.hidden_in(folder):
            return Kind.FILE
        return self.snapshot.kind(path)

    def stored_path(self, path: str) -> str | None:
        """Differs from `path` for a git-secret file, and is None if its hidden form is missing."""
        folder, _, name = path.rpartition("/")
        stored = self.hidden_in(folder).get(name, name)
        return stored and join(folder, stored)

    def peek(self, path: str) -> Stored:
        """Shows a SOPS file's keys without decrypting it, so a file for another tool needs no key."""
        return self._stored.get(path, lambda: self._load(path))

    def read(self, path: str) -> File:
        return self._opened.get(path, lambda: self._open(path))

    def if_read(self, path: str) -> File | None:
        """It decrypts nothing."""
        return self._opened.if_done(path)

    def revealed_by(self, path: str) -> str | None:
        """The tool that is to encrypt this file, if the snapshot has it in clear."""
        if self.stored_path(path) != path:
            return None
        if self.git_crypt_key_name(path) and not self.snapshot.content(path).startswith(git_crypt.MAGIC):
            return "git-crypt"
        return "git-secret" if path in self.listed_secrets else None

    def git_crypt_key_name(self, path: str) -> str | None:
        return self._unlocked.key_name(path)

    def sealed(self, path: str) -> bytes:
        """A file's bytes as Git would store them, for a caller that takes them for public."""
        data = self.snapshot.content(path)
        return self._unlocked.sealed(path, data) if self.revealed_by(path) else data

    def clear_texts(self) -> Iterator[bytes]:
        """What anyone who can clone the repository can read, of the files that were looked at."""
        return (stored.data for stored in self.looked_at() if not stored.decryptions)

    def prefetch(self, paths: Iterable[str], is_wanted: Callable[[str], bool] = lambda _: True) -> None:
        """Opens, side by side, the files whose keys may take a while. `read` reports any error.

        The age keys of many files are opened on another core, while this one parses.
        """
        paths = list(dict.fromkeys(paths))
        may_be_remembered = not isinstance(self.opener.memo, NoMemo)
        if len(paths) >= FILES_WORTH_A_PROCESS and not may_be_remembered and cpu_limit() > 1:
            self.opener.keyring.unwrap_ahead(self._age_keys(paths, is_wanted))
        slow = [path for path in paths if self._may_be_slow(path) and is_wanted(path)]
        if len(slow) < 2:
            return
        from keyhaul.programs.threads import for_each

        with doing("decrypting", len(slow)) as progress:

            def fetch(path: str) -> None:
                with suppress(Exception):
                    self.read(path)
                progress.done += 1

            for_each(slow, fetch, FILES_AT_ONCE)

    def _may_be_slow(self, path: str) -> bool:
        """age alone is so quick that threads would only cost time."""
        keys = self._keys_of(path)
        return keys is None or any(key.provider != "age" for key in keys)

    def _age_keys(self, paths: list[str], is_wanted: Callable[[str], bool]) -> Iterator[WrappedKey]:
        for path in paths:
            keys = [key for key in self._keys_of(path) or () if key.provider == "age"]
            if keys and is_wanted(path):
                yield from keys

    def _keys_of(self, path: str) -> list[WrappedKey] | None:
        """None for a git-secret file, which shows its SOPS keys only once it is opened."""
        try:
            if self.stored_path(path) != path:
                return None
            sops = self.peek(path).sops
            return [key for group in sops.metadata.groups for key in group] if sops else []
        except Exception:  # `read` raises it again
            return []

    def decrypted(self) -> list[File]:
        return sorted(
            (file for file in self._opened.results() if file.decryptions), key=lambda file: file.path
        )

    def looked_at(self) -> list[Stored]:
        return self._stored.results()

    @cached_property
    def _git_secret(self) -> HiddenFiles:
        return HiddenFiles(self.snapshot)

    @property
    def listed_secrets(self) -> Mapping[str, int]:
        """The paths in git-secret's mapping file."""
        return self._git_secret.lines

    def hidden_in(self, folder: str) -> dict[str, str | None]:
        """The names of git-secret's files, by their clear names."""
        return self._hidden.get(folder, lambda: self._git_secret.in_folder(folder))

    def _load(self, path: str) -> Stored:
        if self.kind(path) is not Kind.FILE:
            raise InputError("there is no such file", file=path)
        stored_path = self.stored_path(path)
        if stored_path is None:
            raise InputError(
                "git-secret lists this file, but its hidden form is not in the repository",
                file=path,
                hint="run `git secret hide` and commit the result, or `git secret remove` the file",
            )
        folder, _, name = stored_path.rpartition("/")
        is_pgp = name in self.hidden_in(folder).values()
        data = self.snapshot.content(stored_path)
        with self.allowance.counting() as parsed:
            stored = self.opener.peel(path, data, is_pgp=is_pgp, repository_keys=self.git_crypt_keys)
        if stored.sops:
            with located(path):
                self.allowance.spend(max(0, stored.sops.values - parsed.values))
        scheme = self.revealed_by(path)
        return self.opener.revealed(stored, scheme) if scheme else stored

    def _open(self, path: str) -> File:
        file = self.opener.open(self.peek(path))
        if file.decryptions:
            self.redactor.learn(file.secret_values)
        return file

    def git_crypt_keys(self) -> Iterator[tuple[GitCryptKey, KeyUse]]:
        """Those of an unlocked clone, then the copies of `git-crypt add-gpg-user` that our keys open."""
        if self.opener.keyring.tries_keys and (repository := self.snapshot.repository):
            for file, keys in self._unlocked.keys(repository.clone).items():
                yield from ((key, KeyUse("git-crypt", "symmetric key", str(file))) for key in keys)
        paths = [git_crypt.KEYS_FOLDER]
        for _ in ("key name", "version", "user"):
            folders = [path for path in paths if self.snapshot.kind(path) is Kind.FOLDER]
            paths = [
                join(folder, name) for folder in folders for name in sorted(self.snapshot.listing(folder))
            ]
        for path in paths:
            if self.snapshot.kind(path) is Kind.FILE and path.endswith(".gpg"):
                yield from self._unwrapped_keys(path)

    def _unwrapped_keys(self, path: str) -> list[tuple[GitCryptKey, KeyUse]]:
        def unwrap() -> list[tuple[GitCryptKey, KeyUse]]:
            with suppress(NoKeyError), located(path):
                key_file, use = self.opener.keyring.open_pgp_message(self.snapshot.content(path))
                return [(key, use) for key in git_crypt.parse_keys(key_file)]
            return []

        return self._wrapped_keys.get(path, unwrap)
