"""Renders a folder of YAML and JSON files."""

import re

from keyhaul.activity import doing
from keyhaul.errors import InputError, KeyhaulError, LimitError
from keyhaul.model import Manifest, Skipped, Unit
from keyhaul.render.documents import read_manifests
from keyhaul.render.ignore import IgnoreRules
from keyhaul.render.scan import Scan
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind

_MANIFEST_WORDS = re.compile(rb"apiVersion|kind|ENC\[|\0")


def render_plain(files: Files, path: str, unit: Unit) -> None:
    """Reads on after a bad file, so that one run names them all."""
    is_folder = files.kind(path) is Kind.FOLDER
    found = list(Scan(files).folder(path, IgnoreRules.above(files, path))) if is_folder else [path]
    unit.skipped += [entry for entry in found if isinstance(entry, Skipped)]
    candidates = [entry for entry in found if isinstance(entry, str)]
    with doing(f"reading {unit.name}", len(candidates)) as progress:
        for candidate in candidates:
            try:
                unit.add(_read(files, candidate))
            except KeyhaulError as error:
                unit.errors.append(error.at(candidate))
            progress.done += 1


def _read(files: Files, path: str) -> list[Manifest | Skipped]:
    try:
        return list(read_manifests(files, path))
    except InputError as error:
        if not isinstance(error, LimitError) and _is_other_json(files, path):
            return [Skipped(path, f"not a manifest, and {error.message}")]
        error.hint = error.hint or "mend the file, or list it in .sourceignore if it is not a manifest"
        raise


def _is_other_json(files: Files, path: str) -> bool:
    """Many tools keep comments in their JSON settings."""
    return path.lower().endswith(".json") and not _MANIFEST_WORDS.search(files.read(path).data)
