"""`keyhaul.decrypt` and `keyhaul.load`, on files that the real tools wrote."""

import asyncio
import copy
import json
import pickle
import pprint
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import keyhaul
from tests.support.keys import AgeKey
from tests.support.pgp import gnupg_home
from tests.support.sops import Sops

SECRET = "hunter-two"
DOCUMENT = (
    f"db:\n  password: {SECRET}\n  port: 5432\n  tls: true\n  hosts: [a, {{b: {SECRET}}}]\nnone: null\n"
)


@pytest.fixture
def sealed(age_key, tmp_path):
    def seal(text=DOCUMENT, name="file.yaml", *options):
        (tmp_path / name).write_bytes(age_key.encrypt(text, name, *options))
        return tmp_path / name

    return seal


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", f"# note\n{DOCUMENT}day: 2020-01-02T03:04:05Z\nanswer: no\nratio: 0.5\n"),
        ("a.json", '{"a": [1, 2.5, "é", null], "b": {"c": false}}'),
        ("a.env", '# note\nA=1\nB="quoted"\nC=two\\nlines\n'),
        ("a.ini", "top = 1\n[db]\npassword = x\n"),
    ],
)
def test_each_format_reads_as_in_sops_with_no_program(
    name, text, sealed, age_key, tmp_path_factory, monkeypatch
):
    file, sops = sealed(text, name), Sops(tmp_path_factory.mktemp("sops"))
    plain = sops.decrypt(file.read_bytes(), name, age_key.file)
    data = json.loads(sops.decrypt(file.read_bytes(), name, age_key.file, "--output-type", "json"))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    assert keyhaul.decrypt(file) == plain
    assert keyhaul.load(str(file)) == data


def test_values_keep_their_types_and_own_keys_beat_merged_ones(sealed, age_key):
    text = "base: &base {a: 1, b: 2}\nmine:\n  a: 3\n  <<: *base\nratio: 1.0\n"
    data = keyhaul.load(sealed(text), keys=age_key.file)
    assert data == yaml.safe_load(text)
    assert type(data["ratio"]) is float


def test_one_of_several_documents_must_be_chosen(sealed, age_key):
    file = sealed("a: 1\n---\nb: 2\n")
    assert keyhaul.load(file, keys=age_key.file, document=1) == {"a": 1}
    assert keyhaul.load(file, keys=age_key.file, document=2) == {"b": 2}
    for document in (None, 0, 3, -1):
        with pytest.raises(keyhaul.InputError, match="has 2 documents"):
            keyhaul.load(file, keys=age_key.file, document=document)


def test_a_file_that_is_encrypted_whole_is_parsed_by_its_name(sealed, age_key, tmp_path):
    assert keyhaul.load(sealed("A=1\n", ".env.production"), keys=age_key.file) == {"A": "1"}
    blob = sealed(b"\xff\x00", "blob.bin")
    assert keyhaul.decrypt(blob, keys=age_key.file) == b"\xff\x00"
    with pytest.raises(keyhaul.InputError, match="its name does not say"):
        keyhaul.load(blob, keys=age_key.file)
    with gnupg_home() as gnupg:
        key = gnupg.generate("reader")
        (hidden := tmp_path / "values.yaml.secret").write_bytes(gnupg.encrypt(DOCUMENT.encode(), key))
        assert keyhaul.load(hidden, keys=key.file) == yaml.safe_load(DOCUMENT)


def test_results_work_as_data_and_show_nothing(sealed, age_key):
    file = sealed()
    data, raw = keyhaul.load(file, keys=[age_key.file]), keyhaul.decrypt(file, keys=age_key.file)
    copies = [data.copy(), copy.deepcopy(data), pickle.loads(pickle.dumps(data)), data | {}, {} | data]
    for each in (data, raw, data["db"], data["db"]["hosts"], data["db"]["hosts"].copy(), *copies):
        shown = f"{each} {each!r} {[each]} {pprint.pformat(each, width=5)}"
        assert SECRET not in shown
        assert "password" not in shown
    assert copies == [data] * 5
    assert type(data["db"]["password"]) is str
    assert (
        json.loads(json.dumps(data)) == yaml.safe_load(raw) == yaml.safe_load(yaml.safe_dump(data.reveal()))
    )


def test_errors_are_typed_and_carry_no_plaintext(sealed, age_key, tmp_path):
    good = sealed()
    (edited := tmp_path / "edited.yaml").write_bytes(
        good.read_bytes().replace(b"none:", b"x_unencrypted: 1\nn:")
    )
    (clear := tmp_path / "clear.yaml").write_text(DOCUMENT)
    cases = [
        (keyhaul.NoKeyError, good, ()),
        (keyhaul.IntegrityError, edited, age_key.file),
        (keyhaul.InputError, clear, age_key.file),
        (keyhaul.InputError, tmp_path / "absent.yaml", age_key.file),
        (keyhaul.InputError, sealed(f"a: [{SECRET}", "broken.yaml.enc"), age_key.file),
        (keyhaul.InputError, sealed(SECRET.encode() + b"\xff", "latin.yaml.enc"), age_key.file),
        (keyhaul.InputError, sealed(f"- {SECRET}", "list.yaml.enc"), age_key.file),
    ]
    for kind, file, keys in cases:
        with pytest.raises(kind) as caught:
            keyhaul.load(file, keys=keys)
        error = caught.value
        assert (error.file, error.__context__, error.__cause__) == (str(file), None, None)
        report = traceback.TracebackException(kind, error, error.__traceback__.tb_next, capture_locals=True)
        assert SECRET not in f"{error!r} {vars(error)} {''.join(report.format())}"
        assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def test_a_key_in_place_of_its_file_is_refused_and_not_repeated(sealed, age_key):
    with pytest.raises(ValueError, match="not its content") as caught:
        keyhaul.load(sealed(), keys=age_key.file.read_text().split()[-1])
    assert "AGE-SECRET" not in repr(caught.value)
    with pytest.raises(ValueError, match="empty path"):
        keyhaul.load("file.yaml", keys="")


def test_a_dash_is_a_file(sealed, age_key, tmp_path, monkeypatch):
    sealed().rename(tmp_path / "-")
    monkeypatch.chdir(tmp_path)
    assert keyhaul.load("-", keys=age_key.file)["db"]["port"] == 5432


def test_no_call_has_the_keys_of_another(sealed, age_key, tmp_path):
    file, stranger = sealed(), AgeKey.generate(tmp_path / "stranger.agekey")

    def password(key):
        try:
            return keyhaul.load(file, keys=key.file)["db"]["password"]
        except keyhaul.NoKeyError:
            return None

    async def in_a_loop():
        return password(age_key), password(stranger)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(password, [age_key, stranger] * 16)) == [SECRET, None] * 16
    assert asyncio.run(in_a_loop()) == (SECRET, None)
