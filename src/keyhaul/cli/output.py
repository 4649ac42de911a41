"""Standard output: tables for people and JSON for programs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
import msgspec

from keyhaul.cli import terminal
from keyhaul.errors import KeyhaulError
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.secrets.keys.provider import abbreviate
from keyhaul.state.clusters import lacks_credentials
from keyhaul.state.report import (
    WRITES,
    Action,
    DecryptedFile,
    Health,
    Report,
    UnitResult,
    UnitState,
    on_cluster,
)

_ROWS_OF_A_KIND = 15
_COLOURS: dict[str, str] = {
    Action.CREATED: "green",
    Action.CONFIGURED: "cyan",
    Action.RECREATED: "magenta",
    Action.PRUNED: "red",
    Action.FAILED: "red",
    Action.HELD: "yellow",
    Action.STALE: "yellow",
    UnitState.BLOCKED: "yellow",
    UnitState.OUT_OF_SYNC: "yellow",
    UnitState.RUNNING: "cyan",
    Health.UNHEALTHY: "red",
    Health.MISSING: "red",
    Health.UNKNOWN: "yellow",
    Health.PROGRESSING: "cyan",
}


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Lines are never wrapped or cut, so they can be searched and copied."""
    lines = [[terminal.plain(cell) for cell in row] for row in rows]
    if not lines:
        return
    widths = [max(map(len, column)) for column in zip(heading, *lines, strict=True)]

    def layout(row: Sequence[str]) -> str:
        return "  ".join(map(str.ljust, row, widths)).rstrip()

    if any(heading):
        click.secho(layout(heading), bold=True)
    for row in lines:
        click.echo(click.style(row[0], fg=_COLOURS.get(row[0])) + layout(row)[len(row[0]) :])
    click.echo()


def print_tree(units: Sequence[UnitResult]) -> None:
    children: dict[str | None, list[UnitResult]] = defaultdict(list)
    for unit in units:
        children[unit.parent].append(unit)

    def rows(parent: str | None, indent: str) -> Iterator[tuple[str, ...]]:
        for unit in children[parent]:
            is_last = unit is children[parent][-1]
            branch, trunk = ("", "") if parent is None else ("└─ ", "   ") if is_last else ("├─ ", "│  ")
            after = f"after {', '.join(unit.depends_on)}" if unit.depends_on else ""
            revision = short_revision(unit.revision or "")
            yield unit.state, indent + branch + _with_cluster(unit), revision, _with_wait(unit) or after
            yield from rows(unit.name, indent + trunk)

    if any(unit.parent or unit.state in (UnitState.PAUSED, UnitState.RUNNING) for unit in units):
        table = [("STATE", "UNIT", "REVISION", ""), *rows(None, "")]
        if not any(unit.revision for unit in units):
            table = [(*row[:2], row[3]) for row in table]
        print_table(table[0], table[1:])


def _with_cluster(unit: UnitResult) -> str:
    is_said = not unit.cluster or unit.name.endswith(on_cluster("", unit.cluster))
    return unit.name if is_said else f"{unit.name} on {unit.cluster}"


def _with_wait(unit: UnitResult) -> str | None:
    if not unit.waiting_for:
        return unit.reason
    wait = f"waiting for {unit.waiting_for} since {unit.since}"
    return wait if unit.state is UnitState.RUNNING else f"{unit.reason}; trying again, {wait}"


def show_problems(level: str, problems: Sequence[Problem], verbose: bool) -> None:
    """One missing key can fail a thousand files; a few of them tell the story."""
    seen: Counter[tuple[Any, ...]] = Counter()
    for problem in problems:
        story = problem.message, problem.details
        seen[story] += 1
        if verbose or seen[story] <= 3:
            terminal.show_problem(level, problem.headline, problem.details, problem.hint)
    for (message, _), count in seen.items():
        if count > 3 and not verbose:
            terminal.show_problem(level, f"and {count - 3} more times: {message} (--verbose lists them)")


