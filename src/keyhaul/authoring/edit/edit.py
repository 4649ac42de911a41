"""Changes an encrypted file, or creates one, through the user's editor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keyhaul.authoring.edit import unsaved
from keyhaul.authoring.edit.draft import Draft, Edited
from keyhaul.authoring.edit.session import EditSession
from keyhaul.authoring.encrypt.encrypt import encrypt_content
from keyhaul.authoring.encrypt.settings import Flags, settings_for
from keyhaul.authoring.on_disk import check_unchanged, locked, read_regular, retired_keys
from keyhaul.authoring.opened_file import data_key_of, not_sops, open_file
from keyhaul.authoring.plaintext.parse import format_of
from keyhaul.authoring.wrapping import Wrapper, new_data_key
from keyhaul.errors import InputError, KeyhaulError, located
from keyhaul.limits import check_size
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.replacing import replace_file
from keyhaul.secrets.sops.container import parse_sops

_MEND = "restore it from Git, or mend it with `keyhaul edit --sops-ignore-mac` if you trust the change"


def edit_file(
    path: Path, session: EditSession, opener: Opener, *, allow_clear: bool = False, config: Path | None = None
) -> Edited:
    if os.path.lexists(path):
        edited = _change(path, session, opener, allow_clear, config)
    else:
        edited = _create(path, session, opener.keyring, Flags(config=config, allow_clear=allow_clear))
    if edited.data:
        edited.warnings += unsaved.remove_saved(path, session.text, opener.keyring)
    return edited


def _change(
    path: Path, session: EditSession, opener: Opener, allow_clear: bool, config: Path | None
) -> Edited:
    name, before = str(path), read_regular(path)
    with located(name):
        if not (file := parse_sops(before, name)):
            raise not_sops(before, name)
        opened = open_file(file, data_key_of(file, opener.keyring), ignore_mac=True)
        if opened.damage and not opener.ignore_mac:
            opened.damage.hint = _MEND
            raise opened.damage
        draft = Draft(opened, name, allow_clear)
    _check_writable(path)
    with _keeping_unsaved(session, draft.text, path, file.block, opened.data_key):
        edited = session.run(name, draft.text, draft.accept)
        _save(path, before, edited)
    if opened.damage:
        hint = "a value that was committed in clear stays in Git's history; change it"
        message = f"mended: {opened.damage.message}"
        where = opened.damage.key_path
        edited.warnings.append(KeyhaulError(message, file=name, key_path=where, hint=hint if where else None))
    if edited.data:
        edited.warnings += retired_keys(path, file, config)
    return edited


def _create(path: Path, session: EditSession, keyring: Keyring, flags: Flags) -> Edited:
    def accept(text: bytes) -> Edited:
        if not text.strip():
            return Edited(None)
        encrypted = encrypt_content(text, path, flags, keyring)
        return Edited(encrypted.data, encrypted.warnings)

    name, spare_key = str(path), new_data_key()
    _check_writable(path)
    with located(name):  # a rule or a key that does not work shows before anything is typed
        settings = settings_for(path, format_of(name), flags)
        block = Wrapper(keyring).key_block(settings.groups, settings.threshold, spare_key)
    with _keeping_unsaved(session, b"", path, block, spare_key):
        edited = session.run(name, b"", accept)
        _save(path, None, edited)
    return edited


def _check_writable(path: Path) -> None:
    if not os.access(path.resolve().parent, os.W_OK):
        raise InputError("the file's folder is missing or cannot be written to", file=str(path))


def _save(path: Path, before: bytes | None, edited: Edited) -> None:
    if edited.data is None:
        return
    check_size(f"{path}, once encrypted", len(edited.data))
    with locked(path):
        check_unchanged(path, before)
        replace_file(path, edited.data, keep_mode=True)


@contextmanager
def _keeping_unsaved(
    session: EditSession, shown: bytes, path: Path, block: dict[str, Any], data_key: bytes
) -> Iterator[None]:
    try:
        yield
    except KeyhaulError as error:
        if session.text.strip() and session.text != shown:
            kept = unsaved.keep(session.text, path, block, data_key)
            error.hint = "\n".join(filter(None, [error.hint, kept]))
        raise
