"""Chooses the view that an address names, and gathers what its template shows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keyhaul.agent.web import search
from keyhaul.agent.web.address import Query
from keyhaul.agent.web.catalog import Catalog
from keyhaul.agent.web.causes import RootCause, blockers
from keyhaul.agent.web.facts import Facts
from keyhaul.agent.web.picture import picture_of
from keyhaul.problems import Problem
from keyhaul.state.report import DecryptedFile, KeyResult, UnitResult

_WHOLE_TREE = 24
_GLANCE = 8
_CAUSES = 6


class View(NamedTuple):
    template: str
    title: str
    tab: str
    values: dict[str, Any]


class KeyGroup(NamedTuple):
    scheme: str
    keys: tuple[KeyResult, ...]
    """Several when a file needs one from each of its key groups."""
    files: list[str]


def view_of(query: Query, facts: Facts, catalog: Catalog, causes: Sequence[RootCause]) -> View:
    if name := query.get("unit"):
        return _unit(name, facts, catalog, causes)
    if label := query.get("object"):
        return _object(label, query, facts, catalog)
    if name := query.get("file"):
        if not (file := catalog.files.get(name)):
            return _missing("file", name, "files")
        return View(
            "file", name, "files", {"file": file, "objects": search.objects(catalog, {"in": name}, 50)}
        )
    if wanted := query.get("entry"):
        entry = next((each for each in facts.history if wanted in (each.id, *each.former_ids)), None)
        if not entry:
            return _missing("history entry", wanted, "history")
        changes = search.paged(entry.objects, query, search.PAGE_ROWS)
        return View("entry", f"History, {entry.time}", "history", {"entry": entry, "changes": changes})
    return _list(query, facts, catalog, causes) or _overview(facts, catalog, causes)


def _list(query: Query, facts: Facts, catalog: Catalog, causes: Sequence[RootCause]) -> View | None:
    values: dict[str, Any]
    match name := query.get("view"):
        case "units":
            values = {"listing": search.units(catalog, query, among=_units_of_cause(causes, query))}
        case "objects":
            kinds = Counter(each.kind for each in catalog.objects.values())
            values = {"listing": search.objects(catalog, query), "kinds": kinds.most_common(12)}
        case "files":
            values = {"listing": search.files(catalog, query)}
        case "history":
            values = {"listing": search.history(facts.history, query)}
        case "causes":
            values = {"listing": search.paged(causes, query, 20)}
        case "errors" | "warnings":
            problems = facts.status.errors if name == "errors" else facts.status.warnings
            values = {"listing": search.paged([x for x in problems if _concerns(x, query)], query, 25)}
        case _ if words := query.get("q", "").strip():
            asked = {"q": words}
            found = {
                "units": search.units(catalog, asked, _GLANCE),
                "objects": search.objects(catalog, asked, _GLANCE),
                "files": search.files(catalog, asked, _GLANCE),
                "history": search.history(facts.history, asked, _GLANCE),
            }
            return View("found", f"Search for {words}", "", {"found": found})
        case _:
            return None
    assert name
    return View("list", "Root causes" if name == "causes" else name.capitalize(), name, values)


def _units_of_cause(causes: Sequence[RootCause], query: Query) -> set[str] | None:
    if not (key := query.get("blocked") or query.get("alike")):
        return None
    found = (each for each in causes if key in each.units)
    return {name for each in found for name in (each.blocked if "blocked" in query else each.units)}


def _concerns(problem: Problem, query: Query) -> bool:
    return ("of" not in query or problem.fails(query["of"])) and query.get("in") in (None, problem.file)


def _missing(noun: str, name: str, tab: str) -> View:
    return View("missing", name, tab, {"noun": noun})


def _overview(facts: Facts, catalog: Catalog, causes: Sequence[RootCause]) -> View:
    if len(catalog.units) <= _WHOLE_TREE:
        tops = [name for name, each in catalog.units.items() if each.parent not in catalog.units]
        tree = list(_branches(catalog, tops, 0))
    else:
        tree = [(each, 0) for each in search.units(catalog, {}, 12).rows]
    values = {
        "shown_causes": causes[:_CAUSES],
        "tree": tree,
        "entries": facts.history[:5],
        "key_groups": _key_groups(facts.status.decrypted),
    }
    return View("overview", "", "overview", values)


def _branches(catalog: Catalog, names: Sequence[str], depth: int) -> Iterator[tuple[UnitResult, int]]:
    for name in names:
        yield catalog.units[name], min(depth, 4)
        yield from _branches(catalog, catalog.children.get(name, ()), depth + 1)


def _key_groups(decrypted: list[DecryptedFile]) -> list[KeyGroup]:
    files = defaultdict(list)
    for each in decrypted:
        files[each.scheme, each.keys].append(each.file)
    groups = (KeyGroup(scheme, keys, sorted(names)) for (scheme, keys), names in files.items())
    return sorted(groups, key=lambda group: (-len(group.files), group.files))


def _unit(name: str, facts: Facts, catalog: Catalog, causes: Sequence[RootCause]) -> View:
    entries = search.history(facts.history, {"of": name}, _GLANCE)
    if not (unit := catalog.units.get(name)):
        return View("missing", name, "units", {"noun": "unit", "entries": entries})
    values = {
        "unit": unit,
        "errors": catalog.errors_of.get(name, []),
        "blockers": blockers(catalog, name),
        "roots": [each for each in causes if name in each.blocked][:3],
        "picture": picture_of(catalog, name),
        "objects": search.objects(catalog, {"of": name}, 25),
        "entries": entries,
    }
    return View("unit", name, "units", values)


def _object(label: str, query: Query, facts: Facts, catalog: Catalog) -> View:
    cluster = query.get("cluster", "")
    entries = search.history(facts.history, {"about": label, "cluster": cluster}, _GLANCE)
    if not (item := catalog.find(label, query.get("group", ""), cluster)):
        return View("missing", label, "objects", {"noun": "object", "entries": entries})
    file = catalog.files.get(item.file)
    is_opened = bool(file and file.openings)
    values = {
        "item": item,
        "file": file,
        # A generator's Secret names the kustomization, and a release's the HelmRelease.
        "beside": [] if is_opened or item.kind != "Secret" else catalog.encrypted_beside(item.file)[:_GLANCE],
        "errors": [x for x in facts.status.errors if (x.object, x.cluster or "") == (label, cluster)],
        "entries": entries,
    }
    return View("object", label, "objects", values)
