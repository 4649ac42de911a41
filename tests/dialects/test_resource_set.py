"""What a ResourceSet renders."""

import base64
import hashlib
from pathlib import Path

import pytest

from keyhaul.dialects.helm.program import Helm
from keyhaul.masking.witness import hidden_texts
from keyhaul.model import policy
from keyhaul.yamlio.objects import dump_yaml, load_yaml
from tests.support.flux import kustomization
from tests.support.manifests import config_map, manifest, secret
from tests.support.rendering import followed
from tests.support.resource_sets import (
    OPERATOR,
    made,
    marked,
    resource_set,
    said,
    static_provider,
    tree,
    unit,
)
from tests.support.sops import CANARY, Sops

CASES = load_yaml(Path(__file__).with_name("resource_sets.yaml").read_bytes())
APPS = {"namespace": "apps"}


@pytest.fixture
def sealed(tmp_path, age_key):
    sops = Sops(tmp_path)

    def seal(text, regex="^(inputs|defaultValues|data|stringData)$"):
        return sops.encrypt(text.encode(), age=age_key.recipient, encrypted_regex=regex).decode()

    return seal


@pytest.mark.parametrize("case", CASES, ids=lambda each: each["case"])
def test_equals_what_the_operator_builds(repo, case):
    text = resource_set("my-set", metadata=APPS, **case["spec"]) + dump_yaml(case.get("providers", ()))
    built = unit(tree(repo, text), "my-set")
    assert (None if built.errors else [each.body for each in built.manifests]) == case["objects"]


@pytest.mark.parametrize(("action", "runs"), [("inputs.id | quote", 0), ("inputs.id | upper | quote", 1)])
def test_all_inputs_take_one_run_of_helm_at_most(repo, monkeypatch, either_helm, action, runs):
    calls, call = [], Helm.call
    monkeypatch.setattr(Helm, "call", lambda *given, **how: calls.append(1) or call(*given, **how))
    resources = config_map("a-<< inputs.id >>", id=f"<< {action} >>") + config_map("b-<< inputs.id >>")
    result = tree(repo, resource_set("set", resources, inputs=[{"id": str(each)} for each in range(50)]))
    assert (len(made(result)), made(result)["a-7"].body["data"], len(calls)) == (100, {"id": "7"}, runs)


def test_a_missing_key_is_named_with_its_line(repo):
    result = tree(repo, resource_set("set", inputs=[{"a": "b"}], resourcesTemplate="#\n#<< inputs.z >>"))
    assert "spec.resourcesTemplate: its template failed in line 2 ('there is no key z',)" in said(result)


def test_slugify_spells_every_script_as_the_operator_does(repo):
    slugs = {
        "фича/Объект-Єдність": "ficha-ob-ekt-iednist",
        "a日本": "ari-ben",
        "한국어 ไทย": "hangugeo-aithy",
        "5€ → ✓ 🚀 ™x": "5eu-x",
    }
    resources = config_map("<< slugify inputs.a >>", same="<< inputs.a | lower | slugify | empty | quote >>")
    assert list(made(tree(repo, resource_set("set", resources, inputs=[{"a": each} for each in slugs])))) == [
        *slugs.values()
    ]


def test_a_misspelt_field_fails_the_set_where_it_would_have_emptied_it(repo):
    text = resource_set("set", inputsFrom=[{"name": "p"}], resource=load_yaml(config_map("map").encode()))
    assert "unknown field: spec.resource" in said(tree(repo, text, static_provider("p")))


@pytest.mark.parametrize(("kind", "how"), [("Secret", "copyFrom"), ("ConfigMap", "convertKubeConfigFrom")])
def test_a_copy_whose_own_data_is_no_map_fails_its_set(repo, kind, how):
    copy = manifest("v1", kind, "copy", marked(**{how: "apps/login"}), data="text")
    result = tree(repo, resource_set("set", copy), secret("login", APPS, value="x"))
    assert "data: " in said(result)
    assert "must be a map" in said(result)


def test_a_label_keeps_its_text(repo):
    labels = {"labels": {"id": "<< inputs.id >>", "preview": "true"}}
    result = tree(repo, resource_set("set", config_map("map", labels), inputs=[{"id": "007"}]))
    assert made(result)["map"].body["metadata"]["labels"] == {"id": "007", "preview": "true"}


def test_a_common_leave_to_prune_spares_what_forbids_it(repo):
    resources = config_map("kept", marked(prune="disabled")) + config_map("goes")
    common = {"annotations": {"keyhaul.dev/prune": "enabled"}}
    built = made(tree(repo, resource_set("set", resources, commonMetadata=common)))
    assert [policy(each.body, "prune") for each in built.values()] == ["disabled", "enabled"]


def test_follows_the_units_that_it_makes(repo):
    inner = resource_set("inner", kustomization("<< inputs.app >>", "./<< inputs.app >>"))
    result = tree(repo, resource_set("set", inner, inputs=[{"app": "web"}]), web=config_map("leaf"))
    assert list(made(result, "web")) == ["leaf"]


