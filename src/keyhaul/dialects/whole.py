"""Renders all that a source declares: its paths, and the units below them."""

from collections.abc import Sequence

from keyhaul.dialects.follow import follow, substitute_in_roots
from keyhaul.dialects.tenants import Cluster
from keyhaul.render.context import RenderSettings
from keyhaul.render.tree import Rendered, render
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot


def render_whole(
    snapshot: Snapshot,
    opener: Opener,
    paths: Sequence[str],
    settings: RenderSettings,
    *,
    follows: bool = True,
    namespace: str = "default",
    cluster: Cluster | None = None,
) -> Rendered:
    rendered = render(snapshot, opener, paths, settings)
    if follows:
        follow(rendered, namespace, cluster)
    else:
        substitute_in_roots(rendered)
    return rendered
