"""What the generators of kustomize and KSOPS put into a Secret."""

import base64
import json

import pytest

from keyhaul.build.choices import Choices
from keyhaul.build.godotenv import parse_godotenv
from keyhaul.build.problems import AlteredValueError
from keyhaul.model import with_string_data_folded
from tests.support.check import findings
from tests.support.keys import SECRET_DATA
from tests.support.kustomize import Hidden, kustomization, write_encrypted
from tests.support.manifests import annotated, manifest, secret
from tests.support.rendering import bodies, failure, rendered

MERGED = annotated("kustomize.config.k8s.io/behavior", "merge")


def ksops(metadata=None, **fields):
    return manifest("viaduct.ai/v1", "ksops", "generator", metadata, **fields)


def entries(result):
    bodies(result)
    folded = {each.id.name: with_string_data_folded(each.id, each.body)["data"] for each in result.manifests}
    return {
        name: {key: base64.b64decode(data[key]).decode() for key in data} for name, data in folded.items()
    }


def env(line, **chosen):
    annotations = {f"keyhaul.dev/as-{result}": names for result, names in chosen.items()}
    choices = Choices(({"metadata": {"annotations": annotations}},), "it")
    return parse_godotenv(f"USER=shop\nV={line}\n", choices)["V"]


@pytest.mark.parametrize(
    ("line", "stored", "altered"),
    [
        ("pa$W0RD", "pa$W0RD", "pa"),
        ("pa$1x", "pa$1x", "pax"),
        ("$(USER)", "$(USER)", "shop)"),
        ("a #b", "a #b", "a"),
        (" a ", " a ", "a"),
        ("a\\$b", "a\\$b", "a$b"),
        ('"a\\b"', "a\\b", "ab"),
        ('"pa$W0RD"', "pa$W0RD", "pa"),
        ("'a'#b", "'a'#b", "a"),
    ],
)
def test_an_env_value_that_ksops_alters_needs_a_choice(line, stored, altered):
    with pytest.raises(AlteredValueError, match="the value of V "):
        env(line)
    assert (env(line, stored="V"), env(line, altered="V")) == (stored, altered)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("'pa$W0RD' # note", "pa$W0RD"),
        ('"a\\nb\\$C"', "a\nb$C"),
        ("${USER}:$USER", "shop:shop"),
        ("a$b\\c#", "a$b\\c#"),
    ],
)
def test_the_syntax_of_an_env_file_needs_none(line, value):
    assert env(line) == env(line, stored="*") == value


def test_the_generator_holds_the_choice_and_check_asks_for_it(repo, age_key):
    sources = [{"metadata": {"name": "db"}, "envs": ["db.env"]}]
    files = {"kustomization.yaml": kustomization(generators=["g.yaml"]), "db.env": Hidden("V=pa$W0RD\n")}
    write_encrypted(repo, age_key, files | {"g.yaml": ksops(secretFrom=sources)})
    (found,) = findings(repo, ".", keys=[age_key.file])
    assert (found.code, found.file) == ("altered-value", "db.env")
    assert "W0RD" not in str(found)
    repo.write({"g.yaml": ksops(annotated("keyhaul.dev/as-stored", "V"), secretFrom=sources)})
    assert entries(rendered(repo, key=age_key)) == {"db": {"V": "pa$W0RD"}}


def layers(base=None, **overlay):
    return {
        "base/kustomization.yaml": kustomization(generators=["g.yaml"], **base or {}),
        "base/g.yaml": ksops(files=["s.yaml"]),
        "base/s.yaml": Hidden(secret("db", user="007", password="old", empty=""), SECRET_DATA),
        "prod/kustomization.yaml": kustomization(resources=["../base"], **overlay),
        "prod/g.yaml": ksops(files=["s.yaml"]),
        "prod/s.yaml": Hidden(secret("db", MERGED, password="new"), SECRET_DATA),
    }


BY_KSOPS = {"generators": ["g.yaml"]}
BUILT_IN = {"secretGenerator": [{"name": "db", "behavior": "merge", "literals": ["password=new"]}]}
WHOLE = {"user": "007", "password": "new", "empty": ""}


@pytest.mark.parametrize("base", [{}, {"namePrefix": "a-", "namespace": "shop"}], ids=["as is", "renamed"])
@pytest.mark.parametrize(
    "overlay", [BY_KSOPS, BUILT_IN, BY_KSOPS | BUILT_IN], ids=["ksops", "built in", "both"]
)
def test_a_merge_keeps_the_keys_of_the_base(repo, age_key, base, overlay):
    result = rendered(write_encrypted(repo, age_key, layers(base, **overlay)), "prod", key=age_key)
    assert list(entries(result).values()) == [WHOLE]


