"""An Application's delete hooks and its options for pruning and retries, against the real API server.

No garbage collector runs here, so the finalizer that a propagation policy sets stays to be seen.
"""

import asyncio
import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from keyhaul.engine.queue import Backoff, Ending, Queue, Trigger
from tests.dialects.test_argo_plugins import defined
from tests.engine.test_argo_gates import refused
from tests.engine.test_promises import agent_of, make_ready, unit_reaches
from tests.support.argo import app_project, application, follow_root, unit_of
from tests.support.cluster import actions, codes, eventually
from tests.support.hooks import complete
from tests.support.manifests import annotated, claim, config_map, job, manifest, secret, workload
from tests.support.sops import CANARY
from tests.support.trees import folders, sync_tree

ARGO = "argocd.argoproj.io"
FINALIZER = f"resources-finalizer.{ARGO}"
STAYS = config_map("stays")
PRE, POST = annotated(f"{ARGO}/hook", "PreDelete"), annotated("helm.sh/hook", "post-delete")
CONFIRMED = {"metadata": {"annotations": {"keyhaul.dev/prune": "enabled"}}}


@pytest.fixture
def app(cluster, repo):
    def declared(*options, name="shop", path="shop", finalizer=FINALIZER, metadata=None, retry=None, **spec):
        return STAYS + application(
            name,
            {"repoURL": repo.url, "path": path},
            {"finalizers": [finalizer] if finalizer else [], **(metadata or {})},
            destination={"name": "in-cluster", "namespace": cluster.name},
            syncPolicy={"automated": {"prune": True}, "syncOptions": list(options), "retry": retry},
            **spec,
        )

    return declared


@pytest.fixture
def sync(cluster, repo):
    def run(*options, status=0, prunes=True, **contents):
        if contents:
            repo.write(folders(**contents)).commit()
        return sync_tree(cluster, repo.url, *["--prune"] * prunes, *options, status=status)

    return run


def options(text):
    return annotated(f"{ARGO}/sync-options", text)


def inventory(cluster):
    return gzip.decompress(base64.b64decode(cluster.inventory_secret()["data"]["inventory"])).decode()


def test_the_hooks_run_around_the_deletion_and_only_once(cluster, app, sync):
    sync(root=app(), shop=config_map("own") + job("backup", PRE) + job("sweep", POST))
    assert (cluster.names(), cluster.names("jobs")) == (["own", "stays"], [])
    assert actions(sync(root=STAYS, prunes=False))["own"] == "stale"
    assert actions(sync("--dry-run")) == {
        "stays": "unchanged",
        "backup": "created",
        "own": "pruned",
        "sweep": "created",
    }
    assert cluster.names("jobs") == []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sync)
        eventually(lambda: cluster.uid("jobs", "backup"))
        assert (cluster.names(), cluster.names("jobs")) == (["own", "stays"], ["backup"])
        complete(cluster, "backup")
        eventually(lambda: cluster.uid("jobs", "sweep"))
        assert (cluster.names(), cluster.names("jobs")) == (["stays"], ["sweep"])
        complete(cluster, "sweep")
        running.result()
    assert actions(sync()) == {"stays": "unchanged"}
    assert "shop" not in [each["name"].rpartition("/")[2] for each in json.loads(inventory(cluster))["units"]]


def test_a_hook_that_fails_holds_the_objects_and_is_tried_again(cluster, app, sync):
    sync(root=app(), shop=config_map("own") + job("backup", PRE) + config_map("after", POST))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sync, root=STAYS, status=1)
        first = eventually(lambda: cluster.uid("jobs", "backup"))
        conditions = [{"type": each, "status": "True"} for each in ("FailureTarget", "Failed")]
        status = {"startTime": "2026-01-01T00:00:00Z", "conditions": conditions}
        cluster.patch("jobs", "backup/status", {"status": status})
        assert (codes(running.result()), cluster.names()) == (["hook-failed"], ["own", "stays"])
        running = pool.submit(sync)
        eventually(lambda: cluster.uid("jobs", "backup") not in (None, first))
        complete(cluster, "backup")
        running.result()
    assert cluster.names() == ["after", "stays"]


def test_a_refused_post_delete_hook_stays_due_and_its_secret_stays_sealed(cluster, app, sync):
    hook = secret("last", POST, token=CANARY)
    sync(root=app(), shop=config_map("own") + hook)
    assert not {CANARY, base64.b64encode(CANARY.encode()).decode()} & set(inventory(cluster).split('"'))
    cluster.request("POST", cluster.path("secrets"), {"metadata": {"name": "last"}})
    result = sync(root=STAYS, status=1)
    assert (actions(result)["own"], "did not make" in result.err) == ("pruned", True)
    cluster.request("DELETE", cluster.path("secrets", "last"))
    assert actions(sync())["last"] == "created"
    assert base64.b64decode(cluster.get("secrets", "last")["data"]["token"]).decode() == CANARY


