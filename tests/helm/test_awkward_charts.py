"""Charts that a plain server-side apply, or helm on its own, gets wrong."""

import pytest
import yaml

from tests.support.cluster import eventually, results
from tests.support.helm import NO_WAIT, helm, history, installed, operated, released
from tests.support.manifests import config_map, crd, job, manifest, widget, workload
from tests.support.trees import sync_tree

CLIENT_SIDE = {"install": NO_WAIT | {"serverSideApply": False}}
PORTS = [{"containerPort": 80, "name": "a"}, {"containerPort": 80, "name": "b"}]


def variables(text):
    return [dict(zip(("name", "value"), each.split("="), strict=True)) for each in text.split()]


def repeating(env, ports=(), **how):
    body = yaml.safe_load(workload("web", **how))
    body["spec"]["template"]["spec"]["containers"][0] |= {"env": variables(env), "ports": list(ports)}
    return "---\n" + yaml.safe_dump(body)


def container(cluster):
    return cluster.get("deployments", "web")["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("spec", [{}, CLIENT_SIDE], ids=["default", "client-side"])
def test_repeats_are_stored_as_the_chart_has_them(cluster, repo, either_helm, spec):
    steps = ["A=1 B=$(A) A=2", "A=1 B=$(A) A=3", "A=3 C=1", "C=1 C=2 A=3", "A=3"]
    for number, env in enumerate(steps):
        ports = PORTS[: 2 - number % 2]
        sync_tree(cluster, repo.write(released("app", repeating(env, ports), **spec)))
        assert container(cluster)["env"] == variables(env)
        assert container(cluster)["ports"] == [each | {"protocol": "TCP"} for each in ports]
    assert cluster.get("deployments", "web")["metadata"]["generation"] == len(steps)


def test_repeats_are_no_drift_and_leave_what_others_added(cluster, repo):
    detect = {"driftDetection": {"mode": "enabled"}}
    hook = repeating("H=1 H=2", metadata={"name": "hook", "annotations": {"helm.sh/hook": "pre-install"}})
    sync_tree(cluster, repo.write(released("app", repeating("A=1 A=2", PORTS), hook, **detect)))
    assert cluster.names("deployments") == ["hook", "web"]
    assert results(sync_tree(cluster, repo))["HelmRelease/app"]["action"] == "unchanged"
    added = '[{"op":"add","path":"/spec/template/spec/containers/0/env/-","value":{"name":"X","value":"1"}}]'
    cluster.kubectl("patch", "deployment", "web", "--type=json", "--field-manager=other", "-p", added)
    sync_tree(cluster, repo.write(released("app", repeating("A=1 A=3"), **detect)))
    assert container(cluster)["env"] == variables("A=1 A=3 X=1")


def test_repeats_under_helm_operator(cluster, repo):
    for env in ("A=1 A=2", "A=1 A=3"):
        repo.write(operated(repo, "app", repeating(env))).commit()
        sync_tree(cluster, repo.url)
        assert container(cluster)["env"] == variables(env)


def test_a_release_that_demands_server_side_apply_is_told_of_a_repeat(cluster, repo):
    repo.write(released("app", repeating("A=1 A=2"), install=NO_WAIT | {"serverSideApply": True}))
    said = sync_tree(cluster, repo, status=1).out
    assert "env of the container main" in said
    assert "serverSideApply" in said
    assert cluster.names() == []


@pytest.mark.parametrize(
    ("kind", "field", "wanted"),
    [("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete")],
)
def test_a_workload_stops_rolling_and_starts_again(cluster, repo, either_helm, kind, field, wanted):
    uids = set()
    for spec in ({}, {field: {"type": wanted}}, {}):
        sync_tree(cluster, repo.write(released("app", workload("web", kind, **spec))))
        live = cluster.get(f"{kind.lower()}s", "web")
        assert live["spec"][field]["type"] == (wanted if spec else "RollingUpdate")
        uids.add(live["metadata"]["uid"])
    assert len(uids) == 1


def test_force_is_ignored_under_server_side_apply(cluster, repo):
    force = {"upgrade": NO_WAIT | {"force": True}}
    sync_tree(cluster, repo.write(released("app", config_map("x", v="1"), **force)))
    cluster.patch("configmaps", "x", {"data": {"other": "1"}})
    sync_tree(cluster, repo.write(released("app", config_map("x", v="2"), **force)))
    assert cluster.get("configmaps", "x")["data"] == {"v": "2", "other": "1"}


def test_other_kinds_in_crds_are_installed_and_follow_the_policy(cluster, repo):
    group = f"{cluster.name}.example.com"

    def chart(value, **spec):
        folder = {"charts/app/crds/all.yaml": widget(group) + config_map("x", v=value) + crd(group)}
        return repo.write(released("app", **spec) | folder)

    assert "ConfigMap/x" in results(cluster.diff(chart("1"), "--path=root", status=1))
    sync_tree(cluster, repo)
    assert cluster.request("GET", f"/apis/{group}/v1/namespaces/{cluster.name}/widgets/widget")
    sync_tree(cluster, chart("2"))
    assert cluster.get("configmaps", "x")["data"] == {"v": "1"}
    chart("3", upgrade=NO_WAIT | {"crds": "CreateReplace"})
    assert results(cluster.diff(repo, "--path=root", status=1))["ConfigMap/x"]["action"] == "configured"
    sync_tree(cluster, repo)
    assert cluster.get("configmaps", "x")["data"] == {"v": "3"}


def test_what_moves_into_crds_is_not_deleted(cluster, repo):
    sync_tree(cluster, repo.write(released("app", config_map("x")) | {"root/z.yaml": config_map("z")}))
    before = [cluster.uid("configmaps", each) for each in "xz"]
    repo.remove("root/z.yaml")
    repo.write(released("app") | {"charts/app/crds/all.yaml": config_map("x") + config_map("z")})
    for _ in range(2):
        sync_tree(cluster, repo, "--prune")
        assert [cluster.uid("configmaps", each) for each in "xz"] == before


def with_widgets(cluster, repo, *more):
    group = f"{cluster.name}.example.com"
    definition = yaml.safe_load(crd(group))
    definition["spec"]["versions"].append(
        definition["spec"]["versions"][0] | {"name": "v2", "storage": False}
    )
    cluster.kubectl("apply", "-f-", stdin=yaml.safe_dump(definition))
    eventually(lambda: cluster.request("GET", f"/apis/{group}/v1"))
    sync_tree(cluster, repo.write(released("app", widget(group), *more) | {"root/s.yaml": config_map("s")}))
    return group, definition


def is_served(cluster, group, version):
    return f"{group}/{version}" in cluster.kubectl("api-versions")


@pytest.mark.parametrize("then", ["upgrade", "uninstall"])
def test_a_release_outlives_a_kind(cluster, repo, either_helm, then):
    group, _ = with_widgets(cluster, repo, config_map("old"))
    cluster.kubectl("delete", "crd", f"widgets.{group}")
    eventually(lambda: not is_served(cluster, group, "v1"))
    if then == "uninstall":
        repo.remove("root/app.yaml")
        sync_tree(cluster, repo, "--prune", "--allow-mass-prune")
        assert (installed(cluster), cluster.names()) == ([], ["s"])
        return
    repo.write(released("app", config_map("new")))
    assert results(cluster.diff(repo, "--path=root", status=1))["ConfigMap/new"]["action"] == "created"
    sync_tree(cluster, repo)
    assert (history(cluster), cluster.names()) == (["superseded", "deployed"], ["app", "new", "s"])


def test_an_object_outlives_its_api_version(cluster, repo, either_helm):
    group, definition = with_widgets(cluster, repo, widget(f"{cluster.name}.example.com", "dropped"))
    path = f"/apis/{group}/v2/namespaces/{cluster.name}/widgets"
    uid = cluster.request("GET", f"{path}/widget")["metadata"]["uid"]
    definition["spec"]["versions"][0]["served"] = False
    cluster.kubectl("apply", "-f-", stdin=yaml.safe_dump(definition))
    eventually(lambda: not is_served(cluster, group, "v1"))
    sync_tree(
        cluster, repo.write(released("app", manifest(f"{group}/v2", "Widget", "widget", spec={"size": 2})))
    )
    (live,) = cluster.request("GET", path)["items"]
    assert (live["metadata"]["uid"], live["spec"]) == (uid, {"size": 2})


def test_objects_that_a_crd_hides_are_not_forgotten(cluster, repo):
    group, definition = with_widgets(cluster, repo)
    for version in definition["spec"]["versions"]:
        version["served"] = False
    cluster.kubectl("apply", "-f-", stdin=yaml.safe_dump(definition))
    eventually(lambda: not is_served(cluster, group, "v1"))
    assert "its CRD serves no version" in sync_tree(cluster, repo.write(released("app")), status=1).out
    assert history(cluster) == ["deployed"]


def test_a_takeover_keeps_the_version_that_flux_gave_the_chart(cluster, repo):
    def chart(version):
        files = released("app", config_map("x", version="v{{ .Chart.Version }}"))
        return repo.write(
            files | {"charts/app/Chart.yaml": f"apiVersion: v2\nname: app\nversion: {version}\n"}
        )

    helm(cluster, "install", "app", chart("1.0.0+0123456789ab").path / "charts/app")
    for version, seen in (("1.0.0", "v1.0.0+0123456789ab"), ("1.0.1", "v1.0.1")):
        sync_tree(cluster, chart(version))
        assert cluster.get("configmaps", "x")["data"] == {"version": seen}
    assert history(cluster) == ["superseded", "superseded", "deployed"]


def mounting(env="", **source):
    body = yaml.safe_load(repeating(env))
    body["spec"]["template"]["spec"]["volumes"] = [{"name": "v", **source}]
    return "---\n" + yaml.safe_dump(body)


@pytest.mark.parametrize(("env", "spec"), [("A=1", {}), ("A=1 A=2", {}), ("A=1", CLIENT_SIDE)])
def test_a_volumes_default_source_gives_way(cluster, repo, either_helm, env, spec):
    steps = [{}, {"configMap": {"name": "c"}}, {"emptyDir": None}, {"secret": {"secretName": "s"}}, {}]
    for number, source in enumerate(steps):
        sync_tree(cluster, repo.write(released("app", mounting(env, **source), **spec)))
        live = cluster.get("deployments", "web")
        assert live["spec"]["template"]["spec"]["volumes"][0].keys() == {"name", *(source or ["emptyDir"])}
        if not number:
            cluster.kubectl("annotate", "deployment", "web", "theirs=1")
    assert (live["metadata"]["annotations"]["theirs"], container(cluster)["env"]) == ("1", variables(env))


def test_two_sources_in_the_chart_itself_stay_an_error(cluster, repo):
    sync_tree(cluster, repo.write(released("app", mounting())))
    repo.write(released("app", mounting(emptyDir={}, configMap={"name": "c"})))
    assert "more than 1 volume type" in sync_tree(cluster, repo, status=1).out


def test_crds_may_hold_repeats_nulls_and_strays(cluster, repo):
    group = f"{cluster.name}.example.com"
    definition = yaml.safe_load(crd(group))
    definition["spec"]["version"] = "v1"
    schema = {
        "type": "object",
        "properties": {"list": {"type": "array", "items": {"type": "string"}}, "n": {"type": "string"}},
    }
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = {
        "type": "object",
        "properties": {"spec": schema},
    }
    for n in "12":
        text = yaml.safe_dump(definition) + repeating(f"A=0 A={n}")
        text += manifest(f"{group}/v1", "Widget", "w", spec={"list": None, "n": n})
        repo.write(
            released("app", upgrade=NO_WAIT | {"crds": "CreateReplace"}) | {"charts/app/crds/all.yaml": text}
        )
        assert "Widget/w" in results(cluster.diff(repo, "--path=root", status=1))
        result = sync_tree(cluster, repo)
        assert "no such field: .spec.version" in result.out + result.err
        assert container(cluster)["env"] == variables(f"A=0 A={n}")
        assert cluster.request("GET", f"/apis/{group}/v1/namespaces/{cluster.name}/widgets/w")["spec"] == {
            "n": n
        }


def test_drift_is_corrected_past_a_stray_field_and_an_edit_in_the_way(cluster, repo):
    def chart(**drift):
        service = manifest("v1", "Service", "svc", spec={"ports": [{"name": "web", "port": 80}], "stray": 1})
        install = NO_WAIT | {"serverSideApply": False, "disableOpenAPIValidation": True}
        return repo.write(
            released("app", service, install=install, driftDetection={"mode": "enabled", **drift})
        )

    def ports():
        return [each["port"] for each in cluster.get("services", "svc")["spec"]["ports"]]

    sync_tree(cluster, chart())
    assert results(sync_tree(cluster, repo))["HelmRelease/app"]["action"] == "unchanged"
    cluster.patch("services", "svc", {"spec": {"ports": [{"name": "web", "port": 81}]}}, "kubectl-edit")
    sync_tree(cluster, repo)
    assert ports() == [80]
    cluster.kubectl("delete", "service", "svc")
    sync_tree(cluster, repo)
    assert (ports(), history(cluster)) == ([80], ["deployed"])


def test_a_correction_does_not_reset_an_ignored_field(cluster, repo):
    drift = {"mode": "enabled", "ignore": [{"paths": ["/spec/template/spec/volumes/0/secret"]}]}
    sync_tree(cluster, repo.write(released("app", mounting(emptyDir={}), driftDetection=drift)))
    volumes = [{"name": "v", "secret": {"secretName": "s", "defaultMode": 256}}]
    cluster.patch("deployments", "web", {"spec": {"template": {"spec": {"volumes": volumes}}}})
    assert "more than 1 volume type" in sync_tree(cluster, repo, status=1).out
    assert cluster.get("deployments", "web")["spec"]["template"]["spec"]["volumes"] == volumes


@pytest.mark.parametrize("spec", [{}, CLIENT_SIDE], ids=["default", "client-side"])
def test_a_hand_edit_in_the_way_of_an_upgrade_is_put_back(cluster, repo, spec):
    def service(**more):
        body = manifest("v1", "Service", "svc", spec={"ports": [{"name": "web", "port": 80}], **more})
        return repo.write(released("app", body, **spec))

    sync_tree(cluster, service(selector={"a": "1"}))
    edit = {"ports": [{"name": "web", "port": 81}], "publishNotReadyAddresses": True}
    before = cluster.patch("services", "svc", {"spec": edit}, "kubectl-edit")["spec"]
    for selector in ("b", "c"):
        sync_tree(cluster, service(selector={selector: "1"}))
        ports = [{"name": "web", "port": 80, "protocol": "TCP", "targetPort": 80}]
        assert cluster.get("services", "svc")["spec"] == before | {
            "ports": ports,
            "selector": {selector: "1"},
        }


def test_a_job_with_repeats_blocks_no_upgrade_and_is_no_drift(cluster, repo):
    task = yaml.safe_load(job("task"))
    task["spec"]["template"]["spec"]["containers"][0]["env"] = variables("A=1 A=2")
    for value in "12":
        objects = config_map("x", v=value), "---\n" + yaml.safe_dump(task)
        sync_tree(cluster, repo.write(released("app", *objects, driftDetection={"mode": "enabled"})))
    assert results(sync_tree(cluster, repo))["HelmRelease/app"]["action"] == "unchanged"
    assert cluster.get("configmaps", "x")["data"] == {"v": "2"}
