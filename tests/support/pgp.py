"""Throwaway OpenPGP keys, made by the real gpg."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import call


@dataclass(frozen=True)
class PgpKey:
    file: Path
    fingerprint: str


@dataclass(frozen=True)
class GnupgHome:
    path: Path

    @property
    def env(self) -> dict[str, str]:
        return {"GNUPGHOME": str(self.path)}

    def gpg(self, *arguments, stdin=b"", passphrase="") -> bytes:
        unlock = ("--pinentry-mode=loopback", f"--passphrase={passphrase}")
        return call("gpg", "--batch", "--disable-dirmngr", *unlock, *arguments, stdin=stdin, env=self.env)

    def generate(self, name: str, algorithm="cv25519", *options, expires="never", passphrase="") -> PgpKey:
        """A primary key with one encryption subkey."""
        user = f"{name}@example.invalid"
        self.gpg(*options, "--quick-generate-key", user, "ed25519", "cert", expires, passphrase=passphrase)
        fingerprint = re.findall(
            r"fpr:+(\w+)", self.gpg("--with-colons", "--list-keys", f"<{user}>").decode()
        )[0]
        key = PgpKey(self.path / f"{name}.asc", fingerprint)
        self.add_subkey(key, algorithm, *options, passphrase=passphrase)
        return key

    def adopt(self, file: Path) -> PgpKey:
        listing = self.gpg("--with-colons", "--import-options=import-show", "--import", file)
        return PgpKey(file, re.findall(r"fpr:+(\w+)", listing.decode())[0])

    def add_subkey(self, key: PgpKey, algorithm: str, *options, passphrase="") -> None:
        self.gpg(*options, "--quick-add-key", key.fingerprint, algorithm, "encr", passphrase=passphrase)
        key.file.write_bytes(
            self.gpg("--armor", "--export-secret-keys", key.fingerprint, passphrase=passphrase)
        )

    def encrypt(self, content: bytes, key: PgpKey, *options) -> bytes:
        return self.gpg(
            *options, "--trust-model=always", "--encrypt", "--recipient", key.fingerprint, stdin=content
        )


@contextmanager
def gnupg_home() -> Iterator[GnupgHome]:
    # Not under pytest's folder: the path of the agent's socket must be short.
    with tempfile.TemporaryDirectory(prefix="gnupg-") as folder:
        home = GnupgHome(Path(folder))
        # The least stretching of passphrases, for speed; and the agent remembers none.
        (home.path / "gpg-agent.conf").write_text("s2k-count 65536\nmax-cache-ttl 0\n")
        try:
            yield home
        finally:
            call("gpgconf", "--kill", "all", env=home.env)
