"""Argo CD's controllers and repo server, with keyhaul as its plugin, as plain processes."""

import os
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from compare.loopback import is_open
from compare.sources import PLUGIN
from keyhaul.programs.process import serving
from tests.support.argo import app_project, application
from tests.support.cluster import eventually
from tests.support.manifests import config_map, manifest, secret

APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications"
_SETS = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applicationsets"
_REFRESH = "argocd.argoproj.io/application-set-refresh"
_PLUGIN = Path(__file__).parents[1] / "deploy/argocd"
_REDIS, _REPO_SERVER = 6379, 8081
_USE_REDIS = f"--redis=127.0.0.1:{_REDIS}"
JOINED = (
    _USE_REDIS,
    "--namespace=argocd",
    f"--repo-server=127.0.0.1:{_REPO_SERVER}",
    "--repo-server-plaintext",
)
"""How a part finds the others."""


class Argo:
    name = "Argo CD"
    needs = ("argocd", "git-verify-wrapper.sh", "redis-server", "crds/argo")

    def __init__(self, rivals, cluster, folder, key):
        self.rivals, self.cluster, self.folder, self.key = rivals, cluster, folder, key
        self._kubectl("apply", "--server-side", "-f", rivals / "crds/argo")
        for name in cluster.names("customresourcedefinitions"):
            cluster.await_crd(name)
        self._kubectl("create", "namespace", "argocd")
        labels = {"labels": {"app.kubernetes.io/part-of": "argocd"}}
        wide = {
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        }
        settings = config_map("argocd-cm", labels) + secret(
            "argocd-secret", labels, **{"server.secretkey": "k"}
        )
        self._kubectl("apply", "-f", "-", stdin=settings + app_project("default", **wide))

    def _kubectl(self, *arguments, **how):
        return self.cluster.kubectl("-n", "argocd", *arguments, **how)

    @staticmethod
    def units(url, namespace, spec):
        def unit(name, source=None, options=()):
            return application(
                f"{namespace}-{name}",  # by its name, Argo CD would claim an earlier tree's objects
                {"repoURL": url, "path": name, "targetRevision": "main", **(source or {})},
                destination={"server": "https://kubernetes.default.svc", "namespace": namespace},
                syncPolicy={"automated": {"prune": True}, "syncOptions": list(options)},
            )

        if "set" not in spec:
            spec = dict(spec)
            return spec.pop("beside", "") + unit("app", **spec) + unit("canary")
        template = yaml.safe_load(unit(spec["each"], spec["source"]))
        template = {"metadata": {"name": template["metadata"]["name"]}, "spec": template["spec"]}
        body = yaml.safe_load(yaml.safe_dump(spec["set"]).replace("$URL", url)) | {"template": template}
        where = {"namespace": "argocd"}
        return manifest("argoproj.io/v1alpha1", "ApplicationSet", namespace, where, spec=body) + unit(
            "canary"
        )

    @contextmanager
    def following(self, _url):
        """They run for as long as the block lasts, on fixed ports of our network namespace."""
        (state := self.folder / uuid.uuid4().hex).mkdir()
        (state / "plugin.yaml").write_text(PLUGIN)
        with ExitStack() as stack:
            for plugin, folder in {"shell-v1": state, "keyhaul": _PLUGIN}.items():
                stack.enter_context(
                    self.running(state, "cmp-server", f"--config-dir-path={folder}", log=plugin)
                )
                eventually((state / f"{plugin}.sock").exists)
            stack.enter_context(self.syncing(state))
            options = ("--namespace=argocd", "--probe-addr=0", "--metrics-addr=0")
            options += (f"--argocd-repo-server=127.0.0.1:{_REPO_SERVER}", "--repo-server-plaintext")
            stack.enter_context(self.running(state, "applicationset-controller", *options))
            yield

    @contextmanager
    def syncing(self, state, *controller_options):
        """Yields the processes that an Application needs."""
        options = (_USE_REDIS, "--address=127.0.0.1", "--disable-tls", "--client-ca-path=")
        with serving([self.rivals / "redis-server", "--save", ""], state / "redis.log") as redis:
            eventually(lambda: is_open(_REDIS))
            with self.running(state, "repo-server", *options) as repo_server:
                eventually(lambda: is_open(_REPO_SERVER))
                with self.running(
                    state, "application-controller", *JOINED, *controller_options
                ) as controller:
                    yield [redis, repo_server, controller]

    def running(self, state, part, *options, log=None):
        (apart := state / "ask").mkdir(exist_ok=True)  # any socket in `state` is taken for a plugin's
        environment = {
            "KUBECONFIG": self.cluster.kubeconfig,
            "TMPDIR": state,
            "PATH": f"{os.environ['PATH']}:{self.rivals}:{Path(sys.executable).parent}",
            "KEYHAUL_KEYS": self.key,
            "ARGOCD_BINARY_NAME": f"argocd-{part}",
            "ARGOCD_FAKE_IN_CLUSTER": "true",
            "ARGOCD_ASK_PASS_SOCK": apart / "socket",
            "ARGOCD_PLUGINSOCKFILEPATH": state,
            "ARGOCD_GPG_ENABLED": "false",
        }
        variables = (f"{name}={value}" for name, value in environment.items())
        return serving(["env", *variables, self.rivals / "argocd", *options], state / f"{log or part}.log")

    def reconcile(self, repo):
        """Presses Sync with pruning, as `keyhaul sync` does. Automation would race with that."""
        self._kubectl("apply", "-f", repo.path / "root/namespace.yaml")
        failures = []
        for body in yaml.safe_load_all((repo.path / "root/units.yaml").read_text()):
            is_set = body["kind"] == "ApplicationSet"
            if is_set or body["kind"] == "Application":
                del (body["spec"]["template"] if is_set else body)["spec"]["syncPolicy"]["automated"]
            self._kubectl("apply", "-f", "-", stdin=yaml.safe_dump(body))
            failures += self._generate(f"{_SETS}/{body['metadata']['name']}") if is_set else []
        for body in eventually(self._lasting_applications):
            options = body["spec"].get("syncPolicy", {}).get("syncOptions", [])
            source = body["spec"]["source"]
            is_artifact = source["repoURL"].startswith("oci://")
            revision = source["targetRevision"] if is_artifact else repo.git("rev-parse", "HEAD")
            sync = {"revision": revision, "prune": True, "syncOptions": options}
            failures += self._sync(f"{APPLICATIONS}/{body['metadata']['name']}", sync)
        return failures

    def _generate(self, path):
        """The controller takes the annotation off when it has succeeded."""
        self.cluster.request("PATCH", path, {"metadata": {"annotations": {_REFRESH: "true"}}})

        def outcome():
            body = self.cluster.request("GET", path)
            conditions = body.get("status", {}).get("conditions", [])
            errors = [
                each for each in conditions if (each["type"], each["status"]) == ("ErrorOccurred", "True")
            ]
            is_done = errors or _REFRESH not in body["metadata"].get("annotations", {})
            return is_done and ([each["message"] for each in errors],)

        return eventually(outcome)[0]

    def _lasting_applications(self):
        """None while one is being deleted."""
        items = self.cluster.request("GET", APPLICATIONS)["items"]
        return None if any("deletionTimestamp" in each["metadata"] for each in items) else items

    def _sync(self, path, sync):
        info = [{"name": "request", "value": uuid.uuid4().hex}]
        retry = {"limit": 1, "backoff": {"duration": "2s"}}  # it may not yet know a CRD that it has applied
        self.cluster.request("PATCH", path, {"operation": {"sync": sync, "info": info, "retry": retry}})
        for _ in range(600):
            time.sleep(0.5)  # a large chart's status is costly to read
            body = self.cluster.request("GET", path)
            state = body.get("status", {}).get("operationState", {})
            is_ours = state.get("operation", {}).get("info") == info
            if is_ours and "operation" not in body and "finishedAt" in state:
                return [] if state["phase"] == "Succeeded" else [state["message"]]
        return [f"its sync has not ended: {state.get('message')}"]

    def retire(self):
        """The guide leaves the Applications where they are."""

    def clear(self):
        """For the next tree. The controllers have stopped, so the objects stay."""
        self.cluster.request("DELETE", _SETS)
        for each in self.cluster.request("GET", APPLICATIONS)["items"]:
            path = f"{APPLICATIONS}/{each['metadata']['name']}"
            self.cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
        self.cluster.request("DELETE", APPLICATIONS)
