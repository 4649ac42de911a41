"""ResourceSets in a cluster."""

import pytest

from tests.support.agent import running_agent
from tests.support.cluster import Cluster, actions
from tests.support.manifests import config_map, crd, job, manifest, secret
from tests.support.resource_sets import OPERATOR, marked, resource_set, static_provider
from tests.support.tenants import allow
from tests.support.trees import folders, kustomization, states, sync_tree, written

IS_READY = "status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')"


def need(kind, name, api_version="v1", **more):
    return {"apiVersion": api_version, "kind": kind, "name": name, **more}


def told(result):
    return " ".join(each["message"] for each in result.json["errors"]) + str(result.json["units"])


def test_objects_come_and_go_with_their_inputs(cluster, repo):
    resources = config_map("<< inputs.app >>") + config_map("kept-<< inputs.app >>", marked(prune="disabled"))
    selecting = resource_set("set", resources, inputsFrom=[{"selector": {}}])
    sync_tree(cluster, repo.write(folders(root=selecting + static_provider("p", app="web"))))
    assert cluster.names() == ["kept-web", "web"]
    broken = resource_set("set", resources, inputsFrom=[{"name": "absent"}])
    sync_tree(cluster, repo.write(folders(root=broken)), "--prune", status=1)
    assert cluster.names() == ["kept-web", "web"]
    sync_tree(cluster, repo.write(folders(root=selecting)), "--prune")
    assert cluster.names() == ["kept-web"]


def test_a_disabled_set_is_left_as_it_is_even_once_it_has_gone(cluster, repo):
    root = config_map("root")
    sync_tree(cluster, repo.write(folders(root=root + resource_set("set", config_map("old")))))
    disabled = resource_set("set", config_map("new"), marked(reconcile="disabled"))
    assert states(sync_tree(cluster, repo.write(folders(root=root + disabled)), "--prune"))["set"] == "paused"
    sync_tree(cluster, repo.write(folders(root=root)), "--prune")
    assert cluster.names() == ["old", "root"]


def test_the_operators_objects_are_taken_only_with_adopt(cluster, repo):
    labels = {f"resourceset.{OPERATOR}/name": "set", f"resourceset.{OPERATOR}/namespace": cluster.name}
    theirs = config_map("map", {"labels": labels}, old="x")
    cluster.kubectl("apply", "--server-side", "--field-manager=flux-operator", "-f", "-", stdin=theirs)
    uid = cluster.uid("configmaps", "map")
    repo.write(folders(root=resource_set("set", config_map("map", new="x"))))
    assert "it belongs to the ResourceSet set" in told(sync_tree(cluster, repo, status=1))
    sync_tree(cluster, repo, "--adopt")
    live = cluster.get("configmaps", "map")
    assert (live["metadata"]["uid"], live["metadata"].get("labels"), live["data"]) == (
        uid,
        None,
        {"new": "x"},
    )


def test_the_operators_annotations_count_and_not_a_kustomizations(cluster, repo):
    def fixed(value):
        metadata = marked(force="enabled")
        metadata["annotations"]["kustomize.toolkit.fluxcd.io/ssa"] = "Ignore"
        return resource_set(
            "set", manifest("v1", "ConfigMap", "map", metadata, immutable=True, data={"a": value})
        )

    for value in ("one", "two"):
        sync_tree(cluster, repo.write(folders(root=fixed(value))))
    assert cluster.get("configmaps", "map")["data"] == {"a": "two"}


@pytest.mark.parametrize("where", ["repository", "cluster"])
def test_a_tenant_copies_only_what_its_account_may_read(cluster, repo, where):
    platform = Cluster(cluster.box)
    allow(cluster, "team", "secrets")
    original = secret("login", {"namespace": platform.name}, word="sesame")
    if where == "cluster":
        platform.kubectl("apply", "-f", "-", stdin=original)
    copying = resource_set(
        "set", secret("copy", marked(copyFrom=f"{platform.name}/login")), serviceAccountName="team"
    )
    repo.write(folders(root=copying + original * (where == "repository")))
    assert f"may not get secrets in {platform.name}" in told(sync_tree(cluster, repo, status=1))
    assert cluster.names("secrets") == []
    allow(platform, "team", "secrets", home=cluster.name)
    sync_tree(cluster, repo)
    assert cluster.get("secrets", "copy")["data"] == {"word": "c2VzYW1l"}


def test_a_right_to_copy_counts_in_the_sync_that_grants_it(cluster, repo):
    platform, rbac = Cluster(cluster.box), "rbac.authorization.k8s.io"
    allow(cluster, "team", "secrets")
    there, rule = (
        {"namespace": platform.name},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]},
    )
    grant = manifest(f"{rbac}/v1", "Role", "read", there, rules=[rule]) + manifest(
        f"{rbac}/v1",
        "RoleBinding",
        "read",
        there,
        roleRef={"apiGroup": rbac, "kind": "Role", "name": "read"},
        subjects=[{"kind": "ServiceAccount", "name": "team", "namespace": cluster.name}],
    )
    copy = secret("copy", marked(copyFrom=f"{platform.name}/login"))
    copying = resource_set("set", copy, serviceAccountName="team")
    sync_tree(cluster, repo.write(folders(root=grant + secret("login", there, word="sesame") + copying)))
    assert cluster.get("secrets", "copy")["data"] == {"word": "c2VzYW1l"}


def test_a_tenants_expression_reads_no_more_than_its_account(cluster, repo):
    platform = Cluster(cluster.box)
    allow(cluster, "team", "configmaps")
    platform.kubectl("apply", "-f", "-", stdin=config_map("vars", a="b"))
    guess = need("ConfigMap", "vars", namespace=platform.name, ready=True, readyExpr="data.a == 'b'")
    guessing = resource_set("set", config_map("map"), dependsOn=[guess], serviceAccountName="team")
    sync_tree(cluster, repo.write(folders(root=guessing)), status=1)
    assert cluster.names() == []


