"""The real sops as the reference, and keyhaul's decryption in process to compare with it."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from keyhaul.errors import KeyhaulError
from keyhaul.secrets.file import File
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener

CANARY = "canary-7f3a9c1e"
PLAIN = f"password: {CANARY}\n".encode()


class RefusedError(Exception):
    """sops exited with an error."""


@dataclass(frozen=True)
class Sops:
    folder: Path
    program: str | Path = "sops"

    def encrypt(self, content: bytes = PLAIN, name="file.yaml", *options, env=None, **rule) -> bytes:
        """`rule` is a creation rule of .sops.yaml, where some settings have no flag."""
        (self.folder / ".sops.yaml").write_text(json.dumps({"creation_rules": [rule]}))
        return self._run("encrypt", content, name, options, env)

    def decrypt(self, content: bytes, name: str, key: Path, *options) -> bytes:
        return self._run("decrypt", content, name, options, {"SOPS_AGE_KEY_FILE": str(key)})

    def _run(self, action, content, name, options, env) -> bytes:
        (self.folder / name).write_bytes(content)
        finished = subprocess.run(
            [self.program, action, *options, name],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
        (self.folder / name).unlink()
        if finished.returncode != 0:
            raise RefusedError(finished.stderr.decode(errors="replace"))
        return finished.stdout


def open_with(keyring: Keyring, data: bytes, name="file.yaml", *, ignore_mac=False) -> File:
    opener = Opener(keyring, ignore_mac)
    return opener.open(opener.peel(name, data, is_pgp=False))


def decrypt(data: bytes, *keys: Path, name="file.yaml", ask=None, ignore_mac=False) -> File:
    with Keyring(keys, ask) as keyring:
        return open_with(keyring, data, name, ignore_mac=ignore_mac)


def told(error: KeyhaulError) -> str:
    """All that the user is shown, which must never hold the plaintext."""
    text = "\n".join([str(error), *error.details, error.hint or ""])
    assert CANARY not in text
    return text


def failure(kind: type[KeyhaulError], function, *arguments, **options) -> str:
    """The text of the error that a call must raise."""
    with pytest.raises(kind) as caught:
        function(*arguments, **options)
    return told(caught.value)
