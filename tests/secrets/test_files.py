"""A repository read through Files. The git-secret and git-crypt ones were made by the real programs."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from keyhaul.errors import InputError, IntegrityError, NoKeyError
from keyhaul.secrets.files import Files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.open import open_source
from keyhaul.source.snapshot import Kind
from tests.support.keys import SECRET_DATA
from tests.support.pgp import gnupg_home
from tests.support.sops import CANARY, PLAIN, failure

FIXTURES = Path(__file__).parent.parent / "fixtures"
PGP_KEY = FIXTURES / "keys/throwaway.asc"
CRYPT_KEYS = [FIXTURES / "keys/git-crypt.key", FIXTURES / "keys/git-crypt-dev.key"]
CLEAR = {file.name: file.read_bytes() for file in (FIXTURES / "clear/app").iterdir()}


@pytest.fixture
def files_of():
    with ExitStack() as stack:
        yield lambda source, *keys: Files(
            open_source(str(source)), Opener(stack.enter_context(Keyring(keys)))
        )


def copy(name, repo):
    return shutil.copytree(FIXTURES / name, repo.path, dirs_exist_ok=True)


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("git-secret", [PGP_KEY]),
        ("git-secret-extension", [PGP_KEY]),
        ("git-crypt", [PGP_KEY]),
        ("git-crypt", CRYPT_KEYS),
    ],
)
def test_hidden_files_appear_in_clear_under_their_names(repo, files_of, name, keys, committed):
    copy(name, repo)
    repo.commit()
    files = files_of(repo.url if committed else repo.path, *keys)
    assert files.listing("app") == dict.fromkeys(CLEAR, Kind.FILE)
    assert files.decrypted() == []
    assert {each: files.read(f"app/{each}").data for each in CLEAR} == CLEAR
    assert files.read("app/secret.yaml").decryptions[0].scheme == name.removesuffix("-extension")
    assert (
        files.redactor.scrub(f"Secret database: {CANARY}, production-token")
        == "Secret database: <masked>, <masked>"
    )


@pytest.mark.parametrize(("name", "extension"), [("git-secret", ""), ("git-secret-extension", ".encrypted")])
def test_hidden_files_are_found_from_a_folder_below_the_mapping(files_of, monkeypatch, name, extension):
    monkeypatch.setenv("SECRETS_EXTENSION", extension)
    assert files_of(FIXTURES / name / "app", PGP_KEY).read("config").data == CLEAR["config"]


@pytest.mark.parametrize("name", ["git-secret", "git-secret-extension"])
def test_a_stale_clear_copy_is_ignored(repo, files_of, name):
    copy(name, repo)
    repo.write({"app/config": "stale"})
    assert files_of(repo.path, PGP_KEY).read("app/config").data == CLEAR["config"]


@pytest.mark.parametrize(
    ("name", "extension"), [("git-secret", ".secret"), ("git-secret-extension", ".encrypted")]
)
def test_a_missing_hidden_file_is_an_error_and_no_neighbour_stands_in(repo, files_of, name, extension):
    copy(name, repo)
    repo.remove(f"app/config{extension}")
    files = files_of(repo.path, PGP_KEY)
    assert "config" in files.listing("app")
    assert "git secret hide" in failure(InputError, files.read, "app/config")


def test_windows_line_endings_in_the_mapping_and_the_armor_change_nothing(repo, files_of):
    copy("git-secret", repo)
    for name in (".gitsecret/paths/mapping.cfg", "app/config.secret"):
        content = (repo.path / name).read_bytes()
        assert content.isascii()
        repo.write({name: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")})
    files = files_of(repo.path, PGP_KEY)
    assert set(files.listing("app")) == set(CLEAR)
    assert files.read("app/config").data == CLEAR["config"]


def test_a_clear_file_that_ends_in_secret_is_left_alone(repo, files_of):
    assert files_of(repo.write({"notes.secret": "clear"}).path).listing("") == {"notes.secret": Kind.FILE}


@pytest.mark.parametrize(("name", "expected"), [("git-secret", "no secret key"), ("git-crypt", "export-key")])
def test_without_a_key_files_are_listed_but_not_read(files_of, name, expected):
    files = files_of(FIXTURES / name)
    assert "secret.yaml" in files.listing("app")
    error = failure(NoKeyError, files.read, "app/secret.yaml")
    assert error.startswith("app/secret.yaml: no key opens this file")
    assert expected in error


def test_a_wrong_git_crypt_key_is_named(files_of):
    files = files_of(FIXTURES / "git-crypt", CRYPT_KEYS[1])
    assert "git-crypt-dev.key\tthe wrong key" in failure(NoKeyError, files.read, "app/secret.yaml")


def test_a_git_crypt_key_cut_anywhere_is_refused(files_of, tmp_path):
    whole = CRYPT_KEYS[0].read_bytes()
    for length in range(len(b"\0GITCRYPTKEY"), len(whole)):
        (tmp_path / "key").write_bytes(whole[:length])
        files = files_of(FIXTURES / "git-crypt", tmp_path / "key")
        assert "not a whole git-crypt key" in failure(IntegrityError, files.read, "app/config")


@pytest.mark.parametrize(
    ("name", "stored"), [("git-secret", "secret.yaml.secret"), ("git-crypt", "secret.yaml")]
)
def test_a_hidden_file_cut_anywhere_is_an_error(repo, name, stored):
    whole = (copy(name, repo) / "app" / stored).read_bytes()
    with Keyring([PGP_KEY]) as keyring:
        for length in range(len(whole)) if name == "git-secret" else range(len(b"\0GITCRYPT\0"), len(whole)):
            repo.write({f"app/{stored}": whole[:length]})
            files = Files(open_source(str(repo.path)), Opener(keyring))
            assert "app/secret.yaml" in failure((IntegrityError, NoKeyError), files.read, "app/secret.yaml")


def test_a_sops_file_inside_a_git_secret_file_is_opened_too(repo, files_of, age_key):
    with gnupg_home() as gnupg:
        key = gnupg.generate("cluster")
        repo.write({"file.yaml.secret": gnupg.encrypt(age_key.encrypt(PLAIN), key)})
        file = files_of(repo.path, key.file, age_key.file).read("file.yaml")
    assert (file.data, [each.scheme for each in file.decryptions]) == (PLAIN, ["git-secret", "sops"])


def test_a_file_is_decrypted_once_and_only_when_read(repo, files_of, age_key, other_key):
    repo.write({"ours.yaml": age_key.encrypt(PLAIN), "theirs.yaml": other_key.encrypt(PLAIN), "clear": "1"})
    files = files_of(repo.path, age_key.file)
    assert files.peek("theirs.yaml").sops is not None
    assert files.read("clear").data == b"1"
    with ThreadPoolExecutor(4) as pool:
        opened = list(pool.map(files.read, ["ours.yaml"] * 8))
    assert {id(file) for file in opened} == {id(file) for file in files.decrypted()}


def test_a_file_knows_which_of_its_values_were_encrypted(repo, files_of, age_key):
    text = f"kind: Secret\ntype: visible-type\nstringData:\n  list:\n  # note\n  - {CANARY}\n"
    files = files_of(repo.write({"f.yaml": age_key.encrypt(text, "f.yaml", *SECRET_DATA)}).path, age_key.file)
    file = files.read("f.yaml")
    value, secret = file.convert(*file.trees())
    assert (value["stringData"], secret) == ({"list": [CANARY]}, {("stringData", "list", 0)})
    assert files.redactor.scrub(f"visible-type {CANARY}") == "visible-type <masked>"
    assert CANARY not in repr([file, file.trees(), files.peek("f.yaml")])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.env", f"A={CANARY}\n"),
        ("f.env", f'A="{CANARY}"\n'),
        ("f.ini", f"[s]\na = {CANARY}\n"),
        ("f.json", f'{{"a": ["{CANARY}"]}}'),
        ("f.txt", f"{CANARY}\n"),
        ("f.conf", f"x: [\nexport A='{CANARY}'\n"),
    ],
)
def test_the_values_of_every_format_are_masked_once_read(repo, files_of, age_key, name, text):
    files = files_of(repo.write({name: age_key.encrypt(text, name)}).path, age_key.file)
    files.read(name)
    assert files.redactor.scrub(f"bad value {CANARY}.") == "bad value <masked>."


@pytest.mark.parametrize("path", ["absent", "folder", "../outside", "/etc/passwd"])
def test_only_files_of_the_source_can_be_read(repo, files_of, tmp_path, path):
    (tmp_path / "outside").touch()
    assert "no such file" in failure(InputError, files_of(repo.write({"folder/a": ""}).path).read, path)
