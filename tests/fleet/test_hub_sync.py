"""`keyhaul sync` on a hub whose tree names other clusters."""

import pytest

from tests.support.argo import URL, app_project, argo_settings
from tests.support.cluster import codes
from tests.support.fleet import argo_unit, as_yaml, flux_unit, kube_config, states
from tests.support.forker import forked
from tests.support.helm import NO_WAIT, chart_files, installed, release, released
from tests.support.manifests import annotated, config_map, manifest, secret, workload
from tests.support.sops import CANARY

BROKEN = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: Not_A_Name}\n"


@pytest.fixture
def tree(repo):
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)
    return repo


def sync(cluster, repo, *options, **how):
    return cluster.sync(repo, "--path", "root", *options, **how)


def messages(result):
    return "\n".join(each["message"] for each in result.json["errors"])


def test_units_reach_the_cluster_of_an_encrypted_kubeconfig(cluster, spoke, tree, age_key):
    values = {"valuesFrom": [{"kind": "Secret", "name": "values"}], "install": NO_WAIT}
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    tree.write({f"chart/{name}": text for name, text in chart_files().items()}).write(
        {
            "root/login.yaml": age_key.encrypt(as_yaml(spoke.flux_secret())),
            "root/values.yaml": age_key.encrypt(secret("values", **{"values.yaml": f"password: {CANARY}"})),
            "root/units.yaml": config_map("settings", colour="teal")
            + flux_unit(cluster, "apps", "spoke", postBuild=variables)
            + release(**kube_config(), **values),
            "apps/all.yaml": config_map("web", colour="${colour}"),
        }
    )
    name, keys = f"{cluster.name}/spoke", ("--keys", age_key.file)

    foreseen = cluster.diff(tree, "--path", "root", *keys, status=1).json["objects"]
    assert {each["name"] for each in foreseen if each.get("clusters") == [name]} == {"web", "app"}
    assert spoke.names() == []

    result = sync(cluster, tree, *keys)
    assert states(result.json) == {"apps": ("synced", name), "app": ("synced", name)}
    assert {(each["name"], each.get("cluster")) for each in result.json["objects"]} == {
        *((each, None) for each in ("spoke", "values", "settings")),
        *((each, name) for each in ("web", "app")),
    }
    assert spoke.get("configmaps", "web")["data"] == {"colour": "teal"}
    assert spoke.secret("app")["password"] == CANARY
    assert (installed(spoke), installed(cluster), cluster.names()) == (["app"], [], ["settings"])
    assert spoke.box.token not in result.out + result.err

    there = spoke.status("-o", "json").json
    assert (there["state"], {each["name"] for each in there["objects"]}) == ("synced", {"web", "app"})
    assert states(cluster.status("-o", "json").json) == states(result.json)
    assert {each["action"] for each in sync(cluster, tree, *keys).json["objects"]} == {"unchanged"}


def test_what_a_visitor_declares_is_followed_on_its_own_cluster(cluster, spokes, tree):
    """Both have the same units, and one of those has the name of one of the hub's."""
    inner = released("db")
    tree.write(
        {
            "root/all.yaml": "".join(as_yaml(each.flux_secret(f"s{at}")) for at, each in enumerate(spokes))
            + flux_unit(cluster, "fleet"),
            "fleet/all.yaml": "".join(flux_unit(cluster, f"on-{at}", f"s{at}", "base") for at in (0, 1)),
            "base/all.yaml": flux_unit(cluster, "fleet", path="leaf") + inner.pop("root/db.yaml"),
            "leaf/all.yaml": config_map("leaf")
            + manifest("notification.toolkit.fluxcd.io/v1beta3", "Alert", "a"),
            **inner,
        }
    )
    report = sync(cluster, tree).json
    found = states(report)
    assert str(report["warnings"]).count("only on the notifications and webhooks that the hub declares") == 2
    for at, spoke in enumerate(spokes):
        name = f"{cluster.name}/s{at}"
        assert found[f"fleet@{name}"] == found[f"db@{name}"] == ("synced", name)
        assert (spoke.names(), installed(spoke)) == (["db", "leaf"], ["db"])
    assert cluster.names() == []


