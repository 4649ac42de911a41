"""`keyhaul rollback`, with an agent and with none."""

import base64
import json
import shutil

import pytest
import yaml

from keyhaul.programs.cache import cache_folder
from tests.support.agent import brisk_agent
from tests.support.argo import URL, app_project
from tests.support.cluster import codes
from tests.support.fleet import argo_unit, as_yaml, flux_unit, kube_config
from tests.support.forker import forked
from tests.support.git_servers import https_server
from tests.support.helm import (
    NO_WAIT,
    chart_files,
    from_repository,
    helm,
    history,
    package,
    release,
    released,
    source,
)
from tests.support.manifests import claim, config_map, secret, workload
from tests.support.repository import Repository
from tests.support.resource_sets import resource_set
from tests.support.tenants import allow, git_source, named
from tests.support.tools import call
from tests.support.trees import folders, kustomization, uids

ROOT = ("--path", "root", "--prune")


def command(cluster, *words, **how):
    return forked(*words, "--kubeconfig", cluster.kubeconfig, "--name", cluster.name, "-o", "json", **how)


def by_hand(cluster, unit, repo, *options, **how):
    """As from CI, where no agent runs."""
    return command(cluster, "rollback", unit, repo.url, "-n", cluster.name, *ROOT, *options, **how)


def sync(cluster, repo, *options, **how):
    return cluster.sync(repo.url, *ROOT, *options, **how)


def data(cluster, *names, key="v"):
    return [cluster.get("configmaps", name)["data"][key] for name in names]


def pins(report):
    return {
        each["name"].rpartition("/")[2]: each["pinnedTo"] for each in report["units"] if "pinnedTo" in each
    }


def publish(web, *versions):
    entries = [{"version": each, "urls": [package(web.files.path, each).name]} for each in versions]
    web.files.write({"index.yaml": yaml.safe_dump({"entries": {"app": entries}})})


def test_an_agent_rolls_a_release_back_with_its_values_and_its_chart(cluster, repo, web, age_key):
    def files(colour, password, other):
        values = secret("values", **{"values.yaml": f"password: {password}"})
        app = release(
            chart=from_repository("1.x"),
            values={"colour": colour},
            valuesFrom=[{"kind": "Secret", "name": "values"}],
            install=NO_WAIT,
            upgrade=NO_WAIT,
        )
        return {
            "root/all.yaml": source("HelmRepository", web.url) + app + config_map("other", v=other),
            "root/values.yaml": age_key.encrypt(values, "values.yaml", "--encrypted-regex", "^stringData$"),
        }

    def deployed():
        found = cluster.get("configmaps", "app")["data"]
        return found["version"], found["colour"], cluster.secret("app")["password"]

    options = (*ROOT, "--keys", age_key.file)
    publish(web, "1.0.0")
    good = repo.write(files("green", "first-password", "1")).commit()
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(good)
        was = deployed()
        publish(web, "1.0.0", "1.1.0")
        repo.write(files("black", "second-password", "2")).commit()
        command(cluster, "trigger")
        repo.write({"README.md": "It changes no unit."}).commit()
        command(cluster, "trigger")
        assert deployed()[:2] == ("1.1.0", "black")
        command(cluster, "suspend", "app")

        refused = command(cluster, "rollback", "app", status=1)
        assert ("no terminal" in refused.err, refused.json["pinned"]) == (True, False), refused.err
        done = command(cluster, "rollback", "app", "--yes")
        assert (done.json["revision"], done.json["result"]["pinnedTo"], deployed()) == (good, good, was)
        (rotated,) = (each for each in done.json["warnings"] if each["code"] == "rotated-secret")
        assert "data.password" in rotated["details"]
        assert "-password" not in done.out + done.err
        assert {each["name"] for each in done.json["objects"]} == {"app"}
        assert data(cluster, "other") == ["2"]
    shutil.rmtree(cache_folder() / "git")
    tip = repo.write(files("blue", "third-password", "3")).commit()
    with brisk_agent(cluster, repo, *options) as agent:
        agent.synced(tip)
        assert (deployed(), data(cluster, "other")) == (was, ["3"])
        assert pins(cluster.status("-o", "json").json) == {"app": good}
        command(cluster, "resume", "app")
        command(cluster, "trigger")
        assert deployed()[:2] == ("1.1.0", "blue")
        assert pins(cluster.status("-o", "json").json) == {}
    left = cluster.request("GET", cluster.path("secrets", namespace="keyhaul"))["items"]
    assert not [each for each in left if each["type"] == "keyhaul.dev/rollback"]


