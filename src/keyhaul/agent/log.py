"""The agent's log: one line on standard error for each record, as logfmt or JSON."""

import logging
import math
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import structlog
from structlog.processors import JSONRenderer, LogfmtRenderer, TimeStamper, add_log_level
from structlog.typing import EventDict

from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.status import PassResult
from keyhaul.agent.summary import gist, written
from keyhaul.errors import BugError, KeyhaulError, as_reportable
from keyhaul.printable import plain
from keyhaul.problems import Problem, shortened
from keyhaul.state.report import Report

_OBJECTS = 100
_PROBLEMS = 20
_FIELD_BYTES = 4000
_REPEAT_SECONDS = 300


class _StandardError:
    """A full disk or a closed pipe must not stop the agent."""

    def info(self, line: str) -> None:
        try:
            sys.stderr.write(line + "\n")
            sys.stderr.flush()
        except (OSError, ValueError):
            return

    warning = error = info


class _Log:
    def __init__(self) -> None:
        self.start("fmt", verbose=False, repeat_seconds=0)

    def start(self, log_format: str, *, verbose: bool, repeat_seconds: float) -> None:
        rendering: list[Any] = (
            [JSONRenderer(default=str)]
            if log_format == "json"
            else [_as_text, LogfmtRenderer(bool_as_flag=False)]
        )
        self.lines = structlog.wrap_logger(
            _StandardError(),
            [add_log_level, TimeStamper("iso", key="ts"), _tidy, *rendering],
            wrapper_class=structlog.BoundLogger,
        )
        self.verbose, self._repeat_seconds = verbose, repeat_seconds
        self._last: dict[str, tuple[object, float]] = {}

    def is_news(self, event: str, what: object) -> bool:
        last, when = self._last.get(event, (None, -math.inf))
        if last == what and time.monotonic() - when < self._repeat_seconds:
            return False
        self._last[event] = what, time.monotonic()
        return True


def _tidy(_logger: object, _level: str, record: EventDict) -> EventDict:
    ordered = {name: record[name] for name in ("ts", "level", "event")} | dict(record)
    return {
        name: shortened(value, _FIELD_BYTES) if isinstance(value, str) else value
        for name, value in ordered.items()
        if value is not None
    }


def _as_text(_logger: object, _level: str, record: EventDict) -> EventDict:
    """The logfmt renderer escapes newlines, but no other control character."""
    return {
        name: value if isinstance(value, bool) else plain(_joined(value)) for name, value in record.items()
    }


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


_log = _Log()


def configure(settings: AgentSettings) -> None:
    """Also takes over each way in which Python would print an exception, whose message may quote a secret."""
    _log.start(settings.log_format, verbose=settings.verbose, repeat_seconds=_REPEAT_SECONDS)
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING, force=True)  # asyncio logs there
    logging.captureWarnings(True)
    sys.excepthook = lambda _kind, error, _trace: _uncaught("the agent failed", error)
    sys.unraisablehook = lambda caught: _uncaught("a cleanup failed", caught.exc_value)
    threading.excepthook = lambda caught: _uncaught("a thread failed", caught.exc_value)


class _Libraries(logging.Handler):
    """No redactor has seen a library's words, so only their place is logged."""

    def emit(self, record: logging.LogRecord) -> None:
        place = f"{record.pathname}:{record.lineno}"
        if record.exc_info and record.exc_info[1]:
            _uncaught(f"{record.name} failed", record.exc_info[1])
        elif _log.is_news(place, record.name):
            warning("a library warned", logger=record.name, place=place)


def _uncaught(event: str, error: BaseException | None) -> None:
    if isinstance(error, Exception):
        problem(event, as_reportable(error))
    elif not isinstance(error, SystemExit):
        problem(event, BugError(f"ended by {type(error).__name__}"))


def info(event: str, **fields: object) -> None:
    _log.lines.info(event, **fields)


def warning(event: str, **fields: object) -> None:
    _log.lines.warning(event, **fields)


def problem(event: str, error: KeyhaulError) -> None:
    """The same one again is left out for some minutes."""
    found = Problem.of(error)
    if _log.is_news(event, gist(found)):
        _log.lines.error(event, **_fields(found))


@contextmanager
def if_it_fails(work: str) -> Iterator[None]:
    """Logs the failure and goes on, for work that a pass does not depend on."""
    try:
        yield
    except Exception as error:
        problem(f"{work} failed", as_reportable(error))


def interrupted(report: Report) -> None:
    _list_written(report)
    info("pass interrupted", revision=report.revision, written=len(written(report)))


def passed(result: PassResult) -> None:
    report, summary, previous = result.report, result.summary, result.previous
    _list_written(report)
    _list_new("warning", report.warnings, previous.warnings if previous else ())
    _list_new("error", report.errors, previous.errors if previous else ())
    is_idle = report.ok and not summary.changes and previous and previous.ok
    fields: dict[str, object] = {
        "revision": report.revision,
        "trigger": summary.trigger,
        "seconds": summary.seconds,
        "dry_run": report.dry_run or None,
    }
    if not is_idle:
        fields |= summary.counts | {
            "errors": len(report.errors) or None,
            "warnings": len(report.warnings) or None,
        }
    if result.is_success:
        info("synced", **fields)
    elif report.ok:
        info("applied", **fields, running=[each.name for each in report.running[:_PROBLEMS]] or None)
    else:
        _log.lines.error("sync failed", **fields)


def _list_written(report: Report) -> None:
    changes = written(report)
    # Deletions come first, so that a large pass does not hide them.
    shown = changes if _log.verbose else sorted(changes, key=lambda each: each.action != "pruned")[:_OBJECTS]
    for each in shown:
        info(
            each.action.value,
            object=each.label,
            cluster=each.cluster or None,
            file=each.file,
            reason=each.reason,
            dry_run=report.dry_run or None,
        )
    if rest := len(changes) - len(shown):
        info("more objects were written", count=rest, hint="--verbose lists them")


def _list_new(level: str, problems: Sequence[Problem], before: Sequence[Problem]) -> None:
    known, write = set(map(gist, before)), getattr(_log.lines, level)
    new = [each for each in problems if gist(each) not in known]
    shown = new if _log.verbose else new[:_PROBLEMS]
    for each in shown:
        write(level, **_fields(each))
    if rest := len(new) - len(shown):
        write(f"more {level}s", count=rest, hint="--verbose lists them")


def _fields(found: Problem) -> dict[str, object]:
    return {
        "code": found.code,
        "message": found.message,
        "file": found.file,
        "line": found.line,
        "object": found.object,
        "cluster": found.cluster or None,
        "key_path": found.key_path,
        "details": "\n".join(found.details) or None,
        "hint": found.hint,
    }
