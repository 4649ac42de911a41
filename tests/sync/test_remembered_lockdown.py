"""A lockdown that neither the command nor the repository states any longer."""

import pytest
import yaml

from tests.support.agent import running_agent
from tests.support.cluster import codes
from tests.support.helm import released
from tests.support.manifests import config_map, secret
from tests.support.relay import refusal
from tests.support.tenants import DEFAULT_ACCOUNT, allow, controllers
from tests.support.trees import folders, kustomization, sync_tree

FORBIDDEN = config_map("allowed") + secret("forbidden")
DEPLOYMENTS = "/apis/apps/v1/namespaces/flux-system/deployments"
LIFTED = f"this sync is no longer held to {DEFAULT_ACCOUNT}"


@pytest.fixture
def team(cluster, repo):
    allow(cluster, "default", "configmaps")
    return repo.write(folders(root=kustomization("team"), team=config_map("allowed")))


@pytest.fixture
def uninstall_flux(cluster):
    """Until it is called, the cluster has Flux's locked controllers, scaled to 0."""
    if not cluster.request("GET", "/api/v1/namespaces/flux-system"):
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": "flux-system"}})
    for body in yaml.safe_load_all(controllers(DEFAULT_ACCOUNT, "--no-cross-namespace-refs")):
        body["spec"] |= {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}}
        body["spec"]["template"]["metadata"] = {"labels": {"a": "b"}}
        cluster.request("POST", DEPLOYMENTS, body)

    def uninstall():
        cluster.request("DELETE", DEPLOYMENTS)

    yield uninstall
    uninstall()


def assert_confined(cluster, repo, origin):
    repo.write(folders(team=FORBIDDEN))
    for result in (
        sync_tree(cluster, repo, "--dry-run", status=1),
        cluster.diff(repo, "--path", "root", status=2),
        sync_tree(cluster, repo, status=1),
    ):
        (error,) = result.json["errors"]
        assert origin in error["details"][-1]
        assert "--lift-lockdown" in error["details"][-1]
        assert f"the ServiceAccount {cluster.name}/default" in error["hint"]
    assert cluster.names("secrets") == []


def assert_lifts(cluster, repo):
    sync_tree(cluster, repo, "--lift-lockdown", "--dry-run")
    cluster.diff(repo, "--path", "root", "--lift-lockdown", status=1)
    sync_tree(cluster, repo, status=1)
    assert LIFTED in sync_tree(cluster, repo, "--lift-lockdown").err
    assert sync_tree(cluster, repo.write(folders(team=FORBIDDEN + secret("later")))).json["warnings"] == []
    assert cluster.names("secrets") == ["forbidden", "later"]


def test_a_sync_by_hand_is_held_to_the_agents_options(cluster, team):
    revision = team.commit()
    with running_agent(cluster, team, "--path", "root", DEFAULT_ACCOUNT) as agent:
        agent.synced(revision)
    assert_confined(cluster, team, f"{DEFAULT_ACCOUNT} is stored with this sync")
    assert_lifts(cluster, team)


def test_an_agent_without_the_options_lifts_them_and_says_so(cluster, team):
    sync_tree(cluster, team, DEFAULT_ACCOUNT)
    revision = team.write(folders(team=FORBIDDEN)).commit()
    with running_agent(cluster, team, "--path", "root") as agent:
        agent.synced(revision)
        agent.until(lambda: LIFTED in "".join(agent.output))
    sync_tree(cluster, team.write(folders(team=FORBIDDEN + secret("later"))))
    assert cluster.names("secrets") == ["forbidden", "later"]


def test_given_options_add_to_the_stored_ones_which_bind_a_plain_path_too(cluster, repo):
    sync_tree(cluster, repo.write(folders(root=config_map("a"))), "--no-remote-bases")
    sync_tree(cluster, repo, DEFAULT_ACCOUNT)
    repo.write({"root/kustomization.yaml": "resources: [all.yaml, 'https://127.0.0.1:9/a.yaml']\n"})
    result = sync_tree(cluster, repo, status=1)
    assert codes(result) == ["lockdown"]
    assert f"{DEFAULT_ACCOUNT} --no-remote-bases is stored with this sync" in result.err


