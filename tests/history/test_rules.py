"""The history's bounds, and which paths it may show. No cluster is needed."""

import secrets

import pytest
from msgspec.structs import replace

from keyhaul.apply.edits import drifted_paths, edit_of
from keyhaul.model import Manifest, Mask, ObjectId, UnitPolicy
from keyhaul.state.history import Cause, Change, Entry, UnitChange
from keyhaul.state.history_bounds import MOST_ENTRIES, continued, cut_to_size, repeated, same_change, trimmed
from keyhaul.state.history_store import MOST_BYTES, packed_to_fit
from keyhaul.state.report import Action, UnitState, timestamp
from keyhaul.tree.targets import Target


def change(unit, name, *fields):
    place = {"api_version": "v1", "kind": "ConfigMap", "namespace": "a", "file": "a.yaml"}
    return Change(action=Action.CONFIGURED, name=name, unit=unit, fields=fields, **place)


def entry(unit, kind, second=0, message="", state=UnitState.SYNCED, **more):
    when, cause = timestamp(1_800_000_000 + second), Cause(kind=kind, message=message)
    units = (UnitChange(name=unit, state=state),)
    return Entry(id=secrets.token_hex(5), time=when, last_time=when, causes=(cause,), units=units, **more)


@pytest.mark.parametrize(("kind", "units"), [("drift", 1), ("retry", 40), ("commit", 1)])
def test_noise_does_not_push_out_last_tuesday(kind, units):
    tuesday = [entry(f"quiet-{n % 50}", "commit") for n in range(500)] + [entry("quiet-0", "drift")]
    kept = trimmed([entry(f"noisy-{n % units}", kind) for n in range(3000)] + tuesday)
    assert (len(kept), kept[-len(tuesday) :]) == (MOST_ENTRIES, tuesday)


def test_otherwise_the_oldest_go():
    entries = [entry(f"unit-{n % 50}", "commit") for n in range(MOST_ENTRIES + 5)]
    assert trimmed(entries) == entries[:MOST_ENTRIES]


def test_bytes_are_bounded_at_the_cost_of_whoever_uses_them():
    large = [
        entry("large", "commit", objects=tuple(change("large", secrets.token_hex(40)) for _ in range(200)))
        for _ in range(100)
    ]
    small = [entry(f"unit-{n}", "commit") for n in range(100)]
    kept, packed = packed_to_fit(large + small, {})
    assert MOST_BYTES / 2 < len(packed) <= MOST_BYTES
    assert (kept[0], kept[-100:]) == (large[0], small)


def test_a_large_entry_keeps_something_of_each_unit():
    objects = (*(change("large", str(n)) for n in range(5000)), change("small", "only"))
    cut = cut_to_size(entry("large", "commit", objects=objects))
    assert (len(cut.objects), cut.more_objects, cut.objects[-1].name) == (200, 4801, "only")


def test_repeats_fold_until_a_commit_or_a_calm_hour_comes_between():
    first, again = entry("a", "drift"), entry("a", "drift", 60)
    folded = repeated([entry("b", "commit", 30), first], again)
    assert folded == replace(first, count=2, last_time=again.time)
    assert repeated([entry("a", "commit", 30), first], again) is None
    assert repeated([first], entry("a", "drift", 4000)) is None
    assert repeated([first], entry("a", "drift", 60, "another field")) is None


def test_the_units_of_one_commit_share_an_entry():
    first = entry("a", "commit", state=UnitState.RUNNING, outcome="waiting", revision="1")
    other = entry("b", "commit", 5, revision="1")
    assert same_change([first], other) is first
    assert same_change([entry("c", "commit", revision="2"), first], other) is None
    assert continued(first, other).outcome == "waiting"
    assert continued(continued(first, other), entry("a", "commit")).outcome == "synced"


def fields(before, after, values=(), keys=(), known=(), kind="ConfigMap"):
    body, object_id = {"metadata": {"name": "a"}, **after}, ObjectId("", kind, "a", "a")
    manifest = Manifest(body, "a.yaml", 1, mask=Mask(frozenset(values), frozenset(keys)))
    target = Target(object_id, "a", manifest, body, "", UnitPolicy())
    return list(edit_of(target, {"metadata": {"name": "a"}, **before}, body, known, None).fields)


def test_only_public_keys_are_named():
    old, new = {"data": {"gone": 1, "plain": 1, "hidden": 1}}, {"data": {"plain": 2, "hidden": 2}}
    assert fields(old, new) == ["data.plain", "data.hidden", "data.gone"]
    for kind, holder in (("ConfigMap", "data"), ("Secret", "stringData")):
        found = fields(old, new, keys=[(holder, "hidden")], known=(("data", "*"),), kind=kind)
        assert found == ["data.plain", "data.<masked>"]
    assert fields(old, new, known=None)[-1] == "data.<masked>"
    assert fields({"spec": {"a": {"x": 1}}}, {"spec": {"a": {"y": 1}}}, values=[("spec", "a")]) == ["spec.a"]
    assert fields(old, new, values=[()]) == ["data"]


def test_an_item_that_is_put_in_changes_no_other():
    a, b, c = ({"name": name, "value": 1} for name in "abc")
    assert fields({"spec": {"env": [a, c]}}, {"spec": {"env": [a, b, c]}}) == ["spec.env[1]"]


def test_an_entry_that_was_shown_keeps_its_address_when_it_is_folded():
    first = entry("a", "input", objects=(replace(change("a", "x"), reason="revision 2"),))
    waiting = entry("a", "input", 60, state=UnitState.RUNNING, outcome="waiting")
    ended = continued(
        waiting, entry("a", "input", 70, objects=(replace(change("a", "x"), reason="revision 3"),))
    )
    folded = repeated([waiting, first], ended)
    assert (folded.id, folded.former_ids, folded.objects[0].reason) == (first.id, (waiting.id,), "revision 3")


def test_what_the_server_respells_or_others_add_is_no_drift():
    theirs = {"manager": "other", "fieldsV1": {"f:spec": {"f:taken": {}, "f:added": {}}}}
    live = {"metadata": {"managedFields": [theirs]}, "spec": {"cpu": "1", "taken": 2, "added": 1}}
    declared = {"spec": {"cpu": "1000m", "taken": 1, "removed": 1, "empty": ""}}
    assert drifted_paths(live, declared) == [("spec", "taken"), ("spec", "removed")]
