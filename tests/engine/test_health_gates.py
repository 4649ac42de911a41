"""Health checks from argocd-cm gate waves, hooks, rollouts and parents, against the real API server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.test_argo_gates import HEALTH_CHECK, WAVE, app, rolling, sync
from tests.support.cluster import eventually
from tests.support.manifests import annotated, config_map, manifest, namespace, secret, workload
from tests.support.trees import folders, states

__all__ = ["app"]

FOR_MAPS = "resource.customizations.health.ConfigMap"
BY_LABEL = "return {status = (obj.metadata.labels or {}).health or obj.data.health, message = 'as told'}"
ALWAYS = "return {status = 'Healthy'}"
LATE = secret("late", annotated(WAVE, "1"))


def settings(**data):
    return config_map("argocd-cm", **data)


def told(name, health, metadata=None):
    return config_map(name, metadata, health=health)


def test_a_wave_waits_until_the_script_says_healthy(cluster, repo, app):
    repo.write(
        folders(root=app("shop") + settings(**{FOR_MAPS: BY_LABEL}), shop=told("a", "Progressing") + LATE)
    )
    assert "says Progressing: as told" in sync(cluster, repo, "--timeout=1s", status=1).out
    assert not cluster.get("secrets", "late")
    repo.write(folders(shop=told("a", "Progressing") + told("b", "Suspended") + LATE))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(sync, cluster, repo)
        eventually(lambda: cluster.get("configmaps", "b"))
        for name in "ab":
            assert not cluster.get("secrets", "late")
            cluster.patch("configmaps", name, {"metadata": {"labels": {"health": "Healthy"}}})
        assert result.result().json["ok"]
    assert cluster.get("secrets", "late")


def test_a_script_replaces_a_built_in_check(cluster, repo, app):
    check = {"resource.customizations": "apps/*:\n  health.lua: return {status = 'Healthy'}"}
    sync(cluster, repo.write(folders(root=app("shop") + settings(**check), shop=workload("w") + LATE)))
    assert cluster.get("secrets", "late")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("if true", "is not valid Lua"),
        ("return {status = 'Degraded', message = 'saw ' .. obj.data.key:reverse()}", "saw <masked>"),
    ],
)
def test_a_failing_script_stops_the_wave_and_shows_no_secret(cluster, repo, app, script, words):
    check = {
        f"resource.customizations.{key}.Secret": each
        for key, each in (("health", script), ("useOpenLibs", "1"))
    }
    repo.write(folders(root=app("shop") + settings(**check), shop=secret("a", key="password") + LATE))
    assert words in sync(cluster, repo, status=1).out
    assert not cluster.get("secrets", "late")


def test_an_application_cannot_bring_its_own_checks(cluster, repo, app):
    elsewhere = f"{cluster.name}-own"
    own = config_map("argocd-cm", {"namespace": elsewhere}, **{FOR_MAPS: ALWAYS}, health="Healthy")
    contents = namespace(elsewhere) + own + told("a", "Degraded") + LATE
    repo.write(folders(root=app("shop") + settings(**{FOR_MAPS: BY_LABEL}), shop=contents))
    assert "says Degraded" in sync(cluster, repo, status=1).out
    assert not cluster.get("secrets", "late")


def test_a_hook_is_judged_by_its_script(cluster, repo, app):
    hook = annotated("argocd.argoproj.io/hook", "PreSync")
    root = app("shop") + settings(**{FOR_MAPS: BY_LABEL})
    repo.write(folders(root=root, shop=told("h", "Unknown", hook) + secret("late")))
    assert "hook failed: its health check" in sync(cluster, repo, status=1).out
    assert not cluster.get("secrets", "late")
    sync(cluster, repo.write(folders(shop=told("h", "Healthy", hook) + secret("late"))))
    assert cluster.get("secrets", "late")


def test_a_rollout_goes_by_the_scripts_of_objects_and_of_children(cluster, repo, app):
    root = app.set(["dev", "prod"], strategy=rolling({"env": "dev"}, {"env": "prod"}))
    root += settings(**{FOR_MAPS: BY_LABEL, HEALTH_CHECK: "return obj.status.health"})
    ignored = told("c", "Degraded", annotated("argocd.argoproj.io/ignore-healthcheck", "true"))
    repo.write(folders(root=root, prod=secret("late")))
    for own, below in (("Degraded", "Healthy"), ("Healthy", "Degraded")):
        repo.write(folders(dev=told("a", own) + app("below") + ignored, below=told("b", below)))
        assert states(sync(cluster, repo, status=1))["prod"] == "out-of-sync"
    sync(cluster, repo.write(folders(below=told("b", "Healthy"))))
    assert cluster.get("secrets", "late")


DEMANDING = """
    local s = obj.status
    if obj.metadata.name ~= "db" or obj.spec.source.path ~= "db" then return {status = "Degraded"} end
    local is_done = s.sync.status == "Synced" and #s.sync.revision == 40
        and s.resources[1].kind == "ConfigMap"
    if is_done and s.operationState.phase == "Succeeded" then return {status = s.health.status} end
    return {status = "Degraded", message = s.sync.status}
