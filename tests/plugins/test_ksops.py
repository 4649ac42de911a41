"""KSOPS repositories, rendered by keyhaul and by the real kustomize with `keyhaul ksops` as its plugin."""

import base64
import sys
from pathlib import Path

import pytest

from keyhaul.build.choices import Choices
from keyhaul.build.godotenv import parse_godotenv
from keyhaul.errors import InputError
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import (
    CANARY,
    Hidden,
    clear_twin,
    kustomization,
    kustomize_build,
    under,
    write_encrypted,
)
from tests.support.manifests import annotated, config_map, manifest, pod_template, secret
from tests.support.rendering import bodies, failure, rendered

FORMS = {"legacy": None, "function": annotated("config.kubernetes.io/function", "exec:\n  path: ksops\n")}
HASHED = annotated("kustomize.config.k8s.io/needs-hash", "true")
MERGED = annotated("kustomize.config.k8s.io/behavior", "merge")


def generator(form="legacy", **fields):
    return manifest("viaduct.ai/v1", "ksops", "generator", FORMS[form], **fields)


def tree(form):
    pod = pod_template()["spec"] | {"volumes": [{"name": "v", "secret": {"secretName": "hashed"}}]}
    source = {
        "metadata": {"name": "from", "labels": {"number": 1}, **HASHED},
        "type": "example.com/type",
        "files": ["conf/app.yaml", "renamed=../token.txt", "A=../token.txt"],
        "binaryFiles": ["key.bin"],
        "envs": ["a.env"],
    }
    return {
        "base/kustomization.yaml": kustomization(resources=["pod.yaml"], generators=["plugins/ksops.yaml"]),
        "base/plugins/ksops.yaml": generator(
            form, files=["./hashed.yaml", "merged.yaml"], secretFrom=[source]
        ),
        "base/pod.yaml": manifest("v1", "Pod", "pod", spec=pod),
        "base/hashed.yaml": Hidden(secret("hashed", HASHED, a=CANARY) + config_map("second"), SECRET_DATA),
        "base/merged.yaml": Hidden(
            manifest("v1", "Secret", "merged", stringData={"inherited": "1"}, data={"kept": "MQ=="})
        ),
        "base/conf/app.yaml": Hidden("a: b\n"),
        "base/key.bin": Hidden(b"\xff\x00"),
        "base/a.env": Hidden('A="quoted"\nexport B="${A}-x" # note\n'),
        "token.txt": Hidden("token"),
        "overlay/kustomization.yaml": kustomization(
            resources=["../base"], generators=["ksops.yaml"], namespace="shop"
        ),
        "overlay/ksops.yaml": generator(form, files=["merged.yaml"]),
        "overlay/merged.yaml": Hidden(secret("merged", MERGED, added="2"), SECRET_DATA),
    }


@pytest.fixture
def plugin_environment(tmp_path, age_key, monkeypatch):
    """keyhaul, linked under the name ksops in both places where kustomize looks."""
    folder = tmp_path / "plugins/viaduct.ai/v1/ksops"
    folder.mkdir(parents=True)
    (folder / "ksops").symlink_to(Path(sys.executable).with_name("keyhaul"))
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    return {"KUSTOMIZE_PLUGIN_HOME": str(tmp_path / "plugins"), "SOPS_AGE_KEY_FILE": str(age_key.file)}


@pytest.mark.parametrize("form", FORMS)
def test_a_ksops_repository_needs_no_plugin(repo, age_key, form):
    objects = bodies(rendered(write_encrypted(repo, age_key, tree(form)), "overlay", key=age_key))
    by_name = {body["metadata"]["name"].partition("-")[0]: body for body in objects}
    assert (
        by_name["pod"]["spec"]["volumes"][0]["secret"]["secretName"]
        == by_name["hashed"]["metadata"]["name"]
        != "hashed"
    )
    assert (by_name["merged"]["stringData"], by_name["merged"]["data"]) == (
        {"added": "2", "inherited": "1"},
        {"kept": "MQ=="},
    )
    generated = by_name["from"]
    assert generated["stringData"] == {
        "app.yaml": "a: b\n",
        "renamed": "token",
        "A": "quoted",
        "B": "quoted-x",
    }
    assert generated["data"] == {"key.bin": base64.b64encode(b"\xff\x00").decode()}
    assert (generated["type"], generated["metadata"]["labels"]) == ("example.com/type", {"number": "1"})
    assert "annotations" not in generated["metadata"]


@pytest.mark.parametrize("form", FORMS)
def test_the_real_kustomize_runs_keyhaul_as_its_plugin(repo, age_key, plugin_environment, form):
    write_encrypted(repo, age_key, tree(form)).commit()
    built = kustomize_build(
        repo.path / "overlay", "--enable-alpha-plugins", "--enable-exec", env=plugin_environment
    )
    assert len(built) == 5
    (merged,) = [body for body in built if body["metadata"]["name"] == "merged"]
    assert merged["stringData"] == {"added": "2", "inherited": "1"}
    assert built == bodies(rendered(repo, "overlay", key=age_key))


