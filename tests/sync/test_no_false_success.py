"""A unit that keyhaul cannot deploy is no success. What is never sent fails nothing."""

import pytest

from keyhaul.kube.sandbox import sandbox
from tests.support.argo import URL, application, synced_application
from tests.support.cluster import Cluster, codes
from tests.support.forker import forked
from tests.support.helm import release, source
from tests.support.manifests import annotated, config_map, manifest
from tests.support.tools import call
from tests.support.trees import flux_crd, folders, kustomization, states, sync_tree

UNKNOWN = {"sourceRef": {"kind": "Future", "name": "b"}}


def check(repo, *options, status=0):
    return forked("check", repo.path, "--path=root", "--no-keys", "-o", "json", *options, status=status).json


def last_line(cluster, repo, *options):
    return sync_tree(cluster, repo, "-o", "text", *options).out.splitlines()[-1]


@pytest.mark.parametrize("tool", ["flux", "argo"])
def test_a_unit_that_cannot_be_deployed_fails_sync_and_check(cluster, repo, tool):
    plugged = synced_application(cluster, repo, source={"plugin": {"name": "tanka"}})
    unit, why = (kustomization("app", **UNKNOWN), "Future") if tool == "flux" else (plugged, "plugin")
    repo.write(folders(root=unit + config_map("other"), app=config_map("app")))
    result = sync_tree(cluster, repo, status=1)
    assert (codes(result), result.json["warnings"], cluster.names()) == (["not-followed"], [], ["other"])
    assert why in result.json["errors"][0]["message"]
    assert result.json["errors"][0]["file"] == "root/all.yaml"
    errors = [each for each in check(repo, status=1)["findings"] if each["level"] == "error"]
    assert [(each["code"], each["file"]) for each in errors] == [("not-followed", "root/all.yaml")]


def test_a_unit_that_cannot_be_deployed_can_be_suspended_by_command(cluster, repo):
    repo.write(folders(root=kustomization("app", **UNKNOWN) + config_map("other")))
    sync_tree(cluster, repo, status=1)
    unit = f"Kustomization/{cluster.name}/app"
    forked("suspend", unit, "--kubeconfig", cluster.kubeconfig, "--name", cluster.name)
    assert states(sync_tree(cluster, repo))["app"] == "paused"


def test_units_that_are_left_on_purpose_are_counted(cluster, repo):
    units = (
        kustomization("suspended", suspend=True, **UNKNOWN),
        kustomization("remote", kubeConfig={"secretRef": {"name": "other"}}),
        kustomization("ignored", annotated("kustomize.toolkit.fluxcd.io/reconcile", "disabled")),
        application("far", destination={"server": "https://other.invalid"}),
        release("resting", suspend=True),
    )
    repo.write(
        folders(
            root="".join(units) + config_map("other"),
            ignored=config_map("a"),
            remote=config_map("b"),
            app=config_map("c"),
        )
    )
    repo.git("init", "--quiet")
    repo.git("remote", "add", "origin", URL)
    paused = [name for name, state in states(sync_tree(cluster, repo)).items() if state == "paused"]
    assert {"suspended", "remote", "far", "resting"} <= set(paused)
    assert last_line(cluster, repo).endswith(
        f", 2 units without credentials for another cluster, {len(paused)} units paused"
    )
    # With no cluster at hand, nobody knows which credentials a sync would find.
    assert {each.rpartition("/")[2] for each in check(repo)["paused"]} == set(paused) - {"remote", "far"}


def test_units_that_are_left_to_a_controller_are_counted(repo):
    root = flux_crd("kustomize", "Kustomization", "kustomizations", "v1") + kustomization("app")
    with sandbox() as box:  # the other tests' cluster is to stay without Flux
        line = last_line(Cluster(box), repo.write(folders(root=root)), "--no-follow")
    assert line.endswith(", 1 unit left to a controller")


