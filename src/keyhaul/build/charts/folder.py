"""A chart that is a folder of a repository."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from keyhaul import limits
from keyhaul.build.charts.chart import Chart, Members, dependencies, subcharts
from keyhaul.build.charts.helmignore import HELMIGNORE, IgnoreRules
from keyhaul.build.charts.in_git import GIT_SCHEMES, chart_in_git
from keyhaul.build.charts.remote import NamedServers, dependency_server, fetch_archive
from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.errors import InputError, LimitError, NoKeyError, located
from keyhaul.limits import check_count
from keyhaul.masking.feed import Feed
from keyhaul.model import Object
from keyhaul.source.snapshot import Kind, join
from keyhaul.source.versions import best_match
from keyhaul.yamlio.objects import scalar_text

_PICKS_FILES = re.compile(rb'\.Files\b(?!\.(?:Get|GetBytes|Lines) +")')
_READ_BY_HELM = re.compile(r"(?:^|/)(?:templates/|crds/|values\.yaml$|Chart\.yaml$)")


def read_chart(context: Context, folder: Place, feed: Feed, named: NamedServers | None = None) -> Chart:
    """With the dependencies that are not under charts/ yet, in the versions of its lock file."""

    @cache  # many may depend on one folder
    def with_dependencies(folder: Place, depth: int) -> Members:
        if depth > limits.SUBCHART_DEPTH:
            raise LimitError(f"subcharts are nested more than {limits.SUBCHART_DEPTH} deep", file=str(folder))
        members = read_members(folder, feed)
        for number, dependency in enumerate(_missing_dependencies(members)):
            repository, at = str(dependency["repository"]), f"charts/dependency-{number}"
            if repository.startswith("file://"):
                place = folder.follow(repository.removeprefix("file://"))
            else:
                name, version = str(dependency.get("name")), _version_of(context, folder, members, dependency)
                if not repository.startswith(GIT_SCHEMES):
                    server = dependency_server(repository, named)
                    members[f"{at}.tgz"] = fetch_archive(context, server, name, version)
                    continue
                place = chart_in_git(context, folder, repository, name, version, feed)
            members |= {f"{at}/{path}": data for path, data in with_dependencies(place, depth + 1).items()}
            check_count(len(members))
        return members

    return Chart.of(with_dependencies(folder, 0))


def read_members(folder: Place, feed: Feed) -> Members:
    """A chart may hold values for other clusters, so only what its templates can reach is decrypted."""
    if folder.kind is not Kind.FOLDER or folder.follow("Chart.yaml").kind is not Kind.FILE:
        raise InputError(f"{folder} is not a chart: it has no Chart.yaml")
    places = {}
    for count, (name, place) in enumerate(_walk(folder, "", (), _ignore_rules(folder)), 1):
        check_count(count)  # symlinks can show one folder many times over
        if place.kind is Kind.FILE:
            places[name] = place
    templates = b"\n".join(place.read(feed) for name, place in places.items() if "templates/" in name)
    picks_at_run_time = bool(_PICKS_FILES.search(templates))
    members = {}
    for name, place in places.items():
        own_name = re.sub(r"^(?:charts/[^/]+/)+", "", name)
        if _READ_BY_HELM.search(name) or f'"{own_name}"'.encode(errors="replace") in templates:
            members[name] = place.read(feed)
            continue
        # If a template does use one that stays encrypted, the check for ciphertext finds it.
        if place.files.stored_path(place.path) == place.path:
            members[name] = place.files.sealed(place.path)
        with suppress(NoKeyError):
            members |= {name: place.read(feed)} if picks_at_run_time else {}
    return members


def _missing_dependencies(members: Members) -> list[Object]:
    declared = dependencies(members, "Chart.yaml", "requirements.yaml")
    present = subcharts(members) if declared else {}
    return [each for each in declared if each.get("repository") and str(each.get("name")) not in present]


def _version_of(context: Context, folder: Place, members: Members, dependency: Object) -> str:
    """One chart can be locked in several versions, under aliases."""
    name, wanted = dependency.get("name"), scalar_text(dependency.get("version") or "")
    locked = [
        scalar_text(each.get("version") or "")
        for each in dependencies(members, "Chart.lock", "requirements.lock")
        if each.get("name") == name
    ]
    if not locked:
        return wanted
    if fitting := best_match(locked, wanted):
        return fitting
    # Flux goes by the lock file, and helm would stop.
    context.warnings.append(
        InputError(
            f"the chart asks for {name} {wanted}, but gets {locked[-1]} from its lock file",
            file=str(folder),
            hint="run `helm dependency update`, and commit the lock file",
        )
    )
    return locked[-1]


def _ignore_rules(chart: Place) -> IgnoreRules:
    """A change to a file that they match makes no revision."""
    file = chart.follow(HELMIGNORE)
    with located(str(file)):
        return IgnoreRules(file.files.read(file.path).data if file.kind is Kind.FILE else b"")


def _walk(
    folder: Place, prefix: str, above: tuple[Place, ...], rules: IgnoreRules
) -> Iterator[tuple[str, Place]]:
    if folder in above or len(above) > limits.NESTING:
        raise LimitError("the chart's folders form a loop, or are nested too deep", file=str(folder))
    for name in sorted(folder.files.listing(folder.path)):
        # Asked before a symlink is followed, since an ignored one may lead anywhere.
        if rules.ignores(prefix + name, folder.files.kind(join(folder.path, name)) is Kind.FOLDER):
            continue
        member = folder.follow(name)
        if member.kind is not Kind.FOLDER:
            yield prefix + name, member
        elif not rules.ignores(prefix + name, is_folder=True):
            yield prefix + name, member
            yield from _walk(member, f"{prefix}{name}/", (*above, folder), rules)
