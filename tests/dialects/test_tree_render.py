"""The shape of a rendered tree: bootstraps, dependencies, duplicates and limits."""

import pytest

from keyhaul import limits
from keyhaul.tree.graph import Graph
from tests.support.flux import FLUX_SYSTEM, flux_build, kustomization
from tests.support.helm import source
from tests.support.manifests import config_map, manifest
from tests.support.rendering import bodies, followed, names
from tests.support.repository import Repository
from tests.support.sops import CANARY


def needs(*wanted):
    return {"dependsOn": [each if isinstance(each, dict) else {"name": each} for each in wanted]}


def release(name, chart="chart", **spec):
    spec["chart"] = {"spec": {"chart": chart, "sourceRef": {"kind": "HelmRepository", "name": "charts"}}}
    return manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, FLUX_SYSTEM, spec=spec)


def tree(repo, *objects, **folders):
    files = {f"{folder}/a.yaml": text for folder, text in folders.items()}
    return followed(repo.write({"cluster/a.yaml": "".join(objects), "empty/.keep": "", **files}), "cluster")


def nested(repo, depth):
    levels = {f"l{level}": kustomization(f"k{level + 1}", f"./l{level + 1}") for level in range(1, depth)}
    return tree(repo, kustomization("k1", "./l1"), **levels, **{f"l{depth}": config_map("leaf", a="b")})


def test_follows_to_any_depth(repo):
    assert bodies(nested(repo, 5))[1:] == flux_build(repo, kustomization("k1", "./l1"))


def test_depth_is_limited(repo):
    assert names(nested(repo, limits.UNIT_DEPTH))[-1] == "leaf"
    assert "nested more than 50 deep" in str(*nested(repo, limits.UNIT_DEPTH + 1).errors)


def test_count_is_limited(repo, monkeypatch):
    monkeypatch.setattr(limits, "UNITS", 20)
    result = tree(repo, *(kustomization(f"k{number}", "./empty") for number in range(limits.UNITS + 1)))
    assert "more than 20 units" in str(*result.errors)
    assert len(result.units) == 1


@pytest.mark.parametrize("path", ["./cluster", "cluster/", "/cluster"])
@pytest.mark.parametrize(("given", "value"), [({}, "own"), ({"v": "given"}, "given")])
def test_a_bootstrap_takes_the_place_of_its_path(repo, path, given, value):
    spec = {"patches": [{"patch": config_map("map", b="patched")}], "postBuild": {"substitute": {"v": "own"}}}
    repo.write({"cluster/a.yaml": kustomization("flux-system", path, **spec) + config_map("map", a="${v}")})
    result = followed(repo, "cluster", variables=given)
    assert sorted(names(result)) == ["flux-system", "map"]
    assert {"a": value, "b": "patched"} in [body.get("data") for body in bodies(result)]
    assert result.warnings == []


@pytest.mark.parametrize("spec", [{}, {"commonMetadata": {"labels": {"a": "b"}}}])
def test_a_child_may_include_itself(repo, spec):
    unit = kustomization("app", "./app", **spec)
    result = tree(repo, unit, app=unit + config_map("map"))
    assert (names(result), result.warnings) == (["app", "map"], [])


