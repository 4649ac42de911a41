"""Compares a release's objects with Helm's record of them, and can put them right."""

import copy
from contextlib import suppress
from typing import Any

from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import Versions
from keyhaul.apply.writer import content_of
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig, with_string_data_folded
from keyhaul.releases.plan import as_applied
from keyhaul.releases.writing import apply_without_strays

_OPT_OUT = "helm.toolkit.fluxcd.io/driftDetection"


async def check_drift(
    client: Client,
    discovery: Discovery,
    release: Release,
    objects: dict[ObjectId, Object],
    *,
    correct: bool,
    recorder: Recorder | None = None,
) -> dict[ObjectId, Versions]:
    """Makes no new revision, and runs no hook. `recorder` is told what had drifted if a repair fails."""
    drifted: dict[ObjectId, Versions] = {}
    for object_id, body in objects.items():
        resource = discovery.find(body["apiVersion"], body["kind"])
        if resource is None or "disabled" in (
            dig(body, "metadata", place, _OPT_OUT) for place in ("annotations", "labels")
        ):
            continue
        applied = as_applied(release, object_id, body)
        rules = [rule for rule in release.drift_ignore if rule.selects(object_id, applied)]
        ignored = [path for rule in rules for path in rule.paths]
        if "" in ignored:
            continue
        wanted = copy.deepcopy(applied)
        live = await client.get(resource, wanted["metadata"].get("namespace", ""), wanted["metadata"]["name"])
        try:
            if versions := await _drift_of(client, resource, live, wanted, ignored, correct):
                drifted[object_id] = versions
        except KeyhaulError:
            if recorder and correct:
                redactor, refused = client.transport.redactor, with_string_data_folded(object_id, wanted)
                recorder.release_changes(release, drifted, redactor, is_drift=True)
                recorder.release_changes(
                    release, {object_id: (live, refused)}, redactor, is_drift=True, is_refused=True
                )
            raise
    return drifted


async def _drift_of(
    client: Client, resource: Resource, live: Object | None, body: Object, ignored: list[str], correct: bool
) -> Versions | None:
    if live is None:
        if correct:
            await apply_without_strays(client, resource, body)
        return Versions(None, body)
    for pointer in ignored:
        _remove(body, pointer)

    def keeps_ignored(outcome: Object) -> bool:
        return all(_value_at(live, each) in (None, _value_at(outcome, each)) for each in ignored)

    # Under a manager that owns nothing, an apply removes nothing: what is ignored stays as it is.
    preview = await apply_without_strays(
        client, resource, body, dry_run=True, manager="keyhaul-drift", accepts=keeps_ignored
    )
    if content_of(preview) == content_of(live):
        return None
    if correct:
        del preview["metadata"]["managedFields"]
        await client.replace(resource, preview, manager="helm")
    return Versions(live, preview)


def _steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:] or [""]]


def _value_at(body: Any, pointer: str) -> Any:
    with suppress(LookupError, ValueError, TypeError):
        for step in _steps(pointer):
            body = body[int(step) if isinstance(body, list) else step]
        return body
    return None


def _remove(body: Any, pointer: str) -> None:
    *steps, last = _steps(pointer)
    with suppress(LookupError, ValueError, TypeError):
        for step in steps:
            body = body[int(step) if isinstance(body, list) else step]
        del body[int(last) if isinstance(body, list) else last]
