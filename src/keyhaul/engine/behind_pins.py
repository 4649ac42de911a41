"""What the newest revision declares and a pin keeps out of the tree. It has moved, and has not left."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.units import ReleaseUnit, for_its_cluster, read_release, release_units
from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId
from keyhaul.tree.pins import Pinning, pinning_of
from keyhaul.tree.tree import Tree

_STRANDED = "it has moved to a unit that a pin leaves out"

Foresight = Callable[[Release, Context], Awaitable[Collection[ObjectId]]]


class BehindPins:
    """For one tree. A chart is rendered only once something is about to be deleted."""

    def __init__(self, tree: Tree, foresee: Foresight) -> None:
        self._tree, self._foresee = tree, foresee
        self._charts: dict[str, Collection[ObjectId]] = {}

    async def why_kept(self, owners: Mapping[ObjectId, str]) -> dict[ObjectId, str]:
        """`owners` has the unit of each object. A pinned release does lose what it has gained since."""
        tree = self._tree
        if not (owners and (pinning := pinning_of(tree.rendered.context))):
            return {}
        if pinning.unknown:
            return dict.fromkeys(owners, f"{min(pinning.unknown)} is pinned, and may declare it now")
        kept = dict.fromkeys(pinning.stranded(tree.rendered, owners), _STRANDED)
        drops = pinning.drops
        for unit in release_units(pinning.today.units, tree.namespace) if pinning.today else ():
            if unit.name not in tree.graph.nodes and unit.id not in drops:
                reason = f"a pin leaves out {unit.name}, whose chart may declare it now"
                kept |= dict.fromkeys(_within_reach(unit, owners.keys() - drops), reason)
        for unit in (each for each in tree.graph.releases if pinning.pin_of(each.name, tree.rendered)):
            others = {each for each, owner in owners.items() if owner != unit.name} - drops
            if (objects := await self._newest_objects(unit, pinning) if others else ()) is None:
                reason = f"{unit.name} is pinned, and its newest chart, which does not render, may declare it"
                kept |= dict.fromkeys(_within_reach(unit, others), reason)
            else:
                reason = f"it has moved into the chart of {unit.name}, which is pinned"
                kept |= dict.fromkeys(others.intersection(objects), reason)
        return kept

    async def _newest_objects(self, unit: ReleaseUnit, pinning: Pinning) -> Collection[ObjectId] | None:
        if unit.name not in self._charts:
            with suppress(KeyhaulError):
                if (found := await self._render_newest(unit, pinning)) is not None:
                    self._charts[unit.name] = found
        return self._charts.get(unit.name)

    async def _render_newest(self, unit: ReleaseUnit, pinning: Pinning) -> Collection[ObjectId] | None:
        rendered = self._tree.rendered
        visit = rendered.visit if rendered.is_visitor(unit.name) else None
        # One of its own, since what the pinned release has read and locked must stay as it is noted.
        context = (visit.context if visit else rendered.context).for_spoke(None)
        if not (manifest := (pinning_of(context) or pinning).originals.get(unit.name)):
            return None
        context.standings = {key: each._replace(past=None) for key, each in context.standings.items()}
        release = read_release(for_its_cluster(manifest) if visit else manifest, unit.id.namespace)
        return await self._foresee(release, context)


def _within_reach(unit: ReleaseUnit, ids: Iterable[ObjectId]) -> list[ObjectId]:
    """Those that its chart could declare, as for a release that has failed."""
    return [each for each in ids if not unit.release or each.namespace in ("", unit.release.target_namespace)]
