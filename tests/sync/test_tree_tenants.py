"""A unit with serviceAccountName, and all below it, has that account's rights and no more."""

from tests.support.cluster import actions
from tests.support.helm import chart_files, release
from tests.support.kustomize import under
from tests.support.manifests import config_map, manifest, secret
from tests.support.trees import folders, kustomization, states, sync_tree

RBAC = "rbac.authorization.k8s.io"


def account(cluster, name, *resources):
    rules = [{"apiGroups": [""], "resources": list(resources), "verbs": ["*"]}]
    return manifest(f"{RBAC}/v1", "Role", name, rules=rules) + manifest(
        f"{RBAC}/v1",
        "RoleBinding",
        name,
        roleRef={"apiGroup": RBAC, "kind": "Role", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": name, "namespace": cluster.name}],
    )


def test_a_tenant_and_its_children_apply_and_prune_as_its_account(cluster, relay, repo):
    base = config_map("root")
    root = base + account(cluster, "team", "configmaps") + kustomization("team", serviceAccountName="team")
    repo.write(folders(root=root, team=config_map("one") + kustomization("child"), child=config_map("two")))
    sync_tree(cluster, repo, "--dry-run")
    sync_tree(cluster, repo)
    sync_tree(cluster, repo.write(folders(root=base)), "--prune")
    assert cluster.names() == ["root"]
    assert {
        (each.method, name, each.headers.get("Impersonate-User"))
        for each in relay.writes()
        for name in ("one", "two")
        if f"/configmaps/{name}" in each.path
    } == {
        (method, name, f"system:serviceaccount:{cluster.name}:team")
        for method in ("PATCH", "DELETE")
        for name in ("one", "two")
    }


def test_a_tenant_gains_no_rights_through_what_it_declares(cluster, repo):
    cluster.kubectl(
        "create", "-f", "-", stdin=account(cluster, "team", "configmaps") + account(cluster, "boss", "*")
    )
    made, labelled, outside = f"{cluster.name}-made", f"{cluster.name}-labelled", {"namespace": "default"}
    as_flux = {"labels": {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "x"}}
    root = kustomization("team", serviceAccountName="team") + kustomization("admin", prune=False)
    repo.write(folders(root=root, team=config_map("own"), admin=config_map("kept") + config_map("left")))
    sync_tree(cluster, repo.write(under("chart", chart_files())))
    repo.write(
        folders(
            admin=config_map("kept"),
            team=config_map("own")
            + kustomization("inside")
            + kustomization("outside", outside)
            + kustomization("promoted", serviceAccountName="boss")
            + release("app", outside, targetNamespace=made, install={"createNamespace": True}),
            inside=secret("a")
            + manifest("v1", "Namespace", labelled, as_flux)
            + config_map("x", {"namespace": labelled}),
            outside=secret("b") + config_map("left"),
            promoted=secret("c"),
        )
    )
    result = sync_tree(cluster, repo, status=1)
    failed = {name for name, state in states(result).items() if state == "failed"}
    assert failed == {"inside", "outside", "promoted", "app"}
    assert "may not create a Kustomization in default" in result.err
    assert "nor act as boss" in result.err
    assert cluster.names("secrets") == []
    assert [cluster.get("namespaces", name) for name in (made, labelled)] == [None, None]

    cluster.kubectl("delete", "rolebinding", "team")
    result = sync_tree(cluster, repo.write(folders(team=config_map("own"))), "--prune", status=1)
    assert actions(result)["left"] == "failed"
    assert "left" in cluster.names()


def test_a_tenant_cannot_give_values_to_a_release_that_is_not_its_own(cluster, repo):
    optional = [{"kind": "ConfigMap", "name": "values", "optional": True}]
    tenant = kustomization("team", {"namespace": "default"}, serviceAccountName="nobody")
    values = config_map("values", {"namespace": cluster.name}, **{"values.yaml": "colour: black"})
    repo.write(
        under("chart", chart_files()) | folders(root=tenant + release(valuesFrom=optional), team=values)
    )
    assert states(sync_tree(cluster, repo, status=1))["team"] == "failed"
    assert cluster.get("configmaps", "app")["data"]["colour"] == "red"
