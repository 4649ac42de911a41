"""What holds for a folder and for a commit alike."""

import os

import pytest

from keyhaul import limits
from keyhaul.errors import InputError, LimitError, SourceError
from keyhaul.source.open import open_source
from keyhaul.source.snapshot import Kind, OutsideError
from tests.support.sops import failure


@pytest.fixture(params=["folder", "commit"])
def snapshot_of(request, repo):
    def snapshot(files, links=None):
        repo.write(files)
        for name, target in (links or {}).items():
            (repo.path / name).symlink_to(target)
        repo.commit()
        return open_source(str(repo.path) if request.param == "folder" else repo.url)

    return snapshot


def test_lists_and_reads_exact_bytes_under_any_name(snapshot_of):
    files = {'a/b/é 1\t"\n.yaml': b"x\r\n\0\xff", "empty": b"", "-dash": b"1"}
    snapshot = snapshot_of(files, {"link": "a"})
    assert snapshot.listing("") == {
        "a": Kind.FOLDER,
        "empty": Kind.FILE,
        "-dash": Kind.FILE,
        "link": Kind.SYMLINK,
    }
    assert {name: snapshot.content(name) for name in files} == files


def test_follows_symlinks_that_stay_inside(snapshot_of):
    snapshot = snapshot_of({"a/b/file": "1", "c/keep": ""}, {"c/up": "../a/b", "top": "c/up/file"})
    assert snapshot.resolve("top") == snapshot.resolve("./c//up/../b/file") == "a/b/file"
    assert snapshot.resolve("c/up/new") == "a/b/new"


def test_no_path_leads_outside(snapshot_of, tmp_path):
    (tmp_path / "outside").write_text("private")
    links = {"relative": "../outside", "absolute": tmp_path / "outside", "a/root": "..", "chain": "relative"}
    snapshot = snapshot_of({"a/file": ""}, links)
    for path in ["..", "a/../../outside", str(tmp_path / "outside"), "a/root/..", "../repo/a", *links]:
        if path != "a/root":
            assert "leads outside" in failure(OutsideError, snapshot.resolve, path)
    for unresolved in ["../outside", str(tmp_path / "outside"), "/", "a/root/a", ".git/config"]:
        assert snapshot.kind(unresolved) is None


def test_a_symlink_loop_is_an_error(snapshot_of):
    assert "loop" in failure(InputError, snapshot_of({}, {"a": "b", "b": "a"}).resolve, "a")


def test_a_very_deep_path_is_merely_missing(snapshot_of):
    snapshot = snapshot_of({"a/file": ""})
    assert snapshot.kind(snapshot.resolve("a/" * 2000)) is None


def test_only_the_file_that_is_too_large_is_refused(snapshot_of, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 100)
    snapshot = snapshot_of({"large": "x" * 101, "small": "x" * 100})
    assert "large: the file is larger" in failure(LimitError, snapshot.content, "large")
    assert len(snapshot.content("small")) == 100


def test_too_many_files_are_refused(snapshot_of, monkeypatch):
    monkeypatch.setattr(limits, "FILES", 2)
    assert "more than 2 files" in failure(
        LimitError, lambda: snapshot_of(dict.fromkeys("abc", "")).listing("")
    )


def test_a_folder_is_read_as_it_is_on_disk_and_once(repo):
    repo.write({"file": "committed"}).commit()
    snapshot = open_source(str(repo.write({"file": "edited"}).path))
    assert snapshot.content("file") == b"edited"
    repo.write({"file": "later"})
    assert (snapshot.content("file"), snapshot.origin.revision) == (b"edited", None)


def test_a_pipe_in_a_folder_is_never_opened(repo):
    os.mkfifo(repo.path / "pipe")
    snapshot = open_source(str(repo.path))
    assert snapshot.kind("pipe") is Kind.SPECIAL
    assert "no such file" in failure(InputError, snapshot.content, "pipe")


def test_a_clone_counts_as_the_repository_it_came_from(repo):
    repo.write({"apps/file": ""}).commit()
    repo.git("remote", "add", "origin", "https://robot:token@example.invalid/team/repo.git")
    origin = open_source(str(repo.path / "apps")).origin
    assert (origin.repository, origin.prefix) == ("example.invalid/team/repo", "apps")
    assert open_source(str(repo.path), "main").origin.repository == origin.repository


@pytest.mark.parametrize(
    ("name", "ref", "expected"),
    [("missing", None, "no such folder"), ("a/file", None, "not a folder"), ("a", "main", "--path a")],
)
def test_a_wrong_source_says_what_to_give(repo, name, ref, expected):
    repo.write({"a/file": ""}).commit()
    assert expected in failure(SourceError, open_source, str(repo.path / name), ref)
