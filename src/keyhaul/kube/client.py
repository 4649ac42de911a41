"""The verbs of the Kubernetes API."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from keyhaul.errors import InputError
from keyhaul.kube.cluster import Cluster
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.kube.transport import JSON, Transport
from keyhaul.model import Object, dig
from keyhaul.redact import Redactor

FIELD_MANAGER = "keyhaul"
PAGE_SIZE = 500
METADATA = JSON + ";as=PartialObjectMetadata{};g=meta.k8s.io;v=v1," + JSON


class Client:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.cluster = transport.cluster
        self._request = transport.request

    def acting_as(self, user: str) -> "Client":
        if not user.isprintable():
            raise InputError("the name of a ServiceAccount holds a line break or a control character")
        return Client(replace(self.transport, user=user))

    def scrubbing(self, redactor: Redactor, warnings: dict[str, None] | None = None) -> "Client":
        """With the secrets of one render, and its own list of the server's warnings."""
        return Client(
            replace(self.transport, redactor=redactor, warnings={} if warnings is None else warnings)
        )

    def for_lease(self) -> "Client":
        return Client(replace(self.transport, keeps_lease=True))

    async def get(
        self, resource: Resource, namespace: str, name: str, *, metadata_only: bool = False
    ) -> Object | None:
        accept = METADATA.format("") if metadata_only else JSON
        try:
            return await self._request("GET", resource.path(namespace, name), accept=accept)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(
        self,
        resource: Resource,
        namespace: str,
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> AsyncIterator[Object]:
        """If a page expires, the rest comes from a newer snapshot: callers act on single objects."""
        accept = METADATA.format("List") if metadata_only else JSON
        query = {"limit": str(PAGE_SIZE), **({"labelSelector": labels} if labels else {})}
        query |= {"fieldSelector": fields} if fields else {}
        while True:
            try:
                page = await self._request("GET", resource.path(namespace), query=query, accept=accept)
            except ApiError as error:
                if error.status != 410 or error.continue_token in ("", query.get("continue")):
                    raise
                page = {"metadata": {"continue": error.continue_token}}
            for item in page.get("items") or ():
                yield item
            if not (token := dig(page, "metadata", "continue")):
                return
            query["continue"] = token

    async def apply(
        self, resource: Resource, body: Object, *, dry_run: bool = False, manager: str = FIELD_MANAGER
    ) -> Object:
        query = {**_write_options(dry_run, manager, strict=True), "force": "true"}
        path = resource.path(*_address(body))
        return await self._request(
            "PATCH", path, query=query, body=body, content_type="application/apply-patch+yaml"
        )

    async def create(
        self,
        resource: Resource,
        body: Object,
        *,
        dry_run: bool = False,
        strict: bool = False,
        manager: str = FIELD_MANAGER,
    ) -> Object:
        query = _write_options(dry_run, manager, strict=strict)
        return await self._request("POST", resource.path(_address(body)[0]), query=query, body=body)

    async def replace(self, resource: Resource, body: Object, *, manager: str = FIELD_MANAGER) -> Object:
        return await self._request(
            "PUT", resource.path(*_address(body)), query=_write_options(False, manager), body=body
        )

    async def merge(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Object,
        *,
        manager: str = FIELD_MANAGER,
        dry_run: bool = False,
        strict: bool = False,
    ) -> Object:
        path, query = resource.path(namespace, name), _write_options(dry_run, manager, strict=strict)
        return await self._request(
            "PATCH", path, query=query, body=patch, content_type="application/merge-patch+json"
        )

    async def delete(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        uid: str,
        *,
        dry_run: bool = False,
        propagation: str = "",
    ) -> bool:
        """Whether it is known to have gone, perhaps earlier. There is no deleting by name alone."""
        options = {
            "preconditions": {"uid": uid},
            "propagationPolicy": propagation or "Background",
            "dryRun": ["All"] if dry_run else [],
        }
        try:
            answer = await self._request("DELETE", resource.path(namespace, name), body=options)
        except ApiError as error:
            if error.status != 404:
                raise
            return True
        return answer.get("kind") == "Status"


@asynccontextmanager
async def connect(config: ClusterConfig, redactor: Redactor | None = None) -> AsyncIterator[Client]:
    cluster = Cluster(config)
    try:
        yield Client(Transport(cluster, redactor or Redactor()))
    finally:
        await cluster.close()


def _address(body: Object) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def _write_options(dry_run: bool, manager: str = FIELD_MANAGER, *, strict: bool = False) -> dict[str, str]:
    options = {"fieldManager": manager, **({"dryRun": "All"} if dry_run else {})}
    return {**options, "fieldValidation": "Strict"} if strict else options
