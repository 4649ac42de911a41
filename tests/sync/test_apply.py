import threading

import pytest

from tests.support.cluster import actions, codes
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA
from tests.support.manifests import (
    annotated,
    config_map,
    crd,
    job,
    manifest,
    pod_template,
    secret,
    widget,
    workload,
)
from tests.support.relay import refusal

FORCE = annotated("keyhaul.dev/force", "enabled")


def test_an_encrypted_secret_goes_from_git_into_the_cluster(cluster, repo, age_key):
    commit = repo.write({"db.yaml": age_key.encrypt(secret("db", password="hunter2"))}).commit()
    report = cluster.sync(repo.url, "--keys", age_key.file).json
    assert cluster.secret("db") == {"password": "hunter2"}
    assert (report["ok"], report["revision"]) == (True, commit)
    key = {"provider": "age", "key": age_key.recipient, "credential": str(age_key.file)}
    assert report["decrypted"] == [{"file": "db.yaml", "scheme": "sops", "keys": [key]}]


def test_nothing_is_written_for_a_file_that_was_only_encrypted_again(cluster, relay, repo, age_key):
    def encrypt_and_sync():
        repo.write({"db.yaml": age_key.encrypt(secret("db", password="same"), "db.yaml", *SECRET_DATA)})
        relay.requests.clear()
        return cluster.sync(repo, "--keys", age_key.file)

    repo.write({"web.yaml": workload("web")})
    encrypt_and_sync()
    assert relay.writes()
    assert actions(encrypt_and_sync()) == {"db": "unchanged", "web": "unchanged"}
    assert relay.writes() == []


def test_a_status_update_causes_no_write_to_the_object(cluster, relay, repo):
    cluster.sync(repo.write({"web.yaml": workload("web")}))
    cluster.patch("deployments", "web/status", {"status": {"replicas": 1}})
    relay.requests.clear()
    assert actions(cluster.sync(repo)) == {"web": "unchanged"}
    assert [write for write in relay.writes() if "deployments" in write.path] == []


def test_a_key_removed_from_string_data_really_goes(cluster, repo):
    cluster.sync(repo.write({"s.yaml": secret("s", a="1", b="2")}))
    assert actions(cluster.sync(repo.write({"s.yaml": secret("s", a="1", c="3")}))) == {"s": "configured"}
    assert cluster.secret("s") == {"a": "1", "c": "3"}


def test_drift_is_repaired_and_other_managers_fields_stay(cluster, repo):
    cluster.sync(repo.write({"all.yaml": config_map("edited", a="1", b="2") + config_map("deleted")}))
    cluster.patch("configmaps", "edited", {"data": {"a": "changed", "b": None, "theirs": "x"}})
    cluster.request("DELETE", cluster.path("configmaps", "deleted"))
    assert actions(cluster.sync(repo)) == {"edited": "configured", "deleted": "created"}
    assert cluster.get("configmaps", "edited")["data"] == {"a": "1", "b": "2", "theirs": "x"}


@pytest.mark.parametrize("mode", ["--server-side=false", "--server-side"])
def test_the_fields_of_kubectl_apply_are_taken_over_and_no_others(cluster, repo, mode):
    before = workload("web", env={"KEPT": "1", "DROPPED": "2"}) + secret("s", kept="1", dropped="2")
    cluster.kubectl("apply", mode, "-f", "-", stdin=before)
    cluster.kubectl("label", "deployment", "web", "by=hand")
    cluster.kubectl("scale", "deployment", "web", "--replicas=7")
    uid = cluster.get("deployments", "web")["metadata"]["uid"]

    cluster.sync(repo.write({"all.yaml": workload("web", env={"KEPT": "1"}) + secret("s", kept="1")}))

    web = cluster.get("deployments", "web")
    assert web["spec"]["template"]["spec"]["containers"][0]["env"] == [{"name": "KEPT", "value": "1"}]
    assert (web["metadata"]["uid"], web["metadata"]["labels"], web["spec"]["replicas"]) == (
        uid,
        {"by": "hand"},
        7,
    )
    assert cluster.secret("s") == {"kept": "1"}
    assert list(cluster.get("secrets", "s")["metadata"]["annotations"]) == ["keyhaul.dev/sync"]
    assert set(actions(cluster.sync(repo)).values()) == {"unchanged"}


