"""What argocd-cm changes in a render."""

import asyncio

import pytest

from keyhaul.model import IgnoredFields
from tests.support.argo import (
    HERE,
    app_project,
    application,
    argo_settings,
    follow_root,
    names_of,
    unit_of,
    warnings_of,
)
from tests.support.check import findings
from tests.support.manifests import annotated, config_map, manifest, secret, workload
from tests.support.renderer import rendering
from tests.support.trees import folders

OBJECTS = config_map("map") + secret("secret") + workload("web")
KUSTOMIZED = {"app/kustomization.yaml": "resources: [../shared.yaml]\n", "shared.yaml": config_map("map")}
CHART = {"app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n", "app/v.yaml": "a: b\n"}
POINTER = "jsonPointers: [/spec/a]"
IGNORE = "resource.customizations.ignoreDifferences."


def under(repo, settings, files=None, root=None):
    repo.write(files or folders(app=OBJECTS))
    return follow_root(repo, argo_settings(settings) + (root or application()))


def sent(result):
    return [each.id.name for each in unit_of(result).manifests if not each.unsent]


def refusal(result, name="app"):
    return "\n".join(map(str, unit_of(result, name).errors))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"resource.exclusions": "- {apiGroups: [''], kinds: [Secret]}"}, ["map", "web"]),
        ({"resource.exclusions": "- {apiGroups: ['app*'], kinds: ['*']}"}, ["map", "secret"]),
        ({"resource.exclusions": "- {kinds: ['Sec*']}"}, ["map", "secret", "web"]),
        (
            {"resource.exclusions": "- {kinds: [Secret], clusters: ['https://far*']}"},
            ["map", "secret", "web"],
        ),
        ({"resource.exclusions": "- {clusters: ['*.default.svc']}"}, []),
        ({"resource.inclusions": "- {kinds: [Secret]}"}, ["secret"]),
        ({"resource.inclusions": "- {kinds: [Secret], clusters: [far]}"}, ["map", "secret", "web"]),
        ({"resource.inclusions": "- apiGroups: ['']", "resource.exclusions": "- kinds: [Secret]"}, ["map"]),
    ],
)
def test_excluded_objects_are_not_sent_and_each_has_a_warning(repo, settings, expected):
    result = under(repo, settings)
    assert (sent(result), warnings_of(result).count("not applied")) == (expected, 3 - len(expected))


def test_a_lease_is_always_excluded_and_no_project_is_asked_about_it(repo):
    objects = folders(app=manifest("coordination.k8s.io/v1", "Lease", "lock") + config_map("map"))
    project = app_project(namespaceResourceWhitelist=[{"group": "", "kind": "ConfigMap"}])
    assert sent(under(repo, {}, objects, project + application(project="team"))) == ["map"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({IGNORE + "all": POINTER}, ("*", "*")),
        ({IGNORE + "apps_Deployment": POINTER.lower()}, ("apps", "Deployment")),
        ({IGNORE + "Service": POINTER + "\nmanagedFieldsManagers: [unheeded]"}, ("", "Service")),
        ({IGNORE + "_Service": "---\n" + POINTER}, ("", "Service")),
        ({"resource.customizations": f"'*.io/*': {{ignoreDifferences: '{POINTER}'}}"}, ("*.io", "*")),
        (
            {
                "resource.customizations": "a/B: {ignoreDifferences: 'jsonPointers: [/b]'}",
                IGNORE + "a_B": POINTER,
            },
            ("a", "B"),
        ),
    ],
)
def test_each_spelling_of_ignored_differences(repo, settings, expected):
    rules = unit_of(under(repo, settings)).policy.ignored_fields
    assert rules == (IgnoredFields(*expected, json_pointers=("/spec/a",)),)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("resource.exclusions", "kinds: [hunter2]"),
        ("resource.inclusions", "- kinds: hunter2"),
        ("resource.customizations", "hunter2: ["),
        (IGNORE + "a_b_C", POINTER),
        ("resource.customizations.ignoreDifference.all", POINTER),
    ],
)
def test_a_setting_that_cannot_be_read_fails_the_application(repo, key, text):
    said = refusal(under(repo, {key: text}))
    assert (f"{key} in argocd-cm" in said, "hunter2" in said) == (True, False)


