"""What moves into a pinned unit is still declared, although the pinned revision does not have it."""

import pytest

from tests.rollback.test_rollback import by_hand, command, data, sync
from tests.support.fleet import as_yaml, kube_config
from tests.support.helm import released
from tests.support.manifests import config_map
from tests.support.trees import folders, kustomization, uids


def pinned(cluster, repo, unit, files):
    """At a first commit, which is also the newest."""
    first = repo.write(files).commit()
    sync(cluster, repo)
    assert by_hand(cluster, unit, repo, "--to", first, "--yes").json["pinned"]


def reasons(result, name):
    return [each["reason"] for each in result.json["objects"] if each["name"] == name]


def test_a_pinned_kustomization_takes_what_a_chart_drops(cluster, repo):
    tree = folders(root=kustomization("web"), web=config_map("web"))
    pinned(cluster, repo, "web", tree | released("app", config_map("a", v="1"), config_map("b")))
    before = uids(cluster)

    repo.write(released("app", config_map("b")) | folders(web=config_map("web") + config_map("a", v="2")))
    repo.commit()
    sync(cluster, repo)
    assert (uids(cluster), data(cluster, "a")) == (before, ["2"])

    # Nobody knows what it declares while its newest revision does not build.
    repo.write(released("app") | {"web/b.yaml": config_map("b") + "{broken"}).commit()
    assert "is pinned, and may declare it now" in reasons(sync(cluster, repo, status=1), "b")[0]
    assert uids(cluster) == before


@pytest.mark.parametrize("where", ["hub", "spoke"])
def test_what_moves_into_a_pinned_chart_stays_until_the_pin_is_lifted(cluster, repo, request, where):
    there = request.getfixturevalue("spoke") if where == "spoke" else cluster
    on = kube_config() if where == "spoke" else {}
    login = as_yaml(there.flux_secret()) if where == "spoke" else ""
    root = login + kustomization("web", targetNamespace=cluster.name, **on)
    moving = config_map("of-a-manifest"), config_map("of-a-chart")
    tree = folders(root=root, web=config_map("web") + config_map("old") + moving[0])
    pinned(cluster, repo, "app", tree | released("app", **on) | released("giver", moving[1], **on))
    before = uids(there)
    del before["old"]

    repo.write(folders(web=config_map("web")) | released("app", *moving, **on) | released("giver", **on))
    repo.commit()
    held = sync(cluster, repo, "--allow-mass-prune", status=1)
    assert uids(there) == before
    assert "has moved into the chart of" in reasons(held, "of-a-chart")[0]

    command(cluster, "resume", "app")
    sync(cluster, repo)
    assert uids(there) == before


def test_what_may_have_moved_into_a_release_that_a_pin_leaves_out_stays(cluster, repo):
    tree = folders(root=kustomization("web") + config_map("a"), web=config_map("web"))
    pinned(cluster, repo, "web", tree)
    before, chart = uids(cluster), released("app", config_map("a"))
    chart["web/app.yaml"] = chart.pop("root/app.yaml")

    repo.write(chart | folders(root=kustomization("web"))).commit()
    assert "a pin leaves out HelmRelease" in reasons(sync(cluster, repo, status=1), "a")[0]
    assert uids(cluster) == before
