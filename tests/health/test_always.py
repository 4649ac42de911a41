"""Health with real Pods: in the agent, in a single sync, in `status`, and in the errors of waits."""

import json

import yaml

from tests.support.agent import running_agent
from tests.support.cluster import eventually
from tests.support.fleet import argo_unit, as_yaml, flux_unit
from tests.support.helm import VALUES_ONLY, released
from tests.support.manifests import config_map, crd, job, manifest, secret, widget, workload
from tests.support.pods import crashing, play_kubelet, pods, running, waiting
from tests.support.tenants import RBAC
from tests.support.trees import folders, kustomization, sync_tree

LOOP = "container main is in a crash loop: it exited with code 3"


def deployment(name, image, kind="Deployment"):
    return workload(name, kind, label=name).replace("example.invalid/image", image)


def healths(answer):
    return {
        f"{each['kind']}/{each['name']}": (each["health"], each["reason"]) for each in answer["objectHealth"]
    }


def units(answer):
    return {each["name"].rpartition("/")[2]: each for each in answer["units"]}


def stored(cluster):
    return cluster.status("-o", "json").json


def await_ready(cluster, name):
    eventually(lambda: cluster.get("deployments", name)["status"].get("availableReplicas"))


def test_the_agent_follows_health_although_nothing_waits(cluster, repo, relay):
    files = folders(root=kustomization("web"), web=deployment("web", "web:1") + config_map("web"))
    first = repo.write(files | released("app", deployment("app", "app:1"))).commit()
    with running_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:

        def reaches(unit, health, reason=None):
            def found():
                now = units(agent.status()).get(unit, {})
                return (now.get("health"), now.get("healthReason")) == (health, reason) and now

            return agent.until(found)

        assert units(agent.synced(first))["web"]["health"] != "healthy"
        play_kubelet(cluster, "web:1", running())
        pod = play_kubelet(cluster, "app:1", crashing(3, message="its last words"))
        reason = f"0 of 1 pods are available; pod {pod}: {LOOP}"
        reaches("web", "healthy")
        assert reaches("app", "unhealthy", f"Deployment/{cluster.name}/app: {reason}")["state"] == "synced"
        metrics = agent.get("/metrics")[1]
        assert 'keyhaul_objects{health="unhealthy"} 1.0' in metrics
        assert f'health="unhealthy",unit="HelmRelease/{cluster.name}/app"' in metrics

        wanted = {
            "ConfigMap/app": ("healthy", None),
            "ConfigMap/web": ("healthy", None),
            "Deployment/app": ("unhealthy", reason),
            "Deployment/web": ("healthy", None),
        }
        found = agent.until(lambda: now if healths(now := stored(cluster)) == wanted else None)
        assert (found["state"], found["health"], found["healthIsLive"]) == ("synced", "unhealthy", True)
        of_release = [each for each in found["objectHealth"] if each["name"] == "app"]
        assert {(each["unit"], each["file"]) for each in of_release} == {
            (f"HelmRelease/{cluster.name}/app", "root/app.yaml")
        }

        play_kubelet(cluster, "app:1", running())
        reaches("app", "healthy")
        agent.until(lambda: stored(cluster)["health"] == "healthy")
        assert stored(cluster)["changedAt"] == found["changedAt"]

        second = repo.write(folders(web=deployment("web", "web:2") + config_map("web"))).commit()
        assert units(agent.synced(second))["web"]["health"] != "healthy"
        pod = play_kubelet(cluster, "web:2", waiting("ErrImagePull", "not found"))
        reason = f"1 old pod remains; pod {pod}: container main cannot pull the image web:2: not found"
        reaches("web", "unhealthy", f"Deployment/{cluster.name}/web: {reason}")
        agent.until(lambda: reason in cluster.status("web").out)
    told = cluster.status().out
    assert (
        "unhealthy (objects: 1 unhealthy, 3 healthy); as of the last run, since no agent is running" in told
    )
    assert told.strip().endswith(reason)
    assert not [each for each in relay.requests if "/log" in each.path]


def test_a_wait_tells_of_the_pods_of_the_new_revision(cluster, repo):
    def commit(image):
        root = kustomization("web", wait=True, timeout="10m")
        repo.write(folders(root=root, web=deployment("web", image))).commit()

    repo.write(released("app", deployment("app", "app:1"), install={}))
    commit("web:1")
    with running_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:

        def waits_because(cause):
            what = f"Deployment/{cluster.name}/web to be ready"
            wanted = {"waitingFor": what, "reason": f"waiting for {what}; {cause}"}
            agent.until(lambda: wanted.items() <= units(agent.status()).get("web", {}).items())

        waits_because(f"pod {play_kubelet(cluster, 'web:1', crashing(3))}: {LOOP}")
        pod = play_kubelet(cluster, "app:1", crashing(3))
        reason = f"waiting for helm to find revision 1 ready; pod {pod}: {LOOP}"
        agent.until(lambda: units(agent.status())["app"]["reason"] == reason)
        agent.until(lambda: units(stored(cluster))["app"]["health"] == "unhealthy")
        commit("web:2")
        pod = play_kubelet(cluster, "web:2", waiting("ContainerCreating"))
        about = {"kind": "Pod", "namespace": cluster.name, "name": pod, "uid": cluster.uid("pods", pod)}
        said = 'MountVolume.SetUp failed for volume "tls" : secret "tls" not found'
        event = {"metadata": {"name": "a"}, "involvedObject": about, "reason": "FailedMount", "message": said}
        cluster.request("POST", cluster.path("events"), event)
        waits_because(f"pod {pod}: it cannot be set up: {said}")