def test_build_options_run_no_program_and_an_unknown_one_fails_only_kustomize(repo):
    options = "--enable-helm --load-restrictor LoadRestrictionsNone --helm-command=./run --enable-exec"
    assert names_of(under(repo, {"kustomize.buildOptions": options}, KUSTOMIZED)) == ["map"]
    root, files = application() + application("plain", {"path": "plain"}), folders(plain=secret("s"))
    result = under(repo, {"kustomize.buildOptions": "--enable-managedby-label"}, files, root)
    assert ("kustomize.buildOptions" in refusal(result), refusal(result, "plain")) == (True, "")


def test_build_options_open_nothing_outside_the_repository(repo):
    (repo.path.parent / "outside.yaml").write_text(config_map("outside"))
    files = {"app/kustomization.yaml": "resources: [../../outside.yaml]\n"}
    result = under(repo, {"kustomize.buildOptions": "--load-restrictor=LoadRestrictionsNone"}, files)
    assert (bool(refusal(result)), sent(result)) == (True, [])


def test_a_chart_is_plain_files_once_helm_is_off_even_if_that_is_found_later(repo):
    files = CHART | {"app/templates/a.yaml": config_map("templated"), "app/b.yaml": config_map("plain")}
    repo.write(files | folders(settings=argo_settings({"helm.enable": "false"})))
    root = application() + application("settings", {"path": "settings"})
    assert names_of(follow_root(repo, root)) == ["plain"]


def test_a_values_file_needs_a_listed_scheme(repo):
    root = application(source={"helm": {"valueFiles": ["secrets://v.yaml"]}})
    assert "valuesFileSchemes" in refusal(under(repo, {"helm.valuesFileSchemes": "https"}, CHART, root))
    assert refusal(under(repo, {"helm.valuesFileSchemes": "https, secrets"}, CHART, root)) == ""


def test_the_own_cluster_can_be_forbidden(repo):
    assert "inClusterEnabled" in refusal(under(repo, {"cluster.inClusterEnabled": "false"}))


def test_sensitive_annotations_are_masked(repo):
    files = folders(app=secret("s", annotated("token", "hunter2")))
    (found,) = unit_of(under(repo, {"resource.sensitive.mask.annotations": "a, token"}, files)).manifests
    assert found.mask.values == {("metadata", "annotations", "token")}


@pytest.mark.parametrize("sign", [argo_settings({}), "---\nchart: argo-cd\n"], ids=["itself", "chart"])
def test_no_application_is_synced_while_the_unit_with_the_settings_is_broken(repo, sign):
    repo.write(folders(app=OBJECTS, cd=sign + "---\nkind: [\n"))
    root = application() + application("cd", {"path": "cd"}, destination={**HERE, "namespace": "argocd"})
    assert "may declare ConfigMap/argocd/argocd-cm" in refusal(follow_root(repo, root))


def test_the_agent_takes_the_commit_that_mends_the_settings(repo):
    async def scenario():
        async with rendering(repo) as renders:
            root = "".join(application(each, {"path": each, "repoURL": repo.url}) for each in ("app", "cd"))

            async def after(text):
                settings = argo_settings({"resource.exclusions": text})
                return await renders.settled(folders(root=root, app=OBJECTS, cd=settings))

            assert sent(await after("- kinds: [Secret]")) == ["map", "web"]
            assert "resource.exclusions" in refusal(await after("["))
            assert sent(await after("- kinds: [Deployment]")) == ["map", "secret"]

    asyncio.run(scenario())


def test_jsonnet_can_be_switched_off(repo):
    files = folders(app=config_map("map")) | {"app/a.jsonnet": "error 'evaluated'"}
    assert names_of(under(repo, {"jsonnet.enable": "false"}, files)) == ["map"]


def test_encrypted_settings_hold_with_a_key_and_fail_nothing_without(repo, age_key):
    settings = argo_settings({"resource.exclusions": "- kinds: [Secret]"})
    sealed = age_key.encrypt(settings, "cm.yaml", "--encrypted-regex=^data$")
    repo.write(folders(app=config_map("map") + secret("s")) | {"root/cm.yaml": sealed})
    assert sent(follow_root(repo, application(), key=age_key)) == ["map"]
    assert "argocd-cm" not in str([each.message for each in findings(repo, "root")])
