"""Holds what is synced to the spec.verify of the OCIRepositories that stand for it."""

from typing import TYPE_CHECKING

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.build.sources.own_artifact import (
    MAKES_THE_SYNCED,
    OCI_BOOTSTRAP,
    is_left_by_installer,
    made_sources,
    names_synced_artifact,
    synced_artifact,
)
from keyhaul.build.sources.spec import SourceObject
from keyhaul.build.sources.verify import is_tenant
from keyhaul.model import SECRET, Object, ObjectId, dig
from keyhaul.source.signatures.signers import Signers
from keyhaul.tree.tenants import Chain, ClusterQueries, chain_with

if TYPE_CHECKING:
    from keyhaul.state.signatures import ArtifactDemand


def artifact_demands(
    rendered: Rendered,
    namespace: str,
    cluster: ClusterQueries | None,
    remembered: "tuple[ArtifactDemand, ...]",
) -> "tuple[ArtifactDemand, ...]":
    """What the next artifact must meet. Raises unless this one meets it too."""
    context = rendered.context
    is_artifact, made = synced_artifact(context) is not None, made_sources(context)
    if not (is_artifact or made or remembered):
        return ()
    platform = _platform(rendered, namespace, cluster)
    written = [*made.items(), *(platform.matching("OCIRepository").items() if is_artifact else ())]
    bodies = [(key, each.body, each.unsent == MAKES_THE_SYNCED) for key, each in written]
    if is_artifact and cluster and OCI_BOOTSTRAP not in dict(written) and (live := cluster(OCI_BOOTSTRAP)):
        bodies.append((OCI_BOOTSTRAP, live, is_left_by_installer(context, platform, OCI_BOOTSTRAP, live)))
    demands = [demand for each in bodies if (demand := _demand(context, platform, *each))]
    if any(
        unit.errors or unit.awaited or (unit.policy.paused and not unit.manifests) for unit in rendered.units
    ):
        named = {each.source for each in demands}  # any other may only seem to have left
        demands += [each for each in remembered if each.source not in named]
    return tuple(dict.fromkeys(demands))


def _demand(
    context: Context, lookup: Lookup, source_id: ObjectId, body: Object, is_synced: bool
) -> "ArtifactDemand | None":
    if source_id.type != OCI_BOOTSTRAP.type or dig(body, "spec", "verify") is None:
        return None
    source = SourceObject.read(body, source_id.namespace)
    if not (is_synced or names_synced_artifact(context, source)):
        return None
    from keyhaul.build.sources.signers import require_of_synced

    if (signers := require_of_synced(context, lookup, source)) is None:
        return None
    from keyhaul.state.signatures import ArtifactDemand

    keys = source.spec.verify and source.spec.verify.secret_ref
    if keys and ObjectId(*SECRET, source_id.namespace, keys.name) not in lookup.rendered:
        return ArtifactDemand(str(source_id), Signers(), source_id.namespace, keys.name)
    return ArtifactDemand(str(source_id), signers)


def _platform(rendered: Rendered, namespace: str, cluster: ClusterQueries | None) -> Lookup:
    """A tenant must not stop the others."""
    lookup = Lookup((), namespace, rendered.redactor, cluster)
    chains: dict[str | None, Chain] = {}
    replaced = {unit.name for unit in rendered.units if not unit.id and not unit.manifests}
    for unit in rendered.units:
        chains[unit.name] = chain_with(chains.get(unit.parent, ()), unit)
        if not is_tenant(chains[unit.name]) or unit.parent in replaced:
            lookup.add(unit.manifests, unit.policy.namespace or namespace)
    return lookup
