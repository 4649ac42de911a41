"""Puts off kustomize runs and decryptions. Each yields a placeholder object, named by a digest of its inputs.

A placeholder passes through the renderers like any object, so the unit that ends up with it is the unit
that holds the piece, and two commits have the same placeholder only if the piece has the same inputs.
"""

import base64
import copy
import hashlib
import json
import posixpath
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

from keyhaul.build.kustomize.batch import Contents
from keyhaul.build.kustomize.references import KUSTOMIZATION_NAMES
from keyhaul.errors import KeyhaulError
from keyhaul.memo import Memo
from keyhaul.model import Manifest, Object, ObjectId, dig
from keyhaul.secrets.file import File
from keyhaul.secrets.opener import Stored
from keyhaul.secrets.sops.container import Format
from keyhaul.source.snapshot import Kind, Snapshot, join
from keyhaul.yamlio.objects import load_yaml, to_object

T = TypeVar("T")

_GROUP = "spared.keyhaul.dev"
DIGEST = re.compile(r"spared[0-9a-f]{32}")
# What the tree is made of, and what could turn into it.
_DECLARES = re.compile(
    rb"kustomize\.toolkit\.fluxcd\.io/v|GitRepository|[Hh]elmChart|helm\.fluxcd\.io/|argoproj\.io/v"
    rb"|FluxInstance|ResourceSet|(?:kustomize|helm)-controller|flux2|flux-instance"
    rb"""|kubeConfig|argoproj\.io/secret-type\\?["']?:\s*\\?["']?(?:cluster|ENC\[)"""
)
_RENAMES = re.compile(
    rb"""(?i)replacements|transformers|kind:\s*\w+Generator|allow(?:Name|Kind)Change|\bvars:"""
    rb"""|path\\?["']?:\s*\\?["']?/(?:kind|apiVersion|metadata|metadata/name|metadata/namespace)(?![\w/])"""
)
_AFFIXES = re.compile(rb"(?i)namePrefix|nameSuffix|needs-hash")
_GENERATORS = {"secretgenerator": "Secret", "configmapgenerator": "ConfigMap"}
_CONFIGURATION = ("Kustomization", "Component", "ksops", "HelmRelease", "Application", "ApplicationSet")


@dataclass(repr=False)
class Piece:
    """A build, or an encrypted file."""

    key: tuple[str, str]
    """The same in both commits, whatever the inputs."""
    contents: Contents
    inner: list["Piece"] = field(default_factory=list)
    """The encrypted files of a build."""

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.key).encode())
        for path, data in self.contents:
            digest.update(f"{path!r} {len(data)} ".encode() + data)
        return f"spared{digest.hexdigest()[:32]}"

    @cached_property
    def text(self) -> bytes:
        return b"\n".join([*(data for _, data in self.contents), *(each.text for each in self.inner)])

    @cached_property
    def is_unpredictable(self) -> bool:
        """Whether its objects can have names that its files do not spell."""
        return bool(_RENAMES.search(self.text))

    def may_define(self, object_id: ObjectId) -> bool:
        """Errs towards yes."""
        if self.is_unpredictable:
            return True
        if object_id.kind.lower().encode() not in self._lower_text:
            return False
        if (
            object_id.kind != "Namespace"
            and object_id.namespace
            and self._namespace not in ("", object_id.namespace)
        ):
            return False
        return any(
            kind == object_id.kind
            and (
                "${" in name
                or name == object_id.name
                or (name in object_id.name and (grows or self._has_affixes))
            )
            for kind, name, grows in self._names
        ) or (object_id.kind == "Namespace" and self._namespace == object_id.name)

    @cached_property
    def _lower_text(self) -> bytes:
        return self.text.lower()

    @cached_property
    def _has_affixes(self) -> bool:
        return bool(_AFFIXES.search(self.text))

    @cached_property
    def _namespace(self) -> str:
        """The one that the top kustomization gives to every object."""
        top = dict(self.contents).get(f"{self.key[1]}/{KUSTOMIZATION_NAMES[0]}", b"")
        namespace = next((each.get("namespace") for each in _documents(top)), None)
        return namespace if isinstance(namespace, str) and "${" not in namespace else ""

    @cached_property
    def _names(self) -> list[tuple[str, str, bool]]:
        """Kinds and names, and whether a hash may be appended."""
        names = [each for piece in self.inner for each in piece._names]
        for document in (each for _, data in self.contents for each in _documents(data)):
            names.append((str(document.get("kind")), str(dig(document, "metadata", "name")), False))
            for key, entries in document.items():
                if (kind := _GENERATORS.get(key.lower())) and isinstance(entries, list):
                    names += [(kind, str(dig(each, "name") or ""), True) for each in entries]
        return names


