"""A unit as the object that Flux's controller would keep in the cluster, for a readyExpr to judge."""

import re
from dataclasses import dataclass

from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.units import ReleaseUnit
from keyhaul.engine.status import UnitStatus
from keyhaul.kube.client import Client
from keyhaul.model import Manifest, Object, ObjectId, dig
from keyhaul.releases.history import read_history, read_record
from keyhaul.releases.testing import made_by, outcome_of
from keyhaul.state.report import UnitState
from keyhaul.tree.graph import Node
from keyhaul.tree.ready_expr import spells_revision, unknowable
from keyhaul.tree.tenancy import tenants_of
from keyhaul.tree.tree import Tree

_OWNER = "kustomize.toolkit.fluxcd.io/"
_KEPT_IF_EMPTY = ("prune", "values")
_SHA1_DIGITS = 40


@dataclass(frozen=True)
class Attempted:
    """What a release's last run was given."""

    chart: Object
    """Its Chart.yaml."""
    is_pretended: bool
    """A dry run would have made a revision of it."""


def declared(tree: Tree, node: Node) -> Object:
    assert node.manifest
    assert node.id
    return _declared(node.manifest, node.id, tree.graph.nodes[node.parent].id if node.parent else None)


def visible_to(asker: Node, tree: Tree, node: Node, expression: str) -> Object:
    """True or false is enough to spell out a secret, so a tenant gets none that is another's."""
    found, mask = declared(tree, node), node.manifest and node.manifest.mask
    tenants = tenants_of(tree.graph, asker.parent)
    if not mask or tenants_of(tree.graph, node.parent)[: len(tenants)] == tenants:
        return found
    if tenants[-1].namespace == found["metadata"]["namespace"]:
        return found
    for path in {each[:2] for each in mask.values | mask.keys}:
        for part in ("spec", "metadata"):
            for key in [each for each in found[part] if (part, each)[: len(path)] == path]:
                if key not in ("name", "namespace", "generation"):
                    if re.search(rf"\bdep\W+{part}\W+{re.escape(key)}\b", expression):
                        raise unknowable(
                            f"{part}.{key} of {node.name}, with a secret that is not this tenant's"
                        )
                    del found[part][key]
    return found


async def status_of(
    client: Client,
    tree: Tree,
    node: Node,
    status: UnitStatus,
    attempted: Attempted | None,
    expression: str,
    *,
    is_ready: bool,
) -> Object:
    """`is_ready` also counts the units that it depends on."""
    unit, is_paused = node.unit, status.state is UnitState.PAUSED
    if isinstance(unit, ReleaseUnit) and unit.release:
        return await _release_status(
            client, unit.release, None if is_paused else attempted, is_ready=is_ready
        )
    if is_paused and not status.is_ready:
        return {"observedGeneration": -1}
    body, newest = declared(tree, node), status.revision if is_paused else tree.revision_of(node.name)
    prefix = _revision_prefix(tree, body, newest, expression)
    applied = (
        _spelled(prefix, newest) if status.is_ready else status.revision and _spelled(prefix, status.revision)
    )
    tried = applied if status.state is UnitState.BLOCKED else _spelled(prefix, newest)
    return _kustomization_status(
        body["spec"], is_ready=is_ready, is_applied=status.is_applied, applied=applied, attempted=tried
    )


def flux_itself(tree: Tree, object_id: ObjectId, expression: str) -> Object:
    """The Kustomization by which Flux syncs the repository. keyhaul has taken its place."""
    manifests = (each for unit in tree.rendered.units for each in unit.manifests if each.unsent)
    body = _declared(
        next(each for each in manifests if each.placed(tree.namespace) == object_id), object_id, None
    )
    commit = tree.rendered.origin.revision
    revision = _spelled(_revision_prefix(tree, body, commit, expression), commit)
    status = _kustomization_status(
        body["spec"], is_ready=True, is_applied=True, applied=revision, attempted=revision
    )
    return body | {"status": status}


def _declared(manifest: Manifest, object_id: ObjectId, parent: ObjectId | None) -> Object:
    """With the API server's defaults, and without what Go leaves out as empty."""
    metadata = manifest.body["metadata"] | {"namespace": object_id.namespace, "generation": 1}
    if parent and parent.kind == "Kustomization":
        owner = {f"{_OWNER}name": parent.name, f"{_OWNER}namespace": parent.namespace}
        metadata["labels"] = _map(metadata.get("labels")) | owner
    written = _map(manifest.body.get("spec")).items()
    spec = {
        key: value
        for key, value in written
        if value or key in _KEPT_IF_EMPTY or (value == 0 and value is not False)
    }
    if chart := _map(dig(spec, "chart", "spec")):
        spec["chart"] = spec["chart"] | {
            "spec": {"version": "*", "reconcileStrategy": "ChartVersion"} | chart
        }
    return {
        "apiVersion": manifest.body["apiVersion"],
        "kind": object_id.kind,
        "metadata": metadata,
        "spec": spec,
    }


def _kustomization_status(
    spec: Object, *, is_ready: bool, is_applied: bool, applied: str | None, attempted: str | None
) -> Object:
    failure = (
        "HealthCheckFailed" if is_applied else "ReconciliationFailed" if attempted else "DependencyNotReady"
    )
    conditions = [_condition("Ready", is_ready, "ReconciliationSucceeded" if is_ready else failure)]
    if (spec.get("wait") or spec.get("healthChecks")) and (is_ready or is_applied):
        conditions.append(_condition("Healthy", is_ready, "Succeeded" if is_ready else failure))
    return _status(conditions, is_ready, lastAppliedRevision=applied, lastAttemptedRevision=attempted)