def test_a_merge_keeps_what_patches_made_of_the_base(repo, age_key):
    removal = {"target": {"name": "d."}, "patch": "- {op: remove, path: /stringData/empty}"}
    files = layers({"patches": [{"patch": secret("db", user="patched")}, removal]}, **BY_KSOPS)
    result = rendered(write_encrypted(repo, age_key, files), "prod", key=age_key)
    assert entries(result) == {"db": {"user": "patched", "password": "new"}}


def test_a_merge_that_cannot_be_followed_fails(repo, age_key):
    move = {
        "target": {"kind": "Secret"},
        "patch": "- {op: move, from: /stringData/user, path: /stringData/u}",
    }
    write_encrypted(repo, age_key, layers({"patches": [move]}, **BY_KSOPS))
    assert "would drop keys" in failure(rendered(repo, "prod", key=age_key))
    assert "dropped-keys" in [each.code for each in findings(repo, "prod", keys=[age_key.file])]


@pytest.mark.parametrize("field", ["stringData", "data"])
def test_a_merge_into_the_secret_of_a_chart_loses_nothing(repo, field):
    repo.write(
        {
            "base/kustomization.yaml": kustomization(helmCharts=[{"name": "app", "releaseName": "app"}]),
            "base/charts/app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
            "base/charts/app/values.yaml": "",
            "base/charts/app/templates/a.yaml": manifest("v1", "Secret", "db", **{field: {"user": "YQ=="}}),
            "prod/kustomization.yaml": kustomization(resources=["../base"], **BUILT_IN),
        }
    )
    if field == "data":
        assert entries(rendered(repo, "prod")) == {"db": {"user": "a", "password": "new"}}
    else:
        assert "would drop keys" in failure(rendered(repo, "prod"))


def test_merges_in_a_row_in_a_component_and_beside_each_other(repo, age_key):
    merge = [{"name": "db", "behavior": "merge", "literals": ["more=1"]}]
    files = layers(**BY_KSOPS) | {
        "part/kustomization.yaml": kustomization(
            apiVersion="kustomize.config.k8s.io/v1alpha1", kind="Component", secretGenerator=merge
        ),
        "a/kustomization.yaml": kustomization(resources=["../prod"], components=["../part"], namePrefix="a-"),
        "b/kustomization.yaml": kustomization(resources=["../base"], secretGenerator=merge, namePrefix="b-"),
        "all/kustomization.yaml": kustomization(resources=["../a", "../b"]),
    }
    assert entries(rendered(write_encrypted(repo, age_key, files), "all", key=age_key)) == {
        "a-db": WHOLE | {"more": "1"},
        "b-db": WHOLE | {"more": "1", "password": "old"},
    }


def test_a_file_is_opened_in_the_format_of_its_key(repo, age_key):
    listed = [
        "token=x.json",
        "wrapped.json=x.json",
        "c.json=c.yaml",
        "c.env=c.yaml",
        "c=c.yaml",
        "d.json=d.enc",
    ]
    generator = {
        "name": "it",
        "files": listed,
        "envs": ["e.json"],
        "options": {"disableNameSuffixHash": True},
    }
    repo.write(
        {
            "kustomization.yaml": kustomization(secretGenerator=[generator]),
            "x.json": age_key.encrypt("the bytes", "x.bin"),
            "e.json": age_key.encrypt("E=1\n", "x.bin"),
            "d.enc": age_key.encrypt('{"a":1}', "x.bin"),
            "c.yaml": age_key.encrypt("a: b\n"),
        }
    )
    found = entries(rendered(repo, key=age_key))["it"]
    assert [json.loads(found.pop(key)) for key in ("wrapped.json", "c.json")] == [
        {"data": "the bytes"},
        {"a": "b"},
    ]
    assert found == {"token": "the bytes", "E": "1", "c.env": "a=b\n", "c": "a: b\n", "d.json": '{"a":1}'}


def test_ksops_leaves_the_envelope_on_so_it_needs_a_choice(repo, age_key):
    sources = [{"metadata": {"name": "it"}, "files": ["token=x.json"]}]
    repo.write({"kustomization.yaml": kustomization(**BY_KSOPS), "x.json": age_key.encrypt("xyzzy", "x.bin")})
    assert "the value of token" in failure(
        rendered(repo.write({"g.yaml": ksops(secretFrom=sources)}), key=age_key)
    )
    repo.write({"g.yaml": ksops(annotated("keyhaul.dev/as-stored", "token"), secretFrom=sources)})
    assert entries(rendered(repo, key=age_key)) == {"it": {"token": "xyzzy"}}
