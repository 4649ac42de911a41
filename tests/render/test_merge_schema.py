"""BuildSkipper kustomize its schema never changes what it builds."""

import json

import pytest

from keyhaul.build.kustomize.merge_schema import may_need_schema
from keyhaul.build.place import Place
from keyhaul.yamlio.objects import load_yaml
from tests.support.manifests import manifest, widget, workload
from tests.support.rendering import bodies, rendered
from tests.support.shortcut import always_run_kustomize
from tests.support.tools import call

MERGE = workload("web", env={"B": "2"})
CUSTOM = {"patch": widget("example.org")}
HOOKS = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "hooks")
CASES = {
    "custom kind": ({"patches": [CUSTOM]}, False),
    "custom group": ({"patches": [{"patch": widget("a.b"), "target": {"group": "example.org"}}]}, False),
    "JSON patch": (
        {"patches": [{"patch": "- {op: add, path: /a, value: 1}", "target": {"name": "web"}}]},
        False,
    ),
    "built-in": ({"patches": [CUSTOM, {"patch": MERGE}]}, True),
    "in a file": ({"patches": [{"path": "merge.yaml"}]}, True),
    "second document": ({"patches": [{"patch": widget("example.org") + MERGE}]}, True),
    "dotted built-in group": ({"patches": [{"patch": manifest(*HOOKS, webhooks=[{"name": "b"}])}]}, True),
    "retargeted": (
        {"patches": [{"patch": MERGE.replace("apps/v1", "example.org/v1"), "target": {"name": "web"}}]},
        True,
    ),
    "old field": ({"patches": [CUSTOM], "patchesStrategicMerge": ["merge.yaml"]}, True),
}


@pytest.mark.parametrize("case", CASES)
def test_builds_what_kustomize_builds(repo, case, monkeypatch):
    always_run_kustomize(monkeypatch)
    fields, is_needed = CASES[case]
    objects = workload("web", env={"A": "1"}) + widget("example.org")
    objects += manifest(*HOOKS, webhooks=[{"name": "a"}])
    repo.write({"base/all.yaml": objects, "base/merge.yaml": MERGE})
    repo.write({"base/kustomization.yaml": json.dumps({"resources": ["all.yaml"], **fields})})
    top = {"resources": ["../base"], "namespace": "t", "patches": [CUSTOM]}
    result = rendered(repo.write({"top/kustomization.yaml": json.dumps(top)}), "top")
    assert bodies(result) == load_yaml(call("kustomize", "build", repo.path / "top"))
    assert may_need_schema(Place(result.context.files, "base"), fields) == is_needed
