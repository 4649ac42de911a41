"""Flux's own controllers, as plain processes."""

import socket
import uuid
from contextlib import ExitStack, contextmanager

from keyhaul.programs.process import serving
from tests.support.cluster import eventually
from tests.support.flux import kustomization
from tests.support.manifests import manifest

_PROGRAMS = ("source-controller", "kustomize-controller")
_SOURCES = "/apis/source.toolkit.fluxcd.io/v1/namespaces/flux-system/gitrepositories"
_UNITS = "/apis/kustomize.toolkit.fluxcd.io/v1/namespaces/flux-system/kustomizations"


def _bootstrap(url):
    """What `flux bootstrap` commits, less the controllers."""
    spec = {"interval": "10m", "url": url, "ref": {"branch": "main"}}
    metadata = {"namespace": "flux-system"}
    source = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", metadata, spec=spec)
    return source + kustomization("flux-system", "./root")


class Flux:
    name = "Flux"
    needs = (*_PROGRAMS, "crds/flux")

    def __init__(self, rivals, cluster, folder, key):
        self.rivals, self.cluster, self.folder = rivals, cluster, folder
        self._kubectl("apply", "--server-side", "-f", rivals / "crds/flux")
        for name in cluster.names("customresourcedefinitions"):
            cluster.await_crd(name)
        self._kubectl("create", "namespace", "flux-system")
        self._kubectl("create", "secret", "generic", "sops", f"--from-file=age.agekey={key}")

    def _kubectl(self, *arguments, **how):
        return self.cluster.kubectl("-n", "flux-system", *arguments, **how)

    @staticmethod
    def units(url, namespace, spec):
        decryption = {"provider": "sops", "secretRef": {"name": "sops"}}
        common = {"targetNamespace": namespace, "decryption": decryption}
        app = kustomization("app", "./app", **common | spec)
        return _bootstrap(url) + app + kustomization("canary", "./canary", **common)

    @contextmanager
    def following(self, url):
        """The controllers run for as long as the block lasts."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        storage = self.folder / uuid.uuid4().hex
        storage.mkdir()
        own = (
            [f"--storage-path={storage}", f"--storage-addr={address}", f"--storage-adv-addr={address}"],
            ["--requeue-dependency=1s"],
        )
        environment = ["env", f"KUBECONFIG={self.cluster.kubeconfig}", "RUNTIME_NAMESPACE=flux-system"]
        with ExitStack() as stack:
            for name, options in zip(_PROGRAMS, own, strict=True):
                command = [*environment, self.rivals / name, "--metrics-addr=0", "--health-addr=0", *options]
                stack.enter_context(serving(command, self.folder / f"{name}.log"))
            self._kubectl("apply", "--server-side", "-f", "-", stdin=_bootstrap(url))
            yield

    def reconcile(self, _repo):
        """The source, then the root, then the units below it. Returns what failed."""
        failures = self._reconcile(f"{_SOURCES}/flux-system") or self._reconcile(f"{_UNITS}/flux-system")
        for unit in self.cluster.request("GET", _UNITS)["items"]:
            name = unit["metadata"]["name"]
            if name != "flux-system" and not unit["spec"].get("suspend"):
                failures += self._reconcile(f"{_UNITS}/{name}")
        return failures

    def _reconcile(self, path):
        request = uuid.uuid4().hex
        if not self.cluster.request("GET", path):
            return []
        annotations = {"reconcile.fluxcd.io/requestedAt": request}
        self.cluster.request("PATCH", path, {"metadata": {"annotations": annotations}})

        def outcome():
            body = self.cluster.request("GET", path)
            if body is None:  # it was being pruned
                return {"status": "True"}
            status = body["status"]
            ready = next((each for each in status.get("conditions", []) if each["type"] == "Ready"), None)
            is_handled = status.get("lastHandledReconcileAt") == request
            return ready if is_handled and ready and ready["status"] != "Unknown" else None

        ready = eventually(outcome, 300)
        return [] if ready["status"] == "True" else [ready["message"]]

    def uninstall(self):
        """As `flux uninstall` does, the finalizers go first."""
        for collection in (_UNITS, _SOURCES):
            for each in self.cluster.request("GET", collection)["items"]:
                path = f"{collection}/{each['metadata']['name']}"
                self.cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
            self.cluster.request("DELETE", collection)
