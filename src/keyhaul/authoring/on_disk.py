"""Files that are about to be replaced, and the rules in .sops.yaml that govern them."""

import os
from pathlib import Path

from keyhaul import limits
from keyhaul.errors import InputError
from keyhaul.limits import check_size
from keyhaul.secrets.sops.creation_rules import Config, CreationRule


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