def test_a_dependency_holds_across_clusters(cluster, spoke, tree):
    units = [
        flux_unit(cluster, "first", "spoke"),
        flux_unit(cluster, "second", dependsOn=[{"name": "first"}]),
        flux_unit(cluster, "third", "spoke", dependsOn=[{"name": "second"}]),
    ]
    tree.write({f"{name}/all.yaml": config_map(name) for name in ("second", "third")})
    tree.write({"root/all.yaml": as_yaml(spoke.flux_secret()) + "".join(units), "first/all.yaml": BROKEN})

    failed = sync(cluster, tree, status=1)
    assert [state for state, _ in states(failed.json).values()] == ["failed", "blocked", "blocked"]
    assert [each["cluster"] for each in failed.json["errors"] if each["code"] == "rejected"] == [
        f"{cluster.name}/spoke"
    ]
    assert cluster.names() == spoke.names() == []

    sync(cluster, tree.write({"first/all.yaml": config_map("first")}))
    assert (cluster.names(), spoke.names()) == (["second"], ["first", "third"])


def test_a_cluster_that_is_down_or_has_no_credentials_stops_only_its_own_units(cluster, spoke, tree):
    down = spoke.flux_secret("down")
    down["stringData"]["value"] = down["stringData"]["value"].replace(spoke.server, "https://127.0.0.9:1")
    names = ("spoke", "down", "unknown")
    units = "".join(flux_unit(cluster, name, name, "apps") for name in names) + flux_unit(cluster, "apps")
    tree.write({"root/all.yaml": as_yaml(spoke.flux_secret()) + as_yaml(down) + units})
    result = sync(cluster, tree.write({"apps/all.yaml": config_map("web")}), status=1)

    assert states(result.json) == {
        "spoke": ("synced", f"{cluster.name}/spoke"),
        "down": ("failed", f"{cluster.name}/down"),
        "unknown": ("paused", f"{cluster.name}/unknown"),
        "apps": ("synced", None),
    }
    assert [(each["code"], each["cluster"]) for each in result.json["errors"]] == [
        ("unavailable", f"{cluster.name}/down")
    ]
    assert result.json["errors"][0]["details"] == ["Connection refused"]
    assert "127.0.0.9" not in result.out + result.err
    assert cluster.names() == spoke.names() == ["web"]


def test_pruning_on_a_spoke_needs_the_same_proof(cluster, spoke, tree):
    def declare(*units):
        tree.write({"fleet/all.yaml": config_map("kept") + "".join(units)})
        return tree

    web, db, mail = (flux_unit(cluster, name, "spoke") for name in ("web", "db", "mail"))
    tree.write({f"{name}/all.yaml": config_map(name) for name in ("web", "db", "mail")})
    tree.write({"root/all.yaml": as_yaml(spoke.flux_secret()) + flux_unit(cluster, "fleet")})
    sync(cluster, declare(web, db, mail), "--prune")

    sync(cluster, declare("kind: ["), "--prune", status=1)
    assert spoke.names() == ["db", "mail", "web"]

    sync(cluster, declare(web, db), "--prune")
    assert spoke.names() == ["db", "web"]

    moved = sync(cluster, declare(web, flux_unit(cluster, "db")), "--prune", status=1)
    assert "is now for the hub" in str(moved.json["errors"])
    assert (spoke.names(), cluster.names()) == (["db", "web"], ["db", "kept"])

    assert set(codes(sync(cluster, declare(), "--prune", status=1))) == {"prune-held"}
    assert spoke.names() == ["db", "web"]

    sync(cluster, tree, "--prune", "--allow-mass-prune")
    assert spoke.names() == []


def test_a_unit_that_leaves_the_hub_for_a_spoke_leaves_its_objects_there(cluster, spoke, tree):
    login = as_yaml(spoke.flux_secret())
    tree.write({"root/all.yaml": login + flux_unit(cluster, "web"), "web/all.yaml": config_map("web")})
    sync(cluster, tree.write(released("db")), "--prune")
    tree.write(
        {"root/all.yaml": login + flux_unit(cluster, "web", "spoke"), **released("db", **kube_config())}
    )

    assert set(codes(sync(cluster, tree, "--prune", status=1))) == {"prune-held"}
    assert cluster.names() == spoke.names() == ["db", "web"]


