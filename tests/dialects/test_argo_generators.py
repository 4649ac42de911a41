"""The generators and templates of ApplicationSets, against what the real controller has generated."""

import json

import pytest
import yaml

from keyhaul.masking.shown import masked
from tests.support.application_sets import CASES, RECORDED, SURROUNDINGS, git_host, set_of, summary
from tests.support.argo import URL, application_set, argo_settings, follow_root, unit_of
from tests.support.manifests import manifest, secret
from tests.support.repository import Repository
from tests.support.sops import CANARY

PULLS = "/api/v3/repos/o/r/pulls"
TOKEN = secret("token", {"namespace": "argocd"}, token=CANARY)
TOKEN_REF = {"secretName": "token", "key": "token"}
CLUSTER = {"argocd.argoproj.io/secret-type": "cluster"}


@pytest.fixture
def host():
    with git_host() as server:
        yield server


@pytest.fixture(scope="module")
def all_cases(isolated, tmp_path_factory):
    repo = Repository(tmp_path_factory.mktemp("sets")).write(SURROUNDINGS["files"])
    with git_host() as server:
        sets = "".join(set_of(name, URL, server.url) for name in CASES)
        return follow_root(repo, yaml.safe_dump_all(SURROUNDINGS["objects"]) + sets)


@pytest.mark.parametrize("name", CASES)
def test_it_generates_what_the_real_controller_does(all_cases, name):
    unit, expected = unit_of(all_cases, name, "ApplicationSet"), json.loads(RECORDED.read_text())[name]
    found = None if unit.errors else summary(name, [each.body for each in unit.manifests], URL)
    assert found == expected, [(str(each), each.details) for each in unit.errors]


def test_either_helm_runs_the_templates_alike(repo, either_helm):
    chosen = ("go-strict", "go-syntax", "go-functions-of-argo", "matrix-go-values")
    sets = "".join(set_of(name, URL, "") for name in chosen)
    result = follow_root(repo.write({"app/README": ""}), yaml.safe_dump_all(SURROUNDINGS["objects"]) + sets)
    for name in chosen:
        found = [each.body for each in unit_of(result, name, "ApplicationSet").manifests]
        assert summary(name, found, URL) == json.loads(RECORDED.read_text())[name]


def test_every_field_of_those_sets_is_known(all_cases):
    assert [str(each) for each in all_cases.warnings if "not honoured" in str(each)] == []


def the_set(repo, root, **settings):
    return unit_of(follow_root(repo.write({"app/README": ""}), root, **settings), "set", "ApplicationSet")


def names(unit):
    assert [str(each) for each in unit.errors] == []
    return [each.id.name for each in unit.manifests]


def cluster_secret(name, namespace="argocd", annotations=None, server="https://127.0.0.1:1"):
    metadata = {"namespace": namespace, "labels": CLUSTER, "annotations": annotations or {}}
    return manifest("v1", "Secret", name, metadata, stringData={"name": name, "server": server})


def pull_requests(host, kind="github", **fields):
    where = {"api": host.url, "owner": "o", "repo": "r", "tokenRef": TOKEN_REF, **fields}
    return TOKEN + application_set([{"pullRequest": {kind: where}}], "pr-{{number}}")


def test_only_the_secrets_in_argo_cds_namespace_are_clusters(repo):
    here = cluster_secret("hub", server="https://kubernetes.default.svc")
    root = here + cluster_secret("stray", "shop") + application_set([{"clusters": {}}], "{{name}}")
    unit = the_set(repo, root)
    assert names(unit) == ["hub"]
    assert ["that only a cluster has" in each.reason for each in unit.skipped] == [True]


def test_a_set_says_where_argo_cd_is_before_it_has_an_application(repo):
    root = cluster_secret("edge") + application_set(
        [{"clusters": {"selector": {"matchLabels": CLUSTER}}}], "{{name}}"
    )
    assert names(the_set(repo, root.replace("namespace: argocd", "namespace: gitops"))) == ["edge"]


def test_what_is_encrypted_in_a_cluster_secret_stays_masked_apart_from_its_name(repo, age_key):
    written = cluster_secret(
        "edge", annotations={"key": CANARY, "open": "public"}, server=f"https://{CANARY}"
    )
    repo.write(
        {"root/edge.yaml": age_key.encrypt(written, "a.yaml", "--encrypted-regex", "^(stringData|key)$")}
    )
    shown = {
        "server": "{{.server | upper}}",
        "key": "{{.values.key | b64enc}}",
        "open": "{{.name}} {{.metadata.annotations.open}} {{.path.path}}",
    }
    generators = [
        {
            "clusters": {
                "selector": {"matchLabels": CLUSTER},
                "values": {"key": "{{.metadata.annotations.key}}"},
            }
        },
        {"git": {"repoURL": URL, "directories": [{"path": "app"}]}},
    ]
    root = application_set(
        [{"matrix": {"generators": generators}}],
        "{{.name}}",
        metadata={"annotations": shown},
        goTemplate=True,
    )
    (application,) = the_set(repo, root, key=age_key).manifests
    assert application.body["metadata"]["annotations"]["server"] == f"https://{CANARY}".upper()
    assert application.mask.values == {("metadata", "annotations", each) for each in ("server", "key")}
    assert application.body["metadata"]["annotations"]["open"] == "edge public app"


