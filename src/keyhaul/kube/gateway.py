"""The only way into the API server for helm: a relay on loopback, inside keyhaul's own process.

helm gets no credential, and writes nothing once keyhaul is stopped or has lost the Lease. A rule sees each
request first, and may change it or answer it.
"""

import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError, api_error, without_live_values
from keyhaul.model import Object

if TYPE_CHECKING:
    from aiohttp import web

_PASSED_HEADERS = ("Accept", "Content-Type", "User-Agent")
_ABOUT_THE_BODY = (400, 422, 500)
_RETURNED_HEADERS = ("Content-Type", "Retry-After")


class Address(NamedTuple):
    """What a request's path names. The parts that it lacks are empty."""

    group: str
    version: str
    plural: str
    namespace: str
    name: str
    subresource: str


@dataclass(repr=False)
class Relayed:
    method: str
    path: str
    query: dict[str, str]
    body: bytes
    content_type: str
    second_try: "Callable[[ApiError], Awaitable[GatewayAnswer | None]] | None" = None
    """For a rule to set. It is called if the server refuses the body, and can answer in its place."""

    @property
    def address(self) -> Address:
        root, *steps = map(unquote, self.path.strip("/").split("/"))
        if root not in ("api", "apis"):
            return Address("", "", "", "", "", "")
        group = steps.pop(0) if root == "apis" and steps else ""
        version, steps, namespace = "".join(steps[:1]), steps[1:], ""
        if steps[:1] == ["namespaces"] and len(steps) > 2:
            namespace, steps = steps[1], steps[2:]
        plural, name, subresource = (*steps, "", "", "")[:3]
        return Address(group, version, plural, namespace, name, subresource)


class GatewayAnswer(NamedTuple):
    status: int
    body: Object
    content_type: str = "application/json"


Rule = Callable[[Relayed], Awaitable[GatewayAnswer | None]]
"""None lets the request pass."""

SUCCESS = GatewayAnswer(200, {"apiVersion": "v1", "kind": "Status", "status": "Success"})


def refusal(status: int, message: str) -> GatewayAnswer:
    reason = HTTPStatus(status).phrase.replace(" ", "")
    failure = {"status": "Failure", "code": status, "reason": reason, "message": message}
    return GatewayAnswer(status, SUCCESS.body | failure)


@asynccontextmanager
async def gateway(client: Client, rule: Rule) -> AsyncIterator[str]:
    """Yields the server's address. Its random path is what keeps other local users out."""
    from aiohttp import web  # a sync with no chart needs no server

    from keyhaul.kube.listener import Listener

    prefix = f"/gateway-{secrets.token_hex(24)}"
    bugs: list[Exception] = []

    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        if not secrets.compare_digest(
            path[: len(prefix) + 1].encode(errors="replace"), f"{prefix}/".encode()
        ):
            return web.Response(status=404)
        body = await request.content.read()
        relayed = Relayed(
            request.method, path.removeprefix(prefix), dict(request.query), body, request.content_type
        )
        try:
            answer = await rule(relayed)
            if answer is None:
                forwarded = await _forward(client, request, relayed)
                if not (answer := await _second_try(relayed, forwarded)):
                    return forwarded
        except KeyhaulError as error:
            answer = refusal(503 if error.temporary else 403, "; ".join([error.message, *error.details]))
        except Exception as error:  # aiohttp would log its message, which may quote a secret
            bugs.append(error)
            answer = refusal(403, "keyhaul could not judge this request")
        headers = {"Content-Type": answer.content_type}
        return web.Response(body=json.dumps(answer.body).encode(), status=answer.status, headers=headers)

    try:
        async with Listener(relay) as port:
            yield f"http://127.0.0.1:{port}{prefix}"
    finally:
        if bugs:
            raise bugs[0]


async def _second_try(relayed: Relayed, response: "web.StreamResponse") -> GatewayAnswer | None:
    payload = getattr(response, "body", None)
    if not (relayed.second_try and response.status in _ABOUT_THE_BODY and isinstance(payload, bytes)):
        return None
    return await relayed.second_try(api_error(response.status, payload, lambda _: ""))


async def _forward(client: Client, request: "web.BaseRequest", relayed: Relayed) -> "web.StreamResponse":
    from aiohttp import web

    headers = [(name, request.headers[name]) for name in _PASSED_HEADERS if name in request.headers]
    sending = client.transport.stream(relayed.method, relayed.path, relayed.query, headers, relayed.body)
    response = web.StreamResponse(status=502)
    with suppress(*client.cluster.network_errors):
        async with sending as answer:
            kept = {name: answer.headers[name] for name in _RETURNED_HEADERS if name in answer.headers}
            if answer.status == HTTPStatus.UNPROCESSABLE_ENTITY:
                return web.Response(
                    status=answer.status, headers=kept, body=without_live_values(await answer.read())
                )
            if relayed.second_try and answer.status in _ABOUT_THE_BODY:
                return web.Response(status=answer.status, headers=kept, body=await answer.read())
            response = web.StreamResponse(status=answer.status, headers=kept)
            response.force_close()
            await response.prepare(request)
            async for chunk in answer.content.iter_any():  # a watch never ends
                await response.write(chunk)
    return response
