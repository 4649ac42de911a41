"""The agent on many Flux Kustomizations: commit to live, drift, a stuck release, memory, and rest."""

import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.audit import AuditLog
from bench.fixtures import Cluster, changes_to, megabytes, processor_seconds, running_agent, sealed
from bench.timing import Comparison, Figure, Series, in_turn
from bench.trees import flux_kustomization
from keyhaul.kube.sandbox import sandbox
from tests.support.cluster import eventually
from tests.support.command import keyhaul
from tests.support.helm import chart_files, history, release
from tests.support.keys import AgeKey
from tests.support.kustomize import kustomization, under
from tests.support.manifests import config_map, manifest, secret, workload
from tests.support.repository import Repository

FEW, MANY, OBJECTS = 100, 1000, 10
HOOK = "a-secret-for-the-webhook"
SAMPLES_PER_ROUND, IDLE_SECONDS, MEGABYTES = 3, 60, 250
# Longer than the pause that the agent keeps between two fetches.
PAUSE_SECONDS = 0.3


def measure(folder, rounds):
    key, samples = AgeKey.generate(folder / "bench.agekey"), min(rounds * SAMPLES_PER_ROUND, FEW)
    audit = AuditLog(folder)
    with sandbox(audit.server_options) as box, site(box, folder / "many", key, MANY) as many:
        with ExitStack() as stack:
            few, stuck = (
                stack.enter_context(site(box, folder / name, key, FEW)) for name in ("few", "stuck")
            )
            stuck.add_stuck_release()
            for number in range(samples):
                for each in in_turn([few, stuck, many], number):
                    each.sample()
            stuck.waiting_helm()
        yield Comparison("Commit to live, beside a stuck release", stuck.commits, few.commits, at_most=1.5)
        yield Comparison("Drift repair, beside a stuck release", stuck.repairs, few.commits, at_most=1.5)
        yield Comparison(f"Commit to live at {MANY:,} units", many.commits, few.commits, at_most=2)
        yield Comparison(f"Drift repair at {MANY:,} units", many.repairs, few.repairs, at_most=2)
        yield from _at_rest(many, audit)
        calm = many.commits
        many.add_stuck_release()
        for _ in range(samples):
            many.sample()
        yield Comparison(f"Commit to live at {MANY:,} units, beside one", many.commits, calm, at_most=1.5)
        yield Comparison(f"Drift repair at {MANY:,} units, beside one", many.repairs, calm, at_most=1.5)
        yield Figure(
            f"The agent's peak memory with {MANY:,} units and {MANY * OBJECTS:,} objects, in MB",
            megabytes(many.pid, "VmHWM"),
            MEGABYTES,
        )
        yield Figure("That of the helm which waits, in MB", megabytes(many.waiting_helm(), "VmHWM"))


def _at_rest(many, audit):
    with many.processor_time() as seconds:
        many.full_pass()
    yield Figure(f"The agent's processor seconds for a full pass over {MANY:,} units", seconds[0])
    with audit.requests() as seen, many.processor_time() as seconds:
        many.drift()
    assert seen["patch", "configmaps"] >= 2, seen  # the drift and its repair, so the log does see the agent
    yield Figure("The same for one drift repair", seconds[0])
    with audit.requests() as seen, many.processor_time() as seconds:
        time.sleep(IDLE_SECONDS)
    yield Figure(f"The same for {IDLE_SECONDS} idle seconds", seconds[0])
    watches = {resource: count for (verb, resource), count in seen.items() if verb == "watch"}
    yield Figure(
        "Requests in that time, except for the Lease and watches",
        sum(count for (verb, resource), count in seen.items() if resource != "leases" and verb != "watch"),
        0,
    )
    # The server ends a watch after a while. One that is opened more often than that would be a poll.
    yield Figure("The most watches that it opened on one kind", max(watches.values(), default=0), 2)


def write_units(repo, key, units):
    """Each has a Deployment, a Service, a ServiceAccount, an encrypted Secret and six ConfigMaps."""
    names = [f"app-{number}" for number in range(units)]
    secrets = sealed({name: secret(name, password=f"password-of-{name}") for name in names}, key.recipient)
    for name in names:
        objects = {
            "web.yaml": workload(name),
            "service.yaml": manifest("v1", "Service", name, spec={"ports": [{"port": 80}]}),
            "account.yaml": manifest("v1", "ServiceAccount", name),
            "secret.yaml": secrets[name],
        }
        objects |= {f"{at}.yaml": config_map(f"{name}-{at}", value="first") for at in range(OBJECTS - 4)}
        objects["kustomization.yaml"] = kustomization(resources=list(objects))
        repo.write(under(f"apps/{name}", objects))
        repo.write({f"cluster/{name}.yaml": flux_kustomization(name, f"./apps/{name}")})
    return repo.commit()


