"""Finds an encrypted file of an application, with no key and no network."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.ksops import Generator, is_ksops
from keyhaul.build.kustomize.references import (
    BUILT_IN_FIELDS,
    KUSTOMIZATION_FIELDS,
    Role,
    kustomization_in,
    references,
)
from keyhaul.build.place import Place
from keyhaul.dialects.argo.own_plugin import looks_encrypted
from keyhaul.errors import KeyhaulError
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.objects import load_yaml


def find_encrypted(files: Files, folder: str) -> str | None:
    """In the folder, or anywhere that its kustomizations lead."""
    waiting, seen = [Place(files, files.resolve(folder))], set()
    while waiting:
        place = waiting.pop()
        if place in seen:
            continue
        seen.add(place)
        with suppress(KeyhaulError):  # whichever tool renders the application will report it
            if place.kind is Kind.FILE and looks_encrypted(place):
                return place.path
            if place.kind is Kind.FOLDER:
                names = [
                    name
                    for name, kind in files.listing(place.path).items()
                    if kind is not Kind.FOLDER or name[0] != "."
                ]
                waiting += _followed(place, names)
                waiting += _followed(place, list(_referenced(place)))
    return None


def _followed(folder: Place, paths: list[str]) -> list[Place]:
    places = []
    for path in paths:
        with suppress(KeyhaulError):
            places.append(folder.follow(path))
    return places


def _referenced(folder: Place) -> Iterator[str]:
    kustomization = kustomization_in(folder.files, folder.path)
    documents = _documents(folder, posixpath.basename(kustomization)) if kustomization else []
    for reference in (each for document in documents for each in references(document, KUSTOMIZATION_FIELDS)):
        yield reference.text.rpartition("=")[2]
        if reference.role is Role.PLUGINS:
            configs = (
                load_yaml(reference.text.encode())
                if reference.is_inline
                else _documents(folder, reference.text)
            )
            for config in (config for config in configs if isinstance(config, dict)):
                fields = BUILT_IN_FIELDS.get(str(config.get("kind")), {})
                yield from (each.text.rpartition("=")[2] for each in references(config, fields))
                yield from Generator(config).paths() if is_ksops(config) else ()


def _documents(folder: Place, path: str) -> list[dict[str, object]]:
    with suppress(KeyhaulError):
        data = folder.files.snapshot.content(folder.existing_file(path).path)
        return [document for document in load_yaml(data) if isinstance(document, dict)]
    return []
