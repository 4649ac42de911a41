"""AppProjects against a cluster, in which Argo CD's namespace is the test's own."""

import pytest

from tests.support.agent import running_agent
from tests.support.argo import HERE, URL, app_project, application
from tests.support.cluster import actions, eventually
from tests.support.manifests import config_map, crd, manifest, secret, widget
from tests.support.trees import folders, kustomization, states, sync_tree

RBAC = "rbac.authorization.k8s.io"
CASCADES = {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}
NO_SECRETS = {"namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]}
AUTOMATED = {"automated": {"prune": True, "selfHeal": True}}


@pytest.fixture(autouse=True)
def remote(repo):
    repo.git("init", "--quiet", "--initial-branch=main")
    repo.git("remote", "add", "origin", URL)


@pytest.fixture
def project_crd(cluster):
    definition = crd("argoproj.io").replace("Widget", "AppProject").replace("widgets", "appprojects")
    definition = definition.replace("name: v1\n", "name: v1alpha1\n")
    cluster.kubectl("apply", "-f", "-", stdin=definition)
    cluster.await_crd("appprojects.argoproj.io")
    yield
    cluster.kubectl("delete", "-f", "-", stdin=definition)


def app(cluster, name="app", project="team", url=URL, namespace=None, options=()):
    return application(
        name,
        {"path": name, "repoURL": url},
        {"namespace": cluster.name, **CASCADES},
        project=project,
        destination={**HERE, "namespace": namespace or cluster.name},
        syncPolicy={**AUTOMATED, "syncOptions": list(options)},
    )


def project(cluster, **spec):
    destinations = [{"server": "*", "namespace": f"{cluster.name}*"}]
    return app_project("team", {"namespace": cluster.name}, destinations=destinations, **spec)


def account(cluster, name, *resources):
    rules = [{"apiGroups": [""], "resources": list(resources), "verbs": ["*"]}]
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": cluster.name}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": name}
    return manifest(f"{RBAC}/v1", "Role", name, rules=rules) + manifest(
        f"{RBAC}/v1", "RoleBinding", name, roleRef=role, subjects=subjects
    )


def test_a_violation_writes_and_prunes_nothing_and_a_dry_run_shows_it(cluster, repo):
    root = project(cluster, **NO_SECRETS) + app(cluster)
    sync_tree(cluster, repo.write(folders(root=root, app=config_map("old"))))
    repo.write(folders(app=config_map("new") + secret("forbidden", a="b")))
    for options in (("--dry-run",), ("--prune",)):
        (error,) = sync_tree(cluster, repo, *options, status=1).json["errors"]
        assert f"the project team does not permit Secret/{cluster.name}/forbidden" in error["message"]
    assert (cluster.names(), cluster.names("secrets")) == (["old"], [])


@pytest.mark.parametrize("leaves", [False, True])
def test_what_the_project_no_longer_permits_is_not_pruned(cluster, repo, leaves):
    objects = config_map("stays") + config_map("goes") + secret("spared", a="b")
    sync_tree(cluster, repo.write(folders(root=project(cluster) + app(cluster), app=objects)))
    root = project(cluster, **NO_SECRETS) + config_map("root") + ("" if leaves else app(cluster))
    result = sync_tree(cluster, repo.write(folders(root=root, app=config_map("stays"))), "--prune")
    assert (actions(result)["goes"], cluster.names("secrets")) == ("pruned", ["spared"])


def test_an_application_has_the_rights_of_its_destinations_account(cluster, repo):
    cluster.kubectl("create", "-f", "-", stdin=account(cluster, "deployer", "configmaps"))
    accounts = [{"server": "*", "namespace": "*", "defaultServiceAccount": "deployer"}]
    root = project(cluster, destinationServiceAccounts=accounts) + app(cluster) + app(cluster, "greedy")
    repo.write(folders(root=root, app=config_map("a"), greedy=secret("b", a="b")))
    result = sync_tree(cluster, repo, status=1)
    assert (states(result)["greedy"], cluster.names(), cluster.names("secrets")) == ("failed", ["a"], [])
    assert f"system:serviceaccount:{cluster.name}:deployer" in str(result.json["errors"])


