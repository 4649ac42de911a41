"""The keys that the user means to give the cluster, and their entries in the key Secret.

A key that reaches a cluster cannot be taken back. So only files that are named outright count, and a file
that holds several keys is not sent whole.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from keyhaul.errors import SetupError
from keyhaul.install.files import read_given
from keyhaul.secrets.keys.age.identities import parse_identities
from keyhaul.secrets.keys.keyfiles import KeyFile, KeyKind, refuse_key_as_path
from keyhaul.secrets.keys.provider import KeyMissError

_HAS_PASSPHRASE = "the key has a passphrase, which a cluster cannot type"


class Key(NamedTuple):
    file: KeyFile
    public: str | None = None
    """An age recipient, an SSH public key or an OpenPGP fingerprint."""


def read_keys(paths: Sequence[Path], recipients: Sequence[str]) -> list[Key]:
    keys = [key for path in paths for key in _keys_in(path, recipients)]
    if unknown := [each for each in recipients if each not in {key.public for key in keys}]:
        # It is not quoted: it might be a private key, given by mistake.
        raise SetupError(
            f"no file of --keys has the key of --recipient number {recipients.index(unknown[0]) + 1}"
        )
    return keys


def entry_for(key: Key, entries: Mapping[str, bytes], secret: str) -> str:
    """The entry that has this key already, or else a free one."""
    file = key.file
    if file.credential_for:  # which is known by its name
        name = Path(file.origin).name
        if entries.get(name, file.data) != file.data:
            raise SetupError(
                f"the Secret {secret} has another {name}, and keyhaul replaces no key",
                file=file.origin,
                hint="if it is no longer needed, remove that entry with kubectl first",
            )
        return name
    for name, data in entries.items():
        if data == file.data:
            return name
    assert file.kind
    stem = file.kind.name.lower().replace("_", "-")
    return next(name for number in count(1) if (name := f"{stem}-{number}") not in entries)


def _keys_in(path: Path, recipients: Sequence[str]) -> list[Key]:
    refuse_key_as_path(path)
    if path.is_dir():
        raise SetupError("this is a folder: name each key that the cluster is to have", file=str(path))
    file = KeyFile(str(path), read_given(path))
    if file.credential_for or file.kind is KeyKind.GIT_CRYPT:
        return [Key(file)]
    try:
        if file.kind is KeyKind.AGE:
            return _age_keys(file, recipients)
        if file.kind is KeyKind.SSH:
            return [_ssh_key(file)]
    except KeyMissError as miss:
        raise SetupError(miss.reason) from None
    if file.kind is KeyKind.PGP:
        return [_pgp_key(file)]
    if file.kind is KeyKind.LOCKED_AGE:
        raise SetupError(_HAS_PASSPHRASE, file=file.origin)
    raise SetupError("this is not an age, SSH, OpenPGP or git-crypt private key", file=file.origin)


def _age_keys(file: KeyFile, recipients: Sequence[str]) -> list[Key]:
    """Without the comments, in which an old key may linger."""
    parse_identities(file)  # names a line that is wrong
    keys = []
    for word in dict.fromkeys(re.sub("#.*", "", file.data.decode("utf-8-sig", "replace")).split()):
        alone = KeyFile(file.origin, f"{word}\n".encode())
        (identity,) = parse_identities(alone)
        derive = identity.derive_recipient
        keys.append(Key(alone, derive() if derive else identity.recipient))
    if not keys:
        raise SetupError("every key in this file is commented out", file=file.origin)
    if len(keys) == 1:
        return keys
    if chosen := [key for key in keys if key.public in recipients]:
        return chosen
    raise SetupError(
        f"this file holds {len(keys)} keys",
        file=file.origin,
        details=[key.public or "a plugin's key" for key in keys],
        hint="name each one that the cluster is to have with --recipient",
    )


def _ssh_key(file: KeyFile) -> Key:
    _check_single(file, file.data.count(b"-----BEGIN "))
    (identity,) = parse_identities(file)
    if identity.derive_recipient is None:
        raise SetupError(_HAS_PASSPHRASE, file=file.origin)
    return Key(file, identity.derive_recipient())


def _pgp_key(file: KeyFile) -> Key:
    import pysequoia

    from keyhaul.secrets.keys.pgp.packets import key_blocks

    try:
        keys = [key for block in key_blocks(file.data) for key in pysequoia.Tsk.split_bytes(block)]
    except RuntimeError:
        keys = []
    if not keys:
        raise SetupError("this OpenPGP key cannot be read", file=file.origin)
    _check_single(file, len(keys))
    try:
        keys[0].decryptor()
    except RuntimeError as error:  # its one error type, also for an expired key, which still decrypts
        if "secret key material is encrypted" in str(error):
            raise SetupError(_HAS_PASSPHRASE, file=file.origin) from None
    return Key(file, keys[0].extract_certificate().fingerprint.upper())


def _check_single(file: KeyFile, keys: int) -> None:
    if keys > 1:
        raise SetupError(
            f"this file holds {keys} keys",
            file=file.origin,
            hint="give each key that the cluster is to have a file of its own",
        )