def test_objects_that_have_moved_are_neither_fought_over_nor_lost(cluster, repo):
    def root(v):
        substituted = kustomization(
            "web", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}
        )
        return substituted + kustomization("db") + config_map("vars", v=v)

    stays = config_map("web", v="${v}") + "".join(config_map(f"keep-{each}") for each in range(6))
    good = repo.write(
        folders(
            root=root("old"),
            web=stays + config_map("leaves", v="1"),
            db=config_map("db") + config_map("comes", v="1"),
        )
    ).commit()
    sync(cluster, repo)
    web = stays + config_map("comes", v="2") + config_map("new") + claim("disk")
    db = config_map("db") + config_map("leaves", v="2")
    repo.write(folders(root=root("new"), web=web, db=db + config_map("late", v="2"))).commit()
    sync(cluster, repo)
    before = uids(cluster)

    done = by_hand(cluster, "web", repo, "--yes", status=1)
    changes = {each["name"]: each["action"] for each in done.json["objects"]}
    assert changes == {"web": "configured", "new": "pruned", "disk": "held"}
    assert (done.json["pinned"], codes(done)) == (True, ["prune-held"])
    assert data(cluster, "web", "vars", "leaves", "comes") == ["old", "new", "2", "2"]
    assert cluster.names("persistentvolumeclaims") == ["disk"]

    # While it is pinned, one more object comes to it, and one is added.
    repo.write(folders(web=web + config_map("late", v="3") + config_map("newer"), db=db)).commit()
    cluster.patch("configmaps", "web", {"data": {"v": "drifted"}})
    assert pins(sync(cluster, repo, "--allow-mass-prune").json) == {"web": good}
    del before["new"]
    assert (uids(cluster), data(cluster, "web")) == (before, ["old"])

    # It leaves the repository, and then its revision does.
    repo.write(folders(root=kustomization("db"))).commit()
    assert "prune-held" in [each["code"] for each in sync(cluster, repo).json["warnings"]]
    repo.write(folders(root=root("new"))).git("checkout", "--quiet", "--orphan", "anew")
    repo.commit()
    repo.git("branch", "-M", "main")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--quiet", "--prune=now")
    shutil.rmtree(cache_folder() / "git")
    lost = sync(cluster, repo, status=1)
    assert (f"{good[:12]} cannot be had" in lost.err, uids(cluster)) == (True, before)


def test_a_path_goes_back_only_to_what_was_healthy_and_is_signed(cluster, repo, tmp_path):
    key = tmp_path / "key"
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    (signers := tmp_path / "signers").write_text("* " + key.with_suffix(".pub").read_text())
    unsigned = repo.write(folders(root=config_map("app", v="0"))).commit()
    for name, value in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "true")):
        repo.git("config", name, value)
    good = repo.write(folders(root=config_map("app", v="1"))).commit()
    sync(cluster, repo, "--git-verify-signatures-mode=head", "--allowed-signers", signers)
    assert "not known to have been healthy" in by_hand(cluster, "root", repo, "--yes", status=1).err
    for version in ("2", "3"):  # no kubelet runs, so these never become healthy
        repo.write(folders(root=config_map("app", v=version) + workload("stuck"))).commit()
        sync(cluster, repo)

    refused = by_hand(cluster, "root", repo, "--to", "HEAD~3", "--yes", status=1)
    assert (codes(refused), unsigned[:12] in refused.err) == (["signature"], True)
    assert by_hand(cluster, "root", repo, "--yes").json["revision"] == good
    assert (data(cluster, "app"), cluster.names("deployments")) == (["1"], [])
    diff = cluster.diff(repo.url, *ROOT).json
    assert (diff["objects"], [each["code"] for each in diff["warnings"]]) == ([], ["pinned"])

    def format_version():
        control = cluster.get("secrets", f"keyhaul-{cluster.name}.control", "keyhaul")["data"]
        assert json.loads(base64.b64decode(control["suspended"])) == []
        return base64.b64decode(control["version"])

    assert format_version() == b"2"  # a release that knows no pins must not undo this one
    command(cluster, "resume", "root")
    assert format_version() == b"1"


