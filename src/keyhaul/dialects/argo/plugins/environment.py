"""The variables that Argo CD gives to a plugin's commands."""

import json
import re
from typing import Any

from keyhaul.build.charts.needs import Needs
from keyhaul.build.charts.renders import capabilities_for
from keyhaul.build.cluster import Capabilities
from keyhaul.build.context import Context
from keyhaul.dialects.argo.build import ApplicationBuild, FedSource, substituted
from keyhaul.dialects.argo.spec import PluginParameter
from keyhaul.errors import InputError
from keyhaul.masking.feed import Feed


def variables_for(context: Context, build: ApplicationBuild, fed: FedSource, feed: Feed) -> dict[str, str]:
    source = fed(feed)
    known = build.variables(context, source, with_revision=True) | _of_the_cluster(context)
    variables = known.copy()
    if plugin := source.plugin:
        decoys = fed(Feed(gives_decoys=True)).plugin
        for entry in plugin.env:
            fields = {str(key).lower(): each for key, each in entry.items()}
            name, value = fields.get("name"), fields.get("value", "")
            if not (name and isinstance(name, str) and isinstance(value, str)):
                raise InputError("each entry of plugin.env needs a name, and a value that is a string")
            is_secret = not decoys or entry not in decoys.env
            variables[f"ARGOCD_ENV_{name}"] = substituted(value, known, keeps_others=is_secret)
        written = list(map(_written, plugin.parameters)) or None
        variables["ARGOCD_APP_PARAMETERS"] = json.dumps(
            written, separators=(",", ":"), sort_keys=True, ensure_ascii=False
        )
        for each in written or ():
            values = {"": each["string"]} if "string" in each else {}
            values |= {f"_{key}": value for key, value in each.get("map", {}).items()}
            values |= {f"_{index}": value for index, value in enumerate(each.get("array", ()))}
            for suffix, value in values.items():
                variables[re.sub("[^A-Z0-9_]", "_", f"PARAM_{each['name']}{suffix}".upper())] = value
    if any("=" in name or "\0" in name + value for name, value in variables.items()):
        raise InputError("a variable of a plugin can have no = in its name, and no NUL")
    return variables


def _written(parameter: PluginParameter) -> dict[str, Any]:
    parts = {"string": parameter.string, "array": parameter.array, "map": parameter.map}
    return {"name": parameter.name, **({key: each for key, each in parts.items() if each} or {"string": ""})}


def _of_the_cluster(context: Context) -> dict[str, str]:
    settings = context.settings
    seen = Capabilities(settings.kube_version or "", settings.api_versions)
    seen = capabilities_for(context, Needs.CAPABILITIES, seen) or seen
    version = re.match(r"v?([0-9.]*)", seen.kube_version)
    assert version
    return {"KUBE_VERSION": version[1], "KUBE_API_VERSIONS": ",".join(seen.api_versions)}
