import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from keyhaul.cli import scripting
from keyhaul.cli.options import config_option, output_option
from keyhaul.errors import InputError
from keyhaul.secrets.standalone import STDIN, read_named

if TYPE_CHECKING:
    from keyhaul.authoring.values.given import Given


class _TakesNegativeNumbers(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and "--" not in args and re.fullmatch(r"-[0-9][0-9.eE+-]*", args[-1]):
            args = [*args[:-1], "--", args[-1]]
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:  # its message would quote what may be the value
            close = "".join(f" Did you mean {name}?" for name in (error.possibilities or [])[:1])
            raise click.UsageError(
                f"No such option.{close} Put -- before a value that starts with -.", ctx
            ) from None


@click.command(cls=_TakesNegativeNumbers)
@scripting.file_argument
@click.argument("path")
@click.argument("values", nargs=-1, metavar="[VALUE]")
@click.option("--value-stdin", is_flag=True, help="Read the JSON from standard input.")
@click.option("--value-file", is_flag=True, help="VALUE names a file that holds the JSON.")
@click.option("--raw", is_flag=True, help="The value is not JSON: take it byte for byte.")
@click.option("--generate", is_flag=True, help="Store random letters and digits, and do not show them.")
@click.option(
    "--length", type=click.IntRange(1, 65536), metavar="N", help="How many to generate.  [default: 32]"
)
@click.option(
    "--encode/--no-encode",
    default=None,
    help="Store its base64, or not. For a Secret's data, keyhaul chooses.",
)
@click.option("--if-missing", is_flag=True, help="Keep a value that is already there.")
@click.option(
    "--idempotent", is_flag=True, expose_value=False, help="Always so: an equal value is not written."
)
@config_option
@output_option("text")
@scripting.changing_options
def set(file: Path, path: str, values: tuple[str, ...], if_missing: bool, **given: Any) -> None:
    """Set one value of a SOPS file. Every other ciphertext stays as it is.

    PATH is '["db"]["users"][0]' as in sops, or db.users[0]. VALUE is JSON. Without it, text is read from
    standard input, or asked for on a terminal.
    """
    from keyhaul.authoring.values.change import set_value

    with scripting.changing(file, path, given) as target:
        value = _value(values, given)
        with scripting.opening(given) as opener:
            outcome = set_value(target, value, opener, if_missing=if_missing)
    scripting.tell(outcome, file, given)


def _value(values: tuple[str, ...], given: dict[str, Any]) -> "Given":
    from keyhaul.authoring.values.given import Given, from_json, generated, without_line_end

    if len(values) + given["value_stdin"] + given["generate"] > 1:
        raise click.UsageError("give one value: VALUE, --value-stdin or --generate")
    if given["value_file"] and not values:
        raise click.UsageError("--value-file needs the name of a file as VALUE")
    if given["length"] and not given["generate"]:
        raise click.UsageError("--length needs --generate")
    if given["generate"]:
        return Given(generated(given["length"] or 32), is_secret=True, encode=given["encode"])
    is_argument = values not in ((), ("-",)) and not given["value_file"]
    is_json = not given["raw"] and (is_argument or given["value_stdin"] or given["value_file"])
    data = os.fsencode(values[0]) if is_argument else _read(Path(values[0]) if values else STDIN)
    if is_json:
        return Given(from_json(data), True, not is_argument, given["encode"])
    text = data.decode(errors="surrogateescape")
    text = text if given["raw"] else without_line_end(text)
    if not text:
        hint = """the command that feeds it may have failed; to store empty text, pass '""' as VALUE"""
        raise InputError("the value is empty", hint=hint)
    return Given(text, False, not is_argument, given["encode"])


def _read(source: Path) -> bytes:
    if source != STDIN or not (sys.stdin and sys.stdin.isatty()):
        return read_named(source)
    import getpass

    typed = getpass.getpass("Value: ")
    if typed != getpass.getpass("Again: "):
        raise InputError("the two values differ", hint="pipe in a value that has several lines")
    return os.fsencode(typed)
