"""How an Application's objects are applied."""

from collections.abc import Iterator

from keyhaul.dialects.argo.spec import ApplicationSpec, SyncPolicy
from keyhaul.model import IgnoredFields, Object, UnitPolicy, dig

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_SKIP_RECONCILE = "argocd.argoproj.io/skip-reconcile"
_HONOURED = {
    *("CreateNamespace=true", "Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"),
    # What keyhaul does anyway, and Argo CD's defaults.
    *("ServerSideApply=true", "ApplyOutOfSyncOnly=true", "RespectIgnoreDifferences=true", "PruneLast=true"),
    *("SkipDryRunOnMissingResource=true", "FailOnSharedResource=true", "Validate=true", "Prune=true"),
    *("CreateNamespace=false", "Replace=false", "Force=false", "Delete=true"),
}
_HONOURED_ON_OBJECTS = {"Force=true", "Replace=true"}


def paused(body: Object) -> str | None:
    is_skipped = str(dig(body, "metadata", "annotations", _SKIP_RECONCILE)).lower() in ("true", "t", "1")
    return f"annotated {_SKIP_RECONCILE}" if is_skipped else None


def unit_policy(body: Object, spec: ApplicationSpec) -> UnitPolicy:
    sync, namespace = spec.sync_policy, spec.destination.namespace
    options = set(sync.sync_options)
    finalizers = dig(body, "metadata", "finalizers")
    cascades = isinstance(finalizers, list) and any(
        str(each).partition("/")[0] == FINALIZER for each in finalizers
    )
    prunes = sync.automated is not None and sync.automated.enabled and sync.automated.prune
    creates = namespace and "CreateNamespace=true" in options
    return UnitPolicy(
        paused=paused(body),
        prunes=prunes and options.isdisjoint(("Prune=false", "Prune=confirm")),
        prunes_when_removed=cascades and options.isdisjoint(("Delete=false", "Delete=confirm")),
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


def not_honoured(spec: ApplicationSpec) -> Iterator[str]:
    if automated := spec.sync_policy.automated:
        if not automated.enabled:
            yield "spec.syncPolicy.automated.enabled"
        if automated.self_heal is False:
            yield "spec.syncPolicy.automated.selfHeal"
    for option in spec.sync_policy.sync_options:
        if option not in _HONOURED:
            yield f"the sync option {option.partition('=')[0]}"


def options_not_honoured(options: list[str]) -> list[str]:
    """Of those in an object's annotation."""
    return [each.partition("=")[0] for each in options if each not in _HONOURED | _HONOURED_ON_OBJECTS]


def _namespace(name: str, sync: SyncPolicy) -> Object:
    managed = sync.managed_namespace_metadata
    metadata = {"name": name, "labels": managed.labels, "annotations": managed.annotations}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {k: v for k, v in metadata.items() if v}}