def interdependent(name):
    group, inside = f"{name}.example.com", {"namespace": f"{name}-new"}
    pod = manifest(
        "v1", "Pod", "pod", inside, spec={**pod_template()["spec"], "serviceAccountName": "account"}
    )
    account = manifest("v1", "ServiceAccount", "account", inside)
    return (
        widget(group, metadata=inside)
        + pod
        + account
        + crd(group)
        + manifest("v1", "Namespace", f"{name}-new")
    )


def test_namespaces_and_crds_are_served_before_what_needs_them(cluster, repo):
    result = cluster.sync(repo.write({"all.yaml": interdependent(cluster.name)}))
    assert list(actions(result).values()) == ["created"] * 5
    assert cluster.request("GET", f"/apis/{cluster.name}.example.com/v1/widgets")["items"][0]["spec"] == {
        "size": 1
    }


def test_a_cluster_scoped_custom_object_gets_no_namespace(cluster, repo):
    group = f"{cluster.name}.example.com"
    cluster.sync(repo.write({"all.yaml": widget(group) + crd(group, "Cluster")}))
    assert {(each["namespace"], each["action"]) for each in cluster.sync(repo).json["objects"]} == {
        (None, "unchanged")
    }


def test_a_dry_run_predicts_and_writes_nothing(cluster, relay, repo):
    cluster.sync(
        repo.write({"old.yaml": config_map("same") + config_map("changed", a="1") + config_map("gone")})
    )
    pod = manifest("v1", "Pod", "near", spec={**pod_template()["spec"], "serviceAccountName": "robot"})
    repo.write(
        {
            "old.yaml": config_map("same") + config_map("changed", a="2"),
            "new.yaml": interdependent(cluster.name),
        }
    )
    repo.write({"near.yaml": pod + manifest("v1", "ServiceAccount", "robot")})
    relay.requests.clear()
    predicted = actions(cluster.sync(repo, "--dry-run", "--prune"))
    assert [request for request in relay.requests if request.is_write] == []
    assert [predicted[name] for name in ("same", "changed", "gone", "near")] == [
        "unchanged",
        "configured",
        "pruned",
        "created",
    ]
    assert actions(cluster.sync(repo, "--prune")) == predicted


def test_a_dry_run_asks_the_server(cluster, repo):
    result = cluster.sync(repo.write({"web.yaml": workload("web", replicas=-1)}), "--dry-run", status=1)
    assert "spec.replicas: Invalid value: -1" in result.err


def test_a_rejected_object_does_not_stop_its_neighbours(cluster, repo):
    repo.write(
        {
            "good.yaml": config_map("good"),
            "typo.yaml": manifest("v1", "ConfigMap", "typo", dta={}),
            "old.yaml": manifest("extensions/v1beta1", "Deployment", "old"),
        }
    )
    result = cluster.sync(repo, status=1)
    assert actions(result) == {"good": "created", "typo": "failed", "old": "failed"}
    assert f"error: typo.yaml:2: ConfigMap/{cluster.name}/typo:" in result.err
    assert ".dta: field not declared in schema" in result.err
    assert (
        "does not serve Deployment in extensions/v1beta1\nhint: it serves that kind in apps/v1" in result.err
    )
    assert [each["name"] for each in cluster.status("-o", "json", status=1).json["objects"]] == ["good"]


def test_objects_that_meet_in_the_default_namespace_are_duplicates(cluster, repo):
    repo.write({"a.yaml": config_map("twin"), "b.yaml": config_map("twin", {"namespace": cluster.name})})
    assert "defined twice: also in a.yaml:2" in cluster.sync(repo, status=1).err
    assert cluster.names() == []


