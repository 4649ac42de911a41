"""A stand-in for GitHub's API gives the tokens, and a real Git server takes them."""

import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from keyhaul.agent.login import _mounted_login
from keyhaul.errors import InputError, SourceError, UnavailableError
from keyhaul.source import tokens
from keyhaul.source.github_app import app_token
from keyhaul.source.open import open_source
from tests.support import argo
from tests.support.git_servers import https_server
from tests.support.logins import files_with, reading
from tests.support.manifests import config_map
from tests.support.proxies import ProxyServer
from tests.support.repository import Repository
from tests.support.stand_in import Answer, StandIn, private_pem

TOKEN = "ghs_canary"
APP = {"provider": "github", "secretRef": {"name": "app"}}


class GitHub(StandIn):
    """The app 7 has the installation 42, of the user `team`."""

    def __init__(self, key):
        super().__init__()
        self.key, self.token = key, TOKEN
        self.secret = {
            "githubAppID": "7",
            "githubAppInstallationID": "42\n",
            "githubAppPrivateKey": private_pem(key).decode(),
            "githubAppBaseURL": f"{self.url}/api/v3/",
        }

    def answer(self, request):
        signed, _, signature = request.headers["Authorization"].removeprefix("Bearer ").rpartition(".")
        header, claims = (json.loads(base64.urlsafe_b64decode(each + "==")) for each in signed.split("."))
        try:
            signature = base64.urlsafe_b64decode(signature + "==")
            self.key.public_key().verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return Answer({}, 401)
        is_current = claims["iat"] <= time.time() < claims["exp"] <= time.time() + 600
        if (header["alg"], claims["iss"], is_current) != ("RS256", "7", True):
            return Answer({"message": request.headers["Authorization"]}, 401)
        expiry = f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"
        return {
            "GET /api/v3/users/team/installation": Answer({"id": 42}),
            "POST /api/v3/app/installations/42/access_tokens": Answer(
                {"token": self.token, "expires_at": expiry}, 201
            ),
        }.get(f"{request.method} {request.path}", Answer({}, 404))

    def ask(self, **changes):
        return app_token({name: value.encode() for name, value in (self.secret | changes).items()}, 60)


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture
def github(key):
    with GitHub(key) as server:
        yield server


@pytest.fixture
def url(tmp_path, monkeypatch):
    Repository(tmp_path / "team/private").write({"app/a.yaml": config_map("private")}).commit()
    with https_server(tmp_path, tmp_path, ("x-access-token", TOKEN)) as server:
        monkeypatch.setenv("GIT_SSL_CAINFO", server.env["GIT_SSL_CAINFO"])
        yield server.url("team/private", login=False)


def test_a_git_repository_is_read_and_its_token_is_kept_in_memory_alone(repo, github, url, home):
    for _ in range(2):
        assert reading(repo, "GitRepository", url, APP, {"app": github.secret}) == (["private"], "")
    assert (len(github.requests), files_with(TOKEN, home)) == (1, [])


def test_the_token_is_asked_for_through_the_proxy_too(repo, github, url):
    with ProxyServer("http") as proxy:
        spec, secrets = APP | {"proxySecretRef": {"name": "via"}}, {"app": github.secret, "via": proxy.secret}
        assert reading(repo, "GitRepository", url, spec, secrets) == (["private"], "")
    assert (github.server_port in proxy.ports, len(proxy.ports)) == (True, 2)


def test_a_token_that_git_refuses_is_not_used_again(repo, github, url):
    github.token = "ghs_revoked"
    found, said = reading(repo, "GitRepository", url, APP, {"app": github.secret})
    assert (found, "installed on the repository" in said, "ghs_revoked" in said) == ([], True, False)
    github.token = TOKEN
    assert reading(repo, "GitRepository", url, APP, {"app": github.secret}) == (["private"], "")