def _revision_prefix(tree: Tree, body: Object, commit: str | None, expression: str) -> str | None:
    """What Flux writes before the commit. If that is not known, revisions serve only to be compared."""
    named, namespace = _map(body["spec"].get("sourceRef")), body["metadata"]["namespace"]
    source = ObjectId(
        SOURCE_GROUP, str(named.get("kind")), str(named.get("namespace") or namespace), str(named.get("name"))
    )
    target = tree.targets.get(source) if commit and source.kind == "GitRepository" else None
    prefix = _reference(target.manifest.body) if target else None
    if prefix is None and spells_revision(expression):
        error = unknowable("a revision as Flux writes it")
        error.hint = (
            "that takes a commit, and a GitRepository in the repository whose ref is not a semver range"
        )
        raise error
    return prefix


def _reference(repository: Object) -> str | None:
    ref = _map(dig(repository, "spec", "ref"))
    if ref.get("commit"):
        return f"{ref['branch']}@" if ref.get("branch") else ""
    if ref.get("semver") and not ref.get("name"):
        return None
    return f"{ref.get('name') or ref.get('tag') or ref.get('branch') or 'master'}@"


def _spelled(prefix: str | None, commit: str | None) -> str:
    return f"{prefix or ''}{'sha1' if len(commit or '') == _SHA1_DIGITS else 'sha256'}:{commit}"


async def _release_status(
    client: Client, release: Release, attempted: Attempted | None, *, is_ready: bool
) -> Object:
    """Flux keeps the history back to the last revision that it could roll back to."""
    history, records = await read_history(client, release.stored_id), list[Object]()
    for revision in reversed(history):
        records.append(await read_record(client, revision))
        if len(records) > 1 and revision.status in ("deployed", "superseded") and not revision.failed_test:
            break
    snapshots, tested = list(map(_snapshot, records)), None
    if attempted and attempted.is_pretended:
        info = {"status": "deployed", "description": "Upgrade" if records else "Install"}
        record: Object = {"name": release.name, "namespace": release.target_namespace, "info": info}
        record |= {
            "version": history[-1].number + 1 if history else 1,
            "chart": {"metadata": attempted.chart},
        }
        snapshots = [_snapshot(record), *(each | {"status": "superseded"} for each in snapshots[:1])]
        tested = "passed"
    elif records and release.tests:
        tested = outcome_of(history[-1], records[0], release.tests)
        if tested == "untested" and is_ready and not release.tests.may_fail(made_by(release, records[0])):
            tested = "passed"  # only in a dry run
    action = snapshots[0]["action"] if snapshots else "install"
    is_released = (
        bool(snapshots) and snapshots[0]["status"] == "deployed" and (is_ready or tested == "failed")
    )
    verb = "Install" if action == "install" else "Upgrade"
    conditions = [_condition("Released", is_released, verb + ("Succeeded" if is_released else "Failed"))]
    reason = conditions[0]["reason"]
    if release.tests and is_released:
        conditions.append(
            _condition(
                "TestSuccess", tested == "passed", "TestSucceeded" if tested == "passed" else "TestFailed"
            )
        )
        reason = reason if release.tests.ignores_failures else conditions[1]["reason"]
    if action == "rollback":
        conditions.append(_condition("Remediated", True, reason := "RollbackSucceeded"))
    if not (attempted or snapshots):
        conditions, reason = [], "DependencyNotReady"
    version = (
        attempted.chart.get("version")
        if attempted
        else dig(snapshots[0] if snapshots else None, "chartVersion")
    )
    return _status(
        [_condition("Ready", is_ready, reason), *conditions],
        is_ready,
        history=snapshots,
        lastAttemptedRevision=version and str(version),
        lastAttemptedGeneration=version and 1,
        lastAttemptedReleaseAction=version and verb.lower(),
        storageNamespace=version and release.storage_namespace,
    )


def _snapshot(record: Object) -> Object:
    chart, description = _map(dig(record, "chart", "metadata")), str(dig(record, "info", "description"))
    is_install = description.startswith("Install") or record["version"] == 1
    return {
        "apiVersion": "v2",
        "name": record["name"],
        "namespace": record["namespace"],
        "version": record["version"],
        "status": record["info"]["status"],
        "action": "rollback"
        if description.startswith("Rollback")
        else "install"
        if is_install
        else "upgrade",
        "chartName": str(chart.get("name")),
        "chartVersion": str(chart.get("version")),
        **({"appVersion": str(chart["appVersion"])} if chart.get("appVersion") else {}),
    }


def _status(conditions: list[Object], is_ready: bool, **fields: object) -> Object:
    set_fields = {name: value for name, value in fields.items() if value}
    return {"observedGeneration": 1 if is_ready else -1, "conditions": conditions, **set_fields}


def _condition(name: str, holds: bool, reason: str) -> Object:
    return {"type": name, "status": str(holds), "reason": reason, "observedGeneration": 1}


def _map(value: object) -> Object:
    return value if isinstance(value, dict) else {}
