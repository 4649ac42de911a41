import sys
from contextlib import ExitStack
from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, opener_for, option, without
from keyhaul.cli.terminal import show_warnings
from keyhaul.errors import KeyhaulError
from keyhaul.secrets.keys.keyring import Keyring

_PATH = click.Path(path_type=Path, readable=False)


@click.group()
def git() -> None:
    """Let Git compare and merge encrypted files by key."""


@git.command()
def setup() -> None:
    """Set up this clone, and .gitattributes, for git diff and git merge."""
    from keyhaul.authoring.git.setup import set_up

    done = set_up(Path.cwd())
    show_warnings(done.warnings)
    click.echo(f"Set up the diff and merge drivers in this clone. Encrypted files: {done.encrypted}.")
    if done.added:
        click.echo(f"Added to .gitattributes: {' '.join(done.added)}")
        click.echo("Commit it. Each other clone needs `keyhaul git setup` once.")


@without("sops_ignore_mac")
@git.command(hidden=True)
@click.argument("file", type=_PATH)
@option("--show-secrets", is_flag=True, help="Show values in place of masks.")
@key_options
def textconv(file: Path, show_secrets: bool, keys: tuple[Path, ...]) -> None:
    """List a file for git diff."""
    from keyhaul.authoring.git.listing import listing_in_clone

    with ExitStack() as stack:
        try:
            keyring = stack.enter_context(opener_for(keys, False, may_prompt=False)).keyring
        except KeyhaulError as error:
            show_warnings([error])
            keyring = Keyring.empty()
        data, warnings = listing_in_clone(file, keyring, show_secrets)
    show_warnings(warnings)
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


@without("sops_ignore_mac")
@git.command("merge-driver", hidden=True)
@click.argument("versions", nargs=3, type=_PATH)
@click.argument("marker_size", type=int)
@click.argument("name")
@key_options
def merge_driver(
    versions: tuple[Path, Path, Path],
    marker_size: int,
    name: str,
    keys: tuple[Path, ...],
) -> None:
    """Merge the base, our and their version of a file for git merge. MACs are always checked."""
    from keyhaul.authoring.merge.merge import merge_files

    with opener_for(keys, False) as opener:
        merged = merge_files(*versions, name, marker_size, opener.keyring)
    show_warnings(merged.warnings)
    if merged.conflict:
        terminal.show_error(merged.conflict)
    if not merged.is_clean:
        raise click.exceptions.Exit(1)
