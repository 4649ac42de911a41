"""Opens each version of an encrypted file once, layer by layer, with the keys at hand."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.errors import IntegrityError, KeyhaulError, KeyPath, LimitError
from keyhaul.review.access.archives import unpacked
from keyhaul.review.access.history import Place
from keyhaul.review.access.values import (
    Leaf,
    Value,
    leaves_of,
    nodes_of,
    text_of,
    values_among,
    values_of_file,
)
from keyhaul.secrets import git_crypt
from keyhaul.secrets.git_crypt import GitCryptKey
from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.secrets.keys.provider import KeyMissError, KeyUse
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.container import Format, SopsFile, parse_sops
from keyhaul.secrets.sops.decrypt import as_sealed, context_of
from keyhaul.secrets.sops.embedded import clear_trees, decoded_ciphertext, holds_encoded
from keyhaul.secrets.sops.envelope import MARKER, open_envelope
from keyhaul.yamlio.tree import Comment, Scalar

SOPS, GIT_SECRET, GIT_CRYPT = "sops", "git-secret", "git-crypt"
# An example in a manual is cut short.
ENVELOPE = re.compile(rb"ENC\[AES256_GCM,data:[\w+/=]+,iv:([\w+/=]{44}),tag:[\w+/=]{24},type:\w+\]")
_MARKER = MARKER.encode()
_AGE_FILE = (b"age-encryption.org/v1\n", b"-----BEGIN AGE ENCRYPTED FILE-----")
# The header of an age file in base64, an OpenPGP message, Ansible Vault, and `openssl enc`.
_FOREIGN = re.compile(
    rb"YWdlLWVuY3J5cHRpb24ub3JnL3Yx|-----BEGIN PGP MESSAGE-----(?s:.){0,200}?[\w+/]{60}"
    rb"|\$ANSIBLE_VAULT;\d\.\d;AES|U2FsdGVkX1[\w+/]{30}"
)
_FOREIGN_MARKS = (b"YWdlLWVuY3J5", b"BEGIN PGP MESSAGE", b"$ANSIBLE_VAULT;", b"U2FsdGVkX1")
_SALTED = b"Salted__"
_DEEPEST = 8


@dataclass(repr=False, eq=False)
class Version:
    """One content, under however many names."""

    place: Place
    """The first commit that has it, once the walk has come to one."""
    layers: list["Layer"] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)

    @property
    def doubts(self) -> list[str]:
        """Why it may hold more than was read."""
        return list(dict.fromkeys([*(each.closed for each in self.layers if each.closed), *self.damage]))


@dataclass(repr=False, eq=False)
class Layer:
    """What one key opens: a file, one coat of its encryption, or a SOPS file in one of its values."""

    version: Version
    scheme: str
    name: str
    within: KeyPath = ()
    depth: int = 0
    sops: SopsFile | None = None
    addressees: frozenset[str] = frozenset()
    """The subkeys that an OpenPGP message names."""
    key: bytes | GitCryptKey | None = None
    closed: str | None = None
    values: list[Value] = field(default_factory=list)
    texts: list[bytes] = field(default_factory=list)
    """What else it shows, such as comments."""


class Versions:
    def __init__(self, opener: Opener, crypt_keys: list[GitCryptKey]) -> None:
        self._opener = opener
        self._crypt_keys = [(key, KeyUse(GIT_CRYPT, "", "of the repository")) for key in crypt_keys]
        self._known: dict[bytes, Version] = {}
        self._data_keys: dict[str, bytes] = {}
        self._waiting: dict[str, list[Layer]] = defaultdict(list)
        self._openable: list[tuple[Layer, bytes]] = []

    def __iter__(self) -> Iterator[Version]:
        return iter(self._known.values())

    def of(self, data: bytes, place: Place) -> Version | None:
        """None for a file with no encryption."""
        if not _may_be_encrypted(data):
            return None
        digest = hashlib.sha256(data).digest()
        if not (version := self._known.get(digest)):
            version = self._known[digest] = Version(place)
            self._read(version, data, place.path, None)
            while self._openable:
                self._open_sops(*self._openable.pop())
        elif not version.place.commit:
            version.place = place
        return version

    def _read(self, version: Version, data: bytes, name: str, outer: Layer | None) -> None:
        """`outer` is the layer whose plaintext this is."""
        depth = outer.depth + 1 if outer else 0
        if depth > _DEEPEST:
            version.damage.append("it is encrypted too many times over")
        elif data.startswith(git_crypt.MAGIC):
            self._unwrap(Layer(version, GIT_CRYPT, name, depth=depth), data)
        elif addressees := addressees_of(data):
            self._unwrap(Layer(version, GIT_SECRET, name, depth=depth, addressees=addressees), data)
        elif data.startswith(_AGE_FILE):
            version.damage.append("it is encrypted with age alone, which keyhaul does not read")
        elif is_pgp_message(data) and name.endswith((".secret", ".gpg", ".asc")):
            version.damage.append("the OpenPGP message is damaged")
        elif sops := _sops_in(data, name):
            self._add_sops(Layer(version, SOPS, name, depth=depth, sops=sops), outer)
            if outer:
                outer.texts.append(ENVELOPE.sub(b"", data))
        elif outer:
            self._take_file(outer, data)
        else:
            values = [Value(*leaf) for tree in clear_trees(data) for leaf in leaves_of(tree)]
            self._without_nested(Layer(version, "", name), values, data)

    def _unwrap(self, layer: Layer, data: bytes) -> None:
        layer.version.layers.append(layer)
        try:
            if layer.scheme == GIT_CRYPT:
                data, _, layer.key = self._opener.open_git_crypt(data, lambda: iter(self._crypt_keys))
            else:
                data, _ = self._opener.keyring.open_pgp_message(data)
        except KeyhaulError as error:
            layer.closed = error.message
        else:
            self._read(layer.version, data, layer.name, layer)

    def _take_file(self, layer: Layer, data: bytes) -> None:
        layer.texts.append(data)
        layer.values += self._without_nested(layer, values_of_file(data, layer.name), data)

    def _add_sops(self, layer: Layer, outer: Layer | None) -> None:
        assert layer.sops
        layer.version.layers.append(layer)
        layer.closed = "no key opens this file"
        if outer and not layer.within:  # what SOPS leaves in clear, the outer layer still hides
            for leaves in map(leaves_of, layer.sops.documents):
                clear = [leaf for leaf in leaves if not leaf[1].startswith(_MARKER)]
                outer.values += self._without_nested(outer, list(values_among(clear, clear)))
        marks = _marks(layer.sops)
        for key in {self._data_keys[mark] for mark in marks if mark in self._data_keys}:
            if _fits(layer.sops, key):  # which spares a call to a key service
                self._openable.append((layer, key))
                return
        try:
            key, _ = self._opener.keyring.data_key(layer.sops.metadata.groups, layer.sops.metadata.threshold)
        except KeyhaulError as error:
            layer.closed = error.message
            for mark in marks:
                self._waiting[mark].append(layer)
        else:
            self._openable.append((layer, key))

    def _open_sops(self, layer: Layer, key: bytes) -> None:
        """The MAC is not checked: it would not stop a reader either."""
        assert layer.sops
        if layer.key or len(key) != 32:
            return
        layer.key, layer.closed = key, None
        for mark in _marks(layer.sops):
            self._data_keys[mark] = key
            # A version from before we were let in has the same data key.
            earlier = self._waiting.pop(mark, ())
            self._openable += [(each, key) for each in earlier if each.sops and _fits(each.sops, key)]
        cipher = AESGCM(key)
        for document in as_sealed(layer.sops, cipher):
            secret: list[Leaf] = []
            clear: list[Leaf] = []
            for path, node in nodes_of(document):
                text = node.text if isinstance(node, Comment) else node
                if not (isinstance(text, str) and text.startswith(MARKER)):
                    clear += [] if isinstance(node, Comment) else [(path, text_of(node))]
                elif (opened := _opened(text, cipher, path)) is None:
                    layer.version.damage.append("a value does not decrypt")
                elif isinstance(opened, Comment) or isinstance(node, Comment):
                    layer.texts.append(text_of(opened.text if isinstance(opened, Comment) else opened))
                else:
                    secret.append((path, text_of(opened)))
            self._without_nested(layer, [Value((*layer.within, *path), text) for path, text in clear])
            if layer.sops.format is Format.BINARY and secret and not layer.within:
                self._read(layer.version, secret[0][1], layer.name, layer)
                continue
            values = list(values_among(secret, clear + secret))
            for value in values:
                value.key_path = (*layer.within, *value.key_path)
            layer.values += self._without_nested(layer, values)

    def _without_nested(self, layer: Layer, values: list[Value], around: bytes = b"") -> list[Value]:
        """A value that is a SOPS file becomes a layer. Any other ciphertext is a doubt."""
        kept, stray = [], _nonces(around)
        for value in values:
            nonces = _nonces(value.text)
            name = str(value.key_path[-1]) if value.key_path else ""
            files = (_sops_in(each, name) for each in value.decodings if nonces)
            if (sops := next(filter(None, files), None)) and layer.depth < _DEEPEST:
                within = value.key_path or ("",)
                self._add_sops(Layer(layer.version, SOPS, name, within, layer.depth + 1, sops), None)
                layer.texts += [ENVELOPE.sub(b"", each) for each in value.decodings if _MARKER in each]
                stray -= nonces
            else:
                kept.append(value)
                stray |= nonces
                try:
                    unpacked(value.decodings[-1])
                except LimitError as error:
                    layer.version.damage.append(error.message)
        texts = (around, *(text for value in kept for text in value.decodings))
        if any(_is_foreign(text) and not _nonces(text) for text in texts):
            layer.version.damage.append("it has ciphertext of another tool, which keyhaul does not read")
        if stray:
            layer.version.damage.append("it has SOPS ciphertext that is not part of a whole SOPS file")
        return kept


def addressees_of(data: bytes) -> frozenset[str]:
    """Empty for anything but an OpenPGP message."""
    if is_pgp_message(data):
        from keyhaul.secrets.keys.pgp.packets import recipients_of

        with suppress(KeyMissError):
            return recipients_of(data)
    return frozenset()


def _may_be_encrypted(data: bytes) -> bool:
    is_whole = data.startswith((git_crypt.MAGIC, *_AGE_FILE)) or is_pgp_message(data)
    return is_whole or _MARKER in data or holds_encoded(data) or _is_foreign(data)


def _is_foreign(data: bytes) -> bool:
    if data.startswith(_SALTED):
        return True
    return any(mark in data for mark in _FOREIGN_MARKS) and bool(_FOREIGN.search(data))


def _nonces(data: bytes) -> set[bytes]:
    if len(data) < 100:
        return set()
    return set(ENVELOPE.findall(data + decoded_ciphertext(data) if holds_encoded(data) else data))


def _sops_in(data: bytes, name: str) -> SopsFile | None:
    with suppress(KeyhaulError):
        if (sops := parse_sops(data, name)) and sops.metadata:
            return sops
    return None


def _marks(sops: SopsFile) -> list[str]:
    """A version with the same data key keeps one of them: an edit the wrapped keys, `updatekeys` the MAC."""
    return [sops.metadata.mac, *(key.text("enc") for group in sops.metadata.groups for key in group)]


def _fits(sops: SopsFile, key: bytes) -> bool:
    with suppress(IntegrityError):
        open_envelope(sops.metadata.mac, AESGCM(key), sops.metadata.last_modified)
        return True
    return False


def _opened(envelope: str, cipher: AESGCM, path: KeyPath) -> Scalar | Comment:
    """None if it does not decrypt. A comment may have been sealed for a collection further up."""
    for length in range(len(path), -1, -1):
        with suppress(IntegrityError):
            return open_envelope(envelope, cipher, context_of(path[:length]))
    return None