def test_a_secret_in_a_nested_list_stays_masked_and_no_server_is_asked_about_its_decoy(repo, age_key, host):
    host.answers[f"/api/v3/repos/o/{CANARY}/pulls"] = host.answers[PULLS][:1]
    requests = {"pullRequest": {"github": {"api": host.url, "owner": "o", "repo": "{{.hidden}}"}}}
    generators = [{"matrix": {"generators": [{"list": {"elements": [{"hidden": CANARY}]}}, requests]}}]
    metadata = {"annotations": {"a": "{{.hidden | lower}}"}}
    root = application_set(generators, "pr-{{.number}}", metadata=metadata, goTemplate=True)
    unit = the_set(repo, age_key.encrypt(root, "a.yaml", "--encrypted-regex", "^hidden$"), key=age_key)
    assert (names(unit), len(host.logins)) == (["pr-1"], 1)
    assert CANARY.lower() not in str(masked(unit.manifests[0])).lower()


@pytest.mark.parametrize(("wanted", "prunes"), [("edge", False), ("core", True)])
def test_nothing_is_removed_while_a_promised_cluster_is_missing(repo, wanted, prunes):
    target = {"template": {"metadata": {"labels": CLUSTER | {"tier": "edge"}}}}
    promise = manifest(
        "external-secrets.io/v1", "ExternalSecret", "edge", {"namespace": "argocd"}, spec={"target": target}
    )
    generators = [{"clusters": {"selector": {"matchLabels": {"tier": wanted}}}}]
    unit = the_set(repo, promise + application_set(generators, "{{name}}"))
    assert (names(unit), [each.doubtful for each in unit.skipped]) == ([], [not prunes])
    assert ["Secret/argocd/edge" in each.reason for each in unit.skipped] == [not prunes]


def test_templates_that_only_name_parameters_start_no_helm(repo, monkeypatch):
    monkeypatch.setattr("keyhaul.dialects.helm.program.helm", None)
    generators = [
        {"git": {"repoURL": URL, "directories": [{"path": "app"}], "values": {"a": "{{.path.path}}"}}}
    ]
    name = '{{ index .path.segments 0 | normalize }}-{{ index .values "a" }}'
    assert names(the_set(repo, application_set(generators, name, goTemplate=True))) == ["app-app"]


def test_the_controllers_newer_globbing_stops_at_a_slash(repo):
    repo.write({"env/a/c.json": "{}", "env/b/deep/c.json": "{}"})
    settings = {"applicationsetcontroller.enable.new.git.file.globbing": "true"}
    root = application_set(
        [{"git": {"repoURL": URL, "files": [{"path": "env/*/c.json"}]}}], "{{path.basename}}"
    )
    assert names(the_set(repo, root)) == ["a", "deep"]
    assert names(the_set(repo, root + argo_settings(settings, "argocd-cmd-params-cm"))) == ["a"]


@pytest.mark.parametrize("answer", [401, 404, {"message": "maintenance"}, [{"number": 9}]])
def test_a_bad_second_page_fails_the_set(repo, host, answer):
    host.answers[f"{PULLS}#2"] = answer
    unit = the_set(repo, pull_requests(host))
    assert (unit.manifests, len(unit.errors), CANARY in str(unit.errors)) == ([], 1, False)
    assert set(host.logins) == {(PULLS, f"Bearer {CANARY}")}


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [
        ("enable.scm.providers", "false", "turns it off"),
        ("allowed.scm.providers", "https://git.invalid/", "does not have it"),
        ("enable.tokenref.strict.mode", "true", "secret-type: scm-creds"),
    ],
)
def test_the_controllers_limits_on_hosts_and_tokens_hold(repo, host, setting, value, expected):
    settings = argo_settings({f"applicationsetcontroller.{setting}": value}, "argocd-cmd-params-cm")
    (error,) = the_set(repo, settings + pull_requests(host)).errors
    assert (expected in str(error), host.logins) == (True, [])


def test_offline_no_host_is_asked(repo, host):
    (error,) = the_set(repo, pull_requests(host), offline=True).errors
    assert ("--offline" in str(error), host.logins) == (True, [])


def test_the_pull_requests_of_azure_devops(repo, host):
    def request(number, label):
        return {
            "pullRequestId": number,
            "sourceRefName": f"refs/heads/change-{number}",
            "targetRefName": "refs/heads/main",
            "lastMergeSourceCommit": {"commitId": "abc"},
            "createdBy": {"uniqueName": "ada@example.invalid"},
            "labels": [{"name": label}],
        }

    listed = {"value": [request(1, "preview"), request(2, "other"), {"pullRequestId": 3}]}
    host.answers["/o/p/_apis/git/repositories/r/pullrequests"] = listed
    root = pull_requests(host, "azuredevops", organization="o", project="p", labels=["preview"])
    assert names(the_set(repo, root.replace("{{number}}", "{{branch}}-{{author}}"))) == ["pr-change-1-ada"]
