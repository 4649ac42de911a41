"""Argo CD's rules for when an Application is synced, against the real API server."""

import json
import time
from datetime import UTC, datetime

import pytest

from tests.engine.test_promises import agent_of, make_ready, steer, unit_reaches, value, waiting
from tests.support.cluster import actions, codes
from tests.support.forker import forked
from tests.support.manifests import annotated, config_map, manifest, workload
from tests.support.trees import folders, states, sync_tree

WAVE = "argocd.argoproj.io/sync-wave"
AUTOMATED = {"automated": {"prune": True, "selfHeal": True}}
HEALTH_CHECK = "resource.customizations.health.argoproj.io_Application"


@pytest.fixture
def app(cluster, repo):
    def spec(path, policy=AUTOMATED, project="default"):
        source = {"repoURL": repo.url, "path": path}
        destination = {"name": "in-cluster", "namespace": cluster.name}
        return {"project": project, "source": source, "destination": destination, "syncPolicy": policy}

    def application(name, policy=AUTOMATED, path=None, wave=None, **more):
        metadata = {"namespace": "argocd", "finalizers": ["resources-finalizer.argocd.argoproj.io"]}
        metadata |= annotated(WAVE, str(wave)) if wave is not None else {}
        return manifest(
            "argoproj.io/v1alpha1", "Application", name, metadata, spec=spec(path or name, policy, **more)
        )

    def application_set(names, path="{{name}}", metadata=None, **more):
        template = {"metadata": {"name": "{{name}}", "labels": {"env": "{{env}}"}}, "spec": spec(path)}
        elements = [{"name": each, "env": each.rstrip("0123456789")} for each in names]
        more |= {"generators": [{"list": {"elements": elements}}], "template": template}
        metadata = {"namespace": "argocd", **(metadata or {})}
        return manifest("argoproj.io/v1alpha1", "ApplicationSet", "set", metadata, spec=more)

    application.set = application_set
    return application


def push(agent, repo, **contents):
    return agent.synced(repo.write(folders(**contents)).commit())


def sync(cluster, repo, *options, status=0):
    repo.commit()
    return sync_tree(cluster, repo.url, "--prune", *options, status=status)


def refused(cluster, *words):
    """The errors of a trigger that fails."""
    where = ("--kubeconfig", cluster.kubeconfig, "--name", cluster.name, "-o", "json")
    return json.dumps(forked("trigger", *words, *where, status=1).json["errors"])


@pytest.mark.parametrize("policy", [None, {"automated": {"enabled": False, "selfHeal": True}}])
def test_a_manual_application_waits_for_its_trigger(cluster, repo, app, policy):
    root = app("manual", policy) + app("auto")
    repo.write(folders(root=root, manual=config_map("m", value="1"), auto=config_map("a", value="1")))
    with agent_of(cluster, repo) as agent:
        agent.reaches(state="synced")
        unit = unit_reaches(agent, "manual", state="out-of-sync")
        assert "keyhaul trigger Application/argocd/manual" in unit["reason"]
        assert (value(cluster, "m"), value(cluster, "a")) == (None, "1")
        assert "1 unit is out of sync" in agent.get("/")[1]
        assert 'keyhaul_units{state="out-of-sync"} 1.0' in agent.get("/metrics")[1]
        assert steer(cluster, "trigger")["counts"] == {"out-of-sync": 1, "unchanged": 1}
        assert value(cluster, "m") is None

        answer = steer(cluster, "trigger", "manual")
        assert (answer["ok"], answer["counts"], value(cluster, "m")) == (True, {"created": 1}, "1")
        assert [(each["name"], each["state"]) for each in answer["units"]] == [(unit["name"], "synced")]

        push(agent, repo, manual=config_map("m", value="2"), auto=config_map("a", value="2"))
        assert unit_reaches(agent, "manual", state="out-of-sync")["revision"] == answer["revision"]
        assert (value(cluster, "m"), value(cluster, "a")) == ("1", "2")
        push(agent, repo, manual=config_map("m", value="1"))
        unit_reaches(agent, "manual", state="synced")
        cluster.patch("configmaps", "m", {"data": {"value": "hotfix"}})
        unit_reaches(agent, "manual", state="out-of-sync")
        assert value(cluster, "m") == "hotfix"


