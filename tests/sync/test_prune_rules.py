"""The rules of pruning as a table: one entry that has left the render, and what becomes of it."""

import pytest

from keyhaul.dialects.helm.units import releases_of
from keyhaul.errors import UnavailableError
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Manifest, Mask, ObjectId, Skipped, Unit, UnitPolicy
from keyhaul.prune.lineage import Lineage
from keyhaul.prune.rules import Contents, plan_removals
from keyhaul.state.inventory import Dropped, Entry, Inventory
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.graph import Graph
from keyhaul.tree.targets import Targets
from keyhaul.yamlio.objects import load_yaml
from tests.support.helm import release
from tests.support.manifests import config_map

NAME = SyncName()
OURS = {"keyhaul.dev/sync": str(NAME)}
OF_RELEASE = {"meta.helm.sh/release-name": "app", "meta.helm.sh/release-namespace": "shop"}
OLD = ObjectId("", "ConfigMap", "shop", "old")
CLAIM = {"kind": "PersistentVolumeClaim"}
NAMESPACE = {"kind": "Namespace", "namespace": "", "name": "store"}
IN_STORE = frozenset({ObjectId("", "Secret", "store", "a")})
CONFIRMED = {"allow_mass_prune": True}


def dropped(was_deployed=True, **fields):
    how = Dropped(release="app", target_namespace="shop", was_deployed=was_deployed)
    return {"entry": {"unit": "HelmRelease/shop/app", "dropped": how, **fields}, "marks": OF_RELEASE}


def fate(entry=None, marks=OURS, metadata=None, live=True, contents=None, unit=None, settings=None):
    bodies = load_yaml((config_map("stays") + release()).encode())
    root = Unit(".", [Manifest(body, "stays.yaml", 1, Mask()) for body in bodies], **(unit or {}))
    graph, lineage = Graph([root], "shop"), Lineage(Inventory(repository="", paths=()))
    lineage.update(graph)
    known = {"api_version": "v1", "kind": "ConfigMap", "namespace": "shop", "name": "old", "uid": "1"}
    entry = Entry(**known | {"unit": ".", "file": "old/a.yaml"} | (entry or {}))
    found = {"metadata": {"uid": "1", "annotations": marks, **(metadata or {})}} if live is True else live
    (installed,) = releases_of(graph.releases)
    removals = plan_removals(
        [root],
        Targets("shop", NAME, b"key").of([root], Discovery())["."],
        [installed],
        {installed.stored_id: contents or Contents()},
        [entry],
        {entry.id: found} if found else {},
        SyncSettings(NAME, **(settings or {})),
        lineage,
    )
    return " ".join(each.fate.name + ("" if each.needs_prune else " at once") for each in removals)


CASES = {
    "it has left": ({}, "DELETE"),
    "it is gone already": ({"live": None}, "GONE"),
    "it cannot be read": ({"live": UnavailableError("no")}, "BLOCK"),
    "an intent that was carried out": ({"entry": {"uid": ""}}, "DELETE"),
    "an intent that was not": ({"entry": {"uid": ""}, "marks": {}}, "GONE"),
    "a namesake": ({"metadata": {"uid": "2"}}, "RELEASE"),
    "another sync has it": ({"marks": {"keyhaul.dev/sync": "keyhaul/other"}}, "RELEASE"),
    "Flux has it": ({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "a"}}}, "RELEASE"),
    "a hand-made release has it": ({"marks": OF_RELEASE | {"meta.helm.sh/release-name": "b"}}, "RELEASE"),
    "it opted out": ({"marks": OURS | {"keyhaul.dev/prune": "disabled"}}, "RELEASE"),
    "it is terminating": ({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, "TERMINATING"),
    "its unit does not prune": ({"unit": {"policy": UnitPolicy(prunes=False)}}, "SPARE"),
    "its unit is paused": ({"unit": {"policy": UnitPolicy(paused="why")}}, ""),
    "its file is damaged": ({"unit": {"skipped": [Skipped("old/a.yaml", "", doubtful=True)]}}, "HOLD"),
    "Git ignores its folder": ({"unit": {"skipped": [Skipped("old", "", ignored_by_git=True)]}}, "HOLD"),
    "Git ignores another folder": ({"unit": {"skipped": [Skipped("ol", "", ignored_by_git=True)]}}, "DELETE"),
    "a claim": ({"entry": CLAIM}, "HOLD"),
    "a confirmed claim": ({"entry": CLAIM, "settings": CONFIRMED}, "DELETE"),
    "a system Namespace": ({"entry": NAMESPACE | {"name": "default"}, "settings": CONFIRMED}, "RELEASE"),
    "an empty Namespace": ({"entry": NAMESPACE, "settings": CONFIRMED}, "DELETE"),
    "a Namespace with a release's object": (
        {"entry": NAMESPACE, "settings": CONFIRMED, "contents": Contents(IN_STORE)},
        "BLOCK",
    ),
    "a Namespace that a release has asked for": (
        {"entry": NAMESPACE, "settings": CONFIRMED, "contents": Contents(tried=IN_STORE)},
        "BLOCK",
    ),
    "a Namespace beside an unreadable release": (
        {"entry": NAMESPACE, "settings": CONFIRMED, "contents": Contents(is_known=False)},
        "BLOCK",
    ),
    "a chart has it": ({"contents": Contents(frozenset({OLD}))}, "RELEASE"),
    "a chart has tried to take it": ({"contents": Contents(tried=frozenset({OLD}))}, "SPARE"),
    "manifest and chart both dropped it": ({"marks": OURS | OF_RELEASE}, "DELETE"),
    "a chart dropped it": (dropped(), "DELETE at once"),
    "a chart dropped it, in a unit that does not prune": (
        dropped() | {"unit": {"policy": UnitPolicy(prunes=False)}},
        "DELETE at once",
    ),
    "only a failed upgrade had it": (dropped(was_deployed=False), "DELETE"),
    "the chart has it again": (dropped() | {"contents": Contents(frozenset({OLD}))}, "GONE"),
    "a dropped object lost its marks": (dropped() | {"marks": {}}, "RELEASE"),
    "a dropped claim": (dropped(**CLAIM), "HOLD at once"),
    "a dropped claim, confirmed": (dropped(**CLAIM) | {"settings": CONFIRMED}, "DELETE"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fate_of_an_entry(case):
    facts, expected = CASES[case]
    assert fate(**facts) == expected
