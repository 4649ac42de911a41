"""Ten times the Secrets, and ten times the units, beside keyhaul itself."""

import os
import subprocess

from bench.fixtures import encrypted_secrets
from bench.timing import Comparison, Figure, Series
from bench.trees import generated_tree
from keyhaul.kube.sandbox import sandbox
from tests.support.cluster import Cluster
from tests.support.command import KEYHAUL
from tests.support.keys import AgeKey

MEGABYTES = 400


def measure(folder, rounds):
    key = AgeKey.generate(folder / "bench.agekey")
    repos = {count: encrypted_secrets(folder / f"s{count}", key.recipient, count) for count in (1000, 10_000)}

    def sync(count):
        with sandbox() as box:  # a server that holds an earlier round's objects is slower
            cluster = Cluster(box)
            yield cluster.sync_arguments(repos[count].url, "--keys", key.file)
            assert cluster.secret(f"s-{count - 1}")["user"] == f"user-{count - 1}"

    yield from _compare("Cold sync of {:,} Secrets", sync, 1000, min(rounds, 2), folder)
    trees = {count: generated_tree(folder / f"t{count}", count) for count in (100, 1000)}

    def render(count):
        yield ["render", trees[count].path, "--path", "cluster"]

    yield from _compare("Rendering {:,} units", render, 100, min(rounds, 2), folder)


def _compare(title, commands, few, rounds, folder):
    series, peak = {count: Series(title.format(count)) for count in (few, 10 * few)}, 0
    for number in range(rounds):
        for count, timing in series.items():
            env = {**os.environ, "KEYHAUL_CACHE_DIR": str(folder / f"cache-{count}-{number}")}
            for arguments in commands(count):
                with (
                    timing.timed(),
                    subprocess.Popen([*KEYHAUL, *arguments], env=env, stdout=subprocess.DEVNULL) as process,
                ):
                    _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                peak = max(peak, usage.ru_maxrss / 1024)
    yield Comparison(f"{title.format(10 * few)}, beside {few:,}", series[10 * few], series[few], at_most=12)
    yield Figure("Its peak memory, in MB", peak, MEGABYTES)
