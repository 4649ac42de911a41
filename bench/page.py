"""The status page of 1,000 units and 10,000 objects, beside that of 100 and 1,000, over HTTP."""

from contextlib import ExitStack

from bench.timing import Comparison, Figure, Series, in_turn
from tests.support.serving import large_report, served

_SIZES = (1000, 100)
_VIEWS = {
    "the overview": "/",
    "a unit with its picture": "/?unit=root",
    "the list of objects": "/?view=objects",
    "a search of everything": "/?q=config+7",
}


def measure(_folder, rounds):
    with ExitStack() as stack:
        agents = {size: stack.enter_context(served()) for size in _SIZES}
        for size, agent in agents.items():
            agent.record(**large_report(size))
        for title, path in _VIEWS.items():
            kilobytes = {size: len(agent.get(path).text.encode()) / 1000 for size, agent in agents.items()}
            yield _timed(f"The page: {title}", agents, path, rounds, is_new=False)
            yield Figure(f"Its kB for 1,000 units; for 100 it has {kilobytes[100]:.3g}", kilobytes[1000], 150)
        yield _timed("The page: the first overview of a new status", agents, "/", rounds, is_new=True)


def _timed(title, agents, path, rounds, *, is_new):
    series = {size: Series(f"{size:,} units, {size * 10:,} objects") for size in _SIZES}
    for number in range(rounds):
        for size in in_turn(_SIZES, number):
            if is_new:
                agents[size].record(**large_report(size))
            with series[size].timed():
                assert agents[size].get(path).status == 200
    return Comparison(title, *series.values())
