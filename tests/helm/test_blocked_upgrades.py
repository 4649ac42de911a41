"""What is in the cluster already does not keep a release from being upgraded."""

import json

import pytest
import yaml

from tests.support.cluster import results
from tests.support.helm import NO_WAIT, released
from tests.support.manifests import job, manifest, workload
from tests.support.trees import folders, sync_tree

CLIENT_SIDE = {"install": NO_WAIT | {"serverSideApply": False}}


def with_pod(text, container, **pod):
    body = yaml.safe_load(text)
    body["spec"]["template"]["spec"] |= pod
    body["spec"]["template"]["spec"]["containers"][0] |= container
    return body


def document(body):
    return "---\n" + yaml.safe_dump(body)


def edit(cluster, kind, path, value):
    patch = json.dumps([{"op": "replace", "path": path, "value": value}])
    cluster.kubectl("patch", kind, "web", "--type=json", "-p", patch)


@pytest.mark.parametrize("spec", [{}, CLIENT_SIDE], ids=["default", "client-side"])
def test_a_hand_edit_in_the_way_is_put_back(cluster, repo, spec):
    def upgrade(*names):
        env = [{"name": name, "value": "1"} for name in names]
        service = manifest("v1", "Service", "web", spec={"ports": [{"name": "http", "port": 80}]})
        web = document(with_pod(workload("web"), {"env": env}))
        sync_tree(cluster, repo.write(released("app", service, web, **spec)))
        assert cluster.get("deployments", "web")["spec"]["template"]["spec"]["containers"][0]["env"] == env
        assert [each["port"] for each in cluster.get("services", "web")["spec"]["ports"]] == [80]

    upgrade("A", "B", "C")
    edit(cluster, "service", "/spec/ports/0/port", 81)
    reference = {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    edit(cluster, "deployment", "/spec/template/spec/containers/0/env/0", reference)
    upgrade("A", "B")
    upgrade("A")


def test_a_job_with_a_repeat_is_no_drift_and_outlasts_an_upgrade(cluster, repo):
    def chart(value, **labels):
        body = with_pod(job("once"), {"env": [{"name": "A", "value": "1"}, {"name": "A", "value": value}]})
        body["metadata"]["labels"] = labels
        return repo.write(released("app", document(body), driftDetection={"mode": "enabled"}))

    sync_tree(cluster, chart("2", old="yes"))
    uid = cluster.uid("jobs", "once")
    assert results(sync_tree(cluster, repo))["HelmRelease/app"]["action"] == "unchanged"
    sync_tree(cluster, chart("2", new="yes"))
    metadata = cluster.get("jobs", "once")["metadata"]
    assert (metadata["uid"], {"old", "new"} & metadata["labels"].keys()) == (uid, {"new"})
    assert "cannot be changed in place" in sync_tree(cluster, chart("3"), status=1).out


@pytest.mark.parametrize("is_chart", [False, True], ids=["manifest", "chart"])
def test_an_empty_item_is_stored_as_kubectl_stores_it(cluster, repo, is_chart):
    for secrets, stored in (([None], [{}]), ([{"name": "a"}], [{"name": "a"}])):
        text = document(with_pod(workload("web"), {}, imagePullSecrets=secrets))
        sync_tree(cluster, repo.write(released("app", text) if is_chart else folders(root=text)))
        assert cluster.get("deployments", "web")["spec"]["template"]["spec"]["imagePullSecrets"] == stored
