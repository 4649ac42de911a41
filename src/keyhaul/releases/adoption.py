"""Tells a revision that only takes a release over from one that upgrades it. No I/O."""

from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import V2_GROUP
from keyhaul.model import Object, dig
from keyhaul.releases.frozen import chart_differs
from keyhaul.releases.history import objects_of

_FLUX_MARKS = (f"{V2_GROUP}/name", f"{V2_GROUP}/namespace")


def would_repeat_hooks(inputs: Inputs, stored: Object) -> bool:
    """Whether an upgrade has hooks, such as a database migration, although the chart is as deployed."""
    events = (each for hook in stored.get("hooks") or () for each in hook.get("events") or ())
    # A chart may render a hook only in an upgrade.
    has_hooks = any(each.endswith("-upgrade") for each in events) or any(
        b"-upgrade" in text for name, text in inputs.chart.members.items() if "templates/" in name
    )
    return has_hooks and not chart_differs(inputs.chart.members, stored)


def changes_nothing(stored: Object, planned: Object) -> bool:
    return _gist(stored) == _gist(planned)


def _gist(record: Object) -> tuple[object, ...]:
    objects = {}
    for body in objects_of(record):
        metadata = body["metadata"]
        labels = {
            key: value for key, value in (metadata.get("labels") or {}).items() if key not in _FLUX_MARKS
        }
        name = repr((body["apiVersion"], body["kind"], metadata.get("namespace"), metadata["name"]))
        objects[name] = body | {"metadata": metadata | {"labels": labels}}
    return dig(record, "chart", "metadata", "version"), record.get("config") or {}, objects
