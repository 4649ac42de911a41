"""helm.toolkit.fluxcd.io: v2 and its betas."""

import hashlib
import json
from typing import Any, Literal

from msgspec import field

from keyhaul.build.cel import Expression
from keyhaul.build.kustomize.vetting import check_aliases
from keyhaul.build.schema import NamedObject, Spec, read_spec, seconds, unsupported
from keyhaul.dialects.helm.chart_source import ChartSource, ChartSpec, source_id
from keyhaul.dialects.helm.ignore_rules import IgnoreSpec, ignore_rules
from keyhaul.dialects.helm.release import CrdPolicy, Operation, Release, Tests, Uninstall, ValuesSource, flags
from keyhaul.dialects.helm.shared_fields import Dependency, HealthExpressions
from keyhaul.errors import InputError
from keyhaul.model import HealthRule, Manifest, Object, ObjectId

_LONGEST_NAME = 53
_ServerSide = bool | Literal["auto", "enabled", "disabled"]


class _Chart(Spec, frozen=True):
    spec: ChartSpec


class _Remediation(Spec, frozen=True):
    retries: int = 0
    remediate_last_failure: bool | None = None
    ignore_test_failures: bool | None = None
    strategy: Literal["rollback", "uninstall"] = "rollback"


class _Strategy(Spec, frozen=True):
    name: Literal["RemediateOnFailure", "RetryOnFailure"] = "RemediateOnFailure"


class _Action(Spec, frozen=True):
    timeout: str = ""
    disable_wait: bool = False
    disable_wait_for_jobs: bool = False
    disable_hooks: bool = False


class _Write(_Action, frozen=True):
    remediation: _Remediation = _Remediation()
    strategy: _Strategy = _Strategy()
    crds: CrdPolicy | None = None
    disable_take_ownership: bool = False
    disable_schema_validation: bool = False
    disable_openapi_validation: bool = field(default=False, name="disableOpenAPIValidation")
    server_side_apply: _ServerSide = "auto"


class _Install(_Write, frozen=True):
    create_namespace: bool = False
    skip_crds: bool = field(default=False, name="skipCRDs")


class _Rollback(_Action, frozen=True):
    server_side_apply: _ServerSide = "auto"
    force: bool = False
    cleanup_on_fail: bool = False


class _Upgrade(_Write, frozen=True):
    force: bool = False
    cleanup_on_fail: bool = False
    preserve_values: bool = False
    chart_name_change_strategy: Literal["InPlaceUpdate", "Reinstall"] | None = None


class _Uninstall(_Action, frozen=True):
    keep_history: bool = False
    deletion_propagation: Literal["background", "foreground", "orphan"] = "background"


class _Values(Spec, frozen=True):
    kind: Literal["ConfigMap", "Secret"]
    name: str
    values_key: str = "values.yaml"
    target_path: str = ""
    optional: bool = False
    literal: bool = False


class _Patch(Spec, frozen=True):
    patch: str | list[Any]
    target: Object | None = None


class _Kustomize(Spec, frozen=True):
    patches: tuple[_Patch, ...] = ()
    patches_strategic_merge: tuple[Object, ...] = ()
    patches_json6902: tuple[_Patch, ...] = ()
    images: tuple[Object, ...] = ()


class _PostRenderer(Spec, frozen=True):
    kustomize: _Kustomize = _Kustomize()


