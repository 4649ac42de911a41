"""Substitution in objects, against `flux build kustomization`."""

import copy
import json
import random
from types import SimpleNamespace

import pytest

from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.substitution.objects import UndefinedVariableError, Variables, substitute
from keyhaul.errors import InputError, LimitError
from keyhaul.masking.shown import masked
from keyhaul.model import Manifest, Mask
from keyhaul.redact import MASK, Redactor
from keyhaul.yamlio.objects import dump_yaml, leaves, load_yaml
from tests.support.tools import call

OPT_OUT = "kustomize.toolkit.fluxcd.io/substitute"
AWKWARD = ["007", "true", "1.10", "null", "", "a: b", "a #b", '"a"', "it's", "[a]", " a ", "*a", "a\\n", "no"]


@pytest.fixture
def context():
    return Context(SimpleNamespace(redactor=Redactor()), RenderSettings())


def thing(spec, kind="Thing", version="example.com/v1", secret=(), **metadata):
    body = {"apiVersion": version, "kind": kind, "metadata": {"name": "it", **metadata}, "spec": spec}
    return Manifest(body, "it.yaml", 3, Mask(frozenset(secret)))


AS_FLUX = thing({}, "Kustomization", annotations={"keyhaul.dev/as-altered": "*"})
AS_STORED = thing({}, "Kustomization", annotations={"keyhaul.dev/as-stored": "*"})


def spec_of(context, manifest, unit=None, **values):
    return substitute(context, manifest, Variables(values), declared_by=unit)[0].body["spec"]


def test_the_altered_form_is_that_of_flux(context, tmp_path):
    texts = ["3", "007", "0x1F", "1_000", "1.10", "1e3", "true", "yes", "Off", "null", "~", "", "2024-01-02"]
    texts += [
        "1:30",
        "[a, 1]",
        "{a: 1, on: b}",
        "[]",
        "a #b",
        " a ",
        "a''b",
        "a\\tb",
        "é",
        "a\r\n",
        "$x",
        "50%",
    ]
    unquoted = ['"007"', "'a'", "!!str 1", "&a b", "#a"]
    values = {f"v{number}": text for number, text in enumerate(texts + unquoted)}
    forms = [
        "@",
        "${none:=@}",
        "${none:=}@",
        "${quote}@${quote}",
        "*.@",
        "a: @",
        "@ ",
        "a\n@\n",
        "a\n@",
        "a\n@\n\n",
        "a\t@",
        "a \n@",
    ]
    spec = {
        f"{name}-{number}": [form.replace("@", f"${{{name}}}"), {"in": form.replace("@", f"${{{name}}}")}]
        for name, text in values.items()
        for number, form in enumerate(forms[:3] if text in unquoted else forms)
        if "\r" not in text or number == 0
    }
    spec["args"] = ['${none:="a\\t\\"b\\""}', "${none:='it''s'}"]  # these must be strings
    spec |= {"${v0}": "key", "pair": ["${pair}"], "escaped": "$${v0} $$ $v0", "long": "word " * 30 + "${v0}"}
    spec |= {"default": '${none:="1"}', "mark": "it's: ${none:=it's}", "emoji": "🙂 ${v20}"}
    values |= {"quote": '"', "pair": "a: b"}
    env = [{"name": "A", "value": "${quote}${v1}${quote}"}, {"name": "B", "value": '${none:="true"}'}]
    pod = {"containers": [{"name": "a", "env": env, "args": "${v16}", "ports": [{"containerPort": "${v0}"}]}]}
    manifests = [
        thing(spec),
        thing({"replicas": "${v0}", "paused": "${v6}", "template": {"spec": pod}}, "Deployment", "apps/v1"),
        thing({"ports": [{"port": "${v0}", "targetPort": "${v0}"}]}, "Service", "v1"),
        thing({"values": {"env": [{"value": "${v0}"}], "labels": {"a": "${v6}"}}}, "Release"),
        thing("${v0}", "ByLabel", labels={OPT_OUT: "disabled"}),
        thing("${v0}", "ByAnnotation", annotations={OPT_OUT: "disabled"}),
        thing("${v0}", "OtherCase", annotations={OPT_OUT: "Disabled"}),
    ]
    (tmp_path / "app").mkdir()
    (tmp_path / "app/all.yaml").write_text(dump_yaml(manifest.body for manifest in manifests))
    unit = thing(
        {"path": "app", "postBuild": {"substitute": values}}, "Kustomization", namespace="flux-system"
    )
    (tmp_path / "unit.yaml").write_text(
        json.dumps(unit.body | {"apiVersion": "kustomize.toolkit.fluxcd.io/v1"})
    )
    options = ["--path", "app", "--kustomization-file", "unit.yaml", "--dry-run"]
    output = call("flux", "build", "kustomization", "it", *options, cwd=tmp_path)
    theirs = {body["kind"]: body["spec"] for body in load_yaml(output)}
    for manifest in manifests:
        before = copy.deepcopy(manifest.body)
        ours = spec_of(context, manifest, AS_FLUX, **values)
        assert ours == theirs[manifest.id.kind]
        assert json.dumps(ours, sort_keys=True) == json.dumps(theirs[manifest.id.kind], sort_keys=True)
        assert manifest.body == before


