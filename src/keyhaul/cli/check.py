from typing import Any

import click

from keyhaul.api.check import check as check_source
from keyhaul.cli import terminal
from keyhaul.cli.options import CommandLine, key_options, option, source_options, without
from keyhaul.cli.output import failure_as_json, print_json
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option, no_keys_option
from keyhaul.cli.reviewing import refuse_keys_with
from keyhaul.errors import InputError
from keyhaul.review.check import formats
from keyhaul.review.check.sarif import as_sarif
from keyhaul.review.check.silence import Ignore
from keyhaul.source.snapshot import Snapshot


class _Checking(CommandLine):
    prefix = ""
    """Where the source lies in its repository."""

    def note_source(self, snapshot: Snapshot) -> None:
        self.prefix = snapshot.origin.prefix


def _ignore(text: str) -> str:
    try:
        Ignore.parse(text)
    except InputError as error:
        raise click.BadParameter(error.message) from None
    return text


@without("verbose")
@click.command()
@source_options
@key_options
@no_keys_option
@build_options
@namespace_option
@option(
    "--recipient",
    "recipients",
    multiple=True,
    metavar="KEY",
    help="A public key or key name of the cluster, which must open its files. Repeatable.",
)
@option("--base", metavar="REF", help="Another commit, to find encrypted files that were edited by hand.")
@option(
    "--ignore",
    "ignores",
    multiple=True,
    type=_ignore,
    metavar="CODE[:PATH[:KEYPATH]]",
    help="Silence findings. PATH and KEYPATH are globs. Repeatable.",
)
@option("--strict", is_flag=True, help="Fail for warnings too.")
@option(
    "-o",
    "--output",
    default="text",
    type=click.Choice(["text", "json", "sarif", "github"]),
    help="The format.",
)
def check(
    no_keys: bool,
    namespace: str,
    recipients: tuple[str, ...],
    base: str | None,
    ignores: tuple[str, ...],
    strict: bool,
    output: str,
    **options: Any,
) -> None:
    """Find mistakes before they merge. Needs no cluster and no key.

    SOURCE is a folder (default .), a Git URL or an oci:// artifact. Exits 1 if there is an error.
    """
    refuse_keys_with(no_keys)
    caller = _Checking()
    with failure_as_json(output), terminal.progress():
        verdict = check_source(
            RenderRequest(caller=caller, **options),
            namespace=namespace,
            no_keys=no_keys,
            base=base,
            recipients=recipients,
            ignore=ignores,
            strict=strict,
        )
    if output == "json":
        print_json(verdict)
    elif output == "sarif":
        print_json(as_sarif(verdict, caller.prefix))
    elif output == "github":
        click.echo("\n".join(formats.as_annotations(verdict, caller.prefix)))
    else:
        click.echo("\n".join(formats.as_text(verdict)))
    if not verdict.ok:
        raise click.exceptions.Exit(1)