@contextmanager
def site(box, folder, key, units, **how):
    cluster, repo = Cluster(box), Repository(folder / "repo")
    revision = write_units(repo, key, units)
    (hook := folder / "hook").write_text(HOOK)
    options = ("--path", "cluster", "--keys", key.file, "--prune", "--webhook-secret-file", hook)
    never = ("--git-poll-interval=1h", "--sync-interval=1h")
    with running_agent(cluster, repo, *options, *never, **how) as agent:
        started = Site(cluster, repo, agent, units)
        status = started.status_when(lambda status: status["state"] != "pending", seconds=600)
        assert status["syncedRevision"] == revision, status["errors"]
        assert len(cluster.names("configmaps")) == units * (OBJECTS - 4)
        yield started


class Site:
    """One agent, with a repository and a namespace of its own."""

    def __init__(self, cluster, repo, agent, units):
        self.cluster, self.repo, self.agent, self.units = cluster, repo, agent, units
        self.pid = agent.process.pid
        # Repeated drift of one object is slowed on purpose, so no unit has two turns.
        self._to_commit, self._to_drift = (iter(range(units)) for _ in range(2))
        self._begin_series("nothing stuck")

    def sample(self):
        self.commit()
        self.drift()

    def commit(self):
        unit = f"app-{next(self._to_commit)}"
        revision = self.repo.write({f"apps/{unit}/0.yaml": config_map(f"{unit}-0", value="second")}).commit()
        with changes_to(self.cluster, "configmaps", f"{unit}-0") as next_version:
            time.sleep(PAUSE_SECONDS)
            with self.commits.timed():
                self.agent.push(HOOK)
                live = next_version()
        assert live["data"] == {"value": "second"}
        self._pass_with(lambda last: last["revision"] == revision)

    def drift(self):
        name = f"app-{next(self._to_drift)}-1"
        with changes_to(self.cluster, "configmaps", name) as next_version:
            time.sleep(PAUSE_SECONDS)
            with self.repairs.timed():
                self.cluster.patch("configmaps", name, {"data": {"value": "drifted"}})
                values = [next_version()["data"]["value"] for _ in range(2)]
        assert values == ["drifted", "first"]
        self._pass_with(lambda last: name in (each["name"] for each in last["changes"]))

    def full_pass(self):
        """A request reads and compares everything, as the interval does."""
        keyhaul("trigger", "--kubeconfig", self.cluster.kubeconfig, "--name", self.cluster.name)
        last = self._pass_with(lambda last: last["trigger"] == "request")
        assert last["counts"]["unchanged"] >= self.units * OBJECTS, last

    def add_stuck_release(self):
        declared = release("stuck", values={"stuck": True}, timeout="1h")
        self.repo.write(under("chart", chart_files()) | {"slow/release.yaml": declared})
        self.repo.write({"cluster/slow.yaml": flux_kustomization("slow", "./slow")}).commit()
        self.agent.push(HOOK)
        self.agent.until(lambda: self.cluster.get("deployments", "stuck"))
        self._helm = self._helm_process()
        self._begin_series("a release stuck")

    def waiting_helm(self):
        """Its process, which must have been the same one all along."""
        assert history(self.cluster, "stuck") == ["pending-install"]
        assert self._helm_process() == self._helm
        return self._helm

    def status_when(self, is_wanted, seconds=60):
        def status():
            time.sleep(0.1)  # to answer is work for the agent
            return is_wanted(found := self.agent.status()) and found

        return eventually(status, seconds)

    @contextmanager
    def processor_time(self):
        """With what the agent puts off until after a pass, but without the programs that it starts."""

        def so_far():
            time.sleep(3)
            return processor_seconds(self.pid)

        seconds, before = [], so_far()
        yield seconds
        seconds.append(so_far() - before)

    def _begin_series(self, state):
        self.commits = Series(f"a commit, {self.units:,} units, {state}")
        self.repairs = Series(f"a repair, {self.units:,} units, {state}")

    def _pass_with(self, is_wanted):
        return self.status_when(lambda status: is_wanted(status["lastPass"]))["lastPass"]

    def _helm_process(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):  # it has ended meanwhile
                name, _, rest = path.read_text().rpartition(")")
                if "(helm" in name and int(rest.split()[1]) == self.pid:
                    found.append(int(path.parent.name))
        [pid] = found
        return pid
