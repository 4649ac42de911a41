from typing import Any

import click

from keyhaul.cli.options import cluster_options, output_option
from keyhaul.cli.steering import steer
from keyhaul.state.control import suspend_units


@click.command()
@click.argument("units", nargs=-1, metavar="[UNIT]...")
@cluster_options
@output_option("text")
def suspend(units: tuple[str, ...], **options: Any) -> None:
    """Stop applying and pruning a unit, and all below it.

    UNIT is a path, Kind/namespace/name, or a short form such as apps or helmrelease/web.
    With no UNIT, lists what is suspended.
    """
    steer("Suspended", suspend_units, units, **options)
