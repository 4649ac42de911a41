"""The spokes that keyhaul has credentials for, one for each server and login."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.clusters import access_to
from keyhaul.errors import KeyhaulError
from keyhaul.model import ClusterRef
from keyhaul.problems import storable
from keyhaul.tree.pending import outbound
from keyhaul.tree.spokes import Spoke
from keyhaul.tree.tenants import ClusterQueries

if TYPE_CHECKING:
    from keyhaul.kube.config import ClusterConfig


def reachable_spokes(
    hub: Rendered, former: Sequence[ClusterRef], namespace: str, cluster: ClusterQueries
) -> tuple[list[Spoke], list[str]]:
    """Also those of the `former` that no unit names, and the names of those that are out of reach.

    It gives each unit the name of its spoke, which may not be the one that the unit knows it by.
    """
    known, found = {each.name for each in former}, dict[str, Spoke]()
    logins: dict[ClusterRef, str] = {}
    visitors = [each for each in hub.units if each.runs_on and each.policy.cluster and not each.errors]
    # Of several names for one spoke, the one that is recorded stays.
    for unit in sorted(visitors, key=lambda each: (storable(each.runs_on) not in known, each.runs_on)):
        ref = unit.policy.cluster
        assert ref
        try:
            if ref not in logins:
                config = access_to(hub.context, outbound(hub.context)[unit.name].on_a_visit(ref).lookup, ref)
                if config is None:  # its build is an earlier one
                    raise KeyhaulError(f"the credentials for the cluster {ref.name} have gone")
                logins[ref] = _login(config)
                found.setdefault(logins[ref], Spoke(_apart(ref, found), config=config))
        except KeyhaulError as error:
            unit.runs_on = ""
            if not unit.policy.paused:
                unit.fail(error if error.file else unit.blame(error))
            continue
        found[logins[ref]].visitors.append(unit)
        unit.runs_on = found[logins[ref]].name
    names, lost = {storable(each.name) for each in found.values()}, []
    # A new name for a recorded server takes over from the old one, even with another login.
    renamed = {each.config.server for each in found.values() if each.config and each.name not in known}
    for ref in (each for each in former if each.name not in names):
        config = None
        with suppress(KeyhaulError):
            config = access_to(hub.context, _platform(hub, ref, namespace, cluster), ref)
        if config is None:
            lost.append(ref.name)
        elif config.server not in renamed:
            found.setdefault(_login(config), Spoke(ref, config=config))
    return sorted(found.values(), key=lambda each: each.name), lost


def _login(config: "ClusterConfig") -> str:
    return json.dumps([config.cluster, config.user], sort_keys=True, default=repr)


def _apart(ref: ClusterRef, found: dict[str, Spoke]) -> ClusterRef:
    """Two projects may each have a cluster of one name, and one Secret may hold two kubeconfigs."""
    if all(each.name != ref.name for each in found.values()):
        return ref
    return ref._replace(name=f"{ref.name}/{ref.key or (ref.holder.name if ref.holder else ref.server)}")


def _platform(hub: Rendered, ref: ClusterRef, namespace: str, cluster: ClusterQueries) -> Lookup:
    lookup = Lookup((), namespace, hub.redactor, cluster)
    for unit in hub.units if ref.holder else ():
        assert ref.holder
        lookup.add(
            (each for each in unit.manifests if each.id.name == ref.holder.name and not each.gives_way),
            unit.policy.namespace or namespace,
        )
    return lookup
