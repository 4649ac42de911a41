import json

import pytest
import yaml

from keyhaul.build.problems import GenerationOffError
from tests.support.argo import application, argo_settings, follow_root, names_of, objects_of, unit_of
from tests.support.helm import release
from tests.support.manifests import config_map, manifest, secret
from tests.support.sops import CANARY

HEAD = r"printf 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: made}\ndata:\n'; "
PLAIN = {"app/a.yaml": config_map("plain")}


def shell(script):
    return {"command": ["sh", "-c"], "args": [script]}


def defined(script=HEAD, name="mine", namespace="argocd", **spec):
    spec = {"generate": shell(script), **spec}
    text = manifest("argoproj.io/v1alpha1", "ConfigManagementPlugin", name, spec=spec)
    return argo_settings({f"{name}.yaml": text}, "argocd-cmp-cm", namespace)


def using(name="mine", **plugin):
    return application(source={"plugin": {"name": name, **plugin}})


def generated(repo, root, **settings):
    return follow_root(repo, root, manifest_generation=True, **settings)


def complaint(result):
    (error,) = result.errors
    return "\n".join([str(error), *error.details, error.hint or ""])


def test_it_gets_argo_cds_variables_and_none_of_keyhauls(repo, monkeypatch, age_key):
    for name in ("AWS_SECRET_ACCESS_KEY", "SOPS_AGE_KEY_FILE", "KEYHAUL_OTHER", "SOMETHING"):
        monkeypatch.setenv(name, CANARY)
    monkeypatch.setenv("https_proxy", f"http://user:{CANARY}@127.0.0.1:1")
    script = HEAD + "echo '  all: |'; { cat made; env; } | sed 's/^/    /'"
    parameters = [
        {"name": "a-b", "string": "c"},
        {"name": "l", "array": ["x"]},
        {"name": "m", "map": {"k": "v"}},
    ]
    root = defined(script, version="v1", init={"command": ["./init.sh"]}) + using(
        "mine-v1", env=[{"name": "A", "value": "$ARGOCD_APP_NAME$$"}], parameters=parameters
    )
    repo.write({"app/init.sh": "#!/bin/sh\necho INIT=ran > made\n"})
    text = objects_of(generated(repo, root, key=age_key, kube_version="v1.33.2+k3s1"))[0]["data"]["all"]
    env = dict(line.split("=", 1) for line in text.splitlines())
    expected = {
        "INIT": "ran",
        "ARGOCD_ENV_A": "app$",
        "ARGOCD_APP_NAMESPACE": "shop",
        "KUBE_VERSION": "1.33.2",
    }
    assert env.items() >= (expected | {"PARAM_A_B": "c", "PARAM_L_0": "x", "PARAM_M_K": "v"}).items()
    assert json.loads(env["ARGOCD_APP_PARAMETERS"]) == parameters
    assert (CANARY in text, env["SOPS_AGE_KEY"] in age_key.file.read_text()) == (False, False)
    assert not (repo.path / "app/made").exists()


def test_without_leave_nothing_runs_and_the_unit_fails(repo, tmp_path):
    touch = f"touch {tmp_path}/ran"
    for root in (defined(touch) + using(), defined(discover={"find": shell(touch)}) + application()):
        result = follow_root(repo.write(PLAIN), root)
        assert [type(each) for each in result.errors] == [GenerationOffError]
        assert "--manifest-generation" in complaint(result)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("rule", "claims"),
    [
        ({"fileName": "./a.y*l"}, True),
        ({"fileName": "*.deep"}, False),
        ({"fileName": "*/*.deep"}, True),
        ({"find": {"glob": "**/*.deep"}}, True),
        ({"find": {"glob": "**/*.other"}}, False),
        ({"find": shell("find . -name '*.deep'")}, True),
        ({"find": shell("find . -maxdepth 1 -name b.deep")}, False),
        ({"find": {"command": ["find", ".", "-iname", "A.YAML"]}}, True),
    ],
)
def test_rules_that_need_no_command(repo, rule, claims):
    repo.write(PLAIN | {"app/sub/b.deep": ""})
    root = defined(discover=rule) + application()
    assert names_of(generated(repo, root)) == ["made" if claims else "plain"]
    assert bool(follow_root(repo, root).errors) is claims


def test_a_command_discovers_unless_the_source_names_a_tool(repo):
    plugin = defined(discover={"find": shell("grep -l plain *")})
    assert names_of(generated(repo.write(PLAIN), plugin + application())) == ["made"]
    assert names_of(follow_root(repo, plugin + application(source={"directory": {"recurse": True}}))) == [
        "plain"
    ]
    repo.write({"app/a.yaml": config_map("other")})
    assert names_of(generated(repo, plugin + application())) == ["other"]
    assert "does not match" in complaint(generated(repo, plugin + using()))


