"""Random trees seldom need any one guard of the build in process, so here each has a tree that does."""

import sys

import pytest

from keyhaul.yamlio import doubt
from tests.robustness.test_fuzz_kustomize import TOP, in_process, share_built

WIDGET = "apiVersion: example.org/v1\nkind: Widget\nmetadata:\n  name: w\n"
POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: w\n"
WORKLOAD = WIDGET.replace("Widget", "Deployment")
ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: a\n"
BINDING = "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\nmetadata:\n  name: b\n"
MADE = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\n"
GENERATOR = "configMapGenerator:\n- name: c\n  literals: [a=b]\n"
MERGES = "patches: [{path: ./p}]\n"
TARGETS = "patches: [{path: ./p, target: {name: w}}]\n"


def tree(objects=WIDGET, fields="", p=""):
    files = {"kustomization.yaml": f"resources: [./a.yaml]\n{fields}", "a.yaml": objects, "p": p}
    return {f"{TOP}/{name}": text.encode() for name, text in files.items()}


def spec(text):
    return tree(f"{WIDGET}spec:\n  {text}\n")


def merge(ours, changes, head=WIDGET):
    return tree(head + ours, MERGES, head + changes)


def operations(text):
    return tree(WIDGET + "spec: {a: 1}\n", TARGETS, text)


NEEDS = {
    "a List, or an unusual type": tree(WIDGET.replace("Widget", "List") + "items: []\n"),
    "a blank in a patch": merge("spec: {a: 1}\n", "spec:\n  b:\n"),
    "a date, or an unusual number": spec("a: 2024-01-01"),
    "a field that is not built in process": tree(fields="namePrefix: a-\n"),
    "a generator that merges or replaces": tree(fields=GENERATOR + "  behavior: merge\n"),
    "a generator with no data": tree(fields="configMapGenerator: [{name: c}]\n"),
    "a kustomization of another kind": tree(fields="kind: Other\n"),
    "a literal with no value": tree(fields="configMapGenerator: [{name: c, literals: [a]}]\n"),
    "a long line": tree(WIDGET, "configMapGenerator: [{name: c, envs: [./p]}]\n", "a=b\nc=" + "d" * 70_000),
    "a patch of an object's identity": operations("- {op: remove, path: /kind}"),
    "a patch of generated data": tree(WIDGET, GENERATOR + MERGES, MADE + "binaryData: {c: ZA==}\n"),
    "a patch that changes a type": merge('spec: {a: "1"}\n', "spec: {a: 2}\n"),
    "a patch that clears annotations": merge("  annotations: {a: b}\n", "  annotations: null\n"),
    "a patch that clears labels": tree(WIDGET + "  labels: {a: b}\n", TARGETS, WIDGET + "  labels: null\n"),
    "a patch that fits no object, or several": tree(WIDGET, MERGES, POD),
    "a patch that is given twice, or not at all": tree(WIDGET, "patches: [{path: ./p, patch: a}]\n", WIDGET),
    "a $patch directive": merge("spec: {a: 1}\n", "spec: {$patch: delete}\n"),
    "a reference that fits several objects": tree(
        f"{ACCOUNT}  namespace: one\n---\n{ACCOUNT}  namespace: two\n---\n"
        f"{BINDING.replace('RoleB', 'ClusterRoleB')}subjects: [{{kind: ServiceAccount, name: a}}]\n",
        TARGETS.replace("name: w", "name: a"),
        "- {op: add, path: /a, value: b}",
    ),
    "a target's pattern": tree(WIDGET, TARGETS.replace("name: w", "name: '(?=w)w'"), WIDGET),
    "a word that is a boolean to some parsers": operations("- {op: add, path: /spec/b, value: yes}"),
    "an annotation for kustomize": tree(WIDGET + "  annotations: {config.kubernetes.io/local-config: a}\n"),
    "an annotation that is no text": tree(WIDGET + "  annotations: {a: 1}\n"),
    "an escape": spec('a: "b\\x7f"'),
    "an image's pattern": tree(
        POD + "spec: {containers: [{image: a}]}\n", "images: [{name: 'a++', newTag: b}]\n"
    ),
    "an object given twice": tree(f"{WIDGET}---\n{WIDGET}"),
    "an unusual name": tree(fields='namespace: ""\n'),
    "another apiVersion": tree(fields="apiVersion: v1\n"),
    "another kind of Namespace": tree(WIDGET.replace("Widget", "Namespace"), "namespace: one\n"),
    "another operation": operations("- {op: test, path: /spec/a, value: 2}"),
    "folded text with indented lines": spec("a: >\n    b\n      c\n    d"),
    "labels for selectors or templates": tree(
        POD.replace("Pod", "Service"), "labels: [{pairs: {a: b}, includeSelectors: true}]\n"
    ),
    "no patch, or several for one target": tree(WIDGET, TARGETS, f"{WIDGET}---\n{WIDGET}"),
    "a patch after commonAnnotations": {
        **tree(
            "",
            "bases: [./base]\npatches: [{path: ./p}]\n",
            WORKLOAD + "spec: {template: {metadata: {annotations: {a: c}}}}\n",
        ),
        f"{TOP}/base/kustomization.yaml": b"resources: [./a.yaml]\ncommonAnnotations: {a: b}\n",
        f"{TOP}/base/a.yaml": WORKLOAD.encode(),
    },
    "a schema in a comment": merge(
        'spec:\n  a: # {"type":"array","x-kubernetes-patch-strategy":"merge"}\n  - b\n',
        "spec:\n  a:\n  - c\n",
    ),
    "text after ---": tree(f"{WIDGET}--- a\n{POD}"),
    "an empty kustomization": {f"{TOP}/kustomization.yaml": b"kind: Kustomization\n"},
    "an unusual kind": tree(
        "apiVersion: v1\nkind: Node\nmetadata: {name: w}\nspec: {configSource: {configMap: {name: c}}}\n",
        GENERATOR,
    ),
    "an alias in brackets": spec("a: &a\n    b:\n  c: [*a]"),
}
# These guards cannot be switched off, or another stands behind them, or they only err on the safe side.
MEETS = {
    "a comment before a value": spec("a: # one\n    b"),
    "a comment in brackets": spec("a: [b, # one\n    c]"),
    "a control character": spec('a: "b\u2028c"'),
    "a directive": tree("%YAML 1.1\n--- {apiVersion: v1, kind: Pod, metadata: {name: w}}"),
    "a document that is no object": tree(WIDGET + "---\n[]\n"),
    "a JSON patch with no target": tree(WIDGET, MERGES, "- {op: remove, path: /a}"),
    "a label that is no text": tree(WIDGET + "  labels: {a: [1]}\n", "labels: [{pairs: {a: b}}]\n"),
    "a name in use": tree(WIDGET, GENERATOR + "- name: c-4h2mbtbbt6\n  literals: [a=b]\n"),
    "a null in a list": spec("a: [null]"),
    "a patch of a built-in kind with lists": merge(
        "spec: {containers: []}\n", "spec: {containers: []}\n", POD
    ),
    "a path that is not there": operations("- {op: remove, path: /spec/b}"),
    "a repeated key": spec("a: 1\n  a: 2"),
    "a scalar in place of a map": tree(POD + "spec: {volumes: a}\n"),
    "a stray marker": tree(WIDGET + "...\n"),
    "a tab": spec("a:\tb"),
    "a tag": spec("a: !!str 1"),
    "an unknown anchor": spec("a: *b"),
    "an unusual anchor": spec("a: &a\n  b: *a"),
    "an unusual key": spec("1: a"),
    "an unusual reference": tree(POD + "spec: {volumes: [{configMap: {name: {a: b}}}]}\n"),
    "deep nesting": spec("a: " + "[" * 70 + "]" * 70),
    "kept lines before a comment": spec("a: |+\n    b\n\n  # one\n  c: d"),
    "no single list": operations("- {op: remove, path: /spec/a}\n---\n- a\n"),
    "not valid JSON": operations("[{op: add, path: /spec/b, value: c}]"),
    "text that starts with a blank": spec("a: |2\n     b\n    c"),
    "unusual text in brackets": spec("a: {b: }"),
}


