import asyncio
from collections.abc import Sequence
from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.naming import meant_sync
from keyhaul.cli.options import cluster_options, duration, option, output_option
from keyhaul.cli.output import print_json, show_problems
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import connect
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.state.requests import Answer, await_answer, request_sync, require_agent
from keyhaul.state.settings import SyncName
from keyhaul.state.unit_requests import await_units, request_units


@click.command()
@click.argument("units", nargs=-1, metavar="[UNIT]...")
@option("--timeout", default="5m", type=duration, metavar="DURATION", help="For the agent's answer.")
@option("--no-wait", is_flag=True, help="Only leave the request.")
@cluster_options
@output_option("text")
def trigger(
    units: tuple[str, ...],
    timeout: float,
    no_wait: bool,
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    output: str,
) -> None:
    """Ask the running agent to fetch and sync now, and wait for it.

    With a UNIT, it syncs that one even if it is a manual Application, and answers for it alone.
    Exits 1 if the sync failed.
    """
    try:
        with terminal.progress():
            config, sync = load_config(kubeconfig, context), SyncName(name, state_namespace)
            answer = asyncio.run(_ask(config, sync, units, None if no_wait else timeout))
    except KeyhaulError as error:
        answer = Answer(ok=False, name=name, error_count=1, errors=(Problem.of(error),))
    show_problems("error", answer.errors, verbose=False)
    if rest := answer.error_count - len(answer.errors):
        terminal.show_problem("error", f"and {rest} more (`keyhaul status` lists them)")
    if output == "json":
        print_json(answer)
    elif answer.request:
        click.echo("Asked the agent for a pass" if no_wait else _verdict(answer))
    if not answer.ok:
        raise click.exceptions.Exit(1)


async def _ask(config: ClusterConfig, name: SyncName, units: Sequence[str], seconds: float | None) -> Answer:
    async with connect(config) as client:
        name = await meant_sync(client, name)
        await require_agent(client, name)
        number = await (request_units(client, name, units) if units else request_sync(client, name))
        if seconds is None:
            return Answer(ok=True, name=name.name, request=number)
        return await (await_units if units else await_answer)(client, name, number, seconds)


def _verdict(answer: Answer) -> str:
    word = click.style("Synced" if answer.ok else "Failed", fg="green" if answer.ok else "red", bold=True)
    pins = [each for each in answer.units if each.pinned_to]
    at = pins[0].pinned_to if len(pins) == len(answer.units) == 1 else answer.revision
    revision = f" at {short_revision(at)}" if at else ""
    counts = ", ".join(f"{count} {action}" for action, count in answer.counts.items())
    held = [
        f"{each.name} is pinned to {short_revision(each.pinned_to or '')} until `keyhaul resume`"
        for each in pins
    ]
    return word + "\n".join(map(terminal.plain, [f"{revision}: {counts or 'nothing applied'}", *held]))
