"""A variable arrives as it was stored, or its object fails until a result is chosen."""

import base64
from dataclasses import replace
from types import SimpleNamespace

import pytest

from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.problems import AlteredValueError
from keyhaul.build.substitution.fields import Fields
from keyhaul.build.substitution.objects import Variables, substitute
from keyhaul.errors import InputError
from keyhaul.model import Manifest, Mask, dig
from keyhaul.redact import Redactor

PEM = "-----BEGIN KEY-----\nAAAA\n-----END KEY-----"
WRAPPED = base64.encodebytes(bytes(range(200))).decode()
PLACES = {
    "string": ("v1", "Secret", "stringData", "it"),
    "base64": ("v1", "Secret", "data", "it"),
    "typed": ("apps/v1", "Deployment", "spec", "replicas"),
    "chart": ("helm.toolkit.fluxcd.io/v2", "HelmRelease", "spec", "values", "it"),
    "custom": ("example.com/v1", "Database", "spec", "it"),
}


def holding(place, value, **choices):
    version, kind, *path = PLACES[place]
    for step in reversed(path):
        value = {step: value}
    annotations = {f"keyhaul.dev/as-{result}": names for result, names in choices.items()}
    body = {"apiVersion": version, "kind": kind, "metadata": {"name": "a", "annotations": annotations}}
    return Manifest(body | value, "a.yaml", 1, Mask())


def filled(place, manifest, variables, **more):
    context = Context(SimpleNamespace(redactor=Redactor()), RenderSettings())
    value = dig(substitute(context, manifest, variables, **more)[0].body, *PLACES[place][2:])
    return type(value), value


def delivered(place, text, template="${v}", secret="v", **choices):
    variables = Variables({"v": text, "q": '"', "user": "shop"}, frozenset(secret.split()))
    return filled(place, holding(place, template, **choices), variables)


def typed(value):
    return type(value), value


@pytest.mark.parametrize(
    ("place", "text", "altered"),
    [
        *((place, "a #b", "a") for place in ("string", "chart", "custom")),
        *((place, " a ", "a") for place in ("string", "chart")),
        *((place, PEM, PEM.replace("\n", "")) for place in ("string", "chart", "custom")),
        *((place, '"abc"', "abc") for place in ("string", "chart")),
        ("string", "'1234'", "1234"),
        ("string", "null", ""),
        ("string", "#abc", ""),
        ("string", "&a b", "b"),
        ("string", "user\npass", "userpass"),
        ("string", f"{'ab' * 32}\n{'cd' * 32}", "ab" * 32 + "cd" * 32),
        ("chart", "007", 7),
        ("chart", "1.10", 1.1),
        ("chart", "1234e56", 1.234e59),
        ("chart", "12345678", 12345678),
        ("chart", "null", None),
        ("chart", "no", False),
        ("chart", '{"a": 1}', {"a": 1}),
        ("custom", "0x1F", 31),
    ],
)
def test_a_secret_that_flux_alters_needs_a_choice(place, text, altered):
    with pytest.raises(AlteredValueError) as caught:
        delivered(place, text)
    assert "the variable v " in str(caught.value)
    assert 'keyhaul.dev/as-stored: "v"' in caught.value.hint
    assert text.strip() not in str(caught.value) or text == " a "
    assert delivered(place, text, stored="v") == typed(text)
    assert delivered(place, text, stored="*", altered="w, v") == typed(altered)


@pytest.mark.parametrize("secret", ["v", ""])
@pytest.mark.parametrize(
    ("place", "text", "expected"),
    [
        ("chart", "3", 3),
        ("chart", "true", True),
        ("chart", "1.5", 1.5),
        ("chart", "pa$$w0rd\\n,#x\n", "pa$$w0rd\\n,#x"),
        ("chart", "*a: b", "*a: b"),
        ("custom", "12345678", 12345678),
        ("typed", "010", 8),
        ("string", "007", "007"),
        ("string", "[a]", "[a]"),
        ("string", WRAPPED, WRAPPED.replace("\n", "")),
        ("base64", "AAE\nC\n", "AAEC"),
    ],
)
def test_what_needs_no_choice(place, text, expected, secret):
    assert delivered(place, text, secret=secret) == typed(expected)


