"""Files that git-crypt or git-secret has left in clear are as secret as those that a key opens."""

import shutil

import pytest

from keyhaul.build.charts.folder import read_members
from keyhaul.build.place import Place
from keyhaul.masking.feed import Feed
from keyhaul.secrets.file import Decryption
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.combined import CombinedSnapshot
from keyhaul.source.folder import FolderSnapshot
from tests.support.command import keyhaul
from tests.support.git_crypt import FIXTURES, KEY_FILES, crypted, unlock
from tests.support.helm import release
from tests.support.manifests import config_map
from tests.support.sops import CANARY

RULES = {".gitattributes": "*.enc.yaml filter=git-crypt\n"}
DB = config_map("db", dsn=CANARY)


def files_in(snapshot):
    return Files(snapshot, Opener(Keyring.empty()))


def test_marked_files_come_out_as_secret(repo):
    names = ("a.enc.yaml", "open/a.enc.yaml", "dev/b", "c.yaml")
    repo.write(
        RULES | {"open/.gitattributes": "* !filter\n", "dev/.gitattributes": "b filter=git-crypt-dev\n"}
    )
    files = files_in(FolderSnapshot(repo.write(dict.fromkeys(names, DB)).path))
    marked = (Decryption("git-crypt", ()),)
    assert [files.peek(name).decryptions for name in names] == [marked, (), marked, ()]
    assert [files.read(name).decryptions for name in names] == [marked, (), marked, ()]
    assert [files.read(name).wholly_secret for name in names] == [True, False, True, False]
    included = CombinedSnapshot(FolderSnapshot(repo.path / "open"), "in", files.snapshot, "dev")
    assert files_in(included).read("in/b").decryptions == marked


def test_a_file_that_git_secret_lists_but_has_not_hidden(repo):
    repo.write({".gitsecret/paths/mapping.cfg": "db.yaml\n", "db.yaml": DB})
    files = files_in(FolderSnapshot(repo.path))
    assert files.read("db.yaml").decryptions == (Decryption("git-secret", ()),)
    assert CANARY.encode() not in files.sealed("db.yaml")
    assert CANARY not in keyhaul("render", repo.path).out


def test_sealed_is_what_the_real_git_crypt_stored(repo):
    repo.write({".gitattributes": "app/* filter=git-crypt\napp/config.dev filter=git-crypt-dev\n"}).commit()
    shutil.copytree(FIXTURES / "clear", unlock(repo, {}).path, dirs_exist_ok=True)
    files = files_in(FolderSnapshot(repo.path))
    for stored in (FIXTURES / "git-crypt/app").iterdir():
        assert files.sealed(f"app/{stored.name}") == stored.read_bytes()


@pytest.mark.parametrize("flags", [(), ("--no-keys",)])
@pytest.mark.parametrize("source", [".", "apps"])
def test_diff_sees_only_real_changes_and_shows_no_value(repo, flags, source):
    repo.write(RULES | {"apps/db.enc.yaml": crypted(DB)}).commit()
    unlock(repo, {"apps/db.enc.yaml": DB})
    arguments = ("diff", repo.path / source, "--base", "HEAD", *flags)
    assert keyhaul(*arguments).out.startswith("No change")
    repo.write(
        {"apps/db.enc.yaml": DB.replace(CANARY, CANARY * 2), "apps/new.enc.yaml": config_map("new", a=CANARY)}
    )
    out = keyhaul(*arguments, status=1).out
    assert ("db.enc.yaml: ciphertext changed" if flags else "data.dsn: (secret, changed)") in out
    assert "data.a: (secret, added)" in out
    assert CANARY not in out


def test_a_file_that_moves_out_of_its_pattern_is_told(repo):
    repo.write(RULES | {"db.enc.yaml": crypted(DB)}).commit()
    unlock(repo, {}).write({"db.yaml": DB}).remove("db.enc.yaml")
    out = keyhaul("diff", repo.path, "--base=HEAD", status=1).out
    assert (out.startswith("- db.yaml: no longer encrypted"), CANARY in out) == (True, False)


def test_a_file_that_was_committed_in_clear_is_told_and_masked(repo):
    repo.write(RULES | {"db.enc.yaml": crypted(DB)}).commit()
    repo.write({"db.enc.yaml": DB}).commit()
    out = keyhaul("diff", unlock(repo, {}).path, "--ref=HEAD", "--base=HEAD~", status=1).out
    assert out.startswith("- db.enc.yaml: no longer encrypted")
    assert CANARY not in out


def test_a_chart_and_a_stamp_get_the_same_as_in_a_locked_clone(repo):
    secret = {"chart/other.enc.yaml": f"a: {CANARY}\n", "apps/r.enc.yaml": release(values={"a": CANARY})}
    chart = {"chart/Chart.yaml": "apiVersion: v2\nname: a\nversion: 1.0.0\n"}
    repo.write(RULES | chart | {name: crypted(text) for name, text in secret.items()}).commit()
    arguments = (
        "render",
        repo.path,
        "--path=apps",
        "--helm-releases=delegate",
        "--keys",
        KEY_FILES["default"],
    )
    locked = keyhaul(*arguments).out
    unlock(repo, secret)
    assert keyhaul(*arguments).out == locked
    members = read_members(Place(files_in(FolderSnapshot(repo.path)), "chart"), Feed())
    assert members["other.enc.yaml"] == crypted(f"a: {CANARY}\n")


def test_what_a_command_makes_of_one_is_masked(repo):
    config = "version: 1\ncommandUpdated:\n  generators:\n  - command: cat db.enc.yaml\n"
    repo.write(RULES | {".flux.yaml": config}).commit()
    out = keyhaul("render", unlock(repo, {"db.enc.yaml": DB}).path, "--manifest-generation").out
    assert "name: db" in out
    assert CANARY not in out
