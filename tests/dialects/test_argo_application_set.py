import pytest

from keyhaul.masking.shown import masked
from tests.support.argo import URL, application_set, follow_root, names_of, objects_of, unit_of
from tests.support.manifests import config_map
from tests.support.sops import CANARY

FOLDERS = {
    f"apps/{name}/a.yaml": config_map(f"in-{index}")
    for index, name in enumerate(("One_A", "two", "old", ".x"))
}
ONE = [{"list": {"elements": [{"name": "app"}]}}]
MANY = {"list": {"elements": [{"a": "b"}] * 101}}


@pytest.fixture(autouse=True)
def empty_app(repo):
    repo.write({"app/README": ""})


def git(**fields):
    return [{"git": {"repoURL": URL, "revision": "HEAD", **fields}}]


def generated(result):
    return objects_of(result, "set", "ApplicationSet")


@pytest.mark.parametrize(
    ("go", "name", "path"),
    [
        (False, "{{path[0]}}-{{ path.basenameNormalized }}", "{{path}}"),
        (True, "{{index .path.segments 0}}-{{ .path.basename | normalize }}", "{{.path.path}}"),
    ],
)
def test_git_directories(repo, go, name, path):
    generators = git(directories=[{"path": "apps/old", "exclude": True}, {"path": "apps/*"}])
    result = follow_root(
        repo.write(FOLDERS), application_set(generators, name, {"path": path}, goTemplate=go)
    )
    assert names_of(result, "set", "ApplicationSet") == ["apps-one-a", "apps-two"]
    assert (names_of(result, "apps-one-a"), names_of(result, "apps-two")) == (["in-0"], ["in-1"])


@pytest.mark.parametrize("dot", ["", "."])
def test_git_files_with_values_and_a_prefix(repo, dot):
    repo.write({"env/a/config.json": '{"app": {"id": 1}}', "env/b/c/config.json": '[{"app": {"id": 2}}]'})
    values = {"from": "{{@p.path.basename}}-{{@p.path.filename}}".replace("@", dot)}
    generators = git(files=[{"path": "env/*/config.json"}], pathParamPrefix="p", values=values)
    name = "{{@values.from}}-{{@app.id}}".replace("@", dot)
    result = follow_root(repo, application_set(generators, name, goTemplate=bool(dot)))
    assert names_of(result, "set", "ApplicationSet") == ["a-config.json-1", "c-config.json-2"]


def test_a_list_with_its_own_template(repo):
    override = {
        "metadata": {"labels": {"{{name}}": "{{unknown}}"}},
        "spec": {"project": "", "source": {"path": "b"}},
    }
    generators = [{"list": {"elementsYaml": "- name: b", "template": override}}, *ONE]
    result = follow_root(repo.write({"b/a.yaml": config_map("a")}), application_set(generators, "{{name}}"))
    own, _ = generated(result)
    assert (own["metadata"]["labels"], own["spec"]["project"]) == ({"b": "{{unknown}}"}, "default")
    assert (names_of(result, "b"), names_of(result)) == (["a"], [])


def test_go_templates_have_sprig_and_a_patch(repo):
    labels = {
        "a": '{{- default "normalize" .gone | upper -}}',
        "b": "{{ .gone }}{",
        "c": '{{ dig "x" "y" . }}',
    }
    patch = "spec:\n  project: other\n{{- if .name }}\n  syncPolicy: {automated: {prune: true}}\n{{- end }}"
    root = application_set(
        ONE, "{{.name}}", metadata={"labels": labels}, goTemplate=True, templatePatch=patch
    )
    result = follow_root(repo, root)
    (body,) = generated(result)
    assert body["metadata"]["labels"] == {"a": "NORMALIZE", "b": "<no value>{", "c": "y"}
    assert (body["spec"]["project"], unit_of(result).policy.prunes) == ("default", True)


@pytest.mark.parametrize(
    ("sync", "deletes"),
    [
        ({}, True),
        ({"preserveResourcesOnDeletion": True}, False),
        ({"applicationsSync": "create-update"}, False),
    ],
)
def test_what_goes_with_a_generated_application(repo, sync, deletes):
    result = follow_root(repo, application_set(ONE, "{{name}}", syncPolicy=sync))
    own, of_set = unit_of(result).policy, unit_of(result, "set", "ApplicationSet").policy
    assert (own.prunes_when_removed and of_set.prunes, of_set.prunes_when_removed) == (deletes, deletes)


@pytest.mark.parametrize("in_file", [False, True])
def test_secrets_stay_masked_through_generated_applications(repo, age_key, in_file):
    repo.write({"app/kustomization.yaml": "resources: [a.yaml]\n", "app/a.yaml": config_map("a")})
    repo.write({"env.yaml": age_key.encrypt(f"password: {CANARY}\n")})
    generators = (
        git(files=[{"path": "env.yaml"}]) if in_file else [{"list": {"elements": [{"password": CANARY}]}}]
    )
    root = application_set(generators, "app", {"kustomize": {"commonAnnotations": {"a": "is {{password}}"}}})
    result = follow_root(
        repo, age_key.encrypt(root, "a.yaml", "--encrypted-regex", "^password$"), key=age_key
    )
    assert objects_of(result)[0]["metadata"]["annotations"] == {"a": f"is {CANARY}"}
    assert CANARY not in str(list(map(masked, result.manifests)))


