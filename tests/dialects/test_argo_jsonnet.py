import asyncio
import json

import pytest
from click.testing import CliRunner

from keyhaul.build.jsonnet import evaluator
from keyhaul.cli.root import root as keyhaul
from keyhaul.masking.shown import masked
from tests.support.argo import application, follow_root, names_of, objects_of, unit_of
from tests.support.manifests import config_map, manifest
from tests.support.renderer import data_of, rendering
from tests.support.sops import CANARY


def holding(data, name="'a'"):
    return f"{{apiVersion: 'v1', kind: 'ConfigMap', metadata: {{name: {name}}}, data: {data}}}"


def with_options(**jsonnet):
    return application(source={"directory": {"jsonnet": jsonnet}})


def complaint(result):
    (error,) = result.errors
    assert unit_of(result).manifests == []
    return "\n".join([str(error), *error.details])


def test_variables_arguments_and_libraries(repo):
    data = (
        "{size: std.toString(size), app: std.extVar('app'), code: std.extVar('code'), "
        "near: import 'near.libsonnet', text: importstr 'text', bytes: std.toString(importbin 'text')}"
    )
    repo.write(
        {
            "app/a.jsonnet": f"function(name, size) [null, {holding(data, 'name')}]",
            "app/plain.yaml": config_map("plain"),
            "app/skipped.jsonnet": "// +argocd:skip-file-rendering\nerror 'no'",
            "app/near.libsonnet": "'near'",
            "one/near.libsonnet": "'far'",
            "one/text": "hi",
            "one/which.libsonnet": "'one'",
            "two/which.libsonnet": "'two'",
            "which.libsonnet": "'root'",
        }
    )
    root = with_options(
        libs=["one", "/two"],
        tlas=[{"name": "name", "value": "made"}, {"name": "size", "value": "{a: 1, b: $.a}.b", "code": True}],
        extVars=[
            {"name": "app", "value": "$ARGOCD_APP_NAME/${ARGOCD_APP_NAMESPACE}/$$/$OTHER"},
            {"name": "code", "value": "import 'which.libsonnet'", "code": True},
        ],
    )
    result = follow_root(repo, root)
    assert names_of(result) == ["plain", "made"]
    expected = {"size": "1", "app": "app/shop/$/", "code": "two", "near": "near", "text": "hi"}
    assert objects_of(result)[1]["data"] == expected | {"bytes": "[104, 105]"}


def test_values_come_through_as_they_are(repo):
    spec = r"{text: 'a\u007f\u0085\u2028\ud83d\ude00 yes', small: 1e-7, tenth: 0.1, whole: 3, '<<': 'on'}"
    repo.write({"app/a.jsonnet": f"{{apiVersion: 'a/v1', kind: 'A', metadata: {{name: 'a'}}, spec: {spec}}}"})
    expected = {"text": "a\x7f\x85\u2028\U0001f600 yes", "small": 1e-7, "tenth": 0.1, "whole": 3, "<<": "on"}
    assert objects_of(follow_root(repo, application()))[0]["spec"] == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("{}", "it must give an object that has a kind"),
        (f"[[{holding('{}')}]]", "it must give an object that has a kind"),
        ("{", "app/a.jsonnet:1:2"),
        ("\nerror 'why'", "why\napp/a.jsonnet:2:"),
        ("import 'gone'", "in app/ fails: gone is neither beside the file nor in a library"),
        ("importstr '../../outside'", "leads outside the repository"),
        ("importstr 'link'", "leads outside the repository"),
        ("importstr 'OUTSIDE'", "leads outside the repository"),
        ("local f(x) = 1 + f(x); f(1)", "max stack frames exceeded"),
    ],
)
def test_a_bad_file_fails_its_unit(repo, code, expected):
    outside = repo.path.parent / "outside"
    outside.write_text(CANARY)
    repo.write({"app/a.jsonnet": code.replace("OUTSIDE", str(outside)), "app/b.yaml": config_map("b")})
    (repo.path / "app/link").symlink_to(outside)
    assert expected in complaint(follow_root(repo, application()))


def test_time_and_memory_are_bounded_and_the_next_file_is_served(repo, monkeypatch):
    monkeypatch.setattr(evaluator, "CPU_SECONDS", 1)
    repo.write({"app/a.jsonnet": "local f(n) = if n == 0 then 1 else f(n - 1) + f(n - 1); f(99)"})
    assert "needs more than 1 s" in complaint(follow_root(repo, application()))
    monkeypatch.setattr(evaluator, "CPU_SECONDS", 60)
    assert "did not finish within 0.2 s" in complaint(follow_root(repo, application(), build_seconds=0.2))
    monkeypatch.setattr(evaluator, "MEMORY_BYTES", 2**29)
    monkeypatch.setattr(evaluator, "_idle", [])
    repo.write({"app/a.jsonnet": "std.range(1, 1e9)"})
    assert "0.5 GiB of memory" in complaint(follow_root(repo, application()))
    assert names_of(follow_root(repo.write({"app/a.jsonnet": holding("{}")}), application())) == ["a"]