def _documents(data: bytes) -> Iterator[Object]:
    def expanded(values: Any) -> Iterator[Object]:
        for value in values if isinstance(values, list) else ():
            if isinstance(value, dict):
                yield value
                yield from expanded(value.get("items"))

    with suppress(KeyhaulError):  # a generator's file, which need not be YAML
        yield from expanded(load_yaml(data))


def is_placeholder(manifest: Manifest) -> bool:
    return manifest.id.group == _GROUP


def _placeholder(piece: Piece, form: Format | None = None) -> bytes:
    if form is Format.DOTENV:
        return f"{piece.digest}=\n".encode()
    return json.dumps(
        {"apiVersion": f"{_GROUP}/v1", "kind": "Piece", "metadata": {"name": piece.digest}}
    ).encode()


class BuildSkipper(Memo):
    """For one render of one commit. It stands in front of the memo that both commits share."""

    def __init__(self, shared: Memo, snapshot: Snapshot, wanted: frozenset[tuple[str, str]] | None) -> None:
        """With no `wanted`, nothing is put off."""
        super().__init__()
        self._shared, self._snapshot, self._wanted = shared, snapshot, wanted
        self.pieces: dict[str, Piece] = {}
        self._encoded: dict[str, bytes] = {}
        self.blocked: list[Piece] = []
        """Builds that are due, but whose files have yet to be decrypted."""

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        match key:
            case ("build", str(top), tuple(contents), *_) if self._wanted is not None:
                if piece := self._spared_build(Piece(("build", top), contents)):
                    return cast(T, _placeholder(piece))
            case ("decoys", ("build", str(top), tuple(contents), *_), _) if self._wanted is not None:
                if self._spared_build(Piece(("build", top), contents)):
                    return cast(T, b"")
            case ("manifests", _, _, _, Format(), *_):
                return work()  # a placeholder or a stand-in must not outlive this render
        return self._shared.get(key, work)

    def within(self, scope: Hashable) -> Memo:
        other = copy.copy(self)
        other._shared = self._shared.within(scope)
        return other

    def _spared_build(self, piece: Piece) -> Piece | None:
        text = b"\n".join(data for _, data in piece.contents)
        named = DIGEST.findall(text.decode("latin-1"))
        if b"keyhaul.dev/v1" in text:  # KSOPS puts a whole file in a Secret as base64
            named += [digest for digest, encoded in self._encoded.copy().items() if encoded in text]
        piece.inner = [self.pieces[each] for each in dict.fromkeys(named) if each in self.pieces]
        is_due = piece.key in (self._wanted or ()) or _DECLARES.search(text)
        if is_due and not piece.inner:
            return None
        if is_due:
            self.blocked.append(piece)
        return self.pieces.setdefault(piece.digest, piece)

    def spared_file(self, stored: Stored) -> File | None:
        if self._wanted is None or ("file", stored.path) in self._wanted or not self._can_wait(stored):
            return None
        piece = Piece(("file", stored.path), ((stored.path, stored.data),))
        self.pieces.setdefault(piece.digest, piece)
        data = _placeholder(piece, stored.sops.format if stored.sops else None)
        self._encoded[piece.digest] = base64.b64encode(data)
        return File(stored.path, data)

    def _can_wait(self, stored: Stored) -> bool:
        """Only a SOPS file of this commit that tells with no key what it holds, and is in no chart."""
        snapshot, sops = self._snapshot, stored.sops
        if (
            not sops
            or snapshot.kind(stored.path) is not Kind.FILE
            or snapshot.content(stored.path) != stored.data
        ):
            return False
        folder = stored.path
        while folder:
            folder = posixpath.dirname(folder)
            if snapshot.kind(join(folder, "Chart.yaml")):
                return False
        if sops.format is Format.DOTENV:
            return True
        with suppress(KeyhaulError):
            return not _DECLARES.search(stored.data) and all(
                _is_plain_object(to_object(each)) for each in sops.documents
            )
        return False


def _is_plain_object(document: Any) -> bool:
    names = [dig(document, *path) for path in (("apiVersion",), ("kind",), ("metadata", "name"))]
    is_named = all(isinstance(each, str) and not each.startswith("ENC[") for each in names)
    return is_named and names[1] not in _CONFIGURATION and names[0] != "builtin" and "items" not in document
