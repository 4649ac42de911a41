"""Flux's lockdown, from the repository or from options, with the API server's own RBAC."""

import pytest
import yaml

from tests.support import flux
from tests.support.agent import running_agent
from tests.support.cluster import codes
from tests.support.helm import chart_of, released
from tests.support.manifests import config_map, secret
from tests.support.tenants import DEFAULT_ACCOUNT, adding, allow, controller, controllers, platforms
from tests.support.tools import call
from tests.support.trees import folders, kustomization, states, sync_tree

TEAM = config_map("allowed") + secret("forbidden")


def users_of(relay, method, ending):
    return {
        each.headers.get("Impersonate-User", "").rpartition(":")[2]
        for each in relay.writes()
        if each.method == method and each.path.partition("?")[0].endswith(ending)
    }


def test_a_patched_bootstrap_confines_tenants_and_keeps_its_own_rights(cluster, repo):
    allow(cluster, "default", "configmaps")
    own = {"op": "add", "path": "/spec/serviceAccountName", "value": "kustomize-controller"}
    patches = [
        adding(DEFAULT_ACCOUNT),
        {"target": {"kind": "Kustomization", "name": "flux-system"}, "patch": yaml.dump([own])},
    ]
    files = {
        "root/flux-system/components.yaml": call("flux", "install", "--export"),
        "root/flux-system/sync.yaml": flux.kustomization("flux-system", "./root"),
        "root/flux-system/kustomization.yaml": yaml.dump(
            {"resources": ["components.yaml", "sync.yaml"], "patches": patches}
        ),
    }
    repo.write(files | folders(root=secret("platform") + kustomization("team"), team=TEAM))
    result = sync_tree(cluster, repo, status=1)
    assert (states(result)["flux-system"], states(result)["team"]) == ("synced", "failed")
    assert f"system:serviceaccount:{cluster.name}:default" in result.err
    assert (cluster.names(), cluster.names("secrets")) == (["allowed"], ["platform"])


@pytest.mark.parametrize("by_option", [False, True])
def test_the_default_account_installs_prunes_and_uninstalls(cluster, relay, repo, by_option):
    allow(cluster, "team", "configmaps", "secrets")
    root = config_map("root") + platforms("infra")
    # The option wins over the repository.
    account, options = ("other", ["--default-service-account=team"]) if by_option else ("team", [])
    repo.write(folders(infra=platforms("deep"), deep=controllers("--default-service-account", account)))
    repo.write(folders(root=root + kustomization("team"), team=config_map("one")) | released("app"))
    sync_tree(cluster, repo, *options)
    repo.remove("root/app.yaml")
    sync_tree(cluster, repo.write(folders(root=root)), "--prune", *options)
    assert cluster.names() == ["root"]
    for name in ("one", "app"):
        assert users_of(relay, "DELETE", f"/configmaps/{name}") == {"team"}
    assert users_of(relay, "PATCH", "/configmaps/one") == {"team"}
    assert users_of(relay, "PATCH", "/configmaps/root") == {""}


def test_a_release_is_refused_a_source_of_another_namespace(cluster, repo):
    repo.write(
        folders(root=controller("--no-cross-namespace-refs", name="helm-controller") + kustomization("team"))
    )
    result = sync_tree(cluster, repo.write(released("app") | folders(team=config_map("one"))), status=1)
    assert (codes(result), cluster.names()) == (["lockdown"], ["one"])


def test_nobody_runs_unconfined_while_the_unit_with_the_lockdown_is_broken(cluster, repo):
    root = platforms("infra") + platforms("other") + kustomization("team")
    repo.write(folders(root=root, infra=platforms("deep") + "a: b\n c: d\n", team=TEAM))
    repo.write(folders(other=config_map("other"), deep=controllers(DEFAULT_ACCOUNT)) | released("app"))
    result = sync_tree(cluster, repo, status=1)
    assert "Kustomization/flux-system/infra may declare Flux's lockdown" in result.err
    assert (cluster.names(), cluster.names("secrets")) == (["other"], [])

    sync_tree(cluster, repo.write(folders(deep=controllers())), status=1)
    assert cluster.names() == ["allowed", "app", "other"]


def test_the_next_sync_remembers_what_it_can_no_longer_read(cluster, repo):
    allow(cluster, "default", "configmaps")
    root = platforms("infra") + kustomization("team")
    repo.write(folders(root=root, infra=controllers(DEFAULT_ACCOUNT), team=config_map("first")))
    sync_tree(cluster, repo)
    sync_tree(cluster, repo.write(folders(infra="a: b\n c: d\n", team=TEAM)), status=1)
    assert (cluster.names(), cluster.names("secrets")) == (["allowed", "first"], [])


def test_a_commit_adds_and_lifts_it_in_a_running_agent(cluster, repo):
    allow(cluster, "default", "configmaps")
    root = platforms("infra") + kustomization("team")
    first = repo.write(
        folders(root=root, infra=controllers(), team=secret("before")) | chart_of("app")
    ).commit()
    with running_agent(cluster, repo, "--path", "root", "--git-poll-interval=200ms") as agent:
        agent.synced(first)
        repo.write(folders(infra=controllers(DEFAULT_ACCOUNT), team=TEAM)).commit()
        agent.until(lambda: "allowed" in cluster.names() and agent.status()["state"] == "failed")
        repo.write(folders(infra="a: b\n c: d\n", team=TEAM + config_map("later"))).commit()
        agent.until(lambda: "later" in cluster.names())
        assert cluster.names("secrets") == ["before"]
        agent.synced(repo.write(folders(infra=controllers())).commit())
    assert cluster.names("secrets") == ["before", "forbidden"]
