import json
import math
import socketserver
import threading
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace
from uuid import uuid4

import pytest

from keyhaul.build.lookup import Lookup
from keyhaul.errors import InputError, UnavailableError
from keyhaul.images.model import Image, ImageRepository, Policy, Rule
from keyhaul.images.registry_client import AT_ONCE
from keyhaul.images.registry_logins import RegistryLogin
from keyhaul.images.scanning import Scanner
from keyhaul.redact import Redactor
from keyhaul.source.connections import Connections
from keyhaul.source.download import Access, basic, download
from keyhaul.source.proxy import Proxy
from tests.support.cluster import eventually
from tests.support.helm import registry
from tests.support.image_registry import Front, Pusher
from tests.support.proxies import ProxyServer
from tests.support.stand_in import RESET, Answer, self_signed

SEMVER, NEWEST = Rule("semver", "*"), Rule("newest-build")


@pytest.fixture(scope="module")
def push(isolated, tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as host, closing(Pusher(host)) as pusher:
        yield pusher


@pytest.fixture
def front(push):
    with Front(push.host) as server:
        yield server


@pytest.fixture
def app():
    return f"team/{uuid4().hex}"


def policy_for(server, app, rule=SEMVER, **more):
    return Policy("policy", ImageRepository(f"{server.host}/{app}", app, **more), rule)


def rescanned(scanner, policy, current=None):
    scanner.scan([policy.repository], now=[policy.repository.subject])
    return scanner.choose(policy, current and Image(policy.repository.name, current))


def chosen(policy, current=None):
    return rescanned(Scanner(60), policy, current)


def day(number):
    return f"2024-05-{number:02}T10:00:00.123456789+02:00"


def failing(part, answer):
    return lambda request: answer if part in request.target else None


def test_a_long_list_is_read_to_its_end(push, app):
    push.image(app, *(f"1.{number:04}.0" for number in range(1100)))
    choice = chosen(policy_for(push, app))
    assert choice.image == Image(f"{push.host}/{app}", "1.1099.0")
    assert [each[:2] for each in choice.passed_over] == [("ranked lower", 1099)]


def test_pages_and_scans_share_a_token_and_a_connection(push, front, app):
    push.image(app, "1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0")
    front.login, front.page_size = basic("robot", "canary"), 2
    policy, scanner = (
        policy_for(front, app, login=RegistryLogin(username="robot", password="canary")),
        Scanner(60),
    )
    assert rescanned(scanner, policy).image.tag == "1.4.0"
    connections = front.connections
    assert rescanned(scanner, policy).image.tag == "1.4.0"
    assert (len(front.asked("/token")), front.connections) == (1, connections)
    front.token = "renewed"
    assert rescanned(scanner, policy).image.tag == "1.4.0"


def test_a_connection_that_the_server_has_closed_is_replaced(push, front, app):
    push.image(app, "1.0.0")
    rescanned(scanner := Scanner(60), policy := policy_for(front, app))
    faults = [RESET]
    front.fault = lambda _: faults.pop() if faults else None
    assert rescanned(scanner, policy).image.tag == "1.0.0"


def test_a_refused_login_is_not_shown_and_gets_no_other_logins_tags(push, front, app):
    push.image(app, "1.0.0")
    front.login = basic("robot", "right")
    good, bad = (
        policy_for(front, app, login=RegistryLogin(username="robot", password=each))
        for each in ("right", "canary")
    )
    (scanner := Scanner(60)).scan([good.repository, bad.repository])
    assert scanner.choose(good).image.tag == "1.0.0"
    refused = scanner.choose(bad)
    assert refused.image is None
    assert str(refused.error) == f"policy: cannot fetch {front.url}/token: the server answered 401"


def test_equal_repositories_are_scanned_once_and_only_when_due(push, front, app):
    push.image(app, "1.0.0")
    policy, scanner = policy_for(front, app, seconds=3600), Scanner(60)
    elsewhere = RegistryLogin((b'{"auths": {"other.test": {"username": "a", "password": "b"}}}',))
    both = [policy.repository, replace(policy.repository, subject="twin", login=elsewhere)]
    scanner.scan(both)
    push.image(app, "1.1.0")
    scanner.scan(both)
    assert (scanner.choose(policy).image.tag, len(front.requests)) == ("1.0.0", 1)
    assert 0 < scanner.seconds_until_due() <= 3600
    scanner.scan(both, now=["twin"])
    assert scanner.choose(policy).image.tag == "1.1.0"
    suspended = policy_for(front, app, is_suspended=True)
    assert rescanned(scanner, suspended).image is None
    assert (scanner.seconds_until_due(), len(front.requests)) == (math.inf, 2)


def test_a_failed_page_gives_no_choice_and_an_early_retry(push, front, app):
    push.image(app, "1.0.0", "1.1.0", "1.2.0")
    front.page_size, front.fault = 2, failing("last=", Answer(status=403))
    choice = rescanned(scanner := Scanner(60), policy_for(front, app))
    assert (choice.image, choice.error.code) == (None, "source")
    assert scanner.seconds_until_due() <= 10


@pytest.mark.parametrize("rule", [SEMVER, NEWEST], ids=["semver", "newest"])
def test_an_image_goes_back_only_if_its_tag_is_gone(push, front, app, rule):
    push.image(app, "1.0.0", created=day(1))
    push.image(app, "1.7.7", created=day(2))
    front.hidden, policy = {"1.7.7"}, policy_for(front, app, rule)
    assert chosen(policy, "1.7.7").image.tag == "1.7.7"
    front.fault = failing("1.7.7", Answer(status=403))
    unsure = chosen(policy, "1.7.7")
    assert unsure.image is None
    assert "1.7.7" not in str(unsure.error).replace(front.host, "")
    front.fault = lambda _: None
    push.delete(app, "1.7.7")
    assert chosen(policy, "1.7.7").image.tag == "1.0.0"


def test_a_narrower_range_moves_an_image_back_and_nothing_more_is_asked(push, front, app):
    push.image(app, "1.0.0", "2.0.0")
    assert chosen(policy_for(front, app, Rule("semver", "1.x")), "2.0.0").image.tag == "1.0.0"
    assert chosen(policy_for(front, app), "0.9.0").image.tag == "2.0.0"
    assert not front.asked("/manifests/")


def test_a_lagging_list_does_not_undo_the_last_choice(push, front, app):
    push.image(app, "1.0.0", "1.1.0")
    rescanned(scanner := Scanner(60), policy := policy_for(front, app))
    front.hidden = {"1.1.0"}
    assert rescanned(scanner, policy).image.tag == "1.1.0"


def test_digests(push, app):
    first, scanner = push.image(app, "1.0.0", created=day(1))["digest"], Scanner(60)
    rules = (
        replace(SEMVER, digests="if-not-present"),
        replace(SEMVER, digests="always"),
        Rule("digest", "1.0.0"),
    )
    policies = [policy_for(push, app, rule) for rule in rules]
    assert [rescanned(scanner, each).image.digest for each in policies] == [first] * 3
    second = push.image(app, "1.0.0", created=day(2))["digest"]
    assert [rescanned(scanner, each).image.digest for each in policies] == [first, second, second]
    assert Scanner(60).choose(policies[0], Image("web", "1.0.0", first)).image.digest == first
    assert chosen(policy_for(push, app, Rule("digest", "1.0.0", platforms=("linux/arm64",)))).image is None


def test_the_newest_build_is_found_through_indexes_and_read_once(push, front, app):
    push.image(app, "z", created=day(2), labels={"org.opencontainers.image.created": day(9)})
    push.image(app, "reproducible", created="1970-01-01T00:00:00Z")
    parts = {"linux/amd64": 1, "linux/arm64": 3, "unknown/unknown": 20}
    push.index(app, "a", *(push.image(app, created=day(when), platform=each) for each, when in parts.items()))
    policy, scanner = policy_for(front, app, NEWEST), Scanner(60)
    choice = rescanned(scanner, policy)
    assert (choice.image.tag, choice.passed_over[0]) == ("a", ("no build time", 1, ("reproducible",)))
    front.requests.clear()
    assert rescanned(scanner, policy) == choice
    assert [each.path for each in front.requests if each.method == "GET"] == [f"/v2/{app}/tags/list"]
    for more in ({"platforms": ("linux/amd64",)}, {"reads_time_labels": True}):
        assert scanner.choose(replace(policy, rule=replace(NEWEST, **more))).image.tag == "z"
    assert "has no build time" in rescanned(scanner, policy, "reproducible").error.message


def test_a_build_time_that_cannot_be_read_gives_no_choice(push, front, app):
    push.image(app, "old", created=day(1))
    front.fault = failing(push.image(app, "new", created=day(2))["digest"], Answer(status=403))
    choice = chosen(policy_for(front, app, NEWEST))
    assert (choice.image, choice.error.code) == (None, "source")


def test_a_short_429_is_waited_out_and_a_long_one_stops_all_requests(push, front, app):
    push.image(app, "1.0.0")
    faults = [Answer(status=429, headers={"Retry-After": "0"})]
    front.fault = lambda _: faults.pop() if faults else None
    policy, scanner = policy_for(front, app), Scanner(60)
    assert rescanned(scanner, policy).image.tag == "1.0.0"
    faults.append(Answer(status=429, headers={"Retry-After": "7200"}))
    assert "fewer requests" in rescanned(scanner, policy).error.message
    front.requests.clear()
    assert rescanned(scanner, policy).error.temporary
    assert scanner.seconds_until_due() > 3600
    assert "fewer requests" in scanner.choose(policy_for(front, "other")).error.message
    assert not front.requests


def test_a_registry_that_hangs_holds_up_no_other(push, front, app):
    push.image(app, "1.0.0")
    released = threading.Event()
    front.fault = lambda _: released.wait() and None
    slow = [policy_for(front, name) for name in (app, *(f"app-{number}" for number in range(3 * AT_ONCE)))]
    quick, scanner = policy_for(push, app), Scanner(600, patience=0.05)
    try:
        scanner.scan([each.repository for each in (*slow, quick)])
        assert settled(scanner, quick).image.tag == "1.0.0"
        assert scanner.choose(slow[0]).error.code == "not-ready"
        assert scanner.seconds_until_due() <= 0.05
    finally:
        released.set()
    assert [bool(settled(scanner, each).image) for each in slow] == [True] + [False] * 3 * AT_ONCE
    assert front.most_at_once <= AT_ONCE


def settled(scanner, policy):
    def finished():
        choice = scanner.choose(policy)
        return None if choice.error and choice.error.code == "not-ready" else choice

    return eventually(finished)


def test_a_dead_registry_is_not_asked_for_each_image(front):
    front.fault = lambda _: RESET
    policies = [policy_for(front, f"app-{number}") for number in range(10 * AT_ONCE)]
    (scanner := Scanner(60)).scan([each.repository for each in policies])
    assert all(scanner.choose(each).error.temporary for each in policies)
    assert len(front.requests) < 3 * AT_ONCE


@pytest.mark.parametrize(
    "start", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n"], ids=["head", "body"]
)
def test_an_answer_that_never_ends_meets_the_deadline(start):
    class Dripping(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(2**16)
                self.request.sendall(start)
                while not ended.wait(0.01):
                    self.request.sendall(b"H")

    ended = threading.Event()
    with socketserver.TCPServer(("127.0.0.1", 0), Dripping) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url, access = (
            f"http://127.0.0.1:{server.server_address[1]}/",
            Access(connections=Connections(None, None)),
        )
        try:
            with pytest.raises(UnavailableError, match=r"no answer in time|timed out"):
                download(url, 0.2, access, persists=False)
        finally:
            ended.set()
            server.shutdown()


def test_an_authority_and_a_proxy(push, app, tmp_path):
    push.image(app, "1.0.0")
    certificate = self_signed(tmp_path / "registry.pem")
    with Front(push.host, certificate) as secure, ProxyServer("http") as proxy:
        route = Proxy.from_secret({key: value.encode() for key, value in proxy.secret.items()})
        login = RegistryLogin(
            authority=certificate.read_bytes().partition(b"-----BEGIN PRIVATE")[0], proxy=route
        )
        assert chosen(policy_for(secure, app, login=login)).image.tag == "1.0.0"
        assert proxy.ports == {secure.server_port}
        assert chosen(policy_for(secure, app)).image is None
        lax = RegistryLogin(is_plain_http=True, is_unverified=True)
        assert [chosen(policy_for(each, app, login=lax)).image.tag for each in (secure, push)] == [
            "1.0.0"
        ] * 2
        plain = RegistryLogin(is_plain_http=True, proxy=route)
        assert chosen(policy_for(push, app, login=plain)).image.tag == "1.0.0"
        assert len(proxy.ports) == 2


@pytest.mark.parametrize("path", ["app:1.0", "App", "../app", "app?n=1"])
def test_a_name_that_is_not_valid_is_not_asked_for(front, path):
    assert chosen(policy_for(front, path)).error.code == "invalid-input"
    assert not front.connections


def test_a_pod_logs_in_with_its_own_secrets_and_its_accounts():
    def entry(host, password):
        return {host: {"username": "robot", "password": password}}

    objects = {
        "own": {"stringData": {".dockerconfigjson": json.dumps({"auths": entry("a.test", "first")})}},
        "old": {
            "stringData": {
                ".dockercfg": json.dumps(
                    entry("a.test", "no") | entry("https://index.docker.io/v1/", "second")
                )
            }
        },
        "default": {"imagePullSecrets": [{"name": "old"}]},
    }
    lookup = Lookup((), "apps", Redactor(), lambda wanted: objects.get(wanted.name))
    login = RegistryLogin().with_pod(
        lookup, "apps", {"imagePullSecrets": [{"name": "gone"}, {"name": "own"}]}
    )
    assert [login.server(image).login for image in ("a.test/web", "nginx", "b.test/web")] == [
        basic("robot", "first"),
        basic("robot", "second"),
        None,
    ]
    with pytest.raises(InputError, match="gone is not in the repository"):
        login.with_pull_secrets(lookup, "apps", ["gone"])
    with pytest.raises(InputError, match=r"must have ca\.crt"):
        login.with_certificates(lookup, "apps", "own")


def test_the_cloud_identity_is_lent_for_one_registry_of_that_cloud_and_to_no_tenant():
    image, owner = "gcr.io/acme/web", SimpleNamespace(withheld_from=None)
    login = RegistryLogin().with_provider(owner, image, "gcp", "web")
    assert login.server(image).identity.host == "gcr.io"
    for attempt in (
        lambda: login.server("a.test/web"),
        lambda: replace(login, is_plain_http=True).server(image),
        lambda: replace(login, authority=b"own").server(image),
        lambda: RegistryLogin().with_provider(owner, "a.test/web", "gcp", "web"),
        lambda: RegistryLogin().with_provider(owner, image, "gcp", "web", "account"),
        lambda: RegistryLogin().with_provider(SimpleNamespace(withheld_from="team"), image, "gcp", "web"),
    ):
        with pytest.raises(InputError, match=r"cloud identity|gets no token"):
            attempt()
