"""The private copy of the tree in which generator commands run."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keyhaul.errors import InputError, KeyhaulError, NoKeyError
from keyhaul.programs.process import Environment
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.render.tracing import Trace
from keyhaul.secrets import git_crypt
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyfiles import KeyKind
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.source.snapshot import Kind, join

_SHIM = Path(__file__).parent / "shim"


class Workspace:
    """git-secret and git-crypt files are revealed in it. SOPS files are not, so `sops -d` still works."""

    def __init__(self, files: Files, root: Path) -> None:
        self.tree = root / "tree"
        self.trace = Trace()
        self.encrypted: dict[str, bytes] = {}
        """The files that were or still are encrypted, with the bytes that they have here."""
        self._files = files
        self._root = root
        for name in ("tree", "tmp", "sops-calls"):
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
        if data.startswith(git_crypt.MAGIC):
            with suppress(NoKeyError):  # a repository can have several git-crypt keys
                return self._revealed(path)
        elif b"lastmodified" in data:
            with suppress(KeyhaulError):
                if files.peek(path).sops:
                    self.encrypted[path] = data
        return data

    def _revealed(self, path: str) -> bytes:
        stored = self._files.peek(path)
        if stored.sops is None:
            self.trace.add(self._files.read(path))
        self.encrypted[path] = stored.data
        return stored.data

    def _environment(self) -> Environment:
        """Lets a command's own sops find the keys given with --keys."""
        path = os.environ.get("PATH", os.defpath)
        env = {"TMPDIR": str(self._root / "tmp"), "PATH": f"{_SHIM}{os.pathsep}{path}"}
        env |= {"KEYHAUL_SOPS_PATH": path, "KEYHAUL_SOPS_CALLS": str(self._root / "sops-calls")}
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

    def learn_what_sops_opened(self) -> bool:
        """False if it decrypted something that we cannot name, such as its standard input."""
        all_known = True
        for note in (self._root / "sops-calls").iterdir():
            folder, *arguments = os.fsdecode(note.read_bytes()).split("\0")[:-1] or [""]
            named = {posixpath.relpath(Path(folder, word or ".").resolve(), self.tree) for word in arguments}
            opened = named & self.encrypted.keys()
            try:
                for path in opened:
                    self.trace.add(self._files.read(path))
            except KeyhaulError:
                all_known = False
            all_known = all_known and bool(opened or {"--version", "-v"} & set(arguments))
        return all_known


@contextmanager
def workspace(files: Files) -> Iterator[Workspace]:
    with private_folder() as root:
        yield Workspace(files, root)
