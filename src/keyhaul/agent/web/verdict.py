"""The page's headline, title and icon. It is green only when nothing is in doubt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from keyhaul.agent.pulse import Doubt
from keyhaul.agent.web.address import address
from keyhaul.agent.web.catalog import Catalog
from keyhaul.agent.web.causes import RootCause
from keyhaul.agent.web.facts import Facts
from keyhaul.agent.web.words import counted, short_revision
from keyhaul.state.report import UnitState

Tone = Literal["good", "bad", "wary", "busy", "unsure"]


class Finding(NamedTuple):
    tone: Tone
    title: str
    explanation: str = ""
    link: str = ""


_LAST_KNOWN = "What follows is the last that was known."
_DOUBTS = {
    "cluster": Finding("unsure", "The cluster does not answer", _LAST_KNOWN),
    "spoke": Finding("unsure", "The cluster {} does not answer", "Its units are shown as they last were."),
    "leader": Finding("unsure", "The leader has gone silent", "{} has stopped renewing the Lease."),
    "store": Finding("unsure", "The leader's status cannot be read", "Reason: {}."),
    "fetch-failed": Finding(
        "bad", "No new commit can be taken", "The last fetch has failed, or was refused."
    ),
    "fetch-slow": Finding("unsure", "A fetch is taking long", "A newer commit may be waiting."),
    "commit": Finding("busy", "Commit {} is waiting", "It has been fetched, and is not synced yet."),
    "announced": Finding("busy", "A push was announced", "It is being fetched."),
}
_GRAVE = ("cluster", "leader", "store")
"""They put in doubt even that something has failed."""
_OF_UNITS: dict[str, tuple[Tone, str, str]] = {
    "unknown": ("unsure", "of unknown health", ""),
    "progressing": ("busy", "not ready yet", ""),
    "out-of-sync": ("wary", "out of sync", "The repository holds them back."),
    "pinned": ("wary", "pinned", "No commit reaches a unit that was rolled back, until it is resumed."),
    "paused": ("wary", "paused", "No commit reaches a unit that is paused."),
}


def findings(facts: Facts, catalog: Catalog, causes: Sequence[RootCause]) -> list[Finding]:
    """The gravest first, and never none."""
    found = list(_findings(facts, catalog, causes))
    if facts.hearsay:
        unseen = "Only the leader knows whether a commit is waiting."
        return found or [Finding("unsure", "The leader reports no trouble", unseen)]
    return found or [Finding("good", "In sync")]


def _findings(facts: Facts, catalog: Catalog, causes: Sequence[RootCause]) -> Iterator[Finding]:
    status = facts.status
    if status.role == "starting":
        if status.errors:
            yield Finding(
                "bad", "Cannot lead", "Nothing is synced until the Lease can be read. It keeps trying."
            )
        else:
            yield Finding("unsure", "Starting", "Connecting to the cluster.")
        return
    yield from (_of_doubt(each) for each in facts.doubts if each.kind in _GRAVE)
    if status.role == "standby" and not (status.units or status.errors):
        yield Finding(
            "unsure", "On standby", "Another process holds the Lease, and has stored no status yet."
        )
        return
    if status.errors or causes:
        yield _of_causes(facts, causes)
    kinds = Counter(each.kind for each in facts.doubts)
    for kind, doubt in {each.kind: each for each in facts.doubts}.items():
        if kinds[kind] > 1:
            yield Finding("unsure", f"{kinds[kind]:,} other clusters do not answer", _LAST_KNOWN)
        elif kind not in (*_GRAVE, "input"):
            yield _of_doubt(doubt)
    if status.state == "pending" or catalog.standings["running"] or kinds["input"]:
        title = "Sync under way" if status.last_pass or facts.hearsay else "First sync under way"
        yield Finding("busy", title, link=address(view="units", state="running"))
    elif status.dry_run and not status.errors:
        yield Finding(
            "unsure", "Dry run passed", "Nothing is written, and nothing is watched between passes."
        )
    yield from _of_units(facts, catalog)


def _of_doubt(doubt: Doubt) -> Finding:
    finding = _DOUBTS[doubt.kind]
    subject = short_revision(doubt.subject) if doubt.kind == "commit" else doubt.subject
    return Finding(finding.tone, finding.title.format(subject), finding.explanation.format(subject))


def _of_causes(facts: Facts, causes: Sequence[RootCause]) -> Finding:
    broken = {name for each in causes for name in each.units}
    blocked = {name for each in causes for name in each.blocked} - broken
    explanation = counted(len(causes), "root cause")
    explanation += f", holding up {counted(len(blocked), 'other unit')}." if blocked else "."
    if facts.status.errors:
        title = "Sync failed"
    else:
        is_unwell = all(each.state in ("unhealthy", "missing") for each in causes)
        title = f"{_units_are(len(broken))} {'unhealthy' if is_unwell else 'in trouble'}"
    return Finding("bad", title, explanation, address(view="causes"))


def _of_units(facts: Facts, catalog: Catalog) -> Iterator[Finding]:
    counts, units = catalog.standings.copy(), catalog.units.values()
    counts["pinned"] = sum(bool(each.pinned_to) for each in units)
    if not facts.status.dry_run:
        counts["unknown"] += sum(each.state is UnitState.SYNCED and not each.health for each in units)
    for state, (tone, words, explanation) in _OF_UNITS.items():
        if counts[state]:
            link = address(view="units", state=state)
            yield Finding(tone, f"{_units_are(counts[state])} {words}", explanation, link)


def _units_are(number: int) -> str:
    return f"{counted(number, 'unit')} {'is' if number == 1 else 'are'}"
