"""Other spellings that Argo CD takes: of a field's name, and of an SSH address."""

import pytest

from keyhaul.build.schema import read_spec
from keyhaul.build.spelling import respelled_mask
from keyhaul.dialects.argo.spec import ApplicationSpec, HelmOptions, Source
from keyhaul.dialects.flux.spec import KustomizationSpec
from keyhaul.masking.shown import masked
from keyhaul.model import Mask
from keyhaul.source.url import GitUrl
from tests.dialects.test_argo_application import CHART, KUSTOMIZATION, values_of
from tests.support.argo import app_project, application, follow_root, names_of, warnings_of
from tests.support.sops import CANARY

SLASHED = "git@git.invalid/team/cluster"


def test_an_override_file_holds_as_image_updater_spells_it(repo):
    text = "helm: {releasename: own, parameters: [{Name: tag, value: '20260822', forcestring: true}]}\n"
    root = application(source={"helm": {"releaseName": "declared"}})
    result = follow_root(repo.write(CHART | {"app/.argocd-source-app.yaml": text}), root)
    assert (values_of(result)["tag"], names_of(result)[-1], warnings_of(result)) == ("20260822", "own", "")


def test_the_later_spelling_in_byte_order_wins_and_structs_merge():
    written = {
        "kustomize": {"nameprefix": "last", "namePrefix": "second", "commonLabels": {"a": "1"}},
        "Kustomize": {"namePrefix": "first", "NAMESUFFIX": "kept", "commonlabels": {"A": "2"}},
        "RepoUrl": "x",
    }
    source, unknown = read_spec(written, Source, "Application", "spec.source")
    found = source.kustomize
    assert (found.name_prefix, found.name_suffix, unknown) == ("last", "kept", [])
    assert found.common_labels == {"a": "1", "A": "2"}


def test_the_keys_of_values_stay_as_they_are():
    options, _ = read_spec({"valuesobject": {"releasename": 1, "A": 2, "a": 3}}, HelmOptions)
    assert options.values_object == {"releasename": 1, "A": 2, "a": 3}


def test_a_secret_field_is_secret_in_any_spelling():
    mask = respelled_mask(Mask(frozenset([("Helm", "PARAMETERS", 0, "Value"), ("repourl",)])), Source)
    assert mask.values == {("helm", "parameters", 0, "value"), ("repoURL",)}


def test_what_decides_a_units_rights_has_one_spelling():
    written = {"Project": "admin", "destination": {"Namespace": "x"}, "syncpolicy": {"Automated": {}}}
    spec, unknown = read_spec(written, ApplicationSpec)
    assert (spec.project, spec.destination.namespace) == ("default", "")
    assert spec.sync_policy.automated is not None
    assert unknown == ["spec.Project", "spec.destination.Namespace"]


def test_flux_has_one_spelling():
    written = {"sourceRef": {"kind": "GitRepository", "name": "x"}, "prune": False, "targetnamespace": "x"}
    assert read_spec(written, KustomizationSpec, "Kustomization")[1] == ["spec.targetnamespace"]


def test_an_address_without_a_colon_is_ssh(tmp_path):
    url = GitUrl(SLASHED)
    assert (str(url), url.identity) == (
        f"ssh://{SLASHED}",
        GitUrl("git@git.invalid:team/cluster.git").identity,
    )
    assert GitUrl(f"./{SLASHED}").scheme == "file"
    (tmp_path / SLASHED).mkdir(parents=True)
    assert GitUrl(SLASHED, base=tmp_path).scheme == "file"


@pytest.mark.parametrize("is_denied", [False, True])
def test_it_names_the_synced_repository_and_meets_a_projects_rules(repo, is_denied):
    rules = ["!git@git.invalid:team/*"] if is_denied else ["git@git.invalid:team/*"]
    root = application(source={"repoURL": SLASHED}, project="team") + app_project(sourceRepos=rules)
    result = follow_root(repo.write(KUSTOMIZATION), root)
    if is_denied:
        assert "the project team" in str(result.errors[0])
    else:
        assert names_of(result) == ["web"]


def test_an_override_file_cannot_move_its_source_in_any_spelling(repo):
    text = "Path: root\nrepourl: elsewhere\nhelm: {valuesobject: {kept: 3}}\n"
    result = follow_root(repo.write(CHART | {"app/.argocd-source.yaml": text}), application())
    assert values_of(result) == {"kept": 3, "dropped": 2}


def test_encrypted_values_stay_masked_in_any_spelling(repo, age_key):
    root = application(source={"Helm": {"valuesobject": {"password": CANARY}}})
    root = age_key.encrypt(root, "a.yaml", "--encrypted-regex", "^password$")
    result = follow_root(repo.write(CHART), root, key=age_key)
    assert values_of(result)["password"] == CANARY
    assert CANARY not in str(list(map(masked, result.manifests)))
