"""Applications come and go with clusters and pull requests, and nothing else takes them away."""

import json

import pytest
import yaml

from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.application_set import ApplicationSet
from keyhaul.model import ObjectId
from tests.support.agent import brisk_agent
from tests.support.argo import (
    application_set,
    application_spec,
    argo_secret,
    argo_settings,
    follow_root,
    unit_of,
)
from tests.support.gitea import USER, running_gitea
from tests.support.manifests import config_map, manifest, secret


@pytest.fixture
def with_set(repo, cluster):
    """Each Application has one ConfigMap with its own name. The test's namespace is Argo CD's."""
    repo.write({"app/kustomization.yaml": "resources: [a.yaml]\n", "app/a.yaml": config_map("app")})

    def write(generator, name, more=""):
        spec = application_spec(
            {"repoURL": repo.url, "kustomize": {"nameSuffix": f"-{name}"}},
            destination={"name": "in-cluster", "namespace": cluster.name},
            syncPolicy={"automated": {"prune": True}},
        )
        spec = {"generators": [generator], "template": {"metadata": {"name": name}, "spec": spec}}
        declared = manifest(
            "argoproj.io/v1alpha1", "ApplicationSet", "set", {"namespace": cluster.name}, spec=spec
        )
        return repo.write(
            {"root/all.yaml": argo_settings({}, namespace=cluster.name) + declared + more}
        ).commit()

    return write


def deployed(cluster):
    return [each.removeprefix("app-") for each in cluster.names() if each.startswith("app-")]


def test_the_agent_follows_the_cluster_secrets_that_only_the_cluster_has(repo, cluster, with_set):
    def register(name):
        written = argo_secret(name, "cluster", cluster.name, name=name, server="https://127.0.0.1:1")
        cluster.kubectl("create", "-f", "-", stdin=written)

    selector = {"matchLabels": {"argocd.argoproj.io/secret-type": "cluster"}}
    revision = with_set({"clusters": {"selector": selector}}, "{{name}}")
    register("one")
    with brisk_agent(cluster, repo, "--prune", "--path", "root") as agent:
        agent.synced(revision)
        assert deployed(cluster) == ["one"]
        register("two")
        agent.until(lambda: deployed(cluster) == ["one", "two"])
        cluster.kubectl("delete", "secret", "one")
        agent.until(lambda: deployed(cluster) == ["two"])


def test_a_sync_that_cannot_know_the_clusters_removes_nothing(repo, cluster, with_set):
    labels = {"argocd.argoproj.io/secret-type": "cluster"}
    sealed = manifest(
        "bitnami.com/v1alpha1", "SealedSecret", "one", spec={"template": {"metadata": {"labels": labels}}}
    )
    secrets = [
        argo_secret(name, "cluster", cluster.name, name=name, server="https://127.0.0.1:1")
        for name in ("one", "two")
    ]
    cluster.kubectl("create", "-f", "-", stdin="".join(secrets))
    generator, options = {"clusters": {"selector": {"matchLabels": labels}}}, ("--prune", "--path", "root")
    with_set(generator, "{{name}}")
    cluster.sync(repo.url, *options)

    cluster.kubectl("create", "serviceaccount", "blind")
    rights = ["--verb=get,create,patch,update,delete", "--resource=secrets,configmaps,namespaces,leases"]
    cluster.kubectl("create", "clusterrole", cluster.name, *rights)
    account = f"--serviceaccount={cluster.name}:blind"
    cluster.kubectl("create", "clusterrolebinding", cluster.name, f"--clusterrole={cluster.name}", account)
    admin, token = cluster.kubeconfig, cluster.kubectl("create", "token", "blind").strip()
    config = yaml.safe_load(admin.read_text())
    config["users"][0]["user"] = {"token": token}
    cluster.kubeconfig = repo.path.parent / "blind.json"
    cluster.kubeconfig.write_text(json.dumps(config))
    refused = cluster.sync(repo.url, *options, status=1)
    assert ("keyhaul may not list secrets" in refused.out, deployed(cluster)) == (True, ["one", "two"])

    cluster.kubeconfig = admin
    cluster.kubectl("delete", "secret", "one")
    with_set(generator, "{{name}}", sealed)
    waiting = cluster.sync(repo.url, *options, status=1)  # no controller has brought that kind
    assert ("has not been made yet" in waiting.out, deployed(cluster)) == (True, ["one", "two"])
    with_set(generator, "{{name}}")
    cluster.sync(repo.url, *options)
    assert deployed(cluster) == ["two"]


