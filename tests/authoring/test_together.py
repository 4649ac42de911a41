"""encrypt, edit and rekey on the same files, with the real sops as the reader."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from keyhaul.authoring.rekey import survey
from keyhaul.authoring.wrapping import Wrapper
from keyhaul.cli.root import root
from tests.support.keys import AgeKey
from tests.support.sops import CANARY, PLAIN, RefusedError
from tests.support.wrapping import opened_by_sops


@pytest.fixture(scope="module")
def leaver(isolated, tmp_path_factory):
    return AgeKey.generate(tmp_path_factory.mktemp("keys") / "leaver.key")


@pytest.fixture(autouse=True)
def team(repo, age_key, leaver, monkeypatch):
    monkeypatch.chdir(repo.path)
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    rules(age_key, leaver)


def rules(*keys, at=".sops.yaml", stores=None, **more):
    rule = {"age": [key.recipient for key in keys], **more}
    Path(at).write_text(json.dumps({"creation_rules": [rule], "stores": stores or {}}))


def run(*arguments, status=0, **env):
    result = CliRunner().invoke(root, list(map(str, arguments)), env=env)
    assert result.exit_code == status, result.output
    assert CANARY not in result.output
    return result


def encrypted(name, content=PLAIN):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    assert run("encrypt", "-i", path).output == ""
    return path


def rekey(*arguments, **env):
    return json.loads(run("rekey", "-o", "json", *arguments, **env).stdout)


def opened(path, key):
    return opened_by_sops(path.read_bytes(), SOPS_AGE_KEY_FILE=key.file)


def test_a_new_data_key_keeps_the_indentation(age_key, leaver):
    rules(age_key, leaver, stores={"yaml": {"indent": 2}, "json": {"indent": 3}})
    yaml, other = encrypted("a.yaml", b"a:\n  b: c\n"), encrypted("a.json", b'{"a": "b"}')
    rules(age_key)
    assert [each["newDataKey"] for each in rekey()["changes"]] == [True, True]
    assert yaml.read_bytes().startswith(b"a:\n  b: ENC[")
    assert other.read_bytes().startswith(b'{\n   "a": "ENC[')
    assert opened(yaml, age_key) == b"a:\n    b: c\n"


@pytest.mark.parametrize("in_git", [False, True])
def test_files_that_keep_a_removed_key_are_named(repo, age_key, in_git):
    for name in ("a.yaml", "local/deep/b.yaml", "no-rule.env"):
        encrypted(name, b"A=b\n" if name.endswith("env") else PLAIN)
    repo.write({".gitignore": "local/\n", "local/clear.yaml": "a: ENC[AES256_GCM,\n"})
    rules(age_key, path_regex="yaml$")
    encrypted("local/later.yaml")
    if in_git:
        repo.commit()
    report = rekey(status=1)
    reasons = {each["file"]: each["reason"] for each in report["skipped"]}
    assert reasons.keys() == {"local/deep/b.yaml", "local/later.yaml", "no-rule.env"}
    assert "Git ignores it" in reasons["local/deep/b.yaml"]
    assert failures(report) == failures(rekey(status=1)) == ["local/deep/b.yaml", "no-rule.env"]
    assert [(each["file"], each["written"]) for each in report["changes"]] == [("a.yaml", True)]
    assert rekey("local/deep/b.yaml")["changes"][0]["newDataKey"]
    rules(age_key)
    assert rekey()["ok"]


def failures(report):
    assert {each["code"] for each in report["errors"]} == {"not-rekeyed"}
    return [each["file"] for each in report["errors"]]


def test_a_sops_file_inside_another_fails_while_it_has_a_key_of_no_rule(repo, age_key, leaver):
    inner = encrypted("a.yaml").read_text()
    repo.write(
        {"map.yaml": "data:\n  a.yaml: |\n" + textwrap.indent(inner, "    "), "a.md": f"    {inner!r}"}
    )
    assert [each["file"] for each in rekey()["skipped"]] == ["a.md", "map.yaml"]
    rules(age_key)
    assert failures(rekey("--dry-run", status=1)) == failures(rekey(status=1)) == ["map.yaml"]
    assert failures(rekey(status=1)) == ["map.yaml"]


def test_an_ignored_file_of_strangers_fails_nothing(repo, age_key, leaver):
    repo.write({".gitignore": "vendor/\n", "vendor/a.yaml": leaver.encrypt(PLAIN)})
    rules(age_key)
    assert [each["file"] for each in rekey()["skipped"]] == ["vendor/a.yaml"]


def test_openpgp_messages_fail_a_run_that_removes_an_openpgp_key(repo, age_key):
    entry = f"sops:\n    pgp:\n        - fp: {'AB' * 20}\n          enc: x\n".encode()
    rules(age_key)
    file = encrypted("a.yaml")
    file.write_bytes(file.read_bytes().replace(b"sops:\n", entry))
    repo.write({"x.secret": "-----BEGIN PGP MESSAGE-----\n\nhQ==\n-----END PGP MESSAGE-----\n"})
    assert failures(rekey(status=1)) == ["x.secret"]


def test_a_rekey_that_cannot_start_still_prints_json():
    report = rekey("nowhere", status=1)
    assert (report["ok"], [each["file"] for each in report["errors"]]) == (False, ["nowhere"])


def test_a_search_of_ignored_files_that_is_cut_short_says_so(repo, monkeypatch):
    monkeypatch.setattr(survey, "MOST_UNLISTED", 2)
    repo.write({".gitignore": "*.log\n", "a.log": "", "b.log": ""})
    assert rekey()["skipped"] == []
    repo.write({"c.log": ""})
    assert "only 2 of the files" in rekey()["skipped"][0]["reason"]


def test_a_sparse_checkout_is_reported(repo):
    encrypted("here/a.yaml"), encrypted("away/a.yaml")
    repo.commit()
    repo.git("sparse-checkout", "set", "here")
    (skipped,) = rekey(status=1)["skipped"]
    assert "sparse checkout leaves out 1 " in skipped["reason"]


def test_rekey_goes_by_the_rules_that_encrypt_went_by(age_key, leaver):
    file = encrypted("a.yaml")
    rules(age_key, at="rules.yaml")
    rekey(SOPS_CONFIG="rules.yaml")
    assert opened(file, age_key) == PLAIN
    with pytest.raises(RefusedError):
        opened(file, leaver)


def test_an_edit_under_a_removed_key_warns(age_key, leaver):
    file = encrypted("a.yaml", b"password: one\n")
    assert "warning" not in run("edit", file, SOPS_EDITOR="sed -i s/one/two/").output
    rules(age_key)
    told = run("edit", file, SOPS_EDITOR="sed -i s/two/three/").stderr
    assert leaver.recipient in told
    assert "keyhaul rekey a.yaml" in told
    rekey(file)
    assert opened(file, age_key) == b"password: three\n"
    with pytest.raises(RefusedError):
        opened(file, leaver)


def test_encrypt_warns_of_a_nearer_rule_with_other_keys(repo, age_key):
    repo.write({"prod/a.yaml": PLAIN})
    rules(age_key, at="prod/.sops.yaml")
    assert "prod/.sops.yaml names others" in run("encrypt", "prod/a.yaml").stderr
    assert run("encrypt", "prod/a.yaml", "--config", ".sops.yaml").stderr == ""


def test_encrypt_in_place_keeps_what_was_saved_meanwhile(monkeypatch):
    (file := Path("a.yaml")).write_bytes(PLAIN)
    wrap = Wrapper.wrap
    monkeypatch.setattr(Wrapper, "wrap", lambda *given: (file.write_text("a: later\n"), wrap(*given))[1])
    assert "changed on disk" in run("encrypt", "-i", file, status=1).stderr
    assert file.read_text() == "a: later\n"


def test_encrypt_in_place_of_a_pipe_and_of_a_hard_link():
    os.mkfifo("pipe.yaml")
    assert "not a regular file" in run("encrypt", "-i", "pipe.yaml", status=1).stderr
    Path("a.yaml").write_bytes(PLAIN)
    os.link("a.yaml", "b.yaml")
    told = run("encrypt", "-i", "a.yaml").stderr
    assert "hard links" in told
    assert "encrypted all the same" in told


@pytest.mark.parametrize("indent", [0, 1, 2])
def test_json_text_in_a_yaml_file_survives_rekey(age_key, leaver, indent):
    rules(age_key, leaver, stores={"json": {"indent": indent}})
    file = encrypted("a.json", b'{"a": {"b": [{"c": "d", "e": "f"}]}}').rename("a.yaml")
    rules(age_key)
    rekey()
    assert opened(file, age_key) == b"a:\n    b:\n        - c: d\n          e: f\n"


def test_sync_imports_nothing_of_authoring(age_key, cluster):
    rules(age_key, encrypted_regex="^stringData$")
    encrypted("a.yaml", b"apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {a: b}\n")
    where = {
        "KUBECONFIG": str(cluster.kubeconfig),
        "KEYHAUL_NAME": cluster.name,
        "KEYHAUL_NAMESPACE": cluster.name,
    }
    command = [sys.executable, "-X", "importtime", "-m", "keyhaul", "sync", "."]
    told = subprocess.run(command, env=os.environ | where, capture_output=True, text=True, timeout=120).stderr
    assert cluster.secret("a") == {"a": "b"}
    assert "keyhaul.secrets.sops.decrypt" in told
    assert "keyhaul.authoring" not in told
