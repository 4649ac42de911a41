"""Git's textconv: a SOPS file as one line for each key, which changes only when the value does."""

import hmac
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from keyhaul.authoring.git import clone
from keyhaul.authoring.on_disk import read_regular
from keyhaul.authoring.opened_file import data_key_of, is_envelope, open_file, parse_encrypted
from keyhaul.errors import IntegrityError, KeyhaulError, KeyPath, SetupError, format_key_path
from keyhaul.printable import plain
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.container import SopsFile
from keyhaul.secrets.sops.decrypt import context_of
from keyhaul.secrets.sops.envelope import to_bytes
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.yamlio.tree import Comment, MapEntry, Mapping, Node, Revealed

_BYTES_THAT_GIT_SNIFFS = 8000


def listing_in_clone(path: Path, keyring: Keyring, show_secrets: bool) -> tuple[bytes, list[KeyhaulError]]:
    """With warnings."""
    warnings: list[KeyhaulError] = []
    if show_secrets and clone.caches_listings():
        show_secrets = False
        message = "values stay masked, because cachetextconv would make Git store them"
        warnings.append(KeyhaulError(message, hint="run `keyhaul git setup`"))
    try:
        mask_key = clone.mask_key()
    except SetupError as error:
        # Masks that anyone can compute may cover only ciphertext.
        mask_key, keyring = b"", keyring if show_secrets else Keyring.empty()
        warnings.append(error)
    return listing(read_regular(path, path.name), path.name, keyring, mask_key, show_secrets), warnings


def listing(data: bytes, name: str, keyring: Keyring, mask_key: bytes, show_secrets: bool) -> bytes:
    """Any other file comes back as it is. `mask_key` keeps a reader from testing guesses at a value."""
    with suppress(KeyhaulError):
        if file := parse_encrypted(data, name):
            lines = _Listing(mask_key, show_secrets).lines(file, keyring)
            return "".join(f"{plain(line)}\n" for line in lines).encode()
    if b"\0" in data[:_BYTES_THAT_GIT_SNIFFS]:  # Git would print what a textconv gives it as text
        return f"binary file of {len(data)} bytes, {_mask(mask_key, data)}\n".encode()
    return data


def _mask(key: bytes, data: bytes) -> str:
    return hmac.digest(key, data, "sha256").hex()[:12]


class _Listing:
    def __init__(self, mask_key: bytes, show_secrets: bool) -> None:
        self._mask_key, self._show_secrets = mask_key, show_secrets

    def lines(self, file: SopsFile, keyring: Keyring) -> Iterator[str]:
        metadata, documents, state = file.metadata, file.documents, None
        try:
            opened = open_file(file, data_key_of(file, keyring), ignore_mac=True)
            documents, state = opened.documents, opened.damage and "changed by hand: the MAC does not match"
        except IntegrityError:
            state = "damaged: it does not decrypt"
        except KeyhaulError:
            state = "not opened: no key is at hand"
        for stored, document in zip(file.documents, documents, strict=True):
            if len(documents) > 1:
                yield "---"
            yield from self._node(stored, document, ())
        for number, group in enumerate(metadata.groups, 1):
            label = f"group {number}" if len(metadata.groups) > 1 else "recipient"
            yield from sorted(f"sops {label}: {Recipient.of(key)}" for key in group)
        if len(metadata.groups) > 1:
            yield f"sops shamir_threshold: {metadata.threshold}"
        yield f"sops {metadata.rule.name}: {metadata.rule.pattern}"
        if metadata.mac_only_encrypted:
            yield "sops mac_only_encrypted: true"
        if state:
            yield f"sops file {state}"

    def _node(self, stored: Any, node: Node, path: KeyPath) -> Iterator[str]:
        """`stored` is the same node before decryption."""
        label = format_key_path(path)
        if isinstance(node, Mapping):
            yield from self._items(stored.items, node.items, path) if node.items else [f"{label}: {{}}"]
        elif isinstance(node, list):
            yield from self._items(stored, node, path) if node else [f"{label}: []"]
        else:
            value = node.value if isinstance(node, Revealed) else node
            is_json = value is None or isinstance(value, str | bool)
            text = json.dumps(value, ensure_ascii=False) if is_json else to_bytes(value).decode()
            if masked := self._masked(stored, value, text, path):
                yield f"{label}: {masked}"
            elif isinstance(value, str) and "\n" in value:
                yield from (f"{label}| {line}" for line in value.split("\n"))
            else:
                yield f"{label}: {text}"

    def _items(
        self, stored: Sequence[Any], items: Sequence[Node | Comment | MapEntry], path: KeyPath
    ) -> Iterator[str]:
        index = 0
        for original, item in zip(stored, items, strict=True):
            if isinstance(item, MapEntry):
                yield from self._node(original.value, item.value, (*path, str(item.key)))
            elif isinstance(item, Comment):
                text = original.text if isinstance(original, Comment) else original
                masked = self._masked(text, item.text, item.text, path)
                yield f"{format_key_path(path)} #{f' {masked}' if masked else item.text}".lstrip()
            else:
                yield from self._node(original, item, (*path, index))
                index += 1

    def _masked(self, stored: object, value: object, text: str, path: KeyPath) -> str | None:
        if not is_envelope(stored) or (self._show_secrets and value != stored):
            return None
        mask = _mask(self._mask_key, ascii((context_of(path), text)).encode())
        return f"<{'ciphertext' if value == stored else 'secret'} {mask}>"
