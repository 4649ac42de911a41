"""A private way into the API server for helm, which keeps a release's history in another namespace.

Flux can store a release apart from where it installs it. The helm program has no option for that.
"""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import ClientError, web

from keyhaul.kube.resources import SECRETS
from keyhaul.kube.transport import Transport

_RECORD = "sh.helm.release.v1."
_PASSED_HEADERS = ("Accept", "Content-Type", "User-Agent")


@asynccontextmanager
async def storage_gateway(
    transport: Transport, target_namespace: str, storage_namespace: str
) -> AsyncIterator[str]:
    """Yields the server's address. Its random path is what keeps other local users out."""
    prefix = f"/gateway-{secrets.token_hex(24)}"
    in_target, in_storage = SECRETS.path(target_namespace), SECRETS.path(storage_namespace)

    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        if not secrets.compare_digest(
            request.raw_path[: len(prefix) + 1].encode(errors="replace"), f"{prefix}/".encode()
        ):
            return web.Response(status=404)
        path, body = request.raw_path.removeprefix(prefix), await request.content.read()
        if path.startswith(in_target) and _is_about_history(request, body):
            path = in_storage + path.removeprefix(in_target)
        headers = [(name, request.headers[name]) for name in _PASSED_HEADERS if name in request.headers]
        response = web.StreamResponse(status=502)
        with suppress(ClientError, OSError):
            async with transport.stream(request.method, path, headers, body) as answer:
                kept = {
                    name: answer.headers[name]
                    for name in ("Content-Type", "Retry-After")
                    if name in answer.headers
                }
                response = web.StreamResponse(status=answer.status, headers=kept)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():  # a watch never ends
                    await response.write(chunk)
        return response

    runner = web.ServerRunner(
        web.Server(relay, handler_cancellation=True, access_log=None), shutdown_timeout=0.1
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}{prefix}"
    finally:
        await runner.cleanup()


def _is_about_history(request: web.BaseRequest, body: bytes) -> bool:
    if request.method == "POST":
        return _RECORD.encode() in body and b"helm.sh/release.v1" in body
    return f"/secrets/{_RECORD}" in request.path or "owner=helm" in request.query.get("labelSelector", "")
