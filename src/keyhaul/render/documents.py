"""Tells manifests from other YAML, and checks what every object must get right."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from keyhaul.errors import InputError, KeyPath, located
from keyhaul.model import SECRET, Manifest, Object, Skipped, dig
from keyhaul.render.ciphertext import may_stay_encrypted, refuse_ciphertext, refuse_envelopes
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Stored
from keyhaul.secrets.sops.container import Format
from keyhaul.yamlio.objects import leaves, to_object
from keyhaul.yamlio.tree import Mapping, Node

IsSecret = Callable[[KeyPath, Any], bool]

_NOT_A_MANIFEST = "not a manifest: it lacks apiVersion, kind or metadata"
_CORE_VERSIONS = ("v1", "apps/v1", "batch/v1")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_TYPE_NAMES = {bool: "a boolean", int: "a number", float: "a number", dict: "a map", list: "a list"}


def needs_decrypting(stored: Stored) -> bool:
    """Whether a file found by scanning is for us. sops leaves keys readable, so they tell."""
    sops = stored.sops
    if sops is None or sops.format is Format.BINARY:
        return True
    return any(map(_is_manifest, sops.documents)) and not stays_encrypted(stored)


def stays_encrypted(stored: Stored) -> bool:
    """Whether a SOPS file is meant for something in the cluster that decrypts it."""
    documents = [tree for tree in stored.sops.documents if tree.entries()] if stored.sops else []
    with located(stored.path):
        exempt = [may_stay_encrypted(to_object(tree)) for tree in documents if "kind" in tree]
    if any(exempt) and not (all(exempt) and len(exempt) == len(documents)):
        raise InputError(
            "some of its objects are to stay encrypted and others are not, but one MAC covers them all",
            file=stored.path,
            hint="move the SopsSecret, or the object annotated decrypt: disabled, to a file of its own",
        )
    return any(exempt)


def read_manifests(files: Files, path: str) -> Iterator[Manifest | Skipped]:
    stored = files.peek(path)
    if needs_decrypting(stored):
        yield from manifests_in(files.read(path))
    elif stays_encrypted(stored):
        yield from manifests_in(stored.as_it_is())
    else:
        yield Skipped(path, f"{_NOT_A_MANIFEST}; left encrypted")


def manifests_in(file: File, is_secret: IsSecret | None = None) -> Iterator[Manifest | Skipped]:
    """`is_secret` is for a program's output, where the file cannot know what was encrypted."""
    trees = [
        tree
        for tree in file.trees()
        if tree is not None and (not isinstance(tree, Mapping) or tree.entries())
    ]
    if not trees:
        yield Skipped(file.path, "it holds no document")
    for number, tree in enumerate(trees, 1):
        line = tree.line if isinstance(tree, Mapping) else None
        which = f"document {number}: " if len(trees) > 1 else ""
        with located(file.path, line):
            if not _is_manifest(tree):
                _check_other_document(tree)
                yield Skipped(file.path, which + _NOT_A_MANIFEST, surprising=_lists_manifests(tree))
                continue
            body, secret_paths = file.convert(tree)
            for item, prefix in _expand_lists(body, ()):
                if dig(item, "metadata", "annotations", "config.kubernetes.io/local-config") in (
                    "true",
                    True,
                ):
                    yield Skipped(file.path, f"{which}annotated config.kubernetes.io/local-config")
                else:
                    yield _checked(Manifest(item, file.path, line, is_secret or _at(secret_paths, prefix)))


def _at(secret_paths: frozenset[KeyPath], prefix: KeyPath) -> IsSecret:
    return lambda path, _: prefix + path in secret_paths


def _is_manifest(tree: Node) -> bool:
    """Lenient, so that a manifest which lacks one of its fields is an error and not passed over."""
    if not isinstance(tree, Mapping):
        return False
    keys = {entry.key for entry in tree.entries() if isinstance(entry.key, str)}
    if {"apiVersion", "kind"} <= keys:
        is_core = tree.get("apiVersion") in _CORE_VERSIONS and tree.get("kind") != "Config"
        return is_core or not keys.isdisjoint(("metadata", "items", "<<"))
    return not keys.isdisjoint(("apiVersion", "kind")) and not keys.isdisjoint(("metadata", "<<"))


def _lists_manifests(tree: Node) -> bool:
    return isinstance(tree, list) and any(isinstance(item, Mapping) and _is_manifest(item) for item in tree)


def _check_other_document(tree: Node) -> None:
    try:
        document = to_object(tree)
    except InputError:
        return  # a template, or another tool's YAML with keys that are not text
    refuse_envelopes(document)


def _expand_lists(body: Any, prefix: KeyPath) -> Iterator[tuple[Object, KeyPath]]:
    if not isinstance(body, dict):
        raise InputError("an item of the list is not an object", key_path=prefix)
    kind = body.get("kind")
    if not (
        isinstance(kind, str) and kind.endswith("List") and isinstance(body.get("items", 0), list | None)
    ):
        yield body, prefix
        return
    if "sops" in body:
        refuse_envelopes(body)
    for index, item in enumerate(body["items"] or ()):
        if isinstance(item, dict) and kind != "List":  # the API server leaves these out of its own lists
            item = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List"), **item}
        yield from _expand_lists(item, (*prefix, "items", index))


def _checked(manifest: Manifest) -> Manifest:
    body = manifest.body
    identity = [("apiVersion",), ("kind",), ("metadata", "name")]
    if dig(body, "metadata", "namespace") not in (None, ""):
        identity.append(("metadata", "namespace"))
    for path in identity:
        value = dig(body, *path)
        if not isinstance(value, str) or not value:
            refuse_envelopes(body)
            raise InputError(
                "a manifest needs this field" if value in (None, "") else _not_a_string(value),
                key_path=path,
                hint="if the file is not meant for the cluster, list it in .sourceignore",
            )
    if any(path[-1] in ("name", "namespace") and dig(body, *path) in (".", "..") for path in identity):
        raise InputError("a name cannot be . or ..", key_path=("metadata",))
    refuse_ciphertext(manifest)
    with located(manifest.file, manifest.line, str(manifest.id)):
        _check_values(manifest)
    return manifest


def _check_values(manifest: Manifest) -> None:
    body = manifest.body
    is_secret = manifest.id.type == SECRET
    for field in [("metadata", "annotations"), *([("data",), ("stringData",)] if is_secret else [])]:
        if not isinstance(dig(body, *field), dict | None):
            raise InputError("this must be a map", key_path=field)
    for key, value in (body.get("stringData") or {}).items() if is_secret else ():
        if not isinstance(value, str):
            hint = "quote it; in an encrypted file use `sops edit`, and check that sops kept its digits"
            raise InputError(_not_a_string(value), key_path=("stringData", key), hint=hint)
    for path, value in leaves(body):
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError("Kubernetes has no infinity or NaN", key_path=path, hint="put it in quotes")
        if isinstance(value, str) and _NOT_UTF8.search(value) and not (is_secret and path[0] == "stringData"):
            raise InputError("the value is not UTF-8 text", key_path=path, hint="give it as base64")


def _not_a_string(value: object) -> str:
    return f"the value must be a string, but YAML reads it as {_TYPE_NAMES.get(type(value), 'null')}"
