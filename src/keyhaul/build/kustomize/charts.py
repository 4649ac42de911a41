"""Stages the charts that a kustomization inflates."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from keyhaul.build.charts.chart import Chart, unpack
from keyhaul.build.charts.folder import read_members
from keyhaul.build.charts.helmignore import for_staging
from keyhaul.build.charts.needs import (
    GENERATES,
    NOTHING,
    OF_THE_CLUSTER,
    Needs,
    digest_of_inputs,
    groups_to_doubt,
    needs_of_chart,
    needs_of_values,
)
from keyhaul.build.charts.remote import fetch_archive
from keyhaul.build.charts.renders import LiveChart, capabilities_for
from keyhaul.build.cluster import Capabilities
from keyhaul.build.kustomize.references import spellings
from keyhaul.build.kustomize.staging import Staging
from keyhaul.build.place import Place
from keyhaul.build.problems import NotHonouredError
from keyhaul.errors import InputError
from keyhaul.model import Object
from keyhaul.programs.catalog import find
from keyhaul.source.charts import Server
from keyhaul.source.snapshot import Kind
from keyhaul.yamlio.objects import load_yaml

_DEFAULT_HOME = "charts"
_SHIM = Path(__file__).parent / "shim/helm"
_NUMBERED = "keyhaul-"
"""In place of a version, it tells the shim which chart helm is called for."""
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
            members = read_members(local, staging.feed)
            staging.used.update(local.follow(member) for member in members)
        elif repo:  # kustomize could pull it, but is kept off the network
            members = unpack(
                fetch_archive(
                    staging.context, Server(repo), name, version or ">0.0.0-0" * bool(chart.get("devel"))
                )
            )
        else:
            raise InputError(f"the chart {name} has no repo, and {local} does not exist")
        for member, data in for_staging(members).items():
            staging.put(folder, f"{staged_home}/{parent}{name}/{member}", partial(bytes, data))
        _give_capabilities(staging, folder, chart, Chart.of(members))
    # Of two such options the later counts, and the shim serves every chart.
    staging.options |= dict.fromkeys(["--enable-helm", f"--helm-command={find('helm')}"])
    if staging.live_charts:
        staging.options[f"--helm-command={_SHIM}"] = None


def _give_capabilities(staging: Staging, folder: Place, fields: Object, chart: Chart) -> None:
    """What the kustomization says stays."""
    context, needs, described = staging.context, NOTHING, []
    listed = [fields.pop(key) for key in spellings(fields, "apiVersions")]
    if listed and not isinstance(listed[-1], list | None):
        raise InputError("a chart's apiVersions must be a list", key_path=("helmCharts",))
    written = Capabilities(_take(fields, "kubeVersion"), tuple(map(str, listed[-1] or ())) if listed else ())
    if written.kube_version.startswith(_NUMBERED):
        raise InputError("a chart's kubeVersion is not a version", key_path=("helmCharts",))
    written = written.or_else(
        Capabilities(context.settings.kube_version or "", context.settings.api_versions)
    )
    if context.settings.cluster:
        described = _with_values_read(staging, folder, fields)
        needs = context.files.opener.memo.get(("needs", chart.digest), lambda: needs_of_chart(chart.members))
        needs |= needs_of_values(described)
    found = capabilities_for(context, needs, written) if needs & OF_THE_CLUSTER else None
    capabilities = found or written
    if capabilities.api_versions:
        fields["apiVersions"] = list(capabilities.api_versions)
    served = found.api_versions if found and not written.api_versions else ()
    doubted = groups_to_doubt(chart, needs, described, served)
    if found and not staging.feed.gives_decoys and (doubted or needs & (Needs.LOOKUP | GENERATES)):
        fields["kubeVersion"] = f"{_NUMBERED}{len(staging.live_charts)}"
        digest = digest_of_inputs(chart, needs, described)
        staging.live_charts.append(LiveChart(digest, needs, capabilities, doubted))
    elif capabilities.kube_version:
        fields["kubeVersion"] = capabilities.kube_version


def _with_values_read(staging: Staging, folder: Place, fields: Object) -> list[Any]:
    """A chart's fields, with the content of its values files in place of their staged paths."""
    described = []
    for key, value in sorted(fields.items()):
        if key.lower() in ("valuesfile", "additionalvaluesfiles"):
            for path in value if isinstance(value, list) else [value]:
                with suppress(InputError):  # kustomize will say what is wrong with it
                    described.append(load_yaml(staging.read(folder, str(path))))
        elif key.lower() not in ("charthome", "metadata"):
            described.append([key, value])
    return described


def _take(fields: Object, name: str) -> str:
    values = [fields.pop(key) for key in spellings(fields, name)]
    return "" if not values or values[-1] is None else str(values[-1])


def _keep(fields: Object, name: str, keep: bool = True) -> str:
    """Leaves one spelling of the field, so that kustomize reads the value that was checked."""
    if (value := _take(fields, name)) and keep:
        fields[name] = value
    return value
