"""The promises about ciphertext and plaintext, from end to end."""

import base64
import gzip
import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from keyhaul.demo import KEYS, example
from tests.support.cluster import actions, codes
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import config_map, manifest, pod_template, secret, workload
from tests.support.relay import refusal

CANARY = "canary-7f3a9c1e5b"
ENCODED = base64.b64encode(CANARY.encode()).decode()


def assert_clean(*texts):
    for text in texts:
        for spelling in (CANARY, ENCODED, hashlib.sha256(CANARY.encode()).hexdigest()):
            assert spelling not in text


def damaged(kind, age_key, tmp_path):
    text = secret("db", password="new")
    whole = age_key.encrypt(text, "db.yaml", *SECRET_DATA).decode()
    return {
        "wrong key": lambda: AgeKey.generate(tmp_path / "other.agekey").encrypt(text),
        "broken MAC": lambda: whole.replace("name: db", "name: renamed"),
        "cut in the metadata": lambda: whole[: whole.index("    mac:")],
        "cut before the metadata": lambda: whole[: whole.index("sops:")],
        "cut in a value": lambda: whole[: whole.index(",iv:")],
        "pasted value": lambda: secret("db", password=re.search(r"ENC\[.*?\]", whole)[0]),
    }[kind]()


@pytest.mark.parametrize(
    ("kind", "code", "form"),
    [
        (
            "wrong key",
            "no-key",
            r"db.yaml: no key opens this file\n  age age1\S+ +not among the 1 identity in \S+\nhint: pass .+",
        ),
        ("broken MAC", "integrity", r"db.yaml: MAC mismatch: .*"),
        ("cut in the metadata", "integrity", r"db.yaml: .*no MAC"),
        (
            "cut before the metadata",
            "ciphertext",
            r"db.yaml:\d+: Secret/db: stringData.password: .*still encrypted.*",
        ),
        ("cut in a value", "ciphertext", r"db.yaml:\d+: Secret/db: stringData.password: .*still encrypted.*"),
        ("pasted value", "ciphertext", r"db.yaml:\d+: Secret/db: stringData.password: .*still encrypted.*"),
    ],
)
def test_a_bad_file_gives_an_error_and_nothing_is_written_or_pruned(
    cluster, relay, repo, age_key, tmp_path, kind, code, form
):
    cluster.sync(repo.write({"db.yaml": secret("db", password="old"), "going.yaml": config_map("going")}))
    repo.write({"db.yaml": damaged(kind, age_key, tmp_path), "new.yaml": config_map("new")}).remove(
        "going.yaml"
    )
    relay.requests.clear()
    result = cluster.sync(repo, "--keys", age_key.file, "--prune", "--allow-mass-prune", status=1)
    assert codes(result) == [code]
    assert re.fullmatch(rf"error: {form}\nhint: .+\n", result.err)
    records = f"/api/v1/namespaces/keyhaul/secrets/keyhaul-{cluster.name}"  # of lockdown, pins and signatures
    asked = sorted((each.method, each.path) for each in relay.requests)
    bootstrap = "/apis/source.toolkit.fluxcd.io/v1/namespaces/flux-system/gitrepositories/flux-system"
    endings = ("", ".control", ".signers", ".verified")
    assert asked == [*(("GET", records + each) for each in endings), ("GET", bootstrap)]
    assert (cluster.secret("db"), cluster.names()) == ({"password": "old"}, ["going"])


def test_a_healthy_path_is_applied_beside_a_failed_one(cluster, repo, age_key):
    repo.write(
        {
            "good/a.yaml": config_map("good"),
            "bad/a.yaml": age_key.encrypt(secret("s", a="b")),
            "bad/b.yaml": config_map("b"),
        }
    )
    assert actions(cluster.sync(repo, "--path", "good", "--path", "bad", status=1)) == {"good": "created"}


def test_a_git_secret_file_reaches_the_cluster_beside_ordinary_ones(cluster, repo):
    with example() as folder:
        shutil.copytree(folder, repo.path, dirs_exist_ok=True)
    repo.commit()
    cluster.sync(repo.url, "--keys", KEYS)
    assert (
        base64.b64decode(cluster.get("secrets", "mail", "shop")["data"]["password"]) == b"demo-mail-password"
    )
    assert cluster.get("deployments", "web", "shop")


