"""helm-operator's helm.fluxcd.io/v1."""

from collections.abc import Iterator

from msgspec import field

from keyhaul.build.schema import NamedObject, Spec, read_spec
from keyhaul.dialects.helm.chart_source import ChartSource
from keyhaul.dialects.helm.release import Operation, Release, Tests, Uninstall, ValuesSource, flags
from keyhaul.errors import InputError
from keyhaul.model import Manifest, Object, ObjectId


class _Chart(Spec, frozen=True):
    git: str = ""
    ref: str = ""
    path: str = ""
    secret_ref: NamedObject | None = None
    repository: str = ""
    name: str = ""
    version: str = ""
    chart_pull_secret: NamedObject | None = None


class _KeyReference(Spec, frozen=True):
    name: str
    namespace: str = ""
    key: str = "values.yaml"
    optional: bool = False


class _Location(Spec, frozen=True):
    url: str = ""
    path: str = ""
    optional: bool = False


class _Values(Spec, frozen=True):
    config_map_key_ref: _KeyReference | None = None
    secret_key_ref: _KeyReference | None = None
    external_source_ref: _Location | None = None
    chart_file_ref: _Location | None = None


class _Rollback(Spec, frozen=True):
    enable: bool = False
    retry: bool = False
    max_retries: int = 5
    force: bool = False
    disable_hooks: bool = False
    timeout: int = 300
    wait: bool = False


class _Test(Spec, frozen=True):
    enable: bool = False
    ignore_failures: bool = False
    timeout: int = 300


class _HelmRelease(Spec, frozen=True):
    chart: _Chart
    release_name: str = ""
    target_namespace: str = ""
    max_history: int = 10
    timeout: int = 300
    wait: bool | None = None
    reset_values: bool = True
    force_upgrade: bool = False
    skip_crds: bool = field(default=False, name="skipCRDs")
    disable_openapi_validation: bool = field(default=False, name="disableOpenAPIValidation")
    rollback: _Rollback = _Rollback()
    test: _Test = _Test()
    value_file_secrets: tuple[NamedObject, ...] = ()
    values_from: tuple[_Values, ...] = ()
    values: Object = field(default_factory=dict)


def read_v1(manifest: Manifest, object_id: ObjectId) -> Release:
    spec, unknown = read_spec(manifest.body.get("spec"), _HelmRelease, "helm-operator's HelmRelease")
    namespace, rollback, test = object_id.namespace, spec.rollback, spec.test
    target = spec.target_namespace or namespace
    wait = rollback.enable if spec.wait is None else spec.wait
    common = flags(disable_openapi_validation=spec.disable_openapi_validation)
    return Release(
        manifest=manifest,
        id=object_id,
        name=spec.release_name or "-".join([*dict.fromkeys((namespace, target)), object_id.name]),
        target_namespace=target,
        storage_namespace=target,
        chart=_chart(spec.chart, namespace),
        values=spec.values,
        values_from=tuple(_values_sources(spec, namespace)),
        install=Operation(
            spec.timeout,
            wait,
            False,
            common,
            crds="Skip" if spec.skip_crds else "Create",
            remediate_last_failure=True,
            remediates_tests=not test.ignore_failures,
        ),
        upgrade=Operation(
            spec.timeout,
            wait,
            False,
            common + flags(reuse_values=not spec.reset_values),
            force=spec.force_upgrade,
            server_side=False if spec.force_upgrade else None,
            crds="Skip",
            retries=rollback.max_retries if rollback.enable and rollback.retry else 0,
            remediate_last_failure=rollback.enable,
            remediates_tests=not test.ignore_failures,
        ),
        rollback=Operation(
            rollback.timeout,
            rollback.wait,
            False,
            flags(no_hooks=rollback.disable_hooks),
            force=rollback.force,
            server_side=False if rollback.force else None,
        ),
        uninstall=Uninstall(seconds=spec.timeout, waits=False),
        max_history=spec.max_history,
        tests=Tests(test.timeout, test.ignore_failures, frozenset(), frozenset()) if test.enable else None,
        not_honoured=unknown,
    )


def _chart(chart: _Chart, namespace: str) -> ChartSource:
    def source(kind: str, secret: NamedObject | None, **spec: object) -> Object:
        spec |= {"secretRef": {"name": secret.name}} if secret else {}
        return {
            "kind": kind,
            "metadata": {"name": "", "namespace": (secret and secret.namespace) or namespace},
            "spec": spec,
        }

    if chart.git and chart.path:
        return ChartSource(
            source("GitRepository", chart.secret_ref, url=chart.git, ref={"name": chart.ref}), chart.path
        )
    if chart.repository and chart.name:
        return ChartSource(
            source("HelmRepository", chart.chart_pull_secret, url=chart.repository), chart.name, chart.version
        )
    raise InputError("it needs git and path, or repository and name", key_path=("spec", "chart"))


def _values_sources(spec: _HelmRelease, namespace: str) -> Iterator[ValuesSource]:
    yield from (ValuesSource("Secret", each.name, namespace) for each in spec.value_file_secrets)
    for each in spec.values_from:
        if found := each.config_map_key_ref or each.secret_key_ref:
            where = found.name, found.namespace or namespace, found.key, found.optional
            yield ValuesSource("ConfigMap" if each.config_map_key_ref else "Secret", *where)
        elif each.external_source_ref:
            yield ValuesSource(
                "URL", each.external_source_ref.url, optional=each.external_source_ref.optional
            )
        elif each.chart_file_ref:
            yield ValuesSource("ChartFile", each.chart_file_ref.path, optional=each.chart_file_ref.optional)
