import asyncio
from pathlib import Path
from typing import Any

import click

from keyhaul.apply.fluxd_marks import possible_fluxd
from keyhaul.build.opening import open_pair, open_source
from keyhaul.cli import terminal
from keyhaul.cli.options import cluster_options, dns_label, key_options, option, source_options
from keyhaul.cli.output import print_json, show_problems
from keyhaul.cli.rendering import (
    RenderRequest,
    build_options,
    lift_lockdown_option,
    no_keys_option,
    take_request,
)
from keyhaul.cli.reviewing import review_of
from keyhaul.cli.signatures import signature_options, take_signatures
from keyhaul.errors import as_reportable
from keyhaul.kube.config import load_config
from keyhaul.problems import Problem
from keyhaul.review.diff import text
from keyhaul.review.diff.markdown import as_markdown
from keyhaul.review.diff.result import Difference
from keyhaul.state.settings import SyncName, SyncSettings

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
        except BrokenPipeError:
            pass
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
    request = take_request(options)
    try:
        with terminal.progress():
            if base is None:
                difference = _with_cluster(request, no_keys, **options)
            else:
                difference = _with_commit(request, base, no_keys, options["namespace"] or "default")
    except click.UsageError:
        raise
    except Exception as error:
        problem = Problem.of(as_reportable(error))
        difference = Difference(against="cluster" if base is None else "commit", errors=[problem])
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


def _with_cluster(
    request: RenderRequest,
    no_keys: bool,
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    **options: Any,
) -> Difference:
    from keyhaul.engine.admission import Candidate
    from keyhaul.review.diff.cluster.compare import against_cluster

    signatures = take_signatures(options)
    settings = SyncSettings(
        SyncName(name, state_namespace),
        dry_run=True,
        delegate_releases=request.delegates_releases,
        fluxd=possible_fluxd(request.source, request.ref, request.paths),
        **options,
    )
    config = load_config(kubeconfig, context)
    with review_of(request, no_keys, settings.namespace or config.namespace, may_prompt=True) as review:
        snapshot = open_source(
            request.source, request.ref, git_seconds=request.git_timeout, offline=request.offline
        )
        candidate = Candidate(snapshot, signatures, request.settings)
        return asyncio.run(
            against_cluster(
                lambda reader: review.render_as_sync(snapshot, reader), config, settings, candidate
            )
        )


def _with_commit(request: RenderRequest, ref: str, no_keys: bool, namespace: str) -> Difference:
    from keyhaul.review.diff.commits.compare import against_commit

    with review_of(request, no_keys, namespace, may_prompt=True) as review:
        base, head = open_pair(
            request.source, request.ref, ref, git_seconds=request.git_timeout, offline=request.offline
        )
        return against_commit(base, head, review)
