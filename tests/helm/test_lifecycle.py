"""Releases from install to uninstall, with the real helm and the real API server."""

import json
import os
import subprocess

import pytest

from tests.support.cluster import actions, codes, eventually
from tests.support.command import KEYHAUL
from tests.support.helm import (
    VALUES_ONLY,
    chart_files,
    from_repository,
    helm,
    history,
    installed,
    package,
    registry,
    release,
    source,
)
from tests.support.kustomize import CANARY, under
from tests.support.manifests import annotated, config_map, crd, manifest, secret, widget
from tests.support.tools import call

ROLL_BACK = {"remediation": {"remediateLastFailure": True}}


@pytest.fixture(params=["git", "http", "oci"])
def chart(request, repo, web, tmp_path):
    """Puts the chart where the parameter says, and gives the fields that name it."""
    if request.param == "git":
        repo.write(under("chart", chart_files()))
        yield {}
        return
    archive = package(web.files.path, "1.0.0")
    if request.param == "http":
        call("helm", "repo", "index", web.files.path)
        repo.write({"source.yaml": source("HelmRepository", web.url)})
        yield {"chart": from_repository("1.x")}
        return
    with registry(tmp_path) as host:
        call("helm", "push", archive, f"oci://{host}/team", "--plain-http")
        repo.write(
            {
                "source.yaml": source(
                    "OCIRepository", f"oci://{host}/team/app", ref={"semver": "^1"}, insecure=True
                )
            }
        )
        yield {"chartRef": {"kind": "OCIRepository", "name": "charts"}}


@pytest.fixture
def declare(repo, chart, age_key, monkeypatch):
    monkeypatch.setenv("KEYHAUL_KEYS", str(age_key.file))
    repo.write({"stays.yaml": config_map("stays")})

    def write(password, **values):
        text = release(
            values={"password": password, **values},
            timeout="2s" if values.get("stuck") is True else "5m",
            upgrade=ROLL_BACK,
            **chart,
        )
        return repo.write({"app.yaml": age_key.encrypt(text, "app.yaml", *VALUES_ONLY)})

    return write


@pytest.fixture
def sync(cluster, repo):
    def run(*options, status=0):
        result = cluster.sync(repo, *options, status=status)
        assert CANARY not in result.out + result.err
        return result

    return run


def test_a_release_is_installed_left_alone_and_upgraded(cluster, declare, sync, helm_calls):
    declare(CANARY)
    assert (actions(sync("--dry-run"))["app"], installed(cluster)) == ("created", [])
    assert (actions(sync())["app"], installed(cluster)) == ("created", ["app"])
    first = cluster.secret("app")
    assert first["password"] == CANARY
    assert CANARY not in helm_calls.read_text()

    declare(CANARY)
    helm_calls.write_text("")
    assert (actions(sync())["app"], helm_calls.read_text()) == ("unchanged", "")

    declare("second")
    assert (actions(sync("--dry-run"))["app"], history(cluster)) == ("configured", ["deployed"])
    assert actions(sync())["app"] == "configured"
    assert (cluster.secret("app")["password"], cluster.secret("app")["generated"]) == (
        "second",
        first["generated"],
    )


def test_a_release_fails_is_killed_goes_and_is_adopted(cluster, repo, declare, sync, tmp_path):
    declare("second")
    sync()
    declare(CANARY, stuck=True)
    failed = sync(status=1)
    assert "helm upgrade failed; rolled back to revision 1" in failed.err
    assert f"Deployment/{cluster.name}/stuck" in failed.err
    assert (history(cluster)[-2:], cluster.secret("app")["password"]) == (["failed", "deployed"], "second")

    declare("third", stuck="for minutes")
    with subprocess.Popen([*KEYHAUL, *cluster.sync_arguments(repo)]) as process:
        eventually(lambda: cluster.get("deployments", "stuck"))
        process.kill()
    assert history(cluster)[-1] == "pending-upgrade"
    eventually(lambda: cluster.name.encode() not in call("ps", "-eo", "args"))
    cluster.request("DELETE", cluster.path("leases", f"keyhaul-{cluster.name}", "keyhaul"))  # spares the wait
    declare("fourth")
    assert actions(sync())["app"] == "configured"
    assert (history(cluster)[-2:], cluster.secret("app")["password"]) == (["failed", "deployed"], "fourth")

    repo.remove("app.yaml")
    assert (actions(sync())["app"], installed(cluster)) == ("stale", ["app"])
    assert (actions(sync("--prune"))["app"], installed(cluster), cluster.names("secrets")) == (
        "pruned",
        [],
        [],
    )

    by_hand = package(tmp_path, "0.9.0")
    helm(cluster, "install", "app", by_hand)
    before = cluster.get("secrets", "app")
    declare("fifth")
    assert (actions(sync())["app"], history(cluster)) == ("configured", ["superseded", "deployed"])
    after = cluster.get("secrets", "app")
    assert (after["metadata"]["uid"], after["data"]["generated"]) == (
        before["metadata"]["uid"],
        before["data"]["generated"],
    )


