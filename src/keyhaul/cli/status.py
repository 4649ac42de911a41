import asyncio
from collections import Counter
from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import cluster_options, option, output_option
from keyhaul.cli.output import print_json, print_table, print_tree, show_problems
from keyhaul.errors import KeyhaulError
from keyhaul.kube.config import load_config
from keyhaul.problems import Problem
from keyhaul.state.settings import SyncName
from keyhaul.state.status import Status, read_status


@click.command()
@cluster_options
@option("-v", "--verbose", is_flag=True, help="List every object.")
@output_option("text")
def status(
    name: str, state_namespace: str, kubeconfig: Path | None, context: str | None, verbose: bool, output: str
) -> None:
    """Show what was last synced, as the cluster remembers it.

    Exits 1 if that sync failed or was interrupted.
    """
    try:
        with terminal.progress():
            found = asyncio.run(
                read_status(load_config(kubeconfig, context), SyncName(name, state_namespace))
            )
    except KeyhaulError as error:
        found = Status(ok=False, name=name, state="unknown", errors=(Problem.of(error),))
    if output == "json":
        print_json(found)
    elif found.repository:
        _print_status(found, verbose)
    show_problems("error", found.errors, verbose)
    if not found.ok:
        raise click.exceptions.Exit(1)


def _print_status(found: Status, verbose: bool) -> None:
    kinds = Counter(each.kind for each in found.objects)
    facts = {
        "Sync": f"{found.name}: {found.state}",
        "Synced by": found.known_to_hub_as and f"a hub, which knows this cluster as {found.known_to_hub_as}",
        "Source": found.source or found.repository,
        "Paths": ", ".join(found.paths),
        "Revision": found.revision,
        "Last change": found.changed_at,
        "Last run": found.checked_at,
        "Running on": found.holder,
        "Objects": ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())) or "none",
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
    print_tree(found.units)
    rows = [
        (
            "stale" if each.stale else "applied" if each.uid else "pending",
            "/".join(filter(None, (each.kind, each.namespace, each.name))),
            each.file,
        )
        for each in found.objects
    ]
    print_table(("STATE", "OBJECT", "FROM"), [row for row in rows if verbose or row[0] != "applied"])
