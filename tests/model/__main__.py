"""The long form: `python -m tests.model --steps 10000`."""

import argparse
import asyncio
import itertools
import os
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.model.clusters import cluster
from tests.model.guards import GUARDS
from tests.model.history import generate
from tests.model.model import HUB, SPOKE
from tests.model.play import Outcome
from tests.model.runner import play_all
from tests.support.tools import install_all, isolated_environment


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.model", description="See docs/testing.md.")
    add = parser.add_argument
    add("--steps", type=int, default=1000, help="start no history once a fault has struck in so many steps")
    add("--seed", type=int, default=1, help="that of the first history; the others follow it")
    add("--histories", type=int, help="play so many, however many steps that is")
    add("--only", type=int, nargs="+", metavar="SEED", help="play just these")
    add("--length", type=int, help="cut each history short after so many steps")
    add("--at-once", type=int, default=6 * (os.cpu_count() or 1), help="histories")
    add("--without", choices=GUARDS, help="take this guard out of keyhaul, and stop at the first failure")
    return parser.parse_args()


class _Totals:
    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self.began = time.monotonic()

    @property
    def struck(self) -> Counter:
        return sum((each.struck for each in self.outcomes), Counter())

    @property
    def failures(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.invariant]

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if outcome.invariant:
            print(f"\n{outcome.account}\n")
        history, verdict = outcome.history, "FAILED" if outcome.invariant else "passed"
        so_far = f"{self.struck.total()} steps with a fault, {len(self.failures)} failures"
        seconds = time.monotonic() - self.began
        print(f"{seconds:5.0f} s  {so_far}; seed {history.seed} ({history.setup}) {verdict}", flush=True)

    def summary(self) -> str:
        usages = [resource.getrusage(each) for each in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        seconds, steps = sum(each.ru_utime + each.ru_stime for each in usages), Counter()
        for each in self.outcomes:
            steps[each.history.setup.driver] += each.step
        events = sum((each.events for each in self.outcomes), Counter())
        lines = [
            f"{len(self.outcomes)} histories, of which {len(self.failures)} failed",
            f"{steps.total()} steps: {steps['agents']} under agents, {steps['command']} under the command",
            f"{self.struck.total()} in which a fault struck:",
            *(f"{count:7} {kind}" for kind, count in self.struck.most_common()),
            ", ".join(f"{count} {what}" for what, count in events.most_common()),
            f"{time.monotonic() - self.began:.0f} s, and {seconds:.0f} processor seconds",
        ]
        return "\n".join([*lines, *(each.failure[:300] for each in self.failures)])


def main() -> int:
    options, totals, folder = _options(), _Totals(), Path(tempfile.mkdtemp(prefix="keyhaul-model-"))
    environment = isolated_environment(folder, install_all())
    os.environ.clear()
    os.environ.update(environment)

    def is_due(_seed: int) -> bool:
        if options.without and totals.failures:
            return False
        return bool(options.histories or options.only) or totals.struck.total() < options.steps

    seeds = options.only or itertools.islice(itertools.count(options.seed), options.histories)
    histories = (generate(seed, options.length) for seed in itertools.takewhile(is_due, seeds))
    without = [options.without] if options.without else []
    try:
        with ExitStack() as stack:
            boxes = {name: stack.enter_context(cluster()) for name in (HUB, SPOKE)}
            asyncio.run(play_all(boxes, histories, folder, totals.add, options.at_once, without))
    finally:
        print(f"\n{totals.summary()}")
    if not totals.failures:
        shutil.rmtree(folder)
    return int(bool(totals.failures))


sys.exit(main())
