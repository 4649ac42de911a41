"""What a Kustomization builds, beside `flux build kustomization`."""

import pytest

from tests.support.flux import FLUX_SYSTEM, flux_build, kustomization
from tests.support.manifests import config_map, manifest, secret, workload
from tests.support.rendering import bodies, followed, names

ONE = {"app/one.yaml": config_map("one", a="b")}
WEB = {"app/web.yaml": workload("web", env={"A": "1", "B": "2"})}
WIDGET = "apiVersion: example.org/v1\nkind: Widget\nmetadata:\n  name: w\n"
ROLE = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "role")
COMPONENT = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [part.yaml]\n"
MERGE = workload("web", env={"B": "changed", "C": "3"})
IMAGE = "example.invalid/image"
CHILD = {"app/child.yaml": kustomization("child", "./leaf"), "leaf/a.yaml": config_map("leaf", a="${v:=d}")}
TO_CHILD = "- {op: add, path: /spec/postBuild, value: {substitute: {v: patched}}}"


def listing(*resources, more=""):
    return {"app/kustomization.yaml": f"resources: [{', '.join(resources)}]\n{more}"}


CASES = {
    "plain": (ONE | {"app/deep/er/two.yml": config_map("two", a="b"), "app/notes.txt": "x"}, {}),
    "listed": (ONE | WEB | listing("one.yaml"), {}),
    "hidden folder": (ONE | {"app/.hidden/two.yaml": config_map("two", a="b")}, {}),
    "json": (ONE | {"app/a.json": '{"apiVersion":"v1","kind":"Secret","metadata":{"name":"j"}}'}, {}),
    "numbers": ({"app/w.yaml": WIDGET + "spec: {a: 0644, b: 0x1f, c: 1e3, d: 1_000, e: 1.0, f: ~}\n"}, {}),
    "old booleans": ({"app/w.yaml": WIDGET + "spec:\n  a: yes\n  on: off\n"}, {}),
    "dates": ({"app/w.yaml": WIDGET + "spec:\n  a: 2024-01-02\n  b: 12:30\n  c: 2024-01-02 03:04:05\n"}, {}),
    "anchors": ({"app/w.yaml": WIDGET + "spec:\n  a: &a {x: 1}\n  b: {<<: *a, z: 2}\n"}, {}),
    "typed annotations": ({"app/w.yaml": WIDGET + "  annotations: {a: 1, b: true}\n"}, {}),
    "empty annotations": ({"app/w.yaml": WIDGET + "  annotations: {}\n"}, {}),
    "local config": (
        ONE | {"app/w.yaml": WIDGET + "  annotations: {config.kubernetes.io/local-config: 'true'}\n"},
        {},
    ),
    "nested": (
        ONE
        | {"app/in/kustomization.yaml": "namePrefix: in-\nresources: [a.yaml]\n"}
        | {"app/in/a.yaml": config_map("a", a="b"), "app/in/unlisted.yaml": config_map("no", a="b")},
        {},
    ),
    "empty folder": ({"app/.keep": ""}, {}),
    "empty kustomization": (ONE | listing(), {}),
    "empty, with a namespace": (listing(), {"targetNamespace": "t"}),
    "names": (ONE | {"app/r.yaml": ROLE}, {"targetNamespace": "t", "namePrefix": "a-", "nameSuffix": "-z"}),
    "names replace": (
        ONE | listing("one.yaml", more="namespace: own\nnamePrefix: own-\nnameSuffix: -own\n"),
        {"targetNamespace": "t", "namePrefix": "a-"},
    ),
    "merge keys": (WEB, {"patches": [{"patch": MERGE}]}),
    "merge keys by target": (WEB, {"patches": [{"patch": MERGE, "target": {"kind": "Deployment"}}]}),
    "custom kind": (
        {"app/w.yaml": WIDGET + "spec: {l: [{name: a}]}\n", "app/r.yaml": ROLE},
        {"patches": [{"patch": WIDGET + "spec: {l: [{name: b}]}\n"}], "targetNamespace": "t"},
    ),
    "patch of a child": (CHILD, {"patches": [{"patch": TO_CHILD, "target": {"kind": "Kustomization"}}]}),
    "images": (WEB, {"images": [{"name": IMAGE, "newName": "other", "newTag": "2"}]}),
    "images replace": (
        WEB | listing("web.yaml", more=f"images: [{{name: {IMAGE}, newTag: '1'}}]\n"),
        {"images": [{"name": IMAGE, "newTag": "2"}]},
    ),
    "components": (
        ONE | {"part/kustomization.yaml": COMPONENT, "part/part.yaml": config_map("part", a="b")},
        {"components": ["../part", "../absent"], "ignoreMissingComponents": True},
    ),
    "common metadata": (
        WEB | {"app/one.yaml": config_map("one", {"labels": {"a": "own", "b": "own"}}, a="b")},
        {"commonMetadata": {"labels": {"a": "common"}, "annotations": {"c": "d"}}},
    ),
    "sourceignore": (ONE | WEB | {"app/.sourceignore": "web.yaml\n"}, {}),
    "generated name": (
        listing(more="configMapGenerator: [{name: made, literals: ['a=${v}']}]\n"),
        {"postBuild": {"substitute": {"v": "text"}}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_builds_what_flux_builds(repo, case):
    files, spec = CASES[case]
    root = kustomization("app", "./app", **spec)
    repo.write({"cluster/app.yaml": root, **files})
    ours, theirs = bodies(followed(repo, "cluster"))[1:], flux_build(repo, root)
    assert bool(theirs) != (case.startswith("empty") and case != "empty annotations")
    assert sorted(ours, key=identity) == sorted(theirs, key=identity)


def identity(body):
    return body["kind"], body["metadata"]["name"]


@pytest.mark.parametrize("spec", [{}, {"targetNamespace": "t"}])
def test_crlf_and_a_byte_order_mark_change_nothing(repo, spec):
    files = {"cluster/app.yaml": kustomization("app", "./app", **spec), "app/.sourceignore": "web.yaml\n"}
    files |= ONE | WEB
    clean = bodies(followed(repo.write(files), "cluster"))
    repo.write({name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()})
    assert bodies(followed(repo, "cluster")) == clean
    assert len(clean) == 2


def test_passes_over_yaml_that_is_no_manifest(repo):
    root = kustomization("app", "/app", targetNamespace="t")
    result = followed(repo.write({"cluster/a.yaml": root, "app/values.yaml": "a: b\n", **ONE}), "cluster")
    assert names(result) == ["app", "one"]
    assert [each.file for each in result.skipped] == ["app/values.yaml"]


def ignoring(repo, sourceignore, ignore):
    spec = {"url": "https://example.invalid/repo", "ignore": ignore}
    source = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", FLUX_SYSTEM, spec=spec)
    files = {f"app/{path}.yaml": config_map(path[-1]) for path in ("a", "in/b", "in/side/c", "own/d")}
    files |= {"app/own/kustomization.yaml": "resources: [d.yaml]\n", ".sourceignore": sourceignore}
    repo.write({"cluster/app.yaml": source + kustomization("app", "./app"), **files})
    return followed(repo, "cluster")


@pytest.mark.parametrize(
    ("sourceignore", "ignore", "kept"),
    [
        ("in/\n", "", "ad"),
        ("", "/app/a.yaml\nown/", "bc"),
        ("a.yaml\nb.yaml\n", "!a.yaml", "acd"),
        ("", "/*\n!/app\n", "abcd"),
        ("/*\n!/cluster\n!/app/in/side/\n", "", "c"),
    ],
)
def test_ignore_rules(repo, sourceignore, ignore, kept):
    assert sorted(names(ignoring(repo, sourceignore, ignore))[2:]) == list(kept)


def test_an_ignored_path_is_not_an_empty_one(repo):
    (error,) = ignoring(repo, "/app/\n", "").errors
    assert "spec.path: app is matched by .sourceignore" in str(error)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"sourceRef": None}, "sourceRef"),
        ({"sourceRef": {"kind": "GitRepository", "name": "other"}}, "other is not in the repository"),
        ({"path": 3}, "spec.path"),
        ({"path": "./absent"}, "no folder absent"),
        ({"path": "./app/one.yaml"}, "no folder"),
        ({"path": "../out"}, "outside the repository"),
        ({"path": "a\0b"}, "Kustomization/flux-system/app"),
        ({"dependsOn": ["name"]}, "spec.dependsOn[0]"),
        ({"dependsOn": "name"}, "spec.dependsOn"),
        ({"patches": [{"target": {}}]}, "spec.patches[0]"),
        ({"patches": [{"patch": "{"}]}, "kustomize build failed"),
        ({"images": [{"name": ["a"]}]}, "kustomize build failed"),
        ({"components": ["https://example.invalid/a"]}, "relative path"),
        ({"components": ["../absent"]}, "does not exist"),
        ({"commonMetadata": {"labels": {"a": 1}}}, "spec.commonMetadata.labels"),
        ({"postBuild": {"substitute": {"a": []}}}, "must be a string"),
        ({"postBuild": {"substituteFrom": [{"kind": "Pod", "name": "a"}]}}, "substituteFrom[0].kind"),
        ({"timeout": "soon"}, "duration"),
        ({"prune": "yes"}, "spec.prune"),
    ],
)
def test_a_malformed_spec_fails_its_unit_alone(repo, spec, cause):
    units = kustomization("app", **{"path": "./app", **spec}) + kustomization("good", "./good")
    repo.write({"cluster/a.yaml": units, "good/a.yaml": config_map("fine"), **ONE})
    result = followed(repo, "cluster")
    (error,) = result.errors
    assert cause in str(error)
    assert [each.id.name for each in result.manifests] == ["app", "good", "fine"]


def test_an_object_keeps_its_file_and_line_through_a_build(repo):
    root = kustomization("app", "./app", namePrefix="a-")
    repo.write({"cluster/a.yaml": root, "app/maps.yaml": config_map("one") + config_map("two")})
    assert [each.place for each in followed(repo, "cluster").manifests[1:]] == [
        "app/maps.yaml:2",
        "app/maps.yaml:8",
    ]


def test_an_object_whose_kind_and_name_are_encrypted_keeps_its_file_too(repo, age_key):
    sealed = {f"app/{name}.yaml": age_key.encrypt(secret(name, a="b")) for name in ("one", "two")}
    repo.write({"cluster/a.yaml": kustomization("app", "./app", namePrefix="a-"), **sealed})
    assert [each.file for each in followed(repo, "cluster", key=age_key).manifests[1:]] == list(sealed)


def test_a_blank_kustomization_file_is_an_error_and_no_reason_to_prune(repo):
    repo.write({"cluster/a.yaml": kustomization("app", "./app"), "app/kustomization.yaml": "", **ONE})
    assert "the kustomization is empty" in str(*followed(repo, "cluster").errors)
