from typing import Any

import click

from keyhaul.build.opening import open_base, open_source
from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, option, source_options, without
from keyhaul.cli.output import failure_as_json, print_json
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option, no_keys_option
from keyhaul.cli.reviewing import review_of
from keyhaul.errors import InputError
from keyhaul.review.check import formats
from keyhaul.review.check.check import check as find_problems
from keyhaul.review.check.sarif import as_sarif
from keyhaul.review.check.silence import Ignore, unsilenced


def _ignore(text: str) -> Ignore:
    try:
        return Ignore.parse(text)
    except InputError as error:
        raise click.BadParameter(error.message) from None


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
    ignores: tuple[Ignore, ...],
    strict: bool,
    output: str,
    **options: Any,
) -> None:
    """Find mistakes before they merge. Needs no cluster and no key.

    SOURCE is a folder (default .), a Git URL or an oci:// artifact. Exits 1 if there is an error.
    """
    given = RenderRequest(verbose=False, **options)
    with (
        failure_as_json(output),
        terminal.progress(),
        review_of(given, no_keys, namespace, may_prompt=False) as review,
    ):
        snapshot = open_source(given.source, given.ref, git_seconds=given.git_timeout, offline=given.offline)
        earlier = (
            None
            if base is None
            else open_base(given.source, base, git_seconds=given.git_timeout, offline=given.offline)
        )
        found = find_problems(snapshot, review, recipients, earlier, paused := set[str]())
        kept = unsilenced(found, snapshot, ignores)
    verdict = formats.verdict_on(kept, len(found) - len(kept), strict=strict, paused=paused)
    if output == "json":
        print_json(verdict)
    elif output == "sarif":
        print_json(as_sarif(verdict, snapshot.origin.prefix))
    elif output == "github":
        click.echo("\n".join(formats.as_annotations(verdict, snapshot.origin.prefix)))
    else:
        click.echo("\n".join(formats.as_text(verdict)))
    if not verdict.ok:
        raise click.exceptions.Exit(1)
