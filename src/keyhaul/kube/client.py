"""The verbs of the Kubernetes API."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.kube.transport import JSON, Transport
from keyhaul.model import Object, dig
from keyhaul.redact import Redactor

FIELD_MANAGER = "keyhaul"
PAGE_SIZE = 500
_METADATA = JSON + ";as=PartialObjectMetadata{};g=meta.k8s.io;v=v1," + JSON


class Client:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._request = transport.request

    async def get(
        self, resource: Resource, namespace: str, name: str, *, metadata_only: bool = False
    ) -> Object | None:
        accept = _METADATA.format("") if metadata_only else JSON
        try:
            return await self._request("GET", resource.path(namespace, name), accept=accept)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(
        self, resource: Resource, namespace: str, *, labels: str = "", metadata_only: bool = False
    ) -> AsyncIterator[Object]:
        """If a page expires, the rest comes from a newer snapshot: callers act on single objects."""
        accept = _METADATA.format("List") if metadata_only else JSON
        query = {"limit": str(PAGE_SIZE), **({"labelSelector": labels} if labels else {})}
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
        query = {**_write_options(dry_run, manager), "force": "true", "fieldValidation": "Strict"}
        path = resource.path(*_address(body))
        return await self._request(
            "PATCH", path, query=query, body=body, content_type="application/apply-patch+yaml"
        )

    async def create(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object:
        return await self._request(
            "POST", resource.path(_address(body)[0]), query=_write_options(dry_run), body=body
        )

    async def replace(self, resource: Resource, body: Object, *, manager: str = FIELD_MANAGER) -> Object:
        return await self._request(
            "PUT", resource.path(*_address(body)), query=_write_options(False, manager), body=body
        )

    async def merge(self, resource: Resource, namespace: str, name: str, patch: Object) -> Object:
        path, query = resource.path(namespace, name), _write_options(False)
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
        orphan: bool = False,
    ) -> None:
        """There is no deleting by name alone. An object that is gone already is no error."""
        options = {
            "preconditions": {"uid": uid},
            "propagationPolicy": "Orphan" if orphan else "Background",
            "dryRun": ["All"] if dry_run else [],
        }
        try:
            await self._request("DELETE", resource.path(namespace, name), body=options)
        except ApiError as error:
            if error.status != 404:
                raise


@asynccontextmanager
async def connect(config: ClusterConfig, redactor: Redactor | None = None) -> AsyncIterator[Client]:
    transport = Transport(config, redactor or Redactor())
    try:
        yield Client(transport)
    finally:
        await transport.close()


def _address(body: Object) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def _write_options(dry_run: bool, manager: str = FIELD_MANAGER) -> dict[str, str]:
    return {"fieldManager": manager, **({"dryRun": "All"} if dry_run else {})}
