"""A SOPS file with its data key and its trees, opened to be compared or sealed again."""

import shlex
from dataclasses import dataclass, replace

from keyhaul.authoring.trees import with_values
from keyhaul.errors import InputError, IntegrityError, KeyhaulError, KeyPath
from keyhaul.secrets import git_crypt
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.secrets.sops.container import SopsFile, parse_sops
from keyhaul.secrets.sops.decrypt import decrypt_documents
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.yamlio.tree import Mapping, Node, Revealed, Scalar


@dataclass(repr=False)
class OpenedFile:
    file: SopsFile
    data_key: bytes
    documents: list[Mapping]
    damage: IntegrityError | None = None
    """What `ignore_mac` let pass."""


def parse_encrypted(data: bytes, name: str) -> SopsFile | None:
    """A clear file is never taken for a damaged one, whatever keys it has."""
    return parse_sops(data, name) if MARKER.encode() in data else None


def not_sops(data: bytes, name: str) -> KeyhaulError:
    if data.startswith(git_crypt.MAGIC):
        hint = "run `git-crypt unlock` and change the file in clear; Git encrypts it when you commit"
        return InputError("keyhaul reads git-crypt files, but changes only SOPS files", hint=hint)
    if is_pgp_message(data):
        hint = "run `git secret reveal`, change the file in clear, and run `git secret hide`"
        return InputError("keyhaul reads git-secret files, but changes only SOPS files", hint=hint)
    if MARKER.encode() in data:
        return IntegrityError(
            "the file holds encrypted values but no sops metadata", hint="restore it from Git"
        )
    return InputError(
        "the file is not encrypted with SOPS",
        hint=f"if it is in clear: keyhaul encrypt -i {shlex.quote(name)}",
    )


def data_key_of(file: SopsFile, keyring: Keyring) -> bytes:
    return keyring.data_key(file.metadata.groups, file.metadata.threshold)[0]


def open_file(file: SopsFile, data_key: bytes, *, ignore_mac: bool = False) -> OpenedFile:
    """`ignore_mac` also accepts values that were added in clear."""
    try:
        return OpenedFile(file, data_key, decrypt_documents(file, data_key, to_write_back=True))
    except IntegrityError as damage:
        if not ignore_mac:
            raise
        lenient = replace(file, documents=[with_values(each, _accepted) for each in file.documents])
        documents = decrypt_documents(lenient, data_key, ignore_mac=True, to_write_back=True)
        return OpenedFile(file, data_key, documents, damage)


def is_envelope(value: object) -> bool:
    return isinstance(value, str) and value.startswith(MARKER)


def _accepted(_: KeyPath, value: Scalar) -> Node:
    """Decryption passes over a Revealed leaf."""
    return value if value is None or value == "" or is_envelope(value) else Revealed(value)
