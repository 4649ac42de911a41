"""Taking a release over is no reason to run its migrations again."""

import pytest

from tests.support.helm import helm, history, released
from tests.support.manifests import annotated, config_map

HOOK = config_map("hook", annotated("helm.sh/hook", "pre-upgrade"), at="r{{ .Release.Revision }}")
MARKED = config_map("marked", {"labels": {"by": "hand"}})
LABELLED = {"commonMetadata": {"labels": {"team": "a"}}}


@pytest.mark.parametrize(
    ("hook", "spec", "runs"),
    [
        (HOOK, {}, False),
        ("{{ if .Release.IsUpgrade }}\n" + HOOK + "{{ end }}\n", {}, False),
        (HOOK, {"values": {"only": "for the hook"}}, True),
        (HOOK, LABELLED, True),
    ],
    ids=["same", "rendered only in an upgrade", "other values", "other objects"],
)
def test_a_takeover_runs_hooks_only_if_it_changes_the_release(cluster, repo, hook, spec, runs):
    repo.write(released("app", MARKED, hook, **spec))
    helm(cluster, "install", "app", repo.path / "charts/app")
    cluster.sync(repo, "--path", "root")
    assert history(cluster) == ["superseded", "deployed"]
    assert ("hook" in cluster.names()) == runs

    cluster.sync(repo.write(released("app", MARKED, hook, values={"a": "change"})), "--path", "root")
    assert cluster.get("configmaps", "hook")["data"] == {"at": "r3"}
