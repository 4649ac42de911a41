"""The text that the editor shows, and the encrypted file that a changed text becomes."""

from collections import defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from keyhaul.authoring.exposure import refuse_exposure
from keyhaul.authoring.opened_file import OpenedFile
from keyhaul.authoring.plaintext.parse import parse_plaintext, refuse_empty
from keyhaul.authoring.plaintext.reading import Plaintext
from keyhaul.authoring.refusals import refuse
from keyhaul.authoring.trees import content, with_values
from keyhaul.errors import InputError, KeyhaulError, KeyPath, located
from keyhaul.secrets.sops.container import format_plaintext
from keyhaul.secrets.sops.decrypt import context_of
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.envelope import to_bytes, type_name
from keyhaul.secrets.sops.selection import leaves_of
from keyhaul.yamlio.tree import Mapping, Scalar


@dataclass(repr=False)
class Edited:
    data: bytes | None
    """None if the file is to stay as it is."""
    warnings: list[KeyhaulError] = field(default_factory=list)


class Draft:
    def __init__(self, opened: OpenedFile, name: str, allow_clear: bool) -> None:
        self._opened, self._name, self._allow_clear = opened, name, allow_clear
        self._format, self._rule = opened.file.format, opened.file.metadata.rule
        self.text = format_plaintext(self._format, opened.documents, opened.file.indent)
        self._shown = Plaintext()
        with suppress(InputError):  # sops wrote what keyhaul would not; a changed text must mend that
            self._shown = parse_plaintext(self.text, self._format, name, self._rule, self.text)

    def accept(self, text: bytes) -> Edited:
        documents, warnings = self._opened.documents, []
        is_changed = text != self.text
        with located(self._name):
            if is_changed:
                refuse_empty(text, "to remove the file, delete it")
                typed = parse_plaintext(text, self._format, self._name, self._rule, self.text)
                refuse(typed.changes)
                is_changed = _exactly(typed.documents) != _exactly(self._shown.documents)
            if is_changed:
                documents = self._with_stored_values(typed.documents)
                known = {_identity(each, self.text) for each in self._shown.warnings}
                warnings = [each for each in typed.warnings if _identity(each, text) not in known]
                leaks = refuse_exposure(
                    self._opened.documents, documents, self._rule, self._allow_clear, typed.aliased
                )
                warnings += [each.at(self._name) for each in leaks]
            elif not self._opened.damage:
                return Edited(None)
            file = self._opened.file
            return Edited(seal(self._format, documents, file.block, self._opened.data_key, file), warnings)

    def _with_stored_values(self, typed: list[Mapping]) -> list[Mapping]:
        """Text loses some of what a file stores: the float 1 reads back as an integer, for one.

        So a value that still reads as it did when it was shown is replaced by the stored one.
        """
        shown, stored = (
            [leaf for document in documents for leaf in leaves_of(document, self._rule)]
            for documents in (self._shown.documents, self._opened.documents)
        )
        if [leaf.path for leaf in shown] != [leaf.path for leaf in stored]:
            return typed
        originals: dict[Hashable, deque[Scalar]] = defaultdict(deque)
        for seen, original in zip(shown, stored, strict=True):
            originals[_reading(seen.path, seen.value)].append(original.value)

        def restored(path: KeyPath, value: Scalar) -> Scalar:
            same = originals.get(_reading(path, value))
            return same.popleft() if same else value

        return [with_values(document, restored) for document in typed]


def _identity(warning: KeyhaulError, text: bytes) -> Hashable:
    """Equal for the same warning about the same line, wherever that has moved."""
    line = text.split(b"\n")[warning.line - 1 : warning.line] if warning.line else []
    return context_of(warning.key_path), warning.message, b"".join(line).strip()


def _reading(path: KeyPath, value: Scalar) -> Hashable:
    return context_of(path), type_name(value), to_bytes(value)


def _exactly(documents: list[Mapping]) -> list[Hashable]:
    return [content(with_values(each, lambda _, value: ascii(value))) for each in documents]
