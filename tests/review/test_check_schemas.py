"""`check` against the schemas of kinds, and against what the real API server makes of the same objects."""

import copy
import json
from contextlib import closing

import pytest
import yaml

from keyhaul.redact import MASK
from keyhaul.review.check.renders.schemas.built_in import TABLE, built_in
from keyhaul.review.check.renders.schemas.releases import REMOVED
from tests.support import flux
from tests.support.check import findings
from tests.support.cluster import connection_to, eventually
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import kustomization
from tests.support.manifests import annotated, config_map, crd, job, manifest, secret, workload
from tests.support.schema_table import ask, table_text

CANARY = "canary-8f3a61"
GONE = object()
OPEN = "x-kubernetes-preserve-unknown-fields"
POD, MAIN = "spec.template.spec", "spec.template.spec.containers.0"
TEXT = {"type": "string"}
WIDGET = {
    "type": "object",
    "required": ["size", "mode", "note"],
    "properties": {
        "size": {"type": "integer"},
        "ratio": {"type": "number"},
        "mode": {"type": "string", "enum": ["Fast", "Slow"], "default": "Fast"},
        "note": {"type": "string", "nullable": True},
        "port": {"x-kubernetes-int-or-string": True},
        "tags": {"type": "object", "additionalProperties": TEXT},
        "free": {
            "type": "object",
            OPEN: True,
            "properties": {"shut": {"type": "object", "properties": {"a": TEXT}}},
        },
        "anything": {OPEN: True},
        "rows": {"type": "array", OPEN: True, "items": {"type": "object"}},
        "inner": {"type": "object", "x-kubernetes-embedded-resource": True, "properties": {"text": TEXT}},
    },
}
INNER = {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "text": "a"}
# A field, its value, and the code of the finding if the server refuses it.
OF_DEPLOYMENT = [
    ("spec.replicas", 2, None),
    ("spec.replicas", None, None),
    ("spec.replcas", 2, "unknown-field"),
    ("spec.Replicas", 2, "unknown-field"),
    ("spec.replicas", "2", "wrong-type"),
    ("spec.replicas", True, "wrong-type"),
    ("spec.replicas", 1.5, "wrong-type"),
    ("spec.paused", "true", "wrong-type"),
    ("spec.selector", GONE, "missing-field"),
    ("spec.strategy", {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 1}}, None),
    ("spec.strategy", {"rollingUpdate": {"maxSurge": [1]}}, "wrong-type"),
    ("spec.template.metadata.creationTimestamp", None, None),
    ("metadata.lables", {"a": "b"}, "unknown-field"),
    ("status", {"replicas": 0}, None),
    (f"{POD}.volumes", {"name": "a"}, "wrong-type"),
    (f"{POD}.volumes", [{"name": "a", "emptyDir": {}}], None),
    (f"{POD}.volumes", [{"name": "a", "persistentVolumeClaim": {}}], "missing-field"),
    (f"{POD}.sysctls", [], "unknown-field"),
    (f"{MAIN}.name", GONE, "missing-field"),
    (f"{MAIN}.args", "a b", "wrong-type"),
    (f"{MAIN}.args", [1], "not-a-string"),
    (f"{MAIN}.resources", {"limits": {"cpu": 0.5, "memory": "1.5Gi"}, "requests": {"memory": "1e3"}}, None),
    (f"{MAIN}.resources", {"limits": {"memory": "2GB"}}, "wrong-type"),
    (f"{MAIN}.imagePullPolicy", "", None),
    (f"{MAIN}.imagePullPolicy", "always", "unknown-value"),
    (f"{MAIN}.livenessProbe", {"httpGet": {"port": "http", "httpHeaders": [{"name": "a"}]}}, None),
]
OF_BINDING = [("roleRef.apiGroup", GONE, None), ("roleRef.name", GONE, "missing-field")]
OF_WIDGET = [
    ("spec.size", GONE, "missing-field"),
    ("spec.size", None, "missing-field"),
    ("spec.size", "1", "wrong-type"),
    ("spec.ratio", 1, None),
    ("spec.ratio", None, None),
    ("spec.note", GONE, "missing-field"),
    ("spec.mode", "Slow", None),
    ("spec.mode", None, None),
    ("spec.mode", "slow", "unknown-value"),
    ("spec.port", 80, None),
    ("spec.port", "http", None),
    ("spec.port", False, "wrong-type"),
    ("spec.tags", {"a": "b"}, None),
    ("spec.tags", {"a": 1}, "wrong-type"),
    ("spec.free", {"a": {"b": [1]}}, None),
    ("spec.free", {"shut": {"b": "c"}}, "unknown-field"),
    ("spec.anything", [{"a": 1}], None),
    ("spec.rows", [{"a": 1}], None),
    ("spec.inner", INNER, None),
    ("spec.inner", INNER | {"other": 1}, "unknown-field"),
    ("spec.colour", "red", "unknown-field"),
    ("metadata.labels", {"a": "b"}, None),
    ("metadata.lables", {"a": "b"}, "unknown-field"),
    ("other", 1, "unknown-field"),
]