@pytest.mark.parametrize("by_option", [False, True])
def test_it_stays_when_flux_leaves_the_repository(cluster, team, by_option):
    sync_tree(cluster, team.write({"root/flux.yaml": controllers(DEFAULT_ACCOUNT)}))
    team.remove("root/flux.yaml")
    assert_confined(cluster, team, "the Flux that the repository once declared")
    # Neither a tree without Flux's objects ends it, nor a tenant's own Flux.
    sync_tree(cluster, team.write(folders(root=config_map("root"))))
    team.write(folders(root=kustomization("team"), team=FORBIDDEN + controllers()))
    sync_tree(cluster, team, status=1)
    assert cluster.names("secrets") == []
    team.write(folders(team=FORBIDDEN))
    if by_option:
        assert_lifts(cluster, team)
    else:
        sync_tree(cluster, team.write({"root/flux.yaml": controllers()}))
        assert cluster.names("secrets") == ["forbidden"]


def test_it_stays_in_a_running_agent(cluster, team):
    first = team.write({"root/flux.yaml": controllers(DEFAULT_ACCOUNT)}).commit()
    with running_agent(cluster, team, "--path", "root", "--git-poll-interval=200ms") as agent:
        agent.synced(first)
        team.remove("root/flux.yaml")
        team.write(folders(team=FORBIDDEN)).commit()
        agent.until(lambda: "the repository once declared" in "".join(agent.output))
        assert cluster.names("secrets") == []
        agent.synced(team.write({"root/flux.yaml": controllers()}).commit())
    assert cluster.names("secrets") == ["forbidden"]


def test_the_clusters_own_flux_is_read_and_recorded(cluster, repo, uninstall_flux):
    repo.write(folders(root=kustomization("team"), team=FORBIDDEN))
    assert codes(sync_tree(cluster, repo, status=1)) == ["lockdown"]
    uninstall_flux()
    result = sync_tree(cluster, repo, status=1)
    assert (codes(result), cluster.names()) == (["lockdown"], [])
    assert "from the Deployments of Flux in the cluster" in result.err


def test_the_clusters_flux_binds_releases_until_it_is_lifted(cluster, repo, uninstall_flux):
    result = sync_tree(cluster, repo.write(released("app")), status=1)
    assert (codes(result), cluster.names()) == (["lockdown"], [])
    assert "--lift-lockdown" in result.err
    sync_tree(cluster, repo, "--lift-lockdown")
    sync_tree(cluster, repo)
    assert cluster.names() == ["app"]


def test_the_repositorys_flux_wins_over_the_clusters(cluster, team, uninstall_flux):
    sync_tree(cluster, team.write({"root/flux.yaml": controllers()} | folders(team=FORBIDDEN)))
    assert cluster.names("secrets") == ["forbidden"]


def test_it_goes_on_only_if_it_may_not_read_the_clusters_flux(cluster, relay, team, uninstall_flux):
    def answer(which, *status):
        relay.intercept = lambda request: refusal(*status) if request.path.startswith(which) else None

    answer(f"{DEPLOYMENTS}?", 403, "Forbidden")
    assert codes(sync_tree(cluster, team, "--dry-run", status=1)) == ["lockdown"]
    answer(DEPLOYMENTS, 400, "BadRequest")
    sync_tree(cluster, team, status=1)
    assert cluster.names() == []
    answer(DEPLOYMENTS, 403, "Forbidden")
    sync_tree(cluster, team)
    assert cluster.names() == ["allowed"]


def test_a_tree_without_fluxs_objects_asks_only_whether_the_bootstrap_requires_signatures(
    cluster, relay, repo
):
    sync_tree(cluster, repo.write(folders(root=config_map("a"))))
    paths = [each.path.partition("?")[0] for each in relay.requests if each.method == "GET"]
    bootstrap = "/apis/source.toolkit.fluxcd.io/v1/namespaces/flux-system/gitrepositories/flux-system"
    assert [each for each in paths if "flux-system" in each] == [bootstrap]
    assert paths.count(f"/api/v1/namespaces/keyhaul/secrets/keyhaul-{cluster.name}") == 1
