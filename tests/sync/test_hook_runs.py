"""No kubelet runs here, so the tests set each Job's and Pod's status themselves."""

import asyncio

import pytest

from keyhaul.apply.hooks import HookFailedError, await_earlier_runs, clean_up_hooks, run_hook
from keyhaul.errors import InterruptedWaitError, NotReadyError, OwnershipError, RejectedError
from keyhaul.model import Hook
from keyhaul.state.settings import SyncSettings
from keyhaul.waiting import listener
from tests.support.cluster import eventually
from tests.support.hooks import add_pod, complete, container, start
from tests.support.manifests import annotated, config_map, job, manifest, pod_template
from tests.support.objects import Objects

HOOK = annotated("argocd.argoproj.io/hook", "PreSync")
TIME = "2026-01-01T00:00:00Z"


def run(cluster, text, *delete_when, seconds=60, meanwhile=lambda: None, dry_run=False, adopt=False):
    objects, hook = Objects(cluster), Hook(("PreSync",), delete_when)
    settings = SyncSettings(objects.name, timeout=seconds, dry_run=dry_run, adopt=adopt)
    return objects.call(lambda c, d: run_hook(c, d, objects.target(d, text, hook), settings), meanwhile)


def clean_up(cluster, hook_run, succeeded):
    assert Objects(cluster).call(lambda c, _: clean_up_hooks(c, [hook_run], succeeded=succeeded)) == []


def finish(cluster, *conditions, **status):
    [name] = eventually(lambda: cluster.names("jobs"))
    listed = [{"type": each, "status": "True", "reason": "Because"} for each in conditions]
    cluster.patch("jobs", f"{name}/status", {"status": {"startTime": TIME, "conditions": listed, **status}})


def test_a_job_with_a_generated_name_runs_to_completion(cluster):
    text = job("x").replace("  name: x", "  generateName: migrate-")
    done = run(
        cluster,
        text,
        "HookSucceeded",
        meanwhile=lambda: finish(cluster, "SuccessCriteriaMet", "Complete", completionTime=TIME),
    )
    clean_up(cluster, done, succeeded=False)
    assert cluster.names("jobs") == [done.id.name]
    assert done.id.name.startswith("migrate-")
    clean_up(cluster, done, succeeded=True)
    assert cluster.names("jobs") == []


def test_a_failed_job_raises_and_can_be_cleaned_up(cluster):
    text = job("x") + "  ttlSecondsAfterFinished: 0\n"
    with pytest.raises(HookFailedError, match=r"x\.yaml:1: Job/.*/x: hook failed: Because") as failure:
        run(cluster, text, "HookFailed", meanwhile=lambda: finish(cluster, "FailureTarget", "Failed"))
    assert cluster.get("jobs", "x")["spec"]["ttlSecondsAfterFinished"] == 30
    clean_up(cluster, failure.value.run, succeeded=False)
    assert cluster.names("jobs") == []


def test_a_pod_must_end_and_not_only_be_ready(cluster):
    cluster.request("POST", cluster.path("serviceaccounts"), {"metadata": {"name": "runner"}})
    text = manifest(
        "v1", "Pod", "x", spec=pod_template(restart="Never")["spec"] | {"serviceAccountName": "runner"}
    )
    with pytest.raises(HookFailedError, match="its phase is Pending"):
        run(cluster, text, "HookSucceeded", seconds=0)
    cluster.patch(
        "pods",
        "x/status",
        {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
    )
    with pytest.raises(HookFailedError, match="its phase is Running") as failure:
        run(cluster, text, "HookSucceeded", seconds=0)
    assert "earlier sync" in failure.value.hint
    cluster.patch("pods", "x/status", {"status": {"phase": "Succeeded"}})
    assert run(cluster, text, "HookSucceeded").uid == failure.value.run.uid


def test_the_last_run_is_replaced_and_its_clean_up_spares_the_new_one(cluster):
    first = run(cluster, config_map("x", HOOK), "HookSucceeded")
    second = run(cluster, config_map("x", HOOK), "BeforeHookCreation")
    clean_up(cluster, first, succeeded=True)
    assert first.uid != second.uid == cluster.get("configmaps", "x")["metadata"]["uid"]


def test_a_last_run_that_will_not_go_is_reported(cluster):
    text = config_map("x", {"finalizers": ["example.com/hold"], **HOOK})
    run(cluster, text)
    with pytest.raises(NotReadyError, match="still being deleted"):
        run(cluster, text, seconds=0)


@pytest.mark.parametrize("mark", [{}, annotated("keyhaul.dev/sync", "keyhaul/other")])
def test_someone_elses_object_is_never_replaced(cluster, mark):
    theirs = cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "x", **mark}})
    with pytest.raises(OwnershipError, match="did not make"):
        run(cluster, config_map("x"), adopt=True)
    assert cluster.get("configmaps", "x") == theirs


def test_argos_last_run_is_replaced_only_with_adopt(cluster):
    mark = annotated("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:a/x")
    mark["annotations"] |= HOOK["annotations"]
    theirs = cluster.request("POST", cluster.path("configmaps"), {"metadata": {"name": "x", **mark}})
    with pytest.raises(OwnershipError, match="the Argo CD Application shop"):
        run(cluster, config_map("x"))
    assert run(cluster, config_map("x"), adopt=True).uid != theirs["metadata"]["uid"]


