"""A file that was cut, edited or converted gives a typed error or its whole plaintext, nothing between."""

import re

import pytest

from keyhaul.errors import IntegrityError, KeyhaulError, NoKeyError
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.standalone import decrypt_file
from tests.support.keys import SECRET_DATA
from tests.support.sops import CANARY, PLAIN, decrypt, failure, open_with, told

BOM = b"\xef\xbb\xbf"
SECRET = f"kind: Secret\nstringData:\n  password: {CANARY}\n  user: admin\n"
SAMPLES = {
    "file.yaml": f"# note\na: {CANARY}\nlist:\n# note\n- 1\nb_unencrypted: |\n  x\n  y\n---\nc: {CANARY}\n",
    "file.json": f'{{"a": "{CANARY}", "list": [1.5, true], "b_unencrypted": "x"}}',
    "file.env": f"# note\nA={CANARY}\nB_unencrypted=x\n",
    "file.ini": f"; note\n[s]\na = {CANARY}\nb_unencrypted = x\n",
    "file.bin": f"{CANARY}\r\n\0",
}


@pytest.fixture(scope="module", params=SAMPLES)
def sample(request, age_key):
    name = request.param
    encrypted = age_key.encrypt(SAMPLES[name], name)
    return name, encrypted, decrypt(encrypted, age_key.file, name=name).data


def test_a_file_cut_anywhere_never_gives_part_of_its_plaintext(sample, age_key, tmp_path):
    name, encrypted, plaintext = sample
    outcomes = set()
    with Keyring([age_key.file]) as keyring:
        for length in range(len(encrypted)):
            (tmp_path / name).write_bytes(encrypted[:length])
            try:
                outcomes.add(decrypt_file(tmp_path / name, Opener(keyring)))
            except KeyhaulError as error:
                outcomes.add(told(error).partition(name)[1])
    assert outcomes - {plaintext} == {name}


def test_no_changed_byte_causes_a_crash_or_a_leak(sample, age_key):
    name, encrypted, _ = sample
    errors = []
    with Keyring([age_key.file]) as keyring:
        for position in range(len(encrypted)):
            byte = b'\n:[{"=-\xff0 #'[position % 11]
            try:
                open_with(
                    keyring, encrypted[:position] + bytes([byte]) + encrypted[position + 1 :], name
                ).trees()
            except KeyhaulError as error:
                errors.append(told(error))
    assert len(errors) > len(encrypted) / 2
    assert all(error.startswith(name) for error in errors)


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\r\n"), (BOM, b"\n"), (BOM, b"\r\n")])
def test_windows_line_endings_and_marks_change_nothing(sample, age_key, tmp_path, start, newline):
    name, encrypted, plaintext = sample
    (tmp_path / "key").write_bytes(start + age_key.file.read_bytes().replace(b"\n", newline))
    assert decrypt(start + encrypted.replace(b"\n", newline), tmp_path / "key", name=name).data == plaintext


def test_a_wrong_key_names_the_file_its_recipient_and_where_keyhaul_looked(sample, age_key, other_key):
    name, encrypted, _ = sample
    text = failure(NoKeyError, decrypt, encrypted, other_key.file, name=name)
    headline, detail, hint, offer = text.splitlines()
    assert offer.endswith(f" {other_key.recipient}")
    assert headline == f"{name}: no key opens this file"
    assert detail.startswith(f"age {age_key.recipient}\t")
    assert detail.endswith(f"not among the 1 identity in {other_key.file}")
    assert "--keys" in hint


@pytest.fixture(scope="module")
def secret(age_key):
    return age_key.encrypt(SECRET, "file.yaml", *SECRET_DATA)


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected"),
    [
        (rb"kind: Secret", b"kind: Edited", "MAC mismatch"),
        (rb"    user: .*\n", b"", "MAC mismatch"),
        (rb'lastmodified: "\d+', b'lastmodified: "1999', "lastmodified was altered"),
    ],
)
def test_an_edit_breaks_the_mac_unless_it_is_ignored(secret, age_key, pattern, replacement, expected):
    edited = re.sub(pattern, replacement, secret)
    error = failure(IntegrityError, decrypt, edited, age_key.file)
    assert expected in error
    assert "--sops-ignore-mac" in error
    assert CANARY.encode() in decrypt(edited, age_key.file, ignore_mac=True).data


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected"),
    [
        (rb"    user: ", f"    added: {CANARY}\n    user: ", ":4: stringData.added: the value is in clear"),
        (rb"    user: ", "    renamed: ", ":4: stringData.renamed: the value does not decrypt"),
        (
            rb",type:str\]\n    user",
            "\n    user",
            ":3: stringData.password: the encrypted value is cut short",
        ),
        (rb"    version:", "    encrypted_suffix: x\n    version:", ": the sops metadata has both"),
        (rb"    age:\n(     .*\n)+", "", ": the sops metadata lists no key"),
        (rb"\Z", f"---\nadded: {CANARY}\n", "document 2 has no sops metadata"),
        (rb"\A", f"- {CANARY}\n---\n", "document 1 is not a map"),
    ],
)
def test_other_edits_fail_even_when_the_mac_is_ignored(secret, age_key, pattern, replacement, expected):
    edited = re.sub(pattern, replacement.encode(), secret)
    assert expected in failure(IntegrityError, decrypt, edited, age_key.file, ignore_mac=True)


def test_files_joined_after_encryption_are_refused(secret, age_key):
    joined = secret + b"---\n" + age_key.encrypt(PLAIN)
    assert "document 2 was encrypted separately" in failure(IntegrityError, decrypt, joined, age_key.file)


def test_a_document_split_from_its_file_is_refused(age_key):
    first, _ = age_key.encrypt(SAMPLES["file.yaml"]).split(b"\n---\n")
    assert "MAC mismatch" in failure(IntegrityError, decrypt, first, age_key.file)


def test_a_clear_value_may_be_edited_when_the_mac_covers_only_encrypted_ones(sops, age_key):
    rule = {"age": age_key.recipient, "encrypted_regex": "^stringData$", "mac_only_encrypted": True}
    encrypted = sops.encrypt(SECRET.encode(), **rule)
    assert b"kind: Edited" in decrypt(encrypted.replace(b"kind: Secret", b"kind: Edited"), age_key.file).data
    assert "MAC mismatch" in failure(
        IntegrityError, decrypt, re.sub(rb" +user: .*\n", b"", encrypted), age_key.file
    )


def test_half_a_surrogate_pair_in_json_is_no_crash(age_key):
    edited = age_key.encrypt('{"a_unencrypted": "edit"}', "file.json").replace(b'"edit"', rb'"\ud800"')
    assert "MAC mismatch" in failure(IntegrityError, decrypt, edited, age_key.file, name="file.json")
