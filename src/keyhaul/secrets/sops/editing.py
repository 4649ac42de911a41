"""Changes one value of a SOPS file in place. The data key and every other ciphertext stay as they are."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.errors import InputError, KeyPath
from keyhaul.secrets.sops.container import SopsFile, parse_sops
from keyhaul.secrets.sops.decrypt import Decrypting, MacError, context_of, decrypt_documents
from keyhaul.secrets.sops.envelope import MARKER, seal_envelope
from keyhaul.secrets.sops.selection import leaves_of
from keyhaul.yamlio.editing import Text
from keyhaul.yamlio.layout import Piece
from keyhaul.yamlio.objects import leaves, scalar_text, to_object
from keyhaul.yamlio.tree import Comment, Mapping, Node, Revealed


class SopsText:
    """A YAML or JSON file whose MAC has been verified. An edit gives a new one.

    Paths are those of the decrypted documents, in which an encrypted comment is no item of its list.
    """

    def __init__(self, stored: Text, data_key: bytes) -> None:
        self.text, self._stored, self._data_key = stored.text, stored, data_key
        try:
            self._trees = decrypt_documents(_parsed(stored), data_key, to_write_back=True)
        except MacError as error:
            error.hint = "a new MAC would vouch for that change; restore the file from Git, or review it "
            error.hint += "and save it with `keyhaul edit --sops-ignore-mac`"
            raise

    def documents(self) -> list[Any]:
        return [to_object(tree) for tree in self._trees]

    def scalars(self) -> Iterator[tuple[int, KeyPath, str, int, list[str], bool]]:
        """Document, path, text, line, the comments that may have ended that line, and if it is secret."""
        for number, (tree, root) in enumerate(zip(self._trees, self._stored.layout, strict=True)):
            pieces = dict(_pieces(root, ()))
            for path, leaf, comments in _commented(tree, (), []):
                if piece := pieces.get(path):
                    is_secret = isinstance(leaf, Revealed)
                    text = scalar_text(to_object(leaf)) if is_secret else (piece.target or piece).text
                    yield number, path, text, piece.line, comments, is_secret

    def with_value(self, document: int, path: KeyPath, value: object) -> "SopsText":
        stored_path = self._stored_path(document, path)
        # The rule may depend on the comments above a value, so it is asked once the value has its place.
        draft = _parsed(self._stored.with_value(document, stored_path, value))
        secret = {
            leaf.path for leaf in leaves_of(draft.documents[document], draft.metadata.rule) if leaf.selected
        }
        sealed = _sealed(value, path, secret, AESGCM(self._data_key))
        edited = self._renewed(self._stored.with_value(document, stored_path, sealed))
        self._check(edited, document, path, dict(leaves(value, path)))
        return edited

    def without(self, document: int, path: KeyPath) -> "SopsText":
        edited = self._renewed(self._stored.without(document, self._stored_path(document, path)))
        expected = parent = self.documents()
        for step in (document, *path[:-1]):
            parent = parent[step]  # type: ignore[index]
        del parent[path[-1]]  # type: ignore[arg-type]
        if repr(edited.documents()) != repr(expected):
            raise _not_alone(path)
        return edited

    def _check(self, edited: "SopsText", document: int, path: KeyPath, new: dict[KeyPath, Any]) -> None:
        before, after = (dict(leaves(each.documents())) for each in (self, edited))
        for length in range(len(path) + 1):  # the old value, or a null that has become a collection
            before.pop((document, *path[:length]), None)
        before |= {(document, *place): to_object(leaf) for place, leaf in new.items()}
        if before.keys() != after.keys() or any(repr(after[at]) != repr(leaf) for at, leaf in before.items()):
            raise _not_alone(path)

    def _stored_path(self, document: int, path: KeyPath) -> KeyPath:
        if path[:1] in ((), ("sops",)) or not 0 <= document < len(self._trees):
            raise InputError("only a value in one of a SOPS file's documents can be changed", key_path=path)
        piece: Piece | None = self._stored.layout[document]
        steps: list[str | int] = []
        for step in path:
            if piece and piece.kind == "list" and isinstance(step, int):
                places = [index for index, item in enumerate(piece.children) if not _is_comment(item)]
                beyond = len(piece.children) + step - len(places)
                steps.append(step if step < 0 else places[step] if step < len(places) else beyond)
            else:
                steps.append(step)
            piece = piece and dict(piece.members()).get(steps[-1])
        return tuple(steps)

    def _renewed(self, stored: Text) -> "SopsText":
        file, cipher = _parsed(stored), AESGCM(self._data_key)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        fields = {
            "lastmodified": now,
            "mac": seal_envelope(_Mac(file.metadata, cipher).of(file), cipher, now),
        }
        renewed = stored.with_values(
            (number, ("sops", name), value)
            for number, root in enumerate(stored.layout)
            if "sops" in dict(root.members())
            for name, value in fields.items()
        )
        return SopsText(renewed, self._data_key)


class _Mac(Decrypting):
    def of(self, file: SopsFile) -> str:
        for document in file.documents:
            self.mapping(document, (), False)
        return self._digest.hexdigest().upper()


def _parsed(stored: Text) -> SopsFile:
    file = parse_sops(stored.text.encode(), "a.json" if stored.is_json else "a.yaml")
    if file is None:
        raise InputError("this is not a SOPS file in YAML or JSON")
    return file


def _not_alone(path: KeyPath) -> InputError:
    return InputError(
        "this value cannot be changed without changing others", key_path=path, hint="use `keyhaul edit`"
    )


def _sealed(value: Any, path: KeyPath, secret: set[KeyPath], cipher: AESGCM) -> object:
    if isinstance(value, dict):
        return {key: _sealed(child, (*path, key), secret, cipher) for key, child in value.items()}
    if isinstance(value, list):
        return [_sealed(child, (*path, index), secret, cipher) for index, child in enumerate(value)]
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise InputError("the integer is too large for sops", key_path=path, hint="quote it")
    return seal_envelope(value, cipher, context_of(path)) if path in secret else value


def _is_comment(item: Piece) -> bool:
    return item.text.startswith(MARKER) and item.text.endswith("type:comment]")


def _pieces(piece: Piece, path: KeyPath) -> Iterator[tuple[KeyPath, Piece]]:
    if piece.kind == "list":
        for index, item in enumerate(item for item in piece.children if not _is_comment(item)):
            yield from _pieces(item, (*path, index))
    elif piece.kind == "map":
        for key, value in zip(piece.children[::2], piece.children[1::2], strict=True):
            yield from _pieces(value, (*path, key.text))
    else:
        yield path, piece


def _commented(node: Node, path: KeyPath, above: list[Comment]) -> Iterator[tuple[KeyPath, Node, list[str]]]:
    """Each leaf, with the comment beside it and the one right above it.

    sops 3.13 leaves a comment beside a map's value. Older ones, and any that has decrypted the comment, put
    it above the key; for an item's first key, above the dash. In a list an encrypted one becomes an item.
    """
    if not isinstance(node, Mapping | list):
        # A comment with a # of its own is a line that was commented out.
        moved = [each for each in above if not each.inline][-1:]
        own = [each for each in above if each.inline] + [each for each in moved if "#" not in each.text]
        yield path, node, [each.text.strip() for each in own]
        return
    index = 0
    for item in node.items if isinstance(node, Mapping) else node:
        if isinstance(item, Comment):
            above = [*above, item]
            continue
        step, child = (index, item) if isinstance(node, list) else (item.key, item.value)  # type: ignore[union-attr]
        if isinstance(child, Mapping | list):
            above = [each for each in above if not each.inline and isinstance(node, list)]
        yield from _commented(child, (*path, step), above)  # type: ignore[arg-type]
        above, index = [], index + 1