def test_a_trigger_fetches_first_and_answers_for_its_unit_alone(cluster, repo, app):
    stuck = config_map("late", annotated(WAVE, "1")) + workload("slow")
    root = app("stuck") + app("broken", path="nowhere")
    repo.write(folders(root=root, stuck=stuck))
    with agent_of(cluster, repo, "--git-poll-interval=1h") as agent:
        waiting(agent, "stuck")
        revision = repo.write(
            folders(root=root + app("new", None), new=config_map("new", value="1"))
        ).commit()
        answer = steer(cluster, "trigger", "new")
        assert (answer["ok"], answer["revision"], value(cluster, "new")) == (True, revision, "1")
        assert "nowhere" in refused(cluster, "broken")
        assert "'nobody' names no unit" in refused(cluster, "new", "nobody")
        steer(cluster, "suspend", "new")
        assert "suspended" in refused(cluster, "new")
        lease = cluster.get("leases", f"keyhaul-{cluster.name}", "keyhaul")
        assert not [key for key in lease["metadata"]["annotations"] if "units" in key]


def test_a_trigger_does_not_approve_the_commit_that_comes_during_it(cluster, repo, app):
    def version(text):
        return workload("slow") + config_map("late", annotated(WAVE, "1"), value=text)

    repo.write(folders(root=app("manual", None), manual=version("1")))
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "manual", state="out-of-sync")
        steer(cluster, "trigger", "manual", "--no-wait")
        waiting(agent, "manual")
        push(agent, repo, manual=version("2"))
        make_ready(cluster, "slow")
        assert steer(cluster, "trigger")["ok"]
        unit_reaches(agent, "manual", state="out-of-sync")
        assert value(cluster, "late") is None


def test_a_request_that_waited_too_long_syncs_nothing(cluster, repo, app):
    repo.write(folders(root=app("manual", None), manual=config_map("m", value="1")))
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "manual", state="out-of-sync")
        lease, old = f"keyhaul-{cluster.name}", 'keyhaul.dev/sync-units.1000=["manual"]'
        cluster.kubectl("-n", "keyhaul", "annotate", "lease", lease, old)
        answer = agent.until(
            lambda: cluster.get("leases", lease, "keyhaul")["metadata"]["annotations"].get(
                "keyhaul.dev/synced-units.1000"
            )
        )
        assert "in time" in answer
        assert value(cluster, "m") is None


def test_the_failure_of_a_triggered_sync_stays_in_the_status(cluster, repo, app):
    repo.write(folders(root=app("manual", None), manual=config_map("m", **{"bad key": "1"})))
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "manual", state="out-of-sync")
        assert "bad key" in refused(cluster, "manual")
        assert "bad key" in refused(cluster)
        unit_reaches(agent, "manual", state="failed")


def test_sync_presses_sync_and_its_dry_run_says_what_the_agent_would_leave(cluster, repo, app):
    root = app("manual", None) + app("unhealed", {"automated": {}}) + app("auto")
    repo.write(folders(root=root, manual=config_map("m"), unhealed=config_map("u"), auto=config_map("a")))
    warnings = sync(cluster, repo, "--dry-run").json["warnings"]
    assert [each["details"] for each in warnings] == [
        ["Application/argocd/manual"],
        ["Application/argocd/unhealed"],
    ]
    result = sync(cluster, repo)
    assert (result.json["warnings"], set(actions(result).values())) == ([], {"created"})


def test_without_self_heal_drift_stays_until_a_commit_or_a_trigger(cluster, repo, app):
    def version(text):
        return config_map("hot", value="git") + config_map("gone") + config_map("other", value=text)

    repo.write(
        folders(root=app("shop", {"automated": {"prune": True}}), shop=version("1") + config_map("old"))
    )
    sync(cluster, repo)
    cluster.patch("configmaps", "hot", {"data": {"value": "hotfix"}})
    with agent_of(cluster, repo) as agent:
        assert "selfHeal" in unit_reaches(agent, "shop", state="out-of-sync")["reason"]
        cluster.request("DELETE", cluster.path("configmaps", "gone"))
        push(agent, repo, shop=version("1"))
        assert steer(cluster, "trigger")["counts"] == {"out-of-sync": 2, "unchanged": 1}
        assert (value(cluster, "hot"), cluster.get("configmaps", "old")) == ("hotfix", None)

        push(agent, repo, shop=version("2"))
        assert (value(cluster, "hot"), value(cluster, "other")) == ("git", "2")
        assert cluster.get("configmaps", "gone")
        cluster.patch("configmaps", "hot", {"data": {"value": "again"}})
        unit_reaches(agent, "shop", state="out-of-sync")
        assert steer(cluster, "trigger", "shop")["counts"] == {"configured": 1, "unchanged": 2}
        assert value(cluster, "hot") == "git"


