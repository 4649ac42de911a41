import base64
import json
import os
import random
import zlib
from pathlib import Path

import pysequoia
import pytest

from keyhaul import limits
from keyhaul.errors import IntegrityError, LimitError, NoKeyError
from keyhaul.programs.staging import STAGING_VARIABLE
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.pgp import gpg
from keyhaul.secrets.keys.pgp.packets import key_blocks, recipients_of
from keyhaul.secrets.keys.provider import KeyMissError, WrappedKey
from keyhaul.secrets.opener import Opener
from tests.support.pgp import PgpKey, gnupg_home
from tests.support.processes import eventually, running
from tests.support.sops import CANARY, PLAIN, decrypt, failure, open_with

LONG_AGO = "--faked-system-time=20200101T000000!"
# GnuPG 2.5 writes OCB messages to its own keys.
WITHOUT_OCB = "--default-preference-list=AES256 SHA256 ZLIB BZIP2"
WAYS = {
    "in process": ("--compress-algo=bzip2",),
    "in process, OCB": ("--force-ocb",),
    "pysequoia": ("--cipher-algo=CAMELLIA256",),
    "gpg": ("--cipher-algo=CAMELLIA256", "--force-ocb"),
}


@pytest.fixture(scope="module")
def gnupg():
    with gnupg_home() as home:
        yield home


@pytest.fixture(scope="module")
def key(gnupg):
    """A committed key, because a fresh one now and then needs gpg."""
    return gnupg.adopt(Path(__file__).parent.parent / "fixtures/keys/throwaway.asc")


@pytest.fixture(scope="module")
def locked(gnupg):
    return gnupg.generate("locked", passphrase=CANARY)


@pytest.fixture(autouse=True)
def nothing_is_left_behind(monkeypatch):
    with gnupg_home() as short:
        staging = short.path / "staging"
        staging.mkdir()
        monkeypatch.setenv(STAGING_VARIABLE, str(staging))
        yield
        assert list(staging.iterdir()) == []
        assert eventually(lambda: not running(staging))


def reveal(message, *keys, ask=None):
    with Keyring([key.file for key in keys], ask) as keyring:
        return Opener(keyring).peel("file", message, is_pgp=True).data


@pytest.mark.parametrize("algorithm", ["cv25519", "rsa2048", "nistp256"])
def test_a_key_file_opens_a_sops_file(sops, gnupg, key, algorithm):
    own = gnupg.generate(algorithm, algorithm, WITHOUT_OCB)
    encrypted = sops.encrypt(pgp=own.fingerprint, env=gnupg.env)
    file = decrypt(encrypted, key.file, own.file)
    assert (file.data, file.decryptions[0].keys[0].credential) == (PLAIN, str(own.file))
    error = failure(NoKeyError, decrypt, encrypted, key.file)
    assert f"pgp {own.fingerprint}\tno secret key for it in {key.file}" in error


@pytest.mark.parametrize("form", ["binary", "windows", "joined", "subkeys only"])
def test_a_key_file_may_take_any_usual_form_and_needs_no_gpg(gnupg, key, locked, tmp_path, monkeypatch, form):
    message = gnupg.encrypt(PLAIN, key)
    content = {
        "binary": gnupg.gpg("--export-secret-keys", key.fingerprint),
        "windows": b"\xef\xbb\xbf" + key.file.read_bytes().replace(b"\n", b"\r\n"),
        "joined": locked.file.read_bytes() + key.file.read_bytes(),
        "subkeys only": gnupg.gpg("--export-secret-subkeys", key.fingerprint),
    }
    (tmp_path / "key").write_bytes(content[form])
    with monkeypatch.context() as patch, Keyring([tmp_path / "key"]) as keyring:
        patch.setenv("PATH", "")
        assert keyring.open_pgp_message(message)[0] == PLAIN


@pytest.mark.parametrize(
    "option", [*WAYS.values(), ("--armor", "--comment=a: b"), ("--throw-keyids", "--compress-algo=zip")]
)
def test_opens_every_kind_of_message_that_gpg_writes(gnupg, key, option):
    content = PLAIN + random.Random(0).randbytes(30_000)  # enough to be written in pieces
    assert reveal(gnupg.encrypt(content, key, *option), key) == content


