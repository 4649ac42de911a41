"""The Kustomizations, HelmReleases and sources that a chart emits are units below its release."""

import json

import pytest

from tests.support.agent import brisk_agent
from tests.support.argo import HERE, URL, application
from tests.support.check import findings
from tests.support.cluster import codes, eventually
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.helm import (
    BOOTSTRAP,
    NO_WAIT,
    chart_of,
    from_repository,
    helm,
    history,
    installed,
    package,
    release,
    released,
    source,
)
from tests.support.manifests import annotated, config_map, manifest, secret, workload
from tests.support.tenants import allow
from tests.support.tools import call

CANARY = "canary-of-the-umbrella"
SOURCE = {"sourceRef": BOOTSTRAP}


def child(name, **spec):
    return kustomization(name, f"./{name}", namespace=None, **SOURCE, **spec)


def inner(name, **spec):
    chart = {"spec": {"chart": f"./charts/{name}", **SOURCE}}
    return release(name, chart=chart, install=NO_WAIT, upgrade=NO_WAIT, **spec)


def folders(*names):
    return {f"{name}/map.yaml": config_map(name) for name in names}


def sync(cluster, repo, *options, **how):
    return cluster.sync(repo, "--path", "root", "--prune", *options, **how)


def maps(cluster):
    return sorted(cluster.names())


def parents(result):
    return {
        each["name"].rpartition("/")[2]: (each.get("parent") or "").rpartition("/")[2]
        for each in result.json["units"]
    }


def deep_tree(repo, key):
    """An umbrella with a release of another, whose Kustomization takes a variable from its chart."""
    values = secret("values", **{"values.yaml": "word: {{ .Values.password | upper }}"})
    middle = inner("middle", valuesFrom=[{"kind": "Secret", "name": "values"}])
    alert = manifest("notification.toolkit.fluxcd.io/v1beta3", "Alert", "alert", spec={"suspend": True})
    files = released("umbrella", values, middle, alert, values={"password": CANARY})
    files["root/umbrella.yaml"] = key.encrypt(
        files["root/umbrella.yaml"], "a.yaml", "--encrypted-regex", "^password$"
    )
    post_build = {
        "substituteFrom": [{"kind": "ConfigMap", "name": "vars"}],
        "substitute": {"TWO": "x{{ .Values.word }}"},
    }
    files |= chart_of(
        "middle", config_map("vars", ONE="x{{ .Values.word }}"), child("leaf", postBuild=post_build)
    )
    return repo.write(files | {"leaf/map.yaml": config_map("leaf", one="${ONE}", two="${TWO}", open="shown")})


def test_one_sync_deploys_the_whole_depth_and_shows_no_secret(
    cluster, repo, age_key, either_helm, helm_calls
):
    deep_tree(repo, age_key)
    keys = ("--keys", age_key.file)
    seen = cluster.diff(repo, "--path", "root", *keys, status=1)
    assert not seen.json["errors"]
    assert "shown" in seen.out
    result = sync(cluster, repo, *keys)
    made = f"x{CANARY.upper()}"
    assert cluster.get("configmaps", "leaf")["data"] == {"one": made, "two": made, "open": "shown"}
    assert parents(result) == {"root": "", "umbrella": "root", "middle": "umbrella", "leaf": "middle"}
    assert history(cluster, "umbrella") == history(cluster, "middle") == ["deployed"]

    helm_calls.write_text("")
    again = sync(cluster, repo, *keys)
    assert {each["action"] for each in again.json["objects"]} == {"unchanged"}
    assert not helm_calls.read_text()

    repo.write({"leaf/map.yaml": config_map("leaf", one="a${ONE}", two="b${TWO}", open="changed")})
    changed = cluster.diff(repo, "--path", "root", *keys, status=1)
    assert "changed" in changed.out
    for each in (seen, result, again, changed):
        assert CANARY not in (each.out + each.err).lower()


def test_commands_with_no_cluster_follow_a_chart_of_the_repository(repo, age_key):
    deep_tree(repo, age_key)
    for more in ((), ("--expand-charts",)):
        shown = keyhaul("render", repo.path, "--path", "root", "--keys", age_key.file, "-o", "json", *more)
        names = [(each["kind"], each["metadata"]["name"]) for each in shown.json["items"]]
        assert names.count(("ConfigMap", "leaf")) == names.count(("Kustomization", "leaf")) == 1
        assert CANARY not in (shown.out + shown.err).lower()
    assert (
        "leaf"
        not in keyhaul(
            "render", repo.path, "--path", "root", "--keys", age_key.file, "--helm-releases=delegate"
        ).out
    )
    told = keyhaul(
        "explain",
        "leaf/map.yaml",
        "--no-cluster",
        "--in",
        repo.path,
        "--path",
        "root",
        "--keys",
        age_key.file,
    )
    assert "HelmRelease/default/middle" in told.out


