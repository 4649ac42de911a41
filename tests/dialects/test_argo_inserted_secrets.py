"""A generator's secret that a template puts into text which is read as YAML."""

import pytest
import yaml

from tests.support.argo import application_set, follow_root, objects_of
from tests.support.helm import VALUES_ONLY

CHART = {
    "app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    "app/templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: out}\ndata:\n"
    "  all: {{ toJson .Values | quote }}\n",
}


@pytest.fixture
def render(repo, age_key):
    def run(password, line="password: {{ .password }}", choice=None, field="values"):
        elements = [{"password": password, "flag": "off"}]
        text = f"{line}\nflag: {{{{ .flag }}}}\n"
        patch = "spec:\n  source:\n    helm:\n      valuesObject:\n" + "".join(
            f"        {each}\n" for each in text.splitlines()
        )
        source, more = (
            ({"helm": {"values": text}}, {}) if field == "values" else (None, {"templatePatch": patch})
        )
        body = yaml.safe_load(
            application_set([{"list": {"elements": elements}}], "app", source, goTemplate=True, **more)
        )
        body["metadata"]["annotations"] = {f"keyhaul.dev/{choice}": "password"} if choice else {}
        return follow_root(
            repo.write(CHART), age_key.encrypt(yaml.safe_dump(body), "a.yaml", *VALUES_ONLY), key=age_key
        )

    return run


def values(result):
    return yaml.safe_load(objects_of(result)[0]["data"]["all"])


@pytest.mark.parametrize("field", ["values", "templatePatch"])
@pytest.mark.parametrize(
    ("password", "altered"), [("pass #word", "pass"), ("0123", 83), ("!Tr0ub4dor x", "x")]
)
def test_one_that_yaml_would_alter_needs_a_choice(render, field, password, altered):
    (error,) = render(password, field=field).errors
    assert (error.code, "the parameter password" in error.message) == ("altered-value", True)
    assert password not in f"{error} {error.hint}"
    assert values(render(password, choice="as-stored", field=field)) == {"password": password, "flag": False}
    assert values(render(password, choice="as-altered", field=field)) == {"password": altered, "flag": False}


@pytest.mark.parametrize(
    ("password", "line", "expected"),
    [
        ("plain-word", "password: {{ .password }}", "plain-word"),
        ("5432", "password: {{ .password }}", 5432),
        ("pass #word", "password: {{ .password | quote }}", "pass #word"),
        ('a"b\\c', "password: {{ toJson .password }}", 'a"b\\c'),
        ("pass #word", "password: {{ b64enc .password }}", "cGFzcyAjd29yZA=="),
        ("*no: [yaml", "password: {{ .password }}", "*no: [yaml"),
    ],
)
def test_any_other_needs_none(render, password, line, expected):
    assert values(render(password, line))["password"] == expected