def test_history_can_lie_apart_from_the_objects_as_under_flux(cluster, charted, either_helm):
    target = f"{cluster.name}-x"
    name = f"{target}-app"

    def declare(**values):
        return charted.write(
            {
                "app.yaml": release(
                    targetNamespace=target,
                    install={"createNamespace": True},
                    upgrade=ROLL_BACK,
                    timeout="2s" if values.get("stuck") else "1m",
                    values=values,
                )
            }
        )

    cluster.sync(declare().write({"stays.yaml": config_map("stays")}))
    cluster.sync(declare(colour="blue"))
    cluster.sync(declare(stuck=True), status=1)
    assert history(cluster, name)[-2:] == ["failed", "deployed"]
    assert cluster.get("configmaps", name, target)["data"]["colour"] == "blue"
    assert [
        each["metadata"]["name"]
        for each in cluster.request("GET", cluster.path("secrets", namespace=target))["items"]
    ] == [name]
    charted.remove("app.yaml")
    cluster.sync(charted, "--prune")
    assert (installed(cluster), cluster.get("configmaps", name, target)) == ([], None)


def test_post_renderers_common_metadata_and_hooks(cluster, charted, either_helm):
    patch = {
        "target": {"kind": "ConfigMap", "name": "app"},
        "patch": json.dumps([{"op": "replace", "path": "/data/colour", "value": "green"}]),
    }
    second = {"patch": config_map("app", extra="yes")}
    charted.write({"chart/templates/hook.yaml": config_map("hook", annotated("helm.sh/hook", "pre-install"))})
    steps = [{"kustomize": {"patches": [each]}} for each in (patch, second)]
    cluster.sync(
        charted.write({"app.yaml": release(postRenderers=steps, commonMetadata={"labels": {"team": "a"}})})
    )
    live = cluster.get("configmaps", "app")
    assert (live["data"], live["metadata"]["labels"]["team"]) == (
        {"version": "1.0.0", "colour": "green", "extra": "yes"},
        "a",
    )
    assert cluster.names() == ["app", "hook"]


def test_helm_operators_form(cluster, charted):
    charted.write({"chart/extra.yaml": "colour: blue\nfrom: chart file\n"}).commit()
    spec = {
        "chart": {"git": charted.url, "path": "chart"},
        "valueFileSecrets": [{"name": "first"}],
        "valuesFrom": [
            {"chartFileRef": {"path": "extra.yaml"}},
            {"configMapKeyRef": {"name": "gone", "optional": True}},
        ],
        "values": {"from": "inline"},
    }
    text = manifest("helm.fluxcd.io/v1", "HelmRelease", "app", spec=spec) + secret(
        "first", **{"values.yaml": "colour: black\npassword: p"}
    )
    cluster.sync(charted.write({"app.yaml": text}))
    assert json.loads(cluster.secret(f"{cluster.name}-app")["values"]) == {
        "colour": "blue",
        "from": "inline",
        "password": "p",
    }


def test_values_come_from_the_render_then_the_cluster_and_a_change_upgrades(cluster, charted, age_key):
    references = [
        {"kind": "ConfigMap", "name": "live", "valuesKey": "v"},
        {"kind": "Secret", "name": "declared", "valuesKey": "p", "targetPath": "password"},
        {"kind": "Secret", "name": "absent", "optional": True},
    ]

    def sync(password):
        charted.write(
            {
                "s.yaml": age_key.encrypt(secret("declared", p=password)),
                "app.yaml": release(valuesFrom=references),
            }
        )
        return actions(cluster.sync(charted, "--keys", age_key.file))["app"]

    assert (
        "is not in the repository or the cluster"
        in cluster.sync(charted.write({"app.yaml": release(valuesFrom=references)}), status=1).err
    )
    cluster.request(
        "POST", cluster.path("configmaps"), {"metadata": {"name": "live"}, "data": {"v": "colour: blue"}}
    )
    assert [sync("one"), sync("one"), sync("two")] == ["created", "unchanged", "configured"]
    cluster.patch("configmaps", "live", {"data": {"v": "colour: green"}})
    assert sync("two") == "configured"
    assert json.loads(cluster.secret("app")["values"]) == {"colour": "green", "password": "two"}