def test_units_of_another_source_go_back(cluster, repo, tmp_path):
    def write(v):
        chart = {"spec": {"chart": "./chart", "sourceRef": named("team")}}
        inner = release("inner", chart=chart, values={"colour": f"c{v}"}, install=NO_WAIT, upgrade=NO_WAIT)
        team.write({f"chart/{name}": text for name, text in chart_files(f"{v}.0.0").items()})
        return team.write(folders(apps=config_map("theirs", v=v) + inner)).commit()

    team = Repository(tmp_path / "team")
    with https_server(tmp_path, tmp_path, None, tls=False) as server:
        root = git_source("team", server.url("team")) + kustomization("apps", sourceRef=named("team"))
        repo.write(folders(root=root)).commit()
        never_synced, good = write("1"), write("2")
        team.git("tag", "first", never_synced)
        sync(cluster, repo)
        write("3")
        sync(cluster, repo)
        assert by_hand(cluster, "inner", repo, "--yes").json["revision"] == good
        assert (data(cluster, "inner", key="version"), data(cluster, "theirs")) == (["2.0.0"], ["3"])
        assert by_hand(cluster, "apps", repo, "--to", "first", "--yes").json["revision"] == never_synced
        assert (data(cluster, "inner", key="colour"), data(cluster, "theirs")) == (["c2"], ["1"])


def test_units_for_a_spoke_and_on_it_go_back(cluster, spoke, repo):
    def write(v):
        root = as_yaml(spoke.flux_secret()) + flux_unit(cluster, "edge", on="spoke")
        edge = config_map("edge", v=v) + flux_unit(cluster, "there")
        far = released("far", config_map("charted", v=v), **kube_config())
        commit = repo.write(far | folders(root=root, edge=edge, there=config_map("there", v=v))).commit()
        return commit, sync(cluster, repo).json

    good, _ = write("1")
    write("2")
    for unit in ("there@spoke", "far", "edge"):
        assert by_hand(cluster, unit, repo, "--yes").json["revision"] == good
    _, report = write("3")
    assert data(spoke, "edge", "there", "charted") == ["1", "1", "1"]
    assert [each.get("pinnedTo") for each in report["units"] if each["parent"]] == [good] * 3


def test_a_release_goes_back_while_helm_still_waits_for_it(cluster, charted):
    good = charted.write(folders(root=release(values={"colour": "green"}))).commit()
    with brisk_agent(cluster, charted, *ROOT) as agent:
        agent.synced(good)
        charted.write(folders(root=release(values={"colour": "black", "stuck": True}))).commit()
        command(cluster, "trigger", "--no-wait")
        agent.until(lambda: cluster.names("deployments"))
        assert history(cluster)[-1] == "pending-upgrade"
        done = command(cluster, "rollback", "app", "--yes").json
        fields = {field["path"]: field for each in done["objects"] for field in each["fields"]}
        assert (fields["data.colour"]["before"], fields["data.colour"]["after"]) == ("black", "green")
        assert "ConfigMap" not in "".join(each["object"] for each in done["warnings"])
        assert (data(cluster, "app", key="colour"), history(cluster)[-1]) == (["green"], "deployed")
        agent.until(lambda: not cluster.names("deployments"))


