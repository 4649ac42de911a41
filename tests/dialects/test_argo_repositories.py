"""How an Application's revision and its repository's Secret are read."""

import pytest

from keyhaul.dialects.argo import repositories
from keyhaul.errors import SourceError
from keyhaul.source.git import Mirror
from keyhaul.source.login import Login
from keyhaul.source.url import GitUrl
from tests.support.argo import application, argo_secret, follow_root, names_of
from tests.support.forker import forked
from tests.support.git_servers import https_server, ssh_server, tls_in_front_of
from tests.support.helm import package, registry
from tests.support.manifests import config_map
from tests.support.repository import Repository
from tests.support.tools import call


def mark(repository, *ref):
    repository.write({"app/a.yaml": config_map(ref[-1].replace(".", "-"))}).commit()
    repository.git(*ref)


def render(repo, root, **how):
    return forked("render", repo.write({"root.yaml": root}).path, **how)


@pytest.fixture
def other(tmp_path):
    mark(served := Repository(tmp_path / "served/other"), "tag", "v1.2.0")
    return served


@pytest.fixture
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.mark.parametrize(
    ("written", "name"),
    [("1.2.x", "v1-2-0"), ("1.x", "v1-3"), ("1.*", "v1-3"), ("2.x", "2-x"), ("v1.2.0", "v1-2-0")],
)
def test_a_range_is_a_branch_only_if_no_tag_fits(repo, other, state, written, name):
    for ref in (("tag", "v1.3"), ("branch", "1.x"), ("branch", "2.x")):
        mark(other, *ref)
    with https_server(other.path.parent, state, tls=False) as server:
        root = application(source={"repoURL": server.url("other"), "targetRevision": written})
        assert names_of(follow_root(repo, root)) == [name]


def test_a_range_over_the_synced_repository(repo):
    repo.write(
        {"root/root.yaml": application(source={"repoURL": f"file://{repo.path}", "targetRevision": "1.x"})}
    )
    mark(repo, "tag", "v2.0.0")
    mark(repo, "branch", "1.x")

    def rendered():
        return forked("render", f"file://{repo.path}", "--ref", "1.x", "--path", "root").out

    assert "name: 1-x" in rendered()
    mark(repo, "tag", "v1.0.0")
    assert "name: v1-0-0" in rendered()


def test_ssh_spellings_that_are_equal():
    url = repositories._normal("git@git.test:team/app.git")
    assert url == repositories._normal("ssh://git@Git.test/team/app")
    prefixes = ("ssh://git@git.test/team", "git@git.test:", "git@git.test", "git@git.te", "me@git.test:team")
    assert [repositories._covers(each, url) for each in prefixes] == [True, True, True, False, False]
    assert not repositories._covers("git@git.test", repositories._normal("git@git.test.other.test:team"))


def test_insecure_accepts_any_certificate_only_in_the_repositorys_own_secret(repo, other, state):
    with https_server(other.path.parent, state, ("user", "word")) as server:
        url = server.url("other", login=False)
        root, login = (
            application(source={"repoURL": url}),
            {"url": url, "username": "user", "password": "word"},
        )
        for kind, insecure in (("repository", "false"), ("repo-creds", "true")):
            assert (
                "certificate"
                in render(repo, root + argo_secret("s", kind, insecure=insecure, **login), status=1).err
            )
        assert "v1-2-0" in render(repo, root + argo_secret("s", "repository", insecure="true", **login)).out


@pytest.mark.parametrize("is_chosen", [True, False])
def test_an_unverified_server_gets_none_of_keyhauls_credentials(other, state, monkeypatch, is_chosen):
    with https_server(other.path.parent, state, ("user", "word")) as server:
        helper = "!f() { echo username=user; echo password=word; }; f"
        (state / ".netrc").write_text(
            "machine 127.0.0.1 login user password word\ndefault login a password b\n"
        )
        (state / "config").write_text(f'[credential "{server.address}"]\nhelper = "{helper}"\n')
        env = {"HOME": state, "GIT_CONFIG_GLOBAL": state / "config", "GIT_CONFIG_COUNT": 1}
        env |= {
            "GIT_CONFIG_KEY_0": f"http.{server.address}.extraHeader",
            "GIT_CONFIG_VALUE_0": "Authorization: own",
        }
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))
        url, login = GitUrl(server.url("other", login=False)), Login(is_unverified=True)
        with pytest.raises(SourceError) as caught:
            Mirror(url, seconds=60, chosen_by_repository=is_chosen, login=login).refs()
    assert ("could not read Username" in str(caught.value.details), server.authorizations) == (True, [])


def test_insecure_accepts_any_host_key(repo, other, state):
    with ssh_server(other.path.parent, state) as server:
        root = application(source={"repoURL": server.url("other")})
        login = {"url": server.url("other"), "sshPrivateKey": (state / "client").read_text()}
        assert "Host key" in render(repo, root + argo_secret("s", "repository", **login), status=1).err
        assert "v1-2-0" in render(repo, root + argo_secret("s", "repository", insecure="true", **login)).out


def test_a_git_secrets_authority_is_added_to_the_systems(other, state, tmp_path, monkeypatch):
    with (
        https_server(other.path.parent, state) as public,
        https_server(other.path.parent, tmp_path) as private,
    ):
        monkeypatch.setenv("SSL_CERT_FILE", str(state / "tls.crt"))
        login = Login(authority=(tmp_path / "tls.crt").read_bytes())
        for server in (public, private):
            assert Mirror(GitUrl(server.url("other")), seconds=60, login=login).refs().tags == ["v1.2.0"]


def test_insecure_holds_for_a_chart_repository(repo, web, state):
    package(web.files.path, "1.0.0")
    call("helm", "repo", "index", web.files.path)
    with tls_in_front_of(web.url.removeprefix("http://"), state) as (host, _):
        url = f"https://{host}"
        root = application(source={"repoURL": url, "path": "", "chart": "app", "targetRevision": "1.0.0"})
        assert (
            "colour: red" in render(repo, root + argo_secret("s", "repository", url=url, insecure="true")).out
        )
        assert "its certificate is not trusted" in render(repo, root, status=1).err


def test_a_chart_by_its_digest(repo, state):
    with registry(state) as host:
        for version in ("1.0.0", "2.0.0"):
            extra = {"templates/v.yaml": config_map(f"is-{version}")}
            call("helm", "push", package(state, version, extra), f"oci://{host}/team", "--plain-http")
        digest = call("crane", "digest", f"{host}/team/app:1.0.0").decode().strip()
        root = application(
            source={"repoURL": f"oci://{host}/team/app", "path": ".", "targetRevision": digest}
        )
        assert "is-1.0.0" in render(repo, root).out
