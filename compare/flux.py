"""Flux's own controllers, as plain processes."""

import uuid
from contextlib import contextmanager

from keyhaul.programs.process import serving
from tests.support.cluster import eventually
from tests.support.flux import kustomization
from tests.support.manifests import manifest
from tests.support.tools import call

_PROGRAMS = ("source-controller", "kustomize-controller", "helm-controller")
_SOURCES, _ARTIFACTS, _CHARTS = (
    f"/apis/source.toolkit.fluxcd.io/v1/{each}"
    for each in ("gitrepositories", "ocirepositories", "helmcharts")
)
UNITS = "/apis/kustomize.toolkit.fluxcd.io/v1/kustomizations"
_ROOT = "/apis/kustomize.toolkit.fluxcd.io/v1/namespaces/flux-system/kustomizations/flux-system"
RELEASES = "/apis/helm.toolkit.fluxcd.io/v2/helmreleases"
_STORAGE = "127.0.0.1:9090"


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
        with self.releasing(), self.running("kustomize-controller", "--requeue-dependency=1s"):
            self._kubectl("apply", "--server-side", "-f", "-", stdin=_bootstrap(url))
            yield

    @contextmanager
    def releasing(self, *options):
        """Yields the controllers that a HelmRelease needs."""
        (storage := self.folder / uuid.uuid4().hex).mkdir()
        serves = (f"--storage-path={storage}", f"--storage-addr={_STORAGE}", f"--storage-adv-addr={_STORAGE}")
        with (
            self.running("source-controller", *serves, *options) as source,
            self.running("helm-controller", "--requeue-dependency=1s", *options) as helm,
        ):
            yield [source, helm]

    def running(self, name, *options):
        where = (
            f"KUBECONFIG={self.cluster.kubeconfig}",
            "RUNTIME_NAMESPACE=flux-system",
            f"TMPDIR={self.folder}",
        )
        command = ["env", *where, self.rivals / name, "--metrics-addr=0", "--health-addr=0", *options]
        return serving(command, self.folder / f"{name}.log")

    def reconcile(self, _repo):
        """The source, then the root, then the units below it. Returns what failed."""
        failures = self._reconcile_all(_SOURCES) or self._reconcile(_ROOT)
        return failures + self._reconcile_all(UNITS, but=_ROOT) + self.reconcile_releases()

    def reconcile_releases(self):
        if not self._listed(RELEASES):
            return []
        failures = [each for kind in (_SOURCES, _ARTIFACTS, _CHARTS) for each in self._reconcile_all(kind)]
        return failures + self._reconcile_all(RELEASES)

    def _listed(self, collection):
        """By their paths."""
        root, _, plural = collection.rpartition("/")
        return {
            "{0}/namespaces/{namespace}/{1}/{name}".format(root, plural, **each["metadata"]): each
            for each in self.cluster.request("GET", collection)["items"]
        }

    def _reconcile_all(self, collection, but=None):
        listed = self._listed(collection).items()
        paths = [path for path, each in listed if path != but and not each["spec"].get("suspend")]
        return [failure for path in paths for failure in self._reconcile(path)]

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
            is_early = ready and ready["reason"] in ("SourceNotReady", "DependencyNotReady")
            return ready if is_handled and ready and ready["status"] != "Unknown" and not is_early else None

        ready = eventually(outcome, 300)
        return [] if ready["status"] == "True" else [ready["message"]]

    def retire(self):
        """The CRDs lack the labels of an installation, so they stay for the next tree."""
        call("flux", "uninstall", "--keep-namespace", "--silent", "--kubeconfig", self.cluster.kubeconfig)

    def clear(self):
        """For the next tree."""
        for collection in (UNITS, RELEASES, _CHARTS, _ARTIFACTS, _SOURCES):
            for path, body in self._listed(collection).items():
                self.cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
                if "deletionTimestamp" not in body["metadata"]:
                    self.cluster.request("DELETE", path)