def test_a_failed_upgrades_secret_stays_hidden_where_the_pin_has_a_public_value(cluster, charted, age_key):
    def colour():
        done = by_hand(cluster, "app", charted, "--dry-run", *keys)
        assert "canary" not in done.out + done.err
        fields = {field["path"]: field for each in done.json["objects"] for field in each["fields"]}
        return fields["data.colour"]["before"]

    def fail(text):
        charted.write(folders(root=text)).commit()
        sync(cluster, charted, *keys, status=1)
        assert history(cluster)[-1] == "failed"

    def stuck(value):
        return release(values={"colour": value, "stuck": True}, timeout="1s")

    keys = ("--keys", age_key.file)
    charted.write(folders(root=release(values={"colour": "green"}))).commit()
    sync(cluster, charted, "--wait")
    fail(age_key.encrypt(stuck("canary"), "a.yaml", "--encrypted-regex", "^colour$"))
    assert colour() is None
    fail(stuck("black"))
    assert colour() == "black"
    words = ("--set=colour=canary,stuck=true", "--wait", "--timeout=1s")
    with pytest.raises(AssertionError, match="UPGRADE FAILED"):
        helm(cluster, "upgrade", "app", charted.path / "chart", *words)
    assert (history(cluster)[-3:], colour()) == (["failed"] * 3, None)


def test_todays_project_judges_an_applications_past_and_sets_go_back(cluster, repo):
    def root(v, **rules):
        here = [{"server": "*", "namespace": cluster.name}]
        project = app_project(metadata={"namespace": cluster.name}, destinations=here, **rules)
        app = argo_unit(cluster, "app", project="team", path=f"app{v}")
        return project + app + resource_set("made", config_map("made", v=v)) + kustomization("split")

    def run(*words, **how):
        return command(cluster, *words, repo.path, "-n", cluster.name, *ROOT, **how)

    files = folders(app1=config_map("app", v="1") + secret("old"), app2=config_map("app", v="2"))
    good = repo.write(
        files | folders(root=root("1"), split=config_map("a") + config_map("b", v="1"))
    ).commit()
    repo.git("remote", "add", "origin", URL)
    run("sync")
    split = folders(split=config_map("a") + kustomization("part"), part=config_map("b", v="2"))
    no_secrets = {"namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]}
    repo.write(split | folders(root=root("2", **no_secrets))).commit()
    run("sync", "--allow-mass-prune")
    before = uids(cluster)

    refused = run("rollback", "app", "--yes", status=1)
    assert ("Secret" in refused.err, refused.json["pinned"]) == (True, False)
    repo.write(folders(root=root("2"))).commit()
    for unit in ("app", "made", "split"):
        assert run("rollback", unit, "--yes").json["revision"] == good
    assert (data(cluster, "app", "made", "b"), uids(cluster)) == (["1", "1", "1"], before)


def test_an_agent_holds_a_path_and_a_tenant_at_their_pins(cluster, repo):
    def files(v, **spec):
        root = config_map("top", v=v) + kustomization("team", **spec)
        return folders(root=root, team=config_map("team", v=v) + (secret("theirs") if v == "1" else ""))

    allow(cluster, "tenant", "configmaps")
    good = repo.write(files("1")).commit()
    with brisk_agent(cluster, repo, "--path", "root") as agent:
        agent.synced(good)
        repo.write(files("2", serviceAccountName="tenant")).commit()
        command(cluster, "trigger")
        cluster.request("DELETE", cluster.path("secrets", "theirs"))
        refused = command(cluster, "rollback", "team", "--yes", status=1)
        assert ("tenant" in refused.err, refused.json["pinned"]) == (True, False)

        repo.write(files("3")).commit()
        command(cluster, "trigger")
        for unit in ("team", "root"):
            assert command(cluster, "rollback", unit, "--to", good[:8], "--yes").json["revision"] == good
        repo.write(files("4")).commit()
        command(cluster, "trigger")
        assert data(cluster, "top", "team") == ["1", "1"]
        cluster.patch("configmaps", "team", {"data": {"v": "drifted"}})
        agent.until(lambda: data(cluster, "team") == ["1"])
        assert [each["revision"] for each in command(cluster, "suspend").json["pinned"]] == [good, good]
