"""The private copy of the tree in which generator commands run."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keyhaul.errors import InputError, KeyhaulError, NoKeyError
from keyhaul.masking.decoys import decoy_file
from keyhaul.programs.process import Environment
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.secrets import git_crypt
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyfiles import KeyKind
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.source.snapshot import Kind, join

OTHER_CIPHERTEXT = (".gpg", ".pgp", ".age", ".secret")
_UNREADABLE = b"# encrypted\n"


class Workspace:
    """git-secret and git-crypt files are revealed in it. SOPS files are not, so `sops -d` still works."""

    def __init__(self, files: Files, root: Path) -> None:
        self.tree = root / "tree"
        self.has_secrets = False
        self.encrypted: dict[str, bytes] = {}
        """The files that were or still are encrypted, with the bytes that they have here."""
        self._files = files
        self._root = root
        for name in ("tree", "tmp"):
            (root / name).mkdir()
        self._copy()
        self.environment = self._environment()

    def _copy(self) -> None:
        files, folders = self._files, [""]
        while folders:
            folder = folders.pop()
            (self.tree / folder).mkdir(exist_ok=True)
            for name, kind in {**files.snapshot.listing(folder), **files.listing(folder)}.items():
                path = join(folder, name)
                if kind is Kind.FOLDER:
                    folders.append(path)
                elif kind is Kind.FILE:
                    write_file(self.tree / path, self._content(path), 0o700)
                elif kind is Kind.SYMLINK:
                    with suppress(InputError):  # one that leads outside is left out
                        (self.tree / path).symlink_to(
                            posixpath.relpath(self.tree / files.resolve(path), self.tree / folder)
                        )

    def _content(self, path: str) -> bytes:
        files = self._files
        if files.stored_path(path) != path:
            return self._revealed(path)  # as under fluxd, one that cannot be revealed is an error
        data = files.snapshot.content(path)
        if data.startswith(git_crypt.MAGIC) or files.revealed_by(path):
            with suppress(NoKeyError):  # a repository can have several git-crypt keys
                return self._revealed(path)
        elif b"lastmodified" in data:
            with suppress(KeyhaulError):
                if files.peek(path).sops:
                    self.encrypted[path] = data
        self.has_secrets |= path in self.encrypted or path.endswith(OTHER_CIPHERTEXT)
        return data

    def _revealed(self, path: str) -> bytes:
        stored = self._files.peek(path)
        if stored.sops is None:
            self._files.read(path)  # so that the pass knows its secrets
        self.encrypted[path], self.has_secrets = stored.data, True
        return stored.data

    def _environment(self) -> Environment:
        """Lets a command's own sops find the keys given with --keys."""
        env = {"TMPDIR": str(self._root / "tmp")}
        keys = self._files.opener.keyring.files
        if age := [file.data.decode("utf-8-sig", "replace") for file in keys if file.kind is KeyKind.AGE]:
            env["SOPS_AGE_KEY"] = "\n".join([os.environ.get("SOPS_AGE_KEY", ""), *age])
        if pgp := [file.data for file in keys if file.kind is KeyKind.PGP]:
            from keyhaul.secrets.keys.pgp.gpg import Gpg

            (home := self._root / "gnupg").mkdir(0o700)  # its agent ends when the folder goes
            with suppress(KeyMissError):  # without gpg, a command that needs it says so itself
                Gpg(home, "--keys").call("--import", stdin=b"\n".join(pgp))
            env["GNUPGHOME"] = str(home)
        return env


class DecoyWorkspace(Workspace):
    """Every encrypted file in it holds decoys, so it does not matter how a command decrypts one."""

    def __init__(self, files: Files, root: Path) -> None:
        from keyhaul.dialects.fluxv1.resealing import Resealer

        self._resealer = Resealer()
        super().__init__(files, root)

    def _content(self, path: str) -> bytes:
        data = super()._content(path)
        if path not in self.encrypted:
            return _UNREADABLE if path.endswith(OTHER_CIPHERTEXT) else data
        stored, self.encrypted[path] = self._files.peek(path), _UNREADABLE
        with suppress(KeyhaulError):
            if stored.sops is None:
                self.encrypted[path] = decoy_file(self._files.read(path), is_env=path.endswith(".env")).data
            elif not stored.decryptions:  # otherwise what sops left in clear is secret too
                self.encrypted[path] = self._resealer.resealed(stored.sops)
        return self.encrypted[path]

    def _environment(self) -> Environment:
        (empty := self._root / "empty").mkdir(0o700)
        env: dict[str, str | None] = {name: None for name in os.environ if name.startswith("SOPS_")}
        env |= dict.fromkeys(("GNUPGHOME", "XDG_CONFIG_HOME"), str(empty))
        return env | {"TMPDIR": str(self._root / "tmp"), "SOPS_AGE_KEY": self._resealer.age_key}


@contextmanager
def workspace(files: Files, kind: type[Workspace] = Workspace) -> Iterator[Workspace]:
    with private_folder() as root:
        yield kind(files, root)
