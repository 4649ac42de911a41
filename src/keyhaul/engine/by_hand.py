"""A sync of the hub's source that is run on one spoke, as when the hub is down."""

from collections.abc import Callable
from dataclasses import replace

from keyhaul.build.rendered import Rendered
from keyhaul.engine.claim import claim_source
from keyhaul.errors import InputError, OwnershipError
from keyhaul.problems import storable
from keyhaul.state.inventory import Inventory
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.absent_hub import AbsentHub, only_the_hub_knows
from keyhaul.tree.graph import OF_THE_HUB
from keyhaul.tree.signatures import demands_of
from keyhaul.tree.spokes import hubs_units, render_spoke, spokes_of
from keyhaul.tree.tenants import ClusterQueries


class ByHand:
    def __init__(
        self, render: Callable[[ClusterQueries], Rendered], stored: Inventory, settings: SyncSettings
    ) -> None:
        absent, self._stored = AbsentHub(stored.branch), stored
        self._hub = render(absent)
        self.settings = replace(
            settings,
            spoke=stored.spoke,
            is_without_hub=True,
            namespace="default",
            prune=False,
            adopt=False,
            fluxd=None,
        )
        try:
            claim_source(stored, self._hub, self.settings)
        except OwnershipError:
            self.is_the_hubs_source = False
        else:
            self.is_the_hubs_source = True
            demands_of(self._hub, settings.namespace or "default", absent, ())

    def render(self, cluster: ClusterQueries) -> Rendered:
        hub, stored = self._hub, self._stored
        recorded = hubs_units(stored.units, hub)
        spokes = spokes_of(hub)
        if not (
            spoke := next((each for name, each in spokes.items() if storable(name) == stored.spoke), None)
        ):
            causes = [str(each) for each in hub.errors]
            raise InputError(
                f"the source has no unit for {stored.spoke} that renders without the hub", details=causes
            )
        rendered = render_spoke(hub, spoke, "default", cluster, None, recorded)
        accounts = {each.name: each.service_account for each in stored.units}
        for unit in rendered.units:
            is_confined = accounts.get(storable(unit.name)) and not unit.policy.service_account
            if (
                rendered.is_visitor(unit.name)
                and unit.declared_by
                and (is_confined or unit.declared_by.generated)
            ):
                what = "whose rights it has" if is_confined else "the values that a chart has drawn for it"
                unit.fail(unit.blame(only_the_hub_knows(what)))
        # They may be for this cluster under another name, or their part of the hub's tree did not render.
        places = [each for each in rendered.units if each.runs_on and storable(each.name) in recorded]
        rendered.tree_errors.extend(error for each in places for error in each.errors)
        left = [each.name for each in places if not each.name.startswith(OF_THE_HUB)]
        rendered.context.warnings.append(_alone(stored.spoke, left))
        return rendered


def _alone(name: str, left: list[str]) -> InputError:
    return InputError(
        f"a hub syncs this cluster as {name}, so only its units for that are synced: "
        "nothing is pruned, and none waits for a unit on another cluster",
        details=[f"{each} is not synced" for each in left],
    )
