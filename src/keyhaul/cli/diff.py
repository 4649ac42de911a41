from typing import Any

import click

from keyhaul.api.diff import diff as diff_source
from keyhaul.cli import terminal
from keyhaul.cli.options import cluster_options, dns_label, key_options, option, source_options
from keyhaul.cli.output import print_json, show_problems
from keyhaul.cli.rendering import (
    build_options,
    lift_lockdown_option,
    no_keys_option,
    take_cluster_request,
)
from keyhaul.cli.reviewing import refuse_keys_with
from keyhaul.cli.signatures import signature_options
from keyhaul.errors import as_reportable
from keyhaul.review.diff import text
from keyhaul.review.diff.markdown import as_markdown

_CHANGES, _ERROR = 1, 2


class _Diff(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        """Whatever goes wrong must not look like the 1 that means changes."""
        try:
            return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, click.Abort):
            terminal.say("Aborted!")
        except Exception as error:
            terminal.show_error(as_reportable(error))
        raise click.exceptions.Exit(_ERROR)


@click.command(cls=_Diff)
@source_options
@option("--base", metavar="REF", help="Compare with this commit, and not with the cluster.")
@key_options
@no_keys_option
@build_options
@option("--prune", is_flag=True, help="Show what sync --prune would delete.")
@option("--allow-mass-prune", is_flag=True, help="With --prune, also what is held back as risky.")
@option("--adopt", is_flag=True, help="Show what sync --adopt would do.")
@option("--roll", is_flag=True, help="Show what sync --roll would restart.")
@lift_lockdown_option
@option("-n", "--namespace", type=dns_label, metavar="NAME", help="For objects that name none.")
@signature_options
@cluster_options
@option("-o", "--output", default="text", type=click.Choice(["text", "json", "markdown"]), help="The format.")
def diff(base: str | None, no_keys: bool, output: str, **options: Any) -> None:
    """Show what SOURCE would change, without any secret value.

    SOURCE is a folder (default .), a Git URL or an oci:// address.
    Exits with 0 for no change, 1 for changes and 2 for an error.
    """
    refuse_keys_with(no_keys)
    request = take_cluster_request(options)
    with terminal.progress():
        difference = diff_source(request, base=base, no_keys=no_keys, **options)
    if output == "json":
        print_json(difference)
    elif output == "markdown":
        click.echo(as_markdown(difference).encode(), nl=False)
    else:
        for line in text.body(difference):
            click.secho(str(line), fg=line.colour, bold=line.is_heading or None)
    show_problems("warning", difference.warnings, request.verbose)
    show_problems("error", difference.errors, request.verbose)
    if output == "text":
        click.secho(text.summary(difference), bold=True)
    if difference.errors or text.has_changes(difference):
        raise click.exceptions.Exit(_ERROR if difference.errors else _CHANGES)