def test_opens_the_inexact_rsa_messages_of_early_sops_releases(sops, gnupg):
    key = gnupg.generate("early", "rsa2048", WITHOUT_OCB)
    encrypted = sops.encrypt(b'{"a": 1}', "file.json", pgp=key.fingerprint, env=gnupg.env)
    document = json.loads(encrypted)
    [entry] = document["sops"]["pgp"]
    data_key = gnupg.gpg("--decrypt", stdin=entry["enc"].encode())
    messages = (gnupg.encrypt(data_key, key) for _ in range(200))
    message = next(each for each in messages if 2040 < int.from_bytes(each[13:15]) < 2048)
    # Those releases used the newer framing, and gave 2048 as the length of a shorter number.
    early = b"\xc1\xc0\x4c" + message[3:13] + (2048).to_bytes(2) + message[15:271]
    # They also cut the encrypted data into tiny pieces.
    early += b"\xd2" + b"".join(bytes([0xE0, byte]) for byte in message[273:]) + b"\0"
    entry["enc"] = (
        f"-----BEGIN PGP MESSAGE-----\n\n{base64.encodebytes(early).decode()}-----END PGP MESSAGE-----"
    )
    assert gnupg.gpg("--decrypt", stdin=early) == data_key
    file = decrypt(json.dumps(document).encode(), key.file, name="file.json")
    assert json.loads(file.data) == {"a": 1}


def test_a_key_whose_secret_starts_with_a_zero_byte_decrypts(gnupg, key, tmp_path):
    exported = bytearray(gnupg.gpg("--export-secret-keys", key.fingerprint))
    end = 2 + exported[1]  # of the primary key, whose last fields are a bit count, the secret and a checksum
    secret = (256).to_bytes(2) + b"\0" + exported[end - 33 : end - 2]
    exported[end - 36 : end] = secret + sum(secret).to_bytes(2)
    (tmp_path / "key").write_bytes(exported)
    assert reveal(gnupg.encrypt(PLAIN, key), PgpKey(tmp_path / "key", key.fingerprint)) == PLAIN


def test_an_expired_key_still_decrypts(gnupg):
    key = gnupg.generate("expired", "cv25519", LONG_AGO, WITHOUT_OCB, expires="1d")
    assert reveal(gnupg.encrypt(PLAIN, key, LONG_AGO), key) == PLAIN


def test_every_subkey_decrypts_after_a_rotation(gnupg):
    key = gnupg.generate("rotated", "cv25519", LONG_AGO, WITHOUT_OCB)
    before = gnupg.encrypt(PLAIN, key)
    gnupg.add_subkey(key, "cv25519")
    assert reveal(before, key) == reveal(gnupg.encrypt(PLAIN, key), key) == PLAIN


def test_the_users_keyring_opens_a_file(sops, gnupg, key, monkeypatch):
    monkeypatch.setenv("GNUPGHOME", str(gnupg.path))
    file = decrypt(sops.encrypt(pgp=key.fingerprint))
    assert (file.data, file.decryptions[0].keys[0].credential) == (PLAIN, f"the keyring {gnupg.path}")


def test_no_keyring_is_made_for_a_user_who_has_none(gnupg, key, home):
    assert "no secret key" in failure(NoKeyError, reveal, gnupg.encrypt(PLAIN, key))
    assert list(home.iterdir()) == []


def test_age_and_pgp_groups_open_a_file_together(sops, gnupg, key, age_key):
    encrypted = sops.encrypt(
        key_groups=[{"pgp": [key.fingerprint]}, {"age": [age_key.recipient]}], env=gnupg.env
    )
    assert decrypt(encrypted, key.file, age_key.file).data == PLAIN


@pytest.mark.parametrize("place", ["file", "keyring"])
def test_a_locked_key_is_asked_for_once_and_only_on_a_terminal(sops, gnupg, locked, monkeypatch, place):
    encrypted = sops.encrypt(pgp=locked.fingerprint, env=gnupg.env)
    keys = [locked.file] if place == "file" else []
    if place == "keyring":
        monkeypatch.setenv("GNUPGHOME", str(gnupg.path))
    assert "is locked with a passphrase" in failure(NoKeyError, decrypt, encrypted, *keys)
    answers = ["wrong", CANARY]
    with Keyring(keys, lambda _: answers.pop(0)) as keyring:
        assert all("does not unlock" in failure(NoKeyError, open_with, keyring, encrypted) for _ in range(2))
    with Keyring(keys, lambda _: answers.pop(0)) as keyring:
        assert [open_with(keyring, encrypted).data for _ in range(2)] == [PLAIN] * 2


def test_no_passphrase_is_asked_for_while_another_key_fits(gnupg, key, locked):
    message = gnupg.encrypt(PLAIN, key, "--recipient", locked.fingerprint)
    assert reveal(message, locked, key, ask=pytest.fail) == PLAIN


