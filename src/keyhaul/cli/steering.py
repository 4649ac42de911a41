"""What `suspend` and `resume` share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import click
from msgspec import UNSET, Struct, UnsetType

from keyhaul.cli import terminal
from keyhaul.cli.naming import meant_sync
from keyhaul.cli.output import print_json, print_table, show_problems
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import load_config
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.state.control import Suspension, read_control, refuse_spoke
from keyhaul.state.report import UnitResult
from keyhaul.state.requests import request_of_agent
from keyhaul.state.settings import SyncName
from keyhaul.state.status import under_way

Change = Callable[[Client, SyncName, Sequence[str]], Awaitable[list[str]]]


class _Pinned(Struct):
    unit: str
    revision: str
    since: str


class _Steered(Struct, rename="camel", kw_only=True):
    """The shape of `-o json`."""

    ok: bool = True
    name: str
    units: list[str] = []
    suspended: list[Suspension] = []
    pinned: list[_Pinned] | UnsetType = UNSET
    request: int | None = None
    under_way: list[UnitResult] = []
    warnings: list[Problem] = []
    errors: list[Problem] = []


def steer(
    verb: str,
    change: Change,
    units: Sequence[str],
    *,
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    output: str,
) -> None:
    result = _Steered(name=name)

    async def run() -> None:
        async with connect(load_config(kubeconfig, context)) as client:
            sync = await meant_sync(client, SyncName(name, state_namespace))
            result.name = sync.name
            if units:
                result.units = await change(client, sync, units)
                try:
                    result.request = await request_of_agent(client, sync)
                except KeyhaulError as error:  # the change itself is stored
                    error.message = f"the agent was not asked for a pass: {error.message}"
                    result.warnings.append(Problem.of(error))
            result.suspended, pins = await read_control(client, sync)
            result.pinned = [_Pinned(each.unit, each.revision, each.since) for each in pins] or UNSET
            if not (units or result.suspended):
                await refuse_spoke(client, sync)
            if verb == "Suspended" and result.suspended:
                meant = result.units or [each.unit for each in result.suspended]
                try:
                    result.under_way = await under_way(client, sync, meant)
                except KeyhaulError as error:
                    error.message = f"nobody knows what is still under way: {error.message}"
                    result.warnings.append(Problem.of(error))
                result.warnings += map(_still_running, result.under_way)

    try:
        with terminal.progress():
            asyncio.run(run())
    except KeyhaulError as error:
        result.ok, result.errors = False, [Problem.of(error)]
    if output == "json":
        print_json(result)
    elif result.ok:
        _print(verb, result)
    show_problems("warning", result.warnings, verbose=False)
    show_problems("error", result.errors, verbose=False)
    if not result.ok:
        raise click.exceptions.Exit(1)


def _still_running(unit: UnitResult) -> Problem:
    wait = f", and has been waiting for {unit.waiting_for} since {unit.since}" if unit.waiting_for else ""
    return Problem(
        code="under-way",
        object=unit.name,
        message=f"it is still under way{wait}",
        hint="an agent stops it at its next step, but lets a running hook finish; see `keyhaul status`",
    )


def _print(verb: str, result: _Steered) -> None:
    print_table(("SUSPENDED", "SINCE"), [(each.unit, each.since) for each in result.suspended])
    pins = [(each.unit, short_revision(each.revision), each.since) for each in result.pinned or ()]
    print_table(("PINNED", "TO", "SINCE"), pins)
    if result.units:
        when = "The agent was asked for a pass." if result.request else "It counts from the next pass."
        click.echo(terminal.plain(f"{verb}: {', '.join(result.units)}"))
        click.echo(when)
    elif not result.suspended:
        click.echo("Nothing is suspended by command")