def test_a_pull_request_has_its_application_for_as_long_as_it_is_open(programs, repo, cluster, with_set):
    def is_told_of_outage(agent):
        return "unavailable" in json.dumps(agent.status())

    with running_gitea(programs, page_size=1) as gitea:
        app = gitea.repository()
        where = {
            "api": gitea.url,
            "owner": USER,
            "repo": app.name,
            "tokenRef": {"secretName": "t", "key": "t"},
        }
        generator = {"pullRequest": {"gitea": where, "requeueAfterSeconds": 1}}
        revision = with_set(generator, "{{branch_slug}}", secret("t", t=gitea.token))
        with brisk_agent(cluster, repo, "--prune", "--path", "root") as agent:
            agent.synced(revision)
            app.open_pull_request("fix/One")
            app.open_pull_request("two")
            agent.until(lambda: deployed(cluster) == ["fix-one", "two"])
            uid = cluster.uid("configmaps", "app-fix-one")
            gitea.stop()
            agent.until(lambda: is_told_of_outage(agent))
        with brisk_agent(cluster, repo, "--prune", "--path", "root") as agent:
            agent.until(lambda: is_told_of_outage(agent))
            gitea.start()
            agent.synced(revision)
            app.close_pull_request(2)
            agent.until(lambda: deployed(cluster) == ["fix-one"])
            assert cluster.uid("configmaps", "app-fix-one") == uid
            app.close_pull_request(1)
            agent.until(lambda: deployed(cluster) == [])
        assert gitea.token not in "".join(agent.output)


def test_the_edits_that_a_set_spares_come_from_the_object_that_argo_cd_has_left(repo):
    def source(tag, replicas):
        parameters = [{"name": "tag", "value": tag}, {"name": "replicas", "value": replicas}]
        return {"helm": {"parameters": parameters}}

    spared = {
        "ignoreApplicationDifferences": [
            {"jqPathExpressions": ['.spec.source.helm.parameters[] | select(.name == "tag")']},
            {"name": "one", "jsonPointers": ["/spec/source/targetRevision"]},
        ],
        "preservedFields": {"labels": ["step", "absent"]},
    }
    generators = [{"list": {"elements": [{"name": each} for each in ("one", "two", "new")]}}]
    root = application_set(generators, "{{name}}", source("1", "3"), {"labels": {"absent": "a"}}, **spared)
    left = {
        "metadata": {"labels": {"step": "2", "other": "b"}},
        "spec": application_spec(source("2", "9") | {"targetRevision": "pinned"}),
    }
    rendered = follow_root(repo.write({"app/README": ""}), root)
    declared = unit_of(rendered, "set", "ApplicationSet")
    again = ApplicationSet(declared.declared_by, declared.id)
    in_cluster = {ObjectId("argoproj.io", "Application", "argocd", each): left for each in ("one", "two")}
    again.render(rendered.context, Lookup((), "argocd", rendered.redactor, in_cluster.get))
    assert [(each.body["metadata"]["labels"], each.body["spec"]) for each in again.unit.manifests] == [
        ({"absent": "a", "step": "2"}, application_spec(source("2", "3") | {"targetRevision": "pinned"})),
        ({"absent": "a", "step": "2"}, application_spec(source("2", "3"))),
        ({"absent": "a"}, application_spec(source("1", "3"))),
    ]
