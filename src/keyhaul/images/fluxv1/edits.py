"""Writes a tag where a path keeps it: in a manifest, a kustomization or fluxd's patch file."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from keyhaul.dialects.fluxv1.generate import flux_id
from keyhaul.errors import InputError, KeyhaulError, KeyPath
from keyhaul.images.fluxv1.workloads import Container, containers_of, is_release, value_at
from keyhaul.images.workspace import Workspace
from keyhaul.model import Manifest, ObjectId, dig
from keyhaul.source.snapshot import Kind, join


class Edit(NamedTuple):
    path: str
    """The synced path that gives the object."""
    manifest: Manifest
    container: Container
    tag: str


def in_manifest(workspace: Workspace, edit: Edit) -> bool:
    """False if no file of the path has the image."""
    for file in _files_for(workspace, edit):
        for number, prefix, body in _objects(workspace.documents(file)):
            if container := _counterpart(edit, body):
                value = container.value_for(body, edit.tag)
                workspace.set(file, number, (*prefix, *container.paths[-1]), value)
                return True
    return False


def _files_for(workspace: Workspace, edit: Edit) -> Iterator[str]:
    manifest, files = edit.manifest, workspace.files
    if not manifest.built_by:
        yield manifest.file
        return
    # Patches come first, since they win. A base outside the path may serve other clusters too.
    folder = posixpath.dirname(manifest.built_by)
    beside = [
        join(folder, name) for name in sorted(files.listing(folder)) if name.endswith((".yaml", ".yml"))
    ]
    top = files.resolve(edit.path)
    for file in (*(each for each in beside if each != manifest.file), manifest.file):
        is_usable = False
        if (not top or file.startswith(f"{top}/")) and files.kind(file) is Kind.FILE:
            with suppress(KeyhaulError):  # then the build has not used it
                is_usable = manifest.id.kind.encode() in files.peek(file).data and bool(
                    workspace.documents(file)
                )
        if is_usable:
            yield file


def _objects(documents: list[Any]) -> Iterator[tuple[int, KeyPath, Any]]:
    def within(body: Any, prefix: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        if str(dig(body, "kind")).endswith("List") and isinstance(dig(body, "items"), list):
            for index, item in enumerate(body["items"]):
                is_bare = isinstance(item, dict) and body["kind"] != "List"
                implied = {"kind": body["kind"].removesuffix("List")}
                yield from within(implied | item if is_bare else item, (*prefix, "items", index))
        else:
            yield prefix, body

    for number, document in enumerate(documents):
        yield from ((number, *found) for found in within(document, ()))


def _id_of(body: Any) -> ObjectId:
    fields = (["kind"], ["metadata", "namespace"], ["metadata", "name"])
    return ObjectId("", *(str(dig(body, *field) or "") for field in fields))


def _counterpart(edit: Edit, body: Any) -> Container | None:
    """The container as a file has it, if that is where its tag comes from."""
    manifest, container, written = edit.manifest, edit.container, _id_of(body)
    if manifest.built_by:  # which may have added a namespace, a prefix and a suffix
        is_same = written.kind == manifest.id.kind and bool(written.name) and written.name in manifest.id.name
    else:
        is_same = written == manifest.id._replace(group="")
    if not is_same:
        return None
    if is_release(manifest):
        path = container.paths[-1]
        return container if value_at(body, path) == value_at(manifest.body, path) else None
    stored = containers_of(replace(manifest, body=body | {"apiVersion": manifest.body["apiVersion"]}))
    return next((each for each in stored if each[:2] == container[:2]), None)


def in_kustomization(workspace: Workspace, edit: Edit) -> None:
    file, name = edit.manifest.built_by, edit.container.image.name
    if not file or is_release(edit.manifest) or workspace.files.kind(file) is not Kind.FILE:
        raise InputError("no file in the path holds this tag", hint="set it in a file or a patch of the path")
    images = dig(workspace.documents(file)[0], "images") or []
    for index, each in enumerate(images):
        if (dig(each, "newName") or dig(each, "name")) == name:
            workspace.set(file, 0, ("images", index, "newTag"), edit.tag)
            return
    entry = {"name": name, "newTag": edit.tag}
    if images:
        workspace.set(file, 0, ("images", len(images)), entry)
    else:
        workspace.set(file, 0, ("images",), [entry])


def in_patch_file(workspace: Workspace, file: str, edit: Edit) -> None:
    """Adds to the object's patch what fluxd would, and keeps the rest of the file."""
    manifest, path = edit.manifest, edit.container.paths[-1]
    value = edit.container.value_for(manifest.body, edit.tag)
    is_there = workspace.files.kind(file) or file in workspace.changed()
    documents = workspace.documents(file) if is_there else []
    numbers = [n for n, each in enumerate(documents) if flux_id(_id_of(each)) == flux_id(manifest.id)]
    number = numbers[-1] if numbers else len(documents)
    patch = documents[number] if numbers else None
    if not numbers:
        metadata = {key: text for key in ("name", "namespace") if (text := getattr(manifest.id, key))}
        patch = {"apiVersion": manifest.body["apiVersion"], "kind": manifest.id.kind, "metadata": metadata}
        workspace.set(file, number, (), patch)
    if is_release(manifest):
        _set_deep(workspace, file, number, path, value)
        return
    field, item = path[:-2], {"name": edit.container.name, "image": value}
    listed = value_at(patch, field) or []
    for index, each in enumerate(listed):
        if dig(each, "name") == edit.container.name:
            workspace.set(file, number, (*field, index, "image"), value)
            return
    # Without this, the patch's own order would become that of the containers.
    order = (*field[:-1], f"$setElementOrder/{field[-1]}")
    if value_at(patch, order) is None:
        names = [{"name": each.get("name")} for each in value_at(manifest.body, field)]
        _set_deep(workspace, file, number, order, names)
    _set_deep(workspace, file, number, *(((*field, len(listed)), item) if listed else (field, [item])))


def _set_deep(workspace: Workspace, file: str, number: int, path: KeyPath, value: object) -> None:
    """Makes the tables on the way, too."""
    document = workspace.documents(file)[number]
    while len(path) > 1 and value_at(document, path[:-1]) is None:
        path, value = path[:-1], {path[-1]: value}
    workspace.set(file, number, path, value)
