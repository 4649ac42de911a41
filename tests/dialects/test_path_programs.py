"""A path that is a chart or Jsonnet."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from keyhaul.cli.root import root
from tests.support.argo import application, follow_root, names_of, synced_application
from tests.support.manifests import annotated, config_map
from tests.support.sops import CANARY
from tests.support.tools import call
from tests.support.trees import kustomization

CHART = {
    "top/Chart.yaml": "apiVersion: v2\nname: platform\nversion: 1.0.0\n",
    "top/values.yaml": "kept: 1\n",
    "top/templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n"
    "data:\n  namespace: {{ .Release.Namespace }}\n  values: {{ toJson .Values | quote }}\n",
}
ODD = {"key": "a\x7f\x85 \u2028 \uffff\U0001f600"}
"""The server reads an applied object as YAML."""
JSONNET = "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: '%s'}}"


def run(*arguments, status=0):
    result = CliRunner().invoke(root, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result


def objects(repo, *options):
    return list(filter(None, yaml.safe_load_all(run("render", repo.path, *options).stdout)))


def names(repo, *options):
    return [each["metadata"]["name"] for each in objects(repo, *options)]


def refusal(repo, *options):
    return " ".join(run("render", repo.path, *options, status=1).stderr.split())


def test_a_chart_gets_its_options(repo, age_key):
    repo.write(CHART | {"top/more.yaml": "a: 1\nb: 1\n", "secrets.yaml": age_key.encrypt(f"b: {CANARY}\n")})
    assert names(repo, "--path=top") == ["platform"]
    options = ["--path=top", "-nshop", "--release-name=mine", "--values=more.yaml", "--values=/secrets.yaml"]
    options += ["--set=c.d=2,e={x}", "--set-string=f=3", f"--keys={age_key.file}"]
    (body,) = objects(repo, *options, "--show-secrets")
    assert (body["metadata"]["name"], body["data"]["namespace"]) == ("mine", "shop")
    assert json.loads(body["data"]["values"]) == {
        "a": 1,
        "b": CANARY,
        "c": {"d": 2},
        "e": ["x"],
        "f": "3",
    } | {"kept": 1}
    assert CANARY not in str(objects(repo, *options))
    found = json.loads(
        run("explain", "secrets.yaml", "--in", repo.path, "--no-cluster", "-ojson", *options).stdout
    )
    assert [each["name"] for each in found["objects"]] == ["mine"]


def test_a_chart_is_not_taken_up_by_mistake(repo, age_key):
    repo.write(CHART | {"plain/a.yaml": config_map("plain")})
    assert "give --release-name" in refusal(repo, "--path=top", "--path=plain")
    assert names(repo, "--path=top", "--path=plain", "--release-name=mine") == ["mine", "plain"]
    assert names(repo) == ["plain"]
    assert "is not a chart" in refusal(repo, "--path=plain", "--set=a=b")
    assert "gone.yaml does not exist" in refusal(repo, "--path=top", "--values=gone.yaml")
    repo.write({"top/secrets.yaml": age_key.encrypt("a: b\n")})
    assert "with --values" in refusal(repo, "--path=top")


def test_jsonnet_gets_its_options(repo):
    data = "{all: std.toString([std.extVar('a'), std.extVar('b'), c, d, import 'x.libsonnet'])}"
    repo.write(
        {"top/a.jsonnet": f"function(c, d) {JSONNET % 'a'} + {{data: {data}}}", "lib/x.libsonnet": "5"}
    )
    options = ["ext-str=a=1", "ext-code=b=2", "tla-str=c=3", "tla-code=d=4", "lib=lib"]
    for path in ("top", "top/a.jsonnet"):
        (body,) = objects(repo, f"--path={path}", *(f"--jsonnet-{each}" for each in options))
        assert body["data"] == {"all": '["1", 2, "3", 4, 5]'}


@pytest.mark.parametrize(
    ("files", "unasked", "option", "asked"),
    [
        (["a.jsonnet", "sub/b.jsonnet", ".c.jsonnet"], ["a"], "--jsonnet-recurse", ["a", "b"]),
        (["a.jsonnet", "b.yaml"], "pass --jsonnet,", "--jsonnet", ["a", "b"]),
        (["sub/b.jsonnet"], "pass --jsonnet-recurse", "--jsonnet-recurse", ["b"]),
        (["a.yaml", "sub/b.jsonnet"], ["a"], "--jsonnet", ["a"]),
    ],
)
def test_jsonnet_is_not_taken_up_by_mistake(repo, files, unasked, option, asked):
    for file in map(Path, files):
        repo.write({str(file): config_map(file.stem) if file.suffix == ".yaml" else JSONNET % file.stem})
    assert unasked in refusal(repo) if isinstance(unasked, str) else names(repo) == unasked
    assert sorted(names(repo, option)) == asked


def test_a_unit_for_the_path_says_what_becomes_of_its_jsonnet(repo):
    options = {"jsonnet": {"tlas": [{"name": "name", "value": "made"}]}}
    repo.write({"root/a.jsonnet": f"function(name) {JSONNET % ''} + {{metadata: {{name: name}}}}"})
    result = follow_root(repo, application(source={"path": "root", "directory": options}))
    assert names_of(result) == ["app", "made"]
    result = follow_root(repo, kustomization("root"))
    assert names_of(result, "root", "Kustomization") == ["root"]


def test_a_chart_is_synced_and_followed_without_its_other_hooks(cluster, repo):
    hooks = [
        config_map(each, annotated("helm.sh/hook", each)) for each in ("pre-install", "pre-delete", "test")
    ]
    repo.write(CHART | {"top/templates/b.yaml": synced_application(cluster, repo) + "".join(hooks)})
    repo.write({"app/a.jsonnet": JSONNET % "child" + f"{{data: {json.dumps(ODD)}}}"})
    cluster.sync(repo.path, "--path=top", "--prune")
    assert sorted(cluster.names()) == ["child", "platform", "pre-install"]
    assert cluster.get("configmaps", "child")["data"] == ODD


def test_the_agents_chart_passes_the_options():
    values = {
        "image": {"repository": "example.invalid/keyhaul"},
        "git": {"url": "git@example.invalid:repo"},
        "rootChart": {"releaseName": "a", "valueFiles": ["b"], "set": ["c=1"], "setString": ["d=1"]},
        "rootJsonnet": {"enabled": True, "recurse": True, "libs": ["e"]}
        | {name: ["f=1"] for name in ("extStr", "extCode", "tlaStr", "tlaCode")},
    }
    chart = Path(__file__).parents[2] / "deploy/chart"
    output = call("helm", "template", chart, "-f", "-", stdin=json.dumps(values).encode())
    (deployment,) = [each for each in yaml.safe_load_all(output) if each and each["kind"] == "Deployment"]
    _, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    given = root.get_command(None, "run").make_context("run", arguments).params
    expected = {"release_name": "a", "values_files": ("b",), "jsonnet_lib": ("e",)}
    expected |= {
        "set_values": (("c", "1"),),
        "set_string": (("d", "1"),),
        "jsonnet": True,
        "jsonnet_recurse": True,
    }
    expected |= {
        f"jsonnet_{kind}_{form}": (("f", "1"),) for kind in ("ext", "tla") for form in ("str", "code")
    }
    assert {name: given[name] for name in expected} == expected
