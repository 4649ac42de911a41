"""How an Application's objects are applied."""

import re
from collections.abc import Iterable

from keyhaul.dialects.argo.hooks import listed
from keyhaul.dialects.argo.spec import ApplicationSpec, Backoff, SyncPolicy
from keyhaul.dialects.argo.sync_policy import ApplicationPolicy
from keyhaul.durations import parse_go_duration
from keyhaul.model import IgnoredFields, Manifest, Object, ObjectId, RollingStep, UnitPolicy, dig

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_SKIP_RECONCILE = "argocd.argoproj.io/skip-reconcile"
_KNOWN_OPTIONS = {
    *("CreateNamespace", "Prune", "Delete", "Force", "Replace", "PrunePropagationPolicy", "Validate"),
    "PruneLast",
    # They say how to reach the declared objects, and keyhaul reaches the same.
    *("ServerSideApply", "ClientSideApplyMigration", "ApplyOutOfSyncOnly", "ServerSideDiff"),
    *("RespectIgnoreDifferences", "SkipDryRunOnMissingResource", "FailOnSharedResource"),
}
_SPARING, _CONFIRMING = ("prune=false", "delete=false"), ("prune=confirm", "delete=confirm")
_PROPAGATIONS = ("background", "foreground", "orphan")
# Argo CD's defaults.
_RETRIES, _FIRST_WAIT, _LONGEST_WAIT = 5, 5.0, 180.0
_DAY = 86400.0


def paused(body: Object) -> str | None:
    is_skipped = str(dig(body, "metadata", "annotations", _SKIP_RECONCILE)).lower() in ("true", "t", "1")
    return f"annotated {_SKIP_RECONCILE}" if is_skipped else None


def unit_policy(manifest: Manifest, object_id: ObjectId, spec: ApplicationSpec) -> UnitPolicy:
    body, sync, namespace = manifest.body, spec.sync_policy, spec.destination.namespace
    step = manifest.step or RollingStep()
    options = set(sync.sync_options)
    finalizers = dig(body, "metadata", "finalizers")
    names = map(str, finalizers if isinstance(finalizers, list) else ())
    finalizer = next((each for each in names if each.partition("/")[0] == FINALIZER), "")
    is_pruned = sync.automated is not None and sync.automated.enabled and sync.automated.prune
    is_pruned &= "Prune=false" not in options
    # Its objects stay for as long as its parent would leave the Application itself.
    own = {each.lower() for each in listed(manifest, "argocd.argoproj.io/sync-options")}
    cascades = bool(finalizer) and "Delete=false" not in options and own.isdisjoint(_SPARING)
    confirms_removal = cascades and ("Delete=confirm" in options or not own.isdisjoint(_CONFIRMING))
    limit = sync.retry.limit if sync.retry else _RETRIES
    creates = namespace and "CreateNamespace=true" in options
    return ApplicationPolicy(
        paused=paused(body),
        prunes=is_pruned and "Prune=confirm" not in options,
        confirms_prune=is_pruned and "Prune=confirm" in options,
        prune_propagation=next(
            (each.title() for each in _PROPAGATIONS if f"PrunePropagationPolicy={each}" in options), ""
        ),
        allows_empty=bool(sync.automated and sync.automated.allow_empty),
        force="Force=true" in options,
        sync_options=frozenset(options),
        prunes_when_removed=cascades and not confirms_removal,
        confirms_removal=confirms_removal,
        removal_propagation="Foreground" if finalizer == f"{FINALIZER}/foreground" else "",
        manual=step.manual if manifest.step else _why_manual(sync),
        # A RollingSync switches automation off, and starts each sync itself.
        self_heals=bool(sync.automated and sync.automated.self_heal and not manifest.step),
        retries=None if limit < 0 else limit,
        backoff=_backoff(sync.retry.backoff) if sync.retry else None,
        after=tuple(object_id._replace(name=name) for name in step.after),
        wait=step.is_awaited,
        namespace=namespace,
        namespace_to_create=_namespace(namespace, sync) if creates else None,
        ignored_fields=tuple(
            IgnoredFields(
                each.group,
                each.kind,
                each.namespace,
                each.name,
                each.json_pointers,
                each.jq_path_expressions,
                each.managed_fields_managers,
            )
            for each in spec.ignore_differences
        ),
    )


def unknown_options(options: Iterable[str]) -> list[str]:
    pairs = (each.partition("=") for each in options)
    return [name for name, _, value in pairs if name not in _KNOWN_OPTIONS or not value.islower()]


def unreadable_waits(sync: SyncPolicy) -> list[str]:
    """They change nothing that is deployed, so the defaults take their place."""
    backoff = sync.retry.backoff if sync.retry else Backoff()
    written = {"duration": backoff.duration, "maxDuration": backoff.max_duration}
    return [
        f"spec.syncPolicy.retry.backoff.{name}, which is no duration"
        for name, text in written.items()
        if text and _seconds(text) is None
    ]


def _seconds(text: str | int) -> float | None:
    return float(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", str(text)) else parse_go_duration(str(text))


def _backoff(written: Backoff) -> tuple[float, float, int]:
    """No wait is shorter than a second, or longer than a day."""
    first, longest = _seconds(written.duration), _seconds(written.max_duration)
    first, longest = _FIRST_WAIT if first is None else first, _LONGEST_WAIT if longest is None else longest
    longest = min(longest, _DAY) if longest > 0 else _DAY
    return max(first, 1), max(longest, 1), min(max(written.factor, 1), int(_DAY))


def _why_manual(sync: SyncPolicy) -> str | None:
    if sync.automated is None:
        return "it has no syncPolicy.automated"
    return None if sync.automated.enabled else "its syncPolicy.automated is not enabled"


def _namespace(name: str, sync: SyncPolicy) -> Object:
    managed = sync.managed_namespace_metadata
    metadata = {"name": name, "labels": managed.labels, "annotations": managed.annotations}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {k: v for k, v in metadata.items() if v}}
