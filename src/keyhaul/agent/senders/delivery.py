"""Sends one message. No error quotes an address, a header or an answer, since each can hold a token."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import msgspec
from yarl import URL

from keyhaul import __version__
from keyhaul.agent.senders import chat, git_hosts, monitoring, otel
from keyhaul.agent.senders.message import Destination, Message, Request, Sender
from keyhaul.errors import InputError, RejectedError, UnavailableError
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.proxy import proxy_for
from keyhaul.programs.outages import why_unreachable

SENDERS: dict[str, Sender] = {
    "alertmanager": monitoring.alertmanager,
    "azuredevops": git_hosts.azure_devops,
    "bitbucket": git_hosts.bitbucket,
    "bitbucketserver": git_hosts.bitbucket_server,
    "datadog": monitoring.datadog,
    "discord": chat.discord,
    "generic": monitoring.generic,
    "generic-hmac": monitoring.generic,
    "gitea": git_hosts.gitea,
    "giteapullrequestcomment": git_hosts.gitea_comment,
    "github": git_hosts.github,
    "githubdispatch": git_hosts.github_dispatch,
    "githubpullrequestcomment": git_hosts.github_comment,
    "gitlab": git_hosts.gitlab,
    "gitlabmergerequestcomment": git_hosts.gitlab_comment,
    "googlechat": chat.googlechat,
    "grafana": monitoring.grafana,
    "incident.io": monitoring.incident_io,
    "lark": chat.lark,
    "matrix": chat.matrix,
    "msteams": chat.msteams,
    "opsgenie": monitoring.opsgenie,
    "otel": otel.otel,
    "pagerduty": monitoring.pagerduty,
    "rocket": chat.rocket,
    "slack": chat.slack,
    "telegram": chat.telegram,
    "webex": chat.webex,
    "zulip": chat.zulip,
}
_ANSWER_BYTES = 4 * 2**20


class BusyError(UnavailableError):
    seconds = 0.0
    """How long the server has asked to be left alone."""


async def deliver(to: Destination, message: Message) -> bool:
    """False if this service is not told of such a message."""
    return await exchange(to, lambda: SENDERS[to.type](to, message))


async def exchange(to: Destination, make_requests: Callable[[], list[Request]]) -> bool:
    """False if there were none."""
    try:
        requests = make_requests()
        async with asyncio.timeout(to.seconds):
            for request in requests:
                await _send(to, request)
    except TimeoutError:
        raise UnavailableError(f"no answer within {to.seconds:g} s") from None
    except ValueError:
        raise InputError("its address, proxy, token or a header is malformed") from None
    except (aiohttp.ClientError, OSError) as error:
        raise UnavailableError(f"the request failed: {why_unreachable(error)}") from None
    return bool(requests)


async def _send(to: Destination, request: Request) -> None:
    url = URL(request.url)
    url = URL(request.url, encoded=True) if "%2F" in request.url else url  # GitLab's project stays one step
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("its address is not an http or https URL")
    defaults = {"Content-Type": "application/json", "User-Agent": f"keyhaul/{__version__}"}
    headers = {name.title(): value for name, value in (*defaults.items(), *request.headers.items())}
    proxy = to.proxy or proxy_for(ClusterConfig({"server": str(url.origin())}, {}))
    async with (
        _session(proxy) as session,
        session.request(
            request.method,
            url.with_user(None) if "Authorization" in headers else url,
            data=request.body or None,
            headers=headers,
            allow_redirects=False,
            proxy=None if _is_socks(proxy) else proxy,
            ssl=to.tls or True,
        ) as response,
    ):
        _judge(to, response)
        answer = None
        if request.is_refusal or request.then:
            with suppress(msgspec.DecodeError, RecursionError):
                answer = msgspec.json.decode(await _start_of(response))
    if request.is_refusal and request.is_refusal(answer):
        raise RejectedError("the service refused the message", hint="check the token and channel")
    if request.then:
        await _send(to, request.then(answer))


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(_ANSWER_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _is_socks(proxy: str | None) -> bool:
    return bool(proxy and proxy.startswith("socks"))


def _session(proxy: str | None) -> aiohttp.ClientSession:
    """It reads no .netrc, so none of the agent's own logins goes to a host that a repository names."""
    if proxy and _is_socks(proxy):
        from aiohttp_socks import ProxyConnector

        return aiohttp.ClientSession(
            connector=ProxyConnector.from_url(proxy.replace("socks5h:", "socks5:", 1))
        )
    return aiohttp.ClientSession()


def _judge(to: Destination, response: aiohttp.ClientResponse) -> None:
    status, pause = response.status, response.headers.get("Retry-After", "")
    if 200 <= status < 300:
        return
    said = f"the server answered {status}"
    if response.headers.get("X-RateLimit-Remaining") == "0":  # GitHub's hourly limit has no Retry-After
        pause = pause or "60"
    is_locked = status == 409 and to.type == "gitlab"  # by another update of that commit's statuses
    if status in (408, 429) or status >= 500 or (status == 403 and pause) or is_locked:
        error = BusyError(said)
        error.seconds = float(pause) if pause.isascii() and pause.isdecimal() else 0
        raise error
    raise RejectedError(said, hint="redirects are not followed; give the final URL" if status < 400 else None)
