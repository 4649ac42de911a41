"""The page of real agents: what it shows of a sync, and when it says that it does not know."""

import threading
from contextlib import contextmanager

from tests.support.agent import brisk_agent
from tests.support.cluster import write_kubeconfig
from tests.support.fleet import flux_unit
from tests.support.git_servers import https_server
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest, secret
from tests.support.page import headline, keys_of, words_of
from tests.support.relay import Relay, refusal, running

NEVER = ("--sync-interval=1h", "--git-poll-interval=1h")
# No Lease is lost while a test holds requests back, so only the silence can be what the page tells.
PATIENT = """
from keyhaul.agent import pulse
from keyhaul.state import lease
pulse.SILENT_SECONDS = 2
lease.GIVE_UP_SECONDS = lease.DURATION_SECONDS = 600
"""
SLOW = """
import os, time
from keyhaul.agent import renderer
pulse.SLOW_FETCH_SECONDS = 2
def held(*arguments, render=renderer.render_whole, **more):
    while os.path.exists(os.environ["HOLD"]):
        time.sleep(0.05)
    return render(*arguments, **more)
renderer.render_whole = held
"""


class Gate:
    """As a server's fault, it keeps requests waiting while it is closed."""

    def __init__(self):
        self._is_open = threading.Event()
        self._is_open.set()

    def __call__(self, _request):
        self._is_open.wait()

    @contextmanager
    def closed(self):
        self._is_open.clear()
        try:
            yield
        finally:
            self._is_open.set()


def says(agent, title):
    agent.until(lambda: headline(agent) == title)


def test_it_is_green_only_while_git_and_the_cluster_answer_and_no_commit_waits(
    cluster, relay, repo, age_key, tmp_path, tmp_path_factory
):
    def push(value):
        commit = repo.write({"db.yaml": age_key.encrypt(secret("db", password=value))}).commit()
        agent.push("hook")
        return commit

    def words(query):
        return words_of(agent.get(f"/?{query}")[1])

    repo.write({"db.yaml": age_key.encrypt(secret("db", password="hunter2-first"))}).commit()
    (hook := tmp_path / "hook").write_text("hook")
    options, gate = (*NEVER, "--keys", age_key.file, "--webhook-secret-file", hook), Gate()
    with (
        https_server(tmp_path, tmp_path_factory.mktemp("git")) as git,
        brisk_agent(
            cluster,
            git.url("repo"),
            *options,
            env=git.env | {"HOLD": (hold := tmp_path / "hold")},
            prelude=PATIENT + SLOW,
        ) as agent,
    ):
        says(agent, "In sync")
        git.fault = gate
        with gate.closed():
            push("hunter2-second")
            assert "A push was announced" in words("")
            says(agent, "A fetch is taking long")
        says(agent, "In sync")

        hold.touch()
        last = push("hunter2-third")
        says(agent, f"Commit {last[:8]} is waiting")
        hold.unlink()
        agent.synced(last)
        says(agent, "In sync")

        relay.intercept = gate
        with gate.closed():
            says(agent, "The cluster does not answer")
        says(agent, "In sync")

        place = f"object=Secret/{cluster.name}/db"
        agent.until(lambda: f"{last[:8]} by" in words(place))
        assert all(each in words(place) for each in ("healthy", "db.yaml", age_key.recipient, "password"))
        entries = [f"entry={each}" for each in keys_of(agent.get("/?view=history")[1])]
        assert not any("hunter2" in words(each) for each in ("", place, "file=db.yaml", *entries))

        git.fault = lambda _: 500
        agent.push("hook")
        says(agent, "Sync failed")


def test_a_spoke_that_falls_silent_between_passes_is_named(cluster, repo, tmp_path):
    with running(Relay(cluster.box)) as relay:
        relay.intercept = gate = Gate()
        login = write_kubeconfig(tmp_path / "spoke.json", {"server": relay.url}, {}).read_text()
        units = secret("spoke", value=login) + flux_unit(cluster, "web", "spoke")
        repo.write({"root/all.yaml": units, "web/all.yaml": config_map("web")}).commit()
        with brisk_agent(cluster, repo, "--path=root", *NEVER, prelude=PATIENT) as agent:
            says(agent, "In sync")
            with gate.closed():
                says(agent, f"The cluster {cluster.name}/spoke does not answer")
            says(agent, "In sync")


def test_a_standby_shows_what_the_leader_has_stored_and_reads_it_only_for_a_reader(
    cluster, repo, age_key, tmp_path
):
    def words(query=""):
        return words_of(standby.get(f"/?{query}")[1])

    def reads():
        return [each for each in relay.requests if "/secrets" in each.path]

    root = flux_unit(cluster, "web")
    first = repo.write({"root/all.yaml": root, "web/all.yaml": config_map("web")}).commit()
    options = ("--path=root", "--keys", age_key.file, "--git-poll-interval=1s")
    with (
        brisk_agent(cluster, repo, *options, prelude=PATIENT) as leader,
        running(Relay(cluster.box)) as relay,
    ):
        leader.synced(first)
        cluster.kubeconfig = write_kubeconfig(tmp_path / "relay.json", {"server": relay.url}, {})
        with brisk_agent(cluster, repo, *options, prelude=PATIENT) as standby:
            standby.reaches(role="standby")
            standby.until(lambda: sum("/leases" in each.path for each in relay.requests) > 2)
            assert reads() == []
            says(standby, "The leader reports no trouble")
            assert f"the leader, {cluster.lease_holder().split('_')[1]}, has stored" in words()
            place = f"object=ConfigMap/{cluster.name}/web"
            standby.until(lambda: all(x in words(place) for x in ("healthy", "web/all.yaml", first[:8])))

            sealed = age_key.encrypt(secret("login", password="swordfish"), "login.yaml", *SECRET_DATA)
            repo.write(
                {"web/login.yaml": sealed, "web/old.yaml": manifest("v1", "Endpoints", "old")}
            ).commit()
            standby.until(lambda: "Endpoints is deprecated" in words("view=warnings"))
            assert age_key.recipient in words(f"object=Secret/{cluster.name}/login")
            assert "web/login.yaml" in words("view=files&state=encrypted")

            repo.write({"web/bad.yaml": "kind: [\n"}).commit()
            says(standby, "Sync failed")
            assert "web/bad.yaml" in words()

            relay.intercept = lambda request: "/secrets" in request.path and refusal(403, "Forbidden")
            says(standby, "The leader's status cannot be read")
            relay.intercept = lambda _: None

            hidden = flux_unit(cluster, "web", path="hunter2-folder")
            sealed = age_key.encrypt(hidden, "all.yaml", "--encrypted-regex", "^path$")
            files = {"root/all.yaml": sealed, "hunter2-folder/all.yaml": config_map("web", v="2")}
            files["hunter2-folder/login.yaml"] = (repo.path / "web/login.yaml").read_bytes()
            second = repo.write(files).commit()
            standby.until(
                lambda: headline(standby) == "The leader reports no trouble" and second[:8] in words()
            )
            leader.synced(second)
            for query in ("", place, "view=files", "view=history", "view=warnings"):
                assert "hunter2" not in standby.get(f"/?{query}")[1] + leader.get(f"/?{query}")[1]

            leader.process.kill()
            says(standby, "The leader has gone silent")
            assert relay.writes() == []
