"""What the commands that stand in for sops's share: its options, and its exit statuses.

These options have no KEYHAUL_* variables: one that was set for another command would change what a script
reads or writes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, opener_for, together
from keyhaul.errors import IntegrityError, KeyhaulError, NoKeyError, format_key_path
from keyhaul.secrets.file import File
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.decrypt import MacError
from keyhaul.secrets.standalone import open_file

if TYPE_CHECKING:
    from keyhaul.authoring.values.change import Outcome, Target
    from keyhaul.authoring.values.printing import View

Given = dict[str, Any]
Decorator = Callable[[Any], Any]

OPENING: dict[type[KeyhaulError], int] = {NoKeyError: 128, MacError: 51, IntegrityError: 25}


def _format_option(name: str, text: str) -> Decorator:
    formats = click.Choice([each.value for each in Format])
    return click.option(name, type=formats, callback=lambda _, __, value: value and Format(value), help=text)


file_argument: Decorator = click.argument(
    "file", type=click.Path(path_type=Path, allow_dash=True, readable=False)
)
output_type_option = _format_option("--output-type", "Convert the plaintext to this format.")
extract_option: Decorator = click.option(
    "--extract", metavar="PATH", help="""Only this part: '["db"]["users"][0]', or db.users[0]."""
)
opening_options: Decorator = together(
    click.option("--document", type=click.IntRange(1), metavar="N", help="Which document of a YAML file."),
    _format_option("--input-type", "The format, where content and name do not tell it."),
    key_options,
    click.option("--ignore-mac", is_flag=True, help="sops's name for --sops-ignore-mac."),
    click.option("--decryption-order", hidden=True, expose_value=False),  # it never changes a result
)
changing_options: Decorator = together(
    click.option("--allow-clear", is_flag=True, help="Accept that a secret is stored in clear."),
    _format_option("--output-type", "As in sops, but it must be the format that the file has."),
    click.option("--shamir-secret-sharing-threshold", hidden=True, expose_value=False),  # sops ignores it too
    opening_options,
)
running_options: Decorator = together(
    click.argument("command", nargs=-1, required=True),
    click.option("--user", metavar="NAME", help="Run the command as this user."),
    click.option("--background", is_flag=True, help="Do not wait for the command, and give it no streams."),
    extract_option,
    opening_options,
)


class Running(click.Command):
    """One word is a line for the shell, as in sops, unless it follows `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_program = args[-2:-1] == ["--"]
        rest = super().parse_args(ctx, args)
        words = ctx.params.get("command") or ()
        if words and not words[0].strip():  # from an unset variable, it would pass for a success
            raise click.UsageError("the command is empty", ctx)
        if len(words) == 1 and not is_program:
            ctx.params["command"] = ("/bin/sh", "-c", *words)
        return rest


@contextmanager
def exit_statuses(statuses: dict[type[KeyhaulError], int]) -> Iterator[None]:
    """The first that fits counts. Any other error exits with 1."""
    try:
        yield
    except KeyhaulError as error:
        own = getattr(error, "status", None)
        if status := next((code for kind, code in statuses.items() if isinstance(error, kind)), own):
            terminal.show_error(error)
            raise click.exceptions.Exit(status) from None
        raise


@contextmanager
def opening(given: Given) -> Iterator[Opener]:
    ignore_mac = given["ignore_mac"] or given["sops_ignore_mac"]
    with terminal.progress(), opener_for(given["keys"], ignore_mac) as opener:
        try:
            yield opener
        finally:
            terminal.show_warnings(opener.keyring.warnings)


def decrypted(file: Path, given: Given) -> File:
    with opening(given) as opener:
        return open_file(file, opener)


def reading_statuses() -> dict[type[KeyhaulError], int]:
    from keyhaul.authoring.values.paths import SpellingError
    from keyhaul.authoring.values.printing import UnfitError

    return {SpellingError: 91, UnfitError: 4}


def view_of(given: Given) -> "View":
    from keyhaul.authoring.values.paths import parse_path
    from keyhaul.authoring.values.printing import View

    # An empty path is refused: from an unset variable, it would print every secret in place of one.
    path = None if given["extract"] is None else parse_path(given["extract"])
    return View(
        path, given["document"], given["input_type"], given.get("output_type"), given.get("filename_override")
    )


@contextmanager
def changing(file: Path, path: str, given: Given) -> Iterator["Target"]:
    from keyhaul.authoring.values.change import Target
    from keyhaul.authoring.values.paths import SpellingError, parse_path
    from keyhaul.cli.output import failure_as_json

    if str(file) == "-":
        raise click.UsageError("standard input cannot be changed in place")
    with exit_statuses({SpellingError: 7, **OPENING}), failure_as_json(given["output"]):
        formats = given["input_type"], given["output_type"]
        yield Target(
            file,
            parse_path(path),
            given["document"] or 1,
            *formats,
            given["allow_clear"],
            given.get("config"),
        )


def tell(outcome: "Outcome", file: Path, given: Given) -> None:
    """As in sops, a success prints nothing."""
    terminal.show_warnings(outcome.warnings)
    if given["output"] == "json":
        from keyhaul.cli.output import print_json
        from keyhaul.problems import Problem

        place = {"file": terminal.plain(str(file)), "path": terminal.plain(format_key_path(outcome.path))}
        warnings = [Problem.of(each) for each in outcome.warnings]
        print_json({"ok": True, **place, "changed": outcome.changed, "warnings": warnings})
