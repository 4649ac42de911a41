import sys
from pathlib import Path
from typing import BinaryIO

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, opener_for
from keyhaul.cli.terminal import show_warnings
from keyhaul.plugins.ksops import run_function, run_legacy


@click.command()
@click.argument("generator", type=click.File("rb"), required=False)
@key_options
def ksops(generator: BinaryIO | None, keys: tuple[Path, ...], sops_ignore_mac: bool) -> None:
    """Stand in for the KSOPS plugin of kustomize. It prints plaintext.

    With a GENERATOR file it is the legacy plugin; with none, a KRM function on standard input.
    A link to keyhaul that is named ksops runs this command.
    """
    if generator is None and sys.stdin.isatty():
        raise click.UsageError("name a generator file, or pipe in a ResourceList")
    with terminal.progress(), opener_for(keys, sops_ignore_mac) as opener:
        output = (
            run_legacy(generator.read(), opener)
            if generator
            else run_function(sys.stdin.buffer.read(), opener)
        )
        show_warnings(opener.keyring.warnings)
    click.echo(output, nl=False)
