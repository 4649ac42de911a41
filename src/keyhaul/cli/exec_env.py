from pathlib import Path
from typing import Any

import click

from keyhaul.cli import scripting


@click.command("exec-env", cls=scripting.Running)
@scripting.file_argument
@click.option("--pristine", is_flag=True, help="Pass on no other variables.")
@click.option("--same-process", is_flag=True, help="Always so: the command takes keyhaul's place.")
@scripting.running_options
def exec_env(file: Path, command: tuple[str, ...], pristine: bool, same_process: bool, **given: Any) -> None:
    """Run a command with the values of an encrypted file as its variables.

    COMMAND is one line for /bin/sh, or, after --, a program and its arguments.
    """
    from keyhaul.authoring.values.printing import variables
    from keyhaul.programs import handing_over

    if same_process and given["background"]:
        raise click.UsageError("--same-process and --background exclude each other")
    with scripting.exit_statuses(scripting.reading_statuses() | scripting.OPENING):
        view = scripting.view_of(given)
        values = variables(scripting.decrypted(file, given), view)
        environment = {} if pristine else handing_over.inherited()
        environment |= handing_over.become(given["user"]) if given["user"] is not None else {}
        handing_over.replace_process(command, environment | values, background=given["background"])
