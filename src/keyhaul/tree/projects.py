"""Walks a tree until what its builds were told of Argo CD's projects is what the tree turns out to declare.

A project may be declared by any unit, even by one that it governs. The first walk goes by what the paths
declare, or in the agent by the last render, so a tree in which no project has changed is walked once.
"""

import copy
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from keyhaul.build.rendered import Rendered
from keyhaul.dialects.argo.knowledge import Knowledge
from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET
from keyhaul.model import Unit
from keyhaul.once import Once
from keyhaul.tree.follow import follow
from keyhaul.tree.generated import heed_installers
from keyhaul.tree.tenants import ClusterQueries

if TYPE_CHECKING:
    from keyhaul.tree.argo.settlement import Settlement

_WALKS = 16


def follow_in_projects(rendered: Rendered, default_namespace: str, cluster: ClusterQueries | None) -> None:
    knowledge, warnings = Knowledge.of(rendered.context), rendered.context.warnings
    settlements, known = Once[None, "Settlement"](), len(warnings)

    def begin() -> "Settlement":
        from keyhaul.tree.argo.settlement import Settlement

        return Settlement(rendered, default_namespace, cluster)

    knowledge.installation = lambda: settlements.get(None, begin).installation()
    for number in count(1):
        walk = replace(
            rendered, units=list(map(_copy, rendered.units)), tree_errors=[], broken=rendered.broken.copy()
        )
        follow(walk, default_namespace, cluster)
        declared = (unit for unit in walk.units if not walk.is_the_hubs(unit))
        if not any(unit.id and unit.id.type in (APPLICATION, APPLICATION_SET) for unit in declared):
            break
        settlement = settlements.get(None, begin)
        if (is_settled := settlement.holds_after(walk.units, knowledge.told)) or number == _WALKS:
            warnings += settlement.close(walk.units, is_settled=is_settled)
            break
        names = {unit.name for unit in walk.units}
        warnings[known:] = [each for each in warnings[known:] if each.subject not in names]
        knowledge.told = {}
    rendered.units[:] = walk.units
    rendered.tree_errors.extend(walk.tree_errors)
    rendered.broken.update(walk.broken)
    heed_installers(rendered, default_namespace, cluster)


def _copy(unit: Unit) -> Unit:
    other = copy.copy(unit)
    other.manifests, other.skipped, other.errors = (
        unit.manifests.copy(),
        unit.skipped.copy(),
        unit.errors.copy(),
    )
    return other
