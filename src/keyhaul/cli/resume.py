from typing import Any

import click

from keyhaul.cli.options import cluster_options, output_option
from keyhaul.cli.steering import steer
from keyhaul.state.control import resume_units


@click.command()
@click.argument("units", nargs=-1, required=True, metavar="UNIT...")
@cluster_options
@output_option("text")
def resume(units: tuple[str, ...], **options: Any) -> None:
    """Undo `keyhaul suspend` and `keyhaul rollback`."""
    steer("Resumed", resume_units, units, **options)
