import sys
from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, opener_for
from keyhaul.secrets.replacing import replace_file
from keyhaul.secrets.standalone import STDIN, decrypt_file


@click.command()
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True, readable=False))
@click.option("-i", "--in-place", is_flag=True, help="Replace the file with its plaintext.")
@key_options
def decrypt(file: Path, in_place: bool, keys: tuple[Path, ...], sops_ignore_mac: bool) -> None:
    """Print the plaintext of a SOPS, git-secret or git-crypt file.

    FILE may be - for standard input.
    """
    if file == STDIN and in_place:
        raise click.UsageError("standard input cannot be decrypted in place")
    with terminal.progress(), opener_for(keys, sops_ignore_mac) as opener:
        try:
            plaintext = decrypt_file(file, opener)
        finally:
            terminal.show_warnings(opener.keyring.warnings)
    if in_place:
        replace_file(file, plaintext)
    else:
        sys.stdout.buffer.write(plaintext)
        sys.stdout.buffer.flush()
