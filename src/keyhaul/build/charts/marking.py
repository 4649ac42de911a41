"""Marks the values that charts generate, by comparing renders. No I/O."""

import hashlib
from dataclasses import replace
from typing import Any

from keyhaul.build.charts.comparing import differences
from keyhaul.build.charts.probing import STUB, decoded, with_time_stubs
from keyhaul.build.cluster import Accounts
from keyhaul.errors import KeyPath
from keyhaul.masking.witness import twins
from keyhaul.model import Generated, Manifest, Sample
from keyhaul.yamlio.objects import leaves


def marked(
    manifests: list[Manifest],
    again: list[tuple[str, list[Manifest]]],
    probe: list[Manifest],
    blind: list[Manifest],
    build: str,
    accounts: Accounts,
) -> list[Manifest]:
    """`again` has each chart's inputs, and the objects with that chart templated anew.

    `blind` is the probe in which the charts do not find their own objects. Placeholders come last.
    """
    printed = [each for each in manifests if not each.is_placeholder]
    outline = hashlib.sha256(ascii([each.body for each in blind or probe] or build).encode()).hexdigest()
    steady = set.intersection(*({each.id for each in render} for _, render in again))
    named = [each for each in manifests if each.id in steady or each.is_placeholder]
    redrawn = [(inputs, _bodies(printed, render)) for inputs, render in again]
    probes, blinds = _bodies(printed, probe), _bodies(manifests, blind)
    result = []
    for index, (manifest, (place, _)) in enumerate(zip(manifests, twins(manifests, named), strict=True)):
        seeing, samples = dict(leaves(probes.get(index, {}))), {}
        if not manifest.is_placeholder:
            others = [(inputs, bodies.get(index, manifest.body)) for inputs, bodies in redrawn]
            samples = _samples(manifest, others, seeing)
        looked_up = {
            path: value
            for path, value in leaves(blinds.get(index, {}))
            if seeing.get(path) != value
            and (seeing or path[0] in ("data", "stringData") or _shows_stub(value))
        }
        generated = Generated(place, build, outline, accounts, samples, looked_up)
        result.append(replace(manifest, generated=generated) if samples or looked_up else manifest)
    return result


def _bodies(manifests: list[Manifest], others: list[Manifest]) -> dict[int, Any]:
    return {index: twin.body for index, (_, twin) in enumerate(twins(manifests, others)) if twin}


def _samples(
    manifest: Manifest, others: list[tuple[str, Any]], probe: dict[KeyPath, Any]
) -> dict[KeyPath, Sample]:
    samples = {
        path: Sample(value, other, probe.get(path), inputs)
        for inputs, body in others
        for path, (value, other) in differences(manifest.body, body)
    }
    # Two draws of a digit, or of today's date, may agree.
    for path, value in leaves(manifest.body):
        if path not in samples and probe.get(path) != value and _shows_stub(probe.get(path)):
            samples[path] = Sample(value, value, probe[path], others[0][0])
    return samples


def _shows_stub(value: Any) -> bool:
    """One in backticks was never run: it is in a file that only looks like a template."""
    text = (decoded(value) or value) if isinstance(value, str) else ""
    return bool(STUB.search(text)) and "`qzq" not in text and "(toDate `" not in text


def with_times(probe: list[Manifest], later: list[Manifest]) -> list[Manifest]:
    return [
        replace(each, body=_with_times(each.body, twin.body)) if twin else each
        for each, (_, twin) in zip(probe, twins(probe, later), strict=True)
    ]


def _with_times(one: Any, other: Any) -> Any:
    if isinstance(one, dict):
        theirs = other if isinstance(other, dict) else {}
        return {key: _with_times(value, theirs.get(key, value)) for key, value in one.items()}
    if isinstance(one, list):
        is_alike = isinstance(other, list) and len(one) == len(other)
        return list(map(_with_times, one, other)) if is_alike else one
    return one if "(toDate `" in (decoded(str(one)) or str(one)) else with_time_stubs(one, other)
