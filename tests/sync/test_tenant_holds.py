"""What keyhaul cannot see into holds, in a tenant, only what the tenant could claim."""

import pytest

from tests.support import flux
from tests.support.cluster import Cluster
from tests.support.manifests import config_map, manifest
from tests.support.tenants import allow
from tests.support.trees import folders, kustomization, sync_tree

UNSEEN = {
    "suspended": kustomization("later", suspend=True),
    "suspended, with no account": flux.kustomization("later", "./later", suspend=True),
    "broken, with no account": flux.kustomization("later", "./later"),
    "not followed": kustomization("later", sourceRef={"kind": "Future", "name": "b"}),
    "resource set": manifest("fluxcd.controlplane.io/v1", "ResourceSet", "later", spec={"inputsFrom": [{}]}),
}


@pytest.mark.parametrize("unseen", UNSEEN.values(), ids=UNSEEN)
def test_a_tenant_holds_only_what_its_account_could_claim(cluster, repo, unseen):
    platform, granted = Cluster(cluster.box), Cluster(cluster.box)
    allow(cluster, "team", "configmaps")
    allow(granted, "team", "configmaps", home=cluster.name)
    team = kustomization("team", serviceAccountName="team") + config_map("stays")
    old = "".join(
        manifest("v1", "ConfigMap", "old", {"namespace": each.name}) for each in (cluster, platform, granted)
    )
    sync_tree(cluster, repo.write(folders(root=team + old, team=config_map("theirs"))))
    sync_tree(
        cluster, repo.write(folders(root=team, team=config_map("theirs") + unseen)), "--prune", status=1
    )
    assert (platform.names(), granted.names(), cluster.names()) == ([], ["old"], ["old", "stays", "theirs"])


@pytest.mark.parametrize(("account", "left"), [("team", []), ("", ["old"])])
def test_the_platforms_suspended_unit_holds_what_its_account_could(cluster, repo, account, left):
    other = Cluster(cluster.box)
    root = kustomization("later", suspend=True, serviceAccountName=account) + config_map("stays")
    old = manifest("v1", "ConfigMap", "old", {"namespace": other.name})
    sync_tree(cluster, repo.write(folders(root=root + old)))
    sync_tree(cluster, repo.write(folders(root=root)), "--prune", status=len(left))
    assert other.names() == left
