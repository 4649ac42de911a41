import asyncio
import base64
import re

import pytest

from keyhaul.dialects.paths import render
from keyhaul.engine.sync import sync
from keyhaul.errors import BugError, IntegrityError, NoKeyError
from keyhaul.kube.config import ClusterConfig
from keyhaul.masking.shown import masked
from keyhaul.secrets.git_crypt import MAGIC
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.source.folder import FolderSnapshot
from keyhaul.state.settings import SyncName, SyncSettings
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import kustomization
from tests.support.manifests import secret


def opened(data, name="file.yaml", keyring=None):
    opener = Opener(keyring or Keyring.empty(), stands_in=True)
    return opener.open(opener.peel(name, data, is_pgp=False))


def values(data):
    file = opened(data)
    return file.convert(file.trees()[0])[0]


def rendered(repo):
    return render(FolderSnapshot(repo.path), Opener(Keyring.empty(), stands_in=True))


def test_they_keep_types_and_follow_the_ciphertext(age_key):
    text = "a: text\nb: 1\nc: 1.5\nd: true\ne:\n# note\n- text\nf_unencrypted: clear\n"
    data = age_key.encrypt(text)
    body = values(data)
    assert [type(each) for each in body.values()] == [str, int, float, bool, list, str]
    assert [key for key in body if holds_stand_in(body[key])] == ["a", "b", "c", "e"]
    assert len(body["e"]) == 1
    assert body == values(data)
    assert len({body["a"], body["e"][0], values(age_key.encrypt(text))["a"]}) == 3


def test_a_text_is_a_name_and_base64_of_a_name(age_key):
    for text in values(age_key.encrypt("".join(f"k{n}: v\n" for n in range(200)))).values():
        decoded = base64.b64decode(text, validate=True).decode()
        assert re.fullmatch("[a-z][a-z0-9]{,52}", text)
        assert re.fullmatch("[a-z]+", decoded)
        assert holds_stand_in(f"https://{decoded}/")
        assert holds_stand_in(base64.b64encode(f"a={text}".encode()).decode())
    assert not holds_stand_in({"a": ["text", "dGV4dA==", "é", 8080, None, True]})


@pytest.mark.parametrize(
    ("name", "text", "shape"),
    [
        ("a.env", "A=b\n", r"A=\w{24}\n"),
        ("a.ini", "[s]\na = b\n", r"\[s\]\na = \w{24}\n"),
        ("a.json", '{"a": "b"}', r'\{\s*"a": "\w{24}"\s*\}\s*'),
        ("a.bin", "anything", r"# \w+\n"),
    ],
)
def test_each_format(age_key, name, text, shape):
    file = opened(age_key.encrypt(text, name), name)
    assert re.fullmatch(shape, file.data.decode())
    assert isinstance(file.unopened, NoKeyError)
    assert holds_stand_in(list(file.secret_values()))


def test_a_key_at_hand_is_used_unless_the_keyring_is_empty(age_key, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(age_key.file))
    data = age_key.encrypt("a: b\n")
    with Keyring() as keyring:
        file = opened(data, keyring=keyring)
    assert (file.data, file.unopened) == (b"a: b\n", None)
    assert opened(data).unopened


def test_damage_is_not_hidden(age_key):
    with pytest.raises(IntegrityError, match="in clear"):
        opened(b"added: by hand\n" + age_key.encrypt("a: b\n"))


def test_wholly_encrypted_secrets_pass_through_ksops(repo, age_key):
    hashed = {"annotations": {"kustomize.config.k8s.io/needs-hash": "true"}}
    generator = "apiVersion: viaduct.ai/v1\nkind: ksops\nmetadata: {name: g}\nfiles: [a.yaml, b.yaml]\n"
    repo.write({f"{name}.yaml": age_key.encrypt(secret(name, hashed, key="value")) for name in "ab"})
    result = rendered(
        repo.write({"kustomization.yaml": kustomization(generators=["g.yaml"]), "g.yaml": generator})
    )
    assert [file.path for file in result.stood_in] == ["a.yaml", "b.yaml"]
    assert [each.id.type for each in result.manifests] == [("", "Secret")] * 2
    assert all(re.fullmatch(r"\w{24}-\w{10}", each.id.name) for each in result.manifests)
    assert not holds_stand_in(masked(result.manifests[0])["stringData"])


def test_a_git_crypt_file_is_opaque(repo):
    result = rendered(repo.write({"a.json": MAGIC + bytes(40)}))
    assert (result.errors, result.manifests) == ([], [])
    assert [(file.path, file.is_opaque) for file in result.stood_in] == [("a.json", True)]


@pytest.mark.parametrize("dry_run", [False, True])
def test_sync_refuses_them_before_it_looks_at_a_cluster(repo, age_key, dry_run):
    repo.write({"a.yaml": age_key.encrypt(secret("a", key="value"), "a.yaml", *SECRET_DATA)})
    nowhere = ClusterConfig({"server": "http://127.0.0.1:9"}, {})
    with pytest.raises(BugError, match="stand-ins"):
        asyncio.run(
            sync(lambda _: rendered(repo), nowhere, SyncSettings(SyncName("a", "b"), dry_run=dry_run))
        )
