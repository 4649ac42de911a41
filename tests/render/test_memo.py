"""From one pass to the next, only what changed is decrypted and built again."""

import pytest

from keyhaul.build.context import RenderSettings
from keyhaul.build.kustomize import build
from keyhaul.masking.shown import masked
from keyhaul.memo import Memo
from keyhaul.secrets import opener
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.source.folder import FolderSnapshot
from keyhaul.tree.whole import render_whole
from tests.support.kustomize import CANARY, kustomization
from tests.support.manifests import config_map, secret
from tests.support.rendering import bodies
from tests.support.shortcut import always_run_kustomize


@pytest.fixture
def one_pass(repo, age_key, monkeypatch):
    """Gives the render, the number of files decrypted, and the number of kustomize runs."""
    always_run_kustomize(monkeypatch)
    work, memo = [], Memo()
    for module, name in ((opener, "decrypt_documents"), (build, "run")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, real=real, name=name, **k: work.append(name) or real(*a, **k)
        )

    def run():
        work.clear()
        memo.new_pass()
        with Keyring([age_key.file]) as keyring:
            result = render_whole(
                FolderSnapshot(repo.path), opener.Opener(keyring, memo=memo), (), RenderSettings()
            )
        return result, work.count("decrypt_documents"), work.count("run")

    return run


def test_an_unchanged_pass_does_no_work_and_still_knows_its_secrets(repo, age_key, one_pass):
    embedded = age_key.encrypt(f"token: {CANARY}-inner\n").decode()
    repo.write({"plain.yaml": age_key.encrypt(config_map("plain", a=f"{CANARY}-plain"))})
    repo.write({"outer.yaml": secret("outer", **{"inner.yaml": embedded})})
    repo.write({"k/kustomization.yaml": kustomization(resources=["a.yaml"], namePrefix="k-")})
    repo.write({"k/a.yaml": age_key.encrypt(config_map("built", a=f"{CANARY}-built"))})
    first, *work = one_pass()
    assert work == [3, 2]  # the second on decoys
    for _ in range(3):
        again, *work = one_pass()
        assert work == [0, 0]
    assert bodies(again) == bodies(first)
    assert sorted(each.path for each in again.decrypted) == sorted(each.path for each in first.decrypted)
    assert CANARY not in str([masked(each) for each in again.manifests])
    assert CANARY not in again.redactor.scrub(f"{CANARY}-plain {CANARY}-inner {CANARY}-built")


def test_a_change_to_any_input_is_seen(repo, age_key, one_pass):
    generator = [{"name": "made", "envs": ["../common/.env"]}]
    repo.write({"k/kustomization.yaml": kustomization(configMapGenerator=generator), "common/.env": "a=1\n"})
    repo.write({name: age_key.encrypt(secret(name[0], a="old")) for name in ("a.yaml", "b.yaml")})
    one_pass()
    repo.write({"common/.env": "a=2\n", "b.yaml": age_key.encrypt(secret("b", a="new"))})
    result, *work = one_pass()
    assert work == [1, 1]
    assert [each.get("stringData") or each["data"] for each in bodies(result)] == [
        {"a": "old"},
        {"a": "new"},
        {"a": "2"},
    ]


def test_what_a_pass_did_not_use_is_forgotten():
    memo, made = Memo(), []
    for used in ("a", "a", "b", "b", "a"):
        memo.new_pass()
        memo.within("scope").get(used, lambda used=used: made.append(used))
    assert made == ["a", "b", "a"]


def test_the_partial_output_of_a_killed_build_is_neither_used_nor_kept(repo, one_pass, monkeypatch, tmp_path):
    repo.write({"kustomization.yaml": kustomization(resources=["a.yaml"], namePrefix="k-")})
    repo.write({"a.yaml": config_map("a") + config_map("b")})
    (tmp_path / "kustomize").write_text(f"#!/bin/sh\necho '{config_map('k-a')}'; kill -KILL $$\n")
    (tmp_path / "kustomize").chmod(0o700)
    with monkeypatch.context() as during:
        during.setenv("PATH", str(tmp_path), prepend=":")
        broken = one_pass()[0]
    assert (broken.manifests, len(broken.errors)) == ([], 1)
    assert len(bodies(one_pass()[0])) == 2