@pytest.fixture
def recorded_arguments(tmp_path, monkeypatch):
    """Puts a recorder in front of the programs that a sync starts."""
    log, folder = tmp_path / "arguments.log", tmp_path / "bin"
    folder.mkdir()
    for name in ("git", "gpg"):
        (folder / name).write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {shutil.which(name)} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return log


def test_a_canary_is_in_no_output_and_on_no_disk(
    cluster, repo, age_key, home, tmp_path, monkeypatch, recorded_arguments
):
    for variable in ("TMPDIR", "KEYHAUL_STAGING_DIR"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("KEYHAUL_KEYS", str(age_key.file))
    objects = {
        "secret": secret("db", password=CANARY),
        "data": manifest("v1", "Secret", "encoded", data={"password": ENCODED}),
        "map": config_map("settings", url=f"postgres://app:{CANARY}@db"),
        # The real server echoes each of these values as it rejects them.
        "label": config_map("label", {"labels": {"a": f"{CANARY} !"}}),
        "number": workload("number", replicas=CANARY),
        "choice": workload("choice", strategy={"type": CANARY}),
        "shape": manifest("v1", "ConfigMap", "shape", data={"a": [CANARY]}),
        "type": manifest(
            "v1", "Service", "type", spec={"type": f'"{CANARY}"\n<second line>', "ports": [{"port": 1}]}
        ),
    }
    repo.write({f"{name}.yaml": age_key.encrypt(text) for name, text in objects.items()}).commit()

    results = [
        cluster.sync(repo.url, "--dry-run", status=1),
        cluster.sync(repo.url, status=1),
        cluster.sync(repo, "-o", "text", "--verbose", status=1),
        cluster.status("--verbose", status=1),
        cluster.status("-o", "json", status=1),
        keyhaul("render", repo.url, "--verbose"),
        keyhaul("render", repo.path, "-o", "json"),
    ]

    assert cluster.secret("db") == cluster.secret("encoded") == {"password": CANARY}
    assert list(actions(results[1]).values()).count("failed") == 5
    assert f"ConfigMap/{cluster.name}/label" in results[1].err
    assert 'metadata.labels: Invalid value: "<masked>"' in results[1].err
    assert_clean(*(text for result in results for text in (result.out, result.err)))
    assert "fetch" in recorded_arguments.read_text()
    files = [path for folder in (home, tmp_path) for path in folder.rglob("*") if path.is_file()]
    assert any(".cache/keyhaul/git" in str(path) for path in files)
    assert_clean(*(Path(path).read_bytes().decode("latin-1") for path in files))
    assert_clean(gzip.decompress(base64.b64decode(cluster.inventory_secret()["data"]["inventory"])).decode())
    assert_clean(json.dumps(cluster.get("secrets", "db")["metadata"]))
    assert CANARY in keyhaul("render", repo.url, "--show-secrets").out


@pytest.mark.parametrize("encrypted", [True, False])
def test_a_server_that_echoes_the_request_leaks_nothing(cluster, relay, repo, age_key, encrypted):
    text = secret("db", password=CANARY)
    relay.intercept = lambda request: (
        request.method == "PATCH" and refusal(400, "BadRequest", f"denied: {request.body!r}")
    )
    result = cluster.sync(
        repo.write({"db.yaml": age_key.encrypt(text) if encrypted else text}),
        "--keys",
        age_key.file,
        status=1,
    )
    assert '"password":"<masked>"' in result.err
    assert_clean(result.out, result.err)


def test_the_old_value_of_a_rotated_secret_is_not_echoed(cluster, repo, age_key):
    def pod(value, label):
        text = manifest(
            "v1", "Pod", "pod", {"labels": {"a": label}}, spec=pod_template(PASSWORD=value)["spec"]
        )
        account = manifest("v1", "ServiceAccount", "default")
        return {"pod.yaml": age_key.encrypt(account + text, "pod.yaml", "--encrypted-regex", "^value$")}

    cluster.sync(repo.write(pod(CANARY, "valid")), "--keys", age_key.file)
    result = cluster.sync(repo.write(pod("rotated", "not valid")), "--keys", age_key.file, status=1)
    assert "spec: cannot be changed in place" in result.err
    assert_clean(result.out, result.err)