def test_a_refusal_of_pods_is_told_for_each_kind(cluster, repo):
    cluster.kubectl("create", "quota", "none", "--hard=pods=0")
    eventually(lambda: cluster.get("resourcequotas", "none")["status"].get("used"))
    cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": cluster.name}})
    kinds = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
    text = "".join(deployment(kind.lower(), "app:1", kind) for kind in kinds) + job("job")
    tolerant = list(yaml.safe_load_all(text))
    for each in tolerant:
        each["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    repo.write({"all.yaml": yaml.safe_dump_all(tolerant)})
    cause = (
        "; its pods cannot be made: exceeded quota: none, requested: pods=1, used: pods=0, limited: pods=0"
    )

    def are_all_told():
        found = healths(cluster.sync(repo).json).values()
        return [(health, reason.endswith(cause)) for health, reason in found] == [("unhealthy", True)] * 5

    eventually(are_all_told)
    errors = cluster.sync(repo, "--wait", "--timeout=1s", status=1).json["errors"]
    assert [each["message"].endswith(cause) for each in errors] == [True] * 5


def test_helms_failure_names_the_pods_and_nothing_made_of_a_secret(cluster, repo, age_key):
    def write(**spec):
        template = deployment("app", "{{ .Values.password | sha256sum | trunc 12 }}.example/app")
        files = released(
            "app", template.replace("image: {{", "image: x{{"), values={"password": "hunter22"}, **spec
        )
        files["root/app.yaml"] = age_key.encrypt(files["root/app.yaml"], "app.yaml", *VALUES_ONLY)
        repo.write(files)

    write()
    sync_tree(cluster, repo, "--keys", age_key.file)
    image = eventually(lambda: pods(cluster))[0]["spec"]["containers"][0]["image"]
    host = image.partition("/")[0]
    pod = play_kubelet(cluster, image, waiting("ErrImagePull", f"lookup {host}: no such host"))
    cause = f"pod {pod}: container main cannot pull the image <masked>: lookup <masked> no such host"

    write(upgrade={}, timeout="2s", commonMetadata={"labels": {"new": "revision"}})
    result = sync_tree(cluster, repo, "--keys", age_key.file, status=1)
    assert result.json["errors"][0]["details"][0] == f"Deployment/{cluster.name}/app: {cause}"
    assert healths(result.json)["Deployment/app"] == ("unhealthy", f"0 of 1 pods are available; {cause}")
    assert host[:13] not in result.out + result.err + cluster.status("-o", "json", status=1).out


def test_what_a_failed_install_did_not_reach_is_missing(cluster, repo):
    hook = job("migrate", {"annotations": {"helm.sh/hook": "pre-install"}})
    repo.write(released("app", hook, timeout="1s"))
    found = sync_tree(cluster, repo, status=1).json
    assert healths(found) == {"ConfigMap/app": ("missing", "it does not exist")}
    assert units(found)["app"]["health"] == "missing"


def test_a_tenant_is_shown_only_what_its_account_may_read(cluster, repo):
    def allow(*verbs):
        rules = [{"apiGroups": ["apps"], "resources": ["deployments", "replicasets"], "verbs": list(verbs)}]
        subject = {"kind": "ServiceAccount", "name": "team", "namespace": cluster.name}
        role = {"apiGroup": RBAC, "kind": "Role", "name": "team"}
        text = manifest(f"{RBAC}/v1", "Role", "team", rules=rules)
        text += manifest(f"{RBAC}/v1", "RoleBinding", "team", roleRef=role, subjects=[subject])
        cluster.kubectl("apply", "-f", "-", stdin=text)

    def health():
        return healths(sync_tree(cluster, repo).json)["Deployment/web"]

    allow("*")
    repo.write(
        folders(root=kustomization("team", serviceAccountName="team"), team=deployment("web", "web:1"))
    )
    sync_tree(cluster, repo)
    play_kubelet(cluster, "web:1", crashing(3))
    account = f"system:serviceaccount:{cluster.name}:team"
    reason = f"0 of 1 pods are available; its pods' reason is unknown, since {account} may not list pods"
    eventually(lambda: health() == ("progressing", reason))

    allow("create", "patch")
    eventually(lambda: health()[0] == "unknown")


def test_a_sync_that_finds_nothing_changed_reads_no_status_and_no_record(cluster, repo, relay):
    repo.write(folders(root=deployment("web", "web:1") + config_map("web")) | released("app"))
    sync_tree(cluster, repo)
    play_kubelet(cluster, "web:1", running())
    await_ready(cluster, "web")
    assert set(healths(sync_tree(cluster, repo).json).values()) == {("healthy", None)}

    relay.requests.clear()
    assert healths(sync_tree(cluster, repo).json) == dict.fromkeys(
        ("ConfigMap/app", "ConfigMap/web", "Deployment/web"), ("healthy", None)
    )
    own = [each for each in relay.requests if f"/namespaces/{cluster.name}/" in each.path]
    assert [each.path for each in own if "PartialObjectMetadata" not in json.dumps(each.headers)] == []
    assert relay.writes() == []
    assert "objectHealth" not in sync_tree(cluster, repo, "--dry-run").json


def test_health_goes_by_the_rules_that_waiting_uses(cluster, repo):
    group = f"{cluster.name}.example.com"
    cluster.kubectl("apply", "-f", "-", stdin=crd(group))
    cluster.await_crd(f"widgets.{group}")
    rule = {"apiVersion": f"{group}/v1", "kind": "Widget", "current": "false", "failed": "spec.size == 1"}
    script = {
        f"resource.customizations.health.{group}_Widget": 'return {status = "Degraded", message = "Split"}'
    }
    root = kustomization("cel", healthCheckExprs=[rule]) + argo_unit(cluster, "lua") + widget(group, "plain")
    root += config_map("argocd-cm", **script)
    repo.write(folders(root=root, cel=widget(group, "cel"), lua=widget(group, "lua"))).commit()
    repo.git("remote", "add", "origin", "https://git.invalid/team/cluster.git")
    found = healths(sync_tree(cluster, repo).json)
    assert [found[f"Widget/{name}"] for name in ("plain", "cel", "lua")] == [
        ("healthy", None),
        ("unhealthy", "the `failed` expression of healthCheckExprs is true"),
        ("unhealthy", "its health check in argocd-cm says Degraded: Split"),
    ]


def test_the_hub_follows_the_health_of_a_spokes_objects(cluster, spoke, repo):
    root = as_yaml(spoke.flux_secret()) + flux_unit(cluster, "web", "spoke")
    revision = repo.write(folders(root=root, web=deployment("web", "web:1"))).commit()
    with running_agent(cluster, repo, "--path=root") as agent:
        assert units(agent.synced(revision))["web"]["health"] != "healthy"
        stuck = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}
        status = {"status": {"observedGeneration": 1, "conditions": [stuck]}}
        spoke.request("PATCH", spoke.path("deployments", "web/status"), status)
        agent.until(lambda: units(agent.status())["web"]["health"] == "unhealthy")
        agent.until(lambda: f"unhealthy  Deployment/{cluster.name}/web on " in cluster.status("web").out)
        spoke.kill()
        agent.until(lambda: units(agent.status())["web"]["health"] == "unknown")


