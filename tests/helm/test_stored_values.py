"""What a chart is given through targetPath, Argo CD's parameters and substitution."""

import pytest

from keyhaul.build.charts.chart import Chart
from keyhaul.dialects.helm import program
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.integers import Integer
from keyhaul.dialects.helm.template import expand_charts
from tests.support.argo import application, follow_root
from tests.support.check import findings
from tests.support.flux import kustomization
from tests.support.helm import release
from tests.support.manifests import annotated, config_map, secret
from tests.support.rendering import bodies

CHART = {
    "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "chart/templates/a.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: out}\nstringData:\n"
    '  v: {{ printf "%T %v" .Values.v .Values.v | toJson }}\n',
}
STORED, ALTERED = (annotated(f"keyhaul.dev/as-{each}", "v") for each in ("stored", "altered"))


def target_path(text, holder=secret, metadata=None, path="v"):
    source = {"kind": "Secret" if holder is secret else "ConfigMap", "name": "in", "valuesKey": "password"}
    return holder("in", password=text) + release("app", metadata, valuesFrom=[source | {"targetPath": path}])


def parameter(text, key=None, metadata=None, **source):
    source = {"path": "chart", "helm": {"parameters": [{"name": "v", "value": text}]}} | source
    root = application(source=source, metadata=metadata)
    return key.encrypt(root, "a.yaml", "--encrypted-regex", "^value$") if key else root


def expanded(repo, root, key=None):
    result = follow_root(repo.write(CHART), root, key=key)
    expand_charts(result, "default")
    return result


def given(repo, root, key=None):
    (body,) = [each for each in bodies(expanded(repo, root, key)) if each["metadata"]["name"] == "out"]
    return body["stringData"]["v"]


def refusal(repo, root, key=None):
    (error,) = expanded(repo, root, key).errors
    assert error.code == "altered-value"
    return f"{error} {error.hint}"


@pytest.mark.parametrize(
    ("text", "altered"),
    [
        ("pa\\ss,w=rd", "string pass"),
        ("'xyzzy'", "string xyzzy"),
        ("{xy,zz}", "[]interface {} [xy zz]"),
        ("TRUE", "bool true"),
        ("12345678", "float64 1.2345678e+07"),
    ],
)
def test_a_secret_at_a_target_path_needs_a_choice(repo, text, altered):
    words = refusal(repo, target_path(text))
    assert "the key password of Secret in" in words
    assert text not in words
    assert given(repo, target_path(text, metadata=STORED)) == f"string {text}"
    assert given(repo, target_path(text, metadata=ALTERED)) == altered


@pytest.mark.parametrize(
    ("text", "altered"),
    [
        ("pa$W0RD", "pa"),
        ("pa$$x", "pa$x"),
        ("pa\\ss", "pass"),
        ("{pa\\ss", "{pass"),
        ("x9$KUBE_9aZ", "x9"),
        ("x9${ARGOCD_ENV_q}z", "x9z"),
        ("x9$ARGOCD_APP_NAMEz", "x9"),
    ],
)
def test_a_secret_parameter_needs_a_choice(repo, age_key, text, altered):
    words = refusal(repo, parameter(text, age_key), age_key)
    assert "the parameter v" in words
    assert text not in words
    assert given(repo, parameter(text, age_key, STORED), age_key) == f"string {text}"
    assert given(repo, parameter(text, age_key, ALTERED), age_key) == f"string {altered}"


def test_a_public_value_needs_a_choice_only_where_text_is_lost(repo):
    assert "targetPath v" in refusal(repo, target_path("dc=example,dc=com", config_map))
    assert "the parameter v" in refusal(repo, parameter("C:\\dir"))
    assert "the parameter v" in refusal(repo, parameter("$HOME/bin"))
    assert "the parameter v" in refusal(repo, parameter("x9$KUBE_9aZ"))
    assert given(repo, parameter("a$ARGOCD_ENV_UNSET")) == "string a"
    assert given(repo, target_path("{a\\,b,1}", config_map)) == "[]interface {} [a,b 1]"
    assert given(repo, parameter("$$HOME,$ARGOCD_APP_NAME")) == "string $HOME,app"


def test_a_secret_that_nothing_alters_needs_none_and_is_on_no_command_line(repo, age_key, monkeypatch):
    commands, run = [], program.run
    monkeypatch.setattr(
        program, "run", lambda command, **how: commands.append(command) or run(command, **how)
    )
    assert given(repo, target_path("pass,word")) == "string pass,word"
    assert given(repo, target_path("654321")) == "float64 654321"
    assert given(repo, parameter("654321", age_key), age_key) == "float64 654321"
    assert given(repo, parameter("a,b=c", age_key), age_key) == "string a,b=c"
    assert commands
    assert "--set" not in str(commands)


@pytest.mark.parametrize("number", ["3", "20260114", "-9007199254740993"])
def test_a_public_integer_stays_one(repo, number):
    assert given(repo, parameter(number)) == f"int64 {number}"
    assert given(repo, target_path(number, config_map)) == f"int64 {number}"


def test_an_integer_in_a_list_and_under_an_awkward_key(repo):
    root = target_path("{20260114,a}", config_map, path="v.a\\.b\\,c[1].d")
    assert given(repo, root) == "map[string]interface {} map[a.b,c:[<nil> map[d:[20260114 a]]]]"


@pytest.mark.parametrize(
    "user",
    [
        release(values={"v": "${v}"}),
        application(source={"path": "chart", "helm": {"valuesObject": {"v": "${v}"}}}),
    ],
    ids=["release", "application"],
)
def test_a_substituted_integer_keeps_its_digits(repo, user):
    unit = kustomization("unit", "./unit", postBuild={"substitute": {"v": "123456789012"}})
    assert given(repo.write({"unit/a.yaml": user}), unit) == "int64 123456789012"


def test_only_an_integer_that_prints_differently_makes_a_new_revision():
    def digest(number):
        return Inputs.of(Chart.of({}), {"v": number}).digest(b"key", "shop")

    assert digest(Integer(999_999)) == digest(999_999)
    assert digest(Integer(1_000_000)) != digest(1_000_000)


def test_check_finds_each_with_no_chart(repo, age_key):
    remote = {"repoURL": "https://charts.invalid", "chart": "app", "path": "", "targetRevision": "1.0.0"}
    unit = kustomization("unit", "./unit", postBuild={"substitute": {"v": "off"}})
    repo.write({"root/a.yaml": target_path("a\\b"), "root/b.yaml": parameter("pa$W0RD", age_key, **remote)})
    repo.write({"root/c.yaml": unit, "unit/a.yaml": release("other", values={"v": "${v}"})})
    found = [
        each.file for each in findings(repo, "root", keys=[age_key.file]) if each.code == "altered-value"
    ]
    assert found == ["root/a.yaml", "root/b.yaml", "unit/a.yaml"]