def show_problems_of(report: Report, verbose: bool) -> None:
    show_problems("warning", report.warnings, verbose)
    show_problems("error", report.errors, verbose)


def print_report(report: Report, verbose: bool) -> None:
    print_table(("DECRYPTED", "SCHEME", "KEY"), _decrypted_rows(report.decrypted, verbose))
    print_table(("RESULT", "OBJECT", "FROM"), _object_rows(report, verbose))
    if verbose:
        print_tree(report.units)
    elif troubled := [each for each in report.units if each.parent and each.state is not UnitState.SYNCED]:
        print_table(
            ("STATE", "UNIT", "BECAUSE"),
            [(each.state, _with_cluster(each), each.reason or "") for each in troubled],
        )
    if verbose:
        print_table(("PASSED OVER", "BECAUSE"), [(each.file, each.reason) for each in report.skipped])
    show_problems_of(report, verbose)
    counts = Counter(each.action for each in report.objects)
    parts = [f"{counts[action]} {action}" for action in Action if counts[action]] or ["nothing applied"]
    if others := report.other_clusters:
        reached = sum(each.is_connected for each in others)
        parts.append(f"{reached} of {len(others)} other cluster{'s' * (len(others) > 1)} reached")
    if report.skipped and not verbose:
        parts.append(f"{len(report.skipped)} passed over (-v says why)")
    parts += _left_out(report)
    verdict = ("Dry run" if report.dry_run else "Synced") if report.ok else "Failed"
    revision = f" at {short_revision(report.revision)}" if report.revision else ""
    click.echo(
        f"{click.style(verdict, fg='green' if report.ok else 'red', bold=True)}{revision}: {', '.join(parts)}"
    )


def _left_out(report: Report) -> list[str]:
    """The units that a success says nothing about."""
    from keyhaul.dialects.kinds import is_unit_kind

    names = {(each.cluster, each.name.partition("@")[0]) for each in report.units}
    sent = (each for each in report.objects if each.action in (*WRITES, Action.UNCHANGED))
    counts = {
        "without credentials for another cluster": sum(map(lacks_credentials, report.units)),
        "paused": sum(each.state is UnitState.PAUSED for each in report.units),
        "left to a controller": sum(
            each.action is not Action.PRUNED
            and (each.cluster, each.label) not in names
            and is_unit_kind(each.api_version.rpartition("/")[0], each.kind)
            for each in sent
        ),
    }
    return [f"{count} unit{'s' * (count != 1)} {how}" for how, count in counts.items() if count]


def _decrypted_rows(decrypted: Sequence[DecryptedFile], verbose: bool) -> list[tuple[str, ...]]:
    by_key: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in decrypted:
        keys = " + ".join(f"{key.provider} {abbreviate(key.key)} from {key.credential}" for key in each.keys)
        by_key[each.scheme, keys].append(each.file)
    return [
        (name, *how)
        for how, files in by_key.items()
        for name in (files if verbose or len(files) <= 5 else [f"{len(files)} files"])
    ]


def _object_rows(report: Report, verbose: bool) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for action in Action:
        if action is Action.UNCHANGED and not verbose:
            continue
        results = [each for each in report.objects if each.action is action]
        # What is deleted, or would be, is always listed in full.
        shown = results if verbose or action in (Action.PRUNED, Action.STALE) else results[:_ROWS_OF_A_KIND]
        rows += [
            (action, each.placed, each.file + (f" ({each.reason})" if each.reason else "")) for each in shown
        ]
        if len(shown) < len(results):
            rows.append((action, f"and {len(results) - len(shown)} more", ""))
    return rows


@contextmanager
def failure_as_json(output: str) -> Iterator[None]:
    """A program that reads `-o json` gets JSON also when the command cannot go on."""
    try:
        yield
    except KeyhaulError as error:
        if output == "json":
            print_json({"ok": False, "errors": [Problem.of(error)]})
        raise
