"""The private copy of a repository in which a plugin runs, with none of keyhaul's keys or credentials."""

import os
from contextlib import suppress
from pathlib import Path

from keyhaul.build.documents import stays_encrypted
from keyhaul.dialects.fluxv1.resealing import Resealer
from keyhaul.dialects.fluxv1.workspace import DecoyWorkspace, Workspace
from keyhaul.errors import KeyhaulError
from keyhaul.programs.process import Environment
from keyhaul.secrets.files import Files

_KEPT = ("PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


class PluginWorkspace(Workspace):
    """The SOPS files below the source's folder are encrypted anew, to a key that lasts for this run."""

    def __init__(self, folder: str, files: Files, root: Path) -> None:
        self.prefix, self.resealer = folder and f"{folder}/", Resealer()
        super().__init__(files, root)

    def _content(self, path: str) -> bytes:
        data = super()._content(path)
        if path in self.encrypted and path.startswith(self.prefix):
            with suppress(KeyhaulError):  # a command that needs it says so
                stored = self._files.peek(path)
                if stored.sops and not stays_encrypted(stored):
                    documents = self._files.read(path).sops_trees
                    data = self.encrypted[path] = self.resealer.resealed(stored.sops, documents)
        return data

    def _environment(self) -> Environment:
        return _bare_environment(self._root, self.resealer)


class DecoyPluginWorkspace(DecoyWorkspace):
    def _environment(self) -> Environment:
        return _bare_environment(self._root, self._resealer)


def _bare_environment(root: Path, resealer: Resealer) -> Environment:
    (home := root / "home").mkdir(0o700)
    dropped = {
        name: None
        for name, value in os.environ.items()
        if name not in _KEPT and (name.lower() not in _PROXIES or "@" in value)
    }
    return {**dropped, "HOME": str(home), "TMPDIR": str(root / "tmp"), "SOPS_AGE_KEY": resealer.age_key}
