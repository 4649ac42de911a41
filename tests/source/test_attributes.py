"""Which filter a path has, against the real git."""

import random

import pytest

from keyhaul.source.attributes import Attributes
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.open import open_source
from tests.support.tools import call

NAMES = ("a.yaml", "b.env", "B.ENV", "my file", "x1", "[x]", "é.yaml", "#c", "!d")
PATHS = [folder + name for folder in ("", "s/", "s/t/", "u/s/") for name in NAMES]
PATTERNS = (
    *("*", "*.yaml", "/*.yaml", "s/*", "s/**", "s", "s/", "**/s/*", "s/**/a.yaml", "**", "t/*.env", "**.env"),
    *('"my file"', "my[[:space:]]file", "x[0-9]", "[!a]*", "[^ab].*", r"\[x]", "?.yaml", "??.yaml", "[x"),
    *(
        r'"\303\251.yaml"',
        "é.*",
        "!a.yaml",
        r"\!d",
        "#c",
        r"\#c",
        "*.[eE][nN][vV]",
        "[[:upper:]].*",
        "/s/t/*",
    ),
)
STATES = (
    *("filter=git-crypt diff=git-crypt", "filter=git-crypt-dev", "!filter !diff", "-filter", "filter="),
    *("filter=lfs", "text", "crypt", "-crypt", "nested", "crypt -filter", "-filter crypt"),
)
MACROS = "[attr]crypt filter=git-crypt\n[attr]nested crypt\n"


def by_git(folder, paths):
    told = call("git", "check-attr", "-z", "--stdin", "filter", stdin="\0".join(paths).encode(), cwd=folder)
    values = told.decode().split("\0")[2::3]
    return [None if each in ("unspecified", "unset", "set", "") else each for each in values]


def ours(snapshot, paths):
    return list(map(Attributes(snapshot).filter_of, paths))


@pytest.mark.parametrize("seed", range(40))
def test_random_rules(repo, seed):
    choose = random.Random(seed).choice

    def rules():
        return "".join(f"{choose(PATTERNS)} {choose(STATES)}{choose(('', chr(13)))}\n" for _ in range(5))

    files = {".gitattributes": MACROS + rules(), "s/.gitattributes": rules(), "s/t/.gitattributes": rules()}
    repo.write(files | dict.fromkeys(PATHS, "")).commit()
    assert ours(open_source(str(repo.path), "HEAD"), PATHS) == by_git(repo.path, PATHS)
    repo.write({".git/info/attributes": rules()})
    assert ours(FolderSnapshot(repo.path), PATHS) == by_git(repo.path, PATHS)
    below = [path.removeprefix("s/") for path in PATHS if path.startswith("s/")]
    assert ours(FolderSnapshot(repo.path / "s"), below) == by_git(repo.path / "s", below)


def test_the_users_own_file_and_a_clone_that_ignores_case(repo, home):
    repo.write({".gitattributes": "*.env filter=git-crypt\n"}).commit()
    repo.write({".git/git-crypt/keys/default": ""}).git("config", "core.ignorecase", "true")
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/attributes").write_text("x1 filter=git-crypt\n")
    assert ours(FolderSnapshot(repo.path), NAMES) == by_git(repo.path, NAMES)
    assert ours(FolderSnapshot(repo.path), ["B.ENV", "x1"]) == ["git-crypt"] * 2


def test_a_linked_work_tree_and_a_sparse_one(repo, tmp_path):
    repo.write({".gitattributes": "a filter=git-crypt\n", "a": "", "b": ""}).commit()
    repo.write({".git/info/attributes": "b filter=git-crypt\n"}).git("worktree", "add", tmp_path / "linked")
    repo.git("sparse-checkout", "set", "--no-cone", "/a", "/b")
    assert not (repo.path / ".gitattributes").exists()
    for folder in (repo.path, tmp_path / "linked"):
        assert ours(FolderSnapshot(folder), ["a", "b"]) == ["git-crypt"] * 2
