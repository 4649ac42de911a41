"""Trees whose manifests Argo CD's repo server makes of Jsonnet, with a plugin, or from an OCI artifact."""

import json

from compare.trial import Step
from tests.support.argo import argo_secret, argo_settings
from tests.support.manifests import config_map, manifest

_JSONNET = {
    "main.jsonnet": """function(size, name) [null, {
      apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name},
      data: {
        size: std.toString(size.n), app: std.extVar('app'), code: std.toString(std.extVar('code')),
        library: import 'which.libsonnet', near: import 'near.libsonnet', text: importstr 'lib/one/text',
        bytes: std.toString(importbin 'lib/one/text'), odd: 'a\\u007f\\u0085\\u2028\\ud83d\\ude00é',
        numbers: std.toString([0.1, 1e21, 1 / 3, 1e-7, -0, 9007199254740992]) + '%g %.2f' % [1e-5, 2.675],
        yaml: std.manifestYamlDoc(std.parseYaml('a: [yes, 010, 1e3, ~, "1", 2026-01-14, 0x1f]')),
        hash: std.sha256('a'), json: std.manifestJsonEx({a: [], b: {}}, ' '),
      },
    }]""",
    "near.libsonnet": "'near'",
    "lib/one/which.libsonnet": "'one'",
    "lib/one/near.libsonnet": "'far'",
    "lib/one/text": "a\nb\n",
    "lib/two/which.libsonnet": "'two'",
    "list.jsonnet": "{apiVersion: 'v1', kind: 'List', items: std.parseYaml(importstr 'lib/items')}",
    "lib/items": config_map("x") + config_map("z"),
    "skipped.jsonnet": "// +argocd:skip-file-rendering\nerror 'skipped'",
    "plain.yaml": config_map("plain"),
}
_OPTIONS = {
    "libs": ["app/lib/one", "app/lib/two"],
    "tlas": [
        {"name": "size", "value": "{m: 2, n: $.m + 1}", "code": True},
        {"name": "name", "value": "made"},
    ],
    "extVars": [
        {"name": "app", "value": "$ARGOCD_APP_NAME ${ARGOCD_APP_NAMESPACE} $$ $OTHER."},
        {"name": "code", "value": "[import 'which.libsonnet']", "code": True},
    ],
}

_PRINT = r"""printf 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: printed}\ndata:\n  all: |\n'
{ cat made; env | grep -E '^(ARGOCD_(APP|ENV)_|PARAM_|KUBE_VERSION)' | LC_ALL=C sort; } | sed 's/^/    /'
"""
PLUGIN = manifest(
    "argoproj.io/v1alpha1",
    "ConfigManagementPlugin",
    "shell",
    spec={
        "version": "v1",
        "init": {"command": ["sh", "-c"], "args": ["cat *.shell > made"]},
        "generate": {"command": ["sh", "-c", _PRINT]},
        "discover": {"fileName": "./*.shell"},
    },
)
_DEFINED = argo_settings({"plugin.yaml": PLUGIN}, "plugins")
_NEW_REVISION = ("ConfigMap/$TREE/printed data all",)
"""It prints the revision, and the migration makes a commit."""
_NAMED = {
    "name": "shell-v1",
    "env": [{"name": "A", "value": "$ARGOCD_APP_NAME $$ $OTHER."}],
    "parameters": [
        {"name": "one-text", "string": "a b"},
        {"name": "list", "array": ["x", "z"]},
        {"name": "map", "map": {"k.1": json.dumps({"v": 1})}},
    ],
}

_REGISTRY = argo_secret(
    "registry", "repository", url="oci://$REGISTRY/$TREE/app", type="oci", insecureOCIForceHttp="true"
)
_ARTIFACT = {
    "Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "templates/a.yaml": config_map("templated"),
    "plain/a.yaml": config_map("plain"),
    "built/a.yaml": config_map("built"),
    "built/kustomization.yaml": "resources: [a.yaml]\nnamePrefix: x-\n",
}


def _in_artifact(path):
    source = {"repoURL": "oci://$REGISTRY/$TREE/app", "targetRevision": "1.0.0", "path": path}
    return Step("", {"source": source, "beside": _REGISTRY}, published=_ARTIFACT if path == "plain" else None)


SOURCES = {
    "jsonnet": [Step(_JSONNET, {"source": {"directory": {"jsonnet": _OPTIONS}}})],
    "defined-plugin": [
        Step({"a.shell": "found\n"}, {"beside": _DEFINED}),
        Step(
            {"a.shell": "named\n"}, {"beside": _DEFINED, "source": {"plugin": _NAMED}}, adopted=_NEW_REVISION
        ),
    ],
    "oci-path": [_in_artifact(path) for path in ("plain", "built", ".")],
}
