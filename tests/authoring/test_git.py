"""The drivers under the real git."""

import hashlib
import subprocess
from contextlib import chdir

import pytest
from click.testing import CliRunner

from keyhaul.authoring.git.listing import listing
from keyhaul.cli.root import root
from keyhaul.secrets.keys.keyring import Keyring
from tests.support.sops import CANARY
from tests.support.tools import call

NAME = 'a dir/it\'s "$(touch hit)" [1].conf.yaml'
BLOB = '-b "é" *.bin'
CLEAR = "a: 1\n\n\n\n\nb: 1\n"


def set_up(folder, status=0):
    with chdir(folder):
        result = CliRunner().invoke(root, ["git", "setup"])
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def clone(repo, age_key, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    secret = age_key.encrypt(f"# note {CANARY}\ndb:\n  user: old\n  password: {CANARY}\n")
    # Git runs the drivers in the work tree, whose modules must not be imported.
    repo.write({NAME: secret, "clear.yaml": CLEAR, "click.py": "open('hit', 'w')"}).commit()
    set_up(repo.path)
    repo.commit()
    yield repo
    assert not (repo.path / "hit").exists()


def change(repo, key, value):
    call("sops", "set", NAME, f'["db"]["{key}"]', f'"{value}"', cwd=repo.path)


def changes(diff):
    return [line for line in diff.splitlines() if line[:1] in ("+", "-") and line[:3] not in ("+++", "---")]


def diverge(repo, ours, theirs):
    repo.git("switch", "-qc", "other")
    theirs()
    repo.commit()
    repo.git("switch", "-q", "main")
    ours()
    repo.commit()


def failed_merge(repo):
    finished = subprocess.run(["git", "merge", "other"], cwd=repo.path, capture_output=True, text=True)
    assert finished.returncode == 1
    assert repo.git("ls-files", "--unmerged")
    return finished.stdout + finished.stderr


def test_setup_covers_files_and_rules_once_and_yields_to_other_lines(repo, age_key):
    assert "work tree" in set_up(repo.path, status=1)
    rules = "creation_rules:\n- path_regex: \\.sops\\.ya?ml$\n- path_regex: tls\\.key$\n"
    own = "/own.json diff=sopsdiffer\n"
    files = {BLOB: age_key.encrypt("x", "a.bin"), "own.json": age_key.encrypt('{"a": 1}', "a.json")}
    repo.write(
        files | {".sops.yaml": rules, "tls.key": "x", "README.md": "x", ".gitattributes": own}
    ).commit()
    assert "diff=sopsdiffer" in set_up(repo.path)
    state = [(repo.path / name).read_bytes() for name in (".gitattributes", ".git/config")]
    assert "Added" not in set_up(repo.path)
    assert state == [(repo.path / name).read_bytes() for name in (".gitattributes", ".git/config")]
    expected = dict.fromkeys((BLOB, "new/a.sops.yml", "tls.key"), "keyhaul")
    for name, driver in (expected | {"README.md": "unspecified", "own.json": "sopsdiffer"}).items():
        assert repo.git("check-attr", "diff", "--", name).endswith(f": {driver}")


def test_a_diff_names_the_changed_key_and_no_value(clone, monkeypatch):
    call("sops", "rotate", "-i", NAME, cwd=clone.path)
    assert changes(clone.git("diff")) == []
    change(clone, "password", "fresh")
    clone.commit()
    shown = clone.git("log", "-p", "-1")
    assert [line.split(" <secret ")[0] for line in changes(shown)] == ["-db.password:", "+db.password:"]
    for value in (CANARY, "fresh"):
        assert value not in shown
        assert hashlib.sha256(value.encode()).hexdigest()[:8] not in shown
    (clone.path / ".git/keyhaul-mask-key").unlink()
    assert not set(changes(clone.git("show"))) & set(changes(shown))

    monkeypatch.setenv("KEYHAUL_SHOW_SECRETS", "1")
    assert changes(clone.git("show")) == [f'-db.password: "{CANARY}"', '+db.password: "fresh"']
    assert clone.git("for-each-ref", "refs/notes") == ""
    clone.git("config", "diff.keyhaul.cachetextconv", "true")
    assert CANARY not in clone.git("show")


def test_a_diff_works_with_no_key_or_a_damaged_file(clone, monkeypatch):
    change(clone, "user", "new")
    monkeypatch.delenv("SOPS_AGE_KEY_FILE")
    assert [line.split(" <cipher")[0] for line in changes(clone.git("diff"))] == ["-db.user:", "+db.user:"]
    clone.write({NAME: (clone.path / NAME).read_bytes() + b"broken: [\n"})
    assert "+broken: [" in changes(clone.git("diff"))


def test_clear_files_are_compared_and_merged_as_before(clone):
    def write(old, new):
        return lambda: clone.write({"clear.yaml": CLEAR.replace(old, new)})

    diverge(clone, write("a: 1", "a: 2"), write("b: 1", "b: 2"))
    assert clone.git("show") == clone.git("show", "--no-textconv")
    clone.git("merge", "other")
    assert (clone.path / "clear.yaml").read_text() == CLEAR.replace("1", "2")
    clone.git("branch", "-d", "other")
    diverge(clone, write("a: 1", "a: 3"), write("a: 1", "a: 4"))
    failed_merge(clone)
    assert "a: 3\n=======\na: 4\n" in (clone.path / "clear.yaml").read_text()


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_changes_to_different_keys_merge(command, clone):
    def theirs():
        change(clone, "password", "fresh")
        call("sops", "rotate", "-i", NAME, cwd=clone.path)

    diverge(clone, lambda: change(clone, "user", "new"), theirs)
    clone.git(command, "other")
    merged = call("sops", "decrypt", NAME, cwd=clone.path).decode()
    assert merged == f"# note {CANARY}\ndb:\n    user: new\n    password: fresh\n"
    assert clone.git("status", "--porcelain") == ""


def test_a_conflict_is_named_and_leaves_only_ciphertext(clone):
    def theirs():
        change(clone, "password", f"{CANARY}-theirs")
        change(clone, "user", "new")

    diverge(clone, lambda: change(clone, "password", f"{CANARY}-ours"), theirs)
    output = failed_merge(clone)
    assert "db.password   changed on both sides" in output
    assert "keyhaul edit" in output
    assert CANARY not in output
    assert [
        file for file in clone.path.rglob("*") if file.is_file() and CANARY.encode() in file.read_bytes()
    ] == []
    merged = call("sops", "decrypt", NAME, cwd=clone.path).decode()
    assert merged.endswith(f"user: new\n    password: {CANARY}-ours\n")


def test_a_listing_masks_comments_and_items_and_tells_of_a_hand_edit(age_key):
    text = f"n_unencrypted: 1\nl:\n  # {CANARY}\n  - {CANARY}\n---\npem: |\n  {CANARY}\n  x\n"
    data = age_key.encrypt(text).replace(b"n_unencrypted: 1", b"n_unencrypted: 2")
    shown = listing(data, "a.yaml", Keyring([age_key.file]), b"key", False).decode()
    lines = [line.split(" <secret")[0] for line in shown.splitlines()]
    assert lines[:6] == ["---", "n_unencrypted: 2", "l #", "l[0]:", "---", "pem:"]
    assert "MAC does not match" in lines[-1]
    assert CANARY not in shown
    assert listing(b"\0\1", "a.json", Keyring.empty(), b"key", False).startswith(b"binary file of 2 bytes")
