"""The listeners, and which routes each of them has."""

import ipaddress
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from keyhaul.agent import log
from keyhaul.agent.metrics import CONTENT_TYPE, Metrics
from keyhaul.agent.settings import ListenAddress, WebSettings
from keyhaul.agent.status import AgentStatus
from keyhaul.agent.web.address import parsed
from keyhaul.agent.web.facts import Facts
from keyhaul.agent.web.page import POLICY, Page
from keyhaul.agent.web.webhooks import Receiving, Webhooks
from keyhaul.errors import SetupError, as_reportable

_OPTIONS = {"page": "--listen", "metrics": "--listen-metrics", "webhooks": "--listen-webhooks"}
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
# aiohttp logs a traceback for each malformed request, quoting its headers.
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)
# Longer than a scrape interval. It also ends a connection that never sends a request.
_IDLE_SECONDS = 75


@asynccontextmanager
async def serving(
    wanted: WebSettings,
    status: AgentStatus,
    look: Callable[[], Awaitable[Facts]],
    metrics: Metrics,
    on_push: Callable[[], None],
    public_key: Callable[[], str],
    receiving: Receiving | None = None,
) -> AsyncIterator[dict[str, str]]:
    """Gives the HOST:PORT of `page`, `metrics` and `webhooks`."""
    webhooks = Webhooks(wanted.webhook_secret, metrics, on_push, receiving)
    routes = {
        "page": _page_routes(status, Page(look), public_key, is_local=_is_loopback(wanted.listen.host)),
        "metrics": [_get("/metrics", CONTENT_TYPE, lambda: metrics.text(is_leader=status.role == "leader"))],
        "webhooks": [web.post("/webhook", webhooks.handle), web.post("/hook/{digest}", webhooks.handle)],
    }
    listeners: dict[tuple[ListenAddress, str], list[str]] = {}
    for part, address in zip(routes, (wanted.listen, wanted.metrics, wanted.webhooks), strict=True):
        owner, address = (part, address) if address else ("page", wanted.listen)
        listeners.setdefault((address, "" if address.port else owner), []).append(part)  # 0 is a new port
    async with AsyncExitStack() as stack:
        stack.callback(webhooks.close)
        bound: dict[str, str] = {}
        for (address, _), parts in listeners.items():
            own = [route for part in parts for route in routes[part]]
            where = await stack.enter_async_context(_listening(address, parts[0], own + _probes(status)))
            log.info("listening", address=where, serves=",".join(parts))
            bound |= dict.fromkeys(parts, where)
        yield bound


@asynccontextmanager
async def _listening(address: ListenAddress, part: str, routes: list[web.RouteDef]) -> AsyncIterator[str]:
    app = web.Application(middlewares=[_guarded])
    app.add_routes(routes)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=_SILENT,
        auto_decompress=False,
        keepalive_timeout=_IDLE_SECONDS,
        lingering_time=1,
        shutdown_timeout=1,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except (OSError, UnicodeError) as error:
            raise SetupError(
                f"cannot listen on {_written(*address)}: {_cause(error)}",
                hint=f"give {_OPTIONS[part]} a free port on an address of this machine",
            ) from None
        yield _written(*min(runner.addresses, key=len)[:2])  # IPv4 first
    finally:
        await runner.cleanup()


def _cause(error: OSError | UnicodeError) -> str:
    number = getattr(error, "errno", None) or 0
    return os.strerror(number).lower() if number > 0 else "no such address"


def _written(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@web.middleware
async def _guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except web.HTTPException:
        raise
    except Exception as error:
        log.problem("serving a request failed", as_reportable(error))
        response = web.Response(status=500, text="this is a bug in keyhaul; see its log\n")
    response.headers.update(_HEADERS)
    return response


def _get(path: str, content_type: str, content: Callable[[], bytes], is_local: bool = False) -> web.RouteDef:
    async def answer(_: web.Request) -> bytes:
        return content()

    return _route(path, content_type, answer, is_local)


def _route(
    path: str, content_type: str, answer: Callable[[web.Request], Awaitable[bytes]], is_local: bool
) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        # Another site can point its own name at 127.0.0.1, and have a visitor's browser read the page.
        if is_local and not _is_loopback(_host_name(request.headers.get("Host", "localhost"))):
            return web.Response(status=403, text="this is served to localhost only; see --listen\n")
        return web.Response(body=await answer(request), headers={"Content-Type": content_type})

    return web.get(path, handle)


def _page_routes(
    status: AgentStatus, page: Page, public_key: Callable[[], str], *, is_local: bool
) -> list[web.RouteDef]:
    async def document(request: web.Request) -> bytes:
        return await page.answer(parsed(request.rel_url.raw_query_string))

    def identity() -> bytes:
        return msgspec.json.encode({"key": public_key()})

    return [
        _route("/", "text/html; charset=utf-8", document, is_local),
        _get("/api/status", "application/json", lambda: msgspec.json.encode(status), is_local),
        _get("/api/flux/v6/identity.pub", "application/json", identity, is_local),
    ]


def _probes(status: AgentStatus) -> list[web.RouteDef]:
    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=503 if status.role == "starting" else 200, text=status.role + "\n")

    return [_get("/healthz", "text/plain", lambda: b"ok\n"), web.get("/readyz", ready)]


def _host_name(header: str) -> str:
    name, _, port = header.rpartition(":")
    return (name if port.isdecimal() else header).removeprefix("[").removesuffix("]")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
