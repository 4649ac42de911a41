"""A variable in text that is later parsed as YAML follows the rule of one in a field."""

import json
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.problems import AlteredValueError
from keyhaul.build.substitution.objects import Variables, substitute
from keyhaul.dialects.helm.values import parse_values
from keyhaul.model import NOTHING_SECRET, Manifest
from keyhaul.redact import Redactor
from tests.helm.test_stored_values import ALTERED, STORED, expanded, given, refusal
from tests.support.argo import application
from tests.support.check import findings
from tests.support.flux import kustomization
from tests.support.helm import release
from tests.support.manifests import config_map, secret
from tests.support.rendering import bodies

FROM_SECRET = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
OUT = "apiVersion: v1\nkind: Secret\nmetadata: {name: out}\nstringData:\n  v: ${v}\n"
OPERATION = "- {op: add, path: /stringData/v, value: %s}\n"
TARGET = {"kind": "Secret", "name": "out"}


def values_from(holder, text="v: ${v}\n"):
    source = {"kind": "Secret" if holder is secret else "ConfigMap", "name": "in"}
    return holder("in", **{"values.yaml": text}), release("app", valuesFrom=[source])


def inline(text):
    return application(source={"path": "chart", "helm": {"values": text}})


def root(text, metadata=None):
    unit = kustomization("unit", "./unit", metadata=metadata, postBuild=FROM_SECRET)
    return secret("vars", {"namespace": "flux-system"}, v=text) + unit


USERS = {
    "secret": "".join(values_from(secret)),
    "config map": "".join(values_from(config_map)),
    "application": inline("# é\nv: ${v}\n"),
}


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize(
    ("text", "altered"),
    [
        ("!Tr0ub4dor", "string "),
        ("a #b", "string a"),
        ("0123", "float64 83"),
        ("12345678", "float64 1.2345678e+07"),
    ],
)
def test_a_secret_in_a_values_text_needs_a_choice(repo, user, text, altered):
    repo.write({"unit/a.yaml": USERS[user]})
    words = refusal(repo, root(text))
    assert "the variable v, at v," in words
    assert text not in words
    assert given(repo, root(text, STORED)) == f"string {text}"
    assert given(repo, root(text, ALTERED)) == altered


@pytest.mark.parametrize("user", USERS)
def test_a_public_value_keeps_its_digits(repo, user):
    repo.write({"unit/a.yaml": USERS[user]})
    for text, expected in [("20260114", "int64 20260114"), ("1.10", "string 1.10"), ("off", "bool false")]:
        assert given(repo, kustomization("unit", "./unit", postBuild={"substitute": {"v": text}})) == expected


def test_the_release_may_be_in_a_unit_below(repo):
    holder, user = values_from(secret)
    repo.write({"unit/a.yaml": holder + kustomization("below", "./below"), "below/a.yaml": user})
    repo.write({"root/a.yaml": root("a #b")})
    assert "altered-value" in [each.code for each in findings(repo, "root")]
    repo.write({"root/a.yaml": ""})
    assert given(repo, root("a #b", STORED)) == "string a #b"


def test_text_that_no_release_parses_is_plain(repo):
    repo.write({"unit/a.yaml": values_from(config_map)[0]})
    (body,) = [each for each in bodies(expanded(repo, root("a #b"))) if each["metadata"]["name"] == "in"]
    assert body["data"] == {"values.yaml": "v: a #b\n"}


@pytest.mark.parametrize("patch", [OUT, OPERATION % "${v}"], ids=["merge", "operation"])
@pytest.mark.parametrize("user", ["kustomization", "application", "release"])
def test_a_secret_in_a_patch_needs_a_choice(repo, user, patch):
    patches = [{"patch": patch, "target": TARGET}]
    users = {
        "kustomization": kustomization("below", "./below", patches=patches),
        "application": application(source={"path": "below", "kustomize": {"patches": patches}}),
        "release": release(postRenderers=[{"kustomize": {"patches": patches}}]),
    }
    repo.write({"below/a.yaml": secret("out", v="old"), "below/kustomization.yaml": "resources: [a.yaml]\n"})
    repo.write({"unit/a.yaml": users[user]})
    assert "Tr0ub4dor" not in refusal(repo, root("&Tr0ub4dor x"))
    assert given(repo, root("&Tr0ub4dor x", STORED)) == "&Tr0ub4dor x"
    assert given(repo, root("&Tr0ub4dor x", ALTERED)) == "x"
    assert given(repo, root("0123")) == "0123"
    assert given(repo, root("2024-01-02", STORED)) == "2024-01-02"


