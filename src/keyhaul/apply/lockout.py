"""A binding is made anew only if the right to make it does not go with the old one.

No dry run can tell, since the old binding is still there. But RBAC names the binding that allows a request.
"""

from keyhaul.errors import ImmutableError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, dig

_IDENTITY = Resource("authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews", False)
_ACCESS = Resource("authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)


async def check_may_bind_again(client: Client, resource: Resource, live: Object, body: Object) -> None:
    if not await _may_be_subject(client, live):
        return
    name, namespace = live["metadata"]["name"], live["metadata"].get("namespace", "")
    this_binding = f'{resource.kind} "{name}/{namespace}"' if namespace else f'{resource.kind} "{name}"'
    role = body["roleRef"]
    needs = [(verb, resource.plural, name) for verb in ("get", "patch", "create")]
    # Without `bind`, it takes every permission of the new role, and any of them may come from the old one.
    for verb, plural, target in (*needs, ("bind", f"{role['kind'].lower()}s", role["name"])):
        asked = {
            "verb": verb,
            "group": resource.group,
            "resource": plural,
            "name": target,
            "namespace": namespace,
        }
        status = await _review(client, _ACCESS, spec={"resourceAttributes": asked})
        if not status.get("allowed") or f"allowed by {this_binding}" in status.get("reason", ""):
            raise ImmutableError(
                "cannot be changed in place: roleRef; this unit acts through the binding, "
                "and might not be allowed to make it again once it is deleted",
                hint="give the binding a new name along with its new role; the old one is pruned afterwards",
            )


async def _may_be_subject(client: Client, binding: Object) -> bool:
    try:
        user = (await _review(client, _IDENTITY)).get("userInfo") or {}
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return True
    for subject in binding.get("subjects") or ():
        name = subject["name"]
        if subject["kind"] == "ServiceAccount":
            home = subject.get("namespace") or dig(binding, "metadata", "namespace")
            name = f"system:serviceaccount:{home}:{name}"
        if name in (user.get("groups") or () if subject["kind"] == "Group" else [user.get("username")]):
            return True
    return False


async def _review(client: Client, resource: Resource, **fields: Object) -> Object:
    body = {"apiVersion": f"{resource.group}/v1", "kind": resource.kind, "metadata": {}, **fields}
    answer = await client.transport.request("POST", resource.path(""), query={"dryRun": "All"}, body=body)
    return answer.get("status") or {}
