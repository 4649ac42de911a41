"""Changes an encrypted file, or creates one, through the user's editor."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keyhaul.authoring.editing_draft import Draft, Edited
from keyhaul.authoring.editing_session import Session
from keyhaul.authoring.opened_file import data_key_of, open_file, read_bounded
from keyhaul.authoring.plaintext import format_of
from keyhaul.errors import InputError, IntegrityError, KeyhaulError, located
from keyhaul.programs.catalog import cache_folder
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.alignment import missing_and_extra
from keyhaul.secrets.sops.container import Format, SopsFile, parse_sops
from keyhaul.secrets.sops.creation_rules import config_on_disk, read_config
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.secrets.sops.selection import RULE_NAMES
from keyhaul.secrets.standalone import replace_file
from keyhaul.source.snapshot import check_size
from keyhaul.yamlio.tree import Entry, Mapping

_MEND = "restore it from Git, or mend it with `keyhaul edit --sops-ignore-mac` if you trust the change"


def edit_file(
    path: Path,
    session: Session,
    keyring: Keyring,
    *,
    ignore_mac: bool,
    allow_clear: bool,
    config: Path | None = None,
) -> Edited:
    name = str(path)
    before = read_bounded(path, name)
    with located(name):
        if not (file := parse_sops(before, name)):
            raise _not_sops(before, name)
        data_key = data_key_of(file, keyring)
        try:
            opened = open_file(file, data_key, ignore_mac=ignore_mac)
        except IntegrityError as error:
            if "MAC" in error.message or "in clear" in error.message:
                error.hint = _MEND
            raise
        draft = Draft(opened, name, allow_clear)
    _check_writable(path)
    with _rescuing(session, draft.text, path, file.block, data_key):
        edited = session.run(name, draft.text, draft.accept)
        _save(path, before, edited)
    if opened.damage:
        hint = "a value that was committed in clear stays in Git's history; change it"
        message = f"mended: {opened.damage.message}"
        where = opened.damage.key_path
        edited.warnings.append(KeyhaulError(message, file=name, key_path=where, hint=hint if where else None))
    if edited.data:
        edited.warnings += _retired_keys(path, file, config)
    return edited


def _retired_keys(path: Path, file: SopsFile, named: Path | None) -> list[KeyhaulError]:
    """A password changed because someone left must not be committed under their key."""
    with suppress(KeyhaulError):  # an edit needs no rule
        config = read_config(named) if named else config_on_disk(path.parent)
        rule = config.rule_for(os.path.normpath(path.absolute())) if config else None
        if rule and rule.groups and (extra := missing_and_extra(file.metadata, rule)[1]):
            message = "the new text is encrypted to keys that the file's rule does not name"
            hint = f"if they were removed, run `keyhaul rekey {shlex.quote(str(path))}` before you commit"
            return [KeyhaulError(message, file=str(path), details=list(map(str, extra)), hint=hint)]
    return []


def create_file(path: Path, session: Session, keyring: Keyring, config: Path | None) -> Edited:
    from keyhaul.authoring.encrypting import encrypt_content
    from keyhaul.authoring.encrypting_settings import Flags, settings_for
    from keyhaul.authoring.wrapping import Wrapper

    def accept(text: bytes) -> Edited:
        if not text.strip():
            return Edited(None)
        encrypted = encrypt_content(text, path, flags, keyring)
        return Edited(encrypted.data, encrypted.warnings)

    name, flags, rescue_key = str(path), Flags(config=config), os.urandom(32)
    _check_writable(path)
    with located(name):  # a rule or a key that does not work shows before anything is typed
        settings = settings_for(path, format_of(name), flags)
        block = Wrapper(keyring).key_block(settings.groups, settings.threshold, rescue_key)
    with _rescuing(session, b"", path, block, rescue_key):
        edited = session.run(name, b"", accept)
        _save(path, None, edited)
    return edited


def _not_sops(data: bytes, name: str) -> KeyhaulError:
    if MARKER.encode() in data:
        return IntegrityError(
            "the file holds encrypted values but no sops metadata", hint="restore it from Git"
        )
    return InputError(
        "the file is not encrypted with SOPS",
        hint=f"if it is in clear: keyhaul encrypt -i {shlex.quote(name)}",
    )


def _check_writable(path: Path) -> None:
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError("the file's folder is missing or cannot be written to", file=str(path))


def _save(path: Path, before: bytes | None, edited: Edited) -> None:
    if edited.data is None:
        return
    check_size(f"{path}, once encrypted", len(edited.data))
    if (read_bounded(path, str(path)) if path.exists() else None) != before:
        raise InputError("the file changed on disk during the edit, and was left as it is", file=str(path))
    replace_file(path, edited.data, keep_mode=True)


@contextmanager
def _rescuing(
    session: Session, shown: bytes, path: Path, block: dict[str, Any], data_key: bytes
) -> Iterator[None]:
    """Text that could not be saved is kept whole, encrypted to the file's keys."""
    try:
        yield
    except KeyhaulError as error:
        if session.text.strip() and session.text != shown:
            error.hint = "\n".join(filter(None, [error.hint, _rescue(session.text, path, block, data_key)]))
        raise


def _rescue(text: bytes, path: Path, block: dict[str, Any], data_key: bytes) -> str:
    keys = {name: value for name, value in block.items() if name not in RULE_NAMES}
    whole = Mapping([Entry("data", text.decode(errors="surrogateescape"))])
    folder = cache_folder() / "unsaved"
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor, name = tempfile.mkstemp(".unsaved", f"{path.name[:40]}.", folder)
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(seal(Format.BINARY, [whole], keys, data_key))
    except OSError as error:
        return f"your text could not be kept in {folder}: {error.strerror}"
    return f"your text is kept, encrypted: keyhaul decrypt {shlex.quote(name)}"