def test_one_process_serves_many_files_and_is_replaced_when_it_has_left(repo, monkeypatch):
    monkeypatch.setattr(evaluator, "_idle", idle := [])
    repo.write({f"app/{name}.jsonnet": holding("{}", repr(name)) for name in "abc"})
    for _ in range(2):
        assert names_of(follow_root(repo, application())) == ["a", "b", "c"]
        (child,) = idle
        child._process.kill()
    child.end()


def test_what_is_made_of_an_encrypted_import_is_masked(repo, age_key, capfd):
    secret = "std.trace(secrets.password, secrets.password)"
    data = f"{{loud: std.asciiUpper({secret}), hash: std.md5({secret}), open: 'public'}}"
    repo.write(
        {
            "app/a.jsonnet": f"local secrets = import '../secrets.json'; {holding(data)}",
            "secrets.json": age_key.encrypt(json.dumps({"password": CANARY}), "secrets.json"),
        }
    )
    result = follow_root(repo, application(), key=age_key)
    assert objects_of(result)[0]["data"]["loud"] == CANARY.upper()
    assert unit_of(result).manifests[0].mask.values == {("data", "loud"), ("data", "hash")}
    assert CANARY not in "".join(capfd.readouterr())

    options = ["--in", repo.path, "--path=root", "--no-cluster", "--keys", age_key.file, "-o", "json"]
    found = json.loads(CliRunner().invoke(keyhaul, ["explain", "secrets.json", *map(str, options)]).stdout)
    steps = [(each["name"], each["role"]) for each in found["chains"][0][-2:]]
    assert steps == [("app/a.jsonnet", "resource"), ("secrets.json", "import")]
    assert [each["name"] for each in found["objects"]] == ["a"]
    checked = CliRunner().invoke(keyhaul, ["check", str(repo.path), "--path=root", "--no-keys"])
    assert "render-failed" not in checked.output

    repo.write({"app/a.jsonnet": "error 'it is ' + std.asciiUpper((import '../secrets.json').password)"})
    words = complaint(follow_root(repo, application(), key=age_key))
    assert ("it is" in words, CANARY.upper() in words) == (True, False)


def test_a_wholly_encrypted_file_shows_only_identities(repo, age_key):
    repo.write({"app/a.jsonnet": age_key.encrypt(holding(f"{{key: '{CANARY}' + 'x'}}") + "\n", "a.bin")})
    result = follow_root(repo, application(), key=age_key)
    assert objects_of(result)[0]["data"] == {"key": f"{CANARY}x"}
    assert CANARY not in str(masked(unit_of(result).manifests[0]))
    repo.write({"app/a.jsonnet": age_key.encrypt(f"{{\n a: 1 '{CANARY}' }}", "a.bin")})
    assert CANARY not in complaint(follow_root(repo, application(), key=age_key))


def test_an_encrypted_variable_keeps_its_dollars_and_is_masked(repo, age_key):
    root = with_options(extVars=[{"name": "password", "value": "pa$word$$"}])
    repo.write({"app/a.jsonnet": holding("{loud: std.asciiUpper(std.extVar('password')), open: 'public'}")})
    result = follow_root(repo, age_key.encrypt(root, "a.yaml", "--encrypted-regex=^value$"), key=age_key)
    assert objects_of(result)[0]["data"]["loud"] == "PA$WORD$$"
    assert unit_of(result).manifests[0].mask.values == {("data", "loud")}


def test_a_sops_secret_stays_encrypted(repo, age_key):
    body = manifest("isindir.github.com/v1alpha3", "SopsSecret", "a", spec={"secretTemplates": [CANARY]})
    stored = age_key.encrypt(body, "a.yaml", "--encrypted-suffix=Templates")
    repo.write({"app/a.jsonnet": "std.parseYaml(importstr '../a.yaml')", "a.yaml": stored})
    (found,) = objects_of(follow_root(repo, application(), key=age_key))
    assert found["spec"]["secretTemplates"][0].startswith("ENC[")


def test_the_agent_builds_again_when_an_import_changes_or_is_shadowed(repo):
    root = application(source={"repoURL": repo.url, "directory": {"jsonnet": {"libs": ["lib"]}}})
    first = {"root/a.yaml": root, "app/a.jsonnet": holding("{key: importstr 'x'}"), "lib/x": "1"}

    async def values():
        async with rendering(repo) as renders:
            commits = (first, {"lib/x": "2"}, {"app/x": "3"})
            return [data_of(await renders.settled(each), "a")["key"] for each in commits]

    assert asyncio.run(values()) == ["1", "2", "3"]
