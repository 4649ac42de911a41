import json
from typing import Any

import click

from keyhaul.api.render import Rendering, UnknownClusterError
from keyhaul.api.render import render as render_source
from keyhaul.cli import terminal
from keyhaul.cli.options import key_options, option, source_options
from keyhaul.cli.output import show_problems
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option
from keyhaul.model import Object
from keyhaul.review.clusters import listed
from keyhaul.yamlio.objects import dump_yaml


@click.command()
@source_options
@key_options
@build_options
@option("--expand-charts", is_flag=True, help="Print what each HelmRelease would install, in its place.")
@namespace_option
@option("--cluster", metavar="NAME", help="Print the objects for this cluster, not those for the synced one.")
@option("--all-clusters", is_flag=True, help="Print those for every cluster, each marked with its own.")
@option("--show-secrets", is_flag=True, help="Do not mask. An API server rejects masked objects.")
@option("-o", "--output", default="yaml", type=click.Choice(["yaml", "json", "text"]), help="text is yaml.")
def render(
    show_secrets: bool,
    expand_charts: bool,
    namespace: str,
    cluster: str | None,
    all_clusters: bool,
    output: str,
    **options: Any,
) -> None:
    """Print every object that SOURCE declares. Needs no cluster.

    SOURCE is a folder (default .), a Git URL or an oci:// artifact.
    Objects for other clusters are only counted, unless an option asks for them.
    """
    if cluster and all_clusters:
        raise click.UsageError("give either --cluster or --all-clusters")
    request = RenderRequest(**options)
    try:
        with terminal.progress():
            rendering = render_source(
                request,
                namespace=namespace,
                expand_charts=expand_charts,
                cluster=cluster,
                all_clusters=all_clusters,
                show_secrets=show_secrets,
            )
    except UnknownClusterError as error:
        _tell_problems(error.rendering, verbose=False)
        raise click.exceptions.Exit(1) from None
    others = rendering.other_clusters
    if output == "json":
        listing: Object = {"apiVersion": "v1", "kind": "List", "items": rendering.objects}
        if others:
            listing["otherClusters"] = [{"name": name, "objects": count} for name, count in others.items()]
        click.echo(json.dumps(listing, indent=2))
    else:
        click.echo(dump_yaml(rendering.objects).encode(), nl=False)
    if others:
        counts = [f"{count} object{'s' * (count != 1)} for {name}" for name, count in others.items()]
        terminal.say(terminal.plain(f"not printed: {listed(counts)} (pass --cluster NAME or --all-clusters)"))
    _tell_problems(rendering, request.verbose)
    if not rendering.ok:
        raise click.exceptions.Exit(1)


def _tell_problems(rendering: Rendering, verbose: bool) -> None:
    for skipped in rendering.skipped if verbose else ():
        terminal.say(terminal.plain(f"passed over {skipped.file}: {skipped.reason}"))
    show_problems("warning", rendering.warnings, verbose)
    show_problems("error", rendering.errors, verbose)
