"""What the page makes of a status: causes, verdicts, searches and bounds."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from keyhaul.agent.pulse import Doubt
from keyhaul.agent.web import page
from keyhaul.agent.web.catalog import Catalog
from keyhaul.agent.web.causes import root_causes
from keyhaul.agent.web.facts import Facts
from keyhaul.problems import Problem
from tests.support.page import keys_of, title_of, words_of
from tests.support.serving import Served, changed, large_report, live, opened, served, unit, well


@pytest.fixture
def agent():
    with served() as started:
        yield started


def error(*units, code="invalid-input", **more):
    return Problem(**{"code": code, "message": " ".join(units), "units": units} | more)


def blocked(name, *needed):
    return unit(name, "blocked", depends_on=needed)


CAUSES = {
    "a chain, and through a unit that had no need to run": (
        [
            blocked("a", "b"),
            blocked("b", "c"),
            unit("c", depends_on=("z",)),
            unit("z", "failed"),
            unit("m", "failed"),
        ],
        [error("a", code="not-ready"), error("b", code="not-ready"), error("m"), error("z")],
        [(["z"], ["b", "a"]), (["m"], [])],
    ),
    "a parent that did not get as far": (
        [unit("p", "failed"), unit("c", "blocked", "p", reason="p did not get as far as this")],
        [error("p")],
        [(["p"], ["c"])],
    ),
    "a parent that waits for its child": (
        [unit("p", "failed"), unit("c", "failed", "p")],
        [error("p", code="not-ready", object="c"), error("c")],
        [(["c"], ["p"])],
    ),
    "a parent with a fault of its own too": (
        [unit("p", "failed"), unit("c", "failed", "p")],
        [error("p", code="not-ready", object="c"), error("p"), error("c")],
        [(["c"], ["p"]), (["p"], [])],
    ),
    "one missing key": (
        [unit("a", "failed"), unit("b", "failed")],
        [error(each, code="no-key", message="no key", file=each) for each in "ab"],
        [(["a", "b"], [])],
    ),
    "the whole sync first": (
        [unit("a", "failed"), blocked("b", "a")],
        [error("a"), error(code="source")],
        [([], []), (["a"], ["b"])],
    ),
    "something outside": ([blocked("a", "outside"), blocked("b", "a")], [], [(["a"], ["b"])]),
    "a manual unit": ([unit("a", "out-of-sync"), blocked("b", "a")], [], [(["a"], ["b"])]),
    "a circle": ([blocked("a", "b"), blocked("b", "a")], [], [(["a"], ["b"]), (["b"], ["a"])]),
    "an unhealthy unit that is waited for": (
        [well("a", "running", health="unhealthy"), unit("b", "running", waiting_for="a to be ready")],
        [],
        [(["a"], ["b"])],
    ),
    "an ordinary wait": ([unit("a", "running"), unit("b", "running", waiting_for="a to be ready")], [], []),
}


@pytest.mark.parametrize(("units", "errors", "expected"), CAUSES.values(), ids=CAUSES)
def test_root_causes_are_told_from_what_they_hold_up(units, errors, expected):
    (agent := Served()).record(units=units, errors=errors)
    found = root_causes(Catalog(Facts.own(agent.status)), errors)
    assert [(each.units, each.blocked) for each in found] == expected


@pytest.mark.parametrize("of_parent", ["healthy", "unhealthy"])
def test_a_release_whose_pods_crash_is_one_cause_with_no_bystanders(agent, of_parent):
    release = "HelmRelease/shop/shop"
    agent.record(
        units=[well("root", health=of_parent), well(release, "running", "root", "unhealthy")],
        object_health=[
            live("shop", "unhealthy", "HelmRelease", unit="root"),
            live("web", "unhealthy", "Deployment", unit=release),
            live("settings", "progressing", unit=release),
        ],
    )
    text = agent.get("/?view=causes").text
    assert (title_of(text), keys_of(text, "article")) == ("1 unit is unhealthy", [release])
    assert [each.strip() for each in keys_of(text)] == ["Deployment/shop/web"]


def test_only_a_sync_of_which_all_is_known_to_be_well_is_green(agent):
    def verdict(only, *doubts):
        agent.doubts = doubts
        agent.record(units=[only])
        text = agent.get("/").text
        assert (f'href="{page.ICONS["good"]}"' in text) == (title_of(text) == "In sync")
        return title_of(text)

    assert title_of(agent.get("/").text) == "Starting"
    assert verdict(well("a")) == "In sync"
    assert verdict(unit("a")) == verdict(well("a", health="unknown")) == "1 unit is of unknown health"
    assert verdict(well("a", health="progressing")) == "1 unit is not ready yet"
    assert (
        verdict(well("a", health="unhealthy"))
        == verdict(well("a", health="missing"))
        == "1 unit is unhealthy"
    )
    assert verdict(well("a", "running")) == verdict(well("a"), Doubt("input")) == "Sync under way"
    assert verdict(well("a", "out-of-sync", health="missing")) == "1 unit is out of sync"
    assert verdict(well("a", pinned_to="abc")) == "1 unit is pinned"
    assert verdict(well("a", "paused")) == "1 unit is paused"
    assert verdict(well("a"), Doubt("fetch-failed")) == "No new commit can be taken"
    assert verdict(well("a"), Doubt("spoke", "x"), Doubt("spoke", "y")) == "2 other clusters do not answer"
    assert verdict(well("a", "failed"), Doubt("cluster")) == "The cluster does not answer"
    agent.status.dry_run = True
    assert verdict(unit("a")) == "Dry run passed"


def test_searches_and_filters_find_units_objects_and_files(agent):
    def rows(query):
        return [each.strip() for each in keys_of(agent.get(f"/?{query}").text)]

    agent.record(
        units=[well("apps"), well("a", "blocked", depends_on=("db",), reason="for db"), well("db", "paused")],
        object_health=[
            live("web", "unhealthy", "Deployment", "apps/v1", reason="CrashLoopBackOff"),
            live("web", "healthy", "Deployment", "other.example/v1", file="other.yaml"),
            live("login", kind="Secret", unit="db", file="db/kustomization.yaml"),
        ],
        objects=[changed("old", "held"), changed("gone", "pruned")],
        decrypted=[opened("db/login.env", "age1db")],
    )
    assert rows("view=units&q=DB") == ["db", "a"]
    assert rows("view=units&state=blocked") == rows("view=units&after=db") == ["a"]
    assert rows("q=crashloop+web") == rows("view=objects&state=unhealthy") == ["Deployment/shop/web apps"]
    assert rows("view=objects&kind=Secret") == rows("view=objects&of=db") == ["Secret/shop/login"]
    assert rows("view=objects&kind=ConfigMap") == rows("view=objects&state=held") == ["ConfigMap/shop/old"]
    assert rows("view=files&q=age1db") == rows("view=files&state=encrypted") == ["db/login.env"]
    assert "other.yaml" in words_of(agent.get("/?object=Deployment/shop/web&group=other.example").text)
    assert "db/login.envage1db" in words_of(agent.get("/?object=Secret/shop/login").text)


def test_a_file_of_another_source_has_its_key_and_a_doubt_is_named(agent):
    def words(name):
        return words_of(agent.get(f"/?object=ConfigMap/shop/{name}").text)

    files = {"far": "GitRepository/a/b//one.yaml", "twin": "GitRepository/a/b//two.yaml", "own": "two.yaml"}
    agent.record(
        units=[well("apps")],
        object_health=[live(name, file=file) for name, file in files.items()],
        decrypted=[opened("one.yaml", "age1far"), opened("two.yaml", "age1twin")],
    )
    assert "The key that opened it age1far" in words("far")
    assert all(x in words(each) for each in ("twin", "own") for x in ("may be another's key", "age1twin"))


def test_a_wrong_address_gets_an_answer_and_another_host_none(agent):
    agent.record(units=[well("a\udcff")])
    assert "knows no such" not in agent.get("/?unit=a%FF").text
    for query in ("unit=x", "object=x&group=%00", "file=../../etc/passwd", "entry=%"):
        assert "knows no such" in agent.get(f"/?{query}").text
    for query in (
        "view=x",
        "view=units&page=-1",
        "view=units&page=" + "9" * 5000,
        "view=history&state=x",
        "=&&",
    ):
        assert agent.get(f"/?{query}").status == 200
    assert agent.get("/?unit=a", headers={"Host": "evil.example"}).status == 403


def test_characters_that_hide_or_reorder_text_are_spelled_out(agent):
    agent.record(units=[unit("a\u202eb\x1b[0m\udcff é")])
    assert r"a\u202eb\x1b[0m\udcff é" in agent.get("/").text


def test_no_view_grows_with_the_tree_and_paging_reaches_all(agent):
    report = large_report(1000)
    report["errors"] += [error(each.name, details=("x" * 100,) * 5) for each in report["units"][500:]]
    agent.record(**report)
    views = [f"view={each}" for each in ("units", "objects", "files", "causes", "errors")]
    for query in ("", "unit=root", "unit=Kustomization/fleet/team-0998", "q=0", *views):
        answer = agent.get(f"/?{query}")
        assert (answer.status, len(answer.text) < 100_000) == (200, True), query
    pages = (agent.get(f"/?view=units&page={number}").text for number in range(1, 11))
    assert {name for each in pages for name in keys_of(each)} == {each.name for each in report["units"]}
    assert "objectHealth" not in agent.get("/api/status").text


def test_the_agent_answers_while_a_page_is_rendered(agent, monkeypatch):
    def held(*arguments):
        has_begun.set()
        assert may_end.wait(60)
        return root_causes(*arguments)

    has_begun, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(page, "root_causes", held)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(agent.get, "/")
        assert has_begun.wait(60)
        assert (agent.get("/healthz").status, asked.done()) == (200, False)
        may_end.set()
        assert asked.result().status == 200
