"""More real API servers, for a hub that syncs other clusters. Each starts when a test first needs it."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from keyhaul.kube.sandbox import Sandbox, sandbox
from tests.support.argo import application
from tests.support.cluster import Cluster
from tests.support.flux import kustomization
from tests.support.helm import BOOTSTRAP


class Spoke(Cluster):
    """It has the hub's `name`, for its namespace and for the sync, so `get` and `status` work as there."""

    def __init__(self, box: Sandbox, name: str, revivals: ExitStack) -> None:
        self.box, self.name, self.kubeconfig = box, name, box.kubeconfig
        self._down = revivals.enter_context(ExitStack())
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    @property
    def server(self) -> str:
        return self.box.server

    def kill(self) -> None:
        """Until `revive`, or the end of the test."""
        self._down.enter_context(self.box.stopped())

    def revive(self) -> None:
        """At the same address, with its data. Returns when it is ready."""
        self._down.close()

    def flux_secret(self, name="spoke", namespace=None, key="value", token=None) -> dict:
        """For `kubeConfig.secretRef`."""
        config = json.loads(self.box.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = token or self.box.token
        return _secret(name, namespace or self.name, {key: json.dumps(config)})

    def argo_secret(self, name="spoke", namespace="argocd", labels=None, token=None, **entries) -> dict:
        authority = base64.b64encode(self.box.certificate.read_bytes()).decode()
        config = {"bearerToken": token or self.box.token, "tlsClientConfig": {"caData": authority}}
        entries = {"name": name, "server": self.server, "config": json.dumps(config), **entries}
        secret = _secret(f"cluster-{name}", namespace, entries)
        secret["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "cluster", **(labels or {})}
        return secret


def _secret(name: str, namespace: str, entries: dict) -> dict:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": entries}


class Fleet(ExitStack):
    """The servers last for the whole run, since each takes seconds to start."""

    def __init__(self) -> None:
        super().__init__()
        self._boxes: list[Sandbox] = []

    def boxes(self, count: int) -> list[Sandbox]:
        with ThreadPoolExecutor() as pool:
            self._boxes += pool.map(lambda _: self.enter_context(sandbox()), range(len(self._boxes), count))
        return self._boxes[:count]


def as_yaml(body: dict) -> str:
    return f"---\n{json.dumps(body)}\n"


def kube_config(name="spoke") -> dict:
    return {"kubeConfig": {"secretRef": {"name": name}}}


def flux_unit(hub: Cluster, name, on=None, path=None, **spec) -> str:
    """A Kustomization in the test's namespace, for the cluster whose Secret `on` names."""
    spec |= {"sourceRef": BOOTSTRAP, "targetNamespace": hub.name, **(kube_config(on) if on else {})}
    return kustomization(name, path or name, namespace=hub.name, **spec)


def argo_unit(hub: Cluster, name, on="in-cluster", metadata=None, path=None, **spec) -> str:
    """An Application, for an Argo CD in the test's namespace."""
    spec = {"syncPolicy": {"automated": {"prune": True, "selfHeal": True}}, **spec}
    destination = {"server" if "://" in on else "name": on, "namespace": hub.name}
    metadata = {"namespace": hub.name, **(metadata or {})}
    return application(name, {"path": path or name}, metadata, destination=destination, **spec)


def states(report: dict) -> dict[str, tuple[str, str | None]]:
    """Each unit's state and cluster, by the last part of its name."""
    return {
        re.sub("^[^@]*/", "", each["name"]): (each["state"], each.get("cluster"))
        for each in report["units"]
        if each["parent"]
    }
