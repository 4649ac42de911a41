import itertools

import pytest

from keyhaul.errors import IntegrityError, NoKeyError
from tests.support.keys import AgeKey
from tests.support.sops import PLAIN, decrypt, failure


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    return [AgeKey.generate(folder / str(number)) for number in range(3)]


def groups_of(keys):
    return [{"age": [key.recipient]} for key in keys]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.yaml", PLAIN),
        ("f.json", b'{\n\t"a": 1\n}\n'),
        ("f.env", b"A=1\n"),
        ("f.ini", b"[s]\na = 1\n"),
        ("f", b"1"),
    ],
)
def test_any_two_of_three_groups_open_the_file(sops, keys, name, text):
    encrypted = sops.encrypt(text, name, key_groups=groups_of(keys), shamir_threshold=2)
    for chosen in [*itertools.combinations(keys, 2), keys]:
        file = decrypt(encrypted, *(key.file for key in chosen), name=name)
        assert file.data == text
        assert [use.key for use in file.decryptions[0].keys] == [key.recipient for key in chosen[:2]]


def test_by_default_every_group_is_needed_and_the_missing_one_is_named(sops, keys):
    encrypted = sops.encrypt(key_groups=groups_of(keys))
    assert decrypt(encrypted, *(key.file for key in keys)).data == PLAIN
    headline, detail, _ = failure(NoKeyError, decrypt, encrypted, keys[0].file, keys[2].file).splitlines()
    assert headline == "file.yaml: 2 of its 3 key groups opened, and the file needs 3"
    assert detail.startswith("group 2: age ")


def test_two_keys_of_one_group_count_once(sops, keys):
    groups = [{"age": [keys[0].recipient, keys[1].recipient]}, *groups_of(keys[2:])]
    encrypted = sops.encrypt(key_groups=groups)
    assert "1 of its 2" in failure(NoKeyError, decrypt, encrypted, keys[0].file, keys[1].file)


@pytest.mark.parametrize("threshold", [b"1", b"2", b"4", b"x"])
def test_an_edited_threshold_opens_nothing(sops, keys, threshold):
    encrypted = sops.encrypt(key_groups=groups_of(keys), shamir_threshold=3)
    edited = encrypted.replace(b"threshold: 3", b"threshold: " + threshold)
    assert failure(IntegrityError, decrypt, edited, *(key.file for key in keys)).startswith("file.yaml")


def test_a_provider_that_keyhaul_lacks_is_named_and_passed_over(age_key):
    entry = b"sops:\n    future_kms:\n        - key_id: k1\n          enc: AAAA\n"
    encrypted = age_key.encrypt(PLAIN).replace(b"sops:\n", entry)
    assert decrypt(encrypted, age_key.file).data == PLAIN
    assert "future_kms k1\tkeyhaul does not support" in failure(NoKeyError, decrypt, encrypted)