def test_a_manual_parent_holds_the_children_that_it_changes_and_no_others(cluster, repo, app):
    steady = app("steady")
    repo.write(
        folders(
            root=app("parent", None),
            parent=steady + app("moved", path="before"),
            steady=config_map("s", value="1"),
            before=config_map("before"),
            after=config_map("after"),
            new=config_map("new"),
        )
    )
    sync(cluster, repo)
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "parent", state="synced")
        parent = steady + app("moved", path="after") + app("new")
        push(agent, repo, parent=parent, steady=config_map("s", value="2"))
        for name in ("parent", "moved", "new"):
            unit_reaches(agent, name, state="out-of-sync")
        assert "Application/argocd/parent, which declares it" in refused(cluster, "moved")
        assert value(cluster, "s") == "2"
        assert [bool(cluster.get("configmaps", each)) for each in ("before", "after", "new")] == [
            True,
            False,
            False,
        ]

        assert steer(cluster, "trigger", "parent")["ok"]
        for name in ("moved", "new"):
            unit_reaches(agent, name, state="synced")
        agent.until(lambda: not cluster.get("configmaps", "before"))
        assert cluster.get("configmaps", "after")
        assert cluster.get("configmaps", "new")


@pytest.mark.parametrize(
    ("policy", "updates", "deletes"),
    [
        ("sync", True, True),
        ("create-update", True, False),
        ("create-delete", False, True),
        ("create-only", False, False),
    ],
)
def test_an_application_set_changes_only_what_its_policy_allows(cluster, repo, app, policy, updates, deletes):
    def version(names, path):
        return app.set(names, path, syncPolicy={"applicationsSync": policy})

    files = {f"{top}/{name}": config_map(name, value=top) for top in ("v1", "v2") for name in "abc"}
    sync(cluster, repo.write(folders(root=version("ab", "v1/{{name}}"), **files)))
    repo.write(folders(root=version("ac", "v2/{{name}}"), **{"v1/a": config_map("a", value="v1 again")}))
    for _ in range(2):
        sync(cluster, repo)
        assert value(cluster, "a") == ("v2" if updates else "v1 again")
        assert (value(cluster, "b"), value(cluster, "c")) == (None if deletes else "v1", "v2")


def test_the_commit_that_makes_a_set_create_only_updates_nothing(cluster, repo, app):
    files = {"v1/a": config_map("a", value="v1"), "v2/a": config_map("a", value="v2")}
    sync(cluster, repo.write(folders(root=app.set("a", "v1/{{name}}"), **files)))
    repo.write(folders(root=app.set("a", "v2/{{name}}", syncPolicy={"applicationsSync": "create-only"})))
    assert (states(sync(cluster, repo, status=1))["a"], value(cluster, "a")) == ("out-of-sync", "v1")


def rolling(*steps):
    def step(env, **more):
        return {"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}], **more}

    return {"type": "RollingSync", "rollingSync": {"steps": [step(**each) for each in steps]}}


def test_a_rollout_goes_step_by_step_and_within_max_update(cluster, repo, app):
    names = ["dev", "prod1", "prod2", "held", "other"]
    strategy = rolling({"env": "dev"}, {"env": "prod", "maxUpdate": "10%"}, {"env": "held", "maxUpdate": 0})
    repo.write(folders(root=app.set(names, strategy=strategy), **{each: workload(each) for each in names}))

    def deployed():
        return [each for each in names if cluster.get("deployments", each)]

    with agent_of(cluster, repo) as agent:
        for count, name in enumerate(names[:3], 1):
            agent.until(lambda name=name: name in deployed())
            waiting(agent, name)
            assert deployed() == names[:count]
            make_ready(cluster, name)
        agent.reaches(state="synced")
        assert "maxUpdate of 0" in unit_reaches(agent, "held", state="out-of-sync")["reason"]
        assert "no step" in unit_reaches(agent, "other", state="out-of-sync")["reason"]
        assert deployed() == names[:3]
        assert steer(cluster, "trigger", "held")["ok"]
        assert deployed() == names[:4]


def test_a_failed_step_stops_the_rollout_and_its_pruning_until_it_is_mended(cluster, repo, app):
    root = app.set(["dev", "prod"], strategy=rolling({"env": "dev"}, {"env": "prod"}))
    repo.write(
        folders(root=root, dev=config_map("dev"), prod=config_map("prod", value="1") + config_map("old"))
    )
    sync(cluster, repo)
    repo.write(folders(dev=config_map("dev", **{"bad key": "x"}), prod=config_map("prod", value="2")))
    assert states(sync(cluster, repo, status=1)) == {
        "root": "synced",
        "set": "synced",
        "dev": "failed",
        "prod": "out-of-sync",
    }
    assert value(cluster, "prod") == "1"
    assert cluster.get("configmaps", "old")
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "prod", state="out-of-sync")
        push(agent, repo, dev=config_map("dev", value="2"))
        assert (value(cluster, "prod"), cluster.get("configmaps", "old")) == ("2", None)