"""


def test_a_parent_waits_for_what_the_script_makes_of_its_childs_status(cluster, repo, app):
    root = app("parent") + settings(**{FOR_MAPS: BY_LABEL, HEALTH_CHECK: DEMANDING})
    repo.write(folders(root=root, parent=app("db") + LATE, db=told("a", "Progressing")))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(sync, cluster, repo)
        eventually(lambda: cluster.get("configmaps", "a"))
        assert not cluster.get("secrets", "late")
        cluster.patch("configmaps", "a", {"metadata": {"labels": {"health": "Healthy"}}})
        assert result.result().json["ok"]
    assert cluster.get("secrets", "late")


@pytest.mark.parametrize(("status", "goes_on"), [("Healthy", True), ("Progressing", False)])
def test_the_script_for_applications_may_overrule_the_child(cluster, repo, app, status, goes_on):
    root = app("parent") + settings(**{HEALTH_CHECK: f"return {{status = '{status}'}}"})
    child = workload("w") if goes_on else config_map("a")
    repo.write(folders(root=root, parent=app("db") + LATE, db=child))
    sync(cluster, repo, "--timeout=1s", status=int(not goes_on))
    assert bool(cluster.get("secrets", "late")) is goes_on


def test_a_wave_waits_for_a_known_kind_that_has_no_status_yet(cluster, repo, app):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 1}
    budget = manifest("policy/v1", "PodDisruptionBudget", "a", spec=spec)
    repo.write(folders(root=app("shop"), shop=budget + LATE))
    assert "has reported nothing yet" in sync(cluster, repo, "--timeout=1s", status=1).out
    found = {"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "message": ""}
    status = {"observedGeneration": 1, "conditions": [found | {"lastTransitionTime": "2030-01-01T00:00:00Z"}]}
    patch = json.dumps({"status": status})
    cluster.kubectl("patch", "pdb/a", "--subresource=status", "--type=merge", "-p", patch)
    sync(cluster, repo)
    assert cluster.get("secrets", "late")


def test_a_script_for_application_sets_sees_their_conditions_and_applications(cluster, repo, app):
    script = """
        local first = obj.status.conditions[1]
        assert(first.type == "ErrorOccurred" and first.status == "False")
        return obj.status.resources[1].health
    """
    root = app("parent") + settings(**{FOR_MAPS: BY_LABEL, f"{HEALTH_CHECK}Set": script})
    repo.write(folders(root=root, parent=app.set(["db"]) + LATE, db=told("a", "Degraded")))
    assert "says Degraded" in sync(cluster, repo, "--timeout=20s", status=1).out
    assert not cluster.get("secrets", "late")
    sync(cluster, repo.write(folders(db=told("a", "Healthy"))), "--timeout=20s")
    assert cluster.get("secrets", "late")