def filled(template, text, metadata=None, *, is_secret=True, field="helm"):
    source = {"values": template} if field == "helm" else {"patches": [{"patch": template}]}
    body = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": {"source": {field: source}}}
    manifest = Manifest(body | {"metadata": {"name": "a", **(metadata or {})}}, "a.yaml", 1, NOTHING_SECRET)
    variables = Variables({"v": text, "line": "w: 1", "q": '"'}, frozenset("v" * is_secret))
    context = Context(SimpleNamespace(redactor=Redactor()), RenderSettings())
    result = substitute(context, manifest, variables)[0].body["spec"]["source"][field]
    return result["values"] if field == "helm" else result["patches"][0]["patch"]


SHAPES = {
    "v: ${v}": lambda text: {"v": text},
    "é: é\r\nv: ${v} # ${v}\r\n": lambda text: {"é": "é", "v": text},
    'v: "${v}" \n': lambda text: {"v": text},
    "v: '${v}'\n": lambda text: {"v": text},
    "v: &a x${v}\nw: *a\n": lambda text: {"v": f"x{text}", "w": f"x{text}"},
    "v: [a, ${v}]\n": lambda text: {"v": ["a", text]},
    '{"v": "a\\t${v}"}': lambda text: {"v": f"a\t{text}"},
    "v:\n- |2\n   ${v}\n  b\n\nw: 1\n": lambda text: {"v": [f" {text}\nb\n"], "w": 1},
    "v:\n  u: |-\n    ${v}\n  w: 1\n": lambda text: {"v": {"u": text, "w": 1}},
    "v: ${v}\n${line}\n": lambda text: {"v": text, "w": 1},
    "v: ${q}${v}x${q}\n": lambda text: {"v": f"{text}x"},
    "${v}: 1\n": lambda text: {text: 1},
}


@pytest.mark.parametrize("template", SHAPES)
def test_any_secret_arrives_as_stored_or_is_refused(template):
    chance = random.Random(template)
    for _ in range(300):
        text = "".join(chance.choices([*"\\\"'#:,[]{}&*!|>-? \tnté\x85", "a\nb"], k=chance.randint(1, 5)))
        if "${q}" in template and '"' in text:
            continue
        expected = SHAPES[template](text)
        assert parse_values(filled(template, text, STORED)) == expected, repr(text)
        with suppress(AlteredValueError):
            assert parse_values(filled(template, text)) == expected, repr(text)


@pytest.mark.parametrize(
    ("template", "text", "altered"),
    [
        ('v: "${v}"\n', "pa\\nss", "pa\nss"),
        ("v: '${v}'\n", "it''s", "it's"),
        ("v: [${v}]\n", "a,b", ["a", "b"]),
    ],
)
def test_quotes_and_brackets_do_not_shield_a_secret(template, text, altered):
    with pytest.raises(AlteredValueError):
        filled(template, text)
    assert parse_values(filled(template, text, ALTERED)) == {"v": altered}


@pytest.mark.parametrize(
    ("template", "text", "is_secret"),
    [
        ("v: ${v} # note\n", "Tr0ub4dor", True),
        ("v: ${v}\n", "5432", True),
        ("v: ${v}\n", "", True),
        ('v: "${v}"\n', "0123 #b", True),
        ("v: !!str ${v}\n", "0123", True),
        ("conf: |\n  password: ${v}\n", "a #b", True),
        ("{{- if .a }}\nv: ${v}\nw: {{ .w }}\n{{- end }}\n", "Tr0ub4dor", True),
        ("v: [${v}]\n", "a, b", False),
        ("v: ${v}\n", "{a: 1}", False),
        ("v:\n  ${v}\n", "a: 1", False),
        ("v:\n  ${v}\n", "- a", False),
        ('v: "${v}"\n', json.dumps('{"a": 1}')[1:-1], False),
    ],
)
def test_ordinary_text_is_left_as_it_is(template, text, is_secret):
    assert filled(template, text, is_secret=is_secret) == template.replace("${v}", text)


def test_a_patch_knows_its_fields_and_the_texts_in_it():
    pod = "apiVersion: v1\nkind: Pod\nspec:\n  volumes:\n  - secret:\n      defaultMode: ${v}\n"
    assert filled(pod, "0644", field="kustomize") == pod.replace("${v}", "0644")
    app = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n  source:\n    helm:\n"
    app += "      values: |\n        v: ${v}\n"
    with pytest.raises(AlteredValueError):
        filled(app, "a #b", field="kustomize")
    patch = parse_values(filled(app, "a #b", STORED, field="kustomize"))
    assert parse_values(patch["spec"]["source"]["helm"]["values"]) == {"v": "a #b"}