def test_a_review_looks_into_children_or_says_that_it_cannot(repo):
    repo.write(released("umbrella", child("one")) | {"one/map.yaml": "kind: ConfigMap\napiVersion: v1\n"})
    assert [each.file for each in findings(repo, "root") if each.level == "error"] == ["one/map.yaml"]
    repo.write(released("umbrella", child("one"), '{{ fail "no" }}'))
    assert "may emit are not shown" in keyhaul("render", repo.path, "--path", "root").err


def test_children_go_only_with_proof(cluster, repo):
    repo.write(released("umbrella", child("one"), inner("two")) | folders("one", "three") | chart_of("two"))
    sync(cluster, repo)
    everything, uid = ["one", "two", "umbrella"], cluster.uid("configmaps", "one")
    assert maps(cluster) == everything

    repo.write(released("umbrella", '{{ fail "no" }}') | {"one/map.yaml": config_map("one", still="synced")})
    assert codes(sync(cluster, repo, status=1)) == ["helm"]
    assert cluster.get("configmaps", "one")["data"] == {"still": "synced"}
    repo.remove("charts/umbrella/Chart.yaml")
    sync(cluster, repo, status=1)
    assert maps(cluster) == everything

    upgrade = {"timeout": "1s", "remediation": {"remediateLastFailure": True}}
    repo.write(released("umbrella", child("three"), workload("stuck"), upgrade=upgrade, rollback=NO_WAIT))
    assert "rolled back" in sync(cluster, repo, status=1).json["errors"][0]["message"]
    assert maps(cluster) == everything

    # One moves from the chart into Git, with another spec, and back.
    sync(
        cluster,
        repo.write(released("umbrella", child("three")) | {"root/one.yaml": child("one", timeout="1m")}),
    )
    assert (maps(cluster), installed(cluster)) == (["one", "three", "umbrella"], ["umbrella"])
    repo.remove("root/one.yaml")
    sync(cluster, repo.write(released("umbrella", child("one"))))
    assert (maps(cluster), cluster.uid("configmaps", "one")) == (["one", "umbrella"], uid)

    repo.remove("root/umbrella.yaml")
    sync(cluster, repo.write({"root/other.yaml": config_map("other")}))
    assert (maps(cluster), installed(cluster)) == (["other"], [])


def test_order_and_suspension_hold_across_a_chart_with_no_other_object(cluster, repo, either_helm):
    emitted = child("one", dependsOn=[{"name": "two"}]) + child("two") + child("three", suspend=True)
    after = child("four", dependsOn=[{"name": "one"}])
    files = released("umbrella") | {"charts/umbrella/templates/all.yaml": emitted, "root/four.yaml": after}
    repo.write(files | folders("one", "two", "three", "four"))
    sync(cluster, repo)
    versions = {
        name: int(cluster.get("configmaps", name)["metadata"]["resourceVersion"]) for name in maps(cluster)
    }
    assert sorted(versions, key=versions.get) == ["two", "one", "four"]


def test_a_unit_that_both_git_and_a_chart_declare_fails_the_release(cluster, repo):
    repo.write(
        released("umbrella", child("one")) | {"root/one.yaml": child("one", timeout="1m")} | folders("one")
    )
    assert codes(sync(cluster, repo, status=1)) == ["duplicate"]


def test_a_child_has_no_more_rights_than_its_release(cluster, repo):
    allow(cluster, "tenant", "configmaps", "secrets")
    outside = kustomization("outside", "./outside")
    files = released("umbrella", child("one"), child("account"), outside, serviceAccountName="tenant")
    repo.write(
        files | folders("one", "outside") | {"account/a.yaml": manifest("v1", "ServiceAccount", "made")}
    )
    refused = sync(cluster, repo, status=1).json["errors"]
    assert len(refused) == 2
    assert all("tenant" in json.dumps(each) for each in refused)
    assert maps(cluster) == ["one", "umbrella"]
    assert "made" not in cluster.names("serviceaccounts")


def test_a_record_that_this_sync_did_not_write_declares_nothing(cluster, repo):
    repo.write(released("umbrella", child("one")) | folders("one"))
    sync(cluster, repo)
    stored = helm(cluster, "get", "manifest", "umbrella").rstrip()
    repo.write({"copy/Chart.yaml": "apiVersion: v2\nname: other\nversion: 1.0.0\n"})
    repo.write({"copy/templates/all.yaml": stored[stored.rindex("\n---") :]})
    helm(cluster, "install", "other", repo.path / "copy", "--labels=keyhaul.dev/emits=true")
    repo.remove("root/umbrella.yaml")
    result = sync(cluster, repo.write(released("other", '{{ fail "no" }}')), status=1)
    assert "one" not in parents(result)
    assert "one" in maps(cluster)


