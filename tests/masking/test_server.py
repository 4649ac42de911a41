"""What is shown of the API server's words, and of live objects."""

import pytest

from keyhaul.redact import MASK
from tests.support import argo
from tests.support.cluster import eventually, results
from tests.support.helm import NO_WAIT, released
from tests.support.kustomize import CANARY, kustomization
from tests.support.manifests import config_map, manifest, pod_template, secret, workload
from tests.support.trees import kustomization as flux_kustomization
from tests.support.trees import sync_tree

SEALED = ("a.yaml", "--encrypted-regex", "^(password|value)$")


@pytest.fixture
def policy(cluster, tmp_path):
    """Makes the server refuse, or warn of, the objects called `weak` in this test's namespace."""
    version, made = "admissionregistration.k8s.io/v1", []

    def make(message, expression="false", action="Deny"):
        rule = {
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE"],
            "resources": ["secrets", "configmaps"],
        }
        selector = {"matchLabels": {"kubernetes.io/metadata.name": cluster.name}}
        checks = [
            {"expression": f"object.metadata.name != 'weak' || {expression}", "messageExpression": message}
        ]
        spec = {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
            "validations": checks,
        }
        binding = {"policyName": cluster.name, "validationActions": [action]}
        made.append(
            manifest(version, "ValidatingAdmissionPolicy", cluster.name, spec=spec)
            + manifest(version, "ValidatingAdmissionPolicyBinding", cluster.name, spec=binding)
        )
        cluster.kubectl("create", "-f", "-", stdin=made[-1])
        probe = tmp_path / "probe"
        probe.mkdir()
        (probe / "a.yaml").write_text(config_map("weak", password=CANARY))
        eventually(lambda: "ValidatingAdmissionPolicy" in cluster.sync(probe, "--dry-run", status=None).err)

    yield make
    for each in made:
        cluster.kubectl("delete", "-f", "-", stdin=each)


def declare(age_key, owner):
    if owner == "manifest":
        return {"root/a.yaml": age_key.encrypt(config_map("weak", password=CANARY), *SEALED)}
    files = released(
        "app", config_map("weak", password="{{ .Values.password }}"), values={"password": CANARY}
    )
    return files | {"root/app.yaml": age_key.encrypt(files["root/app.yaml"], *SEALED)}


@pytest.mark.parametrize("owner", ["manifest", "release"])
@pytest.mark.parametrize("refuses_decoys", [True, False])
def test_what_a_policy_makes_of_a_secret_is_masked(cluster, repo, age_key, policy, owner, refuses_decoys):
    unless = "false" if refuses_decoys else "!object.data.password.startsWith('can')"
    policy("'too weak: ' + object.data.password.upperAscii() + ' says the policy'", unless)
    result = sync_tree(cluster, repo.write(declare(age_key, owner)), "--keys", age_key.file, status=1)
    assert CANARY.upper() not in result.out + result.err
    assert f"'{cluster.name}' denied request" in result.err
    assert (f"too weak: {MASK} says the policy" if refuses_decoys else "withheld") in result.err


def test_a_warning_is_masked_too(cluster, repo, age_key, policy):
    policy("'too weak: ' + object.data.password.upperAscii()", action="Warn")
    result = sync_tree(cluster, repo.write(declare(age_key, "manifest")), "--keys", age_key.file)
    assert (f"too weak: {MASK}" in result.err, CANARY.upper() in result.out + result.err) == (True, False)


def test_another_units_failure_does_not_end_the_scrubbing(cluster, repo):
    broken = kustomization(resources=["a.yaml"], patches=[{"patch": "nonsense"}])
    files = {
        "root/a.yaml": flux_kustomization("mid") + flux_kustomization("bad"),
        "mid/a.yaml": flux_kustomization("leaf"),
    }
    files |= {"bad/kustomization.yaml": broken, "bad/a.yaml": config_map("a")}
    files |= {
        "leaf/a.yaml": secret("db", password=f"{CANARY}!") + config_map("b", {"labels": {"a": f"{CANARY}!"}})
    }
    result = sync_tree(cluster, repo.write(files), status=1)
    assert (f'Invalid value: "{MASK}"' in result.err, CANARY in result.out + result.err) == (True, False)


@pytest.mark.parametrize("owner", ["manifest", "release"])
def test_a_secret_one_does_not_hide_replicas(cluster, repo, age_key, owner):
    def write(replicas, password):
        if owner == "manifest":
            text = workload("web", replicas=replicas, env={"P": password})
            return repo.write({"root/a.yaml": age_key.encrypt(text, *SEALED)})
        template = workload("web", replicas="COUNT", env={"P": "{{ .Values.password }}"})
        values = {"password": password, "count": replicas}
        files = released(
            "app", template.replace("COUNT", "{{ .Values.count }}"), values=values, install=NO_WAIT
        )
        return repo.write(files | {"root/app.yaml": age_key.encrypt(files["root/app.yaml"], *SEALED)})

    sync_tree(cluster, write(1, "1"), "--keys", age_key.file)
    diff = cluster.diff(write(2, "2"), "--path", "root", "--keys", age_key.file, status=1)
    changes = [(each.get("before"), each.get("after")) for each in results(diff)["Deployment/web"]["fields"]]
    assert sorted(changes, key=str) == [(1, 2), (None, None)]


def test_a_secret_key_stays_out_of_the_servers_key_paths(cluster, repo, age_key):
    template = config_map("out").replace("data: {}", "data:\n  {{ .Values.password | nospace }}: 1")
    files = {
        "app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        "app/templates/a.yaml": template,
    }
    files["app/values.yaml"] = age_key.encrypt("password: can ary7Hq2\n")
    repo.write(files | {"root/a.yaml": argo.synced_application(cluster, repo)})
    result = sync_tree(cluster, repo, "--keys", age_key.file, status=1)
    assert (f".data.{MASK}" in result.err, "canary7Hq2" in result.out + result.err) == (True, False)


def test_a_live_secret_that_no_revision_explains_stays_out_of_helms_error(cluster, repo, either_helm):
    def chart(value):
        return released("app", manifest("v1", "Pod", "pod", spec=pod_template(P=value)["spec"]))

    cluster.kubectl("create", "serviceaccount", "default")
    cluster.kubectl(
        "create", "-f", "-", stdin=manifest("v1", "Pod", "pod", spec=pod_template(P=CANARY)["spec"])
    )
    result = sync_tree(cluster, repo.write(chart("public")), status=1)
    assert ("field is immutable" in result.err, CANARY in result.out + result.err) == (True, False)


def test_a_value_that_was_encrypted_later_stays_hidden_once_it_is_dropped(cluster, repo, age_key):
    text = config_map("a", password=CANARY)
    cluster.sync(repo.write({"a.yaml": text}))
    cluster.sync(repo.write({"a.yaml": age_key.encrypt(text, *SEALED)}), "--keys", age_key.file)
    diff = cluster.diff(repo.write({"a.yaml": config_map("a", other="1")}), status=1)
    assert ("data.password" in diff.out, CANARY in diff.out) == (True, False)
