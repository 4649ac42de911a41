"""A new input ends helm's wait. Every timeout here is an hour, unless the test is about the timeout."""

import json
import os
import shutil

import pytest

from tests.support.agent import brisk_agent
from tests.support.cluster import codes
from tests.support.helm import BOOTSTRAP, helm, history, release
from tests.support.hooks import complete, start
from tests.support.manifests import config_map, job, workload

pytestmark = pytest.mark.usefixtures("either_helm")

# Appends each wait to a file, as the status would show it.
_TELLING = """
from keyhaul import waiting
import keyhaul.apply.running as running, keyhaul.releases.progress as progress, contextlib

@contextlib.contextmanager
def waiting_for(what):
    with waiting.waiting_for(what) as reword:
        with open({file!r}, "a") as told:
            print(what, file=told)
        yield reword

running.waiting_for = progress.waiting_for = waiting_for
"""
_MAP = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: app
data:
  colour: {{ .Values.colour }}
  {{- if .Values.stuck }}
  extra: "yes"
  {{- end }}
"""


def hook(events, policy="before-hook-creation", name="migrate"):
    annotations = {"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy}
    return job(name, {"annotations": annotations}, COLOUR="{{ .Values.colour }}")


class App:
    """A release whose `stuck` value adds a StatefulSet, which never becomes ready here."""

    def __init__(self, cluster, repo, folder):
        self.cluster, self.repo, self.told = cluster, repo, folder / "waits"
        self.told.touch()
        self.spec = {"timeout": "1h"}
        self.chart()

    def chart(self, *more):
        stuck = "{{- if .Values.stuck }}\n" + workload("stuck", "StatefulSet") + "{{- end }}\n"
        files = {"Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n"}
        files["templates/all.yaml"] = _MAP + stuck + "".join(more)
        self.repo.write({f"chart/{name}": text for name, text in files.items()})

    def commit(self, colour, **values):
        self.repo.write({"root/app.yaml": release(values={"colour": colour, **values}, **self.spec)})
        return self.repo.commit()

    def failing_sync(self):
        return self.cluster.sync(self.repo, "--path=root", status=1)

    def agent(self, prelude=""):
        prelude += _TELLING.format(file=str(self.told))
        return brisk_agent(self.cluster, self.repo, "--path=root", "--git-poll-interval=1s", prelude=prelude)

    def waits_for(self, agent, what):
        agent.until(lambda: what in self.told.read_text())

    @property
    def statuses(self):
        path = self.cluster.path("secrets") + "?labelSelector=owner%3Dhelm,name%3Dapp"
        labels = [each["metadata"]["labels"] for each in self.cluster.request("GET", path)["items"]]
        return [each["status"] for each in sorted(labels, key=lambda each: int(each["version"]))]

    def reaches(self, agent, *statuses):
        agent.until(lambda: self.statuses == list(statuses))

    @property
    def data(self):
        return self.cluster.get("configmaps", "app")["data"]

    @property
    def hook_colour(self):
        found = self.cluster.get("jobs", "migrate")
        return found and found["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]


@pytest.fixture
def app(cluster, repo, tmp_path):
    return App(cluster, repo, tmp_path)


def test_a_revert_ends_the_wait_with_no_remediation(app, cluster):
    app.spec["upgrade"] = {"cleanupOnFail": True, "remediation": {"retries": 3}}
    app.commit("red")
    with app.agent() as agent:
        app.reaches(agent, "deployed")
        assert app.told.read_text() == ""
        app.commit("blue", stuck=True)
        app.waits_for(agent, "helm to find revision 2 ready")
        app.commit("red")
        app.reaches(agent, "superseded", "failed", "deployed")
    assert app.data == {"colour": "red"}
    assert json.loads(helm(cluster, "history", "app", "-o", "json"))[2]["description"] == "Upgrade complete"


@pytest.mark.parametrize("kept", [[], ["uninstalled"]])
def test_an_interrupted_install_is_followed_by_an_install(app, cluster, kept):
    if kept:
        helm(cluster, "install", "app", app.repo.path / "chart", "--set=colour=grey")
        helm(cluster, "uninstall", "app", "--keep-history")
    app.chart(config_map("installed", {"annotations": {"helm.sh/hook": "post-install"}}))
    app.commit("red", stuck=True)
    with app.agent() as agent:
        app.waits_for(agent, f"helm to find revision {len(kept) + 1} ready")
        uid = cluster.uid("configmaps", "app")
        app.commit("red")
        app.reaches(agent, *kept, "failed", "deployed")
    assert (app.data, cluster.uid("configmaps", "app")) == ({"colour": "red"}, uid)
    assert cluster.get("configmaps", "installed")
    assert cluster.names("statefulsets") == []


def test_an_interrupted_rollback_leaves_the_input_its_retries(app, cluster):
    app.chart(hook("post-rollback"))
    app.spec |= {"upgrade": {"timeout": "1s", "remediation": {"retries": 1}}}
    app.commit("red")
    with app.agent() as agent:
        app.reaches(agent, "deployed")
        app.commit("blue", stuck=True)
        app.waits_for(agent, f"the hook Job/{cluster.name}/migrate to finish")
        agent.stop()
    assert history(cluster) == ["deployed", "failed", "failed"]
    app.spec |= {"rollback": {"disableHooks": True}, "maxHistory": 10}
    app.commit("blue", stuck=True)
    assert codes(app.failing_sync()) == ["helm"]
    assert history(cluster)[3:] == ["failed", "superseded", "failed", "deployed"]
    assert app.data == {"colour": "red"}


def test_an_uninstall_that_remediates_is_interrupted(app, cluster):
    app.chart(hook("pre-delete"))
    app.spec |= {"install": {"timeout": "1s", "remediation": {"retries": 1}}}
    app.commit("red", stuck=True)
    with app.agent() as agent:
        app.waits_for(agent, "migrate to finish")
        app.spec = {"timeout": "1h"}
        app.commit("blue")
        app.reaches(agent, "failed", "deployed")
    assert app.data == {"colour": "blue"}


@pytest.mark.parametrize("policy", ["before-hook-creation", "hook-succeeded"])
def test_a_hook_that_never_started_is_replaced_by_the_fix(app, cluster, policy):
    app.chart(hook("pre-install", policy))
    app.commit("red")
    with app.agent() as agent:
        app.waits_for(agent, "migrate to finish")
        app.commit("blue")
        agent.until(lambda: app.hook_colour == "blue")
        assert cluster.get("configmaps", "app") is None
        complete(cluster, "migrate")
        app.reaches(agent, "failed", "deployed")
    assert app.data == {"colour": "blue"}


def test_a_running_hook_is_left_to_finish_and_helm_goes_no_further(app, cluster, relay):
    app.chart(hook("pre-upgrade"))
    app.commit("red")
    with app.agent() as agent:
        app.reaches(agent, "deployed")
        app.commit("blue")
        uid = start(cluster, "migrate")
        app.waits_for(agent, "migrate to finish")
        relay.requests.clear()
        app.commit("green")
        # Only an interrupted run looks for the hook's pods.
        agent.until(lambda: sum("/pods?" in each.path for each in list(relay.requests)) > 2)
        assert (app.statuses, cluster.uid("jobs", "migrate")) == (["deployed", "pending-upgrade"], uid)
        complete(cluster, "migrate")
        agent.until(lambda: app.hook_colour == "green")
        assert app.data == {"colour": "red"}
        complete(cluster, "migrate")
        app.reaches(agent, "superseded", "failed", "deployed")
    assert app.data == {"colour": "green"}


def test_a_hook_that_outlasts_its_timeout_is_not_deleted_and_the_next_run_waits(app, cluster):
    app.chart(hook("pre-install,pre-upgrade", "hook-succeeded,hook-failed"))
    app.spec["timeout"] = "5s"
    app.commit("red")
    with app.agent() as agent:
        uid = start(cluster, "migrate")
        app.reaches(agent, "failed")
    app.spec["timeout"] = "1s"
    app.commit("blue")
    [error] = app.failing_sync().json["errors"]
    assert f"the hook Job/{cluster.name}/migrate of an earlier run is still running" in error["message"]
    assert (app.statuses, cluster.uid("jobs", "migrate")) == (["failed"], uid)
    app.spec["timeout"] = "1h"
    app.commit("blue")
    app.told.write_text("")
    with app.agent() as agent:
        app.waits_for(agent, "migrate of an earlier run to finish")
        complete(cluster, "migrate")
        agent.until(lambda: app.hook_colour == "blue")
        complete(cluster, "migrate")
        agent.until(lambda: app.statuses[1:] == ["deployed"])


def test_no_revision_is_made_once_the_input_is_out_of_date(app, cluster, tmp_path, monkeypatch):
    """The first helm stops itself before it does anything."""
    real, wrapper, pid = shutil.which("helm"), tmp_path / "bin/helm", tmp_path / "pid"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\nif [ "$1" = upgrade ] && [ ! -e {pid} ]; then echo $$ > {pid}; kill -STOP $$; fi\n'
        f'exec {real} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
    app.commit("red")
    with app.agent() as agent:
        agent.until(pid.exists)
        app.commit("blue")
        app.reaches(agent, "deployed")
    assert app.data == {"colour": "blue"}
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


def test_releases_that_wait_hold_no_slot(app, cluster, repo):
    chart = {"spec": {"chart": "./other", "sourceRef": BOOTSTRAP}}
    template = workload("{{ .Release.Name }}", "StatefulSet")
    repo.write(
        {
            "other/Chart.yaml": "apiVersion: v2\nname: other\nversion: 1.0.0\n",
            "other/templates/all.yaml": template,
        }
    )
    repo.write({"root/others.yaml": "".join(release(name, chart=chart, timeout="1h") for name in "ab")})
    app.commit("red")
    with app.agent("from keyhaul.releases import slots\nslots._MOST_AT_WORK = 1\n") as agent:
        agent.until(lambda: cluster.names("statefulsets") == ["a", "b"])
        app.reaches(agent, "deployed")