def test_a_later_step_does_not_prune_ahead_of_its_turn(cluster, repo, app):
    root = app.set(["dev", "prod"], strategy=rolling({"env": "dev"}, {"env": "prod"}))
    repo.write(folders(root=root, dev=config_map("dev"), prod=config_map("prod") + config_map("old")))
    sync(cluster, repo)
    repo.write(folders(dev=config_map("dev", **{"bad key": "x"}), prod=config_map("prod")))
    assert actions(sync(cluster, repo, status=1))["old"] == "held"
    assert actions(sync(cluster, repo.write(folders(dev=config_map("dev")))))["old"] == "pruned"


@pytest.mark.parametrize(
    ("settings", "goes_on"),
    [
        ({}, True),
        ({HEALTH_CHECK: "return obj.status.health"}, False),
        (
            {"resource.customizations": "argoproj.io/Application:\n  health.lua: return obj.status.health\n"},
            False,
        ),
    ],
)
def test_a_wave_stops_at_a_failed_application_if_argo_cd_would_judge_it(
    cluster, repo, app, settings, goes_on
):
    repo.write(
        folders(
            root=app("parent") + config_map("argocd-cm", **settings),
            parent=app("migrate", wave=0) + app("web", wave=1),
            migrate=config_map("m", **{"bad key": "x"}),
            web=config_map("web"),
        )
    )
    sync(cluster, repo, status=1)
    assert bool(cluster.get("configmaps", "web")) == goes_on
    sync(cluster, repo.write(folders(migrate=config_map("m"))))
    assert cluster.get("configmaps", "web")


def test_a_wave_waits_for_a_childs_workloads_and_leaves_known_children_alone(cluster, repo, app):
    root = app("parent") + config_map("argocd-cm", **{HEALTH_CHECK: "return obj.status.health"})
    known = app("known", wave=1)
    contents = {"db": workload("db"), "web": config_map("web"), "known": config_map("known", value="1")}
    sync(cluster, repo.write(folders(root=root, parent=known, **contents)))
    parent = app("db", wave=0) + app("web", wave=1) + known
    repo.write(folders(parent=parent, known=config_map("known", value="2")))
    result = sync(cluster, repo, "--timeout=1s", status=1)
    assert (states(result)["web"], value(cluster, "known")) == ("blocked", "2")
    make_ready(cluster, "db")
    sync(cluster, repo)
    assert cluster.get("configmaps", "web")


def test_a_wave_stops_at_an_application_set_that_generates_nothing(cluster, repo, app):
    broken = app.set(["a", "a"], metadata=annotated(WAVE, "-1"))
    repo.write(folders(root=app("parent"), parent=broken + config_map("late")))
    assert "wave" in codes(sync(cluster, repo, status=1))
    assert not cluster.get("configmaps", "late")


def project(*windows, namespace="*"):
    everywhere = [{"server": "*", "namespace": namespace}]
    listed = [
        {"schedule": "* * * * *", "duration": "24h", "applications": ["shop"], **each} for each in windows
    ]
    spec = {"sourceRepos": ["*"], "destinations": everywhere, "syncWindows": listed}
    return manifest("argoproj.io/v1alpha1", "AppProject", "team", {"namespace": "argocd"}, spec=spec)


def ending_in(seconds, **more):
    """A window that is active now."""
    now = datetime.now(UTC)
    schedule = f"{now.minute} {now.hour} * * *"
    return {"schedule": schedule, "duration": f"{now.second + seconds}s", **more}