def test_an_exported_object_applies_and_the_ignored_fields_are_named(cluster, repo):
    repo.write(
        {"a.yaml": config_map("exported", {"uid": "1234", "resourceVersion": "7", "creationTimestamp": None})}
    )
    assert "metadata.uid, metadata.resourceVersion" in cluster.sync(repo).err
    assert cluster.names() == ["exported"]


def test_the_servers_warnings_are_passed_on(cluster, repo):
    result = cluster.sync(repo.write({"a.yaml": manifest("v1", "Endpoints", "old")}))
    assert "warning: v1 Endpoints is deprecated" in result.err


@pytest.mark.parametrize(
    ("plural", "make", "field"),
    [
        (
            "deployments",
            lambda value, metadata: workload("x", label=value, metadata=metadata),
            "spec.selector",
        ),
        (
            "statefulsets",
            lambda value, metadata: workload("x", "StatefulSet", value, metadata),
            "spec.selector",
        ),
        ("jobs", lambda value, metadata: job("x", metadata, A=value), "spec.template"),
        (
            "secrets",
            lambda value, metadata: manifest(
                "v1", "Secret", "x", metadata, immutable=True, stringData={"a": value}
            ),
            "data",
        ),
    ],
)
def test_an_immutable_field_is_named_and_recreating_needs_an_opt_in(cluster, repo, plural, make, field):
    cluster.sync(repo.write({"x.yaml": make("one", None)}))
    uid = cluster.get(plural, "x")["metadata"]["uid"]
    refused = cluster.sync(repo.write({"x.yaml": make("two", None)}), status=1)
    assert codes(refused) == ["immutable"]
    assert f"cannot be changed in place: {field}\n" in refused.err
    assert actions(cluster.sync(repo.write({"x.yaml": make("two", FORCE)}), "--dry-run")) == {
        "x": "recreated"
    }
    assert cluster.get(plural, "x")["metadata"]["uid"] == uid
    assert actions(cluster.sync(repo)) == {"x": "recreated"}
    assert cluster.get(plural, "x")["metadata"]["uid"] != uid


@pytest.mark.parametrize("label", ["one", "two"])
def test_a_typo_never_gets_an_object_recreated(cluster, repo, label):
    cluster.sync(repo.write({"x.yaml": workload("x", label="one", metadata=FORCE)}))
    uid = cluster.get("deployments", "x")["metadata"]["uid"]
    cluster.sync(repo.write({"x.yaml": workload("x", label=label, metadata=FORCE, replicas=-1)}), status=1)
    assert cluster.get("deployments", "x")["metadata"]["uid"] == uid


def test_a_webhook_is_registered_last_so_it_cannot_block_its_own_backend(cluster, relay, repo):
    hook = {
        "name": "all.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": cluster.name, "name": "backend"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.name}},
        "rules": [
            {
                "apiGroups": ["apps"],
                "apiVersions": ["*"],
                "resources": ["deployments"],
                "operations": ["CREATE"],
            }
        ],
    }
    service = manifest(
        "v1", "Service", "backend", spec={"selector": {"app": "web"}, "ports": [{"port": 443}]}
    )
    configuration = manifest(
        "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", cluster.name, webhooks=[hook]
    )
    polled = threading.Event()

    def become_ready_when_polled(request):
        if request.method == "GET" and "/deployments/" in request.path and cluster.get("deployments", "web"):
            assert cluster.get("validatingwebhookconfigurations", cluster.name) is None
            counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
            cluster.patch("deployments", "web/status", {"status": {"observedGeneration": 1, **counts}})
            polled.set()

    relay.intercept = become_ready_when_polled
    result = cluster.sync(repo.write({"a.yaml": configuration + service + workload("web")}))
    assert polled.is_set()
    assert result.json["warnings"] == []
    assert (
        "validatingwebhookconfigurations"
        in [each.path for each in relay.writes() if each.method == "PATCH"][-1]
    )


def test_an_object_is_tried_again_while_a_webhook_is_down(cluster, relay, repo):
    outage = iter([refusal(500, "InternalError", 'Internal error occurred: failed calling webhook "x"')] * 7)
    relay.intercept = lambda request: request.method == "PATCH" and next(outage, None)
    assert actions(cluster.sync(repo.write({"a.yaml": config_map("patient")}))) == {"patient": "created"}


