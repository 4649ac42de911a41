"""Objects that may only patch one that something else has made."""

import posixpath

from keyhaul.model import Manifest, Unit, dig, policy
from keyhaul.review.check.renders.schemas.kinds import items

_IN_TEMPLATE = ("spec", "template", "spec")
POD_SPECS: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): ("spec",),
    ("", "ReplicationController"): _IN_TEMPLATE,
    **{("apps", kind): _IN_TEMPLATE for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")},
    ("batch", "Job"): _IN_TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_IN_TEMPLATE),
}


def may_be_partial(unit: Unit, manifest: Manifest) -> bool:
    body = manifest.body
    options = str(dig(body, "metadata", "annotations", "argocd.argoproj.io/sync-options"))
    if policy(body, "ssa") in ("merge", "ifnotpresent", "ignore") or policy(body, "prune") == "disabled":
        return True
    # On a whole Application, ServerSideApply is too common to tell anything.
    marks = ("ServerSideApply=true", "Validate=false")
    if any(each in options for each in marks) or marks[1] in (unit.policy.sync_options or ()):
        return True
    if "patch" in posixpath.basename(manifest.file).lower().replace("dispatch", ""):
        return True
    start = POD_SPECS.get(manifest.id.type)
    if start is None or dig(body, "spec", "selector"):
        return False
    return not any(dig(each, "image") for each in items(body, *start, "containers"))