def test_waits_for_units_for_live_objects_and_not_for_flux(cluster, repo, relay):
    needs = [
        need("CustomResourceDefinition", "helmreleases.helm.toolkit.fluxcd.io", "apiextensions.k8s.io/v1"),
        need("ResourceSetInputProvider", "p", f"{OPERATOR}/v1", ready=True, readyExpr=IS_READY),
        need("ConfigMap", "gate", namespace=cluster.name, ready=True, readyExpr="data.open == 'true'"),
        need("ResourceSet", "first", f"{OPERATOR}/v1", ready=True, readyExpr=IS_READY),
        need("Kustomization", "app", "kustomize.toolkit.fluxcd.io/v1", ready=True),
        need("Kustomization", "app", "kustomize.toolkit.fluxcd.io/v1"),
    ]
    root = resource_set("set", config_map("last"), dependsOn=needs) + static_provider("p")
    root += resource_set("first", kustomization("app"), wait=True)
    closed = sync_tree(
        cluster,
        repo.write(folders(root=root, app=config_map("gate", open="false"))),
        "--timeout=1s",
        status=1,
    )
    assert (states(closed)["set"], cluster.names()) == ("blocked", ["gate"])
    sync_tree(cluster, repo.write(folders(app=config_map("gate", open="true"))))
    assert written(relay)[-2:] == ["gate", "last"]


def test_a_dependency_that_does_not_exist_blocks_it(cluster, repo):
    text = resource_set(
        "set", config_map("map"), dependsOn=[need("Secret", "absent", namespace=cluster.name)]
    )
    assert "which does not exist" in told(sync_tree(cluster, repo.write(folders(root=text)), status=1))
    assert cluster.names() == []


def test_a_step_waits_for_the_units_of_the_one_before(cluster, repo, relay):
    steps = [
        {"name": "one", "resourcesTemplate": kustomization("app")},
        {"name": "two", "resourcesTemplate": config_map("last") + kustomization("more")},
    ]
    repo.write(folders(root=resource_set("set", steps=steps), app="kind: [", more=config_map("more")))
    assert "its later steps wait for" in told(sync_tree(cluster, repo, status=1))
    assert cluster.names() == []
    sync_tree(cluster, repo.write(folders(app=config_map("first"))))
    assert written(relay) == ["first", "last", "more"]
    assert set(actions(sync_tree(cluster, repo)).values()) <= {"unchanged"}


def test_a_failed_job_stops_the_steps_and_is_made_anew_on_request(cluster, repo):
    steps = [
        {
            "name": "one",
            "timeout": "1s",
            "resourcesTemplate": job("task", marked(recreateOnFailure="enabled")),
        },
        {"name": "two", "resourcesTemplate": config_map("last")},
    ]
    sync_tree(cluster, repo.write(folders(root=resource_set("set", steps=steps))), status=1)
    uid, moment = cluster.uid("jobs", "task"), "2026-01-01T00:00:00Z"
    conditions = [{"type": each, "status": "True"} for each in ("FailureTarget", "Failed")]
    cluster.patch("jobs", "task/status", {"status": {"startTime": moment, "conditions": conditions}})
    sync_tree(cluster, repo, status=1)
    assert cluster.uid("jobs", "task") not in (uid, None)
    assert cluster.names() == []


def test_a_dry_run_counts_on_what_another_unit_would_make(cluster, repo):
    waiting = resource_set(
        "set", config_map("last"), dependsOn=[need("ConfigMap", "gate", namespace=cluster.name)]
    )
    repo.write(folders(root=waiting + kustomization("app"), app=config_map("gate")))
    assert actions(sync_tree(cluster, repo, "--dry-run"))["last"] == "created"


@pytest.fixture
def served_providers(cluster):
    kind = "ResourceSetInputProvider"
    definition = crd(OPERATOR).replace("Widget", kind).replace("widgets", f"{kind.lower()}s")
    cluster.kubectl("apply", "-f", "-", stdin=definition)
    cluster.await_crd(f"{kind.lower()}s.{OPERATOR}")
    yield
    cluster.kubectl("delete", "-f", "-", stdin=definition)  # other tests share this API server


@pytest.mark.usefixtures("served_providers")
def test_the_agent_follows_the_clusters_providers_and_what_is_copied(cluster, repo):
    cluster.kubectl(
        "apply", "-f", "-", stdin=static_provider("p", app="web") + config_map("original", a="one")
    )
    copy = config_map("<< inputs.app >>", marked(copyFrom=f"{cluster.name}/original"))
    tip = repo.write(folders(root=resource_set("set", copy, inputsFrom=[{"selector": {}}]))).commit()
    with running_agent(cluster, repo, "--path=root", "--sync-interval=5s") as agent:
        agent.synced(tip)
        assert cluster.get("configmaps", "web")["data"] == {"a": "one"}
        cluster.patch("configmaps", "original", {"data": {"a": "two"}})
        cluster.kubectl("apply", "-f", "-", stdin=static_provider("q", app="api"))
        agent.until(
            lambda: "api" in cluster.names() and cluster.get("configmaps", "web")["data"] == {"a": "two"}
        )


def test_a_set_is_paused_until_its_provider_has_exported(cluster, repo):
    root = resource_set("set", config_map("map"), inputsFrom=[{"name": "p"}]) + config_map("root")
    result = sync_tree(
        cluster, repo.write(folders(root=root + static_provider("p", marked(reconcile="disabled"))))
    )
    assert (states(result)["set"], cluster.names()) == ("paused", ["root"])
