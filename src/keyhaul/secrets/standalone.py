"""One encrypted file that the user names, outside any render."""

import os
from collections.abc import Iterator
from pathlib import Path

from keyhaul import limits
from keyhaul.errors import InputError, IntegrityError
from keyhaul.secrets import git_crypt
from keyhaul.secrets.git_secret import is_pgp_message
from keyhaul.secrets.keys.provider import KeyUse
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.source.snapshot import check_size
from keyhaul.yamlio.tree import decode

STDIN = Path("-")


def decrypt_file(path: Path, opener: Opener) -> bytes:
    # Opening /dev/stdin would fail where standard input is a socket.
    name, source = ("standard input", 0) if path == STDIN else (str(path), path)
    try:
        with open(source, "rb", closefd=path != STDIN) as stream:
            data = stream.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=name) from None
    check_size(name, len(data))
    stored = opener.peel(
        name, data, is_pgp=is_pgp_message(data), repository_keys=lambda: _keys_above(path, opener)
    )
    file = opener.open(stored)
    if file.decryptions:
        return file.data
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


def replace_file(path: Path, content: bytes) -> None:
    """Atomic: a failure leaves the old file whole. Only the owner can read the new one."""
    import tempfile

    target = path.resolve()
    try:
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(descriptor)
            Path(name).replace(target)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", file=str(path)) from None
