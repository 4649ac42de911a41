"""Tells a generic webhook and Slack's of a failure, of a different one, and of the recovery."""

import asyncio
import html
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import msgspec
from yarl import URL

from keyhaul import __version__
from keyhaul.agent import log
from keyhaul.agent.settings import NotifySettings
from keyhaul.agent.summary import at_revision, failure_of, listing
from keyhaul.errors import KeyhaulError, SetupError, UnavailableError
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.proxy import proxy_for
from keyhaul.model import Object
from keyhaul.printable import plain
from keyhaul.problems import brief, shortened
from keyhaul.source.mounted import read_mounted
from keyhaul.state.report import Report
from keyhaul.state.settings import SyncName

DEADLINE_SECONDS = 10.0
_ERRORS = 20
_SLACK_BYTES = 3000  # of a section's text


def _headline(name: SyncName, report: Report) -> str:
    verdict = "recovered" if report.ok else "failed"
    return f"keyhaul: the {'dry run' if report.dry_run else 'sync'} {name} {verdict}{at_revision(report)}"


def _generic_body(name: SyncName, report: Report, started_at: str) -> Object:
    return {
        "event": "recovered" if report.ok else "failed",
        "summary": _headline(name, report),
        "name": name.name,
        "stateNamespace": name.state_namespace,
        "source": report.source,
        "revision": report.revision,
        "dryRun": report.dry_run,
        "startedAt": started_at,
        "errorCount": len(report.errors),
        "errors": [brief(each) for each in report.errors[:_ERRORS]],
    }


def _slack_body(name: SyncName, report: Report, _started_at: str) -> Object:
    """The repository's words go only into plain_text, where Slack makes no mention, link or formatting."""
    headline = _for_slack(_headline(name, report))
    errors = [
        _for_slack(each.headline) + (f"\n    hint: {_for_slack(each.hint)}" if each.hint else "")
        for each in report.errors
    ]
    texts = filter(None, (headline, listing(errors, _SLACK_BYTES)))
    return {
        "text": headline,
        "mrkdwn": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
            for text in texts
        ],
    }


def _for_slack(text: str) -> str:
    return shortened(html.escape(shortened(plain(text)), quote=False), _SLACK_BYTES // 3)


@dataclass(repr=False)
class _Channel:
    title: str
    url_file: Path
    body_of: Callable[[SyncName, Report, str], Object]
    unsent: list[bytes] = field(default_factory=list)


class Notifier:
    def __init__(self, name: SyncName, files: NotifySettings) -> None:
        self._name, self._failure = name, failure_of(None)
        wanted = (("the webhook", files.webhook, _generic_body), ("Slack", files.slack, _slack_body))
        self._channels = [_Channel(title, file, body_of) for title, file, body_of in wanted if file]

    def forget(self) -> None:
        self._failure = failure_of(None)
        for channel in self._channels:
            channel.unsent.clear()

    async def tell(self, report: Report, started_at: str) -> None:
        if (failure := failure_of(report)) != self._failure:
            self._failure = failure
            for channel in self._channels:
                if failure:  # it makes older news obsolete
                    channel.unsent.clear()
                channel.unsent.append(msgspec.json.encode(channel.body_of(self._name, report, started_at)))
        await self.deliver()

    async def deliver(self) -> None:
        await asyncio.gather(*map(_deliver, self._channels))


async def _deliver(channel: _Channel) -> None:
    try:
        while channel.unsent:
            await _post(_read_url(channel.url_file), channel.unsent[0])
            del channel.unsent[0]
    except KeyhaulError as error:
        error.hint = error.hint or "it is tried again after the next pass"
        log.problem(f"notifying {channel.title} failed", error)


def _read_url(file: Path) -> URL:
    with suppress(ValueError):
        url = URL(text := read_mounted(file).decode("utf-8-sig").strip())
        if url.scheme in ("http", "https") and url.host and len(text.split()) == 1:
            return url
    raise SetupError("does not hold one http or https URL", file=str(file))


async def _post(url: URL, body: bytes) -> None:
    """The library's messages quote the URL, so only the kind of its error is passed on."""
    headers = {"Content-Type": "application/json", "User-Agent": f"keyhaul/{__version__}"}
    proxy = proxy_for(ClusterConfig({"server": str(url.origin())}, {}))
    try:
        async with (
            asyncio.timeout(DEADLINE_SECONDS),
            aiohttp.request(
                "POST", url, data=body, headers=headers, allow_redirects=False, proxy=proxy
            ) as response,
        ):
            status = response.status
    except TimeoutError:
        raise UnavailableError(f"no answer within {DEADLINE_SECONDS:g} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise UnavailableError(f"the request failed with {type(error).__name__}") from None
    if not 200 <= status < 300:
        hint = "redirects are not followed; put the final URL in the file" if 300 <= status < 400 else None
        raise SetupError(f"the server answered {status}", hint=hint)
