"""The server names no field when it cannot read a value."""

import pytest
import yaml

from tests.support.manifests import manifest, workload
from tests.support.trees import folders, sync_tree

CONTAINER = ".spec.template.spec.containers[0]"
REPEATED = [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]


def web(**container):
    body = yaml.safe_load(workload("web"))
    body["spec"]["template"]["spec"]["containers"][0] |= container
    return yaml.safe_dump(body)


@pytest.mark.parametrize(
    ("container", "said"),
    [
        (
            {"resources": {"limits": {"memory": "512MB"}}},
            "resources.limits.memory: the value is not a quantity",
        ),
        (
            {"livenessProbe": {"tcpSocket": {"port": True}}},
            "livenessProbe.tcpSocket.port: the value has the wrong",
        ),
        ({"env": [*REPEATED, {"name": "B", "value": 5}]}, "env[2].value: the value has the wrong type"),
    ],
    ids=["quantity", "port", "beside-a-repeat"],
)
def test_the_field_is_named_in_a_new_object_and_in_a_change(cluster, relay, repo, container, said):
    for _ in ("new", "changed"):
        relay.requests.clear()
        result = sync_tree(cluster, repo.write(folders(root=web(**container))), status=1)
        assert f"{CONTAINER}.{said}" in result.out
        applies = [each for each in relay.writes() if each.method == "PATCH" and "/deployments/" in each.path]
        assert len(applies) == 1  # it is not taken for an outage, and sent again
        sync_tree(cluster, repo.write(folders(root=web())))


def test_a_secrets_key_is_named_and_its_value_is_not(cluster, repo):
    secret = manifest("v1", "Secret", "login", data={"user": "YQ==", "password": "hunter2!"})
    said = sync_tree(cluster, repo.write(folders(root=secret)), status=1).out
    assert ".data.password: the value is not base64" in said
    assert "hunter2" not in said
