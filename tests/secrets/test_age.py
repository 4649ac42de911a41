import os
import sys
from pathlib import Path

import bech32
import pyrage
import pytest

from keyhaul.errors import NoKeyError, SetupError
from keyhaul.secrets.keys.age import plugin as age_plugin
from keyhaul.secrets.keys.age import provider as age
from keyhaul.secrets.keys.keyring import Keyring
from tests.support.keys import AgeKey
from tests.support.sops import CANARY, PLAIN, decrypt, failure, open_with
from tests.support.tools import call


def ssh_key(file: Path, *options: str, passphrase="") -> AgeKey:
    call("ssh-keygen", "-q", "-a", "1", "-N", passphrase, "-C", "", *options, "-f", file)
    return AgeKey(file, Path(f"{file}.pub").read_text().strip())


def script(file: Path, text: str) -> Path:
    file.write_text(text)
    file.chmod(0o700)
    return file


KINDS = {
    "x25519": AgeKey.generate,
    "post-quantum": lambda file: AgeKey.generate(file, "-pq"),
    "ssh-ed25519": lambda file: ssh_key(file, "-t", "ed25519"),
    "ssh-rsa": lambda file: ssh_key(file, "-t", "rsa", "-b", "2048"),
    "ssh-rsa-pem": lambda file: ssh_key(file, "-t", "rsa", "-b", "2048", "-m", "PEM"),
    "ssh-rsa-pkcs8": lambda file: ssh_key(file, "-t", "rsa", "-b", "2048", "-m", "PKCS8"),
}


@pytest.fixture(scope="module")
def encrypted(age_key):
    return age_key.encrypt(PLAIN)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_key_opens_its_files_and_no_others(tmp_path, monkeypatch, kind):
    key, wrong = KINDS[kind](tmp_path / "key"), KINDS[kind](tmp_path / "wrong")
    encrypted = key.encrypt(PLAIN)
    monkeypatch.setenv("PATH", "")  # no sops, no age
    [use] = decrypt(encrypted, wrong.file, key.file).decryptions[0].keys
    assert (use.provider, use.key, use.credential) == ("age", key.recipient, str(key.file))
    assert "not among the 1 identity" in failure(NoKeyError, decrypt, encrypted, wrong.file)
    key.file.write_bytes(b"\xef\xbb\xbf" + key.file.read_bytes().replace(b"\n", b"\r\n"))
    assert decrypt(encrypted, key.file).data == PLAIN


@pytest.mark.parametrize("kind", ["x25519", "post-quantum", "ssh-ed25519"])
def test_a_damaged_wrapped_key_is_a_typed_error(tmp_path, kind):
    key = KINDS[kind](tmp_path / "key")
    lines = key.encrypt(PLAIN).split(b"\n")
    start, end = (
        next(n for n, line in enumerate(lines) if word in line) for word in (b"BEGIN AGE", b"END AGE")
    )
    for number in range(start + 1, end):
        damaged = b"\n".join(lines[:number] + lines[number + 1 :])
        assert "no key opens" in failure(NoKeyError, decrypt, damaged, key.file)


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("SOPS_AGE_KEY", "{other} {text}", "unused"),
        ("SOPS_AGE_KEY_FILE", "{file}", "key"),
        ("SOPS_AGE_KEY_CMD", "cat '{file}'", "a key"),
        ("XDG_CONFIG_HOME", "{home}/config", "config/sops/age/keys.txt"),
        ("XDG_CONFIG_HOME", "", ".config/sops/age/keys.txt"),
        ("SOPS_AGE_SSH_PRIVATE_KEY_FILE", "{file}", "ssh"),
        ("SOPS_AGE_SSH_PRIVATE_KEY_CMD", "cat {file}", "ssh"),
        ("XDG_CONFIG_HOME", "", ".ssh/id_ed25519"),
        ("XDG_CONFIG_HOME", "", ".ssh/id_rsa"),
    ],
)
def test_finds_a_key_wherever_sops_would(home, other_key, monkeypatch, variable, value, file):
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    key = KINDS["ssh-ed25519" if "ssh" in file else "x25519"](home / file)
    encrypted = key.encrypt(PLAIN)
    text, other = (each.file.read_text().split()[-1] for each in (key, other_key))
    monkeypatch.setenv(variable, value.format(file=key.file, home=home, text=text, other=other))
    assert decrypt(encrypted, other_key.file).data == PLAIN


def test_a_key_command_learns_the_recipient_and_runs_once(encrypted, age_key, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "SOPS_AGE_KEY_CMD", f"sh -c 'echo $SOPS_AGE_RECIPIENT >>{tmp_path}/log; cat {age_key.file}'"
    )
    assert decrypt(encrypted, age_key.file).data == PLAIN  # not needed, so not run
    with Keyring() as keyring:
        assert [open_with(keyring, encrypted).data for _ in range(2)] == [PLAIN] * 2
    assert (tmp_path / "log").read_text().split() == [age_key.recipient]


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("SOPS_AGE_KEY", f"AGE-SECRET-KEY-{CANARY}", "line 1 of SOPS_AGE_KEY is not an age identity"),
        ("SOPS_AGE_KEY", f"AGE-SECRET-KEY-PQ-{CANARY}", "line 1 of SOPS_AGE_KEY is not an age identity"),
        ("SOPS_AGE_KEY_FILE", "/absent", "cannot read /absent"),
        ("SOPS_AGE_KEY_CMD", f"sh -c 'echo {CANARY} >&2; exit 3'", "SOPS_AGE_KEY_CMD exited with status 3"),
        ("SOPS_AGE_KEY_CMD", "sleep 600", "did not finish"),
        ("SOPS_AGE_KEY_CMD", "absent", "absent is not on PATH"),
        ("SOPS_AGE_KEY_CMD", "'unclosed", "SOPS_AGE_KEY_CMD: "),
    ],
)
def test_a_broken_source_is_reported_but_stops_no_other(
    encrypted, age_key, monkeypatch, variable, value, expected
):
    monkeypatch.setattr(age, "COMMAND_SECONDS", 0.2 if "sleep" in value else 60)
    monkeypatch.setenv(variable, value)
    assert expected in failure(NoKeyError, decrypt, encrypted)
    assert decrypt(encrypted, age_key.file).data == PLAIN


