from pathlib import Path
from typing import Any

import click

from keyhaul.cli import terminal
from keyhaul.cli.check import silent_keyring
from keyhaul.cli.options import (
    cluster_options,
    duration,
    key_options,
    option,
    output_option,
)
from keyhaul.cli.output import print_json
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option, no_keys_option
from keyhaul.dialects.whole import render_whole
from keyhaul.memo import Memo
from keyhaul.review.explain import run
from keyhaul.review.explain.result import Explanation
from keyhaul.review.explain.text import as_text
from keyhaul.review.explain.trees import in_each_tree
from keyhaul.secrets.files import Files
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import open_source
from keyhaul.sync.settings import SyncName


def _work_tree() -> str:
    here = Path.cwd()
    return str(next((each for each in (here, *here.parents) if (each / ".git").exists()), here))


@click.command()
@click.argument("file")
@option(
    "--in",
    "source",
    metavar="SOURCE",
    help="A folder or a Git URL. By default, the Git work tree around the current folder, or that folder.",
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
    given = RenderRequest(source=source or _work_tree(), verbose=False, **options)
    with terminal.progress(), silent_keyring(given, no_keys) as keyring:
        snapshot = open_source(given.source, given.ref, git_seconds=given.git_timeout)
        opener, folder = Opener(keyring, given.sops_ignore_mac, Memo(), stands_in=True), Path(given.source)
        path = run.locate(Files(snapshot, opener), file, folder.resolve() if folder.is_dir() else None)

        def explain_in(paths: tuple[str, ...]) -> Explanation:
            rendered = render_whole(
                snapshot, opener, paths, given.settings, follows=not given.no_follow, namespace=namespace
            )
            return run.explain(rendered, path, namespace)

        found = explain_in(given.paths) if given.paths else in_each_tree(Files(snapshot, opener), explain_in)
        if not no_cluster:
            from keyhaul.review.explain.cluster import with_last_results

            sync = SyncName(name, state_namespace)
            found = with_last_results(found, snapshot.origin.repository, kubeconfig, context, sync)
    if output == "json":
        print_json(found)
    else:
        click.echo("\n".join(as_text(found)))