@pytest.mark.parametrize(
    ("mark", "owner"),
    [
        (annotated("keyhaul.dev/sync", "keyhaul/other"), "the keyhaul sync keyhaul/other"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, "the Flux Kustomization apps"),
        (annotated("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:a/b"), "the Argo CD Application shop"),
        (annotated("meta.helm.sh/release-name", "chart"), "the Helm release chart"),
    ],
)
def test_what_something_else_owns_is_left_alone_until_adopted(cluster, repo, mark, owner):
    theirs = cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "x", **mark}})
    assert (
        f"it belongs to {owner}" in cluster.sync(repo.write({"x.yaml": config_map("x", a="1")}), status=1).err
    )
    assert cluster.get("configmaps", "x") == theirs
    assert actions(cluster.sync(repo, "--adopt")) == {"x": "configured"}
    assert cluster.get("configmaps", "x")["metadata"]["uid"] == theirs["metadata"]["uid"]
    assert actions(cluster.sync(repo)) == {"x": "unchanged"}


def test_a_masked_render_is_rejected_by_the_server(cluster, repo, tmp_path, age_key):
    repo.write(
        {
            "a.yaml": age_key.encrypt(
                config_map("map", a="hidden") + secret("s", a="hidden"), "a.yaml", *SECRET_DATA
            )
        }
    )
    masked = tmp_path / "masked"
    masked.mkdir()
    (masked / "all.yaml").write_bytes(keyhaul("render", repo.path, "--keys", age_key.file).raw)
    result = cluster.sync(masked, status=1)
    assert actions(result) == {"map": "failed", "s": "failed"}
    assert "keyhaul.dev/masked" in result.err


def test_an_object_that_this_sync_did_not_make_is_recreated_only_with_adopt(cluster, repo):
    cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "x"}, "immutable": True})
    repo.write({"x.yaml": config_map("x", FORCE, a="1")})
    assert "only with --adopt" in cluster.sync(repo, status=1).err
    assert actions(cluster.sync(repo, "--adopt")) == {"x": "recreated"}


def test_force_never_recreates_a_crd_nor_by_fluxs_label_a_volume(cluster, repo):
    def objects(scope, mode):
        definition = crd(f"{cluster.name}.example.com", scope).replace(
            "metadata:\n", "metadata:\n  annotations: {keyhaul.dev/force: enabled}\n"
        )
        spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        return definition + manifest(
            "v1",
            "PersistentVolumeClaim",
            "data",
            {"labels": {"kustomize.toolkit.fluxcd.io/force": "enabled"}},
            spec=spec,
        )

    cluster.sync(repo.write({"x.yaml": objects("Namespaced", "ReadWriteOnce")}))
    result = cluster.sync(repo.write({"x.yaml": objects("Cluster", "ReadWriteMany")}), status=1)
    assert codes(result) == ["immutable", "immutable"]
    assert "spec.accessModes" in result.err


def test_a_deployment_can_switch_to_the_recreate_strategy(cluster, repo):
    cluster.sync(repo.write({"x.yaml": workload("x")}))
    assert actions(cluster.sync(repo.write({"x.yaml": workload("x", strategy={"type": "Recreate"})}))) == {
        "x": "configured"
    }
    assert cluster.get("deployments", "x")["spec"]["strategy"] == {"type": "Recreate"}


def test_a_dry_run_accepts_a_field_that_its_crd_gains_in_the_same_run(cluster, repo):
    group = f"{cluster.name}.example.com"
    cluster.sync(
        repo.write(
            {
                "crd.yaml": crd(group).replace(
                    "x-kubernetes-preserve-unknown-fields: true", "description: closed"
                )
            }
        )
    )
    assert (
        actions(cluster.sync(repo.write({"crd.yaml": crd(group) + widget(group)}), "--dry-run"))["widget"]
        == "created"
    )
