import json
import os
import pty
import random
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from keyhaul.authoring.rekey.rekey import Rekey
from keyhaul.authoring.wrapping import Wrapper
from keyhaul.cli.root import root
from keyhaul.errors import NoKeyError
from keyhaul.secrets.git_crypt import MAGIC
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.container import SopsFile, format_sops, parse_sops
from tests.support.aws import STATIC
from tests.support.command import KEYHAUL
from tests.support.key_services import aws, moto, only_loopback, setenv  # noqa: F401
from tests.support.keys import AgeKey
from tests.support.repository import Repository
from tests.support.sops import CANARY, PLAIN, RefusedError, Sops, decrypt

CLEAR = {
    "a.yaml": f"# why\nuser_unencrypted: me\npassword: {CANARY}\n---\nlist:\n    - 1\n    - true\n".encode(),
    "sub/b.json": f'{{\n\t"password": "{CANARY}"\n}}\n'.encode(),
    "sub/c.env": f"PASSWORD={CANARY}\n".encode(),
    "sub/deep/d.ini": f"[db]\npassword = {CANARY}\n".encode(),
    "e.bin": b"\x00\xff" + CANARY.encode(),
}


@pytest.fixture(scope="module")
def keys(isolated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return {name: AgeKey.generate(folder / f"{name}.key") for name in "ABCD"}


@pytest.fixture(scope="module")
def sops(tmp_path_factory):
    return Sops(tmp_path_factory.mktemp("sops"))


@pytest.fixture(scope="module")
def originals(keys, sops):
    """The five formats, encrypted to A and B."""
    return {name: sops.encrypt(data, Path(name).name, **rule(keys, "AB")) for name, data in CLEAR.items()}


def rule(keys, groups, threshold=0, **more):
    """`groups` is like "AB C"."""
    listed = [{"age": [keys[name].recipient for name in group]} for group in groups.split()]
    return {"key_groups": listed, "shamir_threshold": threshold, **more}


class Team:
    def __init__(self, repo, keys):
        self.repo, self.keys, self.path = repo, keys, repo.path

    def wants(self, groups, threshold=0, at=".sops.yaml", **more):
        self.repo.write({at: json.dumps({"creation_rules": [rule(self.keys, groups, threshold, **more)]})})

    def key_files(self, names):
        return [self.keys[name].file for name in names]

    def key_flags(self, names):
        return [f"--keys={file}" for file in self.key_files(names)]

    def run(self, holding, *arguments, status=0):
        result = CliRunner().invoke(root, ["rekey", *self.key_flags(holding), *map(str, arguments)])
        assert result.exit_code == status, result.output
        assert CANARY not in result.output
        assert "unexpected" not in result.output
        return result

    def rekey(self, holding, *arguments, status=0):
        return json.loads(self.run(holding, "-o", "json", *arguments, status=status).stdout)

    def state(self):
        files = (path for path in self.path.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {str(path.relative_to(self.path)): path.read_bytes() for path in files}

    def opens(self, holding, name):
        try:
            return decrypt((self.path / name).read_bytes(), *self.key_files(holding), name=name).data
        except NoKeyError:
            return None


@pytest.fixture
def team(repo, keys, originals, monkeypatch):
    monkeypatch.chdir(repo.write(originals).path)
    return Team(repo, keys)


def values(data, name):
    """The envelopes, without the MAC."""
    return set(re.findall(rb"ENC\[.*?\]", data)) - {parse_sops(data, name).metadata.mac.encode()}


def entries(data, name):
    return {key.text("enc") for group in parse_sops(data, name).metadata.groups for key in group}


def files_of(items):
    return [each["file"] for each in items]


def assert_shut_out(sops, name, old, new, removed):
    """Also when they put their old wrapped key back into the new file."""
    file, name = parse_sops(new, name), Path(name).name
    with pytest.raises(RefusedError, match="Failed to get the data key"):
        sops.decrypt(new, name, removed.file)
    block = file.block | {"age": parse_sops(old, name).block["age"]}
    with pytest.raises(RefusedError, match="message authentication failed"):
        sops.decrypt(format_sops(SopsFile(file.format, file.documents, block)), name, removed.file)


def test_a_removed_recipient_is_shut_out_of_every_format(team, keys, sops, originals):
    team.wants("AC", encrypted_regex="^other$")
    (team.path / "a.yaml").chmod(0o640)
    (team.path / "e.bin").chmod(0o555)
    report = team.rekey("A")
    assert "Old commits" in report["reminder"]
    assert report["changes"][0] == {
        "file": "a.yaml",
        "added": [f"age {keys['C'].recipient}"],
        "removed": [f"age {keys['B'].recipient}"],
        "regrouped": False,
        "newDataKey": True,
        "locksOut": False,
        "written": True,
    }
    state = team.state()
    assert set(state) == {*CLEAR, ".sops.yaml"}
    for name, old in originals.items():
        short = Path(name).name
        assert sops.decrypt(state[name], short, keys["C"].file) == sops.decrypt(old, short, keys["A"].file)
        assert CANARY.encode() not in state[name]
        assert_shut_out(sops, name, old, state[name], keys["B"])
    assert b"user_unencrypted: me" in state["a.yaml"]
    assert [(team.path / name).stat().st_mode & 0o777 for name in ("a.yaml", "e.bin")] == [0o640, 0o555]


def test_adding_a_recipient_keeps_values_and_entries(team, keys, sops, originals):
    team.wants("ABC")
    assert team.rekey("A")["reminder"] is None
    for name, old in originals.items():
        new = team.state()[name]
        assert values(new, name) == values(old, name)
        assert entries(new, name) > entries(old, name)
        assert CANARY.encode() in sops.decrypt(new, Path(name).name, keys["C"].file)


def test_a_file_in_line_needs_no_key_and_is_not_written(team):
    team.wants("BA")
    before = (team.path / "a.yaml").stat()
    assert team.rekey("")["unchanged"] == sorted(CLEAR)
    after = (team.path / "a.yaml").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_rotate_renews_every_value_and_needs_a_key(team, originals):
    team.wants("AB")
    assert files_of(team.rekey("C", "--rotate", status=1)["errors"]) == sorted(CLEAR)
    team.rekey("A", "--rotate")
    for name, old in originals.items():
        assert values(team.state()[name], name).isdisjoint(values(old, name))
        assert CANARY.encode() in team.opens("B", name)


@pytest.mark.parametrize(
    ("old", "new", "holding", "new_key", "kept", "opening", "closed"),
    [
        (("A B", 2), ("B AC", 2), "AB", False, True, "BC", "AC"),
        (("A B C", 2), ("A B CD", 2), "AB", False, False, "AD", "CD"),
        (("A B C", 3), ("A B C", 2), "ABC", False, False, "AC", "A"),
        (("A B", 2), ("A B C", 2), "AB", False, False, "AC", "C"),
        (("A B", 2), ("AB", 0), "AB", False, False, "B", "C"),
        (("AB A", 2), ("AB AC", 2), "A", False, True, "BC", "B"),
        (("A B C", 2), ("A B C", 3), "ABC", True, False, "ABC", "AB"),
        (("AB", 0), ("A B", 2), "AB", True, False, "AB", "A"),
        (("AB C", 2), ("A BC", 2), "AC", True, False, "AB", "BC"),
        (("A B C", 2), ("AB C", 2), "AC", True, False, "BC", "AB"),
        (("AB C", 2), ("A C", 2), "AC", True, False, "AC", "BC"),
    ],
)
@pytest.mark.parametrize("name", ["a.yaml", "sub/c.env"])
def test_groups_and_thresholds(team, keys, sops, name, old, new, holding, new_key, kept, opening, closed):
    before = sops.encrypt(CLEAR[name], Path(name).name, **rule(keys, *old))
    team.repo.write({name: before})
    team.wants(*new)
    report = team.rekey(holding, name)
    after = team.state()[name]
    assert (report["changes"][0]["newDataKey"], bool(report["reminder"])) == (new_key, new_key)
    assert values(after, name).isdisjoint(values(before, name)) == new_key
    assert (entries(before, name) < entries(after, name)) == kept
    (joined := team.path.parent / "keys").write_bytes(b"".join(map(Path.read_bytes, team.key_files(opening))))
    assert sops.decrypt(after, Path(name).name, joined) == CLEAR[name]
    assert team.opens(closed, name) is None
    assert team.rekey("", name)["unchanged"] == [name]


def test_the_nearest_rules_count_unless_others_are_named(team):
    team.wants("AB")
    team.wants("AC", at="sub/deep/.sops.yaml")
    report = team.rekey("A", "sub")
    assert files_of(report["changes"]) == ["sub/deep/d.ini"]
    assert report["unchanged"] == ["sub/b.json", "sub/c.env"]
    team.wants("AD", at="other.yaml", path_regex="^sub/")
    assert len(team.rekey("A", "sub", "--config", "other.yaml")["changes"]) == 3
    assert team.opens("D", "sub/deep/d.ini")


@pytest.mark.parametrize("in_git", [False, True])
def test_what_is_passed_over_is_listed(team, originals, tmp_path, in_git):
    (outside := tmp_path / "outside").mkdir()
    (outside / "x.yaml").write_bytes(originals["a.yaml"])
    (team.path / "out").symlink_to(outside)
    (team.path / "out.yaml").symlink_to(outside / "x.yaml")
    (team.path / "in.yaml").symlink_to("a.yaml")
    (team.path / "loop.yaml").symlink_to("loop.yaml")
    os.mkfifo(team.path / "pipe.yaml")
    pgp = "-----BEGIN PGP MESSAGE-----\n\nhQ==\n-----END PGP MESSAGE-----\n"
    cut = originals["a.yaml"].partition(b"sops:")[0]
    team.repo.write({"crypt": MAGIC + b"x", "x.secret": pgp, "cut.yaml": cut, "clear.yaml": "a: b\n"})
    team.wants("A", path_regex=r"\.(yaml|env|ini|json)$")
    if in_git:
        team.repo.commit()
    report = team.rekey("A", status=1)
    assert files_of(report["errors"]) == ["e.bin"]
    reasons = {each["file"]: each["reason"] for each in report["skipped"]}
    expected = {
        "crypt": "git-crypt",
        "x.secret": "git-secret",
        "e.bin": "no rule",
        "cut.yaml": "no sops meta",
    }
    expected |= {"out": "symlink", "out.yaml": "symlink"}
    assert reasons.keys() == expected.keys()
    assert all(word in reasons[name] for name, word in expected.items())
    assert len(report["changes"]) == 4
    assert (outside / "x.yaml").read_bytes() == originals["a.yaml"]
    assert (team.path / "in.yaml").is_symlink()
    assert "e.bin" in team.run("A", status=1).stdout


@pytest.mark.parametrize(
    ("target", "cause"),
    [("nowhere", "no such file"), ("clear", "not encrypted"), ("a.yaml", "no .sops.yaml")],
)
def test_a_named_file_that_cannot_be_rekeyed_is_an_error(team, target, cause):
    team.repo.write({"clear": "text"})
    assert cause in team.run("A", target, status=1).stderr


def test_files_that_do_not_open_stop_all_and_each_is_named(team, keys, originals):
    tampered = originals["a.yaml"].replace(b": me", b": you")
    broken = originals["a.yaml"].replace(b"lastmodified", b"was")
    team.repo.write({"a.yaml": tampered, "f.yaml": keys["D"].encrypt(PLAIN), "g.yaml": broken})
    team.wants("ABC")
    before = team.state()
    errors = team.rekey("A", status=1)["errors"]
    codes = {each["file"]: each["code"] for each in errors}
    assert codes == {"a.yaml": "integrity", "f.yaml": "no-key", "g.yaml": "integrity"}
    assert team.state() == before
    team.rekey("A", "a.yaml", "--sops-ignore-mac")
    assert b": you" in team.opens("C", "a.yaml")


def test_unlocked_git_crypt_files_and_inner_repositories_are_listed(team, originals):
    team.wants("A")
    team.repo.write({"token": "clear on disk", "gone.yaml": originals["a.yaml"]}).commit()
    team.repo.remove("gone.yaml")
    team.repo.write({".gitattributes": "token filter=git-crypt\n", ".git/git-crypt/keys/default": ""})
    Repository(team.path / "inner").write({"a.yaml": originals["a.yaml"]}).commit()
    report = team.rekey("A", status=1)
    inner, _, token = report["skipped"]
    assert files_of(report["errors"]) == ["inner/a.yaml"]
    assert (inner["file"], "another Git repository" in inner["reason"]) == ("inner", True)
    assert (token["file"], "git-crypt" in token["reason"]) == ("token", True)


def test_a_broken_rule_is_one_error(team):
    team.wants("A", path_regex="(")
    assert [each["file"] for each in team.rekey("A", status=1)["errors"]] == [str(team.path / ".sops.yaml")]


def test_a_key_that_cannot_wrap_stops_all(team):
    team.wants("A")
    team.repo.write({"sub/deep/.sops.yaml": f"creation_rules:\n- pgp: {'AB' * 20}\n"})
    before = team.state()
    (error,) = team.rekey("A", "--yes", status=1)["errors"]
    assert (error["file"], "AB" * 20 in error["message"]) == ("sub/deep/d.ini", True)
    assert team.state() == before


def test_dry_run_tells_and_writes_nothing(team):
    team.wants("C")
    before = team.state()
    told = team.run("A", "--dry-run").stdout
    assert told.count("new data key, locks you out") == 5
    assert "Dry run: 5 to re-key" in told
    assert team.state() == before


def test_locking_out_needs_yes_without_a_terminal(team):
    team.wants("C")
    before = team.state()
    (error,) = team.rekey("A", status=1)["errors"]
    assert (error["code"], error["details"]) == ("lock-out", sorted(CLEAR))
    assert team.state() == before
    team.rekey("A", "--yes")
    assert team.opens("C", "e.bin") == CLEAR["e.bin"]


@pytest.mark.parametrize(("answer", "status"), [(b"\n", 1), (b"y\n", 0)])
def test_a_terminal_is_asked(team, answer, status):
    team.wants("C")
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [*KEYHAUL, "rekey", *team.key_flags("A")]
    finished = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=120)
    os.close(theirs)
    shown = b""
    while b"Lock yourself out?" not in shown:
        shown += os.read(ours, 65536)
    os.close(ours)
    assert finished.returncode == status
    assert bool(team.opens("A", "a.yaml")) == bool(status)


def test_a_file_that_changed_meanwhile_stops_all(team):
    team.wants("A")
    with Keyring(team.key_files("A")) as keyring:
        plan = Rekey(Path(), Opener(keyring))
    team.repo.write({"sub/c.env": "edited"})
    before = team.state()
    report = plan.write()
    assert [(each.file, "changed on disk" in each.message) for each in report.errors] == [("sub/c.env", True)]
    assert team.state() == before


def test_a_full_disk_changes_nothing(team, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    team.wants("A")
    before = team.state()
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in team.run("A", status=1).stderr
    assert team.state() == before


def test_key_service_calls_run_side_by_side_and_keep_their_context(team, sops, aws, setenv, monkeypatch):  # noqa: F811
    setenv(STATIC)
    arn = aws.new_key()
    group = {"kms": [{"arn": arn, "context": {"team": "a"}}], "age": [team.keys["B"].recipient]}
    encrypted = sops.encrypt(key_groups=[group])
    team.repo.write({f"kms/{number}.yaml": encrypted for number in range(4)})
    team.repo.write({".sops.yaml": f"creation_rules:\n- kms: {arn}\n"})
    together, wrap = threading.Barrier(4, timeout=60), Wrapper.wrap
    monkeypatch.setattr(Wrapper, "wrap", lambda *arguments: (together.wait(), wrap(*arguments))[1])
    assert len(team.rekey("", "kms")["changes"]) == 4
    new = team.state()["kms/0.yaml"]
    assert parse_sops(new, "0.yaml").block["kms"][0]["context"] == {"team": "a"}
    assert sops.decrypt(new, "0.yaml", team.keys["D"].file) == PLAIN


# Kills itself just before the numbered step of the writing.
KILLED = """
import os, signal, sys
from keyhaul.cli.root import main
left = int(sys.argv.pop(1))
def count(event, arguments):
    global left
    if event == "os.chmod" or event in ("open", "os.rename") and "keyhaul-rekey" in str(arguments[0]):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
main()
"""


@pytest.mark.parametrize(("flags", "first_rename"), [((), 16), (("--rotate",), 19)])
def test_a_killed_run_leaves_whole_files_and_is_finished(team, keys, sops, originals, flags, first_rename):
    """A removes their own key. Each file takes three steps to draft, and one to rename."""
    team.wants("BC")
    team.repo.write({".gitignore": "sub/.*\n"})
    start, seeded = team.state(), random.Random(first_rename)
    early, late = range(2, first_rename), range(first_rename + 1, first_rename + 5)
    for step in [seeded.choice(early), *seeded.sample(late, 2)]:
        team.repo.write(originals)
        command = [sys.executable, "-c", KILLED, str(step), "rekey", "--yes", *flags, *team.key_flags("A")]
        assert subprocess.run(command, capture_output=True, timeout=120).returncode == -signal.SIGKILL
        killed = team.state()
        done = [name for name in CLEAR if killed[name] != originals[name]]
        assert len(done) == max(0, step - first_rename)
        assert killed.keys() > start.keys()
        assert all(CANARY.encode() in team.opens("C" if name in done else "A", name) for name in CLEAR)
        assert not any(CANARY.encode() in data for data in killed.values())

        report = team.rekey("A", "--yes", *flags)
        assert (report["unchanged"], report["skipped"]) == (sorted(done), [])
        finished = team.state()
        assert finished.keys() == start.keys()
        for name in CLEAR:
            assert CANARY.encode() in sops.decrypt(finished[name], Path(name).name, keys["C"].file)
            assert_shut_out(sops, name, originals[name], finished[name], keys["A"])
