import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from keyhaul.errors import SourceError, UnavailableError
from keyhaul.programs.cache import cache_folder
from keyhaul.source.open import open_source
from keyhaul.source.url import GitUrl
from tests.support.git_servers import stalled_server
from tests.support.sops import CANARY, failure
from tests.support.tools import call


def read(url, ref=None):
    return open_source(url, ref).content("file").decode()


@pytest.mark.parametrize("scheme", ["file", "ssh", "https"])
def test_fetches_a_branch_a_tag_or_a_commit(repo, serve, scheme):
    first = repo.write({"file": "first"}).commit()
    repo.write({"file": "tagged"}).commit()
    repo.git("tag", "--annotate", "--message=Release", "v1")
    repo.write({"file": "main"}).commit()
    repo.git("switch", "--quiet", "--create", "team/default")
    tip = repo.write({"file": "default"}).commit()
    url = serve(scheme).url("repo")
    expected = {first: "first", first[:8]: "first", "v1": "tagged", "main": "main", None: "default"}
    assert {ref: read(url, ref) for ref in expected} == expected
    assert open_source(url, "team/default").origin.revision == tip
    assert "--ref" in failure(SourceError, open_source, url, "absent")
    assert "check the URL" in failure(SourceError, open_source, f"{url}-absent")


def test_follows_a_force_push_and_notices_a_deleted_branch(repo):
    first = repo.write({"file": "first"}).commit()
    repo.write({"file": "mistake"}).commit()
    repo.git("branch", "topic")
    assert read(repo.url, "main") == read(repo.url, "topic") == "mistake"
    repo.git("reset", "--quiet", "--hard", first)
    repo.write({"file": "rewritten"}).commit()
    repo.git("branch", "--delete", "--force", "topic")
    repo.git("branch", "topic/next")
    assert read(repo.url, "main") == read(repo.url, "topic/next") == "rewritten"
    assert "cannot fetch topic" in failure(SourceError, open_source, repo.url, "topic")


def test_a_second_fetch_transfers_only_what_is_new(repo, serve):
    repo.write({"large": random.Random(0).randbytes(300_000), "file": "1"}).commit()
    server = serve("https")
    assert read(server.url("repo")) == "1"
    cold, commit = server.bytes_sent, repo.write({"file": "2"}).commit()
    assert read(server.url("repo"), commit) == "2"
    warm = server.bytes_sent
    assert warm - cold < 5000 < cold
    assert read(server.url("repo"), commit) == "2"
    assert server.bytes_sent == warm


@pytest.mark.parametrize("options", [["--depth=1"], ["--bare"]])
def test_reads_a_commit_of_a_shallow_or_bare_clone(repo, tmp_path, options):
    repo.write({"file": "1"}).commit()
    repo.write({"file": "2"}).commit()
    call("git", "clone", *options, repo.url, tmp_path / "clone")
    assert read(str(tmp_path / "clone"), "HEAD") == "2"


def test_a_local_url_may_be_rewritten_to_a_server(repo, tmp_path, monkeypatch):
    repo.write({"file": "1"}).commit()
    (ssh := tmp_path / "ssh.sh").write_text('for last; do :; done; exec git shell -c "$last"')
    monkeypatch.setenv("GIT_SSH_COMMAND", f"sh {ssh}")
    call("git", "config", "--global", f"url.ssh://git@127.0.0.1{repo.path}.insteadOf", "file:///moved")
    assert read("file:///moved") == "1"


def test_the_variables_of_a_git_hook_are_ignored(repo, tmp_path, monkeypatch):
    repo.write({"file": "1"}).commit()
    for name in ("GIT_DIR", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "hook"))
    assert read(repo.url) == "1"


def test_fetches_at_the_same_moment_share_the_cache(repo):
    repo.write({"file": "1"}).commit()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, [repo.url] * 4)) == ["1"] * 4


@pytest.mark.parametrize("ref", ["--upload-pack=x", "a:b", "main~1", "*", "a..b", "0" * 40, "abcdef12"])
def test_a_ref_that_names_nothing_is_a_permanent_error(repo, ref):
    repo.commit()
    assert ref in failure(SourceError, open_source, repo.url, ref)


def test_a_password_in_the_url_reaches_only_the_server(repo, serve, tmp_path, home, monkeypatch):
    repo.write({"file": "1"}).commit()
    server = serve("https")
    # The trace lists the arguments of git and of everything that it starts.
    monkeypatch.setenv("GIT_TRACE", str(home / "trace"))
    call("git", "config", "--global", "credential.helper", "store")
    snapshot = open_source(server.url("repo"))
    assert snapshot.content("file") == b"1"
    assert CANARY not in repr(snapshot.origin)
    assert "cannot fetch" in failure(SourceError, open_source, server.url("repo"), "absent")
    assert "credential" in failure(SourceError, open_source, server.url("repo").replace("robot", "other"))
    assert "remote-https" in (home / "trace").read_text()
    assert [file for file in home.rglob("*") if file.is_file() and CANARY.encode() in file.read_bytes()] == []


