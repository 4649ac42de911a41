"""The page in a real browser, over statuses that the tests write."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from keyhaul.agent.pulse import Doubt
from keyhaul.agent.web.page import ICONS
from keyhaul.problems import Problem, storable
from keyhaul.state.history import Cause, Change, Commit, Entry, UnitChange
from keyhaul.state.report import Action, UnitState, timestamp
from tests.support.browser import ENTER, TAB, headless_browser
from tests.support.cluster import eventually
from tests.support.relay import running
from tests.support.serving import large_report, live, opened, served, well

HOSTILE = (
    "\"'></title></pre></template><img src=x onerror=window.hit=1><script>window.hit=1</script>{{7*7}}&lt;"
)
AWKWARD = storable("../a//b/%2F%zz#c?d=e&unit=f+g é\udcff")
BRIGHTNESS = r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]"
ICON = "document.querySelector('link[rel=icon]').href"
FOCUSED = "document.activeElement.getAttribute('aria-label') ?? document.activeElement.innerText"
GREEN = """[...document.querySelectorAll('body *')].map(each => getComputedStyle(each))
    .flatMap(style => [style.color, style.backgroundColor, style.fill])
    .map(colour => colour.match(/^rgb\\((\\d+), (\\d+), (\\d+)/)).filter(Boolean)
    .some(([, r, g, b]) => g - r > 30 && g - b > 30)"""


@pytest.fixture(scope="module")
def browser(programs, tmp_path_factory):
    with headless_browser(programs, tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def agent():
    with served() as started:
        yield started


class _Prefix(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.is_answering.wait()
        if not self.path.startswith("/behind/a/proxy/"):
            self.send_error(404)
            return
        answer = self.server.agent.get(self.path.removeprefix("/behind/a/proxy"))
        self.send_response(answer.status)
        for name in ("Content-Type", "Content-Security-Policy", "Cache-Control"):
            self.send_header(name, answer.headers[name])
        self.end_headers()
        self.wfile.write(answer.text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(agent):
    with running(ThreadingHTTPServer(("127.0.0.1", 0), _Prefix)) as server:
        server.agent, server.is_answering = agent, threading.Event()
        server.page = f"http://127.0.0.1:{server.server_port}/behind/a/proxy/"
        server.is_answering.set()
        yield server
        server.is_answering.set()


def refresh(browser):
    """As its timer would. WebDriver waits for the promise."""
    browser.evaluate("window.refresh()")


def follow(browser, selector):
    before = browser.evaluate("location.href")
    browser.click(selector)
    has_arrived = "document.readyState == 'complete' && location.href != arguments[0]"
    eventually(lambda: browser.evaluate(has_arrived, before))


def record_everywhere(agent, text):
    """Every field that a repository, a commit or a server can choose."""
    fields = dict.fromkeys(("code", "message", "file", "object", "key_path", "hint"), text)
    problem = Problem(details=(text,), units=(text,), **fields)
    where = {"api_version": "v1", "kind": "Secret", "namespace": "shop", "unit": text, "file": text}
    commit = Commit(revision=text, author=text, subject=text)
    agent.status.name = agent.status.source = agent.status.ref = text
    agent.status.paths = (text,)
    agent.history = [
        Entry(
            id="one",
            time=timestamp(),
            last_time=timestamp(),
            causes=(Cause(kind="commit", message=text, commits=(commit,)),),
            units=(UnitChange(name=text, state=UnitState.FAILED),),
            objects=(Change(action=Action.CONFIGURED, name=text, fields=(text,), **where),),
            errors=(problem,),
        )
    ]
    agent.record(
        revision=text,
        units=[
            well(text, "failed", reason=text, pinned_to=text),
            well("b", "blocked", text, depends_on=(text,)),
        ],
        object_health=[live(text, "unhealthy", reason=text, **where)],
        decrypted=[opened(text, text, text)],
        errors=[problem],
        warnings=[problem],
    )


def test_any_name_stays_text_and_has_an_address_behind_a_prefix(browser, agent, proxy):
    def shows(title, *places):
        for _ in range(2):  # as it is loaded, and refreshed
            assert browser.texts("h1")[0].startswith(title)
            for place in places:
                assert text in browser.texts(place)[0], place
            assert text in browser.evaluate("document.title")
            assert browser.evaluate("[document.images.length, document.scripts.length, window.hit]") == [
                0,
                1,
                None,
            ]
            refresh(browser)

    text = AWKWARD + HOSTILE
    record_everywhere(agent, "harmless")
    browser.open(proxy.page)
    record_everywhere(agent, text)
    refresh(browser)
    shows(
        "Sync failed", ".brand", ".source", ".cause h3", ".message", "pre", ".hint", ".why", ".key", "#news"
    )
    follow(browser, ".cause h3 a")
    shows(text, "#pin", "#history", "#objects")
    follow(browser, "#objects .name")
    shows(f"Secret/shop/{text}", "#unit", "#file", "#keys .key", "#history .path")
    follow(browser, "#file a")
    shows(text, "#keys .key", "#objects")
    follow(browser, "#bar nav a:last-child")
    follow(browser, ".entry .name")
    shows(text, "#changes .name", "#why .commit", "#errors")
    browser.click("#search")
    browser.press(text)
    eventually(lambda: browser.texts("h1") == [f"Search {text}"])
    browser.open(browser.evaluate("location.href"))
    shows(f"Search {text}", "#units", "#objects", "#files", "#history")
    assert browser.evaluate("document.getElementById('search').value") == text


def test_the_policy_stops_a_script_that_is_not_the_pages_own(browser, agent):
    browser.open(agent.url)
    markup = "<svg><animate onbegin='window.hit=1' attributeName='x' dur='1s'/></svg>"
    browser.evaluate("addEventListener('securitypolicyviolation', () => document.body.dataset.stopped = 1)")
    browser.evaluate("document.body.insertAdjacentHTML('beforeend', arguments[0])", markup)
    eventually(lambda: browser.evaluate("document.body.dataset.stopped"))
    assert browser.evaluate("window.hit") is None
    assert agent.get("/").headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_every_view_fits_a_phone(browser, agent):
    name = "long" * 60
    record_everywhere(agent, name)
    views = [f"view={each}" for each in ("units", "objects", "files", "history")]
    for query in ("", *views, "q=long", f"unit={name}", f"object=Secret/shop/{name}", "entry=one"):
        browser.open(f"{agent.url}?{query}", width=500)  # the least that Firefox allows
        browser.evaluate("document.body.style.width = '320px'")
        assert browser.evaluate("document.body.scrollWidth") == 320, query


def test_the_keyboard_leads_from_a_search_through_the_picture_to_the_cause(browser, agent):
    def tab_to(start):
        for _ in range(40):
            browser.press(TAB)
            if browser.evaluate(FOCUSED).startswith(start):
                return
        pytest.fail(f"no tab stop is {start}")

    agent.record(**large_report(100))
    browser.open(agent.url)
    tab_to("Holds up 10 units")
    browser.press(ENTER)
    assert len(browser.texts(".fold-blocked .row")) == 10
    browser.press("/", "team-0003", ENTER)
    eventually(lambda: browser.evaluate(FOCUSED) == "Kustomization/fleet/team-0003")
    browser.press(ENTER)
    eventually(lambda: browser.texts("#waits dd") == ["Kustomization/fleet/team-0098"])
    tab_to("Kustomization/fleet/team-0098, failed")
    browser.press(ENTER)
    eventually(lambda: browser.texts("#errors .message") == ["the real cause"])


def test_a_refresh_keeps_the_readers_place_and_brings_a_new_failure_into_view(browser, agent):
    def fail(name):
        report["units"] = [well(name, "failed") if x.name == name else x for x in report["units"]]
        report["errors"] = [*report["errors"], Problem(code="helm", message=name, units=(name,))]
        agent.record(**report)

    agent.record(**(report := large_report(1000)))
    browser.open(agent.url, height=500)
    browser.click(".fold-blocked summary")
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('.message'))")
    browser.evaluate("scrollTo(0, 5000)")
    report["errors"].append(Problem(code="source", message="this goes above it"))
    fail(first := "Kustomization/fleet/team-0500")
    eventually(lambda: browser.texts("#news p") == [f"{first} failed"])
    assert browser.evaluate("document.getElementById('news').getBoundingClientRect().bottom <= innerHeight")
    assert browser.texts(".cause .message") == ["this goes above it", "the real cause", first]
    assert browser.evaluate(FOCUSED) == "Holds up 100 units"
    assert browser.evaluate("getSelection().toString()") == "the real cause"
    assert len(browser.texts(".fold-blocked .row")) == 12

    browser.open(agent.url + "?view=units")
    assert browser.texts("#news") == []
    browser.press("/", "team-07")
    eventually(lambda: browser.texts("h1") == ["Units 100"])
    fail(second := "Kustomization/fleet/team-0750")
    refresh(browser)
    browser.press("5")
    eventually(lambda: browser.texts("h1") == ["Units 10"])
    assert browser.texts(".failed .name, #news .name") == [second, second]
    browser.click("#news button")
    refresh(browser)
    assert browser.texts("#news") == []

    browser.evaluate("document.querySelector('#results .row:last-child a').focus()")
    fail(last := "Kustomization/fleet/team-0759")
    refresh(browser)
    assert browser.texts("#results .name")[:2] == [second, last]
    assert browser.evaluate(FOCUSED) == last


def test_nothing_is_green_while_a_commit_waits_or_the_agent_hangs_or_is_gone(browser, agent, proxy):
    def looks():
        return browser.evaluate(f"[document.title.split(' · ')[0], {ICON}, {GREEN}]")

    agent.record(revision="one", units=[well("apps")], object_health=[live("a")])
    browser.open(proxy.page)
    assert looks() == ["In sync", ICONS["good"], True]
    agent.doubts = [Doubt("commit", "two")]
    refresh(browser)
    assert looks() == ["Commit two is waiting", ICONS["busy"], False]
    agent.doubts = []
    refresh(browser)
    proxy.is_answering.clear()
    refresh(browser)
    assert looks() == ["The agent does not answer", ICONS["unsure"], False]
    assert browser.texts("h1") == ["The agent does not answer"]
    proxy.is_answering.set()
    refresh(browser)
    assert (looks(), browser.texts("h1, #offline")) == (["In sync", ICONS["good"], True], ["In sync"])
    with served() as other:
        other.record(units=[well("apps")])
        browser.open(other.url + "?unit=apps")
    refresh(browser)
    assert looks() == ["The agent does not answer", ICONS["unsure"], False]


def test_it_is_light_or_dark_as_the_reader_prefers(browser, agent, programs, tmp_path):
    browser.open(agent.url)
    with headless_browser(programs, tmp_path, is_dark=True) as dark:
        dark.open(agent.url)
        assert dark.evaluate(BRIGHTNESS) < 50 < 200 < browser.evaluate(BRIGHTNESS)
