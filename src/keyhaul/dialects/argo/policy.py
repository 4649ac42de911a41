"""How an Application's objects are applied."""

from collections.abc import Iterable

from keyhaul.dialects.argo.spec import ApplicationSpec, SyncPolicy
from keyhaul.errors import InputError
from keyhaul.model import IgnoredFields, Manifest, Object, ObjectId, RollingStep, UnitPolicy, dig

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_SKIP_RECONCILE = "argocd.argoproj.io/skip-reconcile"
_KNOWN_OPTIONS = {
    *("CreateNamespace", "Prune", "Delete", "Force", "Replace", "PrunePropagationPolicy", "Validate"),
    # They say how to reach the declared objects, and keyhaul reaches the same.
    *("ServerSideApply", "ClientSideApplyMigration", "ApplyOutOfSyncOnly", "PruneLast"),
    *("RespectIgnoreDifferences", "SkipDryRunOnMissingResource", "FailOnSharedResource"),
}


def paused(body: Object) -> str | None:
    is_skipped = str(dig(body, "metadata", "annotations", _SKIP_RECONCILE)).lower() in ("true", "t", "1")
    return f"annotated {_SKIP_RECONCILE}" if is_skipped else None


def unit_policy(manifest: Manifest, object_id: ObjectId, spec: ApplicationSpec) -> UnitPolicy:
    body, sync, namespace = manifest.body, spec.sync_policy, spec.destination.namespace
    step = manifest.step or RollingStep()
    options = set(sync.sync_options)
    finalizers = dig(body, "metadata", "finalizers")
    cascades = isinstance(finalizers, list) and any(
        str(each).partition("/")[0] == FINALIZER for each in finalizers
    )
    prunes = sync.automated is not None and sync.automated.enabled and sync.automated.prune
    prunes &= options.isdisjoint(("Prune=false", "Prune=confirm"))
    if prunes and "PrunePropagationPolicy=orphan" in options:
        raise InputError(
            "not supported: keyhaul would delete what PrunePropagationPolicy=orphan keeps",
            key_path=("spec", "syncPolicy", "syncOptions"),
            hint="remove that option, or set Prune=false",
        )
    creates = namespace and "CreateNamespace=true" in options
    return UnitPolicy(
        paused=paused(body),
        prunes=prunes,
        allows_empty=bool(sync.automated and sync.automated.allow_empty),
        force="Force=true" in options,
        sync_options=frozenset(options),
        prunes_when_removed=cascades and options.isdisjoint(("Delete=false", "Delete=confirm")),
        manual=step.manual if manifest.step else _why_manual(sync),
        # A RollingSync switches automation off, and starts each sync itself.
        self_heals=bool(sync.automated and sync.automated.self_heal and not manifest.step),
        retries=None if sync.retry.limit < 0 else sync.retry.limit,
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


def _why_manual(sync: SyncPolicy) -> str | None:
    if sync.automated is None:
        return "it has no syncPolicy.automated"
    return None if sync.automated.enabled else "its syncPolicy.automated is not enabled"


def _namespace(name: str, sync: SyncPolicy) -> Object:
    managed = sync.managed_namespace_metadata
    metadata = {"name": name, "labels": managed.labels, "annotations": managed.annotations}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {k: v for k, v in metadata.items() if v}}