@pytest.mark.parametrize("password", [f"{CANARY}/x", f"1/{CANARY}", f"[{CANARY}", f"a@b/{CANARY}", "1#x"])
def test_a_password_that_was_not_percent_encoded_is_not_echoed(password):
    assert "percent-encode" in failure(SourceError, GitUrl, f"https://robot:{password}@127.0.0.1/repo")


def test_the_users_credential_helper_is_used_and_nothing_prompts(repo, serve, home):
    repo.write({"file": "1"}).commit()
    server = serve("https")
    url = server.url("repo", login=False)
    assert "credential helper" in failure(SourceError, open_source, url)
    call("git", "config", "--global", "credential.helper", "store")
    (home / ".git-credentials").write_text(server.url("") + "\n")
    assert read(url) == "1"


def test_an_unknown_certificate_is_refused(repo, serve, monkeypatch):
    url = serve("https").url("repo")
    monkeypatch.delenv("GIT_SSL_CAINFO")
    assert "GIT_SSL_CAINFO" in failure(SourceError, open_source, url)


@pytest.mark.parametrize(("file", "hint"), [("/known_hosts", "host key"), ("/client", "SSH key")])
def test_ssh_fails_with_a_hint_where_it_would_prompt(serve, monkeypatch, file, hint):
    url = serve("ssh").url("repo")
    monkeypatch.setenv("GIT_SSH_COMMAND", os.environ["GIT_SSH_COMMAND"].replace(file, "/absent"))
    assert hint in failure(SourceError, open_source, url).splitlines()[-1]


@pytest.mark.parametrize("scheme", ["https", "ssh", "git"])
def test_a_stalled_server_meets_the_deadline(scheme, monkeypatch):
    monkeypatch.setenv("GIT_SSH_COMMAND", "ssh -F none")
    with stalled_server() as port:
        told = failure(UnavailableError, open_source, f"{scheme}://127.0.0.1:{port}/repo", git_seconds=1)
    assert "within 1 s" in told


@pytest.mark.parametrize("moved_on", [False, True])
@pytest.mark.parametrize(
    ("pattern", "content"),
    [
        ("HEAD", b""),
        ("config", b"["),
        ("objects/pack/*.pack", b"PACK"),
        ("objects/pack/*", None),
        ("refs/*/*", b""),
    ],
)
def test_a_damaged_cache_is_fetched_again(repo, pattern, content, moved_on):
    repo.write({"file": "1"}).commit()
    assert read(repo.url) == "1"
    files = list(cache_folder().glob(f"git/*/repository/{pattern}"))
    assert files
    for file in files:
        file.unlink()
        if content is not None:
            file.write_bytes(content)
    if moved_on:
        repo.write({"other": ""}).commit()
    assert read(repo.url) == "1"


def test_damage_found_only_on_reading_is_gone_by_the_next_run(repo):
    content = random.Random(0).randbytes(20_000)
    repo.write({"file": content}).commit()
    open_source(repo.url)
    [pack] = cache_folder().glob("git/*/repository/objects/pack/*.pack")
    damaged = bytearray(pack.read_bytes())
    damaged[10_000] ^= 1
    pack.unlink()
    pack.write_bytes(damaged)
    assert "discarded" in failure(UnavailableError, open_source(repo.url).content, "file")
    assert open_source(repo.url).content("file") == content


def test_locks_left_by_a_killed_git_are_cleared(repo):
    repo.commit()
    open_source(repo.url)
    for ref in list(cache_folder().glob("git/*/repository/refs/*/*")):
        ref.with_suffix(".lock").touch()
    repo.write({"file": "2"}).commit()
    assert read(repo.url) == "2"


def test_a_failed_fetch_keeps_a_sound_cache(repo):
    commit = repo.write({"file": "1"}).commit()
    assert read(repo.url, commit) == "1"
    shutil.rmtree(repo.path)
    assert "check the URL" in failure(SourceError, open_source, repo.url)
    assert read(repo.url, commit) == "1"


def test_the_spellings_of_one_repository_are_one_identity():
    spellings = ["git@Host.test:a/b.git", "ssh://git@host.test:2222/a/b", "https://u:p@host.test/a/b.git/"]
    assert {GitUrl(text).identity for text in spellings} == {"host.test/a/b"}


@pytest.mark.parametrize(
    "url",
    [
        *("ftp://127.0.0.1/repo", "ssh://-oOption=x/repo", "-oOption=x:repo", "a\0b"),
        # In these, git finds another host or another protocol than a URL parser does.
        *("http::127.0.0.1/repo", "a.test:x@b.test:repo", "ssh://a.test%2f@b.test/repo"),
    ],
)
def test_a_url_that_git_should_not_see_is_refused(url):
    assert "URL" in failure(SourceError, GitUrl, url)
