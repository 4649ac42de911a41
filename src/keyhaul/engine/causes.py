"""Says why something has happened to a unit. It runs git, so it is for another thread."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Literal

from keyhaul.apply.edits import Edit
from keyhaul.build.rendered import Rendered
from keyhaul.engine.news import WHOLE, News, Step
from keyhaul.engine.outside_inputs import ChartMove, Move, sources_of
from keyhaul.errors import KeyhaulError
from keyhaul.model import Manifest, ObjectId
from keyhaul.printable import short_revision
from keyhaul.problems import shortened, storable
from keyhaul.redact import MASK
from keyhaul.source.commit_log import commit_log
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.history import Cause, Change, Commit
from keyhaul.state.history_bounds import MOST_FIELDS
from keyhaul.state.report import Action, timestamp
from keyhaul.yamlio.objects import leaves

_MOST_COMMITS = 20
_MOST_CAUSES = 10
_ROLLED_FOR = re.compile(r"(?:^|; )rolled (?:\S+ )?for ([^;]+)")
_CHART_SOURCES = ("HelmRepository", "OCIRepository")
_REQUESTS: dict[str, tuple[Literal["trigger", "suspend", "resume", "rollback"], str]] = {
    "trigger": ("trigger", "a sync was asked for"),
    "suspend": ("suspend", "suspended by `keyhaul suspend`"),
    "resume": ("resume", "resumed by `keyhaul resume`"),
    "unpin": ("resume", "its pin was lifted"),
    "rollback": ("rollback", "pinned to {} by `keyhaul rollback`"),
}


class Causes:
    """For the news of one look."""

    def __init__(
        self,
        rendered: Rendered,
        live: Sequence[ObjectId],
        moves: Sequence[Move],
        charts: Mapping[str, ChartMove],
    ) -> None:
        """`live`, `moves` and `charts` are the inputs that have changed outside the units' own sources."""
        self._rendered, self._live, self._moves, self._charts = rendered, live, moves, charts
        self._synced = rendered.context.synced.snapshot
        self._of_move, self._log = cache(self._explain_move), cache(commit_log)

    def commit_at(self, revision: str | None) -> Commit | None:
        """Of the synced source."""
        return next(iter(self._commits(self._synced, None, revision) or ()), None) if revision else None

    def of(self, news: News, *, is_asked_for: bool, is_triggered: bool) -> tuple[Cause, ...]:
        """`is_asked_for` names this unit, and `is_triggered` is a request for the whole sync."""
        pin = short_revision((news.unit and news.unit.pinned_to) or "")
        found = [_request(each, pin) for each in news.requests]
        if {"suspend", "rollback"}.isdisjoint(news.requests):
            found += (self._of_move(Move(self._source_of(x), x.base, x.tip)) for x in news.steps)
            found += (self._of_input(each, news) for each in self._live if _names(news.declarations, each))
            if (chart := self._charts.get(news.name)) and not (found and _may_have_chosen(news, chart)):
                message = f"the chart {chart.name} went from {chart.was} to {chart.now}"
                found.append(Cause(kind="chart", message=self._scrubbed(message)))
            if news.steps:  # otherwise they are among the indirect ones
                found += (_of_roll(each) for each in _rolled_for(news) if not _is_written(news, each))
            # After a failure it may have been the release's own remediation that uninstalled it.
            found += of_drift([x for x in news.drifts if not (news.had_failed and _is_release(x[0]))])
        if not found and news.has_key_news:
            change = "no key opens its files any longer" if news.errors else "a key now opens its files"
            found.append(Cause(kind="key", message=change))
        found = found or list(self._indirect(news))
        if not news.requests and (is_asked_for or (is_triggered and (news.was_held or not found))):
            found.append(_request("trigger"))
        return tuple(found[:_MOST_CAUSES]) or (_for_want_of_more(news),)

    def _indirect(self, news: News) -> Iterator[Cause]:
        """No record ties these to the unit, so they count only when nothing else has changed."""
        rolled = _rolled_for(news)
        yield from map(_of_roll, rolled)
        if news.name != WHOLE and not rolled:
            yield from map(self._of_move, self._moves)
            yield from (self._of_input(each, news) for each in self._live)

    def _of_input(self, object_id: ObjectId, news: News) -> Cause:
        is_secret = self._rendered.redactor.finds(object_id.name) or any(
            manifest.mask.hides(path) for manifest, path in _mentions(news.declarations, object_id)
        )
        label = storable(str(object_id._replace(name=MASK) if is_secret else object_id))
        if any("decryption" in path for _, path in _mentions(news.declarations, object_id)):
            return Cause(kind="key", message=f"the keys in {label} have changed", object=label)
        return Cause(kind="input", message=f"{label} has changed in the cluster", object=label)

    def _source_of(self, step: Step) -> Snapshot:
        node, rendered = step.tree.graph.nodes.get(step.unit), step.tree.rendered
        if node and node.unit.source is not None:
            with suppress(KeyhaulError):
                return rendered.context.snapshot_of(node.unit.source)
        # A unit for another cluster was built there, from one of the render's sources.
        return next((x for x in sources_of(rendered) if x.origin.revision == step.tip), self._synced)

    def _explain_move(self, move: Move) -> Cause:
        snapshot, base, tip = move
        is_synced = snapshot.origin.repository == self._synced.origin.repository
        source = None if is_synced else self._scrubbed(snapshot.origin.location)
        commits = self._commits(snapshot, base, tip)
        was, now = short_revision(base or ""), short_revision(tip)
        if not base:
            message = f"first synced, at {now}"
        elif not commits:
            message = f"{'went back' if commits == [] else 'moved'} from {was} to {now}"
        elif len(commits) == 1:
            message = f"commit {now} by {commits[0].author}: {commits[0].subject}"
        else:
            message = f"{len(commits)} commits, from after {was} to {now}"
        if commits is None:  # what lies between was not fetched
            commits = self._commits(snapshot, None, tip) or []
        return Cause(
            kind="commit",
            message=f"{source}: {message}" if source else message,
            source=source,
            commits=tuple(commits[:_MOST_COMMITS]),
            more_commits=max(len(commits) - _MOST_COMMITS, 0),
        )

    def _commits(self, snapshot: Snapshot, base: str | None, tip: str) -> list[Commit] | None:
        if (logged := self._log(snapshot, base, tip)) is None:
            return None
        return [
            Commit(
                revision=each.id,
                author=self._scrubbed(each.author) if at < _MOST_COMMITS else "",
                subject=self._scrubbed(each.subject) if at < _MOST_COMMITS else "",
                time=timestamp(each.seconds) if 0 < each.seconds < 2**37 else None,
            )
            for at, each in enumerate(logged)
        ]

    def _scrubbed(self, text: str) -> str:
        redactor = self._rendered.redactor
        return shortened(storable(redactor.scrub(text) if redactor.finds(text) else text), 200)


