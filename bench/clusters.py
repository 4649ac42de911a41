"""One agent on ten times the clusters, beside itself. Each is a real API server."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from bench.fixtures import Cluster, megabytes, processor_seconds, running_agent
from bench.timing import Comparison, Figure, Series, in_turn
from keyhaul.kube.sandbox import sandbox
from tests.support.fleet import Spoke, as_yaml, flux_unit
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import config_map, secret
from tests.support.repository import Repository

FEW, MANY = 2, 20
UNITS, OBJECTS, IDLE_SECONDS = 5, 20, 20


def measure(folder, rounds):
    key = AgeKey.generate(folder / "bench.agekey")
    cold, commit = ({count: Series(f"{count} clusters") for count in (FEW, MANY)} for _ in range(2))
    memory, idle = {FEW: [], MANY: []}, {FEW: [], MANY: []}
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        hub_box, *boxes = pool.map(lambda _: stack.enter_context(sandbox()), range(MANY + 1))
        for number in range(min(rounds, 3)):
            for count in in_turn([FEW, MANY], number):
                hub = Cluster(hub_box)
                spokes = [Spoke(box, hub.name, stack) for box in boxes[:count]]
                repo = _repository(folder / hub.name, hub, spokes, key)
                first = repo.commit()
                options = ("--path", "root", "--keys", key.file, "--prune", "--git-poll-interval=1h")
                with ExitStack() as running:
                    with cold[count].timed():
                        agent = running.enter_context(
                            running_agent(hub, repo, *options, "--webhook-secret-file", _hook(folder))
                        )
                        agent.synced(first)
                    second = repo.write({"u0/changed.yaml": config_map("changed")}).commit()
                    with commit[count].timed():
                        agent.push(_hook(folder).read_text())
                        agent.synced(second)
                    assert all(len(each.names()) == UNITS * (OBJECTS - 1) + 1 for each in spokes)
                    if not idle[count]:
                        before = processor_seconds(agent.process.pid)
                        time.sleep(IDLE_SECONDS)
                        idle[count].append((processor_seconds(agent.process.pid) - before) / IDLE_SECONDS)
                    memory[count].append(megabytes(agent.process.pid, "VmHWM"))
    each = f"{UNITS} units and {UNITS * OBJECTS} objects each"
    yield Comparison(f"From the agent's start until all clusters have {each}", cold[MANY], cold[FEW], 10)
    yield Comparison("From a webhook until all of them have a new object", commit[MANY], commit[FEW], 10)
    few, many = median(memory[FEW]), median(memory[MANY])
    yield Figure(
        f"Peak memory with {MANY} clusters, {many:.0f} MB, over {few:.0f} MB with {FEW}", many / few, 5
    )
    more = (median(idle[MANY]) - median(idle[FEW])) / (MANY - FEW)
    yield Figure("Thousandths of a core that each further cluster takes at rest", 1000 * more)


def _hook(folder):
    (hook := folder / "hook").write_text("a-secret-for-the-webhook")
    return hook


def _repository(folder, hub, spokes, key):
    repo = Repository(folder)
    for unit in range(UNITS):
        maps = "".join(config_map(f"u{unit}-{each}", colour="red") for each in range(OBJECTS - 1))
        sealed = key.encrypt(secret(f"u{unit}", password="bench"), "s.yaml", *SECRET_DATA)
        repo.write({f"u{unit}/maps.yaml": maps, f"u{unit}/secret.yaml": sealed})
    for at, spoke in enumerate(spokes):
        units = "".join(flux_unit(hub, f"c{at}-u{each}", f"c{at}", f"u{each}") for each in range(UNITS))
        login = key.encrypt(as_yaml(spoke.flux_secret(f"c{at}")), "s.yaml", *SECRET_DATA)
        repo.write({f"root/c{at}.yaml": units, f"root/c{at}-login.yaml": login})
    return repo
