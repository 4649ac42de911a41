"""What the log, Events and notifications have in common when they tell of a pass."""

import re
from collections.abc import Sequence

from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.state.report import WRITES, ObjectResult, Report

_LIST_END = "\nand 1,000,000 more"


def gist(problem: Problem) -> tuple[str | None, ...]:
    """Equal from one retry to the next, although a temporary error may count replicas or seconds."""
    message = re.sub(r"\d+", "", problem.message) if problem.temporary else problem.message
    return problem.cluster or None, problem.code, problem.file, problem.object, problem.key_path, message


def failure_of(report: Report | None) -> frozenset[tuple[str | None, ...]]:
    """Empty for a success."""
    return frozenset(map(gist, report.errors if report else ()))


def written(report: Report) -> list[ObjectResult]:
    return [each for each in report.objects if each.action in WRITES]


def at_revision(report: Report) -> str:
    return f" at {short_revision(report.revision)}" if report.revision else ""


def listing(lines: Sequence[str], most_bytes: int) -> str:
    """As many whole lines as fit, and the number of the others."""
    room, shown = most_bytes - len(_LIST_END), []
    for line in lines:
        if (room := room - len(line.encode()) - 1) < 0:
            break
        shown.append(line)
    rest = len(lines) - len(shown)
    return "\n".join([*shown, f"and {rest:,} more"] if rest else shown)
