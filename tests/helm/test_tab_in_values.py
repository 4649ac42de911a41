"""helm's words for a tab do not mention one."""

from tests.support.helm import released
from tests.support.trees import sync_tree


def test_a_tab_in_a_charts_values_is_named(cluster, repo, either_helm):
    repo.write(released("app") | {"charts/app/values.yaml": "image:\n\ttag: one\n"})
    said = sync_tree(cluster, repo, status=1).out
    assert "values.yaml" in said
    assert "not a tab" in said
