import json
from typing import Any

import click

from keyhaul.cli import terminal
from keyhaul.cli.applicable import as_sent, unresolved_releases
from keyhaul.cli.options import key_options, option, source_options
from keyhaul.cli.output import show_problems
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option
from keyhaul.masking.shown import masked
from keyhaul.problems import Problem
from keyhaul.tree.signatures import verify_synced
from keyhaul.yamlio.objects import dump_yaml


@click.command()
@source_options
@key_options
@build_options
@option("--expand-charts", is_flag=True, help="Print what each HelmRelease would install, in its place.")
@namespace_option
@option("--show-secrets", is_flag=True, help="Do not mask. An API server rejects masked objects.")
@option("-o", "--output", default="yaml", type=click.Choice(["yaml", "json", "text"]), help="text is yaml.")
def render(show_secrets: bool, expand_charts: bool, namespace: str, output: str, **options: Any) -> None:
    """Print every object that SOURCE declares. Needs no cluster.

    SOURCE is a folder (default .), a Git URL or an oci:// artifact.
    """
    request = RenderRequest(**options)
    with (
        terminal.progress(),
        request.render(namespace, shows_secrets=show_secrets, expands_charts=expand_charts) as rendered,
    ):
        verify_synced(rendered, namespace)
        releases = unresolved_releases(rendered, namespace) if expand_charts else set()
        if expand_charts:
            from keyhaul.dialects.helm import template

            template.expand_charts(rendered, namespace)
        elif request.delegates_releases:
            from keyhaul.dialects.helm.delegate import ciphertext_stamp, delegate_releases

            delegate_releases(rendered, namespace, ciphertext_stamp(rendered))
    objects = [
        manifest.body if show_secrets else masked(manifest) for manifest in as_sent(rendered, releases)
    ]
    if output == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}, indent=2))
    else:
        click.echo(dump_yaml(objects).encode(), nl=False)
    for skipped in rendered.skipped if request.verbose else ():
        terminal.say(terminal.plain(f"passed over {skipped.file}: {skipped.reason}"))
    show_problems("warning", [Problem.of(warning) for warning in rendered.warnings], request.verbose)
    show_problems("error", [Problem.of(error) for error in rendered.errors], request.verbose)
    if rendered.errors:
        raise click.exceptions.Exit(1)
