"""What a cluster holds, and the fields in which two clusters differ."""

import json
import re
from contextlib import closing

from tests.support.cluster import connection_to

# What the server or a tool keeps for itself.
_BOOKKEEPING = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_MARKS = (
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "keyhaul.dev/",
    "argocd.argoproj.io/tracking-id",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_NOT_DEPLOYED = ("events", "leases", "componentstatuses", "apiservices", "ipaddresses")
_TOOLS_NAMESPACES = ("argocd", "flux-system", "keyhaul")
MISSING = "(missing)"


def live(cluster):
    """Every object that a tool may have deployed, by kind, namespace and name."""

    def get(path):
        connection.request("GET", path, headers={"Authorization": f"Bearer {cluster.box.token}"})
        response = connection.getresponse()
        text = response.read()
        # A CRD that has just been pruned may still be in discovery.
        assert response.status in (200, 404), text
        return json.loads(text) if response.status == 200 else {}

    found = {}
    with closing(connection_to(cluster.box)) as connection:
        for path, kind in _collections(get):
            for body in get(path).get("items", []):
                metadata = body["metadata"]
                namespace = metadata["name"] if kind == "Namespace" else metadata.get("namespace", "")
                is_tools = namespace in _TOOLS_NAMESPACES or body.get("type") == "helm.sh/release.v1"
                if not is_tools and "deletionTimestamp" not in metadata:
                    found[f"{kind}/{metadata.get('namespace', '')}/{metadata['name']}"] = body
    return found


def _collections(get):
    versions = (each["preferredVersion"]["groupVersion"] for each in get("/apis")["groups"])
    versions = (each for each in versions if ".toolkit.fluxcd.io/" not in each)
    for root in ["/api/v1", *(f"/apis/{each}" for each in versions)]:
        for each in get(root).get("resources", []):
            if "list" in each["verbs"] and each["name"] not in _NOT_DEPLOYED:
                yield f"{root}/{each['name']}", each["kind"]


def declared(body):
    """Less what two equal applies never share."""
    metadata = {key: value for key, value in body["metadata"].items() if key not in _BOOKKEEPING}
    for name in ("labels", "annotations"):
        metadata[name] = {k: v for k, v in metadata.get(name, {}).items() if not k.startswith(_MARKS)}
    text = json.dumps({**body, "metadata": metadata, "status": None})
    # A Job's selector holds its UID. A Service's address is drawn, and so are a load balancer's ports.
    if body.get("spec", {}).get("type") == "LoadBalancer":
        text = re.sub(r'"nodePort": \d+', '"nodePort": "(drawn)"', text)
    address = body.get("spec", {}).get("clusterIP", "None")
    for drawn in (body["metadata"]["uid"], *([address] if address != "None" else [])):
        text = text.replace(drawn, "(drawn)")
    return json.loads(text)


def differences(theirs, ours, path=""):
    """Yields the path of each field that differs, with both values."""
    if isinstance(theirs, list) and isinstance(ours, list):
        theirs, ours = dict(enumerate(theirs)), dict(enumerate(ours))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in {**theirs, **ours}:
            yield from differences(theirs.get(key, MISSING), ours.get(key, MISSING), f"{path} {key}".strip())
    elif theirs != ours:
        yield path, theirs, ours
