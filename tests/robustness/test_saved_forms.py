"""However an editor saved a file, it gives the same objects, or a message that names the cause."""

import codecs
from pathlib import Path

import pytest

from keyhaul.errors import KeyhaulError
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.creation_rules import parse_config
from tests.robustness.fuzzing import CANARY, words_of
from tests.robustness.memory import render_files
from tests.support import argo, flux
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest
from tests.support.rendering import bodies, names, rendered

FIXTURES = Path(__file__).parent.parent / "fixtures"
SAME = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "no final newline": lambda data: data.rstrip(b"\n"),
}
FORMS = SAME | {"UTF-16": lambda data: data.decode().encode("utf-16")}
SECRET = f"""\
apiVersion: v1
kind: Secret
metadata:
  name: db
stringData:
  # a note
  lines: |
    one
    two
  password: {CANARY}
"""
LAYOUTS = {
    "folder": lambda name: ("app", {}),
    "kustomization": lambda name: ("app", {"app/kustomization.yaml": f"resources:\n  - {name}\n"}),
    "Kustomization": lambda name: ("root", {"root/unit.yaml": flux.kustomization("app", "app")}),
    "Application": lambda name: ("root", {"root/unit.yaml": argo.application()}),
}


@pytest.fixture(scope="module", params=["clear", "encrypted"])
def stored(request, age_key):
    return (
        age_key.encrypt(SECRET, "a.yaml", *SECRET_DATA) if request.param == "encrypted" else SECRET.encode()
    )


def secrets_of(result):
    return [body.get("stringData") or body["data"] for body in bodies(result) if body["kind"] == "Secret"]


def assert_names_the_encoding(errors, file):
    (error,) = errors
    assert (error.file, "UTF-8" in words_of(error)) == (file, True), words_of(error)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", FORMS)
def test_a_manifest(stored, keyring, layout, form):
    path, others = LAYOUTS[layout]("a.yaml")
    others = {name: SAME.get(form, bytes)(text.encode()) for name, text in others.items()}
    result = render_files(others | {"app/a.yaml": FORMS[form](stored)}, keyring, path)
    if form in SAME:
        assert secrets_of(result) == [{"lines": "one\ntwo\n", "password": CANARY}]
    else:
        assert_names_the_encoding(result.errors, "app/a.yaml")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_upper_case_suffix(stored, keyring, layout):
    path, others = LAYOUTS[layout]("A.YAML")
    result = render_files(others | {"app/A.YAML": stored}, keyring, path)
    if layout == "Application":  # Argo CD passes it over
        assert "app/A.YAML: not applied" in argo.warnings_of(result)
        assert "lower case" in argo.warnings_of(result)
    else:
        assert secrets_of(result) == [{"lines": "one\ntwo\n", "password": CANARY}]


@pytest.mark.parametrize("form", FORMS)
def test_a_sourceignore(keyring, form):
    files = {f"root/{name}.yaml": config_map(name) for name in "abc"}
    result = render_files(files | {".sourceignore": FORMS[form](b"a.yaml\nc.yaml\n")}, keyring)
    if form in SAME:
        assert names(result) == ["b"]
    else:
        assert_names_the_encoding(result.errors, ".sourceignore")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("reader", ["clear", "encrypted", "ksops"])
def test_an_env_file(age_key, keyring, reader, form):
    data = b"A=1\nB=2\n" if reader == "clear" else age_key.encrypt("A=1\nB=2\n", "a.env")
    made = [{"metadata": {"name": "s"}, "envs": ["a.env"]}]
    files = {
        "root/kustomization.yaml": "secretGenerator: [{name: s, envs: [a.env]}]",
        "root/a.env": FORMS[form](data),
    }
    if reader == "ksops":
        files["root/kustomization.yaml"] = "generators: [k.yaml]"
        files["root/k.yaml"] = manifest("viaduct.ai/v1", "ksops", "k", secretFrom=made)
    result = render_files(files, keyring)
    if form in SAME:
        assert secrets_of(result) in ([{"A": "MQ==", "B": "Mg=="}], [{"A": "1", "B": "2"}])
    else:
        assert_names_the_encoding(result.errors, "root/a.env")


@pytest.mark.parametrize("form", FORMS)
def test_a_sops_config(age_key, form):
    data = f"creation_rules:\n  - path_regex: a$\n    age: >-\n      {age_key.recipient}\n".encode()
    if form in SAME:
        assert parse_config(SAME[form](data), ".sops.yaml") == parse_config(data, ".sops.yaml")
    else:
        with pytest.raises(KeyhaulError) as caught:
            parse_config(FORMS[form](data), ".sops.yaml")
        assert_names_the_encoding([caught.value], ".sops.yaml")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["age", "pgp"])
def test_a_key_file(age_key, tmp_path, kind, form):
    if kind == "age":
        key, files = age_key.file, {"root/a.yaml": age_key.encrypt(SECRET, "a.yaml", *SECRET_DATA)}
    else:
        hidden = (FIXTURES / "git-secret/app/secret.yaml.secret").read_bytes()
        key, files = FIXTURES / "keys/throwaway.asc", {"root/a.yaml.secret": hidden}
    (saved := tmp_path / "key").write_bytes(FORMS[form](key.read_bytes()))

    def opened_with(file):
        with Keyring([file]) as keyring:
            return secrets_of(render_files(files, keyring))

    if form in SAME:
        assert opened_with(saved) == opened_with(key) != []
    else:
        with pytest.raises(KeyhaulError) as caught:
            opened_with(saved)
        assert_names_the_encoding([caught.value], str(saved))


def test_an_encrypted_file_with_bare_carriage_returns(repo, age_key):
    encrypted = age_key.encrypt(SECRET)
    clean = bodies(rendered(repo.write({"a.yaml": encrypted}), key=age_key))
    assert bodies(rendered(repo.write({"a.yaml": encrypted.replace(b"\n", b"\r")}), key=age_key)) == clean
