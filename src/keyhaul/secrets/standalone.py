"""One encrypted file that the user names, outside any render."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    name, data = _name_of(path), read_named(path)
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


def replace_file(path: Path, content: bytes, *, keep_mode: bool = False) -> None:
    """Atomic: a failure leaves the old file whole.

    Only the owner can read the new one, unless `keep_mode`, which is for ciphertext.
    """
    draft = write_draft(path, content, keep_mode=keep_mode)
    try:
        with writing(path):
            flush(draft)
            draft.replace(path.resolve())
    finally:
        draft.unlink(missing_ok=True)


def write_draft(path: Path, content: bytes, *, keep_mode: bool, suffix: str = "") -> Path:
    """A new file beside `path`, to be flushed and then renamed over it."""
    import tempfile

    target = path.resolve()
    with writing(path):
        # A name may already be as long as the file system allows.
        descriptor, name = tempfile.mkstemp(suffix, f".{target.name[:40]}.", target.parent)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                stream.write(content)
                if keep_mode:
                    _take_mode(descriptor, target)
        except BaseException:
            Path(name).unlink(missing_ok=True)
            raise
    return Path(name)


def _take_mode(descriptor: int, model: Path) -> None:
    with suppress(FileNotFoundError):
        old = model.stat()
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only root can give a file away
                os.fchown(descriptor, *owner)
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def flush(path: Path) -> None:
    """Returns once a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", file=str(path)) from None