@pytest.mark.parametrize("how", ["renamed", "without a finalizer"])
def test_no_hook_runs_for_objects_that_stay(cluster, app, sync, how):
    root = app() if how == "renamed" else app(finalizer=None)
    sync(root=root, shop=config_map("own") + config_map("wipe", PRE) + config_map("after", POST))
    result = sync(root=app(name="store") if how == "renamed" else STAYS)
    assert "its delete hooks do not run" in json.dumps(result.json["warnings"])
    assert "wipe" not in actions(result)
    assert (cluster.names(), sync().json["warnings"]) == (["own", "stays"], [])


def test_when_only_some_objects_move_the_rest_waits_for_a_confirmation(cluster, app, sync):
    sync(root=app(), shop=config_map("moves") + config_map("goes") + config_map("wipe", PRE))
    assert "still declared" in sync(root=STAYS + config_map("moves"), status=1).err
    cluster.patch("configmaps", "goes", CONFIRMED)
    assert ("wipe" in actions(sync()), cluster.names()) == (False, ["moves", "stays"])


@pytest.mark.parametrize("has_arrived_before", [False, True])
def test_no_hook_runs_when_a_rename_changes_the_names_of_a_chart(
    cluster, repo, app, sync, has_arrived_before
):
    templates = config_map("NAME-own") + config_map("NAME-wipe", PRE)
    chart = {"Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n"}
    chart["templates/all.yaml"] = templates.replace("NAME", "{{ .Release.Name }}")
    repo.write({f"shop/{name}": text for name, text in chart.items()})
    sync(root=app() + app(name="store").removeprefix(STAYS) * has_arrived_before)
    result = sync(root=app(name="store"), status=int(not has_arrived_before))
    if not has_arrived_before:
        assert "may only have been renamed" in result.err
        assert ("shop-wipe" in actions(sync(status=1)), "shop-own" in cluster.names()) == (False, True)
        cluster.patch("configmaps", "shop-own", CONFIRMED)
        result = sync()
    assert ("shop-wipe" in actions(result), cluster.names()) == (has_arrived_before, ["stays", "store-own"])


def test_a_plugin_that_prints_nothing_prunes_nothing(cluster, repo, sync):
    sources = [{"repoURL": repo.url, "path": "plain"}, {"repoURL": repo.url, "path": "shop"}]
    sources[1]["plugin"] = {"name": "mine"}
    root = defined("cat $ARGOCD_APP_NAME.yaml | sed s/a/a/", namespace=cluster.name)
    for name, own in (("app", sources), ("twin", sources[1:])):
        root += application(
            name,
            metadata={"namespace": cluster.name},
            sources=own,
            destination={"name": "in-cluster", "namespace": cluster.name},
            syncPolicy={"automated": {"prune": True}},
        )
    repo.write({"shop/app.yaml": config_map("made"), "shop/twin.yaml": config_map("twin")})
    sync("--manifest-generation", root=root, plain=STAYS)
    (repo.path / "shop/app.yaml").rename(repo.path / "shop/other.yaml")
    repo.commit()
    assert "printed nothing" in sync("--manifest-generation", status=1).err
    assert cluster.names() == ["argocd-cmp-cm", "made", "stays", "twin"]


def test_a_held_claim_holds_the_hooks(cluster, app, sync):
    sync(root=app(), shop=claim("data") + config_map("own") + config_map("wipe", PRE))
    result = sync(root=STAYS, status=1)
    assert (codes(result), cluster.names()) == (["prune-held"], ["own", "stays"])
    assert "created" not in actions(result).values()


def test_a_namespace_outlasts_the_hook_that_runs_in_it(cluster, app, sync):
    name = f"{cluster.name}-own"
    hook = config_map("after", POST | {"namespace": name})
    sync(root=app(), shop=manifest("v1", "Namespace", name) + hook)
    assert codes(sync(root=STAYS, status=1)) == ["prune-held"]
    sync("--allow-mass-prune")
    assert cluster.get("configmaps", "after", name)
    assert cluster.request("GET", f"/api/v1/namespaces/{name}")["status"]["phase"] == "Terminating"


def test_a_project_forbids_a_hook_even_when_it_leaves_too(cluster, app, sync):
    project = app_project(destinations=[{"server": "*", "namespace": cluster.name}])
    hook = config_map(cluster.name, PRE | {"namespace": "default"})
    sync(root=app(project="team") + project, shop=config_map("own") + hook)
    result = sync(root=STAYS, status=1)
    assert ("does not permit" in result.err, cluster.names()) == (True, ["own", "stays"])
    assert "created" not in actions(result).values()


