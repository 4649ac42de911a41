import pytest

from keyhaul import limits
from keyhaul.errors import LimitError, SourceError
from keyhaul.source.open import open_source
from keyhaul.source.snapshot import Kind
from keyhaul.source.url import GitUrl
from tests.support.command import keyhaul
from tests.support.flux import kustomization
from tests.support.manifests import config_map
from tests.support.repository import Repository
from tests.support.sops import CANARY, failure
from tests.support.tools import call


def add_submodule(parent: Repository, url: str | None, commit: str) -> str:
    parent.write(
        {".gitmodules": f'[submodule "a.b"]\npath = vendor/lib\nurl = {url}\n' if url else ""}
    ).commit()
    parent.git("update-index", "--add", "--cacheinfo", f"160000,{commit},vendor/lib")
    parent.git("commit", "--quiet", "--message=Add a submodule")
    return parent.git("rev-parse", "HEAD")


@pytest.fixture
def pinned(tmp_path):
    """A commit of the repository `lib` that is not its tip."""
    lib = Repository(tmp_path / "lib")
    commit = lib.write({"file": "pinned"}).commit()
    lib.write({"file": "later"}).commit()
    return commit


@pytest.mark.parametrize("scheme", ["file", "ssh", "https"])
def test_reads_nested_submodules_by_relative_url(repo, tmp_path, serve, pinned, scheme):
    add_submodule(repo, "../middle", add_submodule(Repository(tmp_path / "middle"), "../lib", pinned))
    snapshot = open_source(serve(scheme).url("repo"))
    path = snapshot.resolve("vendor/lib/vendor/lib/file")
    assert snapshot.content(path) == b"pinned"


def test_a_relative_url_in_a_clone_starts_from_its_origin(repo, tmp_path, pinned):
    add_submodule(repo, "../lib", pinned)
    call("git", "clone", repo.url, tmp_path / "elsewhere/clone")
    assert open_source(str(tmp_path / "elsewhere/clone"), "main").listing("vendor/lib") == {"file": Kind.FILE}


@pytest.mark.parametrize(("url", "expected"), [("../absent", "cannot fetch"), (None, "no URL")])
def test_a_broken_submodule_matters_only_when_entered(repo, pinned, url, expected):
    add_submodule(repo, url, pinned)
    snapshot = open_source(repo.url)
    assert snapshot.listing("vendor") == {"lib": Kind.FOLDER}
    told = failure(SourceError, snapshot.listing, "vendor/lib")
    assert told.startswith("vendor/lib: ")
    assert expected in told


def test_nesting_is_limited(repo, tmp_path, pinned, monkeypatch):
    monkeypatch.setattr(limits, "SUBMODULE_DEPTH", 1)
    add_submodule(repo, "../middle", add_submodule(Repository(tmp_path / "middle"), "../lib", pinned))
    assert "nested" in failure(LimitError, open_source(repo.url).resolve, "vendor/lib/vendor/lib/file")


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_a_remote_repository_cannot_name_a_local_path(repo, tmp_path, serve, pinned, prefix):
    add_submodule(repo, f"{prefix}{tmp_path}/lib", pinned)
    snapshot = open_source(serve("https").url("repo"))
    assert "local path" in failure(SourceError, snapshot.listing, "vendor/lib")


@pytest.mark.parametrize("holder", ["url", "helper", "askpass", "header", "netrc"])
def test_another_server_gets_none_of_our_credentials(repo, serve, pinned, home, monkeypatch, holder):
    ours, other = serve("https", (CANARY, CANARY)), serve("https", ("someone", "else"))
    add_submodule(repo, other.url("lib", login=False), pinned)
    if holder == "helper":
        helper = f"!printf 'username={CANARY}\\npassword={CANARY}\\n'; :"
        call("git", "config", "--global", "credential.helper", helper)
    elif holder == "askpass":
        (home / "askpass").write_text(f"#!/bin/sh\necho {CANARY}\n")
        (home / "askpass").chmod(0o700)
        monkeypatch.setenv("GIT_ASKPASS", str(home / "askpass"))
    elif holder == "netrc":
        (home / ".netrc").write_text(f"default login {CANARY} password {CANARY}\n")
    elif holder == "header":
        open_source(ours.url("repo"))
        call("git", "config", "--global", "http.extraHeader", f"Authorization: {ours.authorizations[0]}")
    snapshot = open_source(ours.url("repo", login=holder == "url"))
    assert "cannot fetch" in failure(SourceError, snapshot.listing, "vendor/lib")
    assert other.authorizations == []


def test_another_server_gets_the_credentials_that_are_bound_to_it(repo, serve, pinned):
    ours, other = serve("https"), serve("https", ("someone", "else"))
    add_submodule(repo, other.url("lib", login=False), pinned)
    helper = "!printf 'username=someone\\npassword=else\\n'; :"
    call("git", "config", "--global", f"credential.{other.address}.helper", helper)
    assert open_source(ours.url("repo")).listing("vendor/lib") == {"file": Kind.FILE}


def test_a_named_machine_in_netrc_counts_beside_a_default(repo, serve, pinned, home):
    other = serve("https", ("someone", "else"))
    add_submodule(repo, other.url("lib", login=False), pinned)
    named = f"machine {GitUrl(other.url('lib')).host} login someone password else"
    (home / ".netrc").write_text(f"# the default comes last\n{named}\ndefault login a password b\n")
    snapshot = open_source(repo.url)
    assert snapshot.content(snapshot.resolve("vendor/lib/file")) == b"pinned"
    assert (home / ".netrc").exists()


def test_an_overlay_in_a_submodule_renders_at_each_commit_and_changes_no_file(repo, tmp_path):
    lib = Repository(tmp_path / "lib").write({"kustomization.yaml": "resources: [a.yaml]\n"})
    repo.write({"root/a.yaml": kustomization("app", "./vendor/lib", targetNamespace="moved")})
    for version in ("one", "two"):
        add_submodule(repo, "../lib", lib.write({"a.yaml": config_map("a", version=version)}).commit())
        shown = keyhaul("render", repo.url, "--path", "root").out
        assert f"version: {version}" in shown
        assert "namespace: moved" in shown
    assert lib.git("status", "--porcelain") == ""
