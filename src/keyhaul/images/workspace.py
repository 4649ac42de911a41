"""The files of one revision, with edits that stay in memory and as encrypted as they were."""

from collections.abc import Sequence
from typing import NamedTuple

from keyhaul.errors import KeyhaulError, KeyPath
from keyhaul.secrets.files import Files


class Value(NamedTuple):
    """One scalar of a YAML or JSON file, decrypted."""

    document: int
    path: KeyPath
    text: str
    line: int
    comment: str
    """The one that ends its line, without the #."""
    is_secret: bool


class Workspace:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.problems: list[KeyhaulError] = []

    def values(self, path: str, *, marked: str = "") -> Sequence[Value]:
        """With `marked`, only those whose comment holds it, and a file that can have none stays shut."""
        raise NotImplementedError

    def documents(self, path: str) -> list[object]:
        """Decrypted, and with the edits so far."""
        raise NotImplementedError

    def set(self, path: str, document: int, key_path: KeyPath, value: object) -> None:
        """Changes only the bytes of a scalar. It adds a key, a list's next item or a file that is missing."""
        raise NotImplementedError

    def changed(self) -> dict[str, bytes]:
        """By stored path, as Git is to have them."""
        raise NotImplementedError