@pytest.mark.parametrize("option", ["--no-armor", "--force-ocb"])
def test_a_damaged_message_is_not_blamed_on_the_key(gnupg, key, option):
    message = gnupg.encrypt(PLAIN, key, option)
    for damaged in (message[:50], message[:-10], message[:-30] + bytes(30)):
        assert "damaged or cut short" in failure(IntegrityError, reveal, damaged, key)


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_the_size_limit_holds_for_a_compressed_message(gnupg, key, monkeypatch, options):
    monkeypatch.setattr(limits, "FILE_BYTES", 2**20)
    message = gnupg.encrypt(bytes(2**21), key, *options)
    assert "larger than 1 MiB" in failure(LimitError, reveal, message, key)


@pytest.mark.parametrize("options", [*WAYS.values(), ("-z0",)], ids=[*WAYS, "not compressed"])
def test_an_entry_that_holds_more_than_a_data_key_is_refused(gnupg, key, options):
    entry = WrappedKey("pgp", {"enc": gnupg.encrypt(bytes(2**20), key, "--armor", *options).decode()})
    with Keyring([key.file]) as keyring, pytest.raises(KeyMissError, match="too large for a data key"):
        keyring.unwrap(entry)


def test_packets_compressed_twice_or_outside_the_encryption_are_never_unpacked(gnupg, key):
    def compressed(packets):
        return b"\xa3\x02" + zlib.compress(packets)

    bomb = compressed(compressed(b"\xafb" + bytes(2**20)))
    inside = gnupg.encrypt(bomb, key, "--no-literal", "-z0")
    assert "compressed more than once" in failure(LimitError, reveal, inside, key)
    # Unpacking this one would show a second recipient, and needs no key.
    hidden = b"\xa3\x02" + zlib.compress(b"\xc1\x0a\x03" + b"somebody" + b"\x01")
    assert recipients_of(inside + hidden) == recipients_of(inside)


def test_a_key_file_of_many_unfinished_blocks_is_read_in_one_go():
    data = b"-----BEGIN PGP PRIVATE KEY BLOCK-----\n" * 100_000  # an hour's work for a search from each
    assert key_blocks(data) == [data]


def test_a_message_that_gpg_cannot_read_opens_and_nothing_in_the_folder_runs(tmp_path, monkeypatch):
    secret = pysequoia.Tsk.generate("modern", profile=pysequoia.Profile.RFC9580)
    (tmp_path / "key").write_text(str(secret))
    (tmp_path / "pysequoia.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    message = pysequoia.encrypt(PLAIN, [secret.extract_certificate()])
    assert reveal(message, PgpKey(tmp_path / "key", "")) == PLAIN


def test_a_damaged_key_file_is_named(gnupg, key, tmp_path):
    (tmp_path / "key").write_bytes(key.file.read_bytes()[:200])
    with Keyring([tmp_path / "key"]) as keyring:
        error = failure(NoKeyError, keyring.open_pgp_message, gnupg.encrypt(PLAIN, key))
    assert f"cannot use {tmp_path}/key as an OpenPGP key" in error


def test_a_hung_gpg_is_waited_for_once(gnupg, key, tmp_path, monkeypatch):
    message = gnupg.encrypt(PLAIN, key)
    (tmp_path / "gpg").write_text(f"#!/bin/sh\necho started >>{tmp_path}/log; sleep 600\n")
    (tmp_path / "gpg").chmod(0o700)
    monkeypatch.setenv("GNUPGHOME", str(gnupg.path))
    monkeypatch.setenv("SOPS_GPG_EXEC", str(tmp_path / "gpg"))
    monkeypatch.setattr(gpg, "GPG_SECONDS", 1)
    with Keyring() as keyring:
        assert all(
            "did not finish" in failure(NoKeyError, keyring.open_pgp_message, message) for _ in range(2)
        )
    assert (tmp_path / "log").read_text() == "started\n"


def test_says_when_a_message_needs_gpg_and_there_is_none(gnupg, key, monkeypatch):
    message = gnupg.encrypt(PLAIN, key, *WAYS["gpg"])
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert "gpg is not on PATH" in failure(NoKeyError, reveal, message, key)


def test_a_new_pass_leaves_gpg_to_the_work_that_began_before_it(gnupg, key):
    message, staging = gnupg.encrypt(PLAIN, key, *WAYS["gpg"]), Path(os.environ[STAGING_VARIABLE])
    with Keyring([key.file]) as keyring:
        with keyring.in_use():
            assert keyring.open_pgp_message(message)[0] == PLAIN
            keyring.new_pass()
            assert list(staging.iterdir())
        assert not list(staging.iterdir())
