"""Tells manifests from other YAML."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from keyhaul.build.checks import checked
from keyhaul.build.ciphertext import may_stay_encrypted, refuse_envelopes
from keyhaul.build.context import Context
from keyhaul.errors import InputError, KeyhaulError, KeyPath, located
from keyhaul.model import NOTHING_SECRET, Manifest, Mask, Object, Skipped, dig
from keyhaul.secrets.file import File
from keyhaul.secrets.opener import Stored
from keyhaul.secrets.sops.container import Format
from keyhaul.yamlio.blanks import stray_blank
from keyhaul.yamlio.objects import to_object
from keyhaul.yamlio.tree import Mapping, Node, decode

_NOT_A_MANIFEST = "not a manifest: it lacks apiVersion, kind or metadata"
_CORE_VERSIONS = ("v1", "apps/v1", "batch/v1")
_LOCAL_CONFIG = "config.kubernetes.io/local-config"
_STAND_INS = {
    "version https://git-lfs": "a Git LFS pointer; keyhaul does not fetch LFS files",
    "-----BEGIN AGE": "encrypted with age alone, not with SOPS",
    "-----BEGIN PGP": "an OpenPGP message that git-secret does not list",
    "$ANSIBLE_VAULT": "encrypted with Ansible Vault",
}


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


def read_manifests(context: Context, path: str) -> Sequence[Manifest | Skipped]:
    stored = context.files.peek(path)

    def read(own: Context) -> tuple[bool, list[Manifest | Skipped]]:
        if needs_decrypting(stored):
            return True, list(manifests_in(own, own.files.read(path)))
        if stays_encrypted(stored):
            return False, list(manifests_in(own, stored.as_it_is()))
        return False, [Skipped(path, f"{_NOT_A_MANIFEST}; left encrypted", doubtful=True)]

    is_opened, found = context.remembered(("manifests", *stored.identity), read)
    if is_opened:
        context.files.read(path)  # so that this pass, too, knows its secrets
    return found


def manifests_in_output(context: Context, name: str, output: bytes) -> Iterator[Manifest]:
    """What a program printed for the file `name`, with no masks yet. Its lines would mean nothing."""
    try:
        for found in context.remembered(
            ("output", name, output), lambda own: list(manifests_in(own, File(name, output)))
        ):
            if isinstance(found, Manifest):
                yield replace(found, line=None)
            elif found.doubtful and output.strip():
                raise InputError(f"part of its output is {_NOT_A_MANIFEST}", file=name)
    except KeyhaulError as error:
        error.line = None
        raise


def manifests_in(context: Context, file: File) -> Iterator[Manifest | Skipped]:
    trees = [
        tree
        for tree in file.trees()
        if tree is not None and (not isinstance(tree, Mapping) or tree.entries())
    ]
    if not trees:
        # Commenting everything out is deliberate. An empty file is as likely a failed `sops ... > file`.
        yield Skipped(file.path, "it holds no document", doubtful=not file.data.strip())
    for number, tree in enumerate(trees, 1):
        line = tree.line if isinstance(tree, Mapping) else None
        with located(file.path, line):
            for found in _in_document(file, tree, line):
                if isinstance(found, Manifest):
                    yield _checked(context, found, file, trees[number : number + 1])
                else:
                    yield replace(found, reason=f"document {number}: {found.reason}") if trees[1:] else found


def _checked(context: Context, manifest: Manifest, file: File, following: Sequence[Node]) -> Manifest:
    try:
        return checked(context, manifest)
    except InputError as error:
        end = next((tree.line for tree in following if isinstance(tree, Mapping)), None)
        error.hint = stray_blank(decode(file.data), manifest.line or 1, end and end - 1) or error.hint
        raise


def _in_document(file: File, tree: Node, line: int | None) -> Iterator[Manifest | Skipped]:
    if not _is_manifest(tree):
        _check_other_document(tree)
        guess = _likely_mistake(tree)
        yield Skipped(file.path, guess or _NOT_A_MANIFEST, surprising=bool(guess), doubtful=True)
        return
    if isinstance(tree, Mapping) and sum(entry.key == "kind" for entry in tree.entries()) > 1:
        raise InputError("one document has two kinds", hint="put --- between objects")
    body, secret_paths = file.convert(tree)
    items = list(_expand_lists(body, (), secret_paths))
    if not items:
        yield Skipped(file.path, "a List with no items")
    for item, paths in items:
        if dig(item, "metadata", "annotations", _LOCAL_CONFIG) in ("true", True):
            yield Skipped(file.path, f"annotated {_LOCAL_CONFIG}")
        else:
            yield Manifest(item, file.path, line, Mask(paths) if paths else NOTHING_SECRET)


def _is_manifest(tree: Node) -> bool:
    """Lenient, so that a manifest which lacks one of its fields is an error and not passed over."""
    if not isinstance(tree, Mapping):
        return False
    keys = {entry.key for entry in tree.entries() if isinstance(entry.key, str)}
    if {"apiVersion", "kind"} <= keys:
        is_core = tree.get("apiVersion") in _CORE_VERSIONS and tree.get("kind") != "Config"
        return is_core or not keys.isdisjoint(("metadata", "items", "<<"))
    return not keys.isdisjoint(("apiVersion", "kind")) and not keys.isdisjoint(("metadata", "<<"))


def _likely_mistake(tree: Node) -> str | None:
    if isinstance(tree, str) and "apiVersion:\u00a0" in tree:
        return f"{_NOT_A_MANIFEST}; its colons are followed by no-break spaces, so type plain ones"
    if isinstance(tree, str):
        return next((what for start, what in _STAND_INS.items() if tree.startswith(start)), None)
    if isinstance(tree, list) and any(isinstance(item, Mapping) and _is_manifest(item) for item in tree):
        return "manifests in a bare list; wrap them in a List, or separate them with ---"
    keys = {str(entry.key).lower() for entry in tree.entries()} if isinstance(tree, Mapping) else set()
    is_near_miss = {"apiversion", "kind"} <= keys and not keys.isdisjoint(("metadata", "spec"))
    return f"{_NOT_A_MANIFEST}; check their spelling" if is_near_miss else None


def _check_other_document(tree: Node) -> None:
    try:
        document = to_object(tree)
    except InputError:
        return  # a template, or another tool's YAML with keys that are not text
    refuse_envelopes(document)


def _expand_lists(
    body: Any, prefix: KeyPath, secret: frozenset[KeyPath]
) -> Iterator[tuple[Object, frozenset[KeyPath]]]:
    if not isinstance(body, dict):
        raise InputError("an item of the list is not an object", key_path=prefix)
    kind = body.get("kind")
    if not (
        isinstance(kind, str) and kind.endswith("List") and isinstance(body.get("items", 0), list | None)
    ):
        yield body, secret
        return
    if "sops" in body:
        refuse_envelopes(body)
    by_item: dict[KeyPath, set[KeyPath]] = defaultdict(set)
    for path in secret:
        by_item[path[:2]].add(path[2:])
    for index, item in enumerate(body["items"] or ()):
        if isinstance(item, dict) and kind != "List":  # the API server leaves these out of its own lists
            item = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List"), **item}
        yield from _expand_lists(item, (*prefix, "items", index), frozenset(by_item["items", index]))
