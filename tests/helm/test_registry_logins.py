"""How a registry asks for a login, and where each kind of credential goes."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from keyhaul.errors import InputError, SourceError, UnavailableError
from keyhaul.once import Once
from keyhaul.source import registry as client
from keyhaul.source.challenges import challenges_in
from keyhaul.source.charts import Server
from keyhaul.source.download import Download, basic, download
from keyhaul.source.pull_secret import DockerLogin, docker_login
from tests.support.git_servers import tls_in_front_of
from tests.support.stand_in import Answer, StandIn

PASSWORD = basic("user", "word")


@pytest.fixture
def tokens():
    with StandIn() as server:
        server.fault = lambda _: Answer({"access_token": "granted"})
        yield server


@pytest.fixture
def registry():
    with StandIn() as server:
        yield server


def newest(registry, challenges, accepts="Bearer granted", **login):
    # Names that differ by case are sent as headers of their own.
    headers = dict(zip(("WWW-Authenticate", "www-authenticate"), challenges, strict=False))
    registry.fault = lambda request: (
        Answer({"tags": ["1.0.0"]})
        if request.headers["Authorization"] == accepts
        else Answer({}, 401, headers)
    )
    server = Server(f"oci://127.0.0.1:{registry.server_port}", insecure=True, **login)
    return server.registry("app", 60, Once()).resolve("1.x")


def entry(url, **fields):
    return docker_login(json.dumps({"auths": {url: fields}}).encode(), f"oci://{url}/app", by_path=True)


@pytest.mark.parametrize(
    "offered",
    [
        ['Bearer realm="{}"', 'Basic realm="other"'],
        ['Basic realm="other"', 'Bearer realm="{}"'],
        ['Basic realm="a, \\"Bearer\\"", charset=UTF-8, bearer Realm = "{}", service=any'],
    ],
)
def test_the_token_service_is_found_among_several_challenges(registry, tokens, offered):
    assert newest(registry, [each.format(tokens.url) for each in offered], login=PASSWORD) == "1.0.0"
    assert [each.headers["Authorization"] for each in tokens.requests] == [PASSWORD]


def test_the_password_is_tried_if_it_is_asked_for_and_gets_no_token(registry, tokens):
    tokens.fault = lambda _: Answer(status=403)
    assert newest(registry, ["Basic", f'Bearer realm="{tokens.url}"'], PASSWORD, login=PASSWORD) == "1.0.0"
    with pytest.raises(SourceError, match="403"):
        newest(registry, [f'Bearer realm="{tokens.url}"'], PASSWORD, login=PASSWORD)


def test_the_scopes_of_a_challenge_are_asked_for(registry, tokens):
    newest(registry, [f'Bearer realm="{tokens.url}",scope="repository:m/app:pull,push repository:app:pull"'])
    asked = parse_qs(urlsplit(tokens.requests[0].target).query)
    assert asked["scope"] == ["repository:app:pull", "repository:m/app:pull,push"]


def test_a_parameter_belongs_to_its_own_challenge():
    assert challenges_in('Bearer realm="a", Basic realm="b"') == {
        "bearer": {"realm": "a"},
        "basic": {"realm": "b"},
    }


def test_an_identity_token_goes_only_to_the_token_service(registry, tokens):
    login = entry("r.test", identitytoken="refresh", auth="MDAwMDo=")
    offered = [f'Bearer realm="{tokens.url}",service="r"']
    assert newest(registry, offered, login=login.header, identity_token=login.identity_token) == "1.0.0"
    (request,) = tokens.requests
    assert (request.method, request.target, request.headers["Authorization"]) == ("POST", "/", None)
    assert request.form == {
        "grant_type": "refresh_token",
        "refresh_token": "refresh",
        "service": "r",
        "scope": "repository:app:pull",
        "client_id": "keyhaul",
    }
    assert [each.headers["Authorization"] for each in registry.requests] == [None, "Bearer granted"]


def test_an_identity_token_follows_no_redirect_to_another_server(registry, tokens):
    with StandIn() as other:
        tokens.fault = lambda _: Answer(status=307, headers={"Location": other.url})
        with pytest.raises(SourceError, match="another server"):
            newest(registry, [f'Bearer realm="{tokens.url}"'], identity_token="refresh")
    assert other.requests == []


def test_a_registry_token_goes_only_to_the_registry(registry, tokens):
    login = entry("r.test", registrytoken="own").header
    assert newest(registry, [f'Bearer realm="{tokens.url}"'], "Bearer own", login=login) == "1.0.0"
    assert tokens.requests == []


@pytest.mark.parametrize("fields", [{"registrytoken": "a\nb"}, {"registrytoken": 5}, {"identitytoken": [1]}])
def test_a_token_that_is_no_word_is_refused(fields):
    with pytest.raises(InputError, match="not valid"):
        entry("r.test", **fields)


def test_what_one_identity_token_fetched_is_not_cached_for_another():
    def cache(token):
        return Server("oci://r.test", identity_token=token).cache(Once())

    cache("one").pin("app", b"chart")
    assert [cache(each).pinned("app") for each in ("one", "two", None)] == [b"chart", None, None]


def test_only_docker_hub_has_several_names():
    def login(name, host):
        config = json.dumps({"auths": {name: {"username": "user", "password": "word"}}})
        return docker_login(config.encode(), f"oci://{host}/team/app", by_path=True)

    assert login("https://index.docker.io/v1/", "docker.io") == DockerLogin(PASSWORD)
    assert login("r.test", "index.r.test") == DockerLogin()


@pytest.mark.parametrize(
    ("hosts", "asked"),
    [("", "registry-1.docker.io"), ("a.test=b.test", "registry-1.docker.io"), ("docker.io=m.test", "m.test")],
)
def test_docker_hubs_short_name_stands_for_its_api(monkeypatch, hosts, asked):
    urls = []

    def recorded(url, *_, **__):
        urls.append(url)
        return Download(url, "", 200, {}, b'{"tags": ["1.0.0"]}')

    monkeypatch.setenv("KEYHAUL_REGISTRY_HOSTS", hosts)
    monkeypatch.setattr(client, "download", recorded)
    Server("oci://docker.io/team").registry("app", 60, Once()).resolve("1.x")
    assert urls == [f"https://{asked}/v2/team/app/tags/list?n=1000"]


def test_a_private_authority_is_added_to_the_systems(web, tmp_path_factory, monkeypatch):
    web.files.write({"file": "content"})

    def secured():
        return tls_in_front_of(web.url.removeprefix("http://"), tmp_path_factory.mktemp("tls"))

    with secured() as (private, own), secured() as (public, roots), secured() as (stranger, _):
        monkeypatch.setenv("SSL_CERT_FILE", str(roots))
        access = Server(f"https://{private}", authority=own.read_bytes()).access()
        for host in (private, public):
            assert download(f"https://{host}/file", 60, access).content() == b"content"
        with pytest.raises(UnavailableError, match="its certificate is not trusted"):
            download(f"https://{stranger}/file", 60, access)
