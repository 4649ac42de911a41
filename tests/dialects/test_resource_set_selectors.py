"""A ResourceSet's selector must see every provider, in whichever unit."""

from tests.support import trees
from tests.support.cluster import Cluster, results
from tests.support.flux import kustomization
from tests.support.manifests import config_map
from tests.support.resource_sets import made, resource_set, said, static_provider, tree, unit

BY_LABEL = [{"selector": {"matchLabels": {"for": "set"}}}]
LABELLED = {"labels": {"for": "set"}}


def test_a_selector_waits_for_the_providers_of_other_units(repo):
    optional = {"substituteFrom": [{"kind": "Secret", "name": "absent", "optional": True}]}
    result = tree(
        repo,
        resource_set("set", config_map("<< inputs.app >>"), inputsFrom=BY_LABEL),
        kustomization("later", "./later", postBuild=optional),
        later=static_provider("p", LABELLED, app="web"),
    )
    assert (list(made(result)), unit(result).policy.unsure_of) == (["web"], "")


def test_a_selector_prunes_nothing_while_a_unit_that_may_have_providers_is_broken(cluster, repo):
    elsewhere = Cluster(cluster.box)
    selecting = resource_set(
        "set", config_map("<< inputs.app >>", {"namespace": elsewhere.name}), inputsFrom=BY_LABEL
    )
    root = selecting + trees.kustomization("later", targetNamespace=cluster.name)
    trees.sync_tree(
        cluster, repo.write(trees.folders(root=root, later=static_provider("p", LABELLED, app="web")))
    )
    held = trees.sync_tree(cluster, repo.write(trees.folders(later="kind: [")), "--prune", status=1)
    assert "may have a provider" in results(held)["ConfigMap/web"]["reason"]
    trees.sync_tree(cluster, repo.write(trees.folders(later=config_map("other"))), "--prune")
    assert elsewhere.names() == []


def test_a_selector_that_has_missed_a_provider_fails(repo):
    maker = resource_set("maker", static_provider("late", LABELLED, app="b"), inputsFrom=BY_LABEL)
    selecting = resource_set("set", config_map("<< inputs.app >>"), inputsFrom=BY_LABEL)
    result = tree(repo, maker, selecting, static_provider("p", LABELLED, app="a"))
    assert "it selects ResourceSetInputProvider/default/late" in said(result)
