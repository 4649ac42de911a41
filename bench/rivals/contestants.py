"""Each contestant on an API server of its own, tuned as its documentation advises."""

import hashlib
import hmac
import http.client
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing

from bench.audit import AuditLog
from bench.fixtures import Cluster, running_agent, watching
from bench.rivals.usage import usage_of
from compare import argo, flux
from compare.loopback import is_open
from keyhaul.kube.sandbox import sandbox
from keyhaul.programs.staging import private_folder
from tests.support.cluster import eventually
from tests.support.flux import FLUX_SYSTEM, kustomization
from tests.support.manifests import manifest, secret
from tests.support.tools import call

NEEDS = (*flux.Flux.needs, "notification-controller", *argo.Argo.needs)
HOOK = "a-secret-for-the-webhook"
PATIENCE_SECONDS = 900


class Contestant(ExitStack, ABC):
    """`prepare` is what an installation does, and only `deploy` is timed."""

    name: str

    def __init__(self, workload, key, rivals):
        super().__init__()
        self.workload, self._key, self._rivals = workload, key, rivals
        self._processes = []

    def prepare(self, interval):
        # Memory-backed, as Flux advises for its builds.
        self._folder = self.enter_context(private_folder())
        self.audit = AuditLog(self._folder)
        self.cluster = Cluster(self.enter_context(sandbox(self.audit.server_options)))
        self._programs = self.enter_context(ExitStack())
        self._interval = interval
        self._install()

    @abstractmethod
    def _install(self): ...

    @abstractmethod
    def deploy(self):
        """Returns when it calls all of the workload ready."""

    @abstractmethod
    def await_revision(self):
        """Returns when it has finished with the workload's newest commit."""

    @property
    @abstractmethod
    def webhook(self):
        """Its address and path."""

    def tell(self, body):
        """Of a push, as GitHub does."""
        address, path = self.webhook
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": "push",
            "X-Hub-Signature-256": "sha256=" + hmac.new(HOOK.encode(), body, hashlib.sha256).hexdigest(),
        }
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            assert response.status < 300, response.read()

    def usage(self):
        return usage_of([each.pid for each in self._processes])

    def _apply(self, text):
        options = ("--server-side", "--force-conflicts", "-f", "-")
        call("kubectl", "--kubeconfig", self.cluster.kubeconfig, "apply", *options, stdin=text.encode())

    def _await_all(self, collection, count, is_done):
        def are_done():
            items = self.cluster.request("GET", collection)["items"]
            if len(items) == count and all(map(is_done, items)):
                return True
            time.sleep(1)
            return False

        eventually(are_done, PATIENCE_SECONDS)


class Keyhaul(Contestant):
    name = "keyhaul"

    def _install(self):
        (self._folder / "hook").write_text(HOOK)

    def deploy(self):
        """Its start is in its time, since it has nothing to do without a repository."""
        options = ("--path", "cluster", "--keys", self._key.file, "--prune")
        options += ("--webhook-secret-file", self._folder / "hook")
        options += (f"--git-poll-interval={self._interval}", f"--sync-interval={self._interval}")
        env = {"KEYHAUL_CACHE_DIR": self._folder / "cache"}
        self.agent = self._programs.enter_context(
            running_agent(self.cluster, self.workload, *options, env=env)
        )
        self._processes = [self.agent.process]
        self.await_revision()

    def restart(self, interval):
        self._programs.close()
        self._interval = interval
        self.deploy()

    def await_revision(self):
        """By its log, since asking for the status would be work for it."""
        read = 0

        def has_synced():
            nonlocal read
            lines = self.agent.output[read:]
            read += len(lines)
            assert self.agent.process.poll() is None, "".join(self.agent.output[-30:])
            return any('"synced"' in line and self.workload.revision in line for line in lines)

        eventually(has_synced, PATIENCE_SECONDS)

    @property
    def webhook(self):
        return self.agent.address, "/webhook"


