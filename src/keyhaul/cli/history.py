import asyncio
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
from click.core import ParameterSource

from keyhaul.cli import terminal
from keyhaul.cli.options import cluster_options, duration, option, output_option
from keyhaul.cli.output import print_json, show_problems
from keyhaul.errors import KeyhaulError
from keyhaul.kube.config import load_config
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.state.history import Entry
from keyhaul.state.history_query import History, find_history
from keyhaul.state.report import timestamp
from keyhaul.state.settings import SyncName

_LINES_OF_A_KIND = 10
_COLOURS = {"synced": "green", "failed": "red", "interrupted": "yellow", "waiting": "cyan"}


def moment(text: str) -> str:
    """A timestamp, from a date or from how long ago it was."""
    try:
        if found := re.fullmatch(r"(\d+)d(.*)|(\d[\d.]*[a-zµ].*)", text):
            seconds = int(found[1] or 0) * 86400 + duration(found[2] or found[3] or 0.0)
            return timestamp(max(time.time() - seconds, 0))
        date = datetime.fromisoformat(text)
        return timestamp(max((date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp(), 0))
    except (ValueError, OverflowError, click.BadParameter):
        message = f"{text!r} is neither a duration such as 2h or 7d, nor a date such as 2026-03-17T14:00"
        raise click.BadParameter(message) from None


@click.command()
@click.argument("unit", required=False)
@option("--since", type=moment, metavar="WHEN", help="Such as 2h, 7d or 2026-03-17. A date is in UTC.")
@cluster_options
@option("-v", "--verbose", is_flag=True, help="List every commit, object and error that an entry has.")
@output_option("text")
def history(
    unit: str | None,
    since: str | None,
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    verbose: bool,
    output: str,
) -> None:
    """Show what has changed, when, and why. The newest comes first.

    With a UNIT, it shows that one alone, even if it has left the repository. It finds the sync as `status`
    does.

    \b
    Example:
      keyhaul history web --since 7d
    """
    may_search = click.get_current_context().get_parameter_source("name") is ParameterSource.DEFAULT
    try:
        with terminal.progress():
            config, sync = load_config(kubeconfig, context), SyncName(name, state_namespace)
            found = asyncio.run(find_history(config, sync, unit, since or "", may_search=may_search))
    except KeyhaulError as error:
        found = History(ok=False, name=name, errors=[Problem.of(error)])
    if output == "json":
        print_json(found)
    elif found.entries:
        for entry in found.entries:
            _print(entry, None if verbose else _LINES_OF_A_KIND)
    elif found.ok:
        scope = f" of {found.unit}" * bool(found.unit) + f" since {since}" * bool(since)
        click.echo(terminal.plain(f"The history has nothing{scope}"))
    show_problems("warning", found.warnings, verbose)
    show_problems("error", found.errors, verbose)
    if not found.ok:
        raise click.exceptions.Exit(1)


def _print(entry: Entry, most: int | None) -> None:
    repeats = f"{entry.count} times since {entry.time}" if entry.count > 1 else ""
    rest = filter(
        None, (entry.revision and f"at {short_revision(entry.revision)}", f"id {entry.id}", repeats)
    )
    when = click.style(terminal.plain(entry.last_time if repeats else entry.time), bold=True)
    outcome = click.style(entry.outcome, fg=_COLOURS[entry.outcome])
    click.echo(f"{when}  {outcome}  {terminal.plain('  '.join(rest))}")
    for label, text in _rows(entry, most):
        click.echo(terminal.plain(f"  {label:<11}{text}"))
    click.echo()


def _rows(entry: Entry, most: int | None) -> Iterator[tuple[str, str]]:
    def rest(count: int, not_kept: int, what: str) -> Iterator[tuple[str, str]]:
        if most and count > most:
            yield "", f"and {count - most + not_kept} more {what} (--verbose lists more)"
        elif not_kept:
            yield "", f"and {not_kept} more {what}, which the history did not keep"

    for cause in entry.causes:
        yield cause.kind, cause.message
        for commit in cause.commits[:most]:
            if commit.author not in cause.message:
                yield "", f"{short_revision(commit.revision)} by {commit.author}: {commit.subject}"
        yield from rest(len(cause.commits), cause.more_commits, "commits")
    for unit in entry.units[:most]:
        own = f" at {short_revision(unit.revision)}" if unit.revision not in (None, entry.revision) else ""
        yield "unit", f"{unit.name}: {unit.state or 'no longer declared'}{own}"
    yield from rest(len(entry.units), 0, "units")
    for each in entry.objects[:most]:
        fields = ", ".join(each.fields) + f" and {each.more_fields} more" * bool(each.more_fields)
        yield (
            each.action,
            each.placed + (f": {fields}" if fields else f" ({each.reason})" * bool(each.reason)),
        )
    yield from rest(len(entry.objects), entry.more_objects, "objects")
    for error in entry.errors[:most]:
        yield "error", error.headline
        yield from (("", detail.replace("\t", "  ")) for detail in error.details[: most and 3])
    yield from rest(len(entry.errors), entry.more_errors, "errors")