def test_the_provider_and_the_secret_must_agree(repo, github, url):
    found, said = reading(repo, "GitRepository", url, APP, {"app": {"password": "word"}})
    assert (found, "no Secret of a GitHub App" in said) == ([], True)
    found, said = reading(repo, "GitRepository", url, APP | {"provider": "generic"}, {"app": github.secret})
    assert (found, "set its spec.provider to github" in said, github.requests) == ([], True, [])


def test_the_agent_takes_a_mounted_secret(github, url, tmp_path):
    mount = Repository(tmp_path / "mount").write(github.secret).path
    commit = Repository(tmp_path / "team/private").git("rev-parse", "HEAD")
    assert open_source(url, login=_mounted_login(mount)).origin.revision == commit


@pytest.mark.parametrize("installation", [{"githubAppInstallationID": "42"}, {}])
def test_argo_cds_secret(repo, github, url, installation):
    entries = {name: github.secret[name] for name in ("githubAppID", "githubAppPrivateKey")} | installation
    entries["githubAppEnterpriseBaseUrl"] = github.secret["githubAppBaseURL"]
    root = argo.application(source={"repoURL": url, "path": "app", "targetRevision": "main"})
    root += argo.argo_secret("app", "repository", url=url, **entries)
    assert argo.names_of(argo.follow_root(repo, root)) == ["private"]


def test_an_owner_is_an_organization_or_else_a_user(github):
    assert github.ask(githubAppInstallationID="", githubAppInstallationOwner="team") == TOKEN
    assert [each.path.split("/")[3] for each in github.requests] == ["orgs", "users", "app"]


def test_a_token_is_shared_and_renewed_and_outlasts_an_outage(github, monkeypatch):
    def after(minutes):
        monkeypatch.setattr(tokens, "time", lambda: time.time() + minutes * 60)
        return github.ask()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: github.ask(), range(8))) == {TOKEN}
    github.token = "ghs_second"
    assert (len(github.requests), after(30), after(45)) == (1, TOKEN, "ghs_second")
    github.fault = lambda _: Answer({}, 403, {"x-ratelimit-remaining": "0"})
    assert after(90) == "ghs_second"
    with pytest.raises(UnavailableError, match="403"):
        after(110)


def test_a_request_that_hangs_holds_up_no_later_one():
    kept, release = tokens.Tokens(), threading.Event()
    try:
        with pytest.raises(UnavailableError, match="gave no token within"):
            kept.get("key", lambda: (str(release.wait()), 60), 0.01, "the issuer")
        assert kept.get("key", lambda: (TOKEN, 60), 60, "the issuer") == TOKEN
    finally:
        release.set()


def test_another_key_does_not_get_the_kept_token(github):
    assert github.ask() == TOKEN
    with pytest.raises(SourceError, match="answered 401"):
        github.ask(githubAppPrivateKey=private_pem(rsa.generate_private_key(65537, 2048)).decode())


def test_the_assertion_follows_no_redirect_to_another_server(github):
    with StandIn() as other:
        github.fault = lambda _: Answer(status=307, headers={"Location": other.url})
        with pytest.raises(SourceError, match="another server"):
            github.ask()
    assert other.requests == []


@pytest.mark.parametrize(
    ("change", "failure", "words"),
    [
        ({"githubAppID": "8"}, SourceError, "answered 401$"),
        ({"githubAppInstallationID": "43"}, SourceError, "answered 404"),
        ({"githubAppInstallationID": "../x"}, InputError, "not a number"),
        ({"githubAppInstallationID": ""}, InputError, "needs either"),
        ({"githubAppInstallationOwner": "team"}, InputError, "not both"),
        ({"githubAppID": ""}, InputError, "needs githubAppID"),
        ({"githubAppPrivateKey": "text"}, InputError, "not an RSA private key"),
        ({"githubAppBaseURL": "file:///"}, InputError, "githubAppBaseURL is not"),
    ],
)
def test_a_wrong_secret_is_explained(github, change, failure, words):
    with pytest.raises(failure, match=words):
        github.ask(**change)
