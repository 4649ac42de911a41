"""Which of the render's objects a release may take as its values and its source."""

from keyhaul.dialects.graph import Graph
from keyhaul.redact import Redactor
from keyhaul.render.lookup import FromCluster, Lookup
from keyhaul.sync.tenancy import Account, tenant_of


def lookup_for(
    tenant: Account, graph: Graph, namespace: str, redactor: Redactor, cluster: FromCluster
) -> Lookup:
    """What another tenant declares outside its namespace counts only once the cluster has accepted it."""
    lookup = Lookup((), namespace, redactor, cluster)
    for node in graph.nodes.values():
        if node.unit:
            owner, default = tenant_of(graph, node), node.unit.policy.namespace or namespace
            is_trusted = not owner.name or owner == tenant
            manifests = node.unit.manifests
            lookup.add(
                (
                    each
                    for each in manifests
                    if is_trusted or each.placed(default).namespace == owner.namespace
                ),
                default,
            )
    return lookup
