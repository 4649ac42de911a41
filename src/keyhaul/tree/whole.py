"""Renders all that a source declares: its paths, and the units below them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from keyhaul.build.context import RenderSettings
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.operator.exports import use_memory
from keyhaul.dialects.paths import render
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.absent_hub import AbsentHub
from keyhaul.tree.follow import substitute_in_roots
from keyhaul.tree.lockdown import LockdownMemory
from keyhaul.tree.notifications import warn_of_broken
from keyhaul.tree.projects import follow_in_projects
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.tracking import tracked_branch

if TYPE_CHECKING:
    from keyhaul.build.builds import Builds
    from keyhaul.source.sources import Sources


def render_whole(
    snapshot: Snapshot,
    opener: Opener,
    paths: Sequence[str],
    settings: RenderSettings,
    *,
    follows: bool = True,
    namespace: str = "default",
    cluster: ClusterQueries | None = None,
    sources: "Sources | None" = None,
    builds: "Builds | None" = None,
) -> Rendered:
    """The agent gives `sources` and `builds`, which last from one render to the next."""
    settings = replace(settings, path_options=replace(settings.path_options, namespace=namespace))
    if cluster:
        settings = replace(
            settings,
            for_cluster=True,
            reaches_spokes=not isinstance(cluster, AbsentHub),
            for_sync=not cluster.is_preview,
            recorded_branch=cluster.recorded_branch,
            cluster=cluster.for_charts,
            fixed_declarations=cluster.fixed_declarations,
        )
    if isinstance(cluster, LockdownMemory):
        settings = replace(settings, recorded_options=cluster.recorded_options)
    rendered = render(snapshot, opener, paths, settings, sources, builds)
    if (branch := tracked_branch(rendered, namespace)) is not None:
        settings = replace(settings, tracked_branch=branch)
        rendered.context.settings = replace(rendered.context.settings, tracked_branch=branch)
        if rendered.context.synced_refs.results():  # a remote base was read before the branch was known
            rendered = render(snapshot, opener, paths, settings, sources, builds)
    use_memory(rendered.context, cluster)
    if follows:
        follow_in_projects(rendered, namespace, cluster)
        warn_of_broken(rendered, namespace)
    else:
        substitute_in_roots(rendered, namespace)
    return rendered
