"""Which kinds the cluster serves, in which versions."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.kube.transport import JSON
from keyhaul.model import Object, ObjectId, dig

_AGGREGATED = ",".join(
    [
        *(
            f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
            for version in ("v2", "v2beta1")
        ),
        JSON,
    ]
)


@dataclass
class Discovery:
    served: dict[tuple[str, str], list[Resource]] = field(default_factory=lambda: defaultdict(list))
    """By group and kind, the preferred version first."""
    unavailable_groups: set[str] = field(default_factory=set)
    """Their servers did not answer, so a kind that is missing there may still exist."""

    def add(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            self.served[resource.group, resource.kind].append(resource)

    def versions(self, group: str, kind: str) -> list[Resource]:
        return self.served.get((group, kind), [])

    def place(self, object_id: ObjectId, default_namespace: str) -> ObjectId:
        """With the namespace that the server would give it. An unknown kind is taken to have one."""
        is_namespaced = all(each.namespaced for each in self.versions(*object_id.type))
        return object_id._replace(
            namespace=(object_id.namespace or default_namespace) if is_namespaced else ""
        )

    def find(self, api_version: str, kind: str) -> Resource | None:
        group, _, version = api_version.rpartition("/")
        return next(
            (resource for resource in self.versions(group, kind) if resource.version == version), None
        )


async def discover(client: Client) -> Discovery:
    discovery = Discovery()
    for root in ("/api", "/apis"):
        answer = await client.transport.request("GET", root, accept=_AGGREGATED)
        if answer.get("kind") == "APIGroupDiscoveryList":
            _add_aggregated(discovery, answer)
        else:
            await _add_one_by_one(discovery, client, answer)
    return discovery


def _add_aggregated(discovery: Discovery, answer: Object) -> None:
    for item in answer.get("items") or ():
        group = dig(item, "metadata", "name") or ""
        for version in item.get("versions") or ():
            if version.get("freshness") == "Stale":
                discovery.unavailable_groups.add(group)
            discovery.add(
                Resource(group, version["version"], kind, each["resource"], each["scope"] == "Namespaced")
                for each in version.get("resources") or ()
                if (kind := dig(each, "responseKind", "kind"))
            )


async def _add_one_by_one(discovery: Discovery, client: Client, answer: Object) -> None:
    """Servers before 1.27, and some proxies, have no aggregated discovery."""

    async def resources(group: str, version: str) -> list[Resource]:
        try:
            listed = await client.transport.request(
                "GET", f"/apis/{group}/{version}" if group else f"/api/{version}"
            )
        except ApiError:
            discovery.unavailable_groups.add(group)
            return []
        return [
            Resource(group, version, each["kind"], each["name"], each["namespaced"])
            for each in listed.get("resources") or ()
            if "/" not in each["name"]
        ]

    wanted = [("", version) for version in answer.get("versions") or ()]
    wanted += [
        (group["name"], each["version"]) for group in answer.get("groups") or () for each in group["versions"]
    ]
    for found in await asyncio.gather(*(resources(*pair) for pair in wanted)):
        discovery.add(found)