@pytest.mark.parametrize("text", ["1.10", "007", "1234e56", "1_000", "a #b", "#fff", " a", PEM])
def test_a_public_value_keeps_its_text(text):
    assert delivered("chart", text, secret="") == delivered("custom", text, secret="") == typed(text)


@pytest.mark.parametrize(
    ("template", "text", "expected"),
    [
        ("${v}", "[a, 1]", ["a", 1]),
        ("${v}", '"1.10"', "1.10"),
        ("${v}", '"*.example.com"', "*.example.com"),
        ("${v:=null}", "", None),
        ("${v:=no}", "", False),
        ("${v:=1.10}", "", "1.10"),
    ],
)
def test_yaml_that_is_plainly_meant_is_read(template, text, expected):
    for choices in ({}, {"stored": "*"}):
        assert delivered("chart", text, template, secret="", **choices) == typed(expected)


@pytest.mark.parametrize(
    ("text", "altered"), [("off", False), ("False", False), ("null", None), ("'a'", "a")]
)
def test_a_public_value_whose_meaning_would_turn_needs_a_choice(text, altered):
    with pytest.raises(AlteredValueError):
        delivered("chart", text, secret="")
    assert delivered("chart", text, secret="", stored="v") == typed(text)
    assert delivered("chart", text, secret="", altered="v") == typed(altered)


@pytest.mark.parametrize(("template", "text"), [("${q}${v}${q}", "a\\tb"), ("x: ${v}", "a''b")])
def test_an_escape_inside_quotes_needs_a_choice(template, text):
    assert delivered("chart", "007", "${q}${v}${q}") == typed("007")
    with pytest.raises(AlteredValueError):
        delivered("string", text, template)
    assert delivered("string", text, template, stored="v")[1].endswith(text)


def test_only_the_variable_at_fault_is_named():
    with pytest.raises(AlteredValueError, match="the variable v "):
        delivered("string", "a #b", "db://${user}:${v}", secret="v user", stored="user")


def test_an_object_overrules_its_kustomization_and_cannot_say_both():
    unit, variables = holding("custom", "", stored="v"), Variables({"v": "a #b"}, frozenset("v"))
    assert filled("chart", holding("chart", "${v}"), variables, declared_by=unit) == typed("a #b")
    assert filled("chart", holding("chart", "${v}", altered="v"), variables, declared_by=unit) == typed("a")
    with pytest.raises(InputError, match="listed in both"):
        delivered("chart", "a #b", stored="v", altered="v")


def test_two_dollars_in_an_encrypted_value_need_a_choice():
    def result(text, **choices):
        manifest = replace(holding("string", text, **choices), mask=Mask(frozenset([("stringData", "it")])))
        return filled("string", manifest, Variables({"v": "x"}))[1]

    with pytest.raises(AlteredValueError, match=r"stringData\.it: the encrypted value"):
        result("pa$$word")
    assert result("pa$$word$$$ ${v}", stored="it") == "pa$$word$$$ x"
    assert result("pa$$word", altered="it") == "pa$word"
    assert result("$${v}") == "${v}"


@pytest.mark.parametrize(("wanted", "expected"), [("integer", 420), ("string", "0644")])
def test_a_custom_resource_goes_by_its_definition(wanted, expected):
    schema = {"properties": {"spec": {"additionalProperties": {"type": wanted}}}}
    versions = [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]
    body = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "databases.example.com"},
        "spec": {"group": "example.com", "names": {"kind": "Database"}, "versions": versions},
    }
    fields = Fields(lambda: [Manifest(body, "crd.yaml", 1, Mask())])
    variables = Variables({"v": "0644"}, frozenset("v"))
    assert filled("custom", holding("custom", "${v}"), variables, fields=fields) == typed(expected)


@pytest.mark.parametrize(
    ("place", "default", "expected"),
    [
        ("chart", "null", None),
        ("chart", "off", False),
        ("chart", "[]", []),
        ("chart", "12345678", 12345678),
        ("string", "null", "null"),
    ],
)
def test_the_default_for_an_empty_secret_is_public(place, default, expected):
    assert delivered(place, "", f"${{v:={default}}}") == typed(expected)


def test_a_secret_as_a_default_is_still_one():
    with pytest.raises(AlteredValueError, match="the variable v "):
        delivered("chart", "007", "${unset:=${v}}")
