"""Stages the charts that a kustomization inflates."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from keyhaul import limits
from keyhaul.activity import doing
from keyhaul.errors import InputError, LimitError, SourceError
from keyhaul.model import Object
from keyhaul.programs.catalog import find
from keyhaul.programs.process import run
from keyhaul.render.kustomize.references import spellings
from keyhaul.render.kustomize.staging import Place, Staging
from keyhaul.source.snapshot import Kind
from keyhaul.source.url import GitUrl

_DEFAULT_HOME = "charts"
_NAME = re.compile(r"\w[\w.+-]*")
_READ_BY_HELM = re.compile(r"(?:^|/)(?:templates/|crds/|values\.yaml$|Chart\.yaml$)")


def stage_charts(staging: Staging, folder: Place, charts: list[Object], settings: Object) -> None:
    """`settings` holds chartHome, which is changed to the staged one."""
    home = _take(settings, "chartHome") or _DEFAULT_HOME
    if _take(settings, "configHome"):
        reason = "not honoured: helm would run the plugins in that folder"
        staging.context.warnings.append(InputError(reason, file=str(folder), key_path=("configHome",)))
    settings["chartHome"] = staged_home = staging.alias(folder, str(folder.follow(home)))
    for chart in charts:
        name, version, repo, release = (
            _keep(chart, field) for field in ("name", "version", "repo", "releaseName")
        )
        _keep(chart, "debug", False)  # it prints rendered templates in errors
        if not _NAME.fullmatch(name) or release.startswith("-") or "/" in version:
            raise InputError("a chart's name, version or releaseName is not valid", key_path=("helmCharts",))
        parent = f"{name}-{version}/" if version and repo else ""
        local = folder.follow(f"{home}/{parent}{name}")
        if local.kind is Kind.FOLDER:
            stage_chart_folder(staging, local, folder, f"{staged_home}/{parent}{name}")
        elif repo:
            _pull(staging, chart, staging.path_of(folder) / staged_home / parent)
        else:
            raise InputError(f"the chart {name} has no repo, and {local} does not exist")
    render = staging.context.settings
    versions = [f"--helm-kube-version={render.kube_version}"] if render.kube_version else []
    versions += [f"--helm-api-versions={each}" for each in render.api_versions]
    staging.options |= dict.fromkeys(["--enable-helm", f"--helm-command={find('helm')}", *versions])


def _take(fields: Object, name: str) -> str:
    values = [fields.pop(key) for key in spellings(fields, name)]
    return "" if not values or values[-1] is None else str(values[-1])


def _keep(fields: Object, name: str, keep: bool = True) -> str:
    """Leaves one spelling of the field, so that kustomize reads the value that was checked."""
    if (value := _take(fields, name)) and keep:
        fields[name] = value
    return value


def stage_chart_folder(staging: Staging, chart: Place, folder: Place, destination: str) -> None:
    """A chart may hold values for other clusters, so only what its templates can reach is decrypted."""
    members = dict(_walk(chart, "", ()))
    templates = b"\n".join(
        plaintext(staging, place) for name, place in members.items() if "templates/" in name
    )
    for name, place in members.items():
        is_named = any(f'"{start}'.encode(errors="replace") in templates for start in _starts(name))
        if is_named or _READ_BY_HELM.search(name):
            staging.will_read(place)
            staging.put(folder, f"{destination}/{name}", partial(plaintext, staging, place))
        elif place.files.stored_path(place.path) == place.path:
            staging.used.add(place)
            staging.put(folder, f"{destination}/{name}", partial(place.files.snapshot.content, place.path))


def _starts(name: str) -> list[str]:
    """How a template's .Files.Get or .Files.Glob would begin to spell it, in the chart or a subchart."""
    own = re.sub(r"^(?:charts/[^/]+/)+", "", name)
    return [own, own.partition("/")[0] + "/"]


def plaintext(staging: Staging, place: Place) -> bytes:
    with place.blamed():
        return staging.trace.add(place.files.read(place.path)).data


def _walk(folder: Place, prefix: str, above: tuple[Place, ...]) -> Iterator[tuple[str, Place]]:
    if folder in above or len(above) > limits.NESTING:
        raise LimitError("the chart's folders form a loop, or are nested too deep", file=str(folder))
    for name in sorted(folder.files.listing(folder.path)):
        member = folder.follow(name)
        if member.kind is Kind.FOLDER:
            yield from _walk(member, f"{prefix}{name}/", (*above, folder))
        elif member.kind is Kind.FILE:
            yield prefix + name, member


def _pull(staging: Staging, chart: Object, destination: Path) -> None:
    """kustomize could pull it, but is kept off the network."""
    name, repo = chart["name"], chart["repo"]
    if not repo.startswith(("https://", "http://", "oci://")):
        raise InputError(f"the repo of the chart {name} must start with https://, http:// or oci://")
    what = f"the chart {name} from {repo if repo.startswith('oci') else GitUrl(repo)}"
    staging.context.require_network(what)
    if (destination / name).exists():
        return
    source = [f"{repo.rstrip('/')}/{name}"] if repo.startswith("oci://") else [f"--repo={repo}", name]
    version = [f"--version={chart['version']}"] if chart.get("version") else []
    command = [
        "helm",
        "pull",
        "--untar",
        f"--untardir={destination}",
        *version,
        *["--devel"] * bool(chart.get("devel")),
        *source,
    ]
    with doing(f"fetching {what}"):
        pulled = run(command, seconds=staging.context.settings.fetch_seconds)
    if pulled.status != 0:
        details = [re.sub(r"//[^/@\s]+@", "//", line) for line in pulled.complaint]
        raise SourceError(f"cannot fetch {what}", details=details)
