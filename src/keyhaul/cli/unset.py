from pathlib import Path
from typing import Any

import click

from keyhaul.cli import scripting
from keyhaul.cli.options import output_option


@click.command()
@scripting.file_argument
@click.argument("path")
@click.option("--idempotent", is_flag=True, help="Succeed also if there is no such value.")
@output_option("text")
@scripting.changing_options
def unset(file: Path, path: str, idempotent: bool, **given: Any) -> None:
    """Remove one value from a SOPS file. Every other ciphertext stays as it is.

    PATH is '["db"]["users"][0]' as in sops, or db.users[0].
    """
    from keyhaul.authoring.values.change import unset_value

    with scripting.changing(file, path, given) as target, scripting.opening(given) as opener:
        outcome = unset_value(target, opener, missing_ok=idempotent)
    scripting.tell(outcome, file, given)
