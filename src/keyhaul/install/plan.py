"""What must change in the cluster's copy of the agent's objects. Planning writes nothing."""

from dataclasses import dataclass

from keyhaul.apply.ownership import refusal, sync_of
from keyhaul.errors import OwnershipError, SetupError
from keyhaul.install.manifests import MANAGED_BY, RECORD, Address, Record, record_of
from keyhaul.install.request import Request
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, dig
from keyhaul.state.report import Action


@dataclass(frozen=True)
class Step:
    action: Action
    resource: Resource
    body: Object
    """The live object, if it is to go."""

    async def take(self, client: Client) -> None:
        address = Address.of(self.body)
        try:
            if self.action is Action.PRUNED:
                await client.delete(
                    self.resource, address.namespace, address.name, self.body["metadata"]["uid"]
                )
            elif self.action is not Action.UNCHANGED:
                await client.apply(self.resource, self.body)
        except ApiError as error:
            raise error.at(None, subject=str(address)) from None


async def plan(
    client: Client, request: Request, objects: list[Object], installed: Object | None
) -> list[Step]:
    """The Deployment is last: its record must list what is to go until that has gone."""
    kinds, before = await discover(client), record_of(installed) or Record()
    if installed and sync_of(installed):
        _check_same(installed, objects[-1])
        return [Step(Action.UNCHANGED, _resource(kinds, body), body) for body in objects]
    steps = [await _step_for(client, _resource(kinds, body), request, body) for body in objects]
    wanted = {str(Address.of(body)) for body in objects}
    for address in before.objects or await _wide_rights(client, kinds, request):
        if str(address) in wanted or not (resource := kinds.find(address.api_version, address.kind)):
            continue
        live = await client.get(resource, address.namespace, address.name)
        if live and _is_ours(live, request) and not sync_of(live):
            steps.insert(-1, Step(Action.PRUNED, resource, live))
    return steps


async def _wide_rights(client: Client, kinds: Discovery, request: Request) -> list[Address]:
    """An installation that never got to its Deployment has no record, but may have granted these."""
    name, found = f"keyhaul:{request.namespace}:{request.release}", []
    for kind in ("ClusterRoleBinding", "ClusterRole"):
        address = Address("rbac.authorization.k8s.io/v1", kind, "", name)
        try:
            if (resource := kinds.find(address.api_version, kind)) and await client.get(resource, "", name):
                found.append(address)
        except ApiError as error:
            if error.status != 403:  # a confined agent can be installed with no right to the whole cluster
                raise
    return found


def check_owner(live: Object, desired: Object, request: Request) -> None:
    subject = str(Address.of(live))
    hint = "upgrade it the way it was installed, or remove it first; its keys and all that it has synced stay"
    if refused := refusal(live, desired, request.name):
        raise OwnershipError(refused.message, subject=subject, hint=hint)
    has_record = live["kind"] != "Deployment" or dig(live, "metadata", "annotations", RECORD)
    if not (has_record and _is_ours(live, request)):
        raise OwnershipError("it exists, and `keyhaul install` did not make it", subject=subject, hint=hint)


def _is_ours(live: Object, request: Request) -> bool:
    labels = dig(live, "metadata", "labels") or {}
    return (labels.get(MANAGED_BY), labels.get("app.kubernetes.io/instance")) == ("keyhaul", request.release)


def _check_same(installed: Object, desired: Object) -> None:
    """Only what was asked for counts, so a key can be added although Git's manifests have been edited."""

    def asked(deployment: Object) -> tuple[Object, str]:
        record, pod = record_of(deployment) or Record(), deployment["spec"]["template"]["spec"]
        return record.values, next(
            (each["image"] for each in pod["containers"] if each["name"] == "keyhaul"), ""
        )

    if asked(installed) != asked(desired):
        raise OwnershipError(
            "the agent syncs it from Git, and would undo a change of its image or values",
            subject=str(Address.of(installed)),
            hint="add --export, and commit the output",
        )


def _resource(kinds: Discovery, body: Object) -> Resource:
    if resource := kinds.find(body["apiVersion"], body["kind"]):
        return resource
    raise SetupError(
        f"the cluster does not serve {body['kind']} in {body['apiVersion']}",
        hint="install its operator first, or switch off the chart value that asks for it",
    )


async def _step_for(client: Client, resource: Resource, request: Request, body: Object) -> Step:
    address = Address.of(body)
    live = await client.get(resource, address.namespace, address.name)
    if live and address.kind == "Namespace":
        return Step(Action.UNCHANGED, resource, body)
    if live:
        check_owner(live, body, request)
    if live and sync_of(live):  # the Deployment is missing, and the agent will see to the rest
        return Step(Action.UNCHANGED, resource, body)
    try:
        tried = await client.apply(resource, body, dry_run=True)
    except ApiError as error:
        if _lacks_an_earlier_step(error, address, request):
            return Step(Action.CREATED, resource, body)
        if error.missing_kind == "namespaces":
            raise SetupError(f"there is no namespace {address.namespace}", hint="create it first") from None
        raise error.at(None, subject=str(address)) from None
    if not live:
        return Step(Action.CREATED, resource, body)
    if _content(tried) == _content(live):
        return Step(Action.UNCHANGED, resource, body)
    return Step(Action.CONFIGURED, resource, body)


def _lacks_an_earlier_step(error: ApiError, address: Address, request: Request) -> bool:
    if error.missing_kind == "namespaces":
        return address.namespace == request.namespace
    # Unless the user is in system:masters or may `bind`, the server reads the role to judge a binding.
    return error.status == 404 and address.kind.endswith("RoleBinding")


def _content(body: Object) -> Object:
    """Without what the server and the controllers change by themselves."""
    metadata = body["metadata"]
    annotations = {**metadata.get("annotations", {}), "deployment.kubernetes.io/revision": ""}
    return body | {"status": None, "metadata": (metadata.get("labels"), annotations)}
