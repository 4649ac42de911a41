"""Interleaved timing, reported as a ratio of medians."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

COLUMNS = ("Work", "keyhaul", "Beside", "Its figure", "Ratio", "Target")


def markdown(*cells):
    return f"| {' | '.join(cells)} |"


def _shown(value, unit=""):
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:.3g} {unit}".strip()


def _target(at_most, is_met):
    return "" if at_most is None else f"{_shown(at_most)}{'' if is_met else ', missed'}"


@dataclass
class Series:
    name: str
    unit: str = "s"
    samples: list[float] = field(default_factory=list)

    @contextmanager
    def timed(self):
        started = time.perf_counter()
        yield
        self.samples.append(time.perf_counter() - started)

    @property
    def median(self):
        return median(self.samples)

    def __str__(self):
        spread = f"{_shown(min(self.samples))} to {_shown(max(self.samples))}, n={len(self.samples)}"
        return f"  {self.name:<44}{_shown(self.median, self.unit):>10}  ({spread})"


@dataclass
class Comparison:
    title: str
    ours: Series
    peer: Series
    at_most: float | None = None

    @property
    def ratio(self):
        return self.ours.median / self.peer.median

    @property
    def is_met(self):
        return self.at_most is None or self.ratio <= self.at_most

    @property
    def row(self):
        ours, theirs = (_shown(each.median, each.unit) for each in (self.ours, self.peer))
        target = _target(self.at_most, self.is_met)
        return markdown(self.title, ours, self.peer.name, theirs, _shown(self.ratio), target)

    def __str__(self):
        verdict = (
            f"; the target of {self.at_most:g} is {'met' if self.is_met else 'MISSED'}"
            if self.at_most
            else ""
        )
        return f"{self.title}\n{self.ours}\n{self.peer}\n  ratio {self.ratio:.3f}{verdict}\n"


def in_turn(contestants, round_number):
    """A different one goes first in each round."""
    shift = round_number % len(contestants)
    return contestants[shift:] + contestants[:shift]


@dataclass
class Figure:
    """A measurement that has no peer."""

    title: str
    value: float
    at_most: float | None = None

    @property
    def is_met(self):
        return self.at_most is None or self.value <= self.at_most

    @property
    def row(self):
        return markdown(self.title, _shown(self.value), "", "", "", _target(self.at_most, self.is_met))

    def __str__(self):
        if self.at_most is None:
            return f"{self.title}\n  {self.value:.3g}\n"
        verdict = "met" if self.is_met else "MISSED"
        return f"{self.title}\n  {self.value:.3g}; the target of {self.at_most:g} is {verdict}\n"


class Profile:
    """Processor seconds by stage, as medians."""

    is_met, row = True, None

    def __init__(self, title, arguments, rounds, **how):
        command = [sys.executable, "-P", Path(__file__).with_name("stages.py"), *arguments]
        runs = [subprocess.run(command, capture_output=True, check=True, **how) for _ in range(rounds)]
        seconds = [json.loads(each.stderr.splitlines()[-1]) for each in runs]
        self._title = title
        self._stages = {stage: median(each[stage] for each in seconds) for stage in seconds[0]}

    def __str__(self):
        ordered = sorted(self._stages.items(), key=lambda each: -each[1])
        rows = "".join(f"  {stage:<44}{seconds:7.2f} s\n" for stage, seconds in ordered if seconds >= 0.005)
        return f"{self._title}: processor time\n{rows}"
