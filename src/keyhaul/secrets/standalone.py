"""One encrypted file that the user names, outside any render."""

from collections.abc import Iterator
from pathlib import Path

from keyhaul import limits
from keyhaul.errors import InputError, IntegrityError
from keyhaul.limits import check_size
from keyhaul.secrets import git_crypt
from keyhaul.secrets.file import File
from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.secrets.keys.provider import KeyUse
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.yamlio.tree import decode

STDIN = Path("-")


def _name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_named(path: Path) -> bytes:
    try:
        # Opening /dev/stdin would fail where standard input is a socket.
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as stream:
            data = stream.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=_name_of(path)) from None
    check_size(_name_of(path), len(data))
    return data


def decrypt_file(path: Path, opener: Opener) -> bytes:
    return open_file(path, opener).data


def open_file(path: Path, opener: Opener) -> File:
    """One that is not encrypted is an error."""
    name, data = _name_of(path), read_named(path)
    stored = opener.peel(
        name, data, is_pgp=is_pgp_message(data), repository_keys=lambda: _keys_above(path, opener)
    )
    file = opener.open(stored)
    if file.decryptions:
        return file
    if MARKER.encode() in data:
        raise IntegrityError(
            "the file holds encrypted values but no sops metadata",
            file=name,
            hint="it looks cut short; restore it from Git",
        )
    try:
        decode(data)
    except InputError as error:
        raise error.at(name) from None
    raise InputError("the file is not encrypted with SOPS, git-secret or git-crypt", file=name)


def _keys_above(path: Path, opener: Opener) -> Iterator[tuple[git_crypt.GitCryptKey, KeyUse]]:
    from keyhaul.secrets.files import Files
    from keyhaul.source.folder import FolderSnapshot

    for folder in path.resolve().parents:
        if (folder / git_crypt.KEYS_FOLDER).is_dir():
            yield from Files(FolderSnapshot(folder), opener).git_crypt_keys()
            return