@pytest.mark.parametrize("manual_sync", [False, True])
def test_a_deny_window_stops_writes_and_pruning_of_its_applications(cluster, repo, app, manual_sync):
    apps = app("shop", project="team") + app("other", project="team")
    repo.write(
        folders(
            root=apps + project(), shop=config_map("s", value="1") + config_map("old"), other=config_map("o")
        )
    )
    sync(cluster, repo)
    sync(cluster, repo.write(folders(root=apps + project({"kind": "deny", "manualSync": manual_sync}))))
    repo.write(folders(shop=config_map("s", value="2"), other=config_map("o", value="2")))
    with agent_of(cluster, repo) as agent:
        agent.reaches(state="synced")
        assert "AppProject team denies" in unit_reaches(agent, "shop", state="out-of-sync")["reason"]
        assert (value(cluster, "s"), value(cluster, "o"), "old" in cluster.names()) == ("1", "2", True)
        if manual_sync:
            assert "windows are closed" in sync(cluster, repo, "--dry-run").err
            assert steer(cluster, "trigger", "shop")["counts"] == {"configured": 1, "pruned": 1}
            return
        assert "denies" in refused(cluster, "shop")
    for options in ((), ("--dry-run",)):
        assert codes(sync(cluster, repo, *options, status=1)) == ["out-of-sync", "prune-held"]
    assert actions(cluster.diff(repo.url, "--path", "root", "--prune", status=1)) == {
        "s": "configured",
        "old": "pruned",
    }
    assert (value(cluster, "s"), "old" in cluster.names()) == ("1", True)


def test_the_agent_syncs_and_prunes_when_the_window_ends(cluster, repo, app):
    shop = app("shop", project="team")
    repo.write(folders(root=shop + project(), shop=config_map("s", value="1") + config_map("old")))
    with agent_of(cluster, repo) as agent:
        agent.reaches(state="synced")
        push(agent, repo, root=shop + project(ending_in(15, kind="deny")), shop=config_map("s", value="2"))
        assert (value(cluster, "s"), "old" in cluster.names()) == ("1", True)
        agent.until(lambda: "old" not in cluster.names())
        assert value(cluster, "s") == "2"


@pytest.mark.parametrize("overruns", [False, True])
def test_a_window_that_closes_stops_the_later_waves_unless_it_may_overrun(cluster, repo, app, overruns):
    shop, waves = app("shop", project="team"), workload("slow") + config_map("late", annotated(WAVE, "1"))
    with agent_of(cluster, repo.write(folders(root=config_map("first")))) as agent:
        agent.reaches(state="synced")
        window, end = ending_in(12, kind="allow", syncOverrun=overruns), time.time() + 12
        repo.write(folders(root=shop + project(window), shop=waves)).commit()
        waiting(agent, "shop")
        agent.until(lambda: time.time() > end)
        make_ready(cluster, "slow")
        unit_reaches(agent, "shop", state="synced" if overruns else "out-of-sync")
        assert ("late" in cluster.names()) == overruns


@pytest.mark.parametrize("allows", [False, True])
def test_an_empty_application_is_pruned_only_with_allow_empty(cluster, repo, app, allows):
    root = app("shop", {"automated": {"prune": True, "allowEmpty": allows}})
    sync(cluster, repo.write(folders(root=root, shop=config_map("last")) | {"shop/README": "text"}))
    repo.remove("shop/all.yaml")
    assert actions(sync(cluster, repo, status=int(not allows))) == {"last": "pruned" if allows else "held"}


def test_a_held_parent_holds_what_its_application_set_would_change(cluster, repo, app):
    files = {f"{top}/{name}": config_map(f"{name}-{top}") for top in ("v1", "v2") for name in "ab"}
    sync(cluster, repo.write(folders(root=app("parent", None), parent=app.set("a", "v1/{{name}}"), **files)))
    with agent_of(cluster, repo) as agent:
        push(agent, repo, parent=app.set("ab", "v2/{{name}}"))
        for name in ("parent", "set", "a", "b"):
            unit_reaches(agent, name, state="out-of-sync")
        assert cluster.names() == ["a-v1"]
        steer(cluster, "trigger", "parent")
        agent.until(lambda: cluster.names() == ["a-v2", "b-v2"])


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_manual_parent_holds_a_change_to_its_project(cluster, repo, app, is_removed):
    root, frozen = (
        app("parent", None) + app("shop", project="team"),
        project({"kind": "deny", "manualSync": True}),
    )
    sync(
        cluster,
        repo.write(folders(root=root, parent=frozen + config_map("p"), shop=config_map("s", value="1"))),
    )
    with agent_of(cluster, repo) as agent:
        push(
            agent,
            repo,
            parent=project() * (not is_removed) + config_map("p"),
            shop=config_map("s", value="2"),
        )
        unit_reaches(agent, "parent", state="out-of-sync")
        assert "AppProject team has changed" in unit_reaches(agent, "shop", state="out-of-sync")["reason"]
        assert value(cluster, "s") == "1"
        steer(cluster, "trigger", "parent")
        agent.until(lambda: value(cluster, "s") == "2")


