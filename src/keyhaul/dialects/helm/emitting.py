"""Tells, with no helm process, a chart that cannot emit Flux's or Argo CD's objects from one that may."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from keyhaul import limits
from keyhaul.build.charts.chart import Members, subcharts
from keyhaul.errors import KeyhaulError

if TYPE_CHECKING:
    from keyhaul.dialects.helm.inputs import Inputs

_FLUX = re.compile(rb"(?:(?:toolkit|extensions|helm)\.fluxcd|fluxcd\.controlplane)\.io/(?:v\d|\{\{|%)")
"""An API version, and no annotation."""
_ARGO_KIND = re.compile(rb"""kind["']?: *["']?(?:Application|AppProject|ImageUpdater|\{\{)""")
_FLUX_KIND = re.compile(
    rb"""(?m)^kind: *["']?(?:HelmRelease|Kustomization|ResourceSet|(?:Git|Helm|OCI)Repository)\b"""
)
_MADE_VERSION = re.compile(rb"(?m)^apiVersion:.*\{\{")
_NEVER_PRINTED = re.compile(r"(?:^|/)crds/|\.(?:md|tgz|gotmpl)$|(?:^|/)(?:NOTES\.txt|values\.schema\.json)$")


def may_emit(inputs: "Inputs", *, unpacks: bool = True) -> bool:
    """Unless it `unpacks`, subcharts in archives are not looked into."""
    values = msgspec.json.encode([inputs.values, inputs.post_renderers])
    members = inputs.chart.members
    return names_one(values) or any(map(names_one, _texts(members, 0 if unpacks else limits.SUBCHART_DEPTH)))


def mentions(inputs: "Inputs", word: str) -> bool:
    """Whether the chart, its values or its post-renderers have this text."""
    wanted = word.encode()
    if wanted in msgspec.json.encode([inputs.values, inputs.post_renderers]):
        return True
    with suppress(KeyhaulError):  # helm has better words for a bad chart
        return any(wanted in text for text in _texts(inputs.chart.members, 0))
    return False


def names_one(text: bytes) -> bool:
    if b"fluxcd." in text and _FLUX.search(text):
        return True
    if _FLUX_KIND.search(text) and _MADE_VERSION.search(text):
        return True
    return b"argoproj.io/v" in text and bool(_ARGO_KIND.search(text))


def _texts(members: Members, depth: int) -> Iterator[bytes]:
    yield from (data for name, data in members.items() if not _NEVER_PRINTED.search(name))
    if depth < limits.SUBCHART_DEPTH and any(name.endswith(".tgz") for name in members):
        for subchart in subcharts(members).values():
            yield from _texts(subchart, depth + 1)
