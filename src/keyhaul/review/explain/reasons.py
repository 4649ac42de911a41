"""Why a file does not reach the cluster, and what would change that."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.build.documents import read_manifests
from keyhaul.build.ignore import IGNORE_FILE, IgnoreRules
from keyhaul.build.kustomize.references import kustomization_in
from keyhaul.build.place import Place
from keyhaul.build.scan import OTHER_SUFFIX
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, Skipped, Unit
from keyhaul.review.explain.links import Link, is_chart, is_component
from keyhaul.review.explain.result import FileUse, Obstacle, Reason
from keyhaul.review.explain.routes import Route, Routes
from keyhaul.review.explain.starts import Start
from keyhaul.review.layout import MANIFEST_NAME
from keyhaul.review.paths import folders_above, is_within
from keyhaul.secrets.files import Files
from keyhaul.source.snapshot import Kind, join

_MAKE_A_MANIFEST = "give each document apiVersion, kind and metadata, or list the file in a generator"
_FIXES = {
    "a hidden folder": "rename the folder, or give it as a --path",
    "directory.recurse": "set spec.source.directory.recurse: true in the Application",
    "--jsonnet-recurse": "pass that option",
    "left out by": "change spec.source.directory in the Application",
    "Flux reads JSON": "list it in a kustomization, or write it as YAML",
    "matched by spec.ignore": "change spec.ignore of the unit's source",
}


def obstacles(context: Context, routes: Routes, route: Route, file: str) -> Iterator[Reason]:
    """What stops a file although this route leads to it."""
    unit, release = route.start.unit, route.start.release
    yield from _state_of(unit)
    if release and release.is_paused and not unit.policy.paused:
        by = release.manifest
        yield Reason(
            Obstacle.SUSPENDED, f"{release.id} is suspended", "lift the suspension", by.file, by.line
        )
    is_scanned = route.links == (Link(file, FileUse.RESOURCE),) and not file.endswith(".jsonnet")
    if is_scanned and all(each.file != file for each in unit.manifests):
        with suppress(KeyhaulError):
            # What no key opens may well be a manifest.
            found = () if routes.files.peek(file).unopened else read_manifests(context, file)
            if all(isinstance(each, Skipped) for each in found):
                yield from (
                    _passed_over(routes.files, each, unit) for each in found if isinstance(each, Skipped)
                )
        yield from (
            _passed_over(routes.files, each, unit)
            for each in unit.skipped
            if each.file == file and each.reason.startswith(("marked ", "not a manifest, and"))
        )


def _state_of(unit: Unit) -> Iterator[Reason]:
    file, line = (unit.declared_by.file, unit.declared_by.line) if unit.declared_by else (None, None)
    if not unit.is_followed:
        fix = "change that field, or leave the unit to its own controller"
        yield Reason(Obstacle.NOT_FOLLOWED, f"{unit.name} is {unit.policy.paused}", fix, file, line)
    elif unit.policy.paused:
        message = f"{unit.name} is not synced: {unit.policy.paused}"
        yield Reason(Obstacle.SUSPENDED, message, "change that in the unit's declaration", file, line)
    elif unit.errors:
        first = unit.errors[0]
        details = tuple(text for error in unit.errors[:5] for text in (str(error), *error.details))
        fix = first.hint or "mend that; a unit is applied whole or not at all"
        message = f"the unit {unit.name} does not render"
        yield Reason(Obstacle.UNIT_FAILED, message, fix, first.file, first.line, details=details)


def why_unreached(context: Context, routes: Routes, file: str) -> Iterator[Reason]:
    """From the file outwards, until something is reached."""
    files, inner, last = routes.files, file, None
    for folder in folders_above(file):
        if is_chart(Place(files, folder)) and not kustomization_in(files, folder):
            yield _in_chart(routes, folder)
            return
        if (listing := kustomization_in(files, folder)) is None:
            continue
        if listing != file and not _leads_to(routes, folder, inner) and not _leads_to(routes, folder, file):
            yield _not_listed(context, listing, inner, last)
        if reached := list(_first_of_each_unit(routes, listing)):
            yield from (reason for start in reached for reason in _state_of(start.unit))
            return
        inner, last = folder, listing
    yield from _outside(context, routes, file, inner, last)


def _first_of_each_unit(routes: Routes, file: str) -> Iterator[Start]:
    for start in routes.starts:
        if next(routes.to(file, [start]), None):
            yield start


def _leads_to(routes: Routes, folder: str, inner: str) -> bool:
    return any(link.path == inner for link in routes.links_of(folder))


def _skips(start: Start, file: str) -> list[Skipped]:
    return [each for each in start.skipped if is_within(file, each.file)]


def _outside(
    context: Context, routes: Routes, file: str, inner: str, listing: str | None
) -> Iterator[Reason]:
    covering = [each for each in routes.starts if is_within(file, each.folder)]
    found = [_passed_over(routes.files, skip, each.unit) for each in covering for skip in _skips(each, file)]
    found += [
        Reason(Obstacle.GENERATED, f"the commands in {name} decide what is read", "see what they print", name)
        for name in (each.commands_in for each in covering)
        if name
    ]
    found += [reason for each in covering for reason in _state_of(each.unit)]
    if found:
        yield from found
        return
    if listing and is_component(context, listing):
        fix = f"list {inner} under components: in a kustomization"
        yield Reason(Obstacle.UNLISTED_KUSTOMIZATION, f"{listing} is a component that nothing includes", fix)
        return
    folder = (inner if listing else posixpath.dirname(file)) or "."
    paths = ", ".join(unit.name for unit in routes.units.values() if not unit.id)
    yield Reason(
        Obstacle.OUTSIDE_PATHS,
        f"{folder} is outside every path ({paths}), and no unit or kustomization names it",
        f"add --path {shlex.quote(folder)}, or name that folder in a Kustomization or an Application",
        details=tuple(
            f"{unit.name} does not render, so it may declare more units"
            for unit in routes.units.values()
            if unit.errors or not unit.is_followed
        ),
    )


def _in_chart(routes: Routes, folder: str) -> Reason:
    if next(routes.to(join(folder, "Chart.yaml")), None):
        message = f"the chart {folder or '.'} is used, but without this file"
        return Reason(Obstacle.CHART, message, "take it out of .helmignore, or name it as a values file")
    message = f"it is part of the Helm chart {folder or '.'}, which no unit that renders uses"
    return Reason(Obstacle.CHART, message, f"declare a HelmRelease or an Application for ./{folder}")


def _not_listed(context: Context, listing: str, inner: str, inner_listing: str | None) -> Reason:
    entry = posixpath.relpath(inner, posixpath.dirname(listing) or ".")
    entry = entry if re.fullmatch(r"[\w.][\w./-]*", entry, re.ASCII) else json.dumps(entry)
    code = Obstacle.UNLISTED_KUSTOMIZATION if inner_listing else Obstacle.NOT_LISTED
    message = f"{listing} does not list {inner}"
    if not inner_listing and not _is_manifest(context, inner):
        fix = f"it holds no manifest, so name {entry} in a generator or a patch there"
        return Reason(code, message, fix, listing)
    field = "components" if inner_listing and is_component(context, inner_listing) else "resources"
    lines = _lines(context.synced, listing)
    number = next((n for n, line in enumerate(lines, 1) if line.startswith(f"{field}:")), None)
    if number is None:
        return Reason(
            code, message, "add this at its end", listing, len(lines) or 1, f"{field}:\n  - {entry}"
        )
    if lines[number - 1].partition("#")[0].strip() != f"{field}:":
        return Reason(code, message, f"add {entry} to the list of {field}", listing, number)
    item = next((line for line in lines[number:] if line.partition("#")[0].strip()), "")
    indent = item.partition("-")[0] if item.lstrip().startswith("-") else "  "
    return Reason(code, message, f"add this line under {field}", listing, number, f"{indent}- {entry}")


def _is_manifest(context: Context, file: str) -> bool:
    """One that cannot be read counts by its name."""
    with suppress(KeyhaulError):
        if not context.synced.read(file).is_opaque:
            return any(isinstance(each, Manifest) for each in read_manifests(context, file))
    return bool(MANIFEST_NAME.search(file))


def _lines(files: Files, file: str) -> list[str]:
    with suppress(KeyhaulError):
        return files.peek(files.resolve(file)).data.decode("utf-8-sig", "replace").splitlines()
    return []


def _passed_over(files: Files, skipped: Skipped, unit: Unit) -> Reason:
    reason = skipped.reason
    message = f"the unit {unit.name} passes over {skipped.file}: {reason}"
    if skipped.ignored_by_git:
        return Reason(
            Obstacle.IGNORED, message, "take it out of .gitignore, or add it with `git add --force`"
        )
    if reason.startswith("matched by ") and reason.endswith(IGNORE_FILE):
        return _ignored(files, skipped, message)
    if reason.startswith(OTHER_SUFFIX):
        return Reason(Obstacle.WRONG_SUFFIX, message, "rename it so that it ends in .yaml")
    if "not a manifest" in reason or "no document" in reason or skipped.doubtful:
        return Reason(Obstacle.NOT_A_MANIFEST, message, _MAKE_A_MANIFEST)
    fix = next((fix for start, fix in _FIXES.items() if reason.startswith(start)), "")
    return Reason(Obstacle.IGNORED if reason.startswith("matched by") else Obstacle.PASSED_OVER, message, fix)


def _ignored(files: Files, skipped: Skipped, message: str) -> Reason:
    ignore_file = skipped.reason.removeprefix("matched by ")
    folder = posixpath.dirname(ignore_file)
    relative = skipped.file.removeprefix(folder).lstrip("/") + "/" * (files.kind(skipped.file) is Kind.FOLDER)
    lines, number = _lines(files, ignore_file), None
    for _, spec in IgnoreRules().entering(files, folder).specs:
        if (index := spec.check_file(relative).index) is not None:
            rule = getattr(spec.patterns[index], "pattern", None)
            number = max((n for n, line in enumerate(lines, 1) if line == rule), default=None)
    exception = "!/" + re.sub(r"[\\*?\[\] ]", r"\\\g<0>", relative)
    return Reason(
        Obstacle.IGNORED, message, "remove that rule, or add this below it", ignore_file, number, exception
    )