def test_an_upgrade_by_hand_is_undone_and_history_is_capped(cluster, charted):
    cluster.sync(charted.write({"app.yaml": release(maxHistory=2)}))
    helm(cluster, "upgrade", "app", charted.path / "chart", "--set", "colour=pink")
    assert actions(cluster.sync(charted)) == {"app": "configured"}
    assert (cluster.get("configmaps", "app")["data"]["colour"], len(history(cluster))) == ("red", 2)


def test_depends_on_orders_and_a_failure_blocks_only_dependents(cluster, charted, helm_calls):
    def needing(name, *others, **spec):
        return release(name, dependsOn=[{"name": other} for other in others], **spec)

    healthy = needing("last", "middle") + needing("middle", "first") + needing("first")
    broken = (
        needing("bad", values={"colour": ["not", {"a": "string"}]})
        + needing("blocked", "bad")
        + needing("orphan", "nobody")
    )
    result = cluster.sync(
        charted.write({"all.yaml": healthy + broken + needing("one", "two") + needing("two", "one")}),
        status=1,
    )
    assert installed(cluster) == ["first", "last", "middle"]
    order = [line.split()[2] for line in helm_calls.read_text().splitlines() if line.startswith("upgrade")]
    assert [name for name in order if name != "bad"] == ["first", "middle", "last"]
    for expected in (
        "bad, which is not ready",
        "nobody, which is not in the repository",
        "dependsOn forms a cycle",
    ):
        assert expected in result.err


@pytest.mark.parametrize(
    ("remediation", "left"),
    [({}, ["failed"]), ({"retries": 1}, ["failed"]), ({"remediateLastFailure": True}, [])],
)
def test_a_failed_install(cluster, charted, helm_calls, remediation, left):
    cluster.sync(
        charted.write(
            {"app.yaml": release(timeout="1s", values={"stuck": True}, install={"remediation": remediation})}
        ),
        status=1,
    )
    assert helm_calls.read_text().count("upgrade --install") == 1 + remediation.get("retries", 0)
    assert (history(cluster) if left else cluster.names("secrets")) == left
    expected = {"app": "created"} | ({"stuck": "pruned"} if left else {})
    assert actions(cluster.sync(charted.write({"app.yaml": release()}))) == expected


def test_waiting_can_be_switched_off_and_a_suspended_release_is_left_alone(cluster, charted):
    cluster.sync(
        charted.write(
            {
                "stays.yaml": config_map("stays"),
                "app.yaml": release(values={"stuck": True}, install={"disableWait": True}),
            }
        )
    )
    assert actions(cluster.sync(charted.write({"app.yaml": release(suspend=True)})))["app"] == "ignored"
    charted.remove("app.yaml")
    assert actions(cluster.sync(charted, "--prune"))["app"] == "released"
    assert history(cluster) == ["deployed"]


@pytest.mark.parametrize("place", ["crds", "templates"])
@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
def test_a_custom_object_is_applied_once_its_release_is_in(cluster, charted, place, scope):
    group = f"{cluster.name}.example.com"
    charted.write({f"chart/{place}/crd.yaml": crd(group, scope), "all.yaml": widget(group) + release()})
    for options in (["--dry-run"], ["--prune"]):
        assert [each["action"] for each in cluster.sync(charted, *options).json["objects"]] == [
            "created",
            "created",
        ]
    assert [each["action"] for each in cluster.sync(charted, "--prune").json["objects"]] == [
        "unchanged",
        "unchanged",
    ]
    assert len(cluster.status("-o", "json").json["objects"]) == 2


def test_crd_policies(cluster, charted):
    group = f"{cluster.name}.example.com"

    def sync(revision, **spec):
        text = crd(group).replace("metadata:\n", f"metadata:\n  labels: {{revision: r{revision}}}\n")
        cluster.sync(charted.write({"chart/crds/crd.yaml": text, "app.yaml": release(**spec)}))
        live = cluster.get("customresourcedefinitions", f"widgets.{group}")
        return live and live["metadata"]["labels"]["revision"]

    assert [
        sync(1, install={"crds": "Skip"}),
        sync(2),
        sync(3),
        sync(4, upgrade={"crds": "CreateReplace"}),
    ] == [None, "r2", "r2", "r4"]


def test_an_uninstall_that_would_delete_a_crd_is_held(cluster, charted):
    group = f"{cluster.name}.example.com"
    cluster.sync(
        charted.write(
            {
                "chart/templates/crd.yaml": crd(group),
                "app.yaml": release(),
                "w.yaml": widget(group),
                "s.yaml": config_map("stays"),
            }
        )
    )
    charted.remove("app.yaml")
    assert "objects that are to stay" in cluster.sync(charted, "--prune", "--allow-mass-prune", status=1).err
    charted.remove("w.yaml")
    assert "deleting a CRD" in cluster.sync(charted, "--prune", status=1).err
    assert installed(cluster) == ["app"]
    cluster.sync(charted, "--prune", "--allow-mass-prune")
    assert installed(cluster) == []


