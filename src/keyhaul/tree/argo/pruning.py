"""As in Argo CD, what a project no longer permits is out of its Applications' reach, and is not deleted."""

from collections.abc import Mapping

from keyhaul.build.context import Context
from keyhaul.dialects.argo.installation import terms_of
from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId


def out_of_reach(context: Context, projects: Mapping[ObjectId, str]) -> dict[ObjectId, str]:
    """With the reason for each. It may ask the cluster, and blocks."""
    reasons = {}
    for object_id, name in projects.items():
        try:
            if project := terms_of(context, name).project:
                rules = [project.refusal_of_object(each, object_id) for each in project.clusters]
                if all(rules):
                    reasons[object_id] = f"the project {name} does not permit it: {rules[0]}"
        except KeyhaulError as error:
            reasons[object_id] = error.message
    return reasons
