"""These tests have an API server of their own, with the controllers that carry a deletion through."""

import pytest

from keyhaul.kube.sandbox import sandbox
from keyhaul.programs.catalog import find
from keyhaul.programs.process import serving
from tests.support.cluster import Cluster, eventually

CONTROLLERS = "garbage-collector-controller,namespace-controller,persistentvolumeclaim-protection-controller"


@pytest.fixture(scope="package")
def api_server(isolated):
    with sandbox() as box:
        options = [f"--kubeconfig={box.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        command = [find("kube-controller-manager"), *options, f"--controllers={CONTROLLERS}"]
        with serving(command, box.folder / "kube-controller-manager.log"):
            probe = Cluster(box)
            owner = {"apiVersion": "v1", "kind": "Secret", "name": "gone", "uid": "1"}
            probe.request(
                "POST", probe.path("configmaps"), {"metadata": {"name": "a", "ownerReferences": [owner]}}
            )
            eventually(lambda: not probe.names())
            yield box
