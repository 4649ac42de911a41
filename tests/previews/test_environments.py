"""Environments come and go with a provider's inputs, and nothing else takes them away."""

import base64
import gzip
import json

import pytest

from tests.previews.providers import OPERATOR, TOKEN, exported, provider, pull_request
from tests.support.agent import brisk_agent
from tests.support.cluster import codes
from tests.support.gitea import PAGE_SIZE, running_gitea
from tests.support.manifests import manifest
from tests.support.stand_in import Answer

PULLS = "/api/v3/repos/shop/app/pulls"
NEVER = [{"cron": "0 0 30 2 *", "window": "1h"}]
ALWAYS = [{"cron": "* * * * *", "window": "1h"}]
TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata:
  name: pr-<< inputs.id >>
  namespace: << inputs.provider.namespace >>
data:
  sha: << get inputs "sha" | quote >>
  title: << get inputs "title" | quote >>
  tier: << get inputs "tier" | quote >>
"""


def resource_set(template):
    providers = [{"kind": "ResourceSetInputProvider", "name": "open"}]
    spec = {"inputsFrom": providers, "resourcesTemplate": template}
    return manifest(f"{OPERATOR}/v1", "ResourceSet", "previews", spec=spec)


PREVIEWS = resource_set(TEMPLATE)


@pytest.fixture(scope="module")
def gitea(isolated, programs):
    with running_gitea(programs) as server:
        yield server


def environments(cluster, key="sha"):
    items = cluster.request("GET", cluster.path("configmaps"))["items"]
    return {each["metadata"]["name"]: each["data"][key] for each in items}


def test_the_branches_and_tags_of_gitea_on_several_pages(gitea, repo):
    app = gitea.repository()
    for number in range(PAGE_SIZE + 1):
        commit = app.tag(f"6.0.{number + 1}")
        app.api("POST", "/branches", {"new_branch_name": f"patch-{number + 1}"})
    tags = exported(repo, provider("GiteaTag", app.url, token=gitea.token))
    assert (len(tags), tags[0]) == (4, {"id": "48955639", "sha": commit, "tag": "6.0.4"})
    branches = exported(repo, provider("GiteaBranch", app.url, token=gitea.token))
    assert len(branches) == 5
    assert {"id": "183501423", "sha": commit, "branch": "patch-1"} in branches
    empty = gitea.repository(is_empty=True)
    assert exported(repo, provider("GiteaBranch", empty.url, token=gitea.token)) == []


def test_a_pull_request_has_an_environment_for_as_long_as_it_is_open(gitea, repo, cluster):
    app, title = gitea.repository(), 'x" << inputs.id >> {{ fail "no" }} ${HOME}'
    every = {f"{OPERATOR}/reconcileEvery": "1s"}
    declared = provider("GiteaPullRequest", app.url, every, gitea.token, filter={"labels": ["preview"]})
    revision = repo.write({"all.yaml": declared + PREVIEWS}).commit()

    def is_told_of_outage(agent):
        return "unavailable" in json.dumps(agent.status())

    with brisk_agent(cluster, repo, "--prune") as agent:
        agent.synced(revision)
        first = app.open_pull_request("one", title, ["preview"])
        app.open_pull_request("unlabelled")
        agent.until(lambda: environments(cluster) == {"pr-1": first["head"]["sha"]})
        assert environments(cluster, "title") == {"pr-1": title}
        app.set_labels(2, ["preview"])
        agent.until(lambda: cluster.names() == ["pr-1", "pr-2"])
        app.close_pull_request(1)
        agent.until(lambda: cluster.names() == ["pr-2"])
        uid = cluster.uid("configmaps", "pr-2")
        gitea.stop()
        agent.until(lambda: is_told_of_outage(agent))
    with brisk_agent(cluster, repo, "--prune") as agent:
        agent.until(lambda: is_told_of_outage(agent))
        gitea.start()
        agent.synced(revision)
        assert cluster.uid("configmaps", "pr-2") == uid
        app.close_pull_request(2)
        agent.until(lambda: cluster.names() == [])
    assert gitea.token not in "".join(agent.output)


def test_each_sync_knows_what_was_exported_before(host, repo, cluster):
    def sync(annotations=None, tier="small", status=0, **spec):
        url = f"{host.url}/shop/app"
        declared = provider("GitHubPullRequest", url, annotations, defaultValues={"tier": tier}, **spec)
        return cluster.sync(repo.write({"all.yaml": declared + PREVIEWS}), "--prune", status=status)

    host.lists[PULLS] = [pull_request(2, sha="old"), pull_request(1, sha="old")]
    sync()
    host.lists[PULLS] = [pull_request(3), pull_request(2, sha="new"), pull_request(1, None, ["built"], "new")]
    sync(skip={"labels": ["!built"]})
    expected = {"pr-1": "new", "pr-2": "old"}
    assert environments(cluster) == expected

    host.lists[PULLS], asked = [], len(host.requests)
    sync({f"{OPERATOR}/reconcile": "disabled"}, "large")
    sync(None, "large", schedule=NEVER)
    assert len(host.requests) == asked
    host.fault = lambda _: Answer({"message": "maintenance"})
    failed = sync(status=1)
    assert "unavailable" in codes(failed)
    assert TOKEN not in failed.out + failed.err
    assert environments(cluster) == expected
    assert set(environments(cluster, "tier").values()) == {"small"}

    host.fault, host.lists[PULLS] = lambda _: None, [pull_request(1, sha="forced")]
    force = {f"reconcile.fluxcd.io/{each}": "1" for each in ("requestedAt", "forceAt")}
    sync(force, schedule=NEVER)
    host.lists[PULLS] = [pull_request(1, sha="later")]
    sync(force, schedule=NEVER)
    assert environments(cluster) == {"pr-1": "forced"}
    sync(schedule=ALWAYS)
    assert environments(cluster) == {"pr-1": "later"}


def test_a_provider_that_has_never_exported_removes_nothing(repo, cluster):
    cluster.sync(repo.write({"all.yaml": provider("Static") + PREVIEWS}), "--prune")
    before = cluster.names()
    renamed = (provider("Static", schedule=NEVER) + PREVIEWS).replace("open", "renamed")
    result = cluster.sync(repo.write({"all.yaml": renamed}), "--prune")
    assert "outside its schedule" in result.out
    assert cluster.names() == before == ["pr-71827891"]


def test_a_static_provider_keeps_the_id_that_the_operator_gave_it(repo, cluster):
    name, plural = f"resourcesetinputproviders.{OPERATOR}", "resourcesetinputproviders"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": OPERATOR,
        "scope": "Namespaced",
        "names": {"kind": "ResourceSetInputProvider", "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crds = "customresourcedefinitions"
    cluster.request("POST", cluster.path(crds), {"metadata": {"name": name}, "spec": definition})
    try:
        cluster.await_crd(name)
        left = {
            "apiVersion": f"{OPERATOR}/v1",
            "kind": "ResourceSetInputProvider",
            "metadata": {"name": "open"},
        }
        status = {"exportedInputs": [{"id": "42", "tier": "small"}]}
        cluster.request(
            "POST", f"/apis/{OPERATOR}/v1/namespaces/{cluster.name}/{plural}", left | {"status": status}
        )
        suspended = provider(
            "Static", None, {f"{OPERATOR}/reconcile": "disabled"}, defaultValues={"tier": "large"}
        )
        cluster.sync(repo.write({"all.yaml": suspended + PREVIEWS}), "--prune")
        assert environments(cluster, "tier") == {"pr-42": "small"}
    finally:
        cluster.kubectl("delete", "crd", name)
    resumed = provider("Static", defaultValues={"tier": "large"})
    cluster.sync(repo.write({"all.yaml": resumed + PREVIEWS}), "--prune")
    assert environments(cluster, "tier") == {"pr-42": "large"}


def test_encrypted_defaults_stay_secret_after_git_has_lost_them(repo, cluster, age_key):
    def declare(word, annotations=None):
        text = provider("Static", None, annotations, defaultValues={"tier": word})
        sealed = age_key.encrypt(text, "provider.yaml", "--encrypted-regex", "^defaultValues$")
        return repo.write({"provider.yaml": sealed, "set.yaml": PREVIEWS})

    cluster.sync(declare("first-canary"), "--keys", age_key.file)
    assert environments(cluster, "tier") == {"pr-71827891": "first-canary"}
    stored = gzip.decompress(base64.b64decode(cluster.inventory_secret()["data"]["inventory"]))
    assert b"canary" not in stored
    declare("second-canary", {f"{OPERATOR}/reconcile": "disabled"})
    repo.write({"set.yaml": resource_set(TEMPLATE + "  moved: << inputs.tier | upper >>\n")})
    shown = cluster.diff(repo, "--keys", age_key.file, status=None)
    assert "moved" in shown.out
    assert "canary" not in (shown.out + shown.err).lower()


def test_the_last_environment_goes_even_if_it_was_all_that_was_deployed(host, repo, cluster):
    repo.write({"all.yaml": provider("GitHubPullRequest", f"{host.url}/shop/app", token=None) + PREVIEWS})
    host.lists[PULLS] = [pull_request(1)]
    cluster.sync(repo, "--prune")
    assert cluster.names() == ["pr-1"]
    host.lists[PULLS] = []
    cluster.sync(repo, "--prune")
    assert cluster.names() == []
