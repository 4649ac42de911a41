"""Text that an edit could not save. It is kept whole in the cache, encrypted to the file's keys."""

import hashlib
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from keyhaul.errors import KeyhaulError
from keyhaul.programs.cache import cache_folder
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.selection import RULE_NAMES
from keyhaul.secrets.standalone import decrypt_file
from keyhaul.yamlio.tree import MapEntry, Mapping

_SUFFIX = ".unsaved"


def keep(text: bytes, path: Path, block: dict[str, Any], data_key: bytes) -> str:
    """Gives the hint that says where it is."""
    keys = {name: value for name, value in block.items() if name not in RULE_NAMES}
    whole = Mapping([MapEntry("data", text.decode(errors="surrogateescape"))])
    folder = _folder()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor, name = tempfile.mkstemp(_SUFFIX, f"{path.name[:40]}.{_mark(path)}.", folder)
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(seal(Format.BINARY, [whole], keys, data_key))
    except OSError as error:
        return f"your text could not be kept in {folder}: {error.strerror}"
    return f"your text is kept, encrypted: keyhaul decrypt {shlex.quote(name)}"


def remove_saved(path: Path, saved: bytes, keyring: Keyring) -> Iterator[KeyhaulError]:
    """Removes each text of this file whose every line has now been saved, and warns of the others."""
    for copy in sorted(_folder().glob(f"*.{_mark(path)}.*{_SUFFIX}")):
        with suppress(KeyhaulError, OSError):
            if _has_lines(saved, decrypt_file(copy, Opener(keyring))):
                copy.unlink()
                continue
        name = shlex.quote(str(copy))
        hint = f"see it with: keyhaul decrypt {name}\nif you need it no more: rm {name}"
        yield KeyhaulError(
            "text that an earlier edit could not save is still kept", file=str(path), hint=hint
        )


def _has_lines(saved: bytes, unsaved: bytes) -> bool:
    """In the same order."""
    remaining = iter(saved.splitlines())
    return all(line in remaining for line in unsaved.splitlines() if line.strip())


def _folder() -> Path:
    return cache_folder() / "unsaved"


def _mark(path: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
