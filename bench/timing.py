"""Interleaved timing, reported as a ratio of medians."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median


@dataclass
class Series:
    name: str
    seconds: list[float] = field(default_factory=list)

    @contextmanager
    def timed(self):
        started = time.perf_counter()
        yield
        self.seconds.append(time.perf_counter() - started)

    def __str__(self):
        spread = f"{min(self.seconds):.2f} to {max(self.seconds):.2f}, n={len(self.seconds)}"
        return f"  {self.name:<44}{median(self.seconds):7.2f} s  ({spread})"


@dataclass
class Comparison:
    title: str
    ours: Series
    peer: Series
    at_most: float | None = None

    @property
    def ratio(self):
        return median(self.ours.seconds) / median(self.peer.seconds)

    @property
    def is_met(self):
        return self.at_most is None or self.ratio <= self.at_most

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
    at_most: float

    @property
    def is_met(self):
        return self.value <= self.at_most

    def __str__(self):
        verdict = "met" if self.is_met else "MISSED"
        return f"{self.title}\n  {self.value:.3g}; the target of {self.at_most:g} is {verdict}\n"
