"""Remote bases, files and charts, from servers on loopback."""

import socket

import pytest

from keyhaul.build.kustomize.remote import RemoteBase, parse_remote_base
from keyhaul.source.download import is_metadata_address
from tests.support.git_servers import https_server
from tests.support.kustomize import (
    CANARY,
    CHART,
    Hidden,
    kustomization,
    kustomize_build,
    under,
    write_encrypted,
)
from tests.support.manifests import config_map, secret
from tests.support.rendering import bodies, failure, names, rendered
from tests.support.repository import Repository
from tests.support.tools import call


@pytest.fixture
def upstream(tmp_path):
    remote = Repository(tmp_path / "served/team/bases")
    remote.write(
        under(
            "base", {"kustomization.yaml": kustomization(resources=["a.yaml"]), "a.yaml": config_map("old")}
        )
    ).commit()
    remote.git("tag", "v1")
    remote.write({"base/a.yaml": config_map("new")}).commit()
    return remote


@pytest.fixture
def git_server(upstream, tmp_path, monkeypatch):
    with https_server(tmp_path / "served", tmp_path) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize(
    ("suffix", "name"), [("//base?ref=v1", "old"), ("/base?ref=main", "new"), ("//base", "new")]
)
def test_a_remote_base_renders_as_with_kustomize(repo, git_server, suffix, name):
    repo.write(
        {
            "kustomization.yaml": kustomization(
                resources=[git_server.url("team/bases") + suffix], namePrefix="x-"
            )
        }
    )
    assert names(rendered(repo)) == [f"x-{name}"]
    assert bodies(rendered(repo)) == kustomize_build(
        repo.path, env={"SSL_CERT_FILE": git_server.env["GIT_SSL_CAINFO"]}
    )


def test_a_remote_base_is_decrypted_and_confined_to_its_own_repository(repo, upstream, git_server, age_key):
    address = git_server.url("team/bases")
    write_encrypted(upstream, age_key, {"base/a.yaml": Hidden(secret("s", a=CANARY))})
    upstream.write(
        {"greedy/kustomization.yaml": kustomization(resources=["../../tree-0/ours.yaml"])}
    ).commit()
    repo.write(
        {"kustomization.yaml": kustomization(resources=[f"{address}//base"]), "ours.yaml": config_map("ours")}
    )
    assert bodies(rendered(repo, key=age_key))[0]["stringData"] == {"a": CANARY}
    assert failure(rendered(repo)).startswith(f"{address}//base/a.yaml: no key opens")
    repo.write({"kustomization.yaml": kustomization(resources=[f"{address}//greedy"])})
    assert "leads outside the repository" in failure(rendered(repo))


def test_a_remote_base_gets_no_credential_that_was_meant_for_another_server(
    repo, upstream, tmp_path, home, monkeypatch
):
    (home / ".gitconfig").write_text('[credential]\nhelper = "!echo username=u; echo password=p; true"\n')
    with https_server(tmp_path / "served", tmp_path, ("u", "p")) as server:
        monkeypatch.setenv("GIT_SSL_CAINFO", server.env["GIT_SSL_CAINFO"])
        repo.write(
            {"kustomization.yaml": kustomization(resources=[server.url("team/bases//base", login=False)])}
        )
        assert "cannot fetch" in failure(rendered(repo))
        assert server.authorizations == []
        repo.commit()
        repo.git("remote", "add", "origin", server.url("team/ours", login=False))
        assert names(rendered(repo)) == ["new"]


def test_remote_files(repo, web, age_key):
    write_encrypted(
        web.files,
        age_key,
        {"a.yaml": config_map("a"), "team/download": config_map("b"), "s.env": Hidden("A=1\n")},
    )
    generator = [{"name": "g", "envs": [f"{web.url}/s.env"], "options": {"disableNameSuffixHash": True}}]
    repo.write(
        {
            "kustomization.yaml": kustomization(
                resources=[f"{web.url}/to//a.yaml", f"{web.url}/team/download"], configMapGenerator=generator
            )
        }
    )
    result = rendered(repo, key=age_key)
    assert (names(result), bodies(result)[2]["data"]) == (["a", "b", "g"], {"A": "1"})