GONE = ("missing", "it does not exist")


def untended(cluster, repo):
    """A release, a unit to suspend and one to break. Returns their commit."""
    units = kustomization("held") + kustomization("broken")
    files = folders(root=units, held=config_map("held") + config_map("kept"), broken=config_map("broken"))
    return repo.write(files | released("app", secret("app", a="b"))).commit()


def neglect(repo):
    units = kustomization("held", suspend=True) + kustomization("broken")
    return repo.write(folders(root=units, broken="kind: [\n")).commit()


LEFT = {
    **dict.fromkeys(("ConfigMap/app", "ConfigMap/held", "ConfigMap/broken"), GONE),
    **dict.fromkeys(("ConfigMap/kept", "Secret/app"), ("healthy", None)),
}


def test_the_agent_misses_what_nothing_would_make_again_and_reads_nothing_else(cluster, repo, relay):
    def now():
        return healths(cluster.status("-o", "json", status=1).json)

    first = untended(cluster, repo)
    with running_agent(cluster, repo, "--path=root", "--git-poll-interval=1s") as agent:
        agent.synced(first)
        agent.reaches(state="failed", revision=neglect(repo))
        agent.until(lambda: units(agent.status())["held"]["state"] == "paused")
        agent.until(lambda: {each["health"] for each in agent.status()["units"]} == {"healthy"})
        relay.requests.clear()
        cluster.patch("configmaps", "kept", {"data": {"a": "edited"}})
        cluster.kubectl("delete", "configmap", "app", "held", "broken")
        agent.until(lambda: now() == LEFT)
        assert not [each.path for each in relay.requests if "/configmaps/kept" in each.path]
        cluster.kubectl("create", "configmap", "held")
        agent.until(lambda: now() == LEFT | {"ConfigMap/held": ("healthy", None)})


def test_a_single_sync_misses_what_it_does_not_make_again(cluster, repo):
    untended(cluster, repo)
    sync_tree(cluster, repo)
    neglect(repo)
    cluster.kubectl("delete", "configmap", "app", "held", "broken")
    assert healths(sync_tree(cluster, repo, status=1).json) == LEFT
