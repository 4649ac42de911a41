"""What is shown of a program's output, and of its failure."""

import base64
import shutil

import pytest
import yaml

from keyhaul.build.kustomize import build
from keyhaul.masking.shown import masked
from keyhaul.redact import MASK
from keyhaul.yamlio.objects import load_yaml
from tests.support import argo
from tests.support.forker import forked
from tests.support.git_crypt import KEY_FILES, crypted
from tests.support.helm import VALUES_ONLY, release
from tests.support.kustomize import CANARY, Hidden, kustomization, write_encrypted
from tests.support.manifests import config_map, secret, workload
from tests.support.rendering import followed
from tests.support.shortcut import always_run_kustomize
from tests.support.trees import kustomization as flux_kustomization

DATA = ("--encrypted-regex", "^(data|stringData|password|value|patch|literals)$")
START = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: out\n"


def shown(repo, key, *paths, **settings):
    result = followed(repo, *paths, key=key, **settings)
    assert [(str(each), each.details) for each in result.errors] == []
    return {each.id.name: masked(each) for each in result.manifests}


@pytest.fixture
def expand(repo, age_key):
    def run(template, *options, password=CANARY, status=0, files=None, **values):
        chart = {
            "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
            "chart/templates/a.yaml": template,
        }
        declared = age_key.encrypt(release(values={"password": password, **values}), "a.yaml", *VALUES_ONLY)
        write_encrypted(repo, age_key, chart | {"root/a.yaml": declared} | (files or {}))
        arguments = "render", repo.path, "--path", "root", "--keys", age_key.file, "--expand-charts"
        result = forked(*arguments, *options, status=status)
        return result.err if status else load_yaml(result.raw)

    return run


@pytest.mark.parametrize("password", [1, "1", True, "a", "Zq81x", 1.5])
def test_a_short_secret_hides_only_what_it_went_into(expand, password):
    template = START + 'data:\n  run: "mysql -p{{ .Values.password }}"\n  public: "{{ .Values.same }}"\n'
    (body,) = expand(template, password=password, same=password)
    assert body["data"] == {"run": MASK, "public": str(password).replace("True", "true")}


def test_if_the_decoy_fails_only_identities_are_shown(expand):
    guard = '{{ if not (hasPrefix "can" .Values.password) }}{{ fail "wrong" }}{{ end }}\n'
    (body,) = expand(guard + START + "data:\n  {{ .Values.password | upper }}: a\n  public: b\n")
    assert (body["metadata"]["name"], body["data"]) == ("out", {f"{MASK} 1": MASK, f"{MASK} 2": MASK})


def test_a_switch_that_is_secret_hides_what_it_adds_and_no_more(expand):
    items = "  - {name: a, value: one}\n{{ if .Values.password }}  - {name: b, value: two}\n{{ end }}"
    items += "  - {name: c, value: three}\n"
    (body,) = expand(START + "spec:\n" + items, password=True)
    assert [each["value"] for each in body["spec"]] == ["one", MASK, "three"]


@pytest.mark.parametrize(("name", "content"), [("token", f"{CANARY}\n"), ("a.json", f'{{"a": "{CANARY}"}}')])
def test_an_encrypted_file_of_a_chart_is_secret(expand, name, content):
    template = START + f'data:\n  made: {{{{ .Files.Get "{name}" | upper | quote }}}}\n  public: a\n'
    (body,) = expand(template, files={f"chart/{name}": Hidden(content)})
    assert body["data"] == {"made": MASK, "public": "a"}


def test_a_failure_keeps_the_words_that_do_not_come_from_a_secret(expand):
    said = expand('{{ fail (printf "no host for %s here" (replace "-" "_" .Values.password)) }}', status=1)
    assert f"templates/a.yaml:1:3): no host for {MASK} here" in said


def test_a_failure_that_only_the_secret_causes_is_withheld(expand):
    making, made = '(replace "-" "_" .Values.password)', CANARY.replace("-", "_")
    template = '{{ if hasPrefix "can" .Values.password }}{{ fail ' + making + " }}{{ end }}"
    said = expand(template, status=1)
    assert ("templates/a.yaml:1:" in said, "withheld" in said, made in said) == (True, True, False)
    assert made in expand(template, "--show-secrets", status=1)
    assert "needs a digit" in expand(template.replace(making, '"needs a digit"'), status=1)


