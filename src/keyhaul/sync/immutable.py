"""Recognises a refusal to change an immutable field. The API has no code for it, only wordings."""

import re
from typing import Any

from keyhaul.kube.errors import ApiError
from keyhaul.model import Object

_WORDINGS = re.compile(
    r"is immutable|are immutable|immutable after creation|cannot change roleRef|may not change once set"
    r"|updates to .* are forbidden|pod updates may not change|may not be changed in an update"
    r"|field is immutable|cannot be changed|can not be changed"
)
# The server rejects these specs whole, without saying which field it minds.
_MUTABLE_SPEC = {
    "StatefulSet": {
        *("replicas", "ordinals", "template", "updateStrategy", "revisionHistoryLimit"),
        *("persistentVolumeClaimRetentionPolicy", "minReadySeconds"),
    },
    "PersistentVolumeClaim": {"resources", "volumeAttributesClassName"},
}
_QUOTED = re.compile(r'"(?:\\.|[^"\\])*"')


def is_immutable_error(error: ApiError) -> bool:
    """Only if that is all that is wrong: a typo must never lead to a deletion."""
    return error.status == 422 and all(
        _WORDINGS.search(_QUOTED.sub("", cause.message)) for cause in error.causes
    )


def immutable_fields(error: ApiError, desired: Object, live: Object) -> list[str]:
    fields = []
    for cause in error.causes:
        changed = []
        if cause.field == "spec":
            spec, mutable = desired.get("spec") or {}, _MUTABLE_SPEC.get(desired["kind"], set())
            changed = [
                key for key in spec if key not in mutable and not _within(spec[key], live["spec"].get(key))
            ]
        fields += [f"spec.{key}" for key in changed] or [cause.field]
    return list(dict.fromkeys(fields))


def _within(desired: Any, live: Any) -> bool:
    """Whether they differ only by what the server filled in."""
    if isinstance(desired, dict) and isinstance(live, dict):
        return all(_within(value, live.get(key)) for key, value in desired.items())
    if isinstance(desired, list) and isinstance(live, list):
        return len(desired) == len(live) and all(map(_within, desired, live))
    return bool(desired == live or (not desired and not live))