def test_placeholders_in_fluxs_own_manifests_are_no_error(cluster, repo):
    own = call("flux", "install", "--export").decode()
    assert "${" in own
    own = own.replace("- --log-level=info", "- --log-level=${UNDEFINED}")
    unit = kustomization("app", postBuild={"substitute": {"CLUSTER": "prod"}})
    repo.write(folders(root=unit, app=config_map("own", at="${CLUSTER}")) | {"app/flux.yaml": own})
    sync_tree(cluster, repo)
    assert cluster.get("configmaps", "own")["data"] == {"at": "prod"}


def test_a_variable_in_fluxs_own_arguments_still_sets_the_lockdown(cluster, repo):
    own = call("flux", "install", "--export", "--components=source-controller,kustomize-controller").decode()
    own = own.replace(
        "- --log-level=info", "- --log-level=${UNDEFINED}\n        - --default-service-account=${AS}"
    )
    bootstrap = kustomization(
        "flux",
        {"namespace": "flux-system"},
        postBuild={"substitute": {"AS": "nobody"}},
        serviceAccountName="kustomize-controller",
    )
    repo.write(folders(root=bootstrap + kustomization("app"), app=config_map("a"), flux=own))
    result = sync_tree(cluster, repo, status=1)
    assert (cluster.names(), states(result)["app"]) == ([], "failed")
    assert f"{cluster.name}:nobody" in result.err or f"{cluster.name}/nobody" in result.err


def alert(summary):
    spec = {"providerRef": {"name": "chat"}, "eventSources": [], "summary": summary}
    return manifest("notification.toolkit.fluxcd.io/v1beta3", "Alert", "shared", spec=spec)


def twice(repo, one, other):
    root = "".join(kustomization(name, commonMetadata={"labels": {"app": name}}) for name in "ab")
    return repo.write(folders(root=root, a=config_map("a") + one, b=config_map("b") + other))


@pytest.mark.parametrize(
    ("one", "other", "warns"),
    [
        (source("HelmRepository", "http://a.invalid"), source("HelmRepository", "http://a.invalid"), False),
        (
            source("GitRepository", "http://a.invalid"),
            source("GitRepository", "http://a.invalid", interval="1h"),
            False,
        ),
        (source("HelmRepository", "http://a.invalid"), source("HelmRepository", "http://b.invalid"), True),
        (alert("one"), alert("one"), False),
        (alert("one"), alert("other"), True),
    ],
    ids=["labels", "interval", "unused", "alert", "different alerts"],
)
def test_what_is_only_read_may_be_declared_by_two_units(cluster, repo, one, other, warns):
    result = sync_tree(cluster, twice(repo, one, other))
    assert cluster.names() == ["a", "b"]
    assert ("duplicate" in [each["code"] for each in result.json["warnings"]]) == warns
    assert check(repo)["ok"]


def test_two_different_sources_of_one_name_deploy_nothing_from_either(cluster, repo):
    user = release(
        chart={"spec": {"chart": "app", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}}
    )
    twice(
        repo,
        source("HelmRepository", "http://a.invalid") + user,
        source("HelmRepository", "http://b.invalid"),
    )
    assert set(codes(sync_tree(cluster, repo, status=1))) == {"duplicate"}


def test_null_in_string_data_is_applied_as_by_kubectl(cluster, repo):
    def text(name):
        return manifest("v1", "Secret", name, stringData={"user": "me", "unused": None})

    cluster.kubectl("apply", "--server-side", "-f", "-", stdin=text("theirs"))
    reader = kustomization("app", postBuild={"substituteFrom": [{"kind": "Secret", "name": "ours"}]})
    sync_tree(
        cluster, repo.write(folders(root=text("ours") + reader, app=config_map("a", key="<${unused}>")))
    )
    assert cluster.secret("ours") == cluster.secret("theirs") == {"user": "me", "unused": ""}
    assert cluster.get("configmaps", "a")["data"] == {"key": "<>"}
