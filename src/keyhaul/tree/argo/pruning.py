"""As in Argo CD, what is excluded or no longer permitted is out of an Application's reach, and stays."""

from collections.abc import Iterable, Mapping

from keyhaul.build.context import Context
from keyhaul.dialects.argo.installation import argo_settings, terms_of
from keyhaul.dialects.argo.project import Cluster
from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId, Unit


def out_of_reach(
    context: Context, projects: Mapping[ObjectId, str], units: Iterable[Unit] = ()
) -> dict[ObjectId, str]:
    """With the reason for each. `units` are those of the objects' cluster. It may ask one, and blocks."""
    reasons = {}
    clusters = (each.policy.cluster for each in units)
    server = next((each.server.rstrip("/") for each in clusters if each and each.server), Cluster().server)
    for object_id, name in projects.items():
        try:
            if excluded := argo_settings(context).why_excluded(object_id.type, server):
                reasons[object_id] = f"it is {excluded}"
            elif name and (project := terms_of(context, name).project):
                rules = [project.refusal_of_object(each, object_id) for each in project.clusters]
                if all(rules):
                    reasons[object_id] = f"the project {name} does not permit it: {rules[0]}"
        except KeyhaulError as error:
            reasons[object_id] = error.message
    return reasons