def of_drift(repairs: Collection[tuple[Change, Edit]]) -> tuple[Cause, ...]:
    found = []
    for change, edit in sorted(repairs, key=lambda each: each[0].placed):
        fields, manager = edit.fields[:MOST_FIELDS], next(iter(edit.managers), None)
        if change.action is Action.CREATED or edit.is_gone:
            message = f"{change.placed} was {'uninstalled' if _is_release(change) else 'deleted'}"
        else:
            what = ", ".join(fields[:3]) + ", ..." * (len(fields) > 3)
            message = (
                f"{' and '.join(edit.managers) or 'someone'} changed {what and what + ' of '}{change.placed}"
            )
        found.append(
            Cause(kind="drift", message=message, object=change.label, manager=manager, fields=fields)
        )
    return tuple(dict.fromkeys(found))[:_MOST_CAUSES]


def _is_release(change: Change) -> bool:
    """And no HelmRelease that is applied as any other object."""
    return change.label == change.unit.partition("@")[0]


def _rolled_for(news: News) -> list[str]:
    """Each as Kind/name."""
    lists = (names for each in news.changes for names in _ROLLED_FOR.findall(each.reason or ""))
    return list(dict.fromkeys(name for names in lists for name in names.split(", ")))


def _of_roll(source: str) -> Cause:
    return Cause(kind="input", message=f"{source} has changed", object=source)


def _is_written(news: News, source: str) -> bool:
    """Whether the sync itself gives that Secret or ConfigMap its data, so that a commit can be to blame."""
    kind, _, name = source.partition("/")
    written = ((x.kind, x.name) for x in news.changes)
    return (kind, name) in chain(written, ((x.kind, x.name) for x in news.steps[0].tree.targets))


def _may_have_chosen(news: News, chart: ChartMove) -> bool:
    """Whether the unit's declaration or its own source decides the version, and no chart repository does."""
    values = [value for each in news.declarations[-1:] for _, value in leaves(each.body.get("spec"))]
    return chart.now in values or not any(each in values for each in _CHART_SOURCES)


def _request(name: str, pin: str = "") -> Cause:
    request, message = _REQUESTS[name]
    return Cause(kind="request", message=message.format(pin), request=request)


def _for_want_of_more(news: News) -> Cause:
    if news.had_failed:
        return Cause(kind="retry", message="another try, with no new input")
    if news.name == WHOLE:
        message = "the sync failed as a whole"
    elif not news.changes:
        message = "found by a check, with no new input"
    elif all(each.action is Action.PRUNED for each in news.changes):
        message = "pruning of what had left the repository earlier"
    elif news.unit and news.unit.name.startswith("HelmRelease/"):
        message = "its chart, its values or Helm's record changed, with no new commit"
    else:
        message = "the files, the options or what the cluster offers changed, with no new commit"
    return Cause(kind="sync", message=message)


def _names(declarations: Sequence[Manifest], object_id: ObjectId) -> bool:
    return any(_mentions(declarations[-1:], object_id))


def _mentions(
    declarations: Sequence[Manifest], object_id: ObjectId
) -> Iterator[tuple[Manifest, tuple[str | int, ...]]]:
    for manifest in declarations:
        for path, value in leaves(manifest.body.get("spec"), ("spec",)):
            if path[-1] == "name" and value == object_id.name:
                yield manifest, path
