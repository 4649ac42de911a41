"""What keyhaul does with each field in the CRDs of the objects that it follows. docs/fields.md is checked
against this table, and the table against the CRDs.

A row covers all that lies below its fields, unless another row names that. Any other field is from a later
version, and earns a warning.
"""

import re
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    HONOURED = "Honoured"
    NO_EFFECT = "No effect"
    STOPS = "Stops the unit"


class Row(NamedTuple):
    verdict: Verdict
    fields: tuple[str, ...]
    why: str


def _honoured(fields: str) -> Row:
    return Row(Verdict.HONOURED, tuple(fields.split()), "")


def _no_effect(fields: str, why: str) -> Row:
    return Row(Verdict.NO_EFFECT, tuple(fields.split()), why)


def _stops(fields: str, why: str) -> Row:
    return Row(Verdict.STOPS, tuple(fields.split()), why)


_ONLY_WHEN = "it says only when to look or try again, and keyhaul has watches and a back-off of its own"
_BY_KIND = "Flux too finds the source by its kind"
_NEVER_ENFORCED = "Flux has never enforced it"
_LOGIN = "it only chooses a login, which changes no content; a refused fetch names it"
_NOTATION = "keyhaul verifies with cosign, and not with notation"

FIELDS = {
    "Kustomization": (
        _honoured(
            "sourceRef path dependsOn serviceAccountName suspend timeout prune deletionPolicy force wait "
            "healthChecks healthCheckExprs ignore decryption postBuild targetNamespace namePrefix nameSuffix "
            "patches patchesStrategicMerge patchesJson6902 images components ignoreMissingComponents "
            "commonMetadata buildMetadata kubeConfig"
        ),
        _no_effect("interval retryInterval", _ONLY_WHEN),
        _no_effect("sourceRef.apiVersion", _BY_KIND),
        _no_effect("validation", "Flux no longer reads it, and the API server validates each object"),
    ),
    "HelmRelease": (
        _honoured(
            "chart chartRef releaseName targetNamespace storageNamespace serviceAccountName dependsOn "
            "suspend timeout maxHistory values valuesFrom install upgrade rollback uninstall test "
            "waitStrategy healthCheckExprs driftDetection postRenderers commonMetadata kubeConfig"
        ),
        _no_effect("interval install.strategy.retryInterval upgrade.strategy.retryInterval", _ONLY_WHEN),
        _no_effect("chart.spec.sourceRef.apiVersion chartRef.apiVersion", _BY_KIND),
        _no_effect("chart.metadata", "it is for the HelmChart object, which keyhaul does not make"),
        _no_effect("install.replace", "the name of an uninstalled release is always used again"),
        _no_effect("rollback.recreate", "Flux no longer reads it"),
        _no_effect("persistentClient", "it is about the controller's cache"),
        _stops("postRenderStrategy", "helm has no way to keep hooks from a post-renderer, as nohooks asks"),
        _stops("chart.spec.verify.provider", _NOTATION),
    ),
    "HelmChart": (
        _honoured(
            "chart version sourceRef reconcileStrategy valuesFiles valuesFile ignoreMissingValuesFiles "
            "verify interval suspend"
        ),
        _no_effect("sourceRef.apiVersion", _BY_KIND),
        _no_effect("accessFrom", _NEVER_ENFORCED),
        _stops("verify.provider", _NOTATION),
    ),
    "GitRepository": (
        _honoured(
            "url ref secretRef verify ignore sparseCheckout include recurseSubmodules interval timeout "
            "suspend provider proxySecretRef"
        ),
        _no_effect("serviceAccountName", _LOGIN),
        _no_effect("gitImplementation", "it chose between two libraries that fetch the same"),
        _no_effect("accessFrom", _NEVER_ENFORCED),
    ),
    "OCIRepository": (
        _honoured(
            "url ref layerSelector secretRef certSecretRef insecure verify ignore interval timeout suspend "
            "provider proxySecretRef"
        ),
        _no_effect("serviceAccountName", _LOGIN),
        _stops("verify.provider", _NOTATION),
    ),
    "HelmRepository": (
        _honoured(
            "url type secretRef certSecretRef insecure interval timeout suspend provider passCredentials"
        ),
        _no_effect("accessFrom", _NEVER_ENFORCED),
    ),
    "helm-operator's HelmRelease": (
        _honoured(
            "chart releaseName targetNamespace timeout wait maxHistory values valuesFrom valueFileSecrets "
            "resetValues forceUpgrade skipCRDs disableOpenAPIValidation rollback test"
        ),
        _no_effect("helmVersion test.cleanup", "it is about Helm 2"),
        _no_effect("chart.skipDepUpdate", "a dependency that the chart holds is never fetched"),
        _stops("rollback.recreate", "helm no longer restarts pods"),
    ),
    "Application": (
        _honoured("project destination source sources syncPolicy ignoreDifferences"),
        _no_effect("info revisionHistoryLimit source.name", "it is for Argo CD's own pages"),
        _no_effect(
            "syncPolicy.retry.refresh", "a new revision always takes the place of one that is being retried"
        ),
        _no_effect("source.helm.version", "Argo CD too has only one helm"),
        _stops("source.tagPrefix", "keyhaul would choose among other tags; name the tag itself"),
        _stops("source.kustomize.version", "keyhaul has one kustomize; remove the field to use that"),
        _stops("sourceHydrator", "keyhaul has no source hydrator"),
    ),
    "ApplicationSet": (
        _honoured(
            "generators.list generators.git generators.clusters generators.matrix generators.merge "
            "generators.pullRequest generators.scmProvider generators.selector template templatePatch "
            "goTemplate goTemplateOptions syncPolicy strategy ignoreApplicationDifferences preservedFields"
        ),
        _no_effect("generators.git.requeueAfterSeconds", _ONLY_WHEN),
        _no_effect("applyNestedSelectors", "Argo CD no longer reads it"),
        _stops(
            "generators.clusterDecisionResource generators.plugin",
            "keyhaul does not have this generator; put its parameters into a list or into files in Git",
        ),
    ),
    "AppProject": (
        _honoured(
            "sourceRepos sourceNamespaces destinations destinationServiceAccounts "
            "permitOnlyProjectScopedClusters clusterResourceWhitelist clusterResourceBlacklist "
            "namespaceResourceWhitelist namespaceResourceBlacklist signatureKeys sourceIntegrity syncWindows"
        ),
        _no_effect("description syncWindows.description orphanedResources", "it is for Argo CD's own pages"),
        _no_effect("roles", "it gives rights in Argo CD's own API"),
    ),
}
_ROWS = {(kind, field): row for kind, rows in FIELDS.items() for row in rows for field in row.fields}


def row_of(kind: str, path: str) -> Row | None:
    """The row that names just this field. `path` may start with `spec.` and have indexes."""
    field = re.sub(r"\[[0-9]+\]", "", path).removeprefix("spec.")
    return _ROWS.get((kind, re.sub(r"^sources\.", "source.", field)))
