"""Answers a chart's `lookup`. Nothing that helm sends is passed on: each read is made anew from its parts."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import unquote

from keyhaul.build.cluster import Accounts, Capabilities, Reply, user_of
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.kube.gateway import GatewayAnswer, Relayed, Rule, refusal
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.scope import why_outside

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)"
    r"(?:(?:/namespaces/(?P<namespace>[^/]+))?/(?P<plural>[^/?]+)(?:/(?P<name>[^/]+))?)?"
    r"(?:\?labelSelector=(?P<labels>[^/]+))?"
)
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_ABSENT = Reply(404, {"message": "not found"})


class _Wanted(NamedTuple):
    group: str
    version: str
    namespace: str
    plural: str
    name: str
    labels: str


def rule_for_helm(capabilities: Capabilities, look_up: Callable[[str], Awaitable[Reply]]) -> Rule:
    """Helm 4 takes a chart's capabilities from the server whenever it has one, so those are given too."""

    async def rule(request: Relayed) -> GatewayAnswer:
        if request.method != "GET":
            return refusal(403, "a chart may only read")
        if request.path == "/version":
            return GatewayAnswer(200, _version(capabilities.kube_version))
        # lookup has no timeout in its query. It comes to /api only for a kind that is not served.
        if request.path in ("/api", "/apis") and "timeout" in request.query:
            listed = capabilities.api_versions if request.path == "/api" else ()
            return GatewayAnswer(200, _discovery(listed), _DISCOVERY)
        reply = await look_up(request.path)
        return (
            GatewayAnswer(200, reply.body)
            if reply.status == 200
            else refusal(reply.status, reply.body["message"])
        )

    return rule


def _version(written: str) -> Object:
    major, minor, patch = [*re.findall(r"\d+", written), "0", "0", "0"][:3]
    suffix = re.sub(r"^v?[\d.]*", "", written)
    return {"major": major, "minor": minor, "gitVersion": f"v{major}.{minor}.{patch}{suffix}"}


def _discovery(api_versions: tuple[str, ...]) -> Object:
    """helm takes a version of the group with no name as it stands, so all groups can be given as that one."""
    kinds: dict[str, list[Object]] = {}
    for api in api_versions:
        if api.count("/") < 2:
            kinds.setdefault(api, [])
        else:
            group, version, kind = api.split("/", 2)
            resource = {"resource": kind.lower(), "responseKind": {"kind": kind}, "scope": "Namespaced"}
            kinds.setdefault(f"{group}/{version}", []).append(resource)
    versions = [{"version": name, "resources": each, "freshness": "Current"} for name, each in kinds.items()]
    items = [{"metadata": {}, "versions": versions}] if versions else []
    return {"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items}


def looked_at(discovery: Discovery, path: str) -> ObjectId | None:
    """The object that a lookup of this path reads. For a list, it has no name."""
    if match := _PATH.fullmatch(path):
        wanted = _Wanted(**{part: unquote(text or "") for part, text in match.groupdict().items()})
        for (group, kind), served in discovery.served.items():
            if group == wanted.group and any(each.plural == wanted.plural for each in served):
                return ObjectId(group, kind, wanted.namespace, wanted.name)
    return None


async def look_up(
    client: Client, discovery: Discovery, settings: SyncSettings, accounts: Accounts, path: str
) -> Reply:
    match = _PATH.fullmatch(path)
    if match is None:
        return _ABSENT
    wanted = _Wanted(**{part: unquote(text or "") for part, text in match.groupdict().items()})
    served = [
        resource
        for resources in discovery.served.values()
        for resource in resources
        if (resource.group, resource.version) == (wanted.group, wanted.version)
    ]
    if not served and wanted.group in discovery.unavailable_groups:
        return Reply(503, {"message": f"the server of the API group {wanted.group} does not answer"})
    if not wanted.plural:  # empty if it is not served, so that a chart can look for what it brings itself
        listed = [{"name": each.plural, "kind": each.kind, "namespaced": each.namespaced} for each in served]
        return Reply(200, {"apiVersion": "v1", "kind": "APIResourceList", "resources": listed})
    resource = next((each for each in served if each.plural == wanted.plural), None)
    if resource is None or {wanted.namespace, wanted.name} & {".", ".."}:
        return _ABSENT
    if reason := _why_closed(settings, resource, wanted.namespace, wanted.name):
        return Reply(403, {"message": reason})
    reply = _ABSENT
    for account in accounts or (None,):
        reply = await _read_as(account, client, resource, wanted, settings)
        if reply.status != 200:
            break
    return reply


def _why_closed(settings: SyncSettings, resource: Resource, namespace: str, name: str) -> str | None:
    if namespace == settings.name.state_namespace:
        return f"{namespace} is keyhaul's own namespace, which a repository may not read"
    return why_outside(settings, ObjectId(resource.group, resource.kind, namespace, name))


async def _read_as(
    account: tuple[str, str] | None,
    client: Client,
    resource: Resource,
    wanted: _Wanted,
    settings: SyncSettings,
) -> Reply:
    """A refusal is no empty answer: a chart would take it that its password is gone, and make another."""
    try:
        reader = client.acting_as(user_of(account)) if account else client
        if wanted.name:
            found = await reader.get(resource, wanted.namespace, wanted.name)
            return Reply(200, found) if found else _ABSENT
        return Reply(200, await _list(reader, resource, wanted, settings))
    except KeyhaulError as error:
        status = error.status if isinstance(error, ApiError) else 0
        if status == 404:
            return _ABSENT
        if status != 403:
            return Reply(503 if error.temporary else 403, {"message": error.message})
        who = "the ServiceAccount {}/{}".format(*account) if account else "keyhaul"
        where = f" in {wanted.namespace}" if wanted.namespace else ""
        return Reply(
            403, {"message": f"{who} may not {'get' if wanted.name else 'list'} {resource.plural}{where}"}
        )


async def _list(client: Client, resource: Resource, wanted: _Wanted, settings: SyncSettings) -> Object:
    namespaces = [wanted.namespace]
    if resource.namespaced and not wanted.namespace and settings.allowed_namespaces:
        namespaces = sorted(settings.allowed_namespaces)
    items = []
    for each in namespaces:
        async for item in client.list(resource, each, labels=wanted.labels):
            metadata = item["metadata"]
            if not _why_closed(settings, resource, metadata.get("namespace", ""), metadata["name"]):
                items.append(item)
    return {
        "apiVersion": resource.api_version,
        "kind": f"{resource.kind}List",
        "metadata": {},
        "items": items,
    }
