"""keyhaul's plaintext is the real sops's, byte for byte, except where sops loses data."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

from keyhaul.yamlio.objects import load_yaml
from tests.support.random_files import RULES, RandomFiles
from tests.support.sops import RefusedError, Sops, decrypt
from tests.support.tools import OLDER_SOPS, SOPS

CORPUS = Path(__file__).parent.parent / "corpus"
CASES = json.loads((CORPUS / "cases.json").read_bytes())


def encrypt_case(sops, case, key):
    words, rule = list(case["args"]), {}
    while words:
        flag = words.pop(0)
        rule[flag[2:].replace("-", "_")] = flag == "--mac-only-encrypted" or words.pop(0)
    return sops.encrypt((CORPUS / case["file"]).read_bytes(), case["file"], age=key.recipient, **rule)


@pytest.mark.parametrize("release", [SOPS, *OLDER_SOPS])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_the_corpus_decrypts_as_sops_decrypts_it(sops, programs, age_key, case, release):
    name, writer = case["file"], Sops(sops.folder, programs[release] / "sops")
    encrypted = encrypt_case(writer, case, age_key)
    # The newest sops cannot read the wrapped keys in an older one's INI files.
    reader = writer if name.endswith(".ini") else sops
    assert decrypt(encrypted, age_key.file, name=name).data == reader.decrypt(encrypted, name, age_key.file)


def without_comment_text(plaintext: bytes, reference: bytes) -> list[bytes]:
    """Its lines, with the text left out of each comment that sops failed to decrypt."""
    pairs = zip(plaintext.split(b"\n"), reference.split(b"\n"), strict=True)
    return [line[: line.index(b"#")] if b"#ENC[" in theirs else line for line, theirs in pairs]


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *(("yaml", seed) for seed in range(56)),
        *((kind, seed) for kind in ("json", "env", "ini") for seed in range(14)),
        *(("bin", seed) for seed in range(7)),
    ],
)
def test_random_files_decrypt_as_sops_decrypts_them(sops, age_key, kind, seed):
    name, files = f"file.{kind}", RandomFiles(seed)
    rule = {"age": age_key.recipient, "mac_only_encrypted": seed % 2 == 1, **RULES[seed % len(RULES)]}
    for _ in range(5):  # now and then sops moves a marker comment, and cannot read its own file
        encrypted = sops.encrypt(getattr(files, kind)(), name, **rule)
        with suppress(RefusedError):
            expected = sops.decrypt(encrypted, name, age_key.file)
            break
    plaintext = decrypt(encrypted, age_key.file, name=name).data
    assert without_comment_text(plaintext, expected) == without_comment_text(expected, expected)
    assert b"ENC[" not in plaintext


@pytest.mark.parametrize("rule", [{}, {"encrypted_regex": "^none$"}], ids=["encrypted", "clear"])
@pytest.mark.parametrize(
    "text",
    [
        "annotations: {} # beside an empty map\ntolerations: [] # beside an empty list\nlast: 1\n",
        "list:\n- {} # a\n- [1] # b\n- 2\n",
        "containers:\n  # above the list\n  - name: a # beside its first key\n",
        'config: "\\ufeff[section]\\u00a0a b\\n"\n',
        f"? {'k' * 130}\n:\n  a: [1]\n",
    ],
)
def test_keeps_the_oddities_of_sops(sops, age_key, text, rule):
    encrypted = sops.encrypt(text.encode(), age=age_key.recipient, **rule)
    assert decrypt(encrypted, age_key.file).data == sops.decrypt(encrypted, "file.yaml", age_key.file)


def test_decrypts_a_comment_that_sops_leaves_encrypted(sops, age_key):
    encrypted = age_key.encrypt("a:\n  b:\n    c: 1\n  # old: 2\n\nd: 3\n")
    theirs = sops.decrypt(encrypted, "file.yaml", age_key.file)
    assert b"#ENC[" in theirs
    assert decrypt(encrypted, age_key.file).data == re.sub(rb"#ENC.*", b"# old: 2", theirs)


@pytest.mark.parametrize("text", ['a: "\\tx\\ny"\n', 'l:\n- " x\\ny"\n', 'l:\n- a: "\\n x"\n'])
def test_keeps_the_strings_that_sops_garbles_on_output(age_key, text):
    assert load_yaml(decrypt(age_key.encrypt(text), age_key.file).data) == load_yaml(text.encode())


FAILURES = json.loads((CORPUS / "sops-failures.json").read_bytes())
CHANGED_ON_ENCRYPTION = [
    case
    for case in FAILURES
    if case["outcome"] == "silently changed"
    and case["name"] not in ("lead-tab.yaml", "list-item-leading-space.yaml")
]


@pytest.mark.parametrize("case", CHANGED_ON_ENCRYPTION, ids=lambda case: case["name"])
def test_what_sops_changed_while_encrypting_comes_back_as_it_was_stored(age_key, case):
    encrypted = age_key.encrypt(case["input"], case["name"], *case["args"])
    assert decrypt(encrypted, age_key.file, name=case["name"]).data.decode() == case["decrypted"]


@pytest.mark.parametrize("name", ["file.yaml", "file.json", "file.env", "file.ini", "file.bin"])
def test_a_file_is_recognised_under_any_name(sops, age_key, name):
    encrypted = age_key.encrypt(getattr(RandomFiles(1), name.removeprefix("file."))(), name)
    assert decrypt(encrypted, age_key.file, name="renamed").data == sops.decrypt(
        encrypted, name, age_key.file
    )


@pytest.mark.parametrize(
    "text",
    [
        "sops:\n  enabled: true\nlastmodified: now\n",
        '{"sops": 1, "lastmodified": 2}',
        "[sops]\nx = lastmodified",
    ],
)
def test_a_clear_file_that_mentions_sops_is_left_alone(text):
    file = decrypt(text.encode())
    assert (file.data, file.decryptions) == (text.encode(), ())