def take_out(monkeypatch, reason):
    require = doubt.require
    for name, module in list(sys.modules.items()):
        if name.startswith("keyhaul.") and vars(module).get("require") is require:
            monkeypatch.setattr(module, "require", lambda holds, why: require(holds or why == reason, why))


@pytest.mark.parametrize("reason", NEEDS | MEETS)
def test_a_guard_hands_its_tree_to_kustomize(reason):
    with pytest.raises(doubt.DoubtError) as raised:
        in_process((NEEDS | MEETS)[reason])
    assert str(raised.value) == reason


@pytest.mark.parametrize("reason", NEEDS)
def test_without_a_guard_the_comparison_with_kustomize_fails(reason, monkeypatch, tmp_path):
    take_out(monkeypatch, reason)
    with pytest.raises(AssertionError, match="SEED="):
        share_built([NEEDS[reason]], tmp_path)


@pytest.mark.parametrize(
    "body",
    ["spec: {a: " + "1" * 500_000 + "x}\n", "spec: {kind: a, apiVersion: " + "." * 500_000 + "}\n"],
    ids=["digits", "dots"],
)
@pytest.mark.timeout(120)
def test_a_long_text_does_not_stall_the_build(body, tmp_path):
    """A pattern that backtracks would take hours, and hold up every other thread."""
    assert share_built([merge(body, "spec: {b: c}\n")], tmp_path) == 1
