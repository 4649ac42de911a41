"""Reads the files named by --keys and tells their kinds apart."""

import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from keyhaul.errors import SetupError

_LARGEST_KEY_FILE = 16 * 2**20
# A bare token has no content to go by, so the credential entries of a Flux key Secret are known by name.
_CREDENTIAL_NAMES = {
    "sops.aws-kms": "kms",
    "sops.gcp-kms": "gcp_kms",
    "sops.azure-kv": "azure_kv",
    "sops.vault-token": "hc_vault",
}


class KeyKind(Enum):
    """Each with the pattern that gives it away. The first that matches counts."""

    GIT_CRYPT = rb"\A\0GITCRYPTKEY"
    AGE = rb"AGE-(?:SECRET-KEY|PLUGIN)-"
    LOCKED_AGE = rb"\Aage-encryption\.org/|-----BEGIN AGE ENCRYPTED FILE"
    SSH = rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*-----BEGIN (?:OPENSSH |RSA )?PRIVATE KEY"
    PGP = rb"-----BEGIN PGP PRIVATE KEY|\A[\x94-\x96\xc5]"
    PUBLIC_PGP = rb"-----BEGIN PGP PUBLIC KEY|\A[\x98-\x9a\xc6]"


class KeyFile(NamedTuple):
    origin: str
    data: bytes

    def __repr__(self) -> str:
        return f"<the keys in {self.origin}>"

    @property
    def credential_for(self) -> str | None:
        return _CREDENTIAL_NAMES.get(self.origin.rpartition("/")[2])

    @property
    def kind(self) -> KeyKind | None:
        if self.credential_for:
            return None
        return next((kind for kind in KeyKind if re.search(kind.value, self.data)), None)


def read_key_files(paths: Iterable[Path]) -> list[KeyFile]:
    """A folder may hold other files too, as a mounted Secret does. A file named outright must be a key."""
    files = []
    for path in paths:
        refuse_key_as_path(path)
        try:
            if path.is_dir():
                files += [read_key_file(child) for child in sorted(path.iterdir()) if child.is_file()]
                continue
            file = read_key_file(path)
        except OSError as error:
            raise SetupError(f"cannot read the key: {error.strerror}", file=str(error.filename)) from None
        if file.kind is None and not file.credential_for:
            raise SetupError(
                "this is not an age, SSH, OpenPGP or git-crypt private key",
                file=str(path),
                hint="--keys takes the private key, saved as UTF-8, not the public one; "
                f"a key service's credential is named {', '.join(_CREDENTIAL_NAMES)}",
            )
        files.append(file)
    return files


def refuse_key_as_path(path: Path) -> None:
    """Any other error would quote it."""
    if re.search("AGE-(?:SECRET-KEY|PLUGIN)-[-A-Z0-9]{20}|PRIVATE KEY( BLOCK)?-----", str(path)):
        raise SetupError("--keys takes the name of a file, and was given the key itself")


def read_key_file(path: Path) -> KeyFile:
    with path.open("rb") as stream:
        return KeyFile(str(path), stream.read(_LARGEST_KEY_FILE))
