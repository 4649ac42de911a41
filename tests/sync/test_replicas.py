"""Git stops giving a workload's replica count."""

import pytest
import yaml

from tests.support.argo import synced_application
from tests.support.cluster import actions
from tests.support.forker import forked
from tests.support.manifests import annotated, crd, manifest, workload
from tests.support.trees import folders, kustomization, sync_tree


def hpa(kind="Deployment", name="web", api_version="apps/v1"):
    target = {"apiVersion": api_version, "kind": kind, "name": name}
    spec = {"maxReplicas": 9, "scaleTargetRef": target}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", spec=spec)


def replicas(cluster, plural="deployments"):
    return cluster.get(plural, "web")["spec"]["replicas"]


def diff(cluster, repo, status):
    return forked("diff", *cluster.sync_arguments(repo)[1:], status=status)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("dialect", ["path", "kustomization", "application"])
def test_the_count_stays_for_an_autoscaler_of_the_same_commit(cluster, repo, kind, dialect):
    def sync(text):
        roots = {
            "path": text,
            "kustomization": kustomization("app"),
            "application": synced_application(cluster, repo),
        }
        sync_tree(cluster, repo.write(folders(root=roots[dialect], app=text)))
        return replicas(cluster, f"{kind.lower()}s")

    assert sync(workload("web", kind, replicas=5)) == 5
    assert sync(workload("web", kind) + hpa(kind)) == 5
    assert sync(workload("web", kind, env={"A": "1"}) + hpa(kind)) == 5
    assert sync(workload("web", kind, replicas=2)) == 2


@pytest.mark.parametrize("spec", [{}, {"replicas": None}])
def test_previews_agree_about_an_autoscaler_that_only_the_cluster_has(cluster, relay, repo, spec):
    cluster.sync(repo.write({"web.yaml": workload("web", replicas=5)}))
    cluster.kubectl("create", "-f", "-", stdin=hpa())
    repo.write({"web.yaml": workload("web", **spec)})
    relay.requests.clear()
    assert diff(cluster, repo, 0).json["objects"] == []
    assert actions(cluster.sync(repo, "--dry-run")) == {"web": "unchanged"}
    assert relay.writes() == []
    assert actions(cluster.sync(repo)) == {"web": "unchanged"}
    assert replicas(cluster) == 5
    cluster.patch("deployments", "web/scale", {"spec": {"replicas": 7}})
    repo.write({"web.yaml": workload("web", env={"A": "1"}, **spec)})
    assert "replicas" not in diff(cluster, repo, 1).out
    assert actions(cluster.sync(repo)) == {"web": "configured"}
    assert replicas(cluster) == 7


@pytest.mark.parametrize("other", ["", hpa(name="other"), hpa("StatefulSet")])
def test_with_no_autoscaler_it_falls_to_the_default(cluster, repo, other):
    cluster.sync(repo.write({"web.yaml": workload("web", replicas=5) + other}))
    repo.write({"web.yaml": workload("web") + other})
    assert "replicas" in diff(cluster, repo, 1).out
    cluster.sync(repo)
    assert replicas(cluster) == 1


def test_the_count_stays_when_kubectls_workload_is_taken_over(cluster, repo):
    cluster.kubectl("apply", "-f", "-", stdin=workload("web", replicas=5))
    repo.write({"web.yaml": workload("web") + hpa()})
    [change] = [each for each in diff(cluster, repo, 1).json["objects"] if each["name"] == "web"]
    assert "replicas" not in str([each["path"] for each in change["fields"]])
    cluster.sync(repo)
    assert replicas(cluster) == 5


def test_the_count_stays_when_the_workload_is_made_anew(cluster, repo):
    cluster.sync(repo.write({"web.yaml": workload("web", replicas=5)}))
    forced = workload("web", label="other", metadata=annotated("keyhaul.dev/force", "enabled"))
    assert actions(cluster.sync(repo.write({"web.yaml": forced + hpa()})))["web"] == "recreated"
    assert replicas(cluster) == 5


@pytest.mark.parametrize("in_git", [True, False])
def test_keda_counts_as_an_autoscaler(cluster, repo, in_git):
    keda = crd("keda.sh").replace("Widget", "ScaledObject").replace("widgets", "scaledobjects")
    cluster.kubectl("apply", "-f", "-", stdin=keda.replace("name: v1", "name: v1alpha1"))
    cluster.await_crd("scaledobjects.keda.sh")
    scaler = manifest("keda.sh/v1alpha1", "ScaledObject", "scaler", spec={"scaleTargetRef": {"name": "web"}})
    cluster.sync(repo.write({"web.yaml": workload("web", replicas=5)}))
    if not in_git:
        cluster.kubectl("create", "-f", "-", stdin=scaler)
    cluster.sync(repo.write({"web.yaml": workload("web") + scaler * in_git}))
    assert replicas(cluster) == 5


def test_a_custom_kind_says_where_its_count_is(cluster, repo):
    group = f"{cluster.name}.example.com"
    definition = yaml.safe_load(crd(group))
    scale = {"specReplicasPath": ".spec.pool.size", "statusReplicasPath": ".status.size"}
    definition["spec"]["versions"][0]["subresources"]["scale"] = scale
    repo.write({"crd.yaml": yaml.safe_dump(definition)})
    spec = {"pool": {"size": 5}, "replicas": 3, "colour": "red"}
    cluster.sync(repo.write({"web.yaml": manifest(f"{group}/v1", "Widget", "web", spec=spec)}))
    smaller = manifest(f"{group}/v1", "Widget", "web", spec={"colour": "blue"})
    cluster.sync(repo.write({"web.yaml": smaller + hpa("Widget", api_version=f"{group}/v1")}))
    live = cluster.request("GET", f"/apis/{group}/v1/namespaces/{cluster.name}/widgets/web")
    assert live["spec"] == {"pool": {"size": 5}, "colour": "blue"}
