"""Files that are about to be replaced, and the rules in .sops.yaml that govern them."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keyhaul import limits
from keyhaul.errors import InputError, KeyhaulError, UnavailableError
from keyhaul.limits import check_size
from keyhaul.programs.cache import try_lock
from keyhaul.secrets.sops.alignment import missing_and_extra
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.creation_rules import Config, CreationRule, config_on_disk, read_config

_LOCK_SECONDS = 120


def read_regular(path: Path, name: str | None = None) -> bytes:
    """`name` is for errors, where the path is only that of a copy."""
    name = name or str(path)
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a regular file", file=name)
        with path.open("rb") as stream:
            data = stream.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=name) from None
    check_size(name, len(data))
    return data


def check_unchanged(path: Path, before: bytes | None) -> None:
    """An editor or a key service may take long, and what was saved meanwhile must not be overwritten."""
    if (read_regular(path) if os.access(path, os.F_OK) else None) != before:
        raise InputError("the file changed on disk meanwhile, and was left as it is", file=str(path))


def rule_for(path: Path, config: Config | None) -> CreationRule | None:
    return config.rule_for(os.path.normpath(path.absolute())) if config else None


def retired_keys(path: Path, file: SopsFile, named: Path | None) -> list[KeyhaulError]:
    """A password changed because someone left must not be committed under their key."""
    with suppress(KeyhaulError):  # an edit needs no rule
        rule = rule_for(path, read_config(named) if named else config_on_disk(path.parent))
        if rule and rule.groups and (extra := missing_and_extra(file.metadata, rule)[1]):
            message = "the new text is encrypted to keys that the file's rule does not name"
            hint = f"if they were removed, run `keyhaul rekey {shlex.quote(str(path))}` before you commit"
            return [KeyhaulError(message, file=str(path), details=list(map(str, extra)), hint=hint)]
    return []


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other keyhaul processes from changing the file. One that is missing needs no lock."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            # NFS locks only what is open for writing.
            mode = os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY
            descriptor = os.open(path, mode | os.O_NONBLOCK)
        except OSError:
            break  # reading it tells why
        try:
            if _holds_lock(descriptor, path):
                yield
                return
        finally:
            os.close(descriptor)
        if time.monotonic() > deadline:
            raise UnavailableError("another process keeps the file locked", file=str(path))
        time.sleep(0.02)
    yield


def _holds_lock(descriptor: int, path: Path) -> bool:
    try:
        # Whoever held it before has put a new file in this one's place.
        return try_lock(descriptor) and os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return True  # this file system has no locks, which leaves check_unchanged
