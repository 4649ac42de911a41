"""Which builds start no kustomize, and that nothing tells them from those that do."""

import json
import os
import shutil
import sys

import pytest

from keyhaul.build.kustomize import build
from keyhaul.build.kustomize.in_process import version
from keyhaul.masking.shown import masked
from keyhaul.programs.catalog import PACKAGES
from tests.support.flux import kustomization as flux_kustomization
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import CANARY, Hidden, kustomization, under, write_encrypted
from tests.support.manifests import config_map, secret, workload
from tests.support.rendering import bodies, followed, rendered
from tests.support.shortcut import always_run_kustomize
from tests.support.tools import call

WIDGET = "apiVersion: example.org/v1\nkind: Widget\nmetadata:\n  name: w\nspec:\n"
SIMPLE = {
    "kustomization.yaml": kustomization(resources=["a.yaml"], namespace="one"),
    "a.yaml": config_map("a"),
}


@pytest.fixture
def runs(monkeypatch):
    commands, run = [], build.run
    monkeypatch.setattr(build, "run", lambda command, **how: commands.append(command) or run(command, **how))
    return commands


def all_of(result):
    """As text, in which the order of keys and the types of numbers count."""
    objects = [
        (json.dumps([each.body, masked(each)]), each.mask, each.file, each.line, each.built_by)
        for each in result.manifests
    ]
    problems = [(each.code, str(each), each.details, each.hint) for each in result.errors]
    return objects, problems, [unit.skipped for unit in result.units]


def test_a_flux_unit_has_the_same_objects_masks_and_origins(repo, age_key, runs, monkeypatch):
    user = workload("web").replace("env: []", "envFrom: [{secretRef: {name: made}}]")
    own = kustomization(
        resources=["web.yaml", "db.yaml", "widget.yaml", "../base"],
        secretGenerator=[{"name": "made", "envs": ["a.env"]}],
        configMapGenerator=[{"name": "told", "files": ["token"]}],
        labels=[{"pairs": {"team": "a"}}],
    )
    patches = [
        {"patch": WIDGET + "  size: 2\n", "target": {"kind": "Widget"}},
        {"patch": "- {op: add, path: /spec/replicas, value: 3}", "target": {"kind": "Deployment"}},
    ]
    spec = {"targetNamespace": "apps", "components": ["../part"], "patches": patches}
    spec |= {"commonMetadata": {"labels": {"a": "b"}}, "postBuild": {"substitute": {"host": "h"}}}
    files = {
        "root/app.yaml": flux_kustomization("app", "app", **spec),
        "app/kustomization.yaml": own,
        "app/web.yaml": user,
        "app/db.yaml": Hidden(secret("db", password=CANARY), SECRET_DATA),
        "app/widget.yaml": Hidden(WIDGET + f"  key: {CANARY}\n  size: 1\n", ("--encrypted-regex", "^key$")),
        "app/a.env": Hidden(f"A={CANARY}\n"),
        "app/token": Hidden(CANARY),
        "app/unused.yaml": config_map("unused"),
        "part/kustomization.yaml": kustomization(kind="Component", resources=["b.yaml"]),
        "part/b.yaml": config_map("b", host="${host}"),
    }
    write_encrypted(repo, age_key, files | under("base", SIMPLE))
    ours = followed(repo, "root", key=age_key)
    assert (len(bodies(ours)), runs) == (8, [])
    assert CANARY not in json.dumps([masked(each) for each in ours.manifests])
    always_run_kustomize(monkeypatch)
    assert all_of(followed(repo, "root", key=age_key)) == all_of(ours)
    assert len(runs) == 2


@pytest.mark.parametrize(
    "objects",
    [
        WIDGET + "  day: 2024-01-01\n",
        WIDGET + "  text: >\n    a\n      b\n    c\n",
        WIDGET + "  a: {b: }\n",
        WIDGET + "  a: 1\n  a: 2\n",
        WIDGET + "  1: a\n",
        WIDGET + "  a: &a {b: 1}\n  c: {<<: *a}\n",
        WIDGET.replace("name: w", "name: w\n  annotations: {port: 80}"),
        WIDGET.replace("name: w", "name: w\n  annotations: {config.kubernetes.io/local-config: x}"),
        f"{WIDGET}---\n{WIDGET}",
        "apiVersion: v1\nkind: List\nitems: []\n",
        workload("web").replace("env: []", "env: text"),
        "a: [",
    ],
)
def test_what_kustomize_changes_or_refuses_is_left_to_it(repo, runs, objects):
    rendered(repo.write(SIMPLE | {"a.yaml": objects}))
    assert len(runs) == 1


@pytest.mark.parametrize("null", ["null", ""])
def test_a_patch_removes_all_annotations(repo, null):
    head = WIDGET.removesuffix("spec:\n")
    own = kustomization(resources=["a.yaml"], patches=[{"patch": f"{head}  annotations: {null}\n"}])
    result = rendered(repo.write({"kustomization.yaml": own, "a.yaml": head + "  annotations: {a: b}\n"}))
    assert [each.body["metadata"] for each in result.manifests] == [{"name": "w"}]


def test_a_flux_unit_imports_nothing_for_fetching_or_templating(repo):
    repo.write({"root/app.yaml": flux_kustomization("app", "app"), **under("app", SIMPLE)})
    script = "import os, sys, keyhaul.cli; os._exit = lambda _: print(*sys.modules); keyhaul.cli.main()"
    printed = call(sys.executable, "-c", script, "render", repo.path, "--path", "root").decode().split()
    assert "keyhaul.build.kustomize.in_process.layers" in printed
    assert {"ssl", "re2", "tarfile", "keyhaul.source.charts", "keyhaul.dialects.helm.inputs"}.isdisjoint(
        printed
    )


def test_an_object_that_keyhaul_refuses_gets_the_same_error(repo, runs, monkeypatch):
    repo.write(SIMPLE | {"a.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {a: 1}\n"})
    ours = rendered(repo)
    assert (len(ours.errors), runs) == (1, [])
    always_run_kustomize(monkeypatch)
    assert all_of(rendered(repo)) == all_of(ours)


def test_the_pinned_version_is_the_one_that_is_reproduced():
    assert PACKAGES["kustomize"] == f"kustomize={version.VERSION[1:]}"
    assert version.is_reproduced()


def test_a_wrapper_that_adds_an_option_gets_every_build(repo, tmp_path, monkeypatch):
    real, wrapper = shutil.which("kustomize"), tmp_path / "kustomize"
    wrapper.write_text(f'#!/bin/sh\nKUSTOMIZE_ENABLE_MANAGEDBY_LABEL=on exec {real} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert list(bodies(rendered(repo.write(SIMPLE)))[0]["metadata"]["labels"]) == [
        "app.kubernetes.io/managed-by"
    ]


def test_another_version_gets_every_build(repo, runs, tmp_path, monkeypatch):
    shutil.copy(shutil.which("kustomize"), other := tmp_path / "kustomize")
    other.write_bytes(other.read_bytes().replace(version.VERSION.encode(), b"v5.0.0"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert (len(bodies(rendered(repo.write(SIMPLE)))), len(runs)) == (1, 1)
