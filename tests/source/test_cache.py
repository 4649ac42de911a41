"""What no sync has used for two weeks leaves the cache."""

import hashlib
import os
import time

import pytest

from keyhaul.programs.cache import cache_folder, exclusive
from keyhaul.source.chart_cache import ChartCache
from keyhaul.source.open import open_source
from tests.support.repository import Repository


def pass_days(days):
    for path in [*cache_folder().glob("*"), *cache_folder().glob("*/*")]:
        then = path.stat().st_mtime - days * 24 * 3600
        os.utime(path, (time.time(), then))


def chart(content):
    return ChartCache("https://charts.invalid").archive(hashlib.sha256(content).hexdigest(), lambda: content)


def mirrors():
    return list(cache_folder().glob("git/*/repository"))


@pytest.fixture
def url(tmp_path):
    def make(name):
        (repo := Repository(tmp_path / name).write({"name": name})).commit()
        return repo.url

    return make


def test_only_what_is_unused_expires_and_it_can_come_back(url):
    kept, dropped = url("kept"), url("dropped")
    open_source(dropped)
    chart(b"dropped")
    for expected in (2, 2, 1):
        open_source(kept)
        chart(b"kept")
        assert (len(mirrors()), len(list(cache_folder().glob("charts/*")))) == (expected, expected)
        pass_days(10)
    assert [each.read_bytes() for each in cache_folder().glob("charts/*")] == [b"kept"]
    assert open_source(dropped).content("name") == b"dropped"


def test_a_mirror_that_another_sync_holds_stays(url):
    open_source(url("held"))
    (mirror,) = mirrors()
    pass_days(20)
    with exclusive(mirror.parent, 1):
        chart(b"any")
    assert mirrors() == [mirror]
    pass_days(2)
    chart(b"any")
    assert mirrors() == []


def test_the_users_own_files_in_the_cache_folder_stay():
    own = [cache_folder() / "charts/app-1.0.0.tgz", cache_folder() / "git/work/repository/notes"]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    pass_days(20)
    chart(b"any")
    assert [file.exists() for file in own] == [True, True]


def test_packs_are_joined_only_now_and_then(tmp_path, monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "gc.autoPackLimit", "VALUE_0": "1"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    repo = Repository(tmp_path / "repo")

    def packs_after_a_commit(text):
        repo.write({"file": text}).commit()
        assert open_source(repo.url).content("file") == text.encode()
        return len(list(mirrors()[0].glob("objects/pack/*.pack")))

    assert [packs_after_a_commit(text) for text in "abc"] == [1, 2, 3]
    os.utime(mirrors()[0] / "keyhaul-tidied", (0, 0))
    assert packs_after_a_commit("d") == 1
