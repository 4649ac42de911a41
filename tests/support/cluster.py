"""One test's corner of the real API server: a namespace and a sync name of its own."""

import asyncio
import base64
import http.client
import json
import secrets
import select
import ssl
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from keyhaul.kube.sandbox import Sandbox
from tests.support.command import Result
from tests.support.forker import forked
from tests.support.tools import call

_ROOTS = {
    **dict.fromkeys(("deployments", "statefulsets", "daemonsets"), "/apis/apps/v1"),
    "jobs": "/apis/batch/v1",
    "leases": "/apis/coordination.k8s.io/v1",
    "customresourcedefinitions": "/apis/apiextensions.k8s.io/v1",
    "validatingwebhookconfigurations": "/apis/admissionregistration.k8s.io/v1",
}
_CLUSTER_SCOPED = ("namespaces", "customresourcedefinitions", "validatingwebhookconfigurations")
_idle = defaultdict(list)


@cache
def _trusting(certificate: Path) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(certificate)
    return tls


def connection_to(box: Sandbox) -> http.client.HTTPSConnection:
    return http.client.HTTPSConnection("127.0.0.1", box.port, context=_trusting(box.certificate), timeout=60)


@contextmanager
def kept_connection(box: Sandbox):
    """Read each answer to its end. A handshake costs both sides more than most requests do."""
    try:
        connection, idle_since = _idle[box.folder].pop()
    except IndexError:
        connection, idle_since = connection_to(box), 0
    # The server closes those that have been idle for 90 s, and all when it stops.
    if connection.sock and (time.monotonic() - idle_since > 30 or _has_ended(connection.sock)):
        connection.close()
    try:
        yield connection
    except BaseException:
        connection.close()
        raise
    _idle[box.folder].append((connection, time.monotonic()))


def _has_ended(connection: ssl.SSLSocket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(0))


def write_kubeconfig(path: Path, cluster: dict, user: dict, **context) -> Path:
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", **context}}],
    }
    path.write_text(json.dumps(config))
    return path


def eventually(check, seconds=60):
    """Waits for a condition; the limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


async def until(check, seconds=60):
    """`eventually`, on an event loop."""
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


class Cluster:
    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.name = f"test-{secrets.token_hex(4)}"
        self.kubeconfig = box.kubeconfig
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})

    def request(self, method, path, body=None):
        """None for a 404."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.box.token}", "Content-Type": content_type}
        with kept_connection(self.box) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        answer = json.loads(text) if response.status != 404 else None
        assert response.status < 300 or (response.status, method) == (404, "GET"), answer
        return answer

    def path(self, plural, name="", namespace=None):
        scope = "" if plural in _CLUSTER_SCOPED else f"/namespaces/{namespace or self.name}"
        return f"{_ROOTS.get(plural, '/api/v1')}{scope}/{plural}/{name}".rstrip("/")

    def get(self, plural, name, namespace=None):
        return self.request("GET", self.path(plural, name, namespace))

    def uid(self, plural, name, namespace=None):
        """None if it is gone, or on its way."""
        metadata = (self.get(plural, name, namespace) or {}).get("metadata", {})
        return None if "deletionTimestamp" in metadata else metadata.get("uid")

    def patch(self, plural, name, patch, manager="someone"):
        return self.request("PATCH", f"{self.path(plural, name)}?fieldManager={manager}", patch)

    def names(self, plural="configmaps"):
        return sorted(item["metadata"]["name"] for item in self.request("GET", self.path(plural))["items"])

    def secret(self, name):
        return {
            key: base64.b64decode(value).decode() for key, value in self.get("secrets", name)["data"].items()
        }

    def inventory_secret(self):
        return self.get("secrets", f"keyhaul-{self.name}", "keyhaul")

    def lease_holder(self):
        lease = self.get("leases", f"keyhaul-{self.name}", "keyhaul")
        return lease and lease["spec"].get("holderIdentity")

    def kubectl(self, *arguments, stdin=""):
        target = ("--kubeconfig", self.box.kubeconfig, "-n", self.name)
        return call("kubectl", *target, *arguments, stdin=stdin.encode()).decode()

    def await_crd(self, name):
        """`kubectl wait` fails on a CRD that has no conditions yet."""

        def is_established():
            conditions = self.get("customresourcedefinitions", name)["status"].get("conditions") or ()
            return ("Established", "True") in [(each["type"], each["status"]) for each in conditions]

        eventually(is_established)

    def sync_arguments(self, source, *options):
        common = ("--kubeconfig", self.kubeconfig, "--name", self.name, "-n", self.name, "-o", "json")
        return [str(word) for word in ("sync", getattr(source, "path", source), *common, *options)]

    def sync(self, source, *options, **how) -> Result:
        return forked(*self.sync_arguments(source, *options), **how)

    def diff(self, source, *options, **how) -> Result:
        return forked("diff", *self.sync_arguments(source, *options)[1:], **how)

    def status(self, *options, **how) -> Result:
        return forked("status", "--kubeconfig", self.kubeconfig, "--name", self.name, *options, **how)


def actions(result: Result) -> dict[str, str]:
    return {each["name"]: each["action"] for each in result.json["objects"]}


def codes(result: Result) -> list[str]:
    return [error["code"] for error in result.json["errors"]]


def results(result: Result) -> dict[str, dict]:
    """By kind and name."""
    return {f"{each['kind']}/{each['name']}": each for each in result.json["objects"]}
