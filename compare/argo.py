"""Argo CD's application controller and repo server, as plain processes."""

import os
import socket
import uuid
from contextlib import ExitStack, contextmanager, suppress

import yaml

from keyhaul.programs.process import serving
from tests.support.argo import app_project, application
from tests.support.cluster import eventually
from tests.support.manifests import config_map, secret

_APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications"
_REDIS, _REPO_SERVER = 6379, 8081


class Argo:
    name = "Argo CD"
    needs = ("argocd", "git-verify-wrapper.sh", "redis-server", "crds/argo")

    def __init__(self, rivals, cluster, folder, _key):
        self.rivals, self.cluster, self.folder = rivals, cluster, folder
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

        return unit("app", **spec) + unit("canary")

    @contextmanager
    def following(self, _url):
        """They run for as long as the block lasts, on fixed ports of our network namespace."""
        (state := self.folder / uuid.uuid4().hex).mkdir()
        environment = [
            *(
                "env",
                f"KUBECONFIG={self.cluster.kubeconfig}",
                f"TMPDIR={state}",
                "ARGOCD_FAKE_IN_CLUSTER=true",
            ),
            *(
                f"ARGOCD_ASK_PASS_SOCK={state}/ask",
                f"ARGOCD_PLUGINSOCKFILEPATH={state}",
                "ARGOCD_GPG_ENABLED=false",
            ),
            f"PATH={os.environ['PATH']}:{self.rivals}",
        ]
        parts = {
            "repo-server": ["--address=127.0.0.1", "--disable-tls", "--client-ca-path="],
            "application-controller": [
                "--namespace=argocd",
                f"--repo-server=127.0.0.1:{_REPO_SERVER}",
                "--repo-server-plaintext",
            ],
        }
        with ExitStack() as stack:
            stack.enter_context(serving([self.rivals / "redis-server", "--save", ""], state / "redis.log"))
            eventually(lambda: _is_open(_REDIS))
            for name, options in parts.items():
                program = [f"ARGOCD_BINARY_NAME=argocd-{name}", self.rivals / "argocd"]
                command = [*environment, *program, f"--redis=127.0.0.1:{_REDIS}", *options]
                stack.enter_context(serving(command, state / f"{name}.log"))
                eventually(lambda: _is_open(_REPO_SERVER))
            yield

    def reconcile(self, repo):
        """Presses Sync with pruning, as `keyhaul sync` does. Automation would race with that."""
        self._kubectl("apply", "-f", repo.path / "root/namespace.yaml")
        failures = []
        for body in yaml.safe_load_all((repo.path / "root/units.yaml").read_text()):
            policy = body["spec"]["syncPolicy"]
            del policy["automated"]
            self._kubectl("apply", "-f", "-", stdin=yaml.safe_dump(body))
            sync = {
                "revision": repo.git("rev-parse", "HEAD"),
                "prune": True,
                "syncOptions": policy["syncOptions"],
            }
            failures += self._sync(f"{_APPLICATIONS}/{body['metadata']['name']}", sync)
        return failures

    def _sync(self, path, sync):
        info = [{"name": "request", "value": uuid.uuid4().hex}]
        self.cluster.request("PATCH", path, {"operation": {"sync": sync, "info": info}})

        def outcome():
            body = self.cluster.request("GET", path)
            state = body.get("status", {}).get("operationState", {})
            is_ours = state.get("operation", {}).get("info") == info
            return is_ours and "operation" not in body and "finishedAt" in state and state

        state = eventually(outcome, 120)
        return [] if state["phase"] == "Succeeded" else [state["message"]]

    def uninstall(self):
        """They have no finalizers, so their objects stay."""
        self.cluster.request("DELETE", _APPLICATIONS)


def _is_open(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False
