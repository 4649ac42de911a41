"""Renders a folder of YAML and JSON files. A folder in it that has a kustomization is built as one piece."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from keyhaul import activity
from keyhaul.activity import doing
from keyhaul.build.context import Context
from keyhaul.build.documents import needs_decrypting, read_manifests
from keyhaul.build.ignore import IgnoreRules
from keyhaul.build.parallel import in_parallel
from keyhaul.build.scan import Found, Kustomization, Scan
from keyhaul.errors import InputError, KeyhaulError, LimitError
from keyhaul.model import Manifest, Skipped, Unit
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind

ARGOCD_MARKER = "+argocd:skip-file-rendering"
_MANIFEST_WORDS = re.compile(rb"apiVersion|kind|ENC\[|\0")

_Outcome = list[Manifest | Skipped] | KeyhaulError


def render_folder(context: Context, path: str, unit: Unit) -> None:
    """Reads on after a bad file, so that one run names them all."""
    files = context.files
    is_folder = files.kind(path) is Kind.FOLDER
    found = list(Scan(files, path).run(IgnoreRules.above(files, path))) if is_folder else [path]
    builds = [entry for entry in found if isinstance(entry, Kustomization)]
    built = dict(zip(builds, in_parallel(partial(_build, context, path), builds), strict=True))
    _collect(context, found, built, unit)


def read_files(context: Context, paths: Sequence[str], unit: Unit) -> None:
    _collect(context, paths, {}, unit)


def _collect(
    context: Context, found: Sequence[Found], built: dict[Kustomization, _Outcome], unit: Unit
) -> None:
    files = context.files
    with doing("reading", len(found), place=activity.ShownPlace(unit.name, "a folder")) as progress:
        files.prefetch((entry for entry in found if isinstance(entry, str)), partial(_is_wanted, files))
        for entry in found:
            outcome: _Outcome
            if isinstance(entry, str):
                outcome = _attempt(entry, partial(_read, context, entry))
            else:
                outcome = [entry] if isinstance(entry, Skipped) else built[entry]
            if isinstance(outcome, KeyhaulError):
                unit.errors.append(outcome)
            else:
                unit.add(outcome)
            progress.done += 1


def _attempt(file: str, work: Callable[[], list[Manifest | Skipped]]) -> _Outcome:
    try:
        return work()
    except KeyhaulError as error:
        return error.at(file)


def _build(context: Context, top: str, found: Kustomization) -> _Outcome:
    from keyhaul.build.kustomize.build import build_kustomization, is_component

    def build() -> list[Manifest | Skipped]:
        if found.folder != top and is_component(context, found.file):
            return [Skipped(found.folder, "a Kustomize component, which counts only where it is included")]
        return build_kustomization(context, found.folder)

    return _attempt(found.file, build)


def _is_wanted(files: Files, path: str) -> bool:
    with suppress(KeyhaulError):  # reading it will report this
        return needs_decrypting(files.peek(path))
    return False


def _read(context: Context, path: str) -> list[Manifest | Skipped]:
    if context.settings.for_argocd and ARGOCD_MARKER.encode() in context.files.peek(path).data:
        return [Skipped(path, f"marked {ARGOCD_MARKER}")]
    try:
        return list(read_manifests(context, path))
    except InputError as error:
        if not isinstance(error, LimitError) and _is_other_json(context.files, path):
            return [Skipped(path, f"not a manifest, and {error.message}", doubtful=True)]
        error.hint = error.hint or "mend the file, or list it in .sourceignore if it is not a manifest"
        raise


def _is_other_json(files: Files, path: str) -> bool:
    """Many tools keep comments in their JSON settings."""
    return path.lower().endswith(".json") and not _MANIFEST_WORDS.search(files.read(path).data)
