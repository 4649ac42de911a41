import os
import sys
from contextlib import suppress
from typing import NoReturn

import click

from keyhaul.cli.completing.answer import answer
from keyhaul.cli.completing.scripts import SCRIPTS


@click.command()
@click.argument("shell", type=click.Choice(list(SCRIPTS)))
@click.option("--answer", "is_asked", is_flag=True, hidden=True, help="Complete the line on standard input.")
@click.pass_context
def completion(ctx: click.Context, shell: str, is_asked: bool) -> None:
    """Print the script that makes Tab complete keyhaul's words.

    It completes commands, options, files, contexts, and the names of syncs and units. The cluster has
    2 seconds to give those, or KEYHAUL_COMPLETION_TIMEOUT. If it does not, nothing is offered.
    """
    if not is_asked:
        click.echo(SCRIPTS[shell], nl=False)
        return
    with suppress(Exception):  # a message would land in the middle of the line that is being typed
        parts = os.fsdecode(sys.stdin.buffer.read()).split("\0")[:-1]
        try:
            lines = answer(ctx.find_root().command, shell, parts)
        except TimeoutError:
            _give_up()
        click.echo(os.fsencode("".join(f"{line}\n" for line in lines)), nl=False)


def _give_up() -> NoReturn:
    """An ordinary exit would wait for a look-up in DNS, and the shell with it."""
    from keyhaul.programs.process import kill_all

    kill_all()
    os._exit(0)
