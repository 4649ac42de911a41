"""A Helm source's parameters, which Argo CD expands and then gives to `--set` or `--set-string`."""

import re
from contextlib import suppress
from typing import NamedTuple

from keyhaul.build.choices import Choices, Result
from keyhaul.build.context import Context
from keyhaul.dialects.argo.build import ApplicationBuild, FedSource
from keyhaul.dialects.argo.spec import Parameter
from keyhaul.dialects.helm.values import Assignments, choose, parse_set
from keyhaul.errors import KeyhaulError
from keyhaul.masking.feed import Feed

_OWN_NAME = r"(?:ARGOCD_(?:APP|ENV)_\w+|KUBE_(?:VERSION|API_VERSIONS)\b)"
_OWN_VARIABLE = re.compile(rf"\$(?:\$|\{{{_OWN_NAME}\}}|{_OWN_NAME})", re.ASCII)
_OTHER_VARIABLE = re.compile(r"\$[-*#@!?\w{]", re.ASCII)
_WHY = "Argo CD reads $, backslashes and braces in a parameter as syntax, and gives words and digits a type"


class ParameterSetting(NamedTuple):
    name: str
    assignments: Assignments


def settings_of(
    context: Context, build: ApplicationBuild, fed: FedSource, feed: Feed
) -> list[ParameterSetting]:
    source = fed(feed)
    if not source.helm.parameters:
        return []
    public = _public(fed)
    choices = Choices(
        (build.manifest.body,), "the Application", Result.ALTERED if feed.gives_decoys else None
    )
    found = []
    for parameter in sorted(source.helm.parameters, key=lambda each: each.force_string):
        name, text = parameter.name, build.expand(context, source, parameter.value)
        stored = build.expand_known(context, source, parameter.value)
        is_list = text.startswith("{") and text.endswith("}")
        escaped = text if is_list else re.sub(r"(?<!\\),", r"\\,", text)
        parsed = parse_set(name, escaped, as_strings=parameter.force_string)
        if parsed is None and not is_list:  # helm refuses it, but earlier releases of keyhaul did not
            parsed = [(name, re.sub(r"\\(.?)", r"\1", text, flags=re.DOTALL))]
        chosen = choose(
            name,
            stored,
            parsed,
            choices,
            f"the parameter {name}",
            is_secret=parameter not in public,
            loses_text=bool(_OTHER_VARIABLE.search(_OWN_VARIABLE.sub("", parameter.value))),
            why=_WHY,
        )
        found.append(ParameterSetting(name, chosen))
    return found


def _public(fed: FedSource) -> list[Parameter]:
    """Those that stay the same when secrets give way to decoys."""
    with suppress(KeyhaulError):
        pairs = zip(fed(Feed()).helm.parameters, fed(Feed(gives_decoys=True)).helm.parameters, strict=False)
        return [true for true, decoy in pairs if true == decoy]
    return []
