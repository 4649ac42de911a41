"""Renders everything that a source declares, as independent units."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import SECRET, Manifest, Skipped, Unit
from keyhaul.programs.staging import remove_leftovers
from keyhaul.redact import Redactor
from keyhaul.render.duplicates import fail_duplicates
from keyhaul.render.plain import render_plain
from keyhaul.secrets.file import File
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Origin, Snapshot
from keyhaul.yamlio.objects import leaves


@dataclass(frozen=True, repr=False)
class Rendered:
    origin: Origin
    units: list[Unit]
    decrypted: list[File]
    redactor: Redactor

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for unit in self.units for manifest in unit.manifests]

    @property
    def skipped(self) -> list[Skipped]:
        return [skipped for unit in self.units for skipped in unit.skipped]

    @property
    def warnings(self) -> list[KeyhaulError]:
        return [
            InputError(f"not applied: {each.reason}", file=each.file)
            for each in self.skipped
            if each.surprising
        ]

    @property
    def errors(self) -> list[KeyhaulError]:
        return [error for unit in self.units for error in unit.errors]


def render(snapshot: Snapshot, opener: Opener, paths: Sequence[str] = ()) -> Rendered:
    remove_leftovers()
    files = Files(snapshot, opener)
    units = [_render_path(files, path) for path in dict.fromkeys(map(posixpath.normpath, paths or ["."]))]
    fail_duplicates(units, lambda manifest: manifest.id)
    rendered = Rendered(snapshot.origin, units, files.decrypted(), files.redactor)
    files.redactor.learn(lambda: _data_of_secrets(rendered.manifests))
    return rendered


def _render_path(files: Files, path: str) -> Unit:
    unit = Unit(path)
    try:
        resolved = files.resolve(path)
        if files.kind(resolved) is None:
            raise InputError("the source has no such folder", file=path, hint="check --path and --ref")
        render_plain(files, resolved, unit)
    except KeyhaulError as error:
        unit.errors.append(error)
    if unit.errors:
        unit.fail()
    return unit


def _data_of_secrets(manifests: list[Manifest]) -> Iterator[str]:
    """A Secret that was committed in clear still has no place in a log."""
    for manifest in manifests:
        if manifest.id.type == SECRET:
            data = [manifest.body.get("data"), manifest.body.get("stringData")]
            yield from (str(value) for _, value in leaves(data) if value is not None)