class Flux(Contestant):
    """With the workers and the in-memory builds of its page on vertical scaling."""

    name = "Flux"
    _EVENTS, _RECEIVER = 9091, 9292
    _RECEIVERS = "/apis/notification.toolkit.fluxcd.io/v1/namespaces/flux-system/receivers"

    def _install(self):
        self._flux = flux.Flux(self._rivals, self.cluster, self._folder, self._key.file)
        source = {"kind": "GitRepository", "name": "flux-system"}
        spec = {"type": "github", "events": ["push"], "secretRef": {"name": "hook"}, "resources": [source]}
        receiver = manifest("notification.toolkit.fluxcd.io/v1", "Receiver", "hook", FLUX_SYSTEM, spec=spec)
        self._apply(secret("hook", FLUX_SYSTEM, token=HOOK) + receiver)
        self._start()
        self._path = eventually(
            lambda: self.cluster.request("GET", f"{self._RECEIVERS}/hook")["status"].get("webhookPath")
        )

    def _start(self):
        start, tuned = self._programs.enter_context, ("--concurrent=10",)
        listens = (f"--events-addr=127.0.0.1:{self._EVENTS}", f"--receiverAddr=127.0.0.1:{self._RECEIVER}")
        self._processes = [start(self._flux.running("notification-controller", *listens))]
        eventually(lambda: is_open(self._EVENTS) and is_open(self._RECEIVER))
        tuned += (f"--events-addr=http://127.0.0.1:{self._EVENTS}/",)
        self._processes += start(self._flux.releasing(*tuned))
        self._processes += [
            start(self._flux.running("kustomize-controller", "--requeue-dependency=1s", *tuned))
        ]
        for name in ("source", "helm", "kustomize"):
            log = self._folder / f"{name}-controller.log"
            eventually(lambda log=log: "Starting workers" in log.read_text())

    def _bootstrap(self):
        spec = {"interval": self._interval, "url": self.workload.url, "ref": {"branch": "main"}}
        source = manifest(
            "source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", FLUX_SYSTEM, spec=spec
        )
        self._apply(source + kustomization("flux-system", "./cluster", interval=self._interval))

    def deploy(self):
        with ExitStack() as stack:
            watches = [
                (stack.enter_context(watching(self.cluster, collection, seconds=PATIENCE_SECONDS)), count)
                for collection, count in self._counts().items()
            ]
            self._bootstrap()
            for events, count in watches:
                ready = set()
                while len(ready) < count:
                    if self._is_ready(body := next(events)["object"]):
                        ready.add(body["metadata"]["name"])

    def restart(self, interval):
        """As keyhaul must, so that neither has its first deployment in its memory."""
        self._programs.close()
        self._interval = interval
        self._bootstrap()
        self._start()
        self.await_revision()

    def await_revision(self):
        for collection, count in self._counts().items():
            self._await_all(collection, count, self._is_ready)

    def _counts(self):
        return {flux.UNITS: len(self.workload.units) + 1, flux.RELEASES: len(self.workload.releases)}

    def _is_ready(self, body):
        status = body.get("status", {})
        conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
        is_current = body["kind"] == "HelmRelease" or self.workload.revision in status.get(
            "lastAppliedRevision", ""
        )
        is_seen = status.get("observedGeneration") == body["metadata"]["generation"]
        return is_current and is_seen and conditions.get("Ready") == "True"

    @property
    def webhook(self):
        return f"127.0.0.1:{self._RECEIVER}", self._path


class Argo(Contestant):
    """With the processors of its page on high availability. Its API server takes the webhooks."""

    name = "Argo CD"
    _PORT = 8080

    def _install(self):
        rival, start = argo.Argo(self._rivals, self.cluster, self._folder, ""), self._programs.enter_context
        token = {"stringData": {"webhook.github.secret": HOOK}}
        self.cluster.request("PATCH", self.cluster.path("secrets", "argocd-secret", "argocd"), token)
        tuned = ("--status-processors=50", "--operation-processors=25", f"--app-resync={self._interval[:-1]}")
        self._processes = start(rival.syncing(self._folder, *tuned))
        listens = ("--insecure", "--address=127.0.0.1", f"--port={self._PORT}")
        self._processes += [start(rival.running(self._folder, "server", *argo.JOINED, *listens))]
        eventually(lambda: is_open(self._PORT))

    def deploy(self):
        """It is not timed, and validating each object would take minutes."""
        for options in (["Validate=false"], []):
            self._apply(self.workload.applications(*options))
            self.await_revision()

    def await_revision(self):
        """An Application that a commit leaves alone keeps its earlier revision."""

        def is_done(body):
            status = body.get("status", {})
            states = [status.get(part, {}).get("status") for part in ("sync", "health")]
            states.append(status.get("operationState", {}).get("phase"))
            return states == ["Synced", "Healthy", "Succeeded"] and "operation" not in body

        self._await_all(argo.APPLICATIONS, len(self.workload.units) + len(self.workload.releases), is_done)

    @property
    def webhook(self):
        return f"127.0.0.1:{self._PORT}", "/api/webhook"