def changed(body, field, value):
    body = copy.deepcopy(yaml.safe_load(body) if isinstance(body, str) else body)
    *steps, last = (int(each) if each.isdecimal() else each for each in field.split("."))
    holder = body
    for step in steps:
        holder = holder[step]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    return body


def text(*bodies):
    return "".join("---\n" + yaml.safe_dump(each, sort_keys=False) for each in bodies)


def definition(group="example.com", spec=WIDGET):
    schema = {"type": "object", "properties": {"spec": spec}}
    return changed(crd(group), "spec.versions.0.schema.openAPIV3Schema", schema)


def widget(group="example.com", version="v1", **spec):
    return manifest(f"{group}/{version}", "Widget", "a", spec={"size": 1, "note": None, **spec})


def told(repo, content, **how):
    found = findings(repo.write({"root/a.yaml": content}), "root", **how)
    return [(each.code, each.key_path, each.fix) for each in found]


def test_the_table_is_that_of_the_api_server(api_server):
    """`python -m tests.support.schema_table` writes it again."""
    assert TABLE.read_text().splitlines() == table_text(api_server).splitlines()
    assert not REMOVED.keys() & built_in().kinds.keys()


def test_it_warns_exactly_where_the_api_server_refuses(repo, cluster):
    group = f"{cluster.name}.example.com"
    cluster.request("POST", cluster.path("customresourcedefinitions"), definition(group))
    cluster.await_crd(f"widgets.{group}")
    eventually(lambda: cluster.request("GET", f"/apis/{group}/v1/widgets"))
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "a"}
    binding = manifest("rbac.authorization.k8s.io/v1", "RoleBinding", "a", roleRef=role)
    files, refused, expected = {"root/crd.yaml": text(definition(group))}, set(), []
    with closing(connection_to(cluster.box)) as connection:
        for base, cases in (
            (workload("a"), OF_DEPLOYMENT),
            (binding, OF_BINDING),
            (widget(group), OF_WIDGET),
        ):
            for field, value, code in cases:
                body = changed(changed(base, field, value), "metadata.name", f"case-{len(files)}")
                files[file := f"root/{len(files):02}-{field}.yaml"] = text(body)
                url = f"/apis/{body['apiVersion']}/namespaces/{cluster.name}/{body['kind'].lower()}s"
                answer = ask(connection, cluster.box, f"{url}?dryRun=All&fieldValidation=Strict", body)
                if answer["kind"] == "Status":
                    assert answer["code"] in (400, 422), answer
                    refused.add(file)
                expected += [(file, code, "warning")] if code else []
    found = findings(repo.write(files), "root")
    assert [(each.file, each.code, each.level) for each in found] == expected
    assert {each.file for each in found} == refused


def test_a_misspelt_field_has_a_place_and_a_suggestion(repo):
    repo.write({"root/a.yaml": config_map("a") + workload("web", replcas="two")})
    (found,) = findings(repo, "root")
    assert (found.code, found.object, found.key_path) == ("unknown-field", "Deployment/web", "spec.replcas")
    assert (repo.path / found.file).read_text().splitlines()[found.line - 1] == "  replcas: two"
    assert found.fix == "did you mean replicas?"


def test_a_misspelt_required_field_is_one_finding(repo):
    body = changed(changed(workload("a"), f"{MAIN}.name", GONE), f"{MAIN}.nme", "a")
    assert told(repo, text(body)) == [("unknown-field", f"{POD}.containers[0].nme", "did you mean name?")]


def test_a_field_at_the_wrong_depth(repo):
    found = told(repo, text(changed(workload("a"), f"{MAIN}.limits", {})))
    assert found == [("unknown-field", f"{POD}.containers[0].limits", "did you mean it under resources?")]


