"""Replaces a file on disk so that a failure leaves the old one whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keyhaul.errors import InputError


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
