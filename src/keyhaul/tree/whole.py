"""Renders all that a source declares: its paths, and the units below them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.operator.exports import use_memory
from keyhaul.dialects.paths import render
from keyhaul.redact import Redactor
from keyhaul.secrets.opener import Opener
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.absent_hub import AbsentHub
from keyhaul.tree.follow import substitute_in_roots
from keyhaul.tree.lockdown import LockdownMemory
from keyhaul.tree.notifications import warn_of_broken
from keyhaul.tree.pins import PinMemory, Pinning, SyncPins, Wish, beside, needs_today
from keyhaul.tree.projects import follow_in_projects
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.tracking import tracked_branch

if TYPE_CHECKING:
    from keyhaul.build.builds import Builds
    from keyhaul.build.locks import Moment
    from keyhaul.build.past import Past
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
    wish: Wish | None = None,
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
    whole = _Whole(opener, paths, settings, follows, namespace, cluster)
    if isinstance(cluster, PinMemory) and (cluster.pins or wish):
        return whole.render_pinned(snapshot, sources, builds, cluster, wish)
    return whole.render(snapshot, sources, builds)


@dataclass(frozen=True, repr=False)
class _Whole:
    opener: Opener
    paths: Sequence[str]
    settings: RenderSettings
    follows: bool
    namespace: str
    cluster: ClusterQueries | None

    def render(
        self,
        snapshot: Snapshot,
        sources: "Sources | None",
        builds: "Builds | None",
        redactor: Redactor | None = None,
        begin: "Callable[[Context], Mapping[str, Past]] | None" = None,
    ) -> Rendered:
        opener, paths, settings, namespace = self.opener, self.paths, self.settings, self.namespace
        rendered = render(snapshot, opener, paths, settings, sources, builds, redactor, begin)
        if (branch := tracked_branch(rendered, namespace)) is not None:
            settings = replace(settings, tracked_branch=branch)
            rendered.context.settings = replace(rendered.context.settings, tracked_branch=branch)
            if rendered.context.synced_refs.results():  # a remote base was read before the branch was known
                rendered = render(snapshot, opener, paths, settings, sources, builds, redactor, begin)
        use_memory(rendered.context, self.cluster)
        if self.follows:
            follow_in_projects(rendered, namespace, self.cluster)
            warn_of_broken(rendered, namespace)
        else:
            substitute_in_roots(rendered, namespace)
        return rendered

    def render_pinned(
        self,
        snapshot: Snapshot,
        sources: "Sources | None",
        builds: "Builds | None",
        cluster: PinMemory,
        wish: Wish | None,
    ) -> Rendered:
        from keyhaul.build.sources.earlier import earlier_snapshot
        from keyhaul.state.control import is_on_a_cluster
        from keyhaul.tree.recall import recall

        pins = {each.unit: each for each in (*cluster.pins, *([wish.pin] if wish else []))}
        sync, redactor, today = SyncPins(pins, wish, self._render_at), Redactor(), None
        own = {name: each for name, each in pins.items() if not is_on_a_cluster(name)}
        if needs_today(own):
            with beside(builds) as others:
                today = self.render(snapshot, sources, others, redactor)

        def begin(context: Context) -> "Mapping[str, Past]":
            context.open_earlier = partial(earlier_snapshot, admit=cluster.admit_earlier)
            context.pinning = pinning = Pinning(sync, own, self.namespace, today, cluster)
            recall(pinning, context, builds)
            return pinning.pasts

        return self.render(snapshot, sources, builds, redactor, begin)

    def _render_at(self, asker: Context, moment: "Moment") -> Rendered:
        def begin(context: Context) -> "Mapping[str, Past]":
            context.moment = moment
            return {}

        earlier = asker.root.snapshot_of(asker.source_of(asker.at(moment).synced))
        return self.render(earlier, None, None, asker.files.redactor, begin)
