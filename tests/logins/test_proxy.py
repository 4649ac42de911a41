"""proxySecretRef, and passCredentials."""

import json

import pytest

from keyhaul.errors import InputError, SourceError
from keyhaul.once import Once
from keyhaul.source import download as downloads
from keyhaul.source.charts import RemoteChart, Server
from keyhaul.source.download import Access, basic, download
from keyhaul.source.git import Mirror
from keyhaul.source.login import Login
from keyhaul.source.proxy import Proxy
from keyhaul.source.url import GitUrl
from tests.support import argo, helm
from tests.support.forker import forked
from tests.support.git_servers import https_server, ssh_server
from tests.support.logins import PrivateRegistry, files_with, reading
from tests.support.manifests import config_map, secret
from tests.support.proxies import PASSWORD, ProxyServer
from tests.support.repository import Repository
from tests.support.sigstore import Images, Key
from tests.support.stand_in import Answer, StandIn

VIA = {"proxySecretRef": {"name": "via"}}
LOGIN = {"secretRef": {"name": "login"}}
WORD = {"username": "me", "password": "word"}
SCHEMES = ["http", "https", "socks5"]


@pytest.fixture
def proxy(request, certificate, monkeypatch):
    for name in ("SSL_CERT_FILE", "GIT_PROXY_SSL_CAINFO"):
        monkeypatch.setenv(name, str(certificate))
    with ProxyServer(getattr(request, "param", "http"), certificate) as server:
        yield server


@pytest.fixture
def other(tmp_path):
    repository = Repository(tmp_path / "other").write({"a.yaml": config_map("fetched")})
    repository.commit()
    return repository


def of(server):
    return Proxy.from_secret({name: value.encode() for name, value in server.secret.items()})


def wrong(server):
    return server.secret | {"password": "wrong-canary"}


@pytest.mark.parametrize("tls", [True, False])
@pytest.mark.parametrize("proxy", SCHEMES, indirect=True)
def test_git_over_http(repo, other, tmp_path, home, proxy, tls):
    with https_server(tmp_path, tmp_path, ("me", "word"), tls=tls) as server:
        url, login = server.url("other", login=False), WORD | {"ca.crt": (tmp_path / "tls.crt").read_text()}
        found, said = reading(repo, "GitRepository", url, VIA | LOGIN, {"login": login, "via": wrong(proxy)})
        assert (found, "Secret of proxySecretRef" in said, "canary" in said) == ([], True, False), said
        secrets = {"login": login, "via": proxy.secret}
        assert reading(repo, "GitRepository", url, VIA | LOGIN, secrets) == (["fetched"], "")
    assert (proxy.ports, files_with("canary", home)) == ({GitUrl(url).port}, [])


@pytest.mark.parametrize("proxy", ["socks5"], indirect=True)
def test_git_over_ssh(repo, other, tmp_path, tmp_path_factory, proxy):
    with ssh_server(tmp_path, state := tmp_path_factory.mktemp("ssh")) as server:
        login = {
            "identity": (state / "client").read_text(),
            "known_hosts": (state / "known_hosts").read_text(),
        }

        def through(via):
            return reading(
                repo, "GitRepository", server.url("other"), VIA | LOGIN, {"login": login, "via": via}
            )

        assert "refuses the login" in through(wrong(proxy))[1]
        assert "for SSH a socks5:// proxy" in through({"address": "http://127.0.0.1:1"})[1]
        assert through(proxy.secret) == (["fetched"], "")
    assert proxy.ports == {GitUrl(server.address).port}


def test_a_submodule_on_another_server_goes_through_it(repo, other, tmp_path, proxy):
    with (
        https_server(tmp_path, tmp_path, tls=False) as first,
        https_server(tmp_path, tmp_path, tls=False) as second,
    ):
        outer = Repository(tmp_path / "outer")
        outer.write({".gitmodules": f'[submodule "a"]\npath = a\nurl = {second.url("other")}\n'}).commit()
        outer.git("update-index", "--add", "--cacheinfo", f"160000,{other.git('rev-parse', 'HEAD')},a")
        outer.git("commit", "--quiet", "--message=Add")
        spec = VIA | {"recurseSubmodules": True}
        assert reading(repo, "GitRepository", first.url("outer"), spec, {"via": proxy.secret}) == (
            ["fetched"],
            "",
        )
    assert len(proxy.ports) == 2


@pytest.mark.parametrize("kept_in", ["helper", "header", "netrc", "environment"])
def test_the_operators_git_credentials_do_not_pass_it(other, tmp_path, home, proxy, monkeypatch, kept_in):
    with https_server(tmp_path, tmp_path, ("me", "word"), tls=False) as server:
        url, header = GitUrl(server.url("other", login=False)), f"Authorization: {basic('me', 'word')}"
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / ".gitconfig"))
        if kept_in == "netrc":
            (home / ".netrc").write_text("machine 127.0.0.1 login me password word\n")
        elif kept_in == "environment":
            for name, value in {"COUNT": "1", "KEY_0": f"http.{url}.extraHeader", "VALUE_0": header}.items():
                monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
        elif kept_in == "header":
            other.git("config", "--global", f"http.{url}.extraHeader", header)
        else:
            helper = "!f() { echo username=me; echo password=word; }; f"
            other.git("config", "--global", f"credential.{url.server}.helper", helper)
        commit = Mirror(url, seconds=60).fetch("main")
        server.authorizations.clear()
        for is_chosen in (True, False):
            # Nor does the copy that they fetched serve it.
            with pytest.raises(SourceError):
                Mirror(url, seconds=60, chosen_by_repository=is_chosen, login=Login(proxy=of(proxy))).fetch(
                    commit
                )
    assert (server.authorizations, proxy.ports) == ([], {url.port})