def test_a_child_that_leaves_a_manual_parent_is_held_until_that_is_synced(cluster, repo, app):
    sync(
        cluster,
        repo.write(
            folders(root=app("parent", None), parent=app("kid") + config_map("p"), kid=config_map("k"))
        ),
    )
    with agent_of(cluster, repo) as agent:
        push(agent, repo, parent=config_map("p"))
        unit_reaches(agent, "parent", state="out-of-sync")
        assert steer(cluster, "trigger")["counts"] == {"unchanged": 1, "held": 1}
        steer(cluster, "trigger", "parent")
        assert (steer(cluster, "trigger")["counts"], cluster.names()) == ({"unchanged": 1}, ["k", "p"])


def hook(name):
    return config_map(name, annotated("argocd.argoproj.io/hook", "PreSync"))


def test_retries_undo_no_hotfix_and_run_hooks_only_within_the_limit(cluster, repo, app):
    root = app("hooked", AUTOMATED | {"retry": {"limit": 1}}) + app("unhealed", {"automated": {}})
    bad = {name: config_map(name, **{"bad key": "x"}) for name in ("one", "two")}
    repo.write(
        folders(
            root=root,
            hooked=hook("migrate") + bad["one"],
            unhealed=config_map("hot", value="git") + bad["two"],
        )
    )
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "unhealed", state="failed")
        cluster.patch("configmaps", "hot", {"data": {"value": "hotfix"}})
        runs = set()
        for _ in range(4):
            assert "bad key" in refused(cluster)
            runs.add(cluster.uid("configmaps", "migrate"))
        last = cluster.uid("configmaps", "migrate")
        assert (len(runs - {None}) <= 2, value(cluster, "hot")) == (True, "hotfix")
        refused(cluster, "hooked")
        assert cluster.uid("configmaps", "migrate") != last


def test_a_trigger_runs_the_hooks_although_nothing_has_changed(cluster, repo, app):
    sync(cluster, repo.write(folders(root=app("manual", None), manual=hook("migrate"))))
    first = cluster.uid("configmaps", "migrate")
    with agent_of(cluster, repo) as agent:
        unit_reaches(agent, "manual", state="synced")
        assert cluster.uid("configmaps", "migrate") == first
        assert steer(cluster, "trigger", "manual")["counts"] == {"created": 1}
        assert cluster.uid("configmaps", "migrate") != first


def test_a_suspended_step_holds_the_later_ones(cluster, repo, app):
    root = app.set(["dev", "prod"], strategy=rolling({"env": "dev"}, {"env": "prod"}))
    sync(cluster, repo.write(folders(root=root, dev=config_map("dev"), prod=config_map("prod", value="1"))))
    steer(cluster, "suspend", "dev")
    with agent_of(cluster, repo) as agent:
        push(agent, repo, dev=config_map("dev", value="2"), prod=config_map("prod", value="2"))
        assert "paused" in unit_reaches(agent, "prod", state="out-of-sync")["reason"]
        steer(cluster, "resume", "dev")
        agent.until(lambda: value(cluster, "prod") == "2")


def test_a_chart_looks_up_nothing_outside_its_project(cluster, repo, app):
    cluster.kubectl("create", "configmap", "own", "--from-literal=a=b")
    template = (
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: seen}\ndata:\n"
        '  own: {{ (lookup "v1" "ConfigMap" .Release.Namespace "own").data.a }}\n'
        '  other: "{{ len (lookup "v1" "Service" "default" "kubernetes") }}"\n'
        '  listed: "{{ len (lookup "v1" "Service" "" "").items }}"\n'
    )
    chart = {
        "shop/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
        "shop/templates/a.yaml": template,
    }
    sync(
        cluster,
        repo.write(folders(root=app("shop", project="team") + project(namespace=cluster.name)) | chart),
    )
    assert cluster.get("configmaps", "seen")["data"] == {"own": "b", "other": "0", "listed": "0"}
    sync(cluster, repo.write(folders(root=app("shop", project="team") + project())))
    assert value(cluster, "seen", "other") != "0"