def test_storage_is_never_deleted_as_a_hook(cluster):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    text = manifest("v1", "PersistentVolumeClaim", "x", spec=spec)
    for _ in range(2):
        clean_up(
            cluster, run(cluster, text, "BeforeHookCreation", "HookSucceeded", seconds=0), succeeded=True
        )
    assert "deletionTimestamp" not in cluster.get("persistentvolumeclaims", "x")["metadata"]


def test_a_dry_run_validates_and_writes_nothing(cluster, relay):
    run(cluster, config_map("x"))
    relay.requests.clear()
    for text in (config_map("x", a="1"), job("y", {"namespace": "not-made-yet"})):
        assert run(cluster, text, dry_run=True) is None
    with pytest.raises(RejectedError):
        run(cluster, config_map("x", **{"bad key": "1"}), dry_run=True)
    assert relay.writes() == []


def run_until_interrupted(cluster, text, *delete_when, before, after=lambda: None, seconds=3600):
    """`before` runs once the hook is waited for; then the run is interrupted, and `after` runs."""
    objects, hook, told = Objects(cluster), Hook(("PreSync",), delete_when), []
    settings = SyncSettings(objects.name, timeout=seconds, interruption=asyncio.Event())
    loops = []

    async def work(client, discovery):
        loops.append(asyncio.get_running_loop())
        listener.set(lambda _, what: told.append(what))
        return await run_hook(client, discovery, objects.target(discovery, text, hook), settings)

    def meanwhile():
        eventually(lambda: told)
        try:
            before()
        finally:
            loops[0].call_soon_threadsafe(settings.interruption.set)
        after()

    return objects.call(work, meanwhile), told


def waiting(reason):
    return [container(waiting={"reason": reason})]


@pytest.mark.parametrize(
    "pod",
    [
        None,
        {"phase": "Pending"},
        {"phase": "Pending", "containerStatuses": waiting("ImagePullBackOff")},
        {"phase": "Running", "containerStatuses": waiting("CrashLoopBackOff")},
    ],
)
def test_an_interruption_ends_the_wait_for_a_hook_that_is_not_running(cluster, pod):
    def stick():
        if pod:
            start(cluster, "x")
            add_pod(cluster, "x", **pod)

    with pytest.raises(InterruptedWaitError):
        run_until_interrupted(cluster, job("x"), "HookSucceeded", before=stick)
    assert cluster.names("jobs") == []  # or it would be in the way of the fix


@pytest.mark.parametrize(
    "pod",
    [
        None,
        {"phase": "Running"},
        {"phase": "Pending", "initContainerStatuses": [container("init", running={})]},
    ],
)
def test_a_running_hook_is_left_to_finish(cluster, relay, pod):
    def begin():
        start(cluster, "x")
        if pod:
            add_pod(cluster, "x", **pod)
        relay.requests.clear()

    def end():
        eventually(lambda: sum("/pods?" in each.path for each in list(relay.requests)) > 2)
        complete(cluster, "x")

    done, told = run_until_interrupted(cluster, job("x"), before=begin, after=end)
    assert done.uid == cluster.uid("jobs", "x")
    assert told == [f"the hook Job/{cluster.name}/x to finish", None]


@pytest.mark.parametrize("policy", ["BeforeHookCreation", "HookFailed"])
def test_a_hook_that_outlasts_its_timeout_is_replaced_only_once_it_has_finished(cluster, policy):
    with pytest.raises(HookFailedError) as failure:
        run(cluster, job("x", V="1"), policy, seconds=0)
    uid = start(cluster, "x")
    clean_up(cluster, failure.value.run, succeeded=False)
    with pytest.raises(HookFailedError, match=r"Job/.*/x: hook is still running after 0 s"):
        run(cluster, job("x", V="2"), policy, seconds=0)
    assert cluster.uid("jobs", "x") == uid

    def finish_both():
        complete(cluster, "x")
        eventually(lambda: cluster.uid("jobs", "x") not in (uid, None))
        complete(cluster, "x")

    assert run(cluster, job("x", V="2"), policy, meanwhile=finish_both).uid != uid


def test_a_generated_name_is_not_started_beside_its_last_run(cluster):
    text = job("x").replace("  name: x", "  generateName: migrate-")
    with pytest.raises(HookFailedError) as failure:
        run(cluster, text, seconds=0)
    start(cluster, name := failure.value.run.id.name)
    with pytest.raises(HookFailedError, match=f"{name}: hook is still running"):
        run(cluster, text, seconds=0)
    assert cluster.names("jobs") == [name]


def test_the_account_of_a_running_hook_is_kept_for_it(cluster):
    objects, hook = Objects(cluster), Hook(("PreSync",), ())
    account = run(cluster, manifest("v1", "ServiceAccount", "runner", HOOK), "HookFailed")
    with pytest.raises(HookFailedError) as failure:
        run(cluster, job("x"), seconds=0)
    start(cluster, "x")
    assert objects.call(lambda c, _: clean_up_hooks(c, [account, failure.value.run], succeeded=None)) == []
    assert cluster.uid("serviceaccounts", "runner") == account.uid
    settings = SyncSettings(objects.name, timeout=0)
    with pytest.raises(HookFailedError, match="still running"):
        objects.call(lambda c, d: await_earlier_runs(c, d, [objects.target(d, job("x"), hook)], settings))


def test_an_interrupted_sync_deletes_a_finished_hook_by_either_policy(cluster):
    runs = [run(cluster, config_map(each.lower(), HOOK), each) for each in ("HookSucceeded", "HookFailed")]
    assert Objects(cluster).call(lambda c, _: clean_up_hooks(c, runs, succeeded=None)) == []
    assert cluster.names() == []
