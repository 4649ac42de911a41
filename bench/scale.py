"""Ten times the Secrets, also in one kustomization, and ten times the units, beside keyhaul itself."""

import os
import subprocess
import sys

from bench.fixtures import Cluster, clear_secrets, encrypted_secrets
from bench.timing import Comparison, Figure, Series
from bench.trees import generated_tree
from keyhaul.kube.sandbox import sandbox
from tests.support.command import KEYHAUL
from tests.support.keys import AgeKey
from tests.support.kustomize import kustomization

MEGABYTES = 400
# Linux counts a parent's memory towards its child's peak, so the parent has to be a small one.
PRINT_PEAK_KILOBYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(folder, rounds):
    key = AgeKey.generate(folder / "bench.agekey")
    yield from _one_kustomization(folder, key, rounds)
    repos = {count: encrypted_secrets(folder / f"s{count}", key.recipient, count) for count in (1000, 10_000)}

    def sync(count):
        with sandbox() as box:  # a server that holds an earlier round's objects is slower
            cluster = Cluster(box)
            yield cluster.sync_arguments(repos[count].url, "--keys", key.file)
            assert cluster.secret(f"s-{count - 1}")["user"] == f"user-{count - 1}"

    yield from _compare("Cold sync of {:,} Secrets", sync, 1000, min(rounds, 3), folder)
    trees = {count: generated_tree(folder / f"t{count}", count) for count in (100, 1000)}

    def render(count):
        yield ["render", trees[count].path, "--path", "cluster"]

    yield from _compare("Rendering {:,} units", render, 100, min(rounds, 3), folder)


def _one_kustomization(folder, key, rounds):
    repos = {count: encrypted_secrets(folder / f"k{count}", key.recipient, count) for count in (200, 2000)}
    for count, repo in repos.items():
        listed = kustomization(resources=list(clear_secrets(count)), namespace="default")
        repo.write({"kustomization.yaml": listed})

    def render(count):
        yield ["render", repos[count].path, "--keys", key.file]

    yield from _compare("Rendering {:,} Secrets in one kustomization", render, 200, rounds, folder)


def _compare(title, commands, few, rounds, folder):
    series, peak = {count: Series(title.format(count)) for count in (few, 10 * few)}, 0
    for number in range(rounds):
        for count, timing in series.items():
            env = {**os.environ, "KEYHAUL_CACHE_DIR": str(folder / f"cache-{count}-{number}")}
            for arguments in commands(count):
                command = [sys.executable, "-S", "-c", PRINT_PEAK_KILOBYTES, *KEYHAUL, *arguments]
                with timing.timed():
                    kilobytes = int(subprocess.check_output(command, env=env))
                peak = max(peak, kilobytes / 1024)
    yield Comparison(f"{title.format(10 * few)}, beside {few:,}", series[10 * few], series[few], at_most=12)
    yield Figure("Its peak memory, in MB", peak, MEGABYTES)
