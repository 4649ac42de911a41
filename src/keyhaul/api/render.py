"""`render`."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from keyhaul.api.applicable import as_sent, unresolved_objects, unresolved_releases
from keyhaul.api.arguments import Paths, check_flags, check_labels
from keyhaul.api.frames import clears_frames
from keyhaul.api.request import Request, Source, request_for
from keyhaul.build.rendered import Rendered
from keyhaul.errors import InputError
from keyhaul.masking.shown import masked
from keyhaul.model import Manifest, Object, ObjectId
from keyhaul.problems import Problem
from keyhaul.review.clusters import SPOKE_NAMESPACE, SYNCED, cluster_of, spoke_renders
from keyhaul.state.report import SkippedFile
from keyhaul.tree.signatures import verify_synced

_CLUSTER = "keyhaul.dev/cluster"


class Rendering(Struct, kw_only=True, frozen=True):
    ok: bool
    """Otherwise the objects of the units that failed are missing."""
    objects: list[Object]
    other_clusters: dict[str, int]
    """How many objects were left out, for each cluster that was not asked for."""
    skipped: list[SkippedFile]
    warnings: list[Problem]
    errors: list[Problem]


class UnknownClusterError(InputError):
    rendering: Rendering
    """Without objects. The cause may be a unit that has failed."""


@clears_frames
def render(
    source: Source = ".",
    *,
    ref: str | None = None,
    paths: Paths = (),
    keys: Paths = (),
    variables: Mapping[str, str] | None = None,
    offline: bool = False,
    namespace: str = "default",
    expand_charts: bool = False,
    cluster: str | None = None,
    all_clusters: bool = False,
    show_secrets: bool = False,
) -> Rendering:
    """Every object that the source declares, masked unless `show_secrets`. Needs no cluster."""
    request = request_for(source, ref, paths, keys, variables, offline)
    check_labels(namespace=namespace)
    check_flags(expand_charts=expand_charts, all_clusters=all_clusters, show_secrets=show_secrets)
    if cluster and all_clusters:
        raise ValueError("give either cluster or all_clusters")

    def shown(manifest: Manifest, mark: str | None) -> Object:
        if show_secrets:
            return request.caller.shield(_marked(manifest.body, mark))
        return _marked(masked(manifest), mark)

    def work() -> Rendering:
        with request.render(namespace, shows_secrets=show_secrets, expands_charts=expand_charts) as hub:
            spokes = _chosen(hub, cluster)
            on_hub = unresolved_objects(hub, namespace) if expand_charts else None
            sent = {name: _sent(each, SPOKE_NAMESPACE, request, on_hub) for name, each in spokes.items()}
            own = _sent(hub, namespace, request, on_hub)
        is_marked = bool(cluster or all_clusters)
        chosen = [
            *([(SYNCED, own)] if all_clusters or not (cluster and spokes) else []),
            *(sent.items() if is_marked else ()),
        ]
        objects = [
            shown(each, name if is_marked else None) for name, manifests in chosen for each in manifests
        ]
        left_out = {} if is_marked else {name: len(each) for name, each in sent.items()}
        return _rendering([hub, *spokes.values()], objects, left_out)

    return request.caller.call(work)


def _chosen(hub: Rendered, cluster: str | None) -> dict[str, Rendered]:
    """The other clusters that are to be given or counted."""
    spokes = spoke_renders(hub)
    if not cluster:
        return spokes
    if cluster in spokes:
        return {cluster: spokes[cluster]}
    if cluster != SYNCED:
        error = UnknownClusterError(
            f"no unit is for the cluster {cluster}", details=[SYNCED, *spokes], hint="use one of these names"
        )
        hub.tree_errors.append(error)
        error.rendering = _rendering([hub], [], {})
        raise error
    return {}


def _sent(
    rendered: Rendered, namespace: str, request: Request, on_hub: set[ObjectId] | None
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


def _rendering(renders: list[Rendered], objects: list[Object], left_out: dict[str, int]) -> Rendering:
    """The hub is the first."""
    skipped = dict.fromkeys(each for one in renders for each in one.skipped)
    warnings, errors = list(map(Problem.of, renders[0].warnings)), list(map(Problem.of, renders[0].errors))
    told = {*warnings, *errors}
    for spoke in renders[1:]:
        for problems, found in ((warnings, spoke.warnings), (errors, spoke.errors)):
            problems += [
                replace(each, cluster=cluster_of(spoke))
                for each in map(Problem.of, found)
                if each not in told
            ]
    return Rendering(
        ok=not any(each.errors for each in renders),
        objects=objects,
        other_clusters=left_out,
        skipped=[SkippedFile(each.file, each.reason) for each in skipped],
        warnings=warnings,
        errors=errors,
    )
