"""Files sealed for age and OpenPGP keys, which the real sops must open."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bech32
import pytest

from keyhaul.authoring.wrapping import Wrapper
from keyhaul.errors import InputError, NoKeyError, SetupError
from keyhaul.secrets.keys.age import plugin as age_plugin
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.pgp.gpg import Gpg
from keyhaul.secrets.keys.pgp.packets import recipients_of
from keyhaul.secrets.sops.recipients import Recipient
from tests.support.key_services import only_loopback, setenv, sops  # noqa: F401
from tests.support.keys import AgeKey
from tests.support.pgp import gnupg_home
from tests.support.sops import PLAIN, RefusedError, decrypt, failure
from tests.support.tools import call
from tests.support.wrapping import block_of, layout, opened_by_sops, sealed

LONG_AGO = "--faked-system-time=20200101T000000!"


def test_x25519_is_stored_as_sops_stores_it(age_key):
    file = sealed([age_key.recipient])
    assert opened_by_sops(file, SOPS_AGE_KEY_FILE=age_key.file) == PLAIN
    assert layout(file) == layout(age_key.encrypt(PLAIN))


def test_post_quantum(tmp_path):
    key = AgeKey.generate(tmp_path / "key", "-pq")
    file = sealed([key.recipient])
    assert opened_by_sops(file, SOPS_AGE_KEY_FILE=key.file) == decrypt(file, key.file).data == PLAIN
    typo = key.recipient[:50] + ("q" if key.recipient[50] != "q" else "p") + key.recipient[51:]
    assert "not a valid public key" in failure(InputError, sealed, [typo])


def ssh_key(file, *options):
    call("ssh-keygen", "-q", "-N", "", "-C", "ann at work", *options, "-f", file)
    return Path(f"{file}.pub").read_text()


@pytest.mark.parametrize("options", [("-t", "ed25519"), ("-t", "rsa", "-b", "2048")])
def test_ssh(tmp_path, options):
    file = sealed([ssh_key(tmp_path / "key", *options)])
    assert opened_by_sops(file, SOPS_AGE_SSH_PRIVATE_KEY_FILE=tmp_path / "key") == PLAIN


def test_weak_and_broken_age_keys_are_refused(tmp_path):
    low_order = bech32.bech32_encode("age", [0] * 52)
    for text in (low_order, "ssh-ed25519 AAAAC3Nz", ssh_key(tmp_path / "key", "-t", "rsa", "-b", "1024")):
        assert "not a valid public key" in failure(InputError, sealed, [text])


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (program := tmp_path / "age-plugin-test").touch(0o700)
    return program, bech32.bech32_encode("age1test", [0] * 8)


def test_plugin(plugin):
    program, recipient = plugin
    program.write_text(f"#!{sys.executable}\n{(Path(__file__).parents[1] / 'secrets/plugin.py').read_text()}")
    identity = bech32.bech32_encode("age-plugin-test-", [0] * 8).upper()
    assert opened_by_sops(sealed([recipient]), SOPS_AGE_KEY=identity) == PLAIN


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("sleep 600", "did not finish"),
        ("echo nonsense", "broke off"),
        ("printf -- '-> done\\n\\n'; cat >/dev/null", "did not encrypt"),
        (None, "not on PATH"),
    ],
)
def test_a_failing_plugin_is_named(plugin, monkeypatch, body, expected):
    program, recipient = plugin
    monkeypatch.setattr(age_plugin, "PLUGIN_SECONDS", 0.2 if body == "sleep 600" else 60)
    program.write_text(f"#!/bin/sh\n{body}\n") if body else program.unlink()
    error = failure(SetupError, sealed, [recipient])
    assert "age-plugin-test" in error
    assert expected in error


def test_key_groups_need_their_threshold(tmp_path, sops):  # noqa: F811
    keys = [AgeKey.generate(tmp_path / name) for name in "abc"]
    groups = [[key.recipient] for key in keys]

    def opened(file, *indexes):
        return opened_by_sops(file, SOPS_AGE_KEY="".join(keys[each].file.read_text() for each in indexes))

    two, every = sealed(*groups, threshold=2), sealed(*groups)
    assert opened(two, 0, 2) == opened(two, 1, 2) == opened(every, 0, 1, 2) == PLAIN
    for file, indexes in ((two, [1]), (every, [0, 1])):
        with pytest.raises(RefusedError):
            opened(file, *indexes)
    assert layout(two) == layout(
        sops.encrypt(key_groups=[{"age": each} for each in groups], shamir_threshold=2)
    )


@pytest.mark.parametrize(
    ("sizes", "threshold", "expected"),
    [
        ([], 0, "no key to encrypt to"),
        ([1, 0], 0, "key group 2 has no key"),
        ([1, 1], 1, "between 2 and"),
        ([1, 1], 3, "between 2 and"),
        ([1] * 256, 2, "more than 255"),
    ],
)
def test_groups_that_could_not_be_opened_are_refused(age_key, sizes, threshold, expected):
    groups = [[age_key.recipient] * size for size in sizes]
    assert expected in failure(InputError, sealed, *groups, threshold=threshold)


def test_huawei_is_refused_by_name():
    assert "Huawei" in failure(SetupError, sealed, [Recipient.parse("hckms", "tr-west-1:0123")])


@pytest.mark.parametrize("text", ["AGE-SECRET-KEY-1CANARY", "ann@example.invalid", "--help"])
def test_an_openpgp_key_is_named_in_hexadecimal(text):
    error = failure(InputError, sealed, [Recipient.parse("pgp", text)])
    assert "not a fingerprint" in error
    assert "CANARY" not in error


@pytest.fixture(scope="module")
def gnupg():
    with gnupg_home() as home:
        yield home


@pytest.fixture(scope="module")
def ann(gnupg):
    """With an old subkey and a new one."""
    key = gnupg.generate("ann", "rsa2048", LONG_AGO)
    gnupg.add_subkey(key, "cv25519")
    return key


def fingerprints(gnupg, key):
    lines = gnupg.gpg("--with-colons", "--list-keys", key.fingerprint).decode().splitlines()
    return [line.split(":")[9] for line in lines if line.startswith("fpr:")]


def addressees(file):
    return {each.upper() for each in recipients_of(block_of(file)["pgp"][0]["enc"].encode())}


def test_openpgp_from_the_keyring(gnupg, ann, setenv, sops):  # noqa: F811
    setenv(gnupg.env)
    primary, old, new = fingerprints(gnupg, ann)
    names = {primary: new, f"0x{primary[-16:].lower()}": new, old: new, f"{old}!": old, f"{new[-16:]}!": new}
    for name, subkey in names.items():
        file = sealed([name])
        assert (block_of(file)["pgp"][0]["fp"], addressees(file)) == (name, {subkey[-16:]})
        assert opened_by_sops(file) == PLAIN
    assert layout(file) == layout(sops.encrypt(pgp=primary))
    assert "no key for encryption" in failure(SetupError, sealed, [f"{primary}!"])
    assert "no public key for it" in failure(SetupError, sealed, ["AB" * 20])


@pytest.mark.parametrize("export", ["--export", "--export --armor", "--export-secret-keys"])
def test_openpgp_from_a_key_file_needs_no_gpg(gnupg, ann, tmp_path, monkeypatch, export):
    (tmp_path / "key").write_bytes(gnupg.gpg(*export.split(), ann.fingerprint))
    with monkeypatch.context() as patch:
        patch.setenv("SOPS_GPG_EXEC", "absent")
        file = sealed([ann.fingerprint], keys=[tmp_path / "key"])
    assert decrypt(file, ann.file).data == PLAIN
    if "secret" not in export:
        assert "only a public key" in failure(NoKeyError, decrypt, file, tmp_path / "key")
    monkeypatch.setenv("SOPS_GPG_EXEC", "absent")
    # sops's own OpenPGP library, which Flux uses too, reads this file.
    (tmp_path / "secring.gpg").write_bytes(gnupg.gpg("--export-secret-keys", ann.fingerprint))
    assert opened_by_sops(file, GNUPGHOME=tmp_path) == PLAIN


def test_many_files_cost_one_call_of_gpg(gnupg, ann, setenv, monkeypatch):  # noqa: F811
    setenv(gnupg.env)
    calls, real = [], Gpg.call
    monkeypatch.setattr(Gpg, "call", lambda *words, **options: calls.append(words) or real(*words, **options))
    recipient = Recipient.parse("pgp", ann.fingerprint)
    with Keyring() as keyring, ThreadPoolExecutor(8) as pool:
        entries = pool.map(Wrapper(keyring).wrap, [recipient] * 200, [bytes(32)] * 200)
        assert len({entry["enc"] for entry in entries}) == 200
    assert len(calls) == 1


def test_a_key_that_only_gpg_accepts(gnupg, monkeypatch):
    key = gnupg.generate("old", "rsa2048", "--cert-digest-algo=SHA1", "--allow-weak-key-signatures")
    assert opened_by_sops(sealed([key.fingerprint], keys=[key.file]), **gnupg.env) == PLAIN
    monkeypatch.setenv("SOPS_GPG_EXEC", "absent")
    assert "not on PATH" in failure(SetupError, sealed, [key.fingerprint], keys=[key.file])


def test_an_expired_key_is_refused(gnupg):
    key = gnupg.generate("expired", "cv25519", LONG_AGO, expires="1d")
    assert "the key expired on 2020-01-02" in failure(SetupError, sealed, [key.fingerprint], keys=[key.file])


def test_an_expired_or_revoked_subkey_is_never_used(gnupg, setenv):  # noqa: F811
    setenv(gnupg.env)
    key = gnupg.generate("subkeys", "cv25519", LONG_AGO)
    gnupg.gpg(
        "--faked-system-time=20210101T000000!", "--quick-add-key", key.fingerprint, "cv25519", "encr", "1d"
    )
    _, sound, expired = fingerprints(gnupg, key)
    assert addressees(sealed([key.fingerprint])) == {sound[-16:]}
    assert "expired on 2021-01-02" in failure(SetupError, sealed, [f"{expired}!"])
    gnupg.gpg("--command-fd=0", "--edit-key", key.fingerprint, stdin=b"key 1\nrevkey\ny\n0\n\ny\nsave\n")
    assert "is revoked" in failure(SetupError, sealed, [f"{sound}!"])
    assert "expired on" in failure(SetupError, sealed, [key.fingerprint])


def test_a_revoked_key_is_refused_even_beside_an_older_copy(gnupg, tmp_path):
    key = gnupg.generate("revoked")
    revocation = (gnupg.path / f"openpgp-revocs.d/{key.fingerprint}.rev").read_bytes()
    gnupg.gpg("--import", stdin=revocation.replace(b":-----BEGIN", b"-----BEGIN"))
    (tmp_path / "new").write_bytes(gnupg.gpg("--export", key.fingerprint))
    error = failure(SetupError, sealed, [key.fingerprint], keys=[key.file, tmp_path / "new"])
    assert f"cannot encrypt to pgp {key.fingerprint}: the key is revoked" in error
