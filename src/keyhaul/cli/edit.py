import sys
from pathlib import Path

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import config_option, key_options, opener_for, option
from keyhaul.cli.terminal import show_warnings
from keyhaul.errors import KeyhaulError


def _wants_retry(error: KeyhaulError) -> bool:
    """An editor that opened at once would hide the error."""
    terminal.show_error(error)
    terminal.say("Press Enter to return to your text, or q and Enter to give up.")
    answer = sys.stdin.buffer.readline()
    return bool(answer) and answer.strip().lower() != b"q"


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@option("--allow-clear", is_flag=True, help="Accept an edit that leaves an encrypted value in clear.")
@config_option
@key_options
def edit(
    file: Path, allow_clear: bool, config: Path | None, keys: tuple[Path, ...], sops_ignore_mac: bool
) -> None:
    """Change a SOPS file, or create one, in your editor.

    That is $SOPS_EDITOR, $VISUAL or $EDITOR. The plaintext stays in memory. Values that you do not change
    keep their ciphertext.
    """
    from keyhaul.authoring.edit.edit import edit_file
    from keyhaul.authoring.edit.session import EditSession, editor_command

    is_attended = terminal.has_terminal()
    session = EditSession(editor_command(is_attended), _wants_retry if is_attended else None)
    with opener_for(keys, sops_ignore_mac) as opener:
        edited = edit_file(file, session, opener, allow_clear=allow_clear, config=config)
    show_warnings((*edited.warnings, *opener.keyring.warnings))
    terminal.say(f"{'Saved' if edited.data else 'No change to'} {terminal.plain(str(file))}")