@pytest.mark.parametrize("text", AWKWARD)
def test_a_string_field_keeps_the_text(context, text):
    def objects(v):
        container = {
            "image": v,
            "args": [v],
            "command": [v],
            "env": [{"name": v, "value": v}],
            "workingDir": v,
        }
        pod = {"metadata": {"labels": {v: v}}, "spec": {"containers": [container], "nodeSelector": {"a": v}}}
        return [
            thing({"selector": {"matchLabels": {"a": v}}, "template": pod}, "Deployment", "apps/v1"),
            thing({"selector": {"a": v}, "externalName": v}, "Service", "v1", annotations={"a": v}),
            thing({"rules": [{"host": v}], "tls": [{"hosts": [v]}]}, "Ingress", "networking.k8s.io/v1"),
            thing({"path": v, "postBuild": {"substitute": {"a": v}}}, "Kustomization"),
            thing({"template": pod["metadata"], "env": container["env"]}, labels={"a": v}),
            *(
                Manifest(thing({}, kind, "v1").body | {field: {"a": v}}, "it.yaml", 1, Mask())
                for kind, field in [("ConfigMap", "data"), ("Secret", "data"), ("Secret", "stringData")]
            ),
        ]

    results = [substitute(context, each, Variables({"v": text}))[0].body for each in objects("${v}")]
    assert results == [each.body for each in objects(text)]


@pytest.mark.parametrize(
    "text", ["a: b", "*a", "[a", '"a', "- a", "@a", "a\rb: c", "a\u2028--- b", "a\x85b: c", "\0"]
)
def test_what_flux_cannot_read_back_stays_text_and_adds_no_key(context, text):
    assert spec_of(context, thing({"a": "${v}", "z": 1}), v=text) == {"a": text, "z": 1}


def test_no_value_reaches_beyond_its_field(context):
    chance = random.Random(8)
    pieces = [
        *"a1:-?#'\"[]{},&*!|>%\\ \t\r\x85\u2028",
        ": ",
        "- ",
        "---",
        "<<",
        "!!binary ",
        "!!float ",
        "key",
    ]
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        form = chance.choice(["${v}", "*${v}", "\t${v}", "a\n${v}"])
        for unit in (AS_FLUX, AS_STORED):
            spec = spec_of(context, thing({"a": form, "b": [form, 1], "c": {form: 1}}), unit, v=text)
            assert (list(spec), spec["b"][1:], list(spec["c"].values())) == (["a", "b", "c"], [1], [1])


def test_an_object_with_nothing_to_substitute_is_returned_as_it_is(context):
    manifest = thing({"pattern": "^a$", "shell": "$HOME"})
    assert substitute(context, manifest, Variables({"HOME": "x"}))[0] is manifest


def test_an_undefined_variable_has_its_place(context):
    with pytest.raises(UndefinedVariableError) as caught:
        spec_of(context, thing({"list": ["a", "${gone}"]}))
    assert str(caught.value) == "it.yaml:3: Thing/it: spec.list[1]: the variable gone is not defined"
    assert (caught.value.code, caught.value.variable) == ("undefined-variable", "gone")


def test_an_undefined_variable_can_be_empty(context):
    result, kept = substitute(context, thing(["${x}", "a${x}"]), Variables({}, undefined="empty"))
    assert (result.body["spec"], kept) == ([None, "a"], set())


