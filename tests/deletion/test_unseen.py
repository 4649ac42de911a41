"""An object that leaves the render may have moved to where keyhaul does not look."""

import pytest
import yaml

from tests.support.argo import application
from tests.support.cluster import codes, results
from tests.support.helm import chart_of, helm, release, released
from tests.support.manifests import annotated, config_map, crd, manifest, namespace, secret
from tests.support.trees import flux_crd, folders, kustomization, sync_tree

MOVING = secret("moving")
NO_HOLD = annotated("keyhaul.dev/holds-pruning", "disabled")


def definition(group, kind, version="v1"):
    text = crd(group).replace("Widget", kind).replace("widgets", f"{kind.lower()}s")
    return text.replace("- name: v1", f"- name: {version}")


@pytest.fixture
def served(cluster):
    """The kinds of controllers that do not run here."""
    definitions = [
        flux_crd("kustomize", "Kustomization", "kustomizations", "v1"),
        flux_crd("helm", "HelmRelease", "helmreleases", "v2"),
        definition("argoproj.io", "Application", "v1alpha1"),
        definition("fluxcd.controlplane.io", "ResourceSet"),
        definition("external-secrets.io", "ExternalSecret"),
        definition("kubernetes.crossplane.io", "Object"),
    ]
    for name in cluster.kubectl("apply", "-oname", "-f", "-", stdin="".join(definitions)).split():
        cluster.await_crd(name.partition("/")[2])


def taker(name, cluster, metadata=None):
    embedded = yaml.safe_load(MOVING)
    return {
        "kustomization": (kustomization("app", metadata), "--no-follow"),
        "application": (application(metadata={"namespace": cluster.name, **(metadata or {})}), "--no-follow"),
        "delegated release": (release(metadata=metadata), "--helm-releases=delegate"),
        "resource set": (
            manifest("fluxcd.controlplane.io/v1", "ResourceSet", "set", metadata, spec={}),
            "--no-follow",
        ),
        "external secret": (manifest("external-secrets.io/v1", "ExternalSecret", "moving", metadata), "-v"),
        "embedding kind": (
            manifest("kubernetes.crossplane.io/v1", "Object", "a", metadata, spec={"manifest": embedded}),
            "-v",
        ),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "kustomization",
        "application",
        "delegated release",
        "resource set",
        "external secret",
        "embedding kind",
    ],
)
def test_what_may_have_moved_to_a_controller_is_held(cluster, repo, served, name):
    text, option = taker(name, cluster)
    sync_tree(cluster, repo.write(folders(root=config_map("root") + MOVING)), option)
    held = sync_tree(
        cluster, repo.write(folders(root=config_map("root") + text)), option, "--prune", status=1
    )
    assert (codes(held), cluster.names("secrets")) == (["prune-held"], ["moving"])
    assert "may declare it now" in results(held)["Secret/moving"]["reason"]
    repo.write(folders(root=config_map("root") + taker(name, cluster, NO_HOLD)[0]))
    sync_tree(cluster, repo, option, "--prune")
    assert cluster.names("secrets") == []


@pytest.mark.parametrize("name", ["delegated release", "external secret", "embedding kind"])
def test_what_cannot_have_moved_there_is_pruned(cluster, repo, served, name):
    text, option = taker(name, cluster)
    elsewhere = f"{cluster.name}-x"
    staying = namespace(elsewhere) + text
    sync_tree(cluster, repo.write(folders(root=staying + secret("old", {"namespace": elsewhere}))), option)
    sync_tree(cluster, repo.write(folders(root=staying)), option, "--prune")
    assert cluster.get("secrets", "old", elsewhere) is None


def test_a_chart_that_makes_an_application_holds_what_it_drops(cluster, repo, served):
    sync_tree(cluster, repo.write(released("app", MOVING)))
    repo.write(released("app", taker("application", cluster)[0]))
    held = sync_tree(cluster, repo, "--offline", status=1)  # so the Application is not built
    assert results(held)["Secret/moving"]["action"] == "held"
    assert cluster.uid("secrets", "moving")


def test_a_delegated_release_keeps_its_namespaces_and_gets_what_it_has_taken(cluster, repo, served):
    store, option = f"{cluster.name}-store", "--helm-releases=delegate"
    sync_tree(cluster, repo.write(folders(root=release() + namespace(store) + MOVING)), option)
    repo.write(chart_of("app", MOVING, config_map("inside", {"namespace": store})))
    helm(cluster, "install", "app", repo.path / "charts/app", "--take-ownership")  # as its controller would
    result = sync_tree(
        cluster, repo.write(folders(root=release())), option, "--prune", "--allow-mass-prune", status=1
    )
    rows = results(result)
    assert (rows["Secret/moving"]["action"], rows[f"Namespace/{store}"]["action"]) == ("released", "held")


def test_what_an_earlier_sync_took_from_a_file_that_git_now_ignores_is_held(cluster, repo):
    repo.write(folders(root=config_map("root"))).commit()
    sync_tree(cluster, repo.write({"root/scratch/a.yaml": config_map("a"), "root/b.yaml": config_map("b")}))
    held = sync_tree(cluster, repo.write({".gitignore": "scratch/\nb.yaml\n"}), "--prune", status=1)
    assert ("Git ignores it" in held.err, cluster.names()) == (True, ["a", "b", "root"])
    repo.remove("root/b.yaml")
    sync_tree(cluster, repo, "--prune", status=1)
    assert cluster.names() == ["a", "root"]