@pytest.mark.parametrize(
    ("option", "finalizer", "leaves", "expected"),
    [
        ("orphan", FINALIZER, False, ["orphan"]),
        ("foreground", FINALIZER, False, ["foregroundDeletion"]),
        ("orphan", f"{FINALIZER}/foreground", True, ["foregroundDeletion"]),
        ("orphan", f"{FINALIZER}/background", True, None),
    ],
)
def test_propagation(cluster, app, sync, option, finalizer, leaves, expected):
    root = app(f"PrunePropagationPolicy={option}", finalizer=finalizer)
    sync(root=root, shop=config_map("kept") + workload("web"))
    sync(**{"root": STAYS} if leaves else {"shop": config_map("kept")})
    found = cluster.get("deployments", "web")
    assert (found and found["metadata"]["finalizers"]) == expected


@pytest.mark.parametrize("where", ["Prune", "Delete", "object", "Application"])
def test_a_confirmation_is_given_on_the_live_object(cluster, app, sync, where):
    own = config_map("own", options("Prune=confirm") if where == "object" else None)
    root = app(f"{where}=confirm") if where in ("Prune", "Delete") else app()
    root = app(metadata=options("Prune=confirm")) if where == "Application" else root
    sync(root=root, shop=config_map("kept", options("Delete=false")) + own)
    change = {"shop": config_map("kept")} if where in ("Prune", "object") else {"root": STAYS}
    assert actions(sync("--allow-mass-prune", status=1, **change))["own"] == "held"
    cluster.patch("configmaps", "own", CONFIRMED)
    sync()
    assert cluster.names() == ["kept", "stays"]


@pytest.mark.parametrize("is_own", [False, True])
def test_prune_last_waits_for_the_rest_to_be_healthy(cluster, app, sync, is_own):
    old = config_map("old", options("PruneLast=true") if is_own else None)
    sync(root=app() if is_own else app("PruneLast=true"), shop=old)
    assert actions(sync("--timeout=200ms", shop=workload("web"), status=1))["old"] == "held"
    make_ready(cluster, "web")
    assert actions(sync())["old"] == "pruned"


def test_an_earlier_wave_stays_until_the_later_one_has_gone(cluster, app, sync):
    late = config_map("late", annotated(f"{ARGO}/sync-wave", "1") | {"finalizers": ["kubernetes.io/test"]})
    sync(root=app(), shop=config_map("early") + late)
    assert actions(sync("--timeout=200ms", root=STAYS, status=1))["early"] == "held"
    cluster.patch("configmaps", "late", {"metadata": {"finalizers": None}})
    sync()
    assert cluster.names() == ["stays"]


@pytest.mark.parametrize(
    ("written", "waits"),
    [
        ({}, [5, 10, 20, 40, 80, 160, 180]),
        ({"duration": "10", "factor": 3, "maxDuration": "2m"}, [10, 30, 90, 120]),
        ({"duration": "1h", "maxDuration": "0"}, [3600, 7200]),
        ({"duration": "0s", "factor": 0}, [1, 1]),
        ({"duration": "1d"}, [5]),
    ],
)
def test_the_waits_between_retries(repo, written, waits):
    root = application(syncPolicy={"retry": {"limit": -1, "refresh": True, "backoff": written}})
    policy = unit_of(follow_root(repo.write({"app/a.yaml": STAYS}), root)).policy
    assert [Backoff(*policy.backoff).after(each + 1) for each in range(len(waits))] == waits
    assert policy.retries is None


def test_a_refused_sync_is_not_tried_beyond_its_limit(cluster, repo, app):
    elsewhere = f"{cluster.name}-late"
    shop = config_map("late", {"namespace": elsewhere}) + config_map("bad", **{"bad key": "x"})
    repo.write(folders(root=app(retry={"limit": 0}), shop=shop))
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "shop", state="failed")
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": elsewhere}})
        assert "bad key" in refused(cluster)
        assert cluster.get("configmaps", "late", elsewhere) is None
        refused(cluster, "shop")
        assert cluster.get("configmaps", "late", elsewhere)


def test_the_agent_runs_the_hooks(cluster, repo, app):
    repo.write(folders(root=app(), shop=config_map("own") + job("backup", PRE) + config_map("after", POST)))
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "shop", state="synced")
        repo.write(folders(root=STAYS)).commit()
        agent.until(lambda: cluster.uid("jobs", "backup"))
        complete(cluster, "backup")
        agent.until(lambda: cluster.names() == ["after", "stays"])


def test_the_queue_keeps_to_a_units_own_back_off():
    async def fail(run):
        run.backoff = Backoff(600, 3600, 3)
        return Ending.FAILED

    async def waits():
        queue, found = Queue(fail, on_due=lambda _: None, longest_retry=60), []
        for _ in range(3):
            await queue.wake("shop", Trigger.FULL).ended.wait()
            found.append(round((queue.next_due() - asyncio.get_running_loop().time()) / 600))
        return found, queue.is_resting("shop")

    assert asyncio.run(waits()) == ([1, 3, 6], True)