@pytest.fixture
def served_kind(cluster):
    """A kind of Flux's that no other test minds."""
    group = "image.toolkit.fluxcd.io"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Sample", "plural": "samples"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    text = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"samples.{group}", spec=spec)
    cluster.kubectl("apply", "-f", "-", stdin=text)
    cluster.await_crd(f"samples.{group}")
    yield lambda name, **metadata: manifest(f"{group}/v1", "Sample", name, metadata)
    cluster.kubectl("delete", "-f", "-", stdin=text)


def test_a_takeover_neither_sends_nor_deletes_the_controllers_objects(cluster, repo, served_kind):
    repo.write(released("umbrella", served_kind("old")))
    helm(cluster, "install", "umbrella", repo.path / "charts/umbrella")
    hook = served_kind("hook", **annotated("helm.sh/hook", "post-upgrade"))
    sync(
        cluster,
        repo.write(
            released("umbrella", served_kind("old"), served_kind("new"), hook, child("one")) | folders("one")
        ),
    )
    assert "one" in maps(cluster)
    helm(cluster, "rollback", "umbrella", "1")
    left = cluster.kubectl("get", "samples", "-o", "name")
    assert [each.rpartition("/")[2] for each in left.split()] == ["old"]


def test_the_agent_follows_the_chart_and_its_children(cluster, repo):
    first = repo.write(released("umbrella", child("one")) | folders("one", "two")).commit()
    with brisk_agent(cluster, repo, "--path", "root", "--prune", "--git-poll-interval=200ms") as agent:
        agent.synced(first)
        assert maps(cluster) == ["one", "umbrella"]
        agent.synced(repo.write(released("umbrella", child("one"), child("two"))).commit())
        assert maps(cluster) == ["one", "two", "umbrella"]
        repo.write(
            released("umbrella", child("two")) | {"two/map.yaml": config_map("two", is_now="new")}
        ).commit()
        eventually(
            lambda: maps(cluster) == ["two", "umbrella"] and cluster.get("configmaps", "two").get("data")
        )


def test_an_applications_chart_and_helm_charts_emit_units_too(cluster, repo):
    repo.git("init", "--quiet", "--initial-branch=main")
    repo.git("remote", "add", "origin", URL)
    destination = HERE | {"namespace": cluster.name}
    files = {
        "root/app.yaml": application("app", {"path": "charts/argo"}, destination=destination),
        "root/inflated.yaml": child("inflated"),
        "charts/local/values.yaml": "{}\n",
        "inflated/kustomization.yaml": "helmGlobals: {chartHome: ../charts}\nhelmCharts: [{name: local}]\n",
    }
    repo.write(
        files | chart_of("argo", child("one")) | chart_of("local", child("two")) | folders("one", "two")
    )
    sync(cluster, repo)
    assert maps(cluster) == ["argo", "local", "one", "two"]


def test_variables_and_values_that_a_chart_makes_arrive_in_the_same_sync(cluster, repo):
    made = config_map("vars", WORD="made", **{"values.yaml": "word: made"}).replace("values.yaml", "values")
    reader = child("one", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]})
    values_from = [{"kind": "ConfigMap", "name": "vars", "valuesKey": "values"}]
    files = released("maker", made) | released(
        "taker", config_map("two", word="{{ .Values.word }}"), valuesFrom=values_from
    )
    sync(
        cluster,
        repo.write(files | {"root/one.yaml": reader, "one/map.yaml": config_map("one", word="${WORD}")}),
    )
    assert [cluster.get("configmaps", name)["data"] for name in ("one", "two")] == [{"word": "made"}] * 2


def test_an_emitted_source_serves_a_child_and_a_release_from_git(cluster, repo, web):
    package(web.files.path, "1.0.0")
    call("helm", "repo", "index", web.files.path)
    emitted = source("HelmRepository", web.url) + release("child", chart=from_repository())
    repo.write(released("umbrella", emitted) | {"root/own.yaml": release("own", chart=from_repository())})
    sync(cluster, repo)
    assert installed(cluster) == ["child", "own", "umbrella"]


def test_two_commits_are_compared_down_to_the_children(repo):
    def with_word(word):
        post_build = {"substitute": {"WORD": word}}
        return repo.write(released("umbrella", child("one", postBuild=post_build))).commit()

    repo.write({"one/map.yaml": config_map("one", word="${WORD}")})
    base = with_word("old")
    with_word("new")
    told = keyhaul("diff", repo.path, "--path", "root", "--base", base, "-o", "json", status=1)
    assert ("ConfigMap", "one") in [(each["kind"], each["name"]) for each in told.json["objects"]]