@pytest.mark.parametrize("tls", [True, False])
@pytest.mark.parametrize("proxy", SCHEMES, indirect=True)
def test_an_artifact(repo, certificate, home, proxy, tls):
    with PrivateRegistry(certificate if tls else None) as registry:
        registry.login, registry.realm = basic("me", "word"), "/token"
        url, spec = f"oci://{registry.host}/app", VIA | LOGIN | {"insecure": not tls}
        found, said = reading(repo, "OCIRepository", url, spec, {"login": WORD, "via": wrong(proxy)})
        assert (found, "Secret of proxySecretRef" in said, registry.requests) == ([], True, []), said
        assert reading(repo, "OCIRepository", url, spec, {"login": WORD, "via": proxy.secret}) == (
            ["pulled"],
            "",
        )
    assert (proxy.ports, files_with(PASSWORD, home)) == ({registry.server_port}, [])
    if tls:
        assert b"/v2/" not in proxy.seen
        assert {each.headers["Proxy-Authorization"] for each in registry.requests} == {None}
    else:
        assert proxy.seen.count(b"GET /") == len(registry.requests)


def test_a_signature_is_read_through_it(repo, tmp_path, proxy):
    with helm.registry(tmp_path) as host:
        images, key = Images(host, "app"), Key(tmp_path)
        images.push("latest", {"a.yaml": config_map("signed")})
        key.sign(images, "latest")
        spec = VIA | {"insecure": True, "verify": {"secretRef": {"name": "keys"}}}
        secrets = {"via": proxy.secret, "keys": {"cosign.pub": key.public}}
        assert reading(repo, "OCIRepository", f"oci://{host}/app", spec, secrets) == (["signed"], "")
    assert b".sig HTTP/" in proxy.seen


def test_what_it_delivered_is_cached_apart(proxy):
    direct = Server("oci://127.0.0.1:1")
    others = [direct, Server(direct.url, proxy=Proxy("http", "127.0.0.1", proxy.server_address[1], "guest"))]
    Server(direct.url, proxy=of(proxy)).cache(Once()).pin("1.0.0", b"chart")
    assert Server(direct.url, proxy=of(proxy)).cache(Once()).pinned("1.0.0") == b"chart"
    assert [each.cache(Once()).pinned("1.0.0") for each in others] == [None, None]


def test_a_metadata_service_is_no_proxy(proxy, monkeypatch):
    monkeypatch.setattr(downloads, "_OTHER_METADATA_NETWORKS", ("127.0.0.1/32",))
    with pytest.raises(SourceError, match=r"the proxy .* leads to a cloud's metadata service"):
        download("http://127.0.0.1:1/", 60, Access(proxy=of(proxy)))


@pytest.mark.parametrize("address", ["", "proxy:3128", "ftp://a", "http://", "http://a:b", "http://me:1/x@a"])
def test_an_address_that_is_not_valid_is_not_shown(address):
    with pytest.raises(InputError, match=r"^the proxy's Secret has no valid address$"):
        Proxy.from_secret({"address": address.encode()})


def test_the_login_in_an_address_gives_way_to_the_entries():
    entries = {"address": b"socks5://me:a%40b@[::1]"}
    assert Proxy.from_secret(entries) == Proxy("socks5", "::1", 1080, "me", "a@b")
    assert Proxy.from_secret(entries | {"username": b"you"}).with_login == "socks5h://you:@[::1]:1080"


def index_naming(url):
    return Answer(json.dumps({"entries": {"app": [{"version": "1.0.0", "urls": [url]}]}}))


@pytest.mark.parametrize("is_passed", [True, False])
@pytest.mark.parametrize("dialect", ["flux", "argo"])
def test_pass_credentials(repo, web, dialect, is_passed):
    chart, web.login = helm.package(web.files.path, "1.0.0"), basic("me", "word")
    with StandIn() as index:
        index.fault = lambda _: index_naming(f"{web.url}/{chart.name}")
        if dialect == "flux":
            text = helm.source("HelmRepository", index.url, passCredentials=is_passed, **LOGIN)
            text += secret("login", **WORD) + helm.release(chart=helm.from_repository("1.0.0"))
        else:
            source = {"repoURL": index.url, "chart": "app", "path": "", "targetRevision": "1.0.0"}
            text = argo.application(source=source | {"helm": {"passCredentials": is_passed}})
            text += argo.argo_secret("login", "repository", url=index.url, type="helm", **WORD)
        forked("render", repo.write({"all.yaml": text}).path, "--expand-charts", status=0 if is_passed else 1)
    assert web.authorizations == {web.login if is_passed else None}


def test_a_passed_login_follows_no_redirect_and_never_leaves_https(web, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    web.files.write({"app.tgz": b"chart"})
    with PrivateRegistry(certificate) as index, PrivateRegistry(certificate) as store:
        store.fault = lambda _: Answer(status=302, headers={"Location": f"{web.url}/app.tgz"})
        server = Server(f"https://{index.host}", basic("me", "word"), passes_login=True)
        for url in (f"https://{store.host}/app.tgz", f"{web.url}/app.tgz"):
            index.fault = lambda _, url=url: index_naming(url)
            assert RemoteChart(server, "app", "1.x").fetch(60, Once(), None) == b"chart"
    assert ([each.headers["Authorization"] for each in store.requests], web.authorizations) == (
        [server.login],
        {None},
    )
