"""Tells a generic webhook and Slack's of a failure, of a different one, and of the recovery."""

import html
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from yarl import URL

from keyhaul.agent import log
from keyhaul.agent.senders.delivery import exchange
from keyhaul.agent.senders.message import Destination, Request
from keyhaul.agent.senders.outbox import Outbox
from keyhaul.agent.settings import NotifySettings
from keyhaul.agent.summary import at_revision, failure_of, listing
from keyhaul.errors import KeyhaulError, SetupError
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
    url_file: Path
    body_of: Callable[[SyncName, Report, str], Object]
    unsent: list[bytes] = field(default_factory=list)
    is_queued: bool = False

    async def send(self) -> bool:
        to = Destination(type="generic", seconds=DEADLINE_SECONDS)
        while self.unsent:
            body = self.unsent[0]
            await exchange(to, lambda: [Request(_read_url(self.url_file), self.unsent[0])])
            self.unsent[:] = (each for each in self.unsent if each is not body)  # it may be gone by now
        return True


class Notifier:
    """It sends in the background, so that no pass waits for a receiver."""

    def __init__(self, name: SyncName, files: NotifySettings) -> None:
        self._name, self._failure = name, failure_of(None)
        wanted = (("the webhook", files.webhook, _generic_body), ("Slack", files.slack, _slack_body))
        self._channels = {title: _Channel(file, body_of) for title, file, body_of in wanted if file}
        self._outbox = Outbox(self._on_result)

    def forget(self) -> None:
        """A recovery that is on its way still goes out."""
        for channel in self._channels.values():
            if self._failure or not channel.is_queued:
                channel.unsent.clear()
        self._failure = failure_of(None)

    def tell(self, report: Report, started_at: str) -> None:
        if (failure := failure_of(report)) != self._failure:
            self._failure = failure
            for channel in self._channels.values():
                if failure:  # it makes older news obsolete
                    channel.unsent.clear()
                channel.unsent.append(msgspec.json.encode(channel.body_of(self._name, report, started_at)))
        self.deliver()

    def deliver(self) -> None:
        for title, channel in self._channels.items():
            if channel.unsent and not channel.is_queued:
                channel.is_queued = True
                self._outbox.add(title, channel.send)

    async def close(self, seconds: float) -> None:
        await self._outbox.close(seconds)

    def _on_result(self, title: str, result: str, error: KeyhaulError | None) -> None:
        self._channels[title].is_queued = result == "retried"
        if error:
            error.hint = error.hint or (
                "it is tried again after the next pass" if result == "failed" else None
            )
            log.problem(f"notifying {title} failed", error)


def _read_url(file: Path) -> str:
    with suppress(ValueError):
        url = URL(text := read_mounted(file).decode("utf-8-sig").strip())
        if url.scheme in ("http", "https") and url.host and len(text.split()) == 1:
            return text
    raise SetupError("does not hold one http or https URL", file=str(file))
