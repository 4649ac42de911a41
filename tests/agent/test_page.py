import pytest

from keyhaul.problems import Problem
from keyhaul.state.report import DecryptedFile, KeyResult
from tests.support.agent import running_agent
from tests.support.browser import headless_browser
from tests.support.cluster import eventually
from tests.support.manifests import secret
from tests.support.serving import changed, served, unit

HOSTILE = "\"'></title></pre><img src=x onerror=window.hit=1><script>window.hit=1</script>{{7*7}}&lt;"
BRIGHTNESS = r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]"
FITS = "document.documentElement.scrollWidth <= document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def browser(programs, tmp_path_factory):
    with headless_browser(programs, tmp_path_factory.mktemp("browser")) as running:
        yield running


@pytest.fixture
def agent():
    with served() as running:
        yield running


def opened(file, key="age1one", credential="keys/one"):
    return DecryptedFile(file, "sops", (KeyResult("age", key, credential),))


def test_it_shows_a_real_agents_sync_and_then_its_failure(browser, cluster, repo, age_key):
    repo.write({"db.yaml": age_key.encrypt(secret("db", password="hunter2-hunter2"))})
    good = repo.commit()
    with running_agent(cluster, repo, "--keys", age_key.file, "--git-poll-interval=1s") as agent:
        agent.synced(good)
        browser.open(agent.url)
        assert browser.texts("h1") == ["In sync"]
        assert browser.texts(".key, .files li") == [age_key.recipient, "db.yaml"]
        assert browser.texts(".changes li") == [f"created Secret/{cluster.name}/db"]
        assert {"fetch", "render", "apply"} <= set(browser.texts(".stages span"))
        assert "hunter2" not in agent.get("/")[1] + agent.get("/api/status")[1] + agent.get("/metrics")[1]
        bad = repo.write({"<b>bad.yaml": "kind: [\n"}).commit()
        eventually(lambda: browser.texts("h1") == ["Sync failed"])
        assert browser.texts("dd code") == [bad[:8], good[:8]]
        assert browser.texts("#errors .place")[0].startswith("<b>bad.yaml")
    eventually(lambda: browser.texts("#offline"))


def test_hostile_text_stays_text_when_loaded_and_when_refreshed(browser, agent):
    def record(text):
        fields = dict.fromkeys(("code", "message", "file", "object", "key_path", "hint"), text)
        problems = [Problem(details=(text,), **fields)]
        agent.status.name = agent.status.source = agent.status.ref = text
        agent.status.paths = (text,)
        agent.record(
            revision=text,
            units=[unit(text, "failed", reason=text), unit("b", parent=text, depends_on=(text,))],
            objects=[changed(text, file=text)],
            decrypted=[opened(text, text, text)],
            errors=problems,
            warnings=problems,
        )

    def check(text):
        eventually(lambda: browser.texts("#errors .message") == [text])
        for place in (
            ".masthead",
            ".source",
            "dd code",
            ".name",
            ".unit .note",
            ".changes",
            ".key",
            ".files",
        ):
            assert text in browser.texts(place)[0], place
        assert browser.texts("#warnings pre, #warnings .hint") == [text, f"Hint {text}"]
        assert text in browser.evaluate("document.title")
        assert browser.evaluate("[document.images.length, document.scripts.length, window.hit]") == [
            0,
            1,
            None,
        ]

    record(HOSTILE)
    browser.open(agent.url)
    check(HOSTILE)
    record(HOSTILE + "again")
    check(HOSTILE + "again")


def test_characters_that_hide_or_reorder_text_are_spelled_out(agent):
    agent.record(units=[unit("a\u202eb\x1b[0m\udcff é")])
    assert r"a\u202eb\x1b[0m\udcff é" in agent.get("/").text


def test_the_policy_stops_a_script_that_is_not_the_pages_own(browser, agent):
    browser.open(agent.url)
    markup = "<svg><animate onbegin='window.hit=1' attributeName='x' dur='1s'/></svg>"
    browser.evaluate("addEventListener('securitypolicyviolation', () => document.title = 'stopped')")
    browser.evaluate("document.body.insertAdjacentHTML('beforeend', arguments[0])", markup)
    eventually(lambda: browser.evaluate("document.title") == "stopped")
    assert browser.evaluate("window.hit") is None
    assert agent.get("/").headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_units_form_a_tree_and_files_are_grouped_by_key(browser, agent):
    agent.record(
        units=[
            unit("db", "blocked", "apps"),
            unit("apps", parent="root"),
            unit("root"),
            unit("x", parent="?"),
        ],
        decrypted=[opened("b.yaml"), opened("other.yaml", "age1two"), opened("a.yaml")],
    )
    browser.open(agent.url)
    assert browser.texts(".name") == ["root", "apps", "db", "x"]
    assert browser.texts(".nested .nested .unit") == ["db blocked"]
    assert browser.texts(".key, .files li") == ["age1one", "a.yaml", "b.yaml", "age1two", "other.yaml"]


def test_a_large_tree_fits_a_narrow_screen_and_a_refresh_keeps_the_readers_place(browser, agent):
    names = [f"{'long' * 30}-{number:03}" for number in range(1000)]
    units = [unit("root"), *(unit(name, parent="root") for name in names), unit("z", "failed", "root")]
    agent.record(revision="one", units=units, decrypted=[opened(name) for name in names])
    browser.open(agent.url, width=500)  # the least that Firefox allows
    assert browser.texts(".name")[:2] == ["root", "z"]
    assert len(browser.texts(".name, .files li")) < 30
    browser.click("#files .more summary")
    assert browser.evaluate(FITS)
    browser.evaluate("scrollTo(0, 5000)")
    place = "document.querySelector('#files .more li').getBoundingClientRect().top"
    before = browser.evaluate(place)
    agent.record(revision="two", units=units, decrypted=[opened(name) for name in [*names, "new"]])
    eventually(lambda: browser.texts("dd code") == ["two"])
    assert len(browser.texts(".files li")) == 1001
    assert browser.evaluate(place) == pytest.approx(before, abs=1)
    assert browser.evaluate("document.activeElement.innerText") == "995 more"


def test_a_standby_says_what_it_is(browser, agent):
    agent.status.role = "standby"
    browser.open(agent.url)
    assert browser.texts("h1") == ["On standby"]
    assert "holds the Lease" in browser.texts(".explanation")[0]


def test_it_is_light_or_dark_as_the_reader_prefers(browser, agent, programs, tmp_path):
    browser.open(agent.url)
    with headless_browser(programs, tmp_path, is_dark=True) as dark:
        dark.open(agent.url)
        assert dark.evaluate(BRIGHTNESS) < 50 < 200 < browser.evaluate(BRIGHTNESS)
