import base64
import json
import os

import pytest

from tests.support.keys import SECRET_DATA
from tests.support.manifests import annotated, config_map, manifest, secret
from tests.support.rendering import bodies, failure, names, rendered

ENVELOPE = "ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]"


def as_object(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


def test_yaml_json_and_lists_are_read_recursively(repo):
    repo.write(
        {
            "a.yaml": config_map("a") + "---\n# empty\n" + config_map("b"),
            "deep/er/c.yml": config_map("c"),
            "e.json": json.dumps(as_object("e")),
            "f.yaml": json.dumps(
                {"apiVersion": "v1", "kind": "List", "items": [as_object("f"), as_object("g")]}
            ),
            "h.json": json.dumps(
                {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "h"}}]}
            ),
            "i.yaml": manifest("example.com/v1", "AllowList", "i", spec={}),
        }
    )
    assert names(rendered(repo)) == list("abcefghi")


def test_every_file_is_applied_or_has_a_reason(repo, age_key):
    files = {
        "app.yaml": config_map("app") + "---\njust: settings\n",
        ".github/workflow.yaml": config_map("hidden"),
        "chart/Chart.yaml": "name: chart",
        "chart/templates/a.yaml": "{{ broken",
        ".sourceignore": "ignored/\n*.draft.yaml\n",
        "ignored/a.yaml": "{{ broken",
        "a.draft.yaml": config_map("draft"),
        "sub/.sourceignore": "!wanted.draft.yaml\n",
        "sub/wanted.draft.yaml": config_map("wanted"),
        "README.md": "words",
        "values.yaml": "kind: small\nreplicas: !custom 1\ntemplate: {{ x }}\n",
        "playbook.yaml": "- hosts: all\n",
        "kind.yaml": "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n",
        "tsconfig.json": "{ // comment\n}",
        "empty.yaml": "",
        "local.yaml": config_map("local", annotated("config.kubernetes.io/local-config", "true")),
        "talos.sops.yaml": age_key.encrypt("machine: {token: x}"),
    }
    os.mkfifo(repo.path / "pipe.yaml")
    result = rendered(repo.write(files))
    assert names(result) == ["app", "wanted"]
    reasons = {each.file: each.reason for each in result.skipped}
    accounted = [*reasons, *(each.file for each in result.manifests)]
    assert [
        name for name in files if not any(f"{name}/".startswith(f"{known}/") for known in accounted)
    ] == []
    assert reasons["app.yaml"].startswith("document 2: not a manifest")
    assert [reasons[name] for name in (".github", "chart", "ignored", "pipe.yaml")] == [
        "a hidden folder",
        "a Helm chart",
        "matched by .sourceignore",
        "not a regular file",
    ]
    assert reasons["talos.sops.yaml"].endswith("left encrypted")
    assert result.decrypted == result.warnings == []


def test_ignore_rules_above_the_path_apply(repo):
    repo.write(
        {
            ".sourceignore": "/apps/old.yaml",
            "apps/old.yaml": config_map("old"),
            "apps/new.yaml": config_map("new"),
        }
    )
    assert names(rendered(repo, "apps")) == ["new"]


def test_an_encrypted_manifest_under_another_suffix_earns_a_warning(repo, age_key):
    (warning,) = rendered(repo.write({"db.yaml.enc": age_key.encrypt(secret("db", a="b"))})).warnings
    assert str(warning).startswith("db.yaml.enc: not applied")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (config_map("a") + "data: [unclosed\n", "bad.yaml:8: not valid YAML"),
        ("kind: ConfigMap\nmetadata: {name: a}\n", "bad.yaml:1: apiVersion: a manifest needs this field"),
        ("apiVersion: v1\nkind: Secret\ndata: {}\n", "metadata.name: a manifest needs this field"),
        (
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: 123}\n",
            "metadata.name: the value must be a string",
        ),
        (
            secret("s", pin=1234),
            "Secret/s: stringData.pin: the value must be a string, but YAML reads it as a number",
        ),
        (
            manifest("v1", "Secret", "s") + "stringData: {flag: yes}",
            "stringData.flag: the value must be a string",
        ),
        (manifest("v1", "Secret", "s", stringData=["a"]), "stringData: this must be a map"),
        (manifest("v1", "ConfigMap", "a") + "data: {a: .inf}", "data.a: Kubernetes has no infinity"),
        (config_map("a") + config_map("b").removeprefix("---\n"), "one document has two kinds"),
        (config_map("web/scale"), "metadata.name: a name cannot hold /"),
        (config_map("a", annotated("keyhaul.dev/prune", "false")), "the value must be enabled or disabled"),
        (config_map("a").encode("utf-16"), "not UTF-8 text"),
        (config_map("good"), "good.yaml:2: ConfigMap/good: defined twice: also in bad.yaml:2"),
    ],
)
def test_a_bad_manifest_fails_the_unit_and_is_named(repo, content, message):
    assert message in failure(rendered(repo.write({"bad.yaml": content, "good.yaml": config_map("good")})))


def test_an_object_in_two_paths_fails_both(repo):
    result = rendered(
        repo.write({"a/x.yaml": config_map("x"), "b/x.yaml": config_map("x"), "c/y.yaml": config_map("z")}),
        "a",
        "b",
        "c",
    )
    assert [len(unit.errors) for unit in result.units] == [1, 1, 0]
    assert [each.id.name for each in result.manifests] == ["z"]


