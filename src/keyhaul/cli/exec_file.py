from pathlib import Path
from typing import Any

import click

from keyhaul.cli import scripting


@click.command("exec-file", cls=scripting.Running)
@scripting.file_argument
@click.option("--no-fifo", is_flag=True, help="Give a file in memory, which can be read more than once.")
@click.option("--filename", default="tmp-file", metavar="NAME", help="The name of the pipe or the file.")
@scripting.output_type_option
@scripting.running_options
def exec_file(file: Path, command: tuple[str, ...], no_fifo: bool, filename: str, **given: Any) -> None:
    """Run a command that reads the plaintext of an encrypted file from a pipe.

    COMMAND is one line for /bin/sh, or, after --, a program and its arguments. In it, {} stands for the
    pipe's path. The plaintext reaches no disk.
    """
    from keyhaul.authoring.values.printing import printed
    from keyhaul.programs import handing_over

    name = Path(filename or "tmp-file")
    if name.is_absolute() or ".." in name.parts or not name.parts:
        raise click.UsageError("--filename must be a relative name without ..")
    with scripting.exit_statuses(scripting.reading_statuses() | scripting.OPENING):
        view = scripting.view_of(given)
        data = printed(scripting.decrypted(file, given), view)
        environment = handing_over.inherited()
        environment |= handing_over.become(given["user"]) if given["user"] is not None else {}
        status = handing_over.run_with_file(
            command, environment, data, str(name), fifo=not no_fifo, background=given["background"]
        )
    handing_over.end_as(status)
