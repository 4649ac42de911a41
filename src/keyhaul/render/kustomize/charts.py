"""Stages the charts that a kustomization inflates."""

import re
from functools import partial

from keyhaul.errors import InputError
from keyhaul.model import Object
from keyhaul.programs.catalog import find
from keyhaul.render.charts.chart import unpack
from keyhaul.render.charts.folder import read_members
from keyhaul.render.charts.remote import Server, fetch_archive
from keyhaul.render.kustomize.references import spellings
from keyhaul.render.kustomize.staging import Staging
from keyhaul.render.place import Place
from keyhaul.render.problems import NotHonouredError
from keyhaul.source.snapshot import Kind

_DEFAULT_HOME = "charts"
_NAME = re.compile(r"\w[\w.+-]*")


def stage_charts(staging: Staging, folder: Place, charts: list[Object], settings: Object) -> None:
    """`settings` holds chartHome, which is changed to the staged one."""
    home = _take(settings, "chartHome") or _DEFAULT_HOME
    if _take(settings, "configHome"):
        reason = "not honoured: helm would run the plugins in that folder"
        staging.context.warnings.append(NotHonouredError(reason, file=str(folder), key_path=("configHome",)))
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
            members = read_members(local, staging.trace)
            staging.used.update(local.follow(member) for member in members)
        elif repo:  # kustomize could pull it, but is kept off the network
            members = unpack(
                fetch_archive(
                    staging.context, Server(repo), name, version or ">0.0.0-0" * bool(chart.get("devel"))
                )
            )
        else:
            raise InputError(f"the chart {name} has no repo, and {local} does not exist")
        for member, data in members.items():
            staging.put(folder, f"{staged_home}/{parent}{name}/{member}", partial(bytes, data))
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