def test_flux_itself_is_rendered_and_not_sent(repo):
    labels = {"labels": {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/instance": "flux-system"}}
    own = config_map("own", {"labels": {"app.kubernetes.io/part-of": "flux"}})
    result = tree(repo, config_map("gotk", labels), release("flux", "flux2"), release("shop"), own)
    assert names(result) == ["gotk", "flux", "shop", "own"]
    assert [each.id.name for each in result.manifests if each.unsent] == ["gotk", "flux"]


def test_kustomizations_and_releases_depend_on_each_other(repo):
    units = kustomization("a", "./empty", **needs("db")), kustomization("b", "./empty")
    explicit = kustomization("c", "./empty", **needs({"kind": "HelmRelease", "name": "b"}, "b"))
    result = tree(
        repo, *units, explicit, release("db", **needs("a2")), release("b"), kustomization("a2", "empty")
    )
    nodes = Graph(result.units, "default").nodes.values()
    assert {node.id.name: [each.kind for each in node.depends_on] for node in nodes if node.depends_on} == {
        "a": ["HelmRelease"],
        "c": ["HelmRelease", "Kustomization"],
        "db": ["Kustomization"],
    }
    assert result.errors == []


def test_a_cycle_shows_its_chain(repo):
    units = kustomization("a", "./empty", **needs("b")), kustomization("b", "./empty", **needs("c"))
    errors = tree(
        repo, *units, release("c", **needs("a")), kustomization("d", "./empty", **needs("a"))
    ).errors
    assert len(errors) == 3
    chain = errors[0].message.partition("cycle: ")[2].split(" -> ")
    assert "".join(each[-1] for each in chain) in ("abca", "bcab", "cabc")


@pytest.mark.parametrize("wait", [True, False])
def test_depending_on_a_parent_is_a_cycle_if_it_waits(repo, wait):
    result = tree(repo, kustomization("a", "./mid", wait=wait), mid=kustomization("b", "empty", **needs("a")))
    assert ["wait: true" in error.hint for error in result.errors] == [True, True] * wait


def test_a_missing_dependency_shows_its_chain(repo):
    (error,) = tree(repo, kustomization("a", "./mid"), mid=kustomization("b", "empty", **needs("c"))).errors
    assert (error.code, error.file) == ("dependency", "mid/a.yaml")
    assert error.details == (" -> ".join(["cluster", *(f"Kustomization/flux-system/{n}" for n in "abc")]),)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            kustomization("a", "empty", sourceRef={"kind": "Future", "name": "b"}),
            "spec.sourceRef: not followed",
        ),
        (kustomization("a", "empty", novel=1), "not honoured: spec.novel"),
    ],
)
def test_lists_what_it_does_not_follow(repo, text, said):
    result = tree(repo, text)
    assert names(result) == ["a"]
    assert result.manifests[0].unsent
    assert said in str(*result.warnings)


def test_an_object_repeated_alike_belongs_to_the_first_unit(repo):
    result = tree(repo, kustomization("a", "app"), kustomization("b", "app"), app=config_map("map"))
    assert [len(unit.manifests) for unit in result.units] == [2, 1, 0]
    assert "defined twice, alike" in str(*result.warnings)


def test_different_definitions_fail_both_units(repo):
    units = kustomization("a", "one"), kustomization("b", "two")
    result = tree(repo, *units, one=config_map("map", a="1"), two=config_map("map", a="2"))
    assert [(error.code, error.file) for error in result.errors] == [
        ("duplicate", "one/a.yaml"),
        ("duplicate", "two/a.yaml"),
    ]


@pytest.mark.parametrize("value", ["1", "2"])
def test_a_suspended_unit_gives_way(repo, value):
    units = kustomization("a", "one", suspend=True), kustomization("b", "two")
    result = tree(
        repo, *units, one=config_map("map", a="1") + config_map("own"), two=config_map("map", a=value)
    )
    assert names(result) == ["a", "b", "own", "map"]
    assert result.units[1].policy.paused
    assert "defined twice" in str(*result.warnings)


def test_a_broken_suspended_unit_is_a_warning_and_may_declare_anything(repo):
    result = tree(repo, kustomization("a", "absent", suspend=True), kustomization("b", "empty", **needs("c")))
    assert result.errors == []
    assert "no folder absent" in str(*result.warnings)


def test_an_application_stops_waiting_for_a_cluster_that_nothing_declares(repo):
    source = {"repoURL": "https://example.invalid/repo", "path": "."}
    spec = {"project": "default", "source": source, "destination": {"name": "elsewhere"}}
    result = tree(repo, manifest("argoproj.io/v1alpha1", "Application", "a", spec=spec))
    assert (result.units[-1].runs_on, result.warnings) == ("elsewhere", [])


def test_the_secret_address_of_a_source_is_in_no_error_or_file_name(repo, tmp_path, age_key):
    url, other = f"https://git.invalid/{CANARY}", Repository(tmp_path / "other")
    hidden = age_key.encrypt(source("GitRepository", url, "far"), "a.yaml", "--encrypted-regex", "^url$")
    far = {"kind": "GitRepository", "name": "far", "namespace": "default"}
    repo.write({"root/a.yaml": hidden, "root/b.yaml": kustomization("app", ".", sourceRef=far)})
    (error,) = followed(repo, "root", key=age_key, offline=True).errors
    assert ("--offline" in str(error), CANARY in str(error)) == (True, False)
    other.write({"a.yaml": config_map("a")})
    result = followed(repo, "root", key=age_key, local_sources={url: other.path})
    assert result.manifests[-1].file == "GitRepository/default/far//a.yaml"
