"""Turns a clear file into a SOPS file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keyhaul.authoring.encrypt.settings import Flags, Settings, overlooked_rule, settings_for
from keyhaul.authoring.on_disk import check_unchanged, locked, read_regular
from keyhaul.authoring.plaintext.parse import format_of, parse_plaintext, refuse_empty
from keyhaul.authoring.plaintext.warnings import USUAL_RULE
from keyhaul.authoring.refusals import copy_errors, is_object, out_of_reach, refuse, unless_allowed
from keyhaul.authoring.wrapping import Wrapper, new_data_key
from keyhaul.errors import InputError, KeyhaulError, located
from keyhaul.limits import check_size
from keyhaul.secrets import git_crypt
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.secrets.replacing import replace_file
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.copies import clear_copies
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.selection import Rule, leaves_of
from keyhaul.yamlio.tree import MERGE_KEY, Mapping

# Whole and of the right sizes, so that text about SOPS is not taken for its work.
_ENVELOPE = re.compile(rb"ENC\[AES256_GCM,data:[\w+/=]+,iv:[\w+/]{43}=,tag:[\w+/]{22}==,type:\w+\]")
_OTHER_SCHEMES = {
    "git-crypt": (git_crypt.MAGIC,),
    "age": (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----"),
    "Ansible Vault": (b"$ANSIBLE_VAULT;",),
}


@dataclass(frozen=True)
class Encrypted:
    data: bytes
    warnings: list[KeyhaulError]


def encrypt_content(data: bytes, path: Path, flags: Flags, keyring: Keyring) -> Encrypted:
    """`path` chooses the format and the creation rule, and is not read."""
    name = str(path)
    format = flags.format or format_of(name)
    with located(name):
        refuse_empty(data, "a command that feeds it may have failed, or `>` may have emptied the file")
        _refuse_ciphertext(data)
        settings = settings_for(path, format, flags)
        plaintext = parse_plaintext(data, format, name, settings.rule)
        refuse(plaintext.changes)
        _refuse_idle_rule(plaintext.documents, settings.rule)
        leaks = copy_errors(clear_copies(plaintext.documents, settings.rule), plaintext.aliased)
        leaks = unless_allowed([*leaks, *out_of_reach(plaintext.documents, settings.rule)], flags.allow_clear)
        sealed = _seal(format, plaintext.documents, settings, keyring)
    check_size(f"{name}, once encrypted", len(sealed))
    warnings = [
        *leaks,
        *_kubernetes_warnings(plaintext.documents, settings.rule),
        *overlooked_rule(path, flags, settings),
    ]
    if not flags.format and format is not format_of(name.lower()):
        message = "sops knows suffixes only in lower case, so the file is encrypted whole"
        warnings.append(InputError(message, hint="rename it"))
    return Encrypted(sealed, [*plaintext.warnings, *(warning.at(name) for warning in warnings)])


def encrypt_in_place(file: Path, path: Path, flags: Flags, keyring: Keyring) -> Encrypted:
    data = read_regular(file)
    encrypted = encrypt_content(data, path, flags, keyring)
    with locked(file):
        check_unchanged(file, data)
        if file.stat().st_nlink > 1:
            message = "the file has other hard links, which stay in clear"
            encrypted.warnings.append(InputError(message, file=str(file), hint="remove them"))
        replace_file(file, encrypted.data, keep_mode=True)
    return encrypted


def _seal(format: Format, documents: list[Mapping], settings: Settings, keyring: Keyring) -> bytes:
    data_key = new_data_key()
    block: dict[str, Any] = Wrapper(keyring).key_block(settings.groups, settings.threshold, data_key)
    if format is not Format.BINARY:
        block[settings.rule.name] = settings.rule.pattern
    if settings.mac_only_encrypted:
        block["mac_only_encrypted"] = True
    return seal(format, documents, block, data_key, indent=settings.indent)


def _refuse_ciphertext(data: bytes) -> None:
    if found := _ENVELOPE.search(data):
        raise InputError(
            "the file is already encrypted with SOPS, wholly or in part",
            line=data.count(b"\n", 0, found.start()) + 1,
            hint="change it with `keyhaul edit`, or change its keys with `keyhaul rekey`",
        )
    start = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    schemes = [scheme for scheme, marks in _OTHER_SCHEMES.items() if start.startswith(marks)]
    if schemes or is_pgp_message(data):
        scheme = schemes[0] if schemes else "OpenPGP or git-secret"
        raise InputError(f"the file is already encrypted with {scheme}", hint="decrypt it first")


def _refuse_idle_rule(documents: list[Mapping], rule: Rule) -> None:
    selected = {leaf.selected for document in documents for leaf in leaves_of(document, rule)}
    if selected == {False}:
        raise InputError(
            f"the {rule.name} {rule.pattern} selects no value, so all would stay in clear",
            hint="--encrypted-regex . selects every value"
            if rule.name == "encrypted_regex"
            else "change the rule, or the keys that it goes by",
        )


def _kubernetes_warnings(documents: list[Mapping], rule: Rule) -> Iterator[KeyhaulError]:
    """kustomize reads a manifest before Flux decrypts it."""
    has_objects = any(map(is_object, documents))
    for number, document in enumerate(documents, 1):
        encrypted = [leaf for leaf in leaves_of(document, rule) if leaf.selected]
        if has_objects and not document.entries():
            message = f"document {number} is empty, and kustomize rejects it once it has sops metadata"
            yield InputError(message, hint="remove the spare ---")
        elif not is_object(document) or "apiVersion" not in document:
            continue
        elif any(leaf.path in (("kind",), ("apiVersion",), ("metadata", "name")) for leaf in encrypted):
            message = "the object's kind or name is encrypted: keyhaul and KSOPS read that, but Flux does not"
            yield InputError(message, line=document.line, hint=USUAL_RULE)
        elif merged := next((leaf for leaf in encrypted if MERGE_KEY in leaf.path), None):
            message = "Flux cannot decrypt a value below a merge key"
            yield InputError(message, line=merged.line, key_path=merged.path, hint="write the values out")