@pytest.mark.parametrize(
    ("api_version", "kind", "expected"),
    [
        ("apps/v1beta1", "Deployment", ("removed-api", "apiVersion", "move to apps/v1")),
        (
            "autoscaling/v2beta2",
            "HorizontalPodAutoscaler",
            ("removed-api", "apiVersion", "move to autoscaling/v2"),
        ),
        (
            "policy/v1beta1",
            "PodSecurityPolicy",
            ("removed-api", "apiVersion", "remove it: no later version has it"),
        ),
        ("example.com/v1alpha1", "Widget", ("removed-api", "apiVersion", "move to v1")),
        ("v1", "Deployment", ("unknown-kind", "apiVersion", "did you mean apps/v1?")),
        ("app/v1", "Deployment", ("unknown-kind", "apiVersion", "did you mean apps/v1?")),
        ("apps/v2", "Deployment", ("unknown-kind", "apiVersion", "did you mean apps/v1?")),
        ("rbac/v1", "Role", ("unknown-kind", "apiVersion", "did you mean rbac.authorization.k8s.io/v1?")),
        ("tool/v1", "Settings", None),
        ("v1", "Configmap", ("unknown-kind", "kind", "did you mean ConfigMap?")),
        ("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy", None),
        ("resource.k8s.io/v1beta2", "DeviceClass", None),
        ("other.example.com/v1", "Deployment", None),
    ],
)
def test_versions_and_kinds(repo, api_version, kind, expected):
    content = text(definition()) + manifest(api_version, kind, "a", spec={"a": 1})
    assert told(repo, content) == ([expected] if expected else [])


HOOK = {"name": "a.b.c", "admissionReviewVersions": ["v1"], "clientConfig": {}, "sideEffects": "None"}
HOOKS = [HOOK | {"rules": [{"apiGroups": ["example.com"]}]}]
MERGED = annotated("kustomize.toolkit.fluxcd.io/ssa", "Merge")
QUIET = {
    "newer field": text(changed(workload("a"), f"{POD}.schedulingGroup", {"podGroupName": "a"})),
    "variable": workload("a", replicas="${COUNT}") + text(definition()) + widget(mode="${MODE}"),
    "patch of a workload": manifest("apps/v1", "Deployment", "coredns", spec={"replicas": 3}),
    "marked patch": text(definition()) + manifest("example.com/v1", "Widget", "a", MERGED, spec={}),
    "webhook": text(definition(), changed(widget(), "spec.size", GONE))
    + manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "a", webhooks=HOOKS),
    "no CRD": widget(colour="red"),
}


@pytest.mark.parametrize("content", QUIET.values(), ids=QUIET)
def test_what_may_be_right_is_not_found(repo, content):
    assert told(repo, content) == []


def test_a_broken_crd_is_found_and_breaks_nothing(repo):
    broken = {"properties": {"size": [], "note": {"type": [], "enum": 1}}, "required": [{}]}
    found = told(repo, text(definition(spec=broken)) + widget(note="a"))
    assert [code for code, _, _ in found] == ["wrong-type"] * 4


def test_what_an_overlay_completes_is_not_missing(repo):
    patch = {"patch": manifest("example.com/v1", "Widget", "a", spec={"size": 1})}
    base = text(definition(), changed(widget(note="a"), "spec.size", GONE))
    repo.write({"base/a.yaml": base, "base/kustomization.yaml": kustomization(resources=["a.yaml"])})
    repo.write({"prod/kustomization.yaml": kustomization(resources=["../base"], patches=[patch])})
    assert findings(repo) == []
    assert [each.code for each in findings(repo, "base")] == ["missing-field"]


def test_stand_ins_are_not_judged_and_secrets_are_not_shown(repo, age_key):
    spec = {
        "type": "object",
        "properties": WIDGET["properties"] | {"on": {"type": "boolean", "enum": [True]}},
    }
    content = manifest("example.com/v1", "Widget", "a", spec={"mode": "Slowly", "size": CANARY, "on": True})
    repo.write({"root/w.yaml": age_key.encrypt(content, "w.yaml", "--encrypted-regex", "^spec$")})
    assert [code for code, _, _ in told(repo, text(definition(spec=spec)))] == ["secret-outside-secret"]
    found = told(repo, text(definition(spec=spec)), keys=[age_key.file])
    assert sorted(each for each in found if each[0] != "secret-outside-secret") == [
        ("unknown-value", "spec.mode", "use one of Fast, Slow"),
        ("wrong-type", "spec.size", "write an integer"),
    ]


def test_what_a_secret_variable_became_is_not_shown(repo, age_key):
    variables = secret("vars", {"namespace": "flux-system"}, FIELD="replcas", KEY=CANARY, NAME="db")
    post_build = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    user = changed(
        workload("a", **{"${FIELD}": 1}), f"{MAIN}.env", [from_key("secretKeyRef", "${KEY}", name="${NAME}")]
    )
    repo.write(
        {
            "root/vars.yaml": age_key.encrypt(variables, "vars.yaml", *SECRET_DATA),
            "root/ks.yaml": flux.kustomization("app", "./app", postBuild=post_build),
            "app/a.yaml": text(user) + secret("db", **{f"{CANARY}x": ""}),
        }
    )
    assert [each.code for each in findings(repo, "root")] == ["secret-outside-secret"]
    found = {each.code: each for each in findings(repo, "root", keys=[age_key.file])}
    assert found["unknown-field"].key_path == f"spec.{MASK}"
    assert found["missing-key"].message == "its Secret lacks this key"
    assert [word for word in ("replcas", "replicas", CANARY) if word in repr(found)] == []


