"""Searches, filters and pages the lists. No answer holds more than one page of each."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from keyhaul.agent.web.address import Query
from keyhaul.agent.web.catalog import Catalog, File, Item, standing
from keyhaul.agent.web.picture import after, before
from keyhaul.state.history import Entry
from keyhaul.state.report import UnitResult

T = TypeVar("T")

PAGE_ROWS = 100
_WORDS = 8


class Listing(NamedTuple, Generic[T]):
    rows: Sequence[T]
    total: int
    first: int
    page: int
    pages: int
    states: dict[str, int]
    """What each choice of state would leave."""


def paged(rows: Sequence[T], query: Query, size: int, states: dict[str, int] | None = None) -> Listing[T]:
    pages, asked = max(1, -(-len(rows) // size)), query.get("page", "")[:9]
    page = min(max(int(asked), 1), pages) if asked.isdecimal() else 1
    first = (page - 1) * size
    return Listing(rows[first : first + size], len(rows), first, page, pages, states or {})


def _listing(
    rows: Iterable[T],
    query: Query,
    size: int,
    texts: Callable[[T], Iterable[object]],
    states: Callable[[T], Iterable[str]],
) -> Listing[T]:
    """The first of a row's `texts` is its name. Rows that match by that come first."""

    def matches(parts: Iterable[object]) -> bool:
        text = " ".join(map(str, filter(None, parts))).casefold()
        return all(word in text for word in words)

    found = list(rows)
    if words := query.get("q", "").casefold().split()[:_WORDS]:
        found = [row for row in found if matches(texts(row))]
        found.sort(key=lambda row: not matches(islice(texts(row), 1)))
    counts = Counter(state for row in found for state in states(row))
    if wanted := query.get("state"):
        found, counts[wanted] = [row for row in found if wanted in states(row)], counts[wanted]
    return paged(found, query, size, counts)


def units(
    catalog: Catalog, query: Query, size: int = PAGE_ROWS, among: set[str] | None = None
) -> Listing[UnitResult]:
    def texts(unit: UnitResult) -> Iterable[object]:
        errors = (each.message for each in catalog.errors_of.get(unit.name, ()))
        return (
            unit.name,
            standing(unit),
            unit.reason,
            unit.health_reason,
            unit.cluster,
            unit.revision,
            *errors,
        )

    def states(unit: UnitResult) -> Iterable[str]:
        return dict.fromkeys([standing(unit), "pinned"] if unit.pinned_to else [standing(unit)])

    rows = [each for name, each in catalog.units.items() if among is None or name in among]
    for side, neighbours in (("before", before), ("after", after)):
        if side in query:
            reached, pending = set[str](), [query[side]]
            while pending:
                pending += (new := set(neighbours(catalog, pending.pop())) - reached)
                reached |= new
            rows = [each for each in rows if each.name in reached]
    return _listing(rows, query, size, texts, states)


def objects(catalog: Catalog, query: Query, size: int = PAGE_ROWS) -> Listing[Item]:
    def texts(item: Item) -> Iterable[object]:
        return item.label, item.cluster, item.unit, item.file, item.state, item.reason

    rows: Iterable[Item] = (
        catalog.objects_of.get(query["of"], ()) if "of" in query else catalog.objects.values()
    )
    if "in" in query:
        rows = [each for each in rows if each.file == query["in"]]
    if "kind" in query:
        rows = [each for each in rows if each.kind == query["kind"]]
    return _listing(rows, query, size, texts, lambda item: (item.state,))


def files(catalog: Catalog, query: Query, size: int = PAGE_ROWS) -> Listing[File]:
    def texts(file: File) -> Iterable[object]:
        keys = (f"{key.provider} {key.key} {key.credential}" for each in file.openings for key in each.keys)
        return file.name, *(each.scheme for each in file.openings), *keys

    return _listing(catalog.files.values(), query, size, texts, lambda file: (file.state,))


def history(entries: Sequence[Entry], query: Query, size: int = PAGE_ROWS // 2) -> Listing[Entry]:
    def texts(entry: Entry) -> Iterable[object]:
        yield from (entry.revision, entry.author, entry.subject, entry.time)
        for cause in entry.causes:
            yield from (cause.kind, cause.message)
            yield from (f"{each.revision} {each.author} {each.subject}" for each in cause.commits)
        yield from (each.name for each in entry.units)
        yield from (each.label for each in entry.objects)
        yield from (each.message for each in entry.errors)

    if name := query.get("of"):
        entries = [each for each in entries if any(unit.name == name for unit in each.units)]
    if label := query.get("about"):
        place = label, query.get("cluster", "")
        entries = [
            each for each in entries if any((one.label, one.cluster or "") == place for one in each.objects)
        ]
    return _listing(entries, query, size, texts, lambda entry: (entry.outcome,))