def test_a_variable_with_no_source_can_stay_as_written(context):
    manifest = thing(["${x:=1}", "${a}-${y^^}", "${a:=${unused}}", "${a/1/${z}}"], name="${x/./-}-${a}")
    result, kept = substitute(context, manifest, Variables({"a": "1"}, undefined="keep"))
    assert result.body["spec"] == ["${x:=1}", "1-${y^^}", 1, "${a/1/${z}}"]
    assert (result.id.name, kept) == ("${x/./-}-1", {"x", "y", "z"})


@pytest.mark.parametrize(
    ("manifest", "value", "error", "message"),
    [
        (thing({}, name="${v}"), "a/b", InputError, "a name cannot hold"),
        (thing({}, name="${v}"), "", InputError, "needs this field"),
        (thing({"a": "${v}"}), ".inf", InputError, "no infinity"),
        (thing({"a": 1, "${v}": 2}), "a", InputError, "two of its keys"),
        (thing({"a": "${v}"}), "[" * 199 + "]" * 199, LimitError, "nested"),
        (thing({"a": "${v}"}), "[" * 300 + "]" * 300, LimitError, "nested"),
    ],
    ids=["slash", "empty", "infinity", "keys", "deep", "deeper"],
)
def test_the_result_is_checked(context, manifest, value, error, message):
    with pytest.raises(error, match=message):
        spec_of(context, manifest, AS_FLUX, v=value)


SECRETS = Variables(
    {"s": "hunter2-swordfish", "n": "0x7A69", "m": "{sesame: [tiger]}", "p": "public"}, frozenset("snm")
)


@pytest.mark.parametrize(
    "template",
    [
        "${s}",
        "${s^^}",
        "x${s:0:3}y",
        "${#s}",
        "${n}",
        "${m}",
        "a\nb=${s/2/3}\n",
        "${x:=${s^}}",
        "${p/u/${s:3}}",
    ],
)
def test_what_a_secret_influenced_is_masked_and_redacted(context, template):
    result, _ = substitute(
        context, thing({"a": template, "b": "${p}", "c": "${p:=${s}}"}), SECRETS, declared_by=AS_FLUX
    )
    shown = masked(result)["spec"]
    assert {value for _, value in leaves(shown["a"])} == {MASK}
    assert (shown["b"], shown["c"]) == ("public", "public")
    for _, value in leaves(result.body["spec"]["a"]):
        echoed = str(value).splitlines()[-1]
        assert context.files.redactor.scrub(f"bad {echoed} here") == f"bad {MASK} here"


def test_a_key_that_a_secret_influenced_is_masked(context):
    result, _ = substitute(
        context, thing({"${s}": 1, "a-${s^^}": 2, "${p}": "${m}"}), SECRETS, declared_by=AS_FLUX
    )
    assert masked(result)["spec"] == {f"{MASK} 1": 1, f"{MASK} 2": 2, "public": {f"{MASK} 3": [MASK]}}


def test_what_was_secret_stays_so_under_a_new_key_or_type(context):
    spec = {"${p}": {"a": "one", "b": "two"}, "c": "${x:=[three]}", "d": "pa$$word"}
    manifest = thing(spec, secret=[("spec", "${p}", "a"), ("spec", "c"), ("spec", "d")])
    result, _ = substitute(context, manifest, SECRETS, declared_by=AS_FLUX)
    assert masked(result)["spec"] == {"public": {"a": MASK, "b": "two"}, "c": [MASK], "d": MASK}
    assert context.files.redactor.scrub("three pa$word") == f"{MASK} {MASK}"


@pytest.mark.parametrize(
    "spec", [{"a": "x${hunter}"}, {"a": "x${hunter"}, {"${s}": "${gone}"}, {"${s}": {"b": "${x:=.inf}"}}]
)
def test_an_error_holds_no_piece_of_a_secret(context, spec):
    with pytest.raises(InputError) as caught:
        substitute(context, thing(spec, secret=[("spec", "a")]), SECRETS, declared_by=AS_FLUX)
    assert "hunter" not in f"{caught.value} {caught.value!r} {caught.value.hint}"


def test_a_name_kept_inside_a_secret_is_not_reported(context):
    manifest = thing({"a": "x${hunter}"}, secret=[("spec", "a")])
    assert substitute(context, manifest, Variables({}, undefined="keep"))[1] == {MASK}


def test_a_backslash_in_a_value_is_no_escape_in_a_string_field(context):
    assert spec_of(context, thing({"url": "${q}${v}${q}"}), q='"', v="a\\tb") == {"url": "a\\tb"}
