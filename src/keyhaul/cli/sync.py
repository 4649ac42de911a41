from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import click

from keyhaul.api.sync import sync as sync_source
from keyhaul.cli import terminal
from keyhaul.cli.options import (
    CommandLine,
    cluster_options,
    dns_label,
    duration,
    key_options,
    option,
    output_option,
    roll_option,
    source_options,
    together,
)
from keyhaul.cli.output import print_json, print_report, show_problems_of
from keyhaul.cli.rendering import build_options, lift_lockdown_option, take_cluster_request
from keyhaul.cli.signatures import signature_options
from keyhaul.state.report import ClusterName

sync_options: Callable[[Any], Any] = together(
    source_options,
    key_options,
    build_options,
    option("--dry-run", is_flag=True, help="Have the API server try everything and store nothing."),
    option("--wait", is_flag=True, help="Wait for workloads, Jobs and Ready conditions."),
    option(
        "--prune", is_flag=True, help="Delete what this sync applied earlier and SOURCE no longer declares."
    ),
    option("--allow-mass-prune", is_flag=True, help="With --prune, also delete what is held back as risky."),
    option("--adopt", is_flag=True, help="Take over objects, or an inventory, that something else owns."),
    roll_option,
    lift_lockdown_option,
    option(
        "--timeout", default="5m", type=duration, metavar="DURATION", help="For the Lease, and for --wait."
    ),
    option("-n", "--namespace", type=dns_label, metavar="NAME", help="For objects that name none."),
    signature_options,
    cluster_options,
)


class _Syncing(CommandLine):
    def __init__(self, output: str, display: ExitStack) -> None:
        self._output, self._display = output, display

    def note_cluster(self, cluster: ClusterName) -> None:
        if self._output == "text":  # first, while there is time to interrupt a sync of the wrong one
            click.echo(terminal.plain(f"Cluster: {cluster}") + "\n")
        self._display.enter_context(terminal.progress())


@click.command()
@sync_options
@output_option("text")
def sync(output: str, **options: Any) -> None:
    """Make the cluster equal to SOURCE, once.

    SOURCE is a folder (default .), a Git URL or an oci:// address.
    """
    with ExitStack() as display:
        request = replace(take_cluster_request(options), caller=_Syncing(output, display))
        report = sync_source(request, **options)
    if output == "json":
        print_json(report)
        show_problems_of(report, request.verbose)
    else:
        print_report(report, request.verbose)
    if not report.ok:
        raise click.exceptions.Exit(1)
