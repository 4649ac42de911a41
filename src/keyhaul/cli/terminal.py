"""Standard error: problems, progress and passphrase prompts."""

import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from keyhaul import activity
from keyhaul.errors import KeyhaulError
from keyhaul.printable import plain as plain

_SLOW_SECONDS = 2.0
_REMINDER_SECONDS = 15.0
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ERASE_LINE = "\r\x1b[2K"

_writing = threading.Lock()
_WIDEST_LABEL = 100
"""A post-quantum recipient has 2,000 characters."""


def say(line: str) -> None:
    with _writing:
        click.echo(_ERASE_LINE + line if sys.stderr.isatty() else line, err=True)


def show_error(error: KeyhaulError) -> None:
    show_problem("error", str(error), error.details, error.hint)


def show_problem(level: str, headline: str, details: Sequence[str] = (), hint: str | None = None) -> None:
    say(
        f"{click.style(level + ':', fg='red' if level == 'error' else 'yellow', bold=True)} {plain(headline)}"
    )
    rows = [[plain(cell) for cell in detail.split("\t", 1)] for detail in details]
    width = max((len(row[0]) for row in rows if len(row) > 1 and len(row[0]) <= _WIDEST_LABEL), default=0)
    for first, *rest in rows:
        say(f"  {first.ljust(width)}   {rest[0]}" if rest else f"  {first}")
    for line in (hint or "").splitlines():
        say(f"{click.style('hint:', fg='cyan')} {plain(line)}")


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def ask_passphrase(what: str) -> str:
    import getpass

    with _writing:
        click.echo(_ERASE_LINE, err=True, nl=False)
        try:
            return getpass.getpass(f"Passphrase for {plain(what)}: ")
        except EOFError:
            return ""


@contextmanager
def progress() -> Iterator[None]:
    """A status line on a terminal. Elsewhere, a line for each step that turns out to be slow."""
    finished = threading.Event()
    display = threading.Thread(target=_spin if sys.stderr.isatty() else _report_slow, args=(finished,))
    display.daemon = True
    display.start()
    try:
        yield
    finally:
        finished.set()
        display.join(1)


def _spin(finished: threading.Event) -> None:
    import shutil

    tick = 0
    while not finished.wait(0.1):
        tick += 1
        line = ""
        if running := activity.current():
            # Brief steps come and go too fast to read.
            step = next((each for each in reversed(running) if each.seconds > 0.3), running[0])
            waited = f", {step.seconds:.0f} s" if step.seconds > _SLOW_SECONDS else ""
            line = f"{_SPINNER[tick % len(_SPINNER)]} {plain(str(step))}{waited}"
        with _writing:
            click.echo(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], err=True, nl=False)
    if tick:
        click.echo(_ERASE_LINE, err=True, nl=False)


def _report_slow(finished: threading.Event) -> None:
    due: dict[str, float] = {}
    while not finished.wait(0.25):
        slow = [step for step in activity.current() if step.seconds > _SLOW_SECONDS]
        if slow and (step := slow[-1]).seconds > due.get(step.title, 0):
            due[step.title] = step.seconds + _REMINDER_SECONDS
            say(f"still {plain(str(step))}, {step.seconds:.0f} s so far")


def show_warnings(warnings: Iterable[KeyhaulError]) -> None:
    for warning in warnings:
        show_problem("warning", str(warning), warning.details, warning.hint)
