"""The fields that a sync would change in one of its own objects."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from keyhaul.apply.annotations import is_create_only
from keyhaul.apply.ownership import claims, managers_after_takeover, marks_to_remove
from keyhaul.apply.secret_paths import SECRET_KEY, Pattern, Patterns, covers, joined, pattern_of, secret_paths
from keyhaul.apply.takeover import absorbed_by
from keyhaul.apply.view import Versions
from keyhaul.errors import KeyPath
from keyhaul.kube.client import FIELD_MANAGER, Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.masking.witness import hidden_texts
from keyhaul.model import Manifest, Mask, Object
from keyhaul.redact import Redactor
from keyhaul.review.diff.cluster.field_sets import field_sets, managers_of, only_owned, without_dropped
from keyhaul.review.diff.fields import Test, field_changes
from keyhaul.review.diff.result import FieldChange
from keyhaul.state.inventory import Entry
from keyhaul.tree.targets import Target
from keyhaul.yamlio.objects import leaves, scalar_text


def created_fields(target: Target) -> tuple[FieldChange, ...]:
    return field_changes(None, target.manifest)


async def changed_fields(
    client: Client, discovery: Discovery, target: Target, versions: Versions | None, entry: Entry | None
) -> tuple[FieldChange, ...]:
    served = discovery.versions(*target.id.type)
    resource = discovery.find(target.body["apiVersion"], target.id.kind) or served[0]
    live = versions.live if versions else await client.get(resource, target.id.namespace, target.id.name)
    if live is None:
        return created_fields(target)
    is_recorded = entry is not None and entry.uid == live["metadata"]["uid"]
    record = entry.secret_paths if entry and is_recorded else None
    if versions:
        is_changed = entry is not None and is_recorded and entry.digest != target.digest
        absorbed = absorbed_by(target, live, is_changed=is_changed)
        after = _without_marks(versions.after, target, live)
        before, after = live, await after_takeover(client, resource, live, after, absorbed, FIELD_MANAGER)
    elif is_create_only(target.body):
        before, after = live, _without_marks(live, target, live)
    else:
        before, after = _as_declared(live, target), target.body
    redactor = client.transport.redactor
    return field_changes(
        live_side(before, target.manifest, record or (), redactor),
        planned_side(after, target.manifest, redactor),
        is_doubtful=lambda *_: record is None,
    )


def _as_declared(live: Object, target: Target) -> Object:
    """With no dry run to fill in defaults, like must be compared with like."""
    absorbed = absorbed_by(target, live)
    ours = [each for each in managers_of(live) if each.get("manager") == FIELD_MANAGER]
    sets = field_sets(managers_after_takeover(live, absorbed)[:1] if absorbed else ours)
    owned = only_owned(live, sets)
    metadata = {**owned.get("metadata", {}), "name": target.id.name}
    return {**owned, "apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata}


async def after_takeover(
    client: Client, resource: Resource, live: Object, preview: Object, absorbed: list[Object], heir: str
) -> Object:
    """A takeover is two writes, and a dry run of the second does not see the first."""
    if not absorbed:
        return preview
    names = {(each.get("manager"), each.get("operation")) for each in absorbed} - {(heir, "Apply")}
    others = [
        each for each in managers_of(preview) if (each.get("manager"), each.get("operation")) not in names
    ]
    dropped = field_sets(managers_after_takeover(live, absorbed, heir)[:1])
    left: Object = without_dropped(preview, dropped, field_sets(others))
    with suppress(ApiError):  # only to have the defaults put back
        path = resource.path(live["metadata"].get("namespace", ""), live["metadata"]["name"])
        return await client.transport.request("PUT", path, query={"dryRun": "All"}, body=left)
    return left


def _without_marks(body: Object, target: Target, live: Object) -> Object:
    metadata = dict(body["metadata"])
    for section, marks in marks_to_remove(live, target.body, claims(live, target.body)).items():
        metadata[section] = {
            key: value for key, value in metadata.get(section, {}).items() if key not in marks
        }
    return {**body, "metadata": metadata}


def live_side(body: Object, declared: Manifest, record: Patterns, redactor: Redactor) -> Manifest:
    """`record` says where earlier syncs have put secrets."""
    patterns, written = joined(record, secret_paths(declared)), _written(declared)
    places = {pattern for pattern, _ in written}
    secrets = {scalar_text(value) for path, value in leaves(body) if covers(patterns, path)}

    def is_secret(path: KeyPath, value: Any) -> bool:
        is_copy = pattern_of(path) not in places and scalar_text(value) in secrets
        return covers(patterns, path) or is_copy or redactor.finds(scalar_text(value))

    return _masked(declared, body, is_secret, patterns)


def planned_side(body: Object, declared: Manifest, redactor: Redactor) -> Manifest:
    """The server may have moved or respelled what the manifest says, or copied it into a default."""
    patterns, written, secrets = secret_paths(declared), _written(declared), set(hidden_texts(declared))

    def is_secret(path: KeyPath, value: Any) -> bool:
        if (is_clear := written.get((pattern_of(path), repr(value)))) is not None:
            return not is_clear
        return covers(patterns, path) or scalar_text(value) in secrets or redactor.finds(scalar_text(value))

    return _masked(declared, body, is_secret, patterns)


def _written(manifest: Manifest) -> dict[tuple[Pattern, str], bool]:
    """Whether each value is clear."""
    clear: dict[tuple[Pattern, str], bool] = {}
    for path, value in leaves(manifest.body):
        key = pattern_of(path), repr(value)
        clear[key] = clear.get(key, True) and not manifest.mask.hides(path)
    return clear


def _masked(declared: Manifest, body: Object, is_secret: Test, patterns: Patterns) -> Manifest:
    values = frozenset(path for path, value in leaves(body) if is_secret(path, value))
    return replace(declared, body=body, mask=Mask(values, _secret_keys(body, patterns)))


def _secret_keys(body: Object, patterns: Patterns) -> frozenset[KeyPath]:
    holders = {each[:-1] for each in patterns if each[-1:] == (SECRET_KEY,)}
    return frozenset(
        path[: len(holder) + 1]
        for holder in holders
        for path, _ in leaves(body)
        if pattern_of(path[: len(holder)]) == holder
    )
