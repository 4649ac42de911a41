import json
from typing import Any

import click
from msgspec.structs import replace

from keyhaul.build.rendered import Rendered
from keyhaul.cli import terminal
from keyhaul.cli.applicable import as_sent, unresolved_objects, unresolved_releases
from keyhaul.cli.options import key_options, option, source_options
from keyhaul.cli.output import show_problems
from keyhaul.cli.rendering import RenderRequest, build_options, namespace_option
from keyhaul.errors import InputError
from keyhaul.masking.shown import masked
from keyhaul.model import Manifest, Object, ObjectId
from keyhaul.problems import Problem
from keyhaul.review.clusters import SPOKE_NAMESPACE, SYNCED, cluster_of, listed, spoke_renders
from keyhaul.tree.signatures import verify_synced
from keyhaul.yamlio.objects import dump_yaml

_CLUSTER = "keyhaul.dev/cluster"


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
    with (
        terminal.progress(),
        request.render(namespace, shows_secrets=show_secrets, expands_charts=expand_charts) as hub,
    ):
        spokes = _chosen(hub, cluster)
        on_hub = unresolved_objects(hub, namespace) if expand_charts else None
        sent = {name: _sent(each, SPOKE_NAMESPACE, request, on_hub) for name, each in spokes.items()}
        own = _sent(hub, namespace, request, on_hub)
    is_marked = bool(cluster or all_clusters)
    shown = [
        *([(SYNCED, own)] if all_clusters or not (cluster and spokes) else []),
        *(sent.items() if is_marked else ()),
    ]
    objects = [
        _marked(manifest.body if show_secrets else masked(manifest), name if is_marked else None)
        for name, manifests in shown
        for manifest in manifests
    ]
    if output == "json":
        listing: Object = {"apiVersion": "v1", "kind": "List", "items": objects}
        if sent and not is_marked:
            listing["otherClusters"] = [{"name": name, "objects": len(each)} for name, each in sent.items()]
        click.echo(json.dumps(listing, indent=2))
    else:
        click.echo(dump_yaml(objects).encode(), nl=False)
    if sent and not is_marked:
        counts = [f"{len(each)} object{'s' * (len(each) != 1)} for {name}" for name, each in sent.items()]
        terminal.say(terminal.plain(f"not printed: {listed(counts)} (pass --cluster NAME or --all-clusters)"))
    _tell_problems([hub, *spokes.values()], request.verbose)


def _chosen(hub: Rendered, cluster: str | None) -> dict[str, Rendered]:
    """The other clusters that are to be printed or counted."""
    spokes = spoke_renders(hub)
    if not cluster:
        return spokes
    if cluster in spokes:
        return {cluster: spokes[cluster]}
    if cluster != SYNCED:
        hub.tree_errors.append(
            InputError(
                f"no unit is for the cluster {cluster}",
                details=[SYNCED, *spokes],
                hint="use one of these names",
            )
        )
        _tell_problems([hub], verbose=False)  # the cause may be a unit that has failed
    return {}


def _sent(
    rendered: Rendered, namespace: str, request: RenderRequest, on_hub: set[ObjectId] | None
) -> list[Manifest]:
    """With `on_hub`, the hub's unresolved objects, charts are expanded."""
    verify_synced(rendered, namespace)
    releases: set[str] = set()
    if on_hub is not None:
        from keyhaul.dialects.helm import template

        unresolved = on_hub | unresolved_objects(rendered, namespace) if rendered.visit else on_hub
        releases = unresolved_releases(rendered, namespace, unresolved)
        template.expand_charts(rendered, namespace)
    elif request.delegates_releases:
        from keyhaul.dialects.helm.delegate import ciphertext_stamp, delegate_releases

        delegate_releases(rendered, namespace, ciphertext_stamp(rendered))
    return as_sent(rendered, releases)


def _marked(body: Object, cluster: str | None) -> Object:
    if not cluster:
        return body
    annotations = body["metadata"].get("annotations")
    annotations = (annotations if isinstance(annotations, dict) else {}) | {_CLUSTER: cluster}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


def _tell_problems(renders: list[Rendered], verbose: bool) -> None:
    """The hub is the first. Exits if there is an error."""
    for skipped in dict.fromkeys(each for one in renders for each in one.skipped) if verbose else ():
        terminal.say(terminal.plain(f"passed over {skipped.file}: {skipped.reason}"))
    warnings, errors = list(map(Problem.of, renders[0].warnings)), list(map(Problem.of, renders[0].errors))
    told = {*warnings, *errors}
    for spoke in renders[1:]:
        for problems, found in ((warnings, spoke.warnings), (errors, spoke.errors)):
            problems += [
                replace(each, cluster=cluster_of(spoke))
                for each in map(Problem.of, found)
                if each not in told
            ]
    show_problems("warning", warnings, verbose)
    show_problems("error", errors, verbose)
    if any(each.errors for each in renders):
        raise click.exceptions.Exit(1)