def test_a_release_that_someone_installed_anew_is_not_uninstalled(cluster, charted):
    cluster.sync(charted.write({"app.yaml": release(), "s.yaml": config_map("stays")}))
    helm(cluster, "uninstall", "app")
    helm(cluster, "install", "app", charted.path / "chart")
    charted.remove("app.yaml")
    assert (actions(cluster.sync(charted, "--prune"))["app"], installed(cluster)) == ("released", ["app"])


def test_renaming_the_helm_release_or_moving_an_object_into_the_chart_deletes_nothing(cluster, charted):
    cluster.sync(charted.write({"app.yaml": release(releaseName="app"), "moves.yaml": config_map("moves")}))
    uids = [cluster.get("configmaps", name)["metadata"]["uid"] for name in ("app", "moves")]
    charted.write(
        {"app.yaml": release("renamed", releaseName="app"), "chart/templates/moves.yaml": config_map("moves")}
    ).remove("moves.yaml")
    assert actions(cluster.sync(charted, "--prune")) == {"renamed": "configured", "moves": "released"}
    assert [cluster.get("configmaps", name)["metadata"]["uid"] for name in ("app", "moves")] == uids


def test_another_syncs_release_needs_adopt(cluster, charted):
    cluster.sync(charted.write({"app.yaml": release()}), "--name", f"{cluster.name}-other")
    assert codes(cluster.sync(charted, status=1)) == ["owned-elsewhere"]
    assert actions(cluster.sync(charted, "--adopt")) == {"app": "configured"}


@pytest.mark.parametrize(("mode", "colour"), [("enabled", "red"), ("warn", "pink"), ("disabled", "pink")])
def test_drift_detection(cluster, charted, mode, colour):
    detection = {"mode": mode, "ignore": [{"paths": ["/data/version"], "target": {"kind": "Config.*"}}]}
    cluster.sync(charted.write({"app.yaml": release(driftDetection=detection)}))
    cluster.patch("configmaps", "app", {"data": {"version": "ignored"}})
    quiet = cluster.sync(charted)
    assert (actions(quiet), quiet.err) == ({"app": "unchanged"}, "")
    cluster.patch("configmaps", "app", {"data": {"colour": "pink"}})
    cluster.request("DELETE", cluster.path("secrets", "app"))
    result = cluster.sync(charted)
    assert cluster.get("configmaps", "app")["data"] == {"colour": colour, "version": "ignored"}
    assert (bool(cluster.get("secrets", "app")), "differs from the release" in result.err) == (
        mode == "enabled",
        mode == "warn",
    )
    assert history(cluster) == ["deployed"]


@pytest.mark.parametrize("storage", ["together", "apart"])
def test_a_service_account_limits_what_a_release_may_do(cluster, charted, storage):
    target = {"targetNamespace": "default", "releaseName": cluster.name} if storage == "apart" else {}
    charted.write({"app.yaml": release(serviceAccountName="tenant", **target)})
    assert f"system:serviceaccount:{cluster.name}:tenant" in cluster.sync(charted, status=1).err
    cluster.kubectl(
        "create",
        "clusterrolebinding",
        cluster.name,
        "--clusterrole=cluster-admin",
        f"--serviceaccount={cluster.name}:tenant",
    )
    assert actions(cluster.sync(charted)) == {"app": "created"}


def test_helms_cause_is_shown_masked_and_nothing_is_left_on_disk(
    cluster, charted, age_key, tmp_path, home, monkeypatch
):
    monkeypatch.setenv("KEYHAUL_STAGING_DIR", str(staging := tmp_path / "staging"))
    staging.mkdir()
    charted.write({"chart/templates/bad.yaml": '{{ fail (printf "refusing %s" .Values.password) }}'})
    charted.write({"app.yaml": age_key.encrypt(release(values={"password": CANARY}))})
    result = cluster.sync(charted, "--keys", age_key.file, status=1)
    assert codes(result) == ["helm"]
    assert "templates/bad.yaml:1:3): refusing <masked>" in result.err
    assert list(staging.iterdir()) == []
    assert not [
        path
        for folder in (tmp_path, home)
        for path in folder.rglob("*")
        if path.is_file() and CANARY.encode() in path.read_bytes()
    ]


def test_a_helm_that_is_too_old_is_refused_by_version(cluster, charted, tmp_path, monkeypatch):
    (tmp_path / "helm").write_text("#!/bin/sh\necho v3.12.1+gabc\n")
    (tmp_path / "helm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert (
        "is version 3.12\nhint: keyhaul works with Helm 3.17 or later"
        in cluster.sync(charted.write({"app.yaml": release()}), status=1).err
    )