def test_sops_metadata_that_stays_is_no_field(repo, age_key):
    kept = manifest(
        "example.com/v1",
        "Widget",
        "a",
        annotated("keyhaul.dev/decrypt", "disabled"),
        spec={"size": 1, "note": "a"},
    )
    repo.write({"root/w.yaml": age_key.encrypt(kept, "w.yaml", "--encrypted-regex", "^size$")})
    assert told(repo, text(definition())) == []


def from_key(field, key, **more):
    return {"name": "A", "valueFrom": {field: {"name": "db", "key": key, **more}}}


def user_of(key, **more):
    return text(changed(job("a"), f"{MAIN}.env", [from_key("secretKeyRef", key, **more)]))


@pytest.mark.parametrize("has_key", [True, False])
def test_a_key_that_an_encrypted_secret_lacks(repo, age_key, has_key):
    repo.write({"root/s.yaml": age_key.encrypt(secret("db", password=CANARY), "s.yaml", *SECRET_DATA)})
    keys = [age_key.file] if has_key else []
    path = f"{POD}.containers[0].env[0].valueFrom.secretKeyRef.key"
    assert told(repo, user_of("pasword"), keys=keys) == [("missing-key", path, "did you mean password?")]
    assert findings(repo, "root", keys=keys)[0].message == "Secret/default/db lacks the key pasword"
    assert told(repo, user_of("password"), keys=keys) == []


def test_each_way_to_use_a_key(repo):
    listed = {"items": [{"key": "a", "path": "a"}, {"key": "b", "path": "b"}]}
    sources = [
        {"secret": {"name": "db", **listed}},
        {"configMap": {"name": "db", "optional": True, **listed}},
    ]
    pod = {
        "initContainers": [{"name": "a", "image": "a", "env": [from_key("configMapKeyRef", "b")]}],
        "containers": [{"name": "b", "image": "a"}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "db", **listed}},
            {"name": "b", "configMap": {"name": "db", **listed}},
            {"name": "c", "projected": {"sources": sources}},
        ],
    }
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": pod}}}}
    content = manifest("batch/v1", "CronJob", "a", spec=json.loads(json.dumps(spec)))
    found = told(repo, content + secret("db", a="") + config_map("db", a=""))
    assert [(code, path.removeprefix(f"spec.jobTemplate.{POD}.")) for code, path, _ in found] == [
        ("missing-key", "initContainers[0].env[0].valueFrom.configMapKeyRef.key"),
        ("missing-key", "volumes[0].secret.items[1].key"),
        ("missing-key", "volumes[1].configMap.items[1].key"),
        ("missing-key", "volumes[2].projected.sources[0].secret.items[1].key"),
    ]


MAY_HAVE_IT = {
    "optional": user_of("b", optional=True) + secret("db", a=""),
    "variable": user_of("${KEY}") + secret("db", a=""),
    "undeclared": user_of("b") + config_map("db", a=""),
    "other namespace": user_of("b") + secret("db", {"namespace": "other"}, a=""),
    "empty": user_of("b") + secret("db"),
    "merged": user_of("b") + secret("db", MERGED, a=""),
    "generated": user_of("b")
    + secret("db", annotated("secret-generator.v1.mittwald.de/autogenerate", "b"), a=""),
    "external": user_of("b")
    + secret("db", a="")
    + manifest("external-secrets.io/v1", "ExternalSecret", "db"),
}


@pytest.mark.parametrize("content", MAY_HAVE_IT.values(), ids=MAY_HAVE_IT)
def test_a_key_that_may_be_there_or_is_not_needed(repo, content):
    assert told(repo, content) == []


def test_the_keys_of_an_env_file_that_no_key_opens_are_unknown(repo):
    generator = [{"name": "db", "envs": ["a.env"], "literals": ["a="]}]
    repo.write({"root/kustomization.yaml": kustomization(resources=["a.yaml"], secretGenerator=generator)})
    assert [code for code, _, _ in told(repo.write({"root/a.env": "c=\n"}), user_of("b"))] == ["missing-key"]
    assert told(repo.write({"root/a.env": b"\0GITCRYPT\0" + bytes(40)}), user_of("b")) == []