def test_a_missing_path_is_an_error_and_not_an_empty_render(repo):
    assert "typo: the source has no such folder" in failure(rendered(repo, "typo"))


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.yaml", lambda data: data.replace(b"\n", b"\r\n")),
        ("a.yaml", lambda data: b"\xef\xbb\xbf" + data),
        ("a.yaml", lambda data: data.rstrip()),
        ("A.YAML", lambda data: data),
    ],
)
def test_files_as_people_save_them_give_the_same_objects(repo, age_key, encrypted, name, save):
    text = (
        manifest("v1", "Secret", "s") + "stringData:\n  # note\n  lines: |\n    one\n    two\ntype: Opaque\n"
    )
    repo.write({name: save(age_key.encrypt(text) if encrypted else text.encode())})
    assert bodies(rendered(repo, key=age_key))[0]["stringData"] == {"lines": "one\ntwo\n"}


def test_encryption_is_recognised_by_content_not_by_name(repo, age_key):
    repo.write(
        {
            "no-hint.yaml": age_key.encrypt(secret("whole", a="1")),
            "clear.enc.yaml": secret("clear", a="2"),
            "as-json.json": age_key.encrypt(json.dumps(as_object("json")), "x.json"),
            "BINARY.YAML": age_key.encrypt(secret("binary", a="3"), "BINARY.YAML"),
        }
    )
    result = rendered(repo, key=age_key)
    assert sorted(names(result)) == ["binary", "clear", "json", "whole"]
    assert [file.path for file in result.decrypted] == ["BINARY.YAML", "as-json.json", "no-hint.yaml"]


def test_files_outside_the_path_need_no_key(repo, age_key):
    repo.write({"ours/a.yaml": config_map("a"), "theirs/s.yaml": age_key.encrypt(secret("s", a="b"))})
    assert names(rendered(repo, "ours")) == ["a"]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (config_map("a", url=f"user:{ENVELOPE}@host"), "data.url"),
        (
            manifest("v1", "Secret", "s", data={"env": base64.b64encode(f"A={ENVELOPE}".encode()).decode()}),
            "data.env",
        ),
        (
            manifest("v1", "Secret", "s", data={"blob": base64.b64encode(b"\0GITCRYPT\0abc").decode()}),
            "data.blob",
        ),
        (config_map("a", file=base64.b64encode(f"a: {ENVELOPE}".encode()).decode()), "data.file"),
        (manifest("v1", "ConfigMap", "a", sops={"version": "3.9.0"}), "sops"),
        (f"apiVersion: v1\ndata:\n  password: {ENVELOPE}\n", "data.password"),
        (f"apiVersion: {ENVELOPE}\nkind: {ENVELOPE}\nmetadata:\n", "apiVersion"),
    ],
)
def test_leftover_ciphertext_fails_the_unit(repo, content, place):
    result = rendered(repo.write({"a.yaml": content, "good.yaml": config_map("good")}))
    assert f": {place}: " in failure(result)
    assert result.errors[0].code == "ciphertext"


EXEMPT = [
    manifest("isindir.github.com/v1alpha3", "SopsSecret", "s", stringData={"a": "b"}),
    secret("s", annotated("keyhaul.dev/decrypt", "disabled"), a="b"),
    secret("s", annotated("kustomize.toolkit.fluxcd.io/decrypt", "Disabled"), a="b"),
]


@pytest.mark.parametrize("text", EXEMPT)
def test_exempt_objects_stay_encrypted_and_need_no_key(repo, age_key, text):
    (body,) = bodies(rendered(repo.write({"a.yaml": age_key.encrypt(text, "a.yaml", *SECRET_DATA)})))
    assert body["stringData"]["a"].startswith("ENC[")
    assert body["sops"]["age"][0]["recipient"] == age_key.recipient


def test_an_exempt_object_cannot_carry_its_neighbours_ciphertext_along(repo, age_key):
    repo.write({"a.yaml": age_key.encrypt(EXEMPT[0] + secret("other", a="b"), "a.yaml", *SECRET_DATA)})
    assert "one MAC covers them all" in failure(rendered(repo, key=age_key))


def test_symlinks_inside_are_followed_once(repo):
    repo.write({"apps/a.yaml": config_map("a"), "base/b.yaml": config_map("b"), "c.txt": config_map("c")})
    for link, target in {"base": "../base", "c.yaml": "../c.txt", "loop": ".", "z.yaml": "a.yaml"}.items():
        (repo.path / "apps" / link).symlink_to(target)
    assert names(rendered(repo, "apps")) == ["a", "b", "c"]


@pytest.mark.parametrize("target", ["../outside/a.yaml", "{outside}/a.yaml", "missing.yaml"])
def test_a_symlink_that_leads_out_or_nowhere_fails_the_unit(repo, tmp_path, target):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/a.yaml").write_text(config_map("outside"))
    (repo.path / "link.yaml").symlink_to(target.format(outside=tmp_path / "outside"))
    assert failure(rendered(repo)).startswith("link.yaml: this ")


@pytest.mark.parametrize("path", ["..", "/etc", "a/../../x"])
def test_a_path_cannot_leave_the_source(repo, path):
    assert "outside the repository" in failure(rendered(repo, path))