@pytest.mark.parametrize("wrong", ["password", "port"])
def test_a_schema_names_the_value_that_does_not_fit(expand, wrong):
    schema = '{"properties": {"port": {"type": "integer"}, "password": {"pattern": "^[^-]*$"}}}'
    values = {"password": CANARY, "port": 1} if wrong == "password" else {"password": "fine", "port": "text"}
    said = expand(START, status=1, files={"chart/values.schema.json": schema}, **values)
    assert (f"/{wrong}" in said, CANARY in said) == (True, False)


COPY = {
    "source": {
        "kind": "Secret",
        "name": "db",
        "fieldPath": "stringData.password",
        "options": {"delimiter": "-", "index": 0},
    },
    "targets": [{"select": {"name": "out"}, "fieldPaths": ["data.made"]}],
}
MOVE = '[{"op": "copy", "from": "/stringData/password", "path": "/metadata/labels/made"}]'


def test_a_piece_that_kustomize_cuts_from_a_secret_is_masked(repo, age_key):
    files = {
        "db.yaml": Hidden(secret("db", password="1-a"), DATA),
        "out.yaml": config_map("out", made="x", public="1"),
    }
    built = kustomization(resources=list(files), replacements=[COPY])
    write_encrypted(repo, age_key, files | {"kustomization.yaml": built})
    assert shown(repo, age_key)["out"]["data"] == {"made": MASK, "public": "1"}


def test_what_a_patch_copies_out_of_a_secret_is_masked(repo, age_key):
    files = {
        "db.yaml": Hidden(secret("db", {"labels": {"a": "b"}}, password=CANARY), DATA),
        "patch.json": MOVE,
    }
    built = kustomization(
        resources=["db.yaml"], patches=[{"path": "patch.json", "target": {"kind": "Secret"}}]
    )
    write_encrypted(repo, age_key, files | {"kustomization.yaml": built})
    assert shown(repo, age_key)["db"]["metadata"]["labels"] == {"a": "b", "made": MASK}


def test_secrets_that_stay_in_secrets_need_no_second_build(repo, age_key, monkeypatch):
    always_run_kustomize(monkeypatch)
    runs, real = [], build.run
    monkeypatch.setattr(build, "run", lambda *a, **k: runs.append(1) or real(*a, **k))
    generator = [{"name": "made", "envs": ["a.env"], "files": ["token"]}]
    files = {"db.yaml": Hidden(secret("db", a="1"), DATA), "a.env": Hidden("A=1\n"), "token": Hidden("1")}
    built = kustomization(resources=["db.yaml", "web.yaml"], secretGenerator=generator)
    write_encrypted(
        repo, age_key, files | {"kustomization.yaml": built, "web.yaml": workload("web", replicas=1)}
    )
    objects = shown(repo, age_key)
    assert (objects["db"]["stringData"], objects["web"]["spec"]["replicas"], len(runs)) == ({"a": MASK}, 1, 1)


def test_an_encrypted_kustomization_hides_its_values_and_not_its_names(repo, age_key):
    user = workload("web").replace("env: []", "envFrom: [{configMapRef: {name: made}}]")
    built = kustomization(
        resources=["web.yaml"], configMapGenerator=[{"name": "made", "literals": ["dsn=web"]}]
    )
    objects = shown(
        write_encrypted(repo, age_key, {"kustomization.yaml": Hidden(built), "web.yaml": user}), age_key
    )
    (name,) = objects.keys() - {"web"}
    template = objects["web"]["spec"]["template"]
    assert (objects[name]["data"], template["metadata"]["labels"]) == ({"dsn": MASK}, {"app": "web"})
    assert template["spec"]["containers"][0]["envFrom"] == [{"configMapRef": {"name": name}}]


@pytest.mark.parametrize(
    "patch", ['[{"op": "add", "path": "/data/made", "value": "1x"}]', START + "data: {made: 1x}"]
)
def test_a_secret_in_a_patch_of_a_flux_kustomization_is_masked(repo, age_key, patch):
    declared = flux_kustomization("app", patches=[{"patch": patch, "target": {"name": "out"}}])
    write_encrypted(
        repo, age_key, {"root/a.yaml": Hidden(declared, DATA), "app/a.yaml": config_map("out", public="1x")}
    )
    assert shown(repo, age_key, "root")["out"]["data"] == {"made": MASK, "public": "1x"}


