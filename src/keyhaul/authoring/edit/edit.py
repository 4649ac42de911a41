"""Changes an encrypted file, or creates one, through the user's editor."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keyhaul.authoring.edit import unsaved
from keyhaul.authoring.edit.draft import Draft, Edited
from keyhaul.authoring.edit.session import EditSession
from keyhaul.authoring.encrypt.encrypt import encrypt_content
from keyhaul.authoring.encrypt.settings import Flags, settings_for
from keyhaul.authoring.on_disk import check_unchanged, read_regular, rule_for
from keyhaul.authoring.opened_file import data_key_of, open_file
from keyhaul.authoring.plaintext.parse import format_of
from keyhaul.authoring.wrapping import Wrapper, new_data_key
from keyhaul.errors import InputError, IntegrityError, KeyhaulError, located
from keyhaul.limits import check_size
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.replacing import replace_file
from keyhaul.secrets.sops.alignment import missing_and_extra
from keyhaul.secrets.sops.container import SopsFile, parse_sops
from keyhaul.secrets.sops.creation_rules import config_on_disk, read_config
from keyhaul.secrets.sops.envelope import MARKER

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
            raise _not_sops(before, name)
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
        edited.warnings += _retired_keys(path, file, config)
    return edited


def _retired_keys(path: Path, file: SopsFile, named: Path | None) -> list[KeyhaulError]:
    """A password changed because someone left must not be committed under their key."""
    with suppress(KeyhaulError):  # an edit needs no rule
        rule = rule_for(path, read_config(named) if named else config_on_disk(path.parent))
        if rule and rule.groups and (extra := missing_and_extra(file.metadata, rule)[1]):
            message = "the new text is encrypted to keys that the file's rule does not name"
            hint = f"if they were removed, run `keyhaul rekey {shlex.quote(str(path))}` before you commit"
            return [KeyhaulError(message, file=str(path), details=list(map(str, extra)), hint=hint)]
    return []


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
