"""One move from commit to commit under a fault, and what must be true afterwards."""

import gzip
import json
import os
import random
from base64 import b64decode
from collections import Counter
from contextlib import contextmanager

from tests.faults.history import leaked
from tests.support.agent import running_agent
from tests.support.cluster import write_kubeconfig
from tests.support.forker import Running

_RECORD = "sh.helm.release.v1."


class Trial:
    def __init__(self, seed, world, cluster, relay, folder, cleanup):
        self.seed, self.world, self.cluster, self.relay = seed, world, cluster, relay
        self.folder, self.cleanup = folder, cleanup
        self.random = random.Random(seed)
        self.with_release = self.random.random() < 0.08
        self.folders = {
            name: folder / name for name in ("HOME", "TMPDIR", "KEYHAUL_CACHE_DIR", "KEYHAUL_STAGING_DIR")
        }
        for each in self.folders.values():
            each.mkdir()
        self.cache = self.folders["KEYHAUL_CACHE_DIR"]
        self.running = None
        self._uids = {}
        self._options = ("--path", "root", "--prune", "--keys", world.age_key.file)
        self._env = world.git.env | world.kms.env | {name: str(each) for name, each in self.folders.items()}

    def note(self, text):
        """pytest shows this if the trial fails."""
        print(text)

    def begin(self):
        """Syncs the first commit, and publishes the second."""
        self._add_bystander()
        self.publish(1, self.with_release)
        self.must_converge(self.sync())
        self.publish(2, self.with_release)

    @contextmanager
    def agent(self, prelude=""):
        """It starts on an empty namespace. Its interval never comes, so it cannot hide a missed event."""
        self._add_bystander()
        source, options = self.world.git.url("repo"), ("--git-poll-interval=200ms", "--sync-interval=1h")
        with running_agent(
            self.cluster, source, *self._options, *options, env=self._env, prelude=prelude
        ) as agent:
            yield agent
            assert agent.stop() == 0
        assert not leaked("".join(agent.output).encode())

    def _add_bystander(self):
        metadata = {"name": "bystander", "labels": {"app.kubernetes.io/managed-by": "someone"}}
        body = {"metadata": metadata, "data": {"value": "untouched"}}
        self._bystander = self.cluster.request("POST", self.cluster.path("configmaps"), body)

    def publish(self, step, with_release):
        self.note(f"commit {step}, {'with' if with_release else 'without'} the release")
        self.publish_commit(self.world.history.commits[step, with_release])

    def publish_commit(self, commit):
        self.commit = commit
        self.world.history.publish(commit)

    def start(self, *options, relay=None, file_bytes=None):
        world, relay = self.world, relay or self.relay
        kubeconfig = self.folder / f"{relay.server_port}.json"
        self.cluster.kubeconfig = write_kubeconfig(kubeconfig, {"server": relay.url}, {})
        env = os.environ | self._env
        arguments = self.cluster.sync_arguments(world.git.url("repo"), *self._options, *options)
        self.running = Running(arguments, env, env["HOME"], file_bytes)
        self.cleanup.callback(self.running.kill)
        return self.running

    def finish(self, running):
        result = running.wait()
        errors = result.json["errors"] if result.raw else None
        self.note(f"exit status {result.status}: {errors} {result.err}")
        assert not leaked(result.raw + result.err.encode())
        assert "Traceback" not in result.err
        assert "unexpected" not in result.err.partition("\n")[0]
        assert all(each["code"] != "bug" for each in errors or ())
        return result

    def sync(self, *options, **how):
        return self.finish(self.start(*options, **how))

    def survived(self, result):
        """A sync may fail under a fault, but it may not lie, lose track of an object, or leak."""
        if result.status == 0:
            self.must_converge(result)
        self.must_keep_track()
        # The staging folder of a killed run is the next run's to remove.
        self._must_not_leak(*(self.folders.keys() - {"KEYHAUL_STAGING_DIR"}))

    def must_keep_track(self):
        """A running agent records an object before it makes it, and forgets it after it has gone."""
        before, live, after = self._inventory(), self._live(), self._inventory()
        self._must_keep(live)
        entries = {each["name"] for each in before["entries"] + after["entries"]}
        assert {name for name in live if not name.startswith("app")} <= entries

    def values(self):
        return {name: _value(each) for name, each in self._live().items()}

    def delete(self, plural, name):
        self.cluster.request("DELETE", self.cluster.path(plural, name))
        del self._uids[name]

    def expire_lease(self):
        path = self.cluster.path("leases", f"keyhaul-{self.cluster.name}", "keyhaul")
        self.cluster.request("PATCH", path, {"spec": {"renewTime": "2000-01-01T00:00:00.000000Z"}})

    def maybe_move_on(self):
        """The third commit drops whatever the faulty sync may have half made."""
        if self.random.random() < 0.6:
            self.publish(3, self.with_release and self.random.random() < 0.7)

    def recover(self):
        self.must_converge(self.sync())
        states = [each["metadata"]["labels"]["status"] for each in self._records]
        assert states.count("deployed") == bool(self.commit.in_release)
        self._must_not_leak(*self.folders)
        assert list(self.folders["KEYHAUL_STAGING_DIR"].iterdir()) == []
        assert not self.cluster.lease_holder()
        self.relay.requests.clear()
        assert self.sync().status == 0
        assert [(each.method, each.path) for each in self.relay.writes()] == []

    def must_converge(self, result):
        assert result.status == 0
        assert result.json["revision"].endswith(self.commit.id)
        self.must_match_commit()

    def must_match_commit(self):
        live, inventory = self._live(), self._inventory()
        assert {
            name: _value(each) for name, each in live.items()
        } == self.commit.objects | self.commit.in_release
        self._must_keep(live)
        objects = {each["name"]: each.get("uid") for each in inventory["entries"] if "release" not in each}
        assert objects == {name: live[name]["metadata"]["uid"] for name in self.commit.objects}
        releases = [each["name"] for each in inventory["entries"] if "release" in each]
        assert releases == ["app"] * bool(self.commit.in_release)
        assert inventory["outcome"]["errors"] == []
        states = Counter(each["metadata"]["labels"]["status"] for each in self._records)
        assert states.keys() <= ({"deployed", "superseded", "failed"} if releases else set())
        assert bool(states["deployed"]) == bool(releases)

    def _must_keep(self, live):
        """An object that was ever seen, and is declared now, is still that very object."""
        uids = {name: each["metadata"]["uid"] for name, each in live.items()}
        declared = self.commit.objects | self.commit.in_release
        kept = {name: uid for name, uid in self._uids.items() if name in declared}
        assert {name: uids.get(name) for name in kept} == kept
        self._uids |= uids

    def _must_not_leak(self, *folders):
        files = (file for name in folders for file in self.folders[name].rglob("*") if file.is_file())
        assert [file for file in files if leaked(file.read_bytes())] == []

    def _live(self):
        lists = (self.cluster.request("GET", self.cluster.path(each)) for each in ("configmaps", "secrets"))
        live = {
            each["metadata"]["name"]: each | {"kind": one["kind"]} for one in lists for each in one["items"]
        }
        assert live.pop("bystander")["metadata"] == self._bystander["metadata"]
        self._records = [live.pop(name) for name in list(live) if name.startswith(_RECORD)]
        assert not leaked(
            json.dumps([each["metadata"] for each in (*live.values(), *self._records)]).encode()
        )
        return live

    def _inventory(self):
        text = gzip.decompress(b64decode(self.cluster.inventory_secret()["data"]["inventory"]))
        assert not leaked(text)
        return json.loads(text)


def _value(live):
    value = live["data"]["value"]
    return b64decode(value).decode() if live["kind"] == "SecretList" else value