class _Metadata(Spec, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class _Drift(Spec, frozen=True):
    mode: Literal["enabled", "warn", "disabled"] = "disabled"
    ignore: tuple[IgnoreSpec, ...] = ()


class _Filter(Spec, frozen=True):
    name: str
    exclude: bool = False


class _Test(Spec, frozen=True):
    enable: bool = False
    timeout: str = ""
    ignore_failures: bool = False
    filters: tuple[_Filter, ...] = ()


class _WaitStrategy(Spec, frozen=True):
    name: Literal["poller", "legacy"] = "poller"


class _HelmRelease(Spec, frozen=True):
    chart: _Chart | None = None
    chart_ref: NamedObject | None = None
    release_name: str = ""
    target_namespace: str = ""
    storage_namespace: str = ""
    service_account_name: str = ""
    kube_config: Any = None
    """It is read, and taken off, before the release is."""
    suspend: bool = False
    timeout: str = ""
    max_history: int = 5
    depends_on: tuple[Dependency, ...] = ()
    values: Object = field(default_factory=dict)
    values_from: tuple[_Values, ...] = ()
    install: _Install = _Install()
    upgrade: _Upgrade = _Upgrade()
    rollback: _Rollback = _Rollback()
    uninstall: _Uninstall = _Uninstall()
    post_renderers: tuple[_PostRenderer, ...] = ()
    common_metadata: _Metadata | None = None
    drift_detection: _Drift = _Drift()
    test: _Test = _Test()
    wait_strategy: _WaitStrategy = _WaitStrategy()
    health_check_exprs: tuple[HealthExpressions, ...] = ()
    post_render_strategy: Literal["combined", "separate", "nohooks"] = "combined"


def read_v2(manifest: Manifest, object_id: ObjectId) -> Release:
    spec, unknown = read_spec(manifest.body.get("spec"), _HelmRelease, "HelmRelease")
    namespace, timeout = object_id.namespace, seconds(spec.timeout, 300)
    if spec.post_render_strategy == "nohooks" and (spec.post_renderers or spec.common_metadata):
        raise unsupported("HelmRelease", "spec.postRenderStrategy")
    install, upgrade, rollback, uninstall = spec.install, spec.upgrade, spec.rollback, spec.uninstall
    keeps = flags(cleanup_on_fail=upgrade.cleanup_on_fail, reuse_values=upgrade.preserve_values)
    return Release(
        manifest=manifest,
        id=object_id,
        name=_shortened(spec.release_name or "-".join(filter(None, (spec.target_namespace, object_id.name)))),
        target_namespace=spec.target_namespace or namespace,
        storage_namespace=spec.storage_namespace or namespace,
        chart=_chart(spec, namespace),
        values=spec.values,
        values_from=tuple(
            ValuesSource(
                each.kind,
                each.name,
                namespace,
                each.values_key,
                each.optional,
                each.target_path,
                each.literal,
            )
            for each in spec.values_from
        ),
        install=_write(spec, install, timeout, (), crds="Skip" if install.skip_crds else "Create"),
        upgrade=_write(spec, upgrade, timeout, keeps, crds="Create", force=upgrade.force),
        rollback=_operation(
            spec, rollback, timeout, flags(cleanup_on_fail=rollback.cleanup_on_fail), force=rollback.force
        ),
        uninstall=Uninstall(
            seconds=seconds(uninstall.timeout, timeout),
            waits=not uninstall.disable_wait,
            runs_hooks=not uninstall.disable_hooks,
            keeps_history=uninstall.keep_history,
            cascade=uninstall.deletion_propagation,
        ),
        max_history=spec.max_history,
        remediation=upgrade.remediation.strategy,
        create_namespace=install.create_namespace,
        suspend=spec.suspend,
        service_account=spec.service_account_name,
        post_renderers=(
            *(_kustomization(each.kustomize) for each in spec.post_renderers),
            *_common(spec.common_metadata),
        ),
        drift=spec.drift_detection.mode,
        drift_ignore=ignore_rules(spec.drift_detection.ignore, "spec", "driftDetection", "ignore"),
        tests=_tests(spec.test, timeout),
        health_rules=_health_rules(spec),
        wants_reinstall=upgrade.chart_name_change_strategy == "Reinstall",
        not_honoured=unknown,
    )


def _chart(spec: _HelmRelease, namespace: str) -> ChartSource:
    if spec.chart and not spec.chart_ref:
        return spec.chart.spec.source(namespace)
    if spec.chart_ref and not spec.chart:
        return ChartSource(source_id(spec.chart_ref, namespace))
    raise InputError("it needs exactly one of chart and chartRef", key_path=("spec",))


def _shortened(name: str) -> str:
    return (
        name
        if len(name) <= _LONGEST_NAME
        else f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    )


def _health_rules(spec: _HelmRelease) -> tuple[HealthRule, ...]:
    """As in Flux, a bad one stops the release before helm starts, and only the poller asks them."""
    for each in spec.health_check_exprs:
        texts = {"current": each.current, "inProgress": each.in_progress, "failed": each.failed}
        for name, text in texts.items():
            if text.strip() or name == "current":
                Expression(text).check(f"the `{name}` expression of healthCheckExprs")
    return tuple(each.rule for each in spec.health_check_exprs if spec.wait_strategy.name == "poller")


def _tests(test: _Test, timeout: float) -> Tests | None:
    only = frozenset(each.name for each in test.filters if not each.exclude)
    excluded = frozenset(each.name for each in test.filters if each.exclude)
    return (
        Tests(seconds(test.timeout, timeout), test.ignore_failures, only, excluded) if test.enable else None
    )


def _operation(
    spec: _HelmRelease, action: _Write | _Rollback, timeout: float, more: tuple[str, ...], **fields: Any
) -> Operation:
    own = flags(no_hooks=action.disable_hooks)
    return Operation(
        seconds(action.timeout, timeout),
        not action.disable_wait,
        not action.disable_wait_for_jobs,
        own + more,
        server_side=None
        if action.server_side_apply == "auto"
        else action.server_side_apply in (True, "enabled"),
        legacy_wait=spec.wait_strategy.name == "legacy",
        **fields,
    )


def _write(
    spec: _HelmRelease,
    action: _Write,
    timeout: float,
    more: tuple[str, ...],
    crds: CrdPolicy,
    force: bool = False,
) -> Operation:
    remediation = _Remediation() if action.strategy.name == "RetryOnFailure" else action.remediation
    last = remediation.remediate_last_failure
    if last is None:
        last = isinstance(action, _Upgrade) and remediation.retries > 0
    own = flags(
        take_ownership=not action.disable_take_ownership,
        skip_schema_validation=action.disable_schema_validation,
        disable_openapi_validation=action.disable_openapi_validation,
    )
    ignores_tests = action.remediation.ignore_test_failures
    return _operation(
        spec,
        action,
        timeout,
        own + more,
        crds=action.crds or crds,
        force=force,
        remediates_tests=not (spec.test.ignore_failures if ignores_tests is None else ignores_tests),
        retries_tests=action.strategy.name == "RetryOnFailure",
        # Retries without end would never return: this pass remediates, and the next one tries again.
        retries=max(remediation.retries, 0),
        remediate_last_failure=last or remediation.retries < 0,
    )


def _kustomization(kustomize: _Kustomize) -> Object:
    merges = [_Patch(patch=json.dumps(each)) for each in kustomize.patches_strategic_merge]
    patches = []
    for each in (*kustomize.patches, *merges, *kustomize.patches_json6902):
        text = each.patch if isinstance(each.patch, str) else json.dumps(each.patch)
        check_aliases(text)
        patches.append({"patch": text, "target": each.target})
    return {"patches": patches, "images": list(kustomize.images)}


def _common(metadata: _Metadata | None) -> list[Object]:
    """Only on the objects themselves: kustomize's own fields would also change selectors and templates."""
    pairs = (
        {"Label": ("labels", metadata.labels), "Annotations": ("annotations", metadata.annotations)}
        if metadata
        else {}
    )
    configs = [
        {
            "apiVersion": "builtin",
            "kind": f"{kind}Transformer",
            "metadata": {"name": name},
            name: values,
            "fieldSpecs": [{"path": f"metadata/{name}", "create": True}],
        }
        for kind, (name, values) in pairs.items()
        if values
    ]
    return [{"transformers": [json.dumps(config) for config in configs]}] if configs else []