@pytest.mark.parametrize(
    ("path", "message"), [("gone.yaml", "answered 404"), ("to/file:///etc/hostname.yaml", "cannot fetch")]
)
def test_a_remote_file_that_cannot_be_had_is_named(repo, web, path, message):
    address = web.url.replace("//", "//user:canary@")
    text = failure(
        rendered(
            repo.write({"kustomization.yaml": kustomization(resources=[f"{address}/{path}?token=canary"])})
        )
    )
    assert message in text
    assert "canary" not in text


@pytest.fixture
def chart_repository(web, tmp_path):
    chart = Repository(tmp_path / "app").write(CHART)
    call("helm", "package", chart.path, "--destination", web.files.path)
    call("helm", "repo", "index", web.files.path)
    return web


def test_a_chart_is_pulled_and_gets_encrypted_values(repo, chart_repository, age_key):
    charts = [
        {
            "name": "app",
            "repo": chart_repository.url,
            "version": "1.0.0",
            "releaseName": "r",
            "additionalValuesFiles": ["v.yaml"],
        }
    ]
    write_encrypted(
        repo,
        age_key,
        {"kustomization.yaml": kustomization(helmCharts=charts), "v.yaml": Hidden(f"password: {CANARY}")},
    )
    assert bodies(rendered(repo, key=age_key))[0]["data"]["url"] == f"nobody:{CANARY}@default"
    assert sorted(path.name for path in repo.path.iterdir()) == ["kustomization.yaml", "v.yaml"]


REMOTES = {
    "base": lambda url: {"resources": [f"{url}/team/bases//base?ref=v1"]},
    "file": lambda url: {"resources": [f"{url}/a.yaml"]},
    "chart": lambda url: {"helmCharts": [{"name": "app", "repo": url}]},
}


@pytest.mark.parametrize("remote", REMOTES)
def test_offline_refuses_by_name(repo, web, remote):
    message = failure(
        rendered(repo.write({"kustomization.yaml": kustomization(**REMOTES[remote](web.url))}), offline=True)
    )
    assert web.url in message
    assert "--offline" in message
    assert web.asked == []


@pytest.mark.parametrize("remote", REMOTES)
def test_a_server_that_never_answers_meets_the_deadline(repo, remote):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        repo.write(
            {
                "kustomization.yaml": kustomization(
                    **REMOTES[remote](f"http://127.0.0.1:{silent.getsockname()[1]}")
                )
            }
        )
        assert "within 1 s" in failure(rendered(repo, fetch_seconds=1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("github.com/org/repo/a/b?ref=v1", ("https://github.com/org/repo", "a/b", "v1")),
        ("git@example.com:org/repo.git/a?version=v2", ("git@example.com:org/repo.git", "a", "v2")),
        ("git::https://example.com/a/b/c//d?timeout=9&ref=x/y", ("https://example.com/a/b/c", "d", "x/y")),
        ("ssh://git@example.com:22/org/repo", ("ssh://git@example.com:22/org/repo", "", None)),
        (
            "https://example.com/org/project/_git/repo/a",
            ("https://example.com/org/project/_git/repo", "a", None),
        ),
        ("../base", None),
    ],
)
def test_the_notation_of_remote_bases(text, expected):
    assert parse_remote_base(text) == (expected and RemoteBase(*expected))


def test_link_local_addresses_count_as_metadata_services():
    """Only the classification is tested: nothing is sent to such an address."""
    assert all(map(is_metadata_address, ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1%eth0"]))
    assert not any(map(is_metadata_address, ["127.0.0.1", "192.0.2.1"]))