@pytest.mark.parametrize("how", ["full path", "transformed", "extracted"])
def test_however_a_command_decrypts_its_output_is_masked(repo, age_key, how):
    command = {
        "full path": f"{shutil.which('sops')} -d a.enc.yaml",
        "transformed": "sops -d a.enc.yaml | sed 's/canary/other/'",
        "extracted": 'sed "s/PLACE/$(sops -d --extract \'["data"]["password"]\' a.enc.yaml | base64)/" a.in',
    }[how]
    config = {"version": 1, "commandUpdated": {"generators": [{"command": command}]}}
    files = {".flux.yaml": yaml.safe_dump(config), "a.in": config_map("out", password="PLACE", public="a")}
    files["a.enc.yaml"] = Hidden(config_map("out", password=CANARY, public="a"), VALUES_ONLY)
    objects = shown(write_encrypted(repo, age_key, files), age_key, manifest_generation=True)
    assert objects["out"]["data"] == {"password": MASK, "public": "a"}


def test_a_failing_command_keeps_only_its_harmless_words(repo, age_key):
    command = "echo cannot use $(sops -d a.env | base64) today >&2; exit 3"
    config = {"version": 1, "commandUpdated": {"generators": [{"command": command}]}}
    write_encrypted(repo, age_key, {".flux.yaml": yaml.safe_dump(config), "a.env": Hidden(f"A={CANARY}\n")})
    (error,) = followed(repo, key=age_key, manifest_generation=True).errors
    assert error.details == (f"cannot use {MASK} today",)
    assert base64.b64encode(f"A={CANARY}".encode()).decode()[:12] not in str(error)


def test_check_reports_what_a_chart_exposes_and_not_its_checksums(repo, age_key):
    template = START + "  annotations:\n    sum: {{ sha256sum .Values.password }}\n"
    files = {
        "app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        "app/values.yaml": Hidden(f"password: {CANARY}\n"),
    }
    files["app/templates/a.yaml"] = template + "data:\n  made: {{ upper .Values.password }}\n"
    argo.follow_root(write_encrypted(repo, age_key, files), argo.application(), key=age_key)
    said = forked("check", repo.path, "--path", "root", "--keys", age_key.file).out
    assert ("data.made" in said, "annotations.sum" in said) == (True, False)


@pytest.mark.parametrize("field", ["base", "file", "chart"])
def test_an_address_in_an_encrypted_kustomization_stays_out_of_errors(repo, age_key, field):
    server = f"http://127.0.0.1:9/{CANARY}"
    fields = {
        "base": {"resources": [f"{server}/repo.git//base?ref=main"]},
        "file": {"resources": [f"{server}/a.yaml"]},
        "chart": {"helmCharts": [{"name": "app", "repo": server}]},
    }[field]
    write_encrypted(repo, age_key, {"kustomization.yaml": Hidden(kustomization(**fields))})
    said = forked("render", repo.path, "--keys", age_key.file, status=1).err
    assert (MASK in said, CANARY in said) == (True, False)


@pytest.mark.parametrize("key", ["validators", "generators", "patchesStrategicMerge", "literals", "values"])
def test_a_value_is_secret_whatever_its_key_means_to_kustomize(expand, key):
    template = START + f"data:\n  made: {{{{ first .Values.{key} | quote }}}}\n"
    (body,) = expand(template, files={"chart/values.yaml": Hidden(f"{key}: [{CANARY}]\n")})
    assert body["data"] == {"made": MASK}


def test_public_items_are_shown_although_a_secret_switch_shifts_them(expand):
    items = "[a, {{ if .Values.password }}b, {{ end }}c, {{ .Values.password }}]"
    (body,) = expand(f"{START}spec: {items}\n", password=True)
    assert body["spec"] == ["a", MASK, "c", MASK]


def test_a_post_renderer_says_why_it_failed(expand, either_helm):
    patch = {"target": {"name": "out"}, "patch": '[{"op": "replace", "path": "/spec/nope/x", "value": 1}]'}
    declared = release(values={"password": CANARY}, postRenderers=[{"kustomize": {"patches": [patch]}}])
    assert "/spec/nope/x" in expand(START, status=1, files={"root/a.yaml": Hidden(declared, VALUES_ONLY)})


def test_a_file_that_feeds_a_secret_and_a_config_map_is_masked_in_both(repo):
    generators = {
        f"{kind}Generator": [{"name": kind.lower(), "files": ["token"]}] for kind in ("configMap", "secret")
    }
    repo.write({"kustomization.yaml": kustomization(**generators), "token": crypted(CANARY)})
    printed = forked("render", repo.path, "--keys", KEY_FILES["default"]).raw
    assert [each["data"] for each in load_yaml(printed)] == [{"token": MASK}] * 2