@pytest.mark.parametrize("holder", ["set", "provider"])
def test_what_is_made_of_an_encrypted_input_is_masked(repo, sealed, age_key, holder):
    data = {"plain": "<< inputs.word >>", "sum": "<< inputs.word | upper | b64enc >>", "open": "public"}
    resources = config_map("map", **data)
    if holder == "set":
        files = {"a": sealed(resource_set("set", resources, inputs=[{"word": CANARY}]), "^inputs$")}
    else:
        files = {"a": resource_set("set", resources, inputsFrom=[{"name": "p"}])}
        files["b"] = sealed(static_provider("p", word=CANARY))
    repo.write({f"root/{name}.yaml": text for name, text in files.items()})
    built, encoded = (
        made(followed(repo, "root", key=age_key))["map"],
        base64.b64encode(CANARY.upper().encode()),
    )
    assert built.body["data"] == {"plain": CANARY, "sum": encoded.decode(), "open": "public"}
    assert set(hidden_texts(built)) == {CANARY, encoded.decode()}


@pytest.mark.parametrize("action", ["fail (upper inputs.word)", "inputs.word | upper | printf `[%s`"])
def test_a_failure_shows_nothing_of_an_encrypted_input(repo, sealed, age_key, action):
    text = resource_set("set", config_map("map", a=f"<< {action} >>"), inputs=[{"word": CANARY}])
    told = said(tree(repo, sealed(text, "^inputs$"), key=age_key))
    assert "ResourceSet/default/set: spec" in told
    assert CANARY not in told.lower()


def test_a_secret_that_yaml_would_cut_short_needs_a_choice(repo, sealed, age_key):
    def built(metadata=None):
        text = resource_set("set", secret("s", a="<< inputs.word >>"), metadata, inputs=[{"word": "ab #cd"}])
        return tree(repo, sealed(text, "^inputs$"), key=age_key)

    assert "keyhaul.dev/as-stored" in said(built())
    chosen = built({"annotations": {"keyhaul.dev/as-stored": "word"}})
    assert made(chosen)["s"].body["stringData"] == {"a": "ab #cd"}


def test_copies_and_sums_keep_their_secrets(repo, sealed, age_key):
    authority = base64.b64encode(b"PEM").decode()
    kubeconfig = dump_yaml(
        [{"clusters": [{"cluster": {"server": "https://a", "certificate-authority-data": authority}}]}]
    )
    pod = {"template": {"metadata": marked(checksumFrom="Secret/default/login, ConfigMap/default/vars")}}
    resources = (
        secret("login", marked(copyFrom="apps/login"))
        + config_map("vars", marked(copyFrom="apps/vars"), dropped="x")
        + config_map("remote", marked(convertKubeConfigFrom="apps/login:config"), address="own")
        + manifest("apps/v1", "Deployment", "web", spec=pod)
    )
    sources = secret("login", APPS, config=kubeconfig) + config_map("vars", APPS, word=CANARY)
    built = made(
        tree(
            repo,
            resource_set("set", resources),
            kustomization("later", "./later"),
            key=age_key,
            later=sealed(sources),
        )
    )
    assert built["login"].body["data"] == {"config": base64.b64encode(kubeconfig.encode()).decode()}
    assert (built["vars"].body["data"], list(hidden_texts(built["vars"]))) == ({"word": CANARY}, [CANARY])
    assert built["remote"].body["data"] == {"address": "own", "ca.crt": "PEM"}
    summed = f"Secret/default/login\0config\0{kubeconfig}\0ConfigMap/default/vars\0word\0{CANARY}\0"
    checksum = f"sha256:{hashlib.sha256(summed.encode()).hexdigest()}"
    assert (
        built["web"].body["spec"]["template"]["metadata"]["annotations"][f"{OPERATOR}/checksum"] == checksum
    )
    assert list(hidden_texts(built["web"])) == [checksum]


def test_with_no_cluster_a_copy_of_what_only_that_has_is_not_taken_for_empty(repo):
    copy = config_map("vars", {"namespace": "flux-system", **marked(copyFrom="apps/vars")})
    app = kustomization("app", "./app", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]})
    result = tree(repo, resource_set("set", copy + app), app=config_map("leaf", a="${A}"))
    assert made(result)["vars"].unsent
    assert made(result, "app")["leaf"].body["data"] == {"a": "${A}"}
    assert "nothing is copied or summed from ConfigMap/apps/vars" in str(result.warnings[0])


@pytest.mark.parametrize(("includes_empty", "count"), [(False, 1), (True, 0)])
def test_an_empty_list_of_inputs_ends_a_permutation_only_on_request(repo, includes_empty, count):
    strategy = {"name": "Permute", "includeEmptyProviders": includes_empty}
    text = resource_set("set", config_map("map"), inputStrategy=strategy, inputsFrom=[{"name": "p"}])
    assert len(made(tree(repo, text, static_provider("p", a="b")))) == count


def test_a_step_that_needs_a_later_one_is_a_cycle(repo):
    first, second = kustomization("a", "./app", dependsOn=[{"name": "b"}]), kustomization("b", "./app")
    steps = [{"name": name, "resourcesTemplate": text} for name, text in (("a", first), ("b", second))]
    assert "forms a cycle" in said(tree(repo, resource_set("set", steps=steps), app="# empty"))


def test_the_operators_default_account_is_that_of_a_set_that_names_none(repo):
    spec = {
        "chart": {"spec": {"chart": "flux-operator", "sourceRef": {"kind": "HelmRepository", "name": "a"}}},
        "values": {"multitenancy": {"enabled": True, "defaultServiceAccount": "limited"}},
    }
    home = {"namespace": "flux-system"}
    operator = manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "flux-operator", home, spec=spec)
    result = tree(
        repo,
        resource_set("operator", operator, home),
        resource_set("set", config_map("a"), APPS),
        resource_set("named", config_map("b"), APPS, serviceAccountName="own"),
    )
    assert [unit(result, name).policy.service_account for name in ("set", "named")] == ["limited", "own"]
