import json
import re
from pathlib import Path

import pytest

from tests.support.check import findings
from tests.support.encrypting import encrypt, run, secret
from tests.support.keys import AgeKey
from tests.support.sops import CANARY, decrypt
from tests.support.tools import call

RELEASE = f"""\
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: app
spec:
  values:
    token: {CANARY}
"""


@pytest.fixture(autouse=True)
def here(repo, monkeypatch):
    monkeypatch.chdir(repo.path)


@pytest.fixture
def key(home):
    return home / ".config/sops/age/keys.txt"


def test_makes_a_private_key_and_rules_that_sops_uses_and_never_again(key):
    first = run("init")
    assert (key.stat().st_mode & 0o777, key.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert list(key.parent.iterdir()) == [key]
    assert call("age-keygen", "-y", key).decode().strip() in first.stdout
    assert "Back the key up" in first.stdout
    assert "AGE-SECRET" not in first.output
    Path("a.yaml").write_text(secret())
    assert CANARY.encode() in decrypt(call("sops", "encrypt", "a.yaml")).data
    before = key.read_bytes(), Path(".sops.yaml").read_bytes()
    second = run("init")
    assert (key.read_bytes(), Path(".sops.yaml").read_bytes()) == before
    assert ("Using the age key" in second.stdout, "Kept" in second.stdout, second.stderr) == (True, True, "")


@pytest.mark.parametrize("options", [(), ("-pq",)])
def test_uses_the_key_that_is_there(key, options):
    key.parent.mkdir(parents=True)
    existing = AgeKey.generate(key, *options)
    run("init")
    assert existing.recipient in Path(".sops.yaml").read_text()
    assert CANARY.encode() in decrypt(encrypt(secret()).stdout_bytes).data


def test_uses_the_key_that_the_variable_names(key, age_key):
    assert age_key.recipient in run("init", env={"SOPS_AGE_KEY_FILE": str(age_key.file)}).stdout
    assert not key.exists()


@pytest.mark.parametrize("content", ["", CANARY, "-----BEGIN AGE ENCRYPTED FILE-----\n"])
def test_a_key_file_that_it_cannot_use_is_kept(key, content):
    key.parent.mkdir(parents=True)
    key.write_text(content)
    assert "never overwrites" in run("init", status=1).stderr
    assert (key.read_text(), Path(".sops.yaml").exists()) == (content, False)


def test_warns_of_an_open_key_file(key):
    run("init")
    key.chmod(0o644)
    assert "chmod 600" in run("init").stderr


def test_does_not_hide_the_rules_of_the_work_tree(repo, age_key):
    rules = f"creation_rules:\n- age: {age_key.recipient}\n"
    repo.write({".sops.yaml": rules, "apps/a": ""}).commit()
    assert "no rule encrypts to your key" in run("init", "apps").stderr
    assert (Path(".sops.yaml").read_text(), Path("apps/.sops.yaml").exists()) == (rules, False)


def test_a_missing_folder_makes_nothing(key):
    assert "no such folder" in run("init", "gone", status=1).stderr
    assert not key.exists()


def test_ordinary_files_can_be_encrypted_under_its_rules():
    run("init")
    as_json = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": CANARY}}
    files = {
        **dict.fromkeys(("db.yaml", "apps/shop/db.yml", "a/secret.sops.yaml"), secret()),
        "release.yaml": RELEASE,
        "db.json": json.dumps(as_json),
        **dict.fromkeys((".env", "app.ini", "tls.key"), f"A={CANARY}\n"),
    }
    for name, content in files.items():
        result = encrypt(content, name)
        assert (result.stderr, CANARY in result.stdout) == ("", False)
        assert CANARY.encode() in decrypt(result.stdout_bytes, name=name).data


def test_check_finds_nothing_in_the_clear_manifests_beside_a_secret(repo):
    run("init")
    encrypt(secret(), "secrets/db.yaml", "-i")
    head = "apiVersion: v1\nkind: {}\nmetadata:\n  name: a\n"
    repo.write(
        {
            "secrets/namespace.yaml": head.format("Namespace"),
            "secrets/keys.yaml": head.format("ConfigMap") + "data:\n  colour: blue\n",
            "chart/values.yaml": "data:\n  size: 1\n",
            "settings.env": "COLOUR=blue\n",
        }
    )
    assert findings(repo, "secrets") == []
    repo.write({"secrets/new.yaml": secret("new")})
    assert [each.file for each in findings(repo, "secrets")] == ["secrets/new.yaml"]


@pytest.mark.parametrize("folder", ["it's $HOME; `x`", "a=b,c"])
def test_the_printed_commands_give_the_cluster_the_key(cluster, tmp_path, folder):
    namespace, config = f"{cluster.name}-agent", tmp_path / folder
    printed = run("init", "--state-namespace", namespace, env={"XDG_CONFIG_HOME": str(config)}).stdout
    commands = [line for line in printed.splitlines() if line.startswith("  kubectl")]
    call("sh", "-ec", "\n".join(commands), env={"KUBECONFIG": str(cluster.kubeconfig)})
    template = '{{index .data "cluster.agekey" | base64decode}}'
    stored = cluster.kubectl("-n", namespace, "get", "secret", "keys", "-o", f"go-template={template}")
    assert stored == (config / "sops/age/keys.txt").read_text()


@pytest.mark.parametrize(
    ("form", "named"),
    [("{0}{1}{2}", None), ("{0}{1}{2}", 1), ("{0}{1}{2}", 2), ("# {3}\n{1}", 1), ("{3} {4}\n", 1)],
)
def test_the_cluster_gets_only_the_key_that_the_rules_name(cluster, tmp_path, key, form, named):
    keys = [AgeKey.generate(tmp_path / str(index), *["-pq"][: index == 2]) for index in range(3)]
    texts = [each.file.read_text() for each in keys]
    identities = [re.search("AGE-SECRET.*", text)[0] for text in texts]
    key.parent.mkdir(parents=True)
    key.write_text(form.format(*texts, *identities), newline="\r\n")
    if named:
        Path(".sops.yaml").write_text(f"creation_rules:\n- age: {keys[named].recipient}\n")
    printed = run("init", "--state-namespace", namespace := f"{cluster.name}-agent").stdout
    assert "AGE-SECRET" not in printed
    commands = [line for line in printed.splitlines() if "kubectl " in line]
    call("sh", "-ec", "\n".join(commands), env={"KUBECONFIG": str(cluster.kubeconfig)})
    template = '{{index .data "cluster.agekey" | base64decode}}'
    stored = cluster.kubectl("-n", namespace, "get", "secret", "keys", "-o", f"go-template={template}")
    assert stored == f"{identities[named or 0]}\n"
    (given := tmp_path / "given").write_text(stored)
    key.unlink()
    assert CANARY.encode() in decrypt(encrypt(secret()).stdout_bytes, given).data
