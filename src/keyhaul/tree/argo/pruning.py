"""As in Argo CD, what is excluded or no longer permitted is out of an Application's reach, and stays."""

from collections.abc import Mapping

from keyhaul.build.context import Context
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.argo.installation import argo_settings, terms_of
from keyhaul.dialects.argo.project import Cluster
from keyhaul.errors import KeyhaulError
from keyhaul.model import ClusterRef, ObjectId


def out_of_reach(rendered: Rendered, projects: Mapping[ObjectId, str]) -> dict[ObjectId, str]:
    """With the reason for each. On a spoke the hub's Argo CD has a say too. It blocks."""
    reasons = _kept_by(rendered.context, projects, None)
    if (visit := rendered.visit) and visit.cluster.is_argo:
        reasons |= _kept_by(visit.context, projects, visit.cluster)
    return reasons


def _kept_by(
    context: Context, projects: Mapping[ObjectId, str], spoke: ClusterRef | None
) -> dict[ObjectId, str]:
    reasons, cluster = {}, Cluster(spoke.server, spoke.name, spoke.project) if spoke else Cluster()
    for object_id, name in projects.items():
        try:
            if excluded := argo_settings(context).why_excluded(object_id.type, cluster.server):
                reasons[object_id] = f"it is {excluded}"
            elif name and (project := terms_of(context, name).project):
                clusters = (cluster,) if spoke else project.clusters
                rules = [project.refusal_of_object(each, object_id) for each in clusters]
                if all(rules):
                    reasons[object_id] = f"the project {name} does not permit it: {rules[0]}"
        except KeyhaulError as error:
            reasons[object_id] = error.message
    return reasons