def test_a_cluster_that_leaves_git_keeps_all_that_it_has(cluster, spoke, tree):
    web, db = (flux_unit(cluster, name, "spoke") for name in ("web", "db"))
    tree.write({f"{name}/all.yaml": config_map(name) for name in ("web", "db")})
    sync(cluster, tree.write({"root/all.yaml": as_yaml(spoke.flux_secret()) + web + db}), "--prune")

    leaving = sync(cluster, tree.write({"root/all.yaml": config_map("kept") + web}), "--prune", status=1)
    assert "by which this cluster is reached, has left" in messages(leaving)
    assert cluster.names("secrets") == []
    left = sync(cluster, tree.write({"root/all.yaml": config_map("kept")}), "--prune")

    assert "has left the repository" in str(left.json["warnings"])
    assert spoke.names() == ["db", "web"]
    assert sync(cluster, tree, "--prune").json["warnings"] == []


@pytest.mark.parametrize("is_hub_first", [True, False])
def test_a_hub_and_a_clusters_own_sync_never_share_a_name(cluster, spoke, tree, is_hub_first):
    tree.write({"root/all.yaml": as_yaml(spoke.flux_secret()) + flux_unit(cluster, "web", "spoke")})
    tree.write({"web/all.yaml": config_map("web"), "own/all.yaml": config_map("own")})
    syncs = [(cluster, "root"), (spoke, "own")]
    (first, path), (second, other_path) = syncs if is_hub_first else reversed(syncs)
    first.sync(tree, "--path", path)

    refused = second.sync(tree, "--path", other_path, "--adopt", "--prune", status=1)
    assert "has another owner" in messages(refused)
    assert spoke.names() == ["web" if is_hub_first else "own"]
    first.sync(tree, "--path", path)


def test_two_logins_to_one_server_and_a_kubeconfig_for_the_hub_itself(cluster, spoke, tree):
    def worded_otherwise(body):
        body["stringData"]["value"] = body["stringData"]["value"].replace(
            '"server"', '"tls-server-name": "127.0.0.1", "server"'
        )
        return as_yaml(body)

    itself = type(spoke).flux_secret(cluster, "itself")
    logins = as_yaml(spoke.flux_secret("a")) + as_yaml(spoke.flux_secret("copy")) + as_yaml(itself)
    names = ("a", "copy", "b", "itself")
    tree.write({f"{name}/all.yaml": config_map(name) for name in names})
    units = "".join(flux_unit(cluster, name, name) for name in names)
    tree.write({"root/all.yaml": logins + worded_otherwise(spoke.flux_secret("b")) + units})

    first = sync(cluster, tree).json
    assert (spoke.names(), cluster.names()) == (["a", "b", "copy"], ["itself"])
    assert len({each["sync"] for each in first["otherClusters"]}) == 3
    assert sync(cluster, tree).json["otherClusters"] == first["otherClusters"]


def test_applications_reach_clusters_by_name_and_by_server(cluster, spokes, tree):
    secrets = [each.argo_secret(f"s{at}", cluster.name, {"tier": "web"}) for at, each in enumerate(spokes)]
    cluster.request("POST", cluster.path("secrets"), secrets[1])  # as Cluster API's add-ons make them
    tree.write({f"{name}/all.yaml": config_map(name) for name in ("named", "addressed")})
    units = argo_unit(cluster, "named", "s1") + argo_unit(cluster, "addressed", spokes[0].server + "/")
    result = sync(cluster, tree.write({"root/all.yaml": as_yaml(secrets[0]) + units}))

    assert states(result.json) == {"named": ("synced", "s1"), "addressed": ("synced", "s0")}
    assert [each.names() for each in spokes] == [["addressed"], ["named"]]


