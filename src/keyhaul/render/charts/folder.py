"""A chart that is a folder of a repository."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from keyhaul import limits
from keyhaul.errors import InputError, LimitError, NoKeyError
from keyhaul.render.charts.chart import Chart, Members, dependencies, subcharts
from keyhaul.render.charts.remote import Server, fetch_archive
from keyhaul.render.context import Context
from keyhaul.render.place import Place
from keyhaul.render.tracing import Trace
from keyhaul.source.snapshot import Kind, join
from keyhaul.yamlio.objects import scalar_text
from keyhaul.yamlio.tree import decode

_PICKS_FILES = re.compile(rb'\.Files\b(?!\.(?:Get|GetBytes|Lines) +")')
_READ_BY_HELM = re.compile(r"(?:^|/)(?:templates/|crds/|values\.yaml$|Chart\.yaml$)")


def read_chart(context: Context, folder: Place, trace: Trace) -> Chart:
    """With the dependencies that are not under charts/ yet, in the versions of its lock file."""
    return Chart.of(_with_dependencies(context, folder, trace, 0))


def read_members(folder: Place, trace: Trace) -> Members:
    """A chart may hold values for other clusters, so only what its templates can reach is decrypted."""
    if folder.kind is not Kind.FOLDER or folder.follow("Chart.yaml").kind is not Kind.FILE:
        raise InputError(f"{folder} is not a chart: it has no Chart.yaml")
    places = dict(_walk(folder, "", (), _ignored_by_helm(folder)))
    templates = b"\n".join(place.read(trace) for name, place in places.items() if "templates/" in name)
    picks_at_run_time = bool(_PICKS_FILES.search(templates))
    members = {}
    for name, place in places.items():
        own_name = re.sub(r"^(?:charts/[^/]+/)+", "", name)
        if _READ_BY_HELM.search(name) or f'"{own_name}"'.encode(errors="replace") in templates:
            members[name] = place.read(trace)
            continue
        # If a template does use one that stays encrypted, the check for ciphertext finds it.
        if place.files.stored_path(place.path) == place.path:
            members[name] = place.files.snapshot.content(place.path)
        with suppress(NoKeyError):
            members |= {name: place.read(trace)} if picks_at_run_time else {}
    return members


def _with_dependencies(context: Context, folder: Place, trace: Trace, depth: int) -> Members:
    if depth > limits.SUBCHART_DEPTH:
        raise LimitError(f"subcharts are nested more than {limits.SUBCHART_DEPTH} deep", file=str(folder))
    members = read_members(folder, trace)
    declared = dependencies(members, "Chart.yaml", "requirements.yaml")
    locked = {each.get("name"): each for each in dependencies(members, "Chart.lock", "requirements.lock")}
    present = subcharts(members) if declared else {}
    for number, dependency in enumerate(declared):
        name, repository = str(dependency.get("name")), str(dependency.get("repository") or "")
        if name in present or not repository:
            continue
        if repository.startswith("file://"):
            local = _with_dependencies(
                context, folder.follow(repository.removeprefix("file://")), trace, depth + 1
            )
            members |= {f"charts/dependency-{number}/{path}": data for path, data in local.items()}
        else:
            version = scalar_text(locked.get(name, dependency).get("version") or "")
            members[f"charts/dependency-{number}.tgz"] = fetch_archive(
                context, Server(repository), name, version
            )
    return members


def _ignored_by_helm(chart: Place) -> Callable[[str], bool]:
    """A change to such a file makes no revision. helm reads `!` its own way, so that is left to it."""
    file = chart.follow(".helmignore")
    lines = decode(file.files.read(file.path).data).splitlines() if file.kind is Kind.FILE else []
    if lines and not any(line.strip().startswith("!") for line in lines):
        from pathspec import GitIgnoreSpec

        with suppress(ValueError):
            return GitIgnoreSpec.from_lines(lines).match_file
    return lambda _: False


def _walk(
    folder: Place, prefix: str, above: tuple[Place, ...], is_ignored: Callable[[str], bool]
) -> Iterator[tuple[str, Place]]:
    if folder in above or len(above) > limits.NESTING:
        raise LimitError("the chart's folders form a loop, or are nested too deep", file=str(folder))
    for name in sorted(folder.files.listing(folder.path)):
        if is_ignored(prefix + name + "/" * (folder.files.kind(join(folder.path, name)) is Kind.FOLDER)):
            continue
        member = folder.follow(name)
        if member.kind is Kind.FOLDER:
            yield from _walk(member, f"{prefix}{name}/", (*above, folder), is_ignored)
        elif member.kind is Kind.FILE:
            yield prefix + name, member