def test_the_plugin_refuses_a_merge_whose_base_it_cannot_know(repo, age_key):
    component = kustomization(
        apiVersion="kustomize.config.k8s.io/v1alpha1", kind="Component", generators=["ksops.yaml"]
    )
    write_encrypted(repo, age_key, tree("legacy") | {"overlay/kustomization.yaml": component}).commit()
    keys = {"SOPS_AGE_KEY_FILE": age_key.file}
    result = keyhaul("ksops", "ksops.yaml", cwd=repo.path / "overlay", env=keys, status=1)
    assert ("a component's merge may drop keys" in result.err, result.out) == (True, "")


def test_names_equal_those_from_a_plugin_that_prints_the_clear_files(repo, age_key, tmp_path):
    files = tree("legacy") | {"base/plugins/ksops.yaml": generator(files=["hashed.yaml", "merged.yaml"])}
    plugin = tmp_path / "plugins/viaduct.ai/v1/ksops/ksops"
    plugin.parent.mkdir(parents=True)
    plugin.write_text(
        '#!/bin/sh\nsed -n \'s/^- //p\' "$1" | while read -r file; do echo ---; cat "$file"; done\n'
    )
    plugin.chmod(0o755)
    clear = clear_twin(write_encrypted(repo, age_key, files), age_key, files)
    expected = kustomize_build(
        clear.path / "overlay",
        "--enable-alpha-plugins",
        env={"KUSTOMIZE_PLUGIN_HOME": str(tmp_path / "plugins")},
    )
    (merged,) = [body for body in expected if body["metadata"]["name"] == "merged"]
    merged["stringData"]["inherited"] = "1"  # which kustomize drops
    assert bodies(rendered(repo, "overlay", key=age_key)) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs files or secretFrom"),
        ({"files": ["clear.yaml"]}, "clear.yaml: a KSOPS generator lists this file, but it is not encrypted"),
        ({"files": "a.yaml"}, "files: this must be a list of paths"),
        ({"secretFrom": [{"files": ["a=b=c"]}]}, "neither PATH nor KEY=PATH"),
        ({"files": ["../outside.yaml"]}, "leads outside the repository"),
    ],
)
def test_a_bad_generator_is_an_error_in_both_roles(repo, fields, message):
    repo.write(
        {
            "kustomization.yaml": kustomization(generators=["g.yaml"]),
            "g.yaml": generator(**fields),
            "clear.yaml": secret("s"),
        }
    ).commit()
    assert message in failure(rendered(repo))
    as_plugin = keyhaul("ksops", "g.yaml", cwd=repo.path, status=1)
    assert (message in as_plugin.err, as_plugin.out) == (True, "")


def test_a_field_that_ksops_would_drop_is_named(repo, age_key):
    files = {"g.yaml": generator(secretFrom=[{"metadata": {"name": "s"}, "file": ["typo"]}])}
    result = rendered(
        repo.write(under(".", files) | {"kustomization.yaml": kustomization(generators=["g.yaml"])})
    )
    assert [str(each) for each in result.warnings] == ["g.yaml: not honoured: secretFrom[0].file"]


def test_env_files_are_read_as_godotenv_reads_them(monkeypatch):
    monkeypatch.setenv("OUTSIDE", "leaked")
    lines = [
        "# note",
        "A=one",
        "B : two # c",
        "C='$A\\n'",
        'D="$A\\n\\"x\\"."',
        "E=\\$A $OUTSIDE${A}",
        "F=a#b",
        "G=",
    ]
    assert parse_godotenv("\r\n".join(lines)) == {
        "A": "one",
        "B": "two",
        "C": "$A\\n",
        "D": 'one\n"x".',
        "E": "$A one",
        "F": "a#b",
        "G": "",
    }
    for text in ("A-B=1", 'A="open'):
        with pytest.raises(InputError):
            parse_godotenv(text)


def env_values(line, result=None):
    owner = {"metadata": annotated(f"keyhaul.dev/as-{result}", "A") if result else {}}
    return parse_godotenv(f"{line}\nB=it's\n", Choices((owner,), "the generator"))


@pytest.mark.parametrize(
    ("text", "altered"),
    [
        ("'x'Hunter2=z", "x"),
        ('"x"Hunter2=$Q', "x"),
        ('"x"Hunter2"', "x"),
        ("'x' Hunter2=z", None),
        ("x\rHunter2=z", None),
        ('"Hunter2', None),
        ("'Hunter2", "Hunter2\nB=it"),
    ],
)
def test_no_piece_of_an_env_value_becomes_a_key(text, altered):
    assert env_values(f"A={text}", "stored") == {"A": text, "B": "it's"}
    for result in [None] if altered else [None, "altered"]:
        with pytest.raises(InputError, match="the value of A") as caught:
            env_values(f"A={text}", result)
        assert "Hunter2" not in f"{caught.value} {caught.value.hint}"
    if altered:
        assert env_values(f"A={text}", "altered") | {"B": ""} == {"A": altered, "B": ""}
