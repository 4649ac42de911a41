"""Keeps in the inventory what only the leader's page would otherwise have: warnings, and who opened what."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import structs

from keyhaul.build.rendered import Rendered
from keyhaul.engine.reporting import add_render
from keyhaul.engine.session import Session
from keyhaul.errors import KeyhaulError
from keyhaul.problems import Problem
from keyhaul.state.notes import Notes
from keyhaul.state.report import Report

_MOST_WARNINGS = 100


class NoteTaker:
    """Only a change of the warnings costs a write."""

    def __init__(self, session: Session, hide_in: Callable[[Report], None]) -> None:
        self._session, self._hide_in = session, hide_in

    def note_keys(self, rendered: Rendered | None) -> None:
        """Before a pass ends, whose write takes them along."""
        if rendered:
            report = Report(name="")
            add_render(report, rendered)
            self._hide_in(report)
            self._note(decrypted=tuple(report.decrypted))

    async def store_warnings(self, warnings: Sequence[Problem]) -> None:
        if self._note(warnings=_kept(warnings)):
            with suppress(KeyhaulError):  # the next write has them
                await self._session.records.store_status()

    def store_warnings_soon(self, warnings: Sequence[Problem]) -> None:
        """Between passes."""
        if self._note(warnings=_kept(warnings)):
            self._session.health.store_soon()

    def _note(self, **fields: object) -> bool:
        """Returns whether that is news."""
        if not ((engine := self._session.engine) and engine.tree):
            return False
        records = self._session.records
        before = records.head.notes or Notes()
        records.head = structs.replace(records.head, notes=structs.replace(before, **fields))
        return records.head.notes != before


def _kept(warnings: Sequence[Problem]) -> tuple[Problem, ...]:
    if len(warnings) <= _MOST_WARNINGS:
        return tuple(warnings)
    rest = Problem(code="not-stored", message="there are more warnings, which only the leader's page has")
    return (*warnings[:_MOST_WARNINGS], rest)