def test_a_plugin_that_a_later_unit_declares_counts(repo):
    repo.write(PLAIN | {"argo/plugin.yaml": defined(discover={"fileName": "a.yaml"})})
    assert names_of(generated(repo, application() + application("argo", {"path": "argo"}))) == ["made"]


def test_nothing_is_rendered_otherwise_while_the_unit_with_the_plugin_is_broken(repo):
    text = "kind: ConfigManagementPlugin\nspec:\n  discover: {fileName: a.yaml}\n"
    repo.write(PLAIN | {"argo/plugin.yaml": text, "argo/kustomization.yaml": "resources: [gone.yaml]"})
    result = generated(repo, application() + application("argo", {"path": "argo"}))
    assert (unit_of(result).manifests, "argocd-cmp-cm" in str(unit_of(result).errors[0])) == ([], True)


def test_one_in_the_values_of_argo_cds_chart_counts(repo):
    values = {"configs": {"cmp": {"create": True, "plugins": {"mine": {"generate": shell(HEAD)}}}}}
    chart = {"spec": {"chart": "argo-cd", "sourceRef": {"kind": "HelmRepository", "name": "argo"}}}
    root = release("argocd", {"namespace": "argocd"}, chart=chart, values=values) + using()
    assert names_of(generated(repo.write(PLAIN), root)) == ["made"]


def test_the_old_form_counts_and_another_namespace_does_not(repo):
    old = argo_settings(
        {"configManagementPlugins": yaml.safe_dump([{"name": "mine", "generate": shell(HEAD)}])}
    )
    assert names_of(generated(repo.write(PLAIN), old + using())) == ["made"]
    assert not unit_of(generated(repo, defined(namespace="shop") + using())).is_followed


def test_one_that_only_builds_needs_no_leave_whatever_its_name(repo):
    repo.write(PLAIN | {"app/kustomization.yaml": "resources: [a.yaml]\nnamePrefix: x-\n"})
    assert names_of(follow_root(repo, defined("kustomize build --enable-helm") + using())) == ["x-plain"]
    root = defined("kustomize build | envsubst", "kustomize") + using("kustomize")
    assert "--manifest-generation" in complaint(follow_root(repo, root))


def test_its_sops_opens_the_files_of_its_folder_and_the_result_is_masked(repo, age_key):
    stored = age_key.encrypt(f"password: {CANARY}\n")
    whole = age_key.encrypt(secret("whole", key="value"), "a.yaml", "--encrypted-regex=^stringData$")
    repo.write({"app/secrets.yaml": stored, "other/secrets.yaml": stored, "app/whole.yaml": whole})
    loud = "sops -d --extract '[\"password\"]' secrets.yaml | tr a-z A-Z"
    script = HEAD + f'echo "  loud: x$({loud})"; echo "  open: public"; echo ---; cat whole.yaml'
    result = generated(repo, defined(script) + using(), key=age_key)
    made, passed_on = objects_of(result)
    assert (made["data"]["loud"], passed_on["stringData"]) == (f"x{CANARY.upper()}", {"key": "value"})
    assert unit_of(result).manifests[0].mask.values == {("data", "loud")}
    words = complaint(generated(repo, defined(f"echo it is $({loud}) >&2; exit 3") + using(), key=age_key))
    assert ("status 3" in words, "it is" in words, CANARY.upper() in words) == (True, True, False)
    assert "status 128" in complaint(generated(repo, defined("sops -d ../other/*") + using(), key=age_key))


def test_an_encrypted_variable_is_masked_and_an_encrypted_command_is_refused(repo, age_key):
    plugin = defined(HEAD + 'echo "  loud: x$(echo "$ARGOCD_ENV_A" | tr a-z A-Z)"')
    root = plugin + using(env=[{"name": "A", "value": "pa$word"}])
    repo.write(PLAIN)
    result = generated(repo, age_key.encrypt(root, "a.yaml", "--encrypted-regex=^value$"), key=age_key)
    assert objects_of(result)[0]["data"] == {"loud": "xPA$WORD"}
    assert unit_of(result).manifests[0].mask.values == {("data", "loud")}
    result = generated(repo, age_key.encrypt(root, "a.yaml", "--encrypted-regex=^data$"), key=age_key)
    assert "no secret in an argument list" in complaint(result)


def test_a_command_that_hangs_or_is_missing_fails_its_unit(repo):
    result = generated(repo.write(PLAIN), defined("sleep 600") + using(), build_seconds=0.2)
    assert "generate of the plugin mine did not finish within 0.2 s" in complaint(result)
    assert "keyhaul's image" in complaint(generated(repo, defined("no-such-program") + using()))