def test_what_depends_on_a_release_waits_for_its_children(cluster, repo):
    needs = {"dependsOn": [{"name": "umbrella", "kind": "HelmRelease"}]}
    files = released("umbrella", child("one", **needs), child("two"), install={}, upgrade={})
    repo.write(files | folders("one", "after") | {"root/after.yaml": child("after", **needs)})
    sync(cluster, repo, status=1)
    assert "after" not in maps(cluster)
    sync(cluster, repo.write(folders("two")))
    assert maps(cluster) == ["after", "one", "two", "umbrella"]


def test_a_unit_with_wait_sees_a_grandchild_into_a_namespace_of_its_own(cluster, repo):
    elsewhere = f"{cluster.name}-inner"
    chart = {"spec": {"chart": "./charts/two", **SOURCE}}
    two = release("two", chart=chart, targetNamespace=elsewhere, install={"createNamespace": True})
    files = released("umbrella", two, install={}) | chart_of("two") | folders("after")
    files["outer/umbrella.yaml"] = files.pop("root/umbrella.yaml")
    root = child("outer", wait=True) + child("after", dependsOn=[{"name": "outer"}])
    sync(cluster, repo.write(files | {"root/all.yaml": root}))
    made = cluster.get("configmaps", "two", elsewhere), cluster.get("configmaps", "after")
    assert int(made[0]["metadata"]["resourceVersion"]) < int(made[1]["metadata"]["resourceVersion"])


def in_pieces(text):
    """So that only helm can tell what it is."""
    text = text.replace("toolkit.fluxcd.io", '{{ "toolkit.flux" }}cd.io')
    return text.replace("Kustomization", '{{ "Kustomi" }}zation')


def test_an_api_version_in_pieces_is_not_sent(cluster, repo, served_kind):
    """helm stops at a kind that is not served, and would send one that is."""
    files = released("served", in_pieces(served_kind("a"))) | released("unknown", in_pieces(child("one")))
    assert "fluxcd.io" not in files["charts/unknown/templates/all.yaml"].replace("flux-system", "")
    repo.write(files | folders("one", "two"))
    assert parents(sync(cluster, repo, "--dry-run"))["one"] == "unknown"
    sync(cluster, repo)
    assert maps(cluster) == ["one", "served", "unknown"]
    assert not cluster.kubectl("get", "samples", "-o", "name")
    assert history(cluster, "served") == history(cluster, "unknown") == ["deployed"]
    sync(cluster, repo.write(released("unknown", in_pieces(child("one") + child("two")))))
    assert maps(cluster) == ["one", "served", "two", "unknown"]


def test_render_follows_a_kind_whose_api_version_is_templated(repo):
    template = child("one").replace("toolkit.fluxcd.io", '{{ "toolkit.flux" }}cd.io')
    repo.write(released("umbrella", template) | folders("one"))
    items = keyhaul("render", repo.path, "--path", "root", "-o", "json").json["items"]
    assert ("ConfigMap", "one") in [(each["kind"], each["metadata"]["name"]) for each in items]


def test_check_looks_into_remote_charts_for_a_missing_dependency(repo, web):
    web.files.write({"empty": ""})
    package(web.files.path, "1.0.0")
    package(web.files.path, "2.0.0", {"templates/units.yaml": child("one")})
    call("helm", "repo", "index", web.files.path)

    def check(version, needed, *options, status=0, **spec):
        umbrella = source("HelmRepository", web.url) + release(chart=from_repository(version), **spec)
        repo.write({"root/all.yaml": umbrella + child("two", dependsOn=needed)} | folders("two"))
        found = keyhaul("check", repo.path, "--path", "root", "-o", "json", *options, status=status)
        return [each["code"] for each in found.json["findings"]]

    assert check("2.0.0", []) == []
    assert check("2.0.0", [{"name": "one"}], "--offline") == ["not-checked"]
    keyhaul("render", repo.path, "--path", "root")
    waits = [{"kind": "Kustomization", "name": "two"}]
    assert check("2.0.0", [{"name": "one"}], status=1, dependsOn=waits) == ["bad-dependency"]
    assert check("2.0.0", [{"kind": "HelmRelease", "name": "app", "namespace": "x"}], status=1)
    assert not web.asked
    assert check("2.0.0", [{"name": "one"}]) == []
    assert check("2.0.0", [{"name": "deeper"}]) == ["not-checked"]
    assert check("1.0.0", [{"name": "one"}], status=1) == ["bad-dependency"]
