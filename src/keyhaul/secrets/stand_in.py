"""Values that take the place of those that no key opens, so that a repository can still be rendered."""

import base64
import hashlib
import re
import string
from contextlib import suppress
from itertools import product

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.errors import IntegrityError, KeyPath
from keyhaul.model import ANNOTATION_VALUES
from keyhaul.secrets.sops.container import Format, SopsFile
from keyhaul.secrets.sops.decrypt import Decrypting
from keyhaul.yamlio.tree import Comment, Mapping, Scalar, Timestamp

# The base64 of each of these triples is lower-case letters and digits. So one text is at once
# a DNS name and valid base64, and what it decodes to is a DNS name too.
_LETTERS = ("jknorsvwz", "ghijklmno", string.ascii_lowercase)
_MARK = "nilsop"
_TEXT = re.compile(rf"{_MARK}[a-z]{{12}}|{base64.b64encode(_MARK.encode()).decode()}[a-z0-9]{{16}}")
_NUMBERS = range(1_987_000_000, 1_988_000_000)
_ENVELOPE = re.compile(r"ENC\[AES256_GCM,data:([A-Za-z0-9+/]+)=*,iv:[^,]+,tag:[^,]+,type:(\w+)\]\s*")

_WORDS = {
    "kustomize.config.k8s.io/needs-hash": ("true", "false"),
    "kustomize.config.k8s.io/behavior": ("create", "merge", "replace"),
    "config.kubernetes.io/local-config": ("true", "false"),
    "argocd.argoproj.io/sync-wave": ("0",),
    "argocd.argoproj.io/hook": ("Sync", "PreSync", "PostSync"),
    "argocd.argoproj.io/hook-delete-policy": ("BeforeHookCreation", "HookSucceeded", "HookFailed"),
    **ANNOTATION_VALUES,
}
_KUSTOMIZE = "kustomize.config.k8s.io"
# An apiVersion and a kind, with the fields that give it away.
_TYPES = (
    ("v1", "Secret", ("data", "stringData", "type")),
    ("v1", "ConfigMap", ("data", "binaryData")),
    ("v1", "List", ("items",)),
    (f"{_KUSTOMIZE}/v1beta1", "Kustomization", ("resources", "secretGenerator", "configMapGenerator")),
    (f"{_KUSTOMIZE}/v1alpha1", "Component", ("resources", "secretGenerator", "configMapGenerator")),
)


def stand_in_documents(file: SopsFile) -> list[Mapping]:
    """What `decrypt_documents` would give, with a stand-in for each encrypted leaf."""
    return [_StandInWalk(file, document).mapping(document, (), False) for document in file.documents]


def opaque_content(ciphertext: bytes) -> bytes:
    """For a file of which nothing is known. As YAML, dotenv or INI it is a comment."""
    return f"# {_text(hashlib.sha256(ciphertext).digest())}\n".encode()


def holds_stand_in(value: object) -> bool:
    """In a value or a key at any depth, bare or in base64. A boolean or a guessed word cannot be told."""
    waiting = [value]
    while waiting:
        match waiting.pop():
            case dict() as fields:
                waiting += [*fields, *fields.values()]
            case list() as items:
                waiting += items
            case leaf if _is_stand_in(leaf):
                return True
    return False


def _is_stand_in(leaf: object) -> bool:
    if isinstance(leaf, int | float):
        return _NUMBERS.start <= leaf < _NUMBERS.stop
    if not isinstance(leaf, str):
        return False
    with suppress(ValueError):
        if _TEXT.search(base64.b64decode(leaf).decode("latin-1")):
            return True
    return _TEXT.search(leaf) is not None


def _text(digest: bytes) -> str:
    places = zip(digest, product(range(4), _LETTERS), strict=False)
    word = _MARK + "".join(letters[byte % len(letters)] for byte, (_, letters) in places)
    return base64.b64encode(word.encode()).decode()


def _length(envelope: object) -> int | None:
    """AES-GCM does not pad, so the plaintext is as long as the ciphertext."""
    match = _ENVELOPE.fullmatch(envelope) if isinstance(envelope, str) else None
    return len(match[1]) * 3 // 4 if match else None


def _guess_type(document: Mapping, path: KeyPath) -> dict[str, str]:
    if path[:1] == ("items",) and isinstance(items := document.get("items"), list):
        maps = [item for item in items if isinstance(item, Mapping)]
        document = maps[path[1]] if isinstance(path[1], int) and path[1] < len(maps) else Mapping()
    written = document.get("kind")
    for api_version, kind, fields in _TYPES:
        if written == kind or (_length(written) == len(kind) and any(name in document for name in fields)):
            return {"apiVersion": api_version, "kind": kind}
    return {}


class _StandInWalk(Decrypting):
    def __init__(self, file: SopsFile, document: Mapping) -> None:
        super().__init__(file.metadata, AESGCM(bytes(32)), keeps_places=False)
        self._document = document if file.format in (Format.YAML, Format.JSON) else Mapping()

    def _comment(self, comment: Comment, path: KeyPath) -> Comment:
        return Comment(" encrypted", comment.inline) if _length(comment.text) else comment

    def _open(self, leaf: Scalar, path: KeyPath) -> Scalar | Comment:
        match = _ENVELOPE.fullmatch(leaf) if isinstance(leaf, str) else None
        if match is None:
            return super()._open(leaf, path)  # which says what is wrong with it
        digest = hashlib.sha256(match[0].strip().encode(errors="replace")).digest()
        number = _NUMBERS[int.from_bytes(digest[:4]) % len(_NUMBERS)]
        match match[2]:
            case "str" | "bytes":
                return self._word(path, _length(leaf)) or _text(digest)
            case "int":
                return number
            case "float":
                return number + 0.5
            case "bool":
                return False
            case "time":
                return Timestamp("2001-01-01T00:00:00Z")
            case "comment":
                return Comment(" encrypted")
        raise IntegrityError(
            "the encrypted value has no known type", key_path=path, hint="restore the file from Git"
        )

    def _word(self, path: KeyPath, length: int | None) -> str | None:
        """For the fields that allow only a few words."""
        own = path[2:] if path[:1] == ("items",) else path
        if own in (("apiVersion",), ("kind",)):
            return _guess_type(self._document, path).get(str(own[0]))
        if path[-2:-1] == ("annotations",) and (words := _WORDS.get(str(path[-1]))):
            return next((word for word in words if len(word) == length), words[0])
        return None