@pytest.mark.parametrize(
    ("generators", "name", "expected"),
    [
        ([*ONE, {"plugin": {}}], "{{.name}}", "spec.generators[1].plugin: not supported"),
        (
            [{"matrix": {"generators": [*ONE, {"clusterDecisionResource": {}}]}}],
            "a",
            "Resource: not supported",
        ),
        ([{"scmProvider": {"awsCodeCommit": {}}}], "a", "needs one of github, gitlab, gitea"),
        ([{"pullRequest": {"gitea": {"api": "file:///", "owner": "a", "repo": "b"}}}], "a", "an HTTP(S) URL"),
        ([{"pullRequest": {"gitea": {"owner": "..", "repo": "b"}}}], "a", "owner: it needs a name"),
        ([{"pullRequest": {"gitea": {}, "filters": [{"titleMatch": "("}]}}], "a", "no regular expression"),
        ([{"merge": {"generators": ONE * 2}}], "a", "it needs mergeKeys"),
        ([{"matrix": {"generators": [MANY, MANY]}}], "a", "more than 10,000 sets"),
        ([ONE[0] | {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}], "a", "need values"),
        ([{"selector": {}}], "a", "it needs one of list"),
        (ONE * 2, "{{.name}}", "two Applications called app"),
        (ONE, "{{.gone}}", "a parameter that a generator does not give"),
        (ONE, "{{ if }}", "a Go template failed"),
        (ONE, '{{ env "HOME" }}', "a Go template failed"),
        (ONE, "", "no name"),
        (git(), "a", "directories or files"),
        ([{"list": {"elements": ["a"]}}], "a", "spec.generators[0].list.elements[0]"),
    ],
)
def test_bad_input(repo, generators, name, expected):
    root = application_set(generators, name, goTemplate=True, goTemplateOptions=["missingkey=error"])
    (error,) = follow_root(repo, root).errors
    assert expected in str(error)


def test_a_files_pattern_may_name_a_folder_as_for_git(repo):
    repo.write({f"{path}.json": "{}" for path in ("env/a", "env/deep/b", "env-c", "other/env/d")})
    result = follow_root(repo, application_set(git(files=[{"path": "env"}]), "{{path.filename}}"))
    listed = repo.git("ls-files", "--others", "--", "env").split()
    assert names_of(result, "set", "ApplicationSet") == [each.rpartition("/")[2] for each in listed] != []


def test_a_generators_values_take_the_place_of_the_templates(repo):
    own = {"spec": {"source": {"helm": {"valuesObject": {"on": False}}}}}
    generators = [{"list": {"elements": [{"name": "app"}], "template": own}}]
    root = application_set(generators, "app", {"helm": {"valuesObject": {"on": True, "more": 1}}})
    (application,) = unit_of(follow_root(repo, root), "set", "ApplicationSet").manifests
    assert application.body["spec"]["source"]["helm"] == {"valuesObject": {"on": False}}


def test_a_patch_can_take_the_finalizer_away(repo):
    root = application_set(ONE, "{{name}}", templatePatch="metadata: {finalizers: null}")
    assert unit_of(follow_root(repo, root)).policy.prunes_when_removed is False


def test_a_failed_template_quotes_no_part_of_an_encrypted_list(repo, age_key):
    generators = [{"list": {"elementsYaml": f"- name: a\n  password: {CANARY}\n"}}]
    root = application_set(generators, "{{ fail .password }}", goTemplate=True)
    root = age_key.encrypt(root, "a.yaml", "--encrypted-regex", "^elementsYaml$")
    (error,) = follow_root(repo, root, key=age_key).errors
    assert ("Go template failed" in str(error), CANARY in str(error.details)) == (True, False)


@pytest.mark.parametrize(
    ("parameters", "own", "deletes"),
    [
        ({"policy": "create-update"}, None, False),
        ({"policy": "create-update"}, "sync", False),
        ({"policy": "create-update", "enable.policy.override": "true"}, "sync", True),
        ({"policy": "sync"}, "create-only", True),
    ],
)
def test_the_controllers_policy_comes_first_unless_it_may_be_overridden(repo, parameters, own, deletes):
    data = {f"applicationsetcontroller.{key}": value for key, value in parameters.items()}
    root = config_map("argocd-cmd-params-cm", {"namespace": "argocd"}, **data)
    result = follow_root(repo, root + application_set(ONE, "{{name}}", syncPolicy={"applicationsSync": own}))
    assert unit_of(result, "set", "ApplicationSet").policy.prunes is deletes