def test_a_project_and_a_cluster_secret_bind_an_application_on_a_spoke(cluster, spoke, tree):
    def permitting(name):
        return app_project(
            "team", {"namespace": cluster.name}, destinations=[{"name": name, "namespace": "*"}]
        )

    def refusal(project, **entries):
        login = as_yaml(spoke.argo_secret(namespace=cluster.name, **entries))
        tree.write({"root/all.yaml": login + project + argo_unit(cluster, "web", "spoke", project="team")})
        return messages(sync(cluster, tree, status=1))

    tree.write({"web/all.yaml": config_map("web")})
    assert "destinations does not list" in refusal(permitting("in-cluster"))
    assert "namespaces does not list" in refusal(permitting("spoke"), namespaces="other")
    tree.write({"web/role.yaml": manifest("rbac.authorization.k8s.io/v1", "ClusterRole", cluster.name)})
    assert "clusterResourceWhitelist" in refusal(permitting("spoke"))
    tree.write({"web/role.yaml": flux_unit(cluster, "escape", path="web")})
    assert "nothing confines that" in refusal(
        app_project(
            "team",
            {"namespace": cluster.name},
            destinations=[{"name": "spoke", "namespace": "*"}],
            namespaceResourceBlacklist=[{"group": "argoproj.io", "kind": "*"}],
        )
    )
    assert spoke.names() == []


def test_the_hubs_source_can_be_synced_by_hand_on_a_spoke(cluster, spoke, tree):
    cluster.request("POST", cluster.path("secrets"), spoke.flux_secret())
    cluster.request(
        "POST", cluster.path("configmaps"), {"metadata": {"name": "live"}, "data": {"colour": "teal"}}
    )
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "live", "optional": True}]}
    units = flux_unit(cluster, "web", "spoke", dependsOn=[{"name": "own"}]) + flux_unit(cluster, "own")
    units += flux_unit(cluster, "frozen", "spoke") + flux_unit(cluster, "db", "spoke", postBuild=variables)
    tree.write({f"{name}/all.yaml": config_map(name, colour="red") for name in ("web", "own", "frozen")})
    tree.write({"web/old.yaml": config_map("old"), "db/all.yaml": config_map("db", colour="${colour:=none}")})
    sync(cluster, tree.write({"root/all.yaml": units}))
    forked("suspend", "frozen", "--kubeconfig", cluster.kubeconfig, "--name", cluster.name)
    sync(cluster, tree)

    tree.write({f"{name}/all.yaml": config_map(name, colour="blue") for name in ("web", "own", "frozen")})
    tree.remove("web/old.yaml")
    result = sync(spoke, tree, "--prune", status=1)

    assert messages(result) == f"only the hub knows ConfigMap/{cluster.name}/live"
    colours = {name: spoke.get("configmaps", name).get("data", {}).get("colour") for name in spoke.names()}
    assert colours == {"web": "blue", "frozen": "red", "db": "teal", "old": None}
    (old,) = (each for each in result.json["objects"] if each["name"] == "old")
    assert (old["action"], old["reason"]) == ("stale", "only the hub's sync prunes this cluster")
    sync(cluster, tree, "--prune")
    assert spoke.names() == ["db", "frozen", "web"]


def test_a_wave_waits_for_the_workloads_of_an_application_on_a_spoke(cluster, spoke, tree):
    check = "return {status = obj.status.health.status}"
    settings = argo_settings(
        {"resource.customizations.health.argoproj.io_Application": check}, namespace=cluster.name
    )
    later = config_map("later", annotated("argocd.argoproj.io/sync-wave", "1"))
    login = as_yaml(spoke.argo_secret(namespace=cluster.name))
    tree.write({"apps/all.yaml": argo_unit(cluster, "web", "spoke") + later, "web/all.yaml": workload("web")})
    tree.write({"root/all.yaml": login + settings + argo_unit(cluster, "apps")})

    assert codes(sync(cluster, tree, "--timeout", "2s", status=1)) == ["wave"]
    assert "later" not in cluster.names()

    ready = dict.fromkeys(
        ("observedGeneration", "replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1
    )
    ready["observedGeneration"] = spoke.get("deployments", "web")["metadata"]["generation"]
    spoke.patch("deployments", "web/status", {"status": ready})
    sync(cluster, tree)
    assert "later" in cluster.names()
