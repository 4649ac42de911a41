"""Writes a sync's history. Nothing that goes wrong here stops the sync."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from keyhaul.engine.causes import Causes, of_drift
from keyhaul.engine.news import WHOLE, Lookout, News, sessions_of
from keyhaul.engine.outside_inputs import OutsideInputs
from keyhaul.engine.session import Session
from keyhaul.errors import UnavailableError, as_reportable
from keyhaul.kube.client import Client
from keyhaul.problems import Problem, brief
from keyhaul.programs.threads import in_thread
from keyhaul.state.history import Cause, Change, Commit, Entry, UnitChange
from keyhaul.state.history_bounds import continued, cut_to_size, joined, outcome_of, repeated, same_change
from keyhaul.state.history_store import DamagedHistoryError, HistoryStore
from keyhaul.state.report import Report, UnitState, timestamp
from keyhaul.state.settings import SyncName

WARNING = "history"
_DRIFTS_APART = 10
"""More units than this that drift at once share an entry."""
_SECONDS = 5.0
"""For each of its steps."""


class Asked(NamedTuple):
    """The requests that stand."""

    units: Collection[str] = ()
    is_for_all: bool = False


_UNASKED = Asked()


class Chronicle:
    def __init__(
        self, client: Client, name: SyncName, hide_in: Callable[[Report], None], unsaved: Sequence[Entry] = ()
    ) -> None:
        """`hide_in` takes secret folders out of a report."""
        self.store, self._hide_in = HistoryStore(client, name, unsaved), hide_in
        self._now: Callable[[], float] = client.cluster.server_time
        self._lookout: Lookout | None = None
        self._inputs = OutsideInputs()
        self._untold: list[tuple[News, Asked]] = []
        self._waiting: dict[str, str] = {}
        """For each unit that is under way, the id of its entry."""
        self._has_compared = False
        self._root: str | None = None

    def begin(self, session: Session) -> None:
        """At once after an update, while the inventory is still as the last process left it."""
        if session.engine and not self._lookout:
            self._lookout = Lookout(session.records.stored)

    async def record(
        self,
        session: Session,
        report: Report,
        asked: Asked = _UNASKED,
        *,
        is_over: bool = False,
        is_last: bool = False,
    ) -> list[Problem]:
        """`report` must be of this very moment. Returns warnings.

        Once all `is_over`, no input that has changed so far is the cause of what follows.
        """
        warnings: list[Problem] = []
        try:
            self._look(session, report, asked)
            has_work = self._untold or self.store.unsaved or (is_last and self._waiting)
            if not self.store.is_loaded and (has_work or (session.is_continuous and not is_last)):
                warnings += await self._load()
            await self._tell(session)
            if is_over:
                self._inputs.settle()
            if is_last:
                self._interrupt(list(self._waiting))
            if self.store.is_loaded and self.store.unsaved:
                warnings += await _trying(self.store.save(self._inputs.marks))
        except Exception as error:
            self._untold = []
            warnings.append(_warning(error))
        return warnings

    async def cut_short(self, session: Session, halting: Awaitable[None]) -> list[Problem]:
        """A run that is cancelled hands in nothing, so its writes are fetched here."""
        engines = [each.engine for each in sessions_of(session).values() if each.engine]
        running = [(each.statuses, list(each.statuses.recorders.values())) for each in engines]
        report = session.report(whole=False)  # afterwards it no longer says which were under way
        await halting
        for statuses, recorders in running:
            for recorder in recorders:
                statuses.take_in(recorder)
        return await self.record(session, report, is_last=True)

    def _look(self, session: Session, report: Report, asked: Asked) -> None:
        if self._lookout and session.engine and (tree := session.engine.tree):
            head = session.records.head
            self._root = tree.rendered.origin.revision or (head.commit.id if head.commit else None)
            self._inputs.look(sessions_of(session), head.digest_key)
            self._untold += [(each, asked) for each in self._lookout.look(session, report, self._root)]

    async def _load(self) -> list[Problem]:
        warnings = await _trying(self.store.load())
        if warnings and self.store.is_loaded:
            cause = Cause(kind="sync", message="the history was damaged, and begins anew here")
            self.store.put(replace(self._entry((cause,), None), outcome="failed", errors=tuple(warnings)))
        if not self._has_compared:
            self._inputs.compare_with(self.store.marks)
        self._has_compared = True
        return warnings

    async def _tell(self, session: Session) -> None:
        untold, tree = list(self._untold), session.engine and session.engine.tree
        if not (untold and tree):
            return
        charts = self._inputs.take_charts({news.name for news, _ in untold if news.is_more_than_drift})
        causes = Causes(tree.rendered, self._inputs.changed_objects(), list(self._inputs.moves()), charts)

        def explain() -> tuple[Commit | None, list[tuple[Cause, ...]]]:
            return causes.commit_at(self._root), [
                causes.of(news, is_asked_for=news.name in asked.units, is_triggered=asked.is_for_all)
                for news, asked in untold
            ]

        tip, explained = await in_thread(explain)
        self._untold = []
        stored, superseded = {each.id for each in self.store.entries}, []
        groups: dict[str | tuple[Cause, ...], list[News]] = defaultdict(list)
        repaired = [news for news, _ in untold if news.repairs]
        for group in [repaired] if len(repaired) > _DRIFTS_APART else ([each] for each in repaired):
            self._add(self._of_repairs(group, tip))
        for (news, _), why in zip(untold, explained, strict=True):
            if news.continues and news.is_more_than_drift and self._waiting.get(news.name) in stored:
                groups[self._waiting.pop(news.name)].append(news)
            elif news.is_more_than_drift:
                superseded.append(news.name)
                if not _is_told_by_its_repairs(news, why):
                    groups[why].append(news)
        self._interrupt(superseded)
        for key, group in groups.items():
            entry = self._of_news(() if isinstance(key, str) else key, group, tip)
            entry_id = self._add(entry, key if isinstance(key, str) else None)
            self._waiting |= {each.name: entry_id for each in entry.units if each.state is UnitState.RUNNING}

    def _entry(self, causes: tuple[Cause, ...], tip: Commit | None) -> Entry:
        now = timestamp(self._now())
        return Entry(
            id=secrets.token_hex(5),
            time=now,
            last_time=now,
            revision=self._root,
            author=tip.author if tip else None,
            subject=tip.subject if tip else None,
            causes=causes,
        )

    def _of_repairs(self, group: list[News], tip: Commit | None) -> Entry:
        units = tuple(UnitChange(name=x.name, state=UnitState.SYNCED, revision=x.revision) for x in group)
        repairs = [repair for each in group for repair in each.repairs]
        objects, _ = self._shown([each for each, _ in repairs], [])
        return replace(self._entry(of_drift(repairs), tip), units=units, objects=objects)

    def _of_news(self, causes: tuple[Cause, ...], group: list[News], tip: Commit | None) -> Entry:
        units = {
            each.name: UnitChange(
                name=each.name, state=each.unit.state if each.unit else None, revision=each.revision
            )
            for each in group
            if each.name != WHOLE
        }
        objects, errors = self._shown(
            [change for each in group for change in each.changes],
            list(dict.fromkeys(error for each in group for error in each.errors)),
        )
        return replace(
            self._entry(causes, tip),
            outcome=outcome_of(units.values(), errors),
            units=tuple(units.values()),
            objects=objects,
            errors=errors,
        )

    def _shown(
        self, changes: list[Change], errors: list[Problem]
    ) -> tuple[tuple[Change, ...], tuple[Problem, ...]]:
        self._hide_in(part := Report(name="", objects=list(changes), errors=errors))
        cut = (replace(brief(each), units=each.units and each.units[:100]) for each in part.errors)
        return joined(cast("list[Change]", part.objects)), tuple(cut)

    def _add(self, entry: Entry, continues: str | None = None) -> str:
        entries = self.store.entries
        earlier = next((each for each in entries if each.id == continues), None) or same_change(
            entries, entry
        )
        if earlier:
            entry = continued(earlier, entry)
        entry = cut_to_size(entry)
        folded = repeated(entries, entry)
        self.store.put(folded or entry, instead_of=entry.id if folded else "")
        return (folded or entry).id

    def _interrupt(self, names: Collection[str]) -> None:
        ids = {self._waiting.pop(name, None) for name in names}
        for entry in [each for each in self.store.entries if each.id in ids and each.outcome == "waiting"]:
            self.store.put(replace(entry, outcome="interrupted"))


def _is_told_by_its_repairs(news: News, why: Sequence[Cause]) -> bool:
    """It has recovered because a repair has succeeded at last."""
    is_synced = news.unit is not None and news.unit.state is UnitState.SYNCED and not news.errors
    return is_synced and bool(news.repairs) and not news.changes and all(x.kind == "retry" for x in why)


async def _trying(work: Awaitable[None]) -> list[Problem]:
    try:
        async with asyncio.timeout(_SECONDS):
            await work
    except TimeoutError:
        return [_warning(UnavailableError(f"the API server did not answer within {_SECONDS:g} s"))]
    except Exception as error:
        return [_warning(error)]
    return []


def _warning(error: Exception) -> Problem:
    problem = replace(Problem.of(as_reportable(error)), code=WARNING)
    if isinstance(error, DamagedHistoryError):
        return replace(problem, message=f"{problem.message}, so a new one begins", hint=None)
    return replace(problem, message=f"the history was not stored: {problem.message}")