def test_create_namespace_needs_leave_only_for_a_missing_one(cluster, repo):
    new, options = f"{cluster.name}-new", ["CreateNamespace=true"]
    apps = app(cluster, options=options) + app(cluster, "other", namespace=new, options=options)
    repo.write(folders(root=project(cluster) + apps, app=config_map("a"), other=config_map("b")))
    assert states(sync_tree(cluster, repo, status=1))["other"] == "failed"
    assert (cluster.names(), cluster.get("namespaces", new)) == (["a"], None)
    allowed = project(cluster, clusterResourceWhitelist=[{"group": "", "kind": "Namespace"}])
    sync_tree(cluster, repo.write(folders(root=allowed + apps)))
    assert cluster.get("configmaps", "b", new)


def test_the_cluster_says_whether_a_kind_has_a_namespace(cluster, repo):
    group = f"{cluster.name}.example.com"
    cluster.kubectl("create", "-f", "-", stdin=crd(group, "Cluster"))
    cluster.await_crd(f"widgets.{group}")
    repo.write(folders(root=project(cluster) + app(cluster), app=widget(group)))
    assert "clusterResourceWhitelist" in str(sync_tree(cluster, repo, status=1).json["errors"])


def test_a_team_cannot_widen_its_project(cluster, repo):
    root = app(cluster) + app(cluster, "greedy") + app(cluster, "projects", "default")
    narrow = project(cluster, namespaceResourceWhitelist=[{"group": "", "kind": "ConfigMap"}])
    repo.write(folders(root=root, projects=narrow, greedy=project(cluster), app=secret("forbidden", a="b")))
    errors = sync_tree(cluster, repo, status=1).json["errors"]
    assert ["namespaceResourceWhitelist" in each["message"] for each in errors] == [True, True]
    assert cluster.names("secrets") == []


def test_a_project_holds_its_applications_until_its_tenant_may_declare_it(cluster, repo):
    root = app(cluster) + kustomization("tenant", serviceAccountName="team")
    repo.write(folders(root=root, tenant=project(cluster), app=config_map("a")))
    assert "its ServiceAccount may not create it" in str(sync_tree(cluster, repo, status=1).json["errors"])
    rights = account(cluster, "team", "appprojects").replace("- ''", "- argoproj.io")
    cluster.kubectl("create", "-f", "-", stdin=rights)
    sync_tree(cluster, repo)
    assert cluster.names() == ["a"]


def test_a_flux_tenant_cannot_replace_a_project_of_the_cluster(cluster, repo, project_crd):
    cluster.kubectl("create", "-f", "-", stdin=account(cluster, "team", "*") + project(cluster, **NO_SECRETS))
    root = app(cluster) + kustomization("tenant", serviceAccountName="team")
    repo.write(folders(root=root, tenant=project(cluster), app=secret("forbidden", a="b")))
    assert states(sync_tree(cluster, repo, status=1))["app"] == "failed"
    assert cluster.names("secrets") == []


def test_a_running_agent_follows_a_project_in_the_cluster(cluster, repo, project_crd):
    cluster.kubectl("apply", "-f", "-", stdin=project(cluster, **NO_SECRETS))
    root = app(cluster, url=repo.url) + config_map("root")
    repo.write(folders(root=root, app=secret("wanted", a="b"))).commit()
    with running_agent(cluster, repo, "--path", "root") as agent:
        agent.until(lambda: "namespaceResourceBlacklist" in "".join(agent.output))
        assert cluster.names("secrets") == []
        cluster.kubectl("apply", "-f", "-", stdin=project(cluster))
        eventually(lambda: cluster.names("secrets") == ["wanted"])
