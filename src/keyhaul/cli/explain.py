from pathlib import Path
from typing import Any

import click

from keyhaul.build.opening import open_source
from keyhaul.cli import terminal
from keyhaul.cli.options import (
    cluster_options,
    duration,
    key_options,
    option,
    output_option,
)
from keyhaul.cli.output import failure_as_json, print_json
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option, no_keys_option
from keyhaul.cli.reviewing import review_of
from keyhaul.review.explain import explain as run
from keyhaul.review.explain.text import as_text
from keyhaul.source.git import clone_around
from keyhaul.state.settings import SyncName


@click.command()
@click.argument("file")
@option(
    "--in",
    "source",
    metavar="SOURCE",
    help="A folder, a Git URL or an oci:// address. "
    "By default, the Git work tree around the current folder, or that folder.",
)
@option("--ref", metavar="REF", help="The branch, tag or commit.")
@option(
    "--path",
    "paths",
    multiple=True,
    type=click.Path(readable=False),
    help="A folder inside the source. Repeatable.",
)
@option("--git-timeout", default="2m", type=duration, metavar="DURATION", help="The deadline of a fetch.")
@key_options
@no_keys_option
@build_options
@namespace_option
@cluster_options
@option("--no-cluster", is_flag=True, help="Do not ask the cluster for the last results.")
@output_option("text")
def explain(
    file: str,
    source: str | None,
    no_keys: bool,
    namespace: str,
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    no_cluster: bool,
    output: str,
    **options: Any,
) -> None:
    """Say how FILE reaches the cluster, or why it does not.

    FILE is relative to the current folder or to the root of the source. Needs no key, and shows no value.
    """
    given = RenderRequest(
        source=source or str(clone_around(Path.cwd()) or Path.cwd()), verbose=False, **options
    )
    with (
        failure_as_json(output),
        terminal.progress(),
        review_of(given, no_keys, namespace, may_prompt=False) as review,
    ):
        snapshot = open_source(given.source, given.ref, git_seconds=given.git_timeout, offline=given.offline)
        folder = Path(given.source)
        root = folder.resolve() if folder.is_dir() else None
        if no_cluster:
            found = run.explain(snapshot, review, file, root)
        else:
            from keyhaul.review.explain.cluster import with_cluster, with_last_results

            sync = SyncName(name, state_namespace)
            with with_cluster(review, kubeconfig, context, sync) as seeing:
                found = run.explain(snapshot, seeing, file, root)
            found = with_last_results(found, snapshot.origin.repository, kubeconfig, context, sync)
    if output == "json":
        print_json(found)
    else:
        click.echo("\n".join(as_text(found)))