def test_a_mounted_secret_works_as_it_is(encrypted, age_key, other_key, tmp_path):
    entries = {
        "a.agekey": other_key.file.read_text(),
        "b.agekey": age_key.file.read_text(),
        "sops.vault-token": "token",
        "sops.gcp-kms": '{"private_key": "-----BEGIN PRIVATE KEY-----\\n"}',
    }
    (tmp_path / "..2026_01_02").mkdir()
    (tmp_path / "..data").symlink_to("..2026_01_02")
    for name, text in entries.items():
        (tmp_path / "..data" / name).write_text(text)
        (tmp_path / name).symlink_to(f"..data/{name}")
    assert decrypt(encrypted, tmp_path).decryptions[0].keys[0].credential == str(tmp_path / "b.agekey")
    (tmp_path / "..data/b.agekey").unlink()
    assert "gcp" not in failure(NoKeyError, decrypt, encrypted, tmp_path)


def test_a_named_key_file_must_exist_and_be_private(age_key, tmp_path):
    assert "cannot read the key" in failure(SetupError, Keyring, [tmp_path / "key"])
    (tmp_path / "key").write_text(age_key.recipient)
    assert "not the public one" in failure(SetupError, Keyring, [tmp_path / "key"])


def test_an_ssh_key_that_age_cannot_use_is_named(encrypted, tmp_path):
    key = ssh_key(tmp_path / "key", "-t", "ecdsa")
    assert "is not an ed25519 or RSA key" in failure(NoKeyError, decrypt, encrypted, key.file)


@pytest.mark.parametrize("kind", ["ssh", "ssh-pem", "age"])
def test_a_locked_key_is_the_last_resort_and_is_asked_for_once(sops, other_key, tmp_path, kind):
    if kind == "age":
        key = AgeKey.generate(tmp_path / "key")
        key.file.write_bytes(pyrage.passphrase.encrypt(key.file.read_bytes(), CANARY, armored=True))
    else:
        options = ("-t", "rsa", "-b", "2048", "-m", "PEM") if kind == "ssh-pem" else ("-t", "ed25519")
        key = ssh_key(tmp_path / "key", *options, passphrase=CANARY)
    encrypted = sops.encrypt(age=[key.recipient, other_key.recipient])
    questions = []

    def ask(what):
        questions.append(what)
        return CANARY

    assert f"{key.file} is locked" in failure(NoKeyError, decrypt, encrypted, key.file)
    assert "does not unlock" in failure(NoKeyError, decrypt, encrypted, key.file, ask=lambda _: "wrong")
    assert (decrypt(encrypted, key.file, other_key.file, ask=ask).data, questions) == (PLAIN, [])
    with Keyring([key.file], ask) as keyring:
        assert [open_with(keyring, encrypted).data for _ in range(2)] == [PLAIN] * 2
    assert questions == [str(key.file)]


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A key for the plugin in plugin.py, which the real sops runs to encrypt."""
    source = Path(__file__).with_name("plugin.py").read_text()
    program = script(tmp_path / "age-plugin-test", f"#!{sys.executable}\n{source}")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "key").write_text(bech32.bech32_encode("age-plugin-test-", [0] * 8).upper())
    key = AgeKey(tmp_path / "key", bech32.bech32_encode("age1test", [0] * 8))
    return program, key.file, key.encrypt(PLAIN)


def test_a_plugin_opens_what_it_wrapped_for_sops(sops, plugin, encrypted):
    _, key, wrapped = plugin
    assert decrypt(wrapped, key).data == sops.decrypt(wrapped, "file.yaml", key) == PLAIN
    assert "not among the 1 identity" in failure(NoKeyError, decrypt, encrypted, key)


def test_a_plugins_pin_is_asked_for_only_on_a_terminal(plugin, monkeypatch):
    _, key, wrapped = plugin
    monkeypatch.setenv("PLUGIN_PIN", "1234")
    assert "is locked" in failure(NoKeyError, decrypt, wrapped, key)
    assert "age-plugin-test: wrong PIN" in failure(NoKeyError, decrypt, wrapped, key, ask=lambda _: "0")
    assert decrypt(wrapped, key, ask=lambda _: "1234").data == PLAIN


@pytest.mark.parametrize(
    ("body", "expected"),
    [("sleep 600", "did not finish"), ("echo nonsense", "broke off"), (None, "not on PATH")],
)
def test_a_hung_broken_or_missing_plugin_is_named(plugin, monkeypatch, body, expected):
    program, key, wrapped = plugin
    monkeypatch.setattr(age_plugin, "PLUGIN_SECONDS", 0.2 if body == "sleep 600" else 60)
    script(program, f"#!/bin/sh\n{body}\n") if body else program.unlink()
    error = failure(NoKeyError, decrypt, wrapped, key)
    assert "age-plugin-test" in error
    assert expected in error
