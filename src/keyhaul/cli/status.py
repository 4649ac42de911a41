import asyncio
from collections import Counter
from pathlib import Path

import click
from click.core import ParameterSource

from keyhaul.cli import terminal
from keyhaul.cli.options import cluster_options, option, output_option
from keyhaul.cli.output import print_json, print_table, print_tree, show_problems
from keyhaul.errors import KeyhaulError
from keyhaul.kube.config import load_config
from keyhaul.printable import short_revision
from keyhaul.state.health import NOT_APPLIED, NOT_LOOKED_AT, worst_first
from keyhaul.state.report import Health, UnitResult
from keyhaul.state.settings import SyncName
from keyhaul.state.status import ListedSync, OwnedObject, Status, read_status

_MOST_UNWELL = 30


@click.command()
@click.argument("unit", required=False)
@cluster_options
@option("-v", "--verbose", is_flag=True, help="List every object.")
@output_option("text")
def status(
    unit: str | None,
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    verbose: bool,
    output: str,
) -> None:
    """Show what was last synced, as the cluster remembers it.

    With a UNIT, it answers for that one alone. With no --name, it shows the sync called default, or else
    the only one, or else a list of them. Exits 1 if what it shows has failed or was interrupted.
    """
    may_search = click.get_current_context().get_parameter_source("name") is ParameterSource.DEFAULT
    try:
        with terminal.progress():
            config, sync = load_config(kubeconfig, context), SyncName(name, state_namespace)
            found = asyncio.run(read_status(config, sync, unit, may_search=may_search))
    except KeyhaulError as error:
        found = Status.unknown(name, error)
    if output == "json":
        print_json(found)
    elif found.syncs:
        _print_syncs(found.syncs)
    elif found.repository:
        _print_status(found, verbose, found.units[0] if unit is not None else None)
    show_problems("warning", found.warnings or (), verbose)
    show_problems("error", found.errors, verbose)
    if not found.ok:
        raise click.exceptions.Exit(1)


def _print_syncs(syncs: list[ListedSync]) -> None:
    rows = [
        (each.name, each.state, short_revision(each.revision or ""), each.source or "", each.health or "")
        for each in syncs
    ]
    print_table(("SYNC", "STATE", "REVISION", "SOURCE", "HEALTH"), rows)
    terminal.say("Choose one with --name")


def _print_status(found: Status, verbose: bool, unit: UnitResult | None) -> None:
    kinds = Counter(each.kind for each in found.objects)
    facts = {
        "Sync": found.name if unit else f"{found.name}: {found.state}",
        **(_facts_of(unit, found.state) if unit else {}),
        "Health": _health_of(found, unit),
        "Synced by": found.known_to_hub_as and f"a hub, which knows this cluster as {found.known_to_hub_as}",
        "Source": found.source or found.repository,
        "Paths": ", ".join(found.paths),
        "Revision": found.revision,
        "Last change": None if unit else found.changed_at,
        "Last run": found.checked_at,
        "Running on": found.holder,
        "Objects": ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
        or ("in that cluster's inventory" if unit and unit.cluster else "none"),
    }
    print_table(("", ""), [(label, value) for label, value in facts.items() if value])
    print_table(
        ("OTHER CLUSTER", "UNITS", "ERRORS"),
        [
            (
                each.name,
                ", ".join(f"{n} {state}" for state, n in each.units.items()) or "none",
                str(each.errors),
            )
            for each in found.other_clusters or ()
        ],
    )
    print_tree(() if unit else found.units)
    rows = [
        (
            _state_of(each),
            each.label,
            f"{each.file} ({each.reason})" if each.reason else each.file,
        )
        for each in found.objects
    ]
    print_table(("STATE", "OBJECT", "FROM"), [row for row in rows if verbose or row[0] != "applied"])
    _print_health(found, verbose)


def _state_of(owned: OwnedObject) -> str:
    if owned.stale:
        return owned.action or "stale"
    return "applied" if owned.uid else "pending"


def _health_of(found: Status, unit: UnitResult | None) -> str:
    counts, said = Counter(each.health for each in found.object_health or ()), f"{found.health}"
    if counts.keys() - {Health.HEALTHY}:
        said += f" (objects: {', '.join(f'{counts[each]} {each}' for each in Health if counts[each])})"
    elif worst := next(
        (each for each in found.units if each.health is found.health and each.health_reason), None
    ):
        said += f" ({worst.health_reason})" if unit else f" ({worst.name}: {worst.health_reason})"
    if found.health_is_live:
        return said
    if found.holder:
        return f"{said}; this may be old, since the present run has not got as far as looking"
    return f"{said}; as of the last run, since no agent is running"


def _print_health(found: Status, verbose: bool) -> None:
    """Last, where the eye is. What was never applied or looked at has been told of above."""
    objects = found.object_health or ()
    unwell = [each for each in worst_first(objects) if each.reason not in (NOT_APPLIED, NOT_LOOKED_AT)]
    healthy = [each for each in objects if each.health is Health.HEALTHY]
    shown = unwell + healthy if verbose else unwell[:_MOST_UNWELL]
    rows = [(each.health, each.placed, each.unit, each.reason or "") for each in shown]
    print_table(("HEALTH", "OBJECT", "UNIT", ""), rows)
    if len(shown) < len(unwell):
        terminal.say(f"{len(unwell) - len(shown)} more are not healthy; -v lists them")


def _facts_of(unit: UnitResult, state: str) -> dict[str, str | None]:
    return {
        "Unit": f"{unit.name}: {state}",
        "Reason": unit.reason,
        "Waiting for": unit.waiting_for and f"{unit.waiting_for}, since {unit.since}",
        "Declared by": unit.parent,
        "Depends on": ", ".join(unit.depends_on),
        "Cluster": unit.cluster or None,
    }
