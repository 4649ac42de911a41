"""Whole specs in which one value has the wrong type or shape, through a render."""

import json

import pytest

from keyhaul.dialects.helm.units import release_units
from keyhaul.yamlio.objects import load_yaml
from tests.robustness.fuzzing import CANARY, fuzz, misshapen, never_hangs, words_of
from tests.robustness.memory import render_files
from tests.support import argo, flux, helm
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import under
from tests.support.manifests import config_map, manifest, secret, workload

pytestmark = never_hangs

LABELS = {"labels": {"a": "b"}, "annotations": {"c": "d"}}
PATCH = {"patch": "- {op: add, path: /spec/replicas, value: 2}", "target": {"kind": "Deployment"}}
IMAGE = {"name": "example.invalid/image", "newTag": "v2"}
PARAMETERS = [{"name": "a.b[0]", "value": "{1,2}", "forceString": True}]
BUILT = {
    "apiVersion": "kustomize.config.k8s.io/v1beta1",
    "kind": "Kustomization",
    "resources": ["../app/web.yaml", "../app/secret.yaml"],
    "components": ["../part"],
    "namespace": "shop",
    "patches": [PATCH, {"path": "patch.yaml"}],
    "images": [IMAGE],
    "labels": [{"pairs": {"a": "b"}}],
    "secretGenerator": [
        {"name": "s", "envs": ["a.env"], "files": ["k=a.env"], "literals": ["a=b"], "options": LABELS}
    ],
    "generators": ["ksops.yaml"],
    "transformers": [manifest("builtin", "PatchTransformer", "p", path="patch.yaml")],
    "buildMetadata": ["managedByLabel"],
}
KSOPS = manifest(
    *("viaduct.ai/v1", "ksops", "k"),
    files=["other.yaml"],
    secretFrom=[
        {"metadata": {"name": "made", **LABELS}, "type": "Opaque", "envs": ["a.env"], "files": ["a.env"]}
    ],
)
SPECS = {
    "Secret": secret("clear", LABELS, a="b")
    + manifest("v1", "List", "l", items=load_yaml(workload("w").encode())),
    "Kustomization": flux.kustomization(
        *("app", "./app", LABELS),
        targetNamespace="shop",
        patches=[PATCH],
        images=[IMAGE],
        components=["../part"],
        commonMetadata=LABELS,
        postBuild={"substitute": {"a": "b"}, "substituteFrom": [{"kind": "Secret", "name": "values"}]},
        decryption={"provider": "sops"},
        healthChecks=[{"kind": "Deployment", "name": "web"}],
        healthCheckExprs=[{"apiVersion": "a/v1", "kind": "A", "current": "true"}],
        dependsOn=[],
        timeout="1m",
    )
    + helm.source("GitRepository", argo.URL, "flux-system", ref={"branch": "main"}, ignore="*.md"),
    "HelmRelease": helm.release(
        metadata=flux.FLUX_SYSTEM,
        chart={
            "spec": {"chart": "./chart", "sourceRef": helm.BOOTSTRAP, "valuesFiles": ["chart/values.yaml"]}
        },
        releaseName="app",
        timeout="1m",
        values={"colour": "blue"},
        valuesFrom=[{"kind": "Secret", "name": "values", "valuesKey": "password", "targetPath": "password"}],
        install={"remediation": {"retries": 1}, "crds": "Create"},
        driftDetection={"mode": "enabled", "ignore": [{"paths": ["/a"], "target": {"kind": "A"}}]},
        postRenderers=[{"kustomize": {"patches": [PATCH], "images": [IMAGE]}}],
    ),
    "Application": argo.application(
        metadata={"annotations": {"argocd.argoproj.io/sync-wave": "1"}, "finalizers": ["a"]},
        source={"targetRevision": "HEAD", "directory": {"recurse": True, "include": "{*.yaml,[a-c]?}"}},
        syncPolicy={"automated": {"prune": True}, "syncOptions": ["CreateNamespace=true"]},
        ignoreDifferences=[{"kind": "A", "jsonPointers": ["/a"], "jqPathExpressions": [".a[]"]}],
    ),
    "Application of kustomize": argo.application(
        source={
            "path": "built",
            "kustomize": {
                "images": ["a=b:1"],
                "patches": [PATCH],
                "replicas": [{"name": "web", "count": 2}],
                "commonLabels": {"c": "$ARGOCD_APP_NAME"},
            },
        }
    ),
    "Application of a chart": argo.application(
        source={
            "path": "chart",
            "helm": {
                "valueFiles": ["val*.yaml"],
                "values": "a: {}",
                "parameters": PARAMETERS,
                "fileParameters": [{"name": "password", "path": "../built/a.env"}],
            },
        }
    ),
    "ApplicationSet": argo.application_set(
        [
            {"list": {"elements": [{"path": {"basename": "one"}}]}},
            {"git": {"repoURL": argo.URL, "revision": "HEAD", "directories": [{"path": "ap*"}]}},
            {
                "matrix": {
                    "generators": [{"list": {"elements": [{"path": {"basename": "x"}}]}}, {"clusters": {}}]
                }
            },
        ],
        "{{.path.basename}}",
        {"path": "empty"},
        goTemplate=True,
    ),
}


@pytest.fixture(scope="module")
def files(age_key):
    def hidden(name, metadata=None):
        return age_key.encrypt(secret(name, metadata, password=CANARY), "a.yaml", *SECRET_DATA)

    return under("chart", helm.chart_files()) | {
        "root/values.yaml": hidden("values", flux.FLUX_SYSTEM),
        "app/web.yaml": workload("web"),
        "app/secret.yaml": hidden("db"),
        "empty/none.yaml": "# nothing\n",
        "part/kustomization.yaml": "kind: Component\nresources: [map.yaml]\n",
        "part/map.yaml": config_map("part", a="b"),
        "built/kustomization.yaml": json.dumps(BUILT),
        "built/patch.yaml": workload("web"),
        "built/ksops.yaml": KSOPS,
        "built/other.yaml": hidden("other"),
        "built/a.env": age_key.encrypt(f"A={CANARY}\n", "a.env"),
    }


def rendering(files, keyring, file, path):
    def attempt(documents):
        text = "\n---\n".join(json.dumps(each, ensure_ascii=False) for each in documents)
        result = render_files(files | {file: text}, keyring, path, with_charts=True)
        assert CANARY not in "".join(map(words_of, result.warnings))
        return [
            *result.errors,
            *(each for unit in release_units(result.units, "default") for each in unit.errors),
        ]

    return attempt


@pytest.mark.parametrize("kind", SPECS)
def test_spec(kind, files, keyring):
    attempt = rendering(files, keyring, "root/spec.yaml", "root")
    fuzz(attempt, [load_yaml(SPECS[kind].encode())], 12, misshapen)


@pytest.mark.parametrize("file", ["built/kustomization.yaml", "built/ksops.yaml"])
def test_file_of_a_build(file, files, keyring):
    attempt = rendering(files, keyring, file, "built")
    fuzz(attempt, [load_yaml(files[file].encode())], 12, misshapen)
