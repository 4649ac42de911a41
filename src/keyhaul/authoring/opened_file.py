"""A SOPS file with its data key and its trees, opened to be compared or sealed again."""

from dataclasses import dataclass, field
from pathlib import Path

from keyhaul import limits
from keyhaul.errors import InputError, IntegrityError
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.decrypt import decrypt_documents
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.source.snapshot import check_size
from keyhaul.yamlio.tree import Comment, Entry, Mapping, Node, Revealed


@dataclass(repr=False)
class OpenedFile:
    file: SopsFile
    data_key: bytes
    documents: list[Mapping]
    damage: IntegrityError | None = field(default=None)
    """What `ignore_mac` let pass."""


def read_bounded(path: Path, name: str) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError("this is not a regular file", file=name)
        with path.open("rb") as stream:
            data = stream.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=name) from None
    check_size(name, len(data))
    return data


def data_key_of(file: SopsFile, keyring: Keyring) -> bytes:
    return keyring.data_key(file.metadata.groups, file.metadata.threshold)[0]


def open_file(file: SopsFile, data_key: bytes, *, ignore_mac: bool = False) -> OpenedFile:
    """`ignore_mac` also accepts values that were added in clear."""
    try:
        return OpenedFile(file, data_key, decrypt_documents(file, data_key, to_write_back=True))
    except IntegrityError as damage:
        if not ignore_mac:
            raise
        lenient = SopsFile(file.format, [_accepted_map(each) for each in file.documents], file.block)
        documents = decrypt_documents(lenient, data_key, ignore_mac=True, to_write_back=True)
        return OpenedFile(file, data_key, documents, damage)


def is_envelope(value: object) -> bool:
    return isinstance(value, str) and value.startswith(MARKER)


def _accepted_map(mapping: Mapping) -> Mapping:
    return Mapping(
        [
            item if isinstance(item, Comment) else Entry(item.key, _accepted(item.value), item.line)
            for item in mapping.items
        ],
        mapping.line,
    )


def _accepted(node: Node) -> Node:
    """Decryption passes over a Revealed leaf."""
    if isinstance(node, Mapping):
        return _accepted_map(node)
    if isinstance(node, list):
        return [item if isinstance(item, Comment) else _accepted(item) for item in node]
    is_done = node is None or node == "" or is_envelope(node)
    return node if is_done or isinstance(node, Revealed) else Revealed(node)
