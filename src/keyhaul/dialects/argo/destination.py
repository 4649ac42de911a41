"""The cluster that an Application is for, and what that cluster's Secret allows there."""

from dataclasses import dataclass

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.clusters import known_clusters
from keyhaul.dialects.argo.project import ProjectError
from keyhaul.dialects.argo.spec import Destination
from keyhaul.errors import InputError
from keyhaul.model import Bounds, ClusterRef, ObjectId


def cluster_named(context: Context, lookup: Lookup, destination: Destination, project: str) -> ClusterRef:
    """A cluster of the Application's own project comes first, and then one of no project."""
    server = destination.server.rstrip("/")
    found = [
        each
        for each in known_clusters(context, lookup)
        if (each.name == destination.name if destination.name else each.server.rstrip("/") == server)
    ]
    if not found:
        return ClusterRef(destination.name or server, server=server, is_argo=True)
    if len({each.server.rstrip("/") for each in found}) > 1:
        raise InputError("several clusters have this name", key_path=("spec", "destination", "name"))
    known = min(found, key=lambda each: (each.project != project, bool(each.project)))
    return ClusterRef(
        known.name or server,
        known.secret,
        server=known.server.rstrip("/"),
        is_argo=True,
        project=known.project,
        namespaces=known.namespaces,
        cluster_resources=known.cluster_resources,
    )


@dataclass(frozen=True, repr=False)
class ClusterBounds:
    """For a cluster whose Secret lists namespaces."""

    cluster: ClusterRef
    project: Bounds | None

    @property
    def name(self) -> str:
        return self.project.name if self.project else ""

    def check(self, object_id: ObjectId) -> None:
        if self.project:
            self.project.check(object_id)
        cluster, namespace = self.cluster, object_id.namespace
        if not (namespace in cluster.namespaces if namespace else cluster.cluster_resources):
            rule = f"namespaces does not list {namespace}" if namespace else "clusterResources is not true"
            raise ProjectError(
                f"the Secret of the cluster {cluster.name} does not permit {object_id}: {rule}"
            )
