"""Gives helm only the part of the server's OpenAPI v3 documents that it reads.

helm parses the whole document of each group that a chart uses, only to learn whether the server's PATCH takes
`fieldValidation`. That is nearly half of a small install. If it must validate by itself, it reads OpenAPI v2.
"""

from weakref import WeakKeyDictionary

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.cluster import Cluster
from keyhaul.kube.gateway import GatewayAnswer, Relayed
from keyhaul.model import Object, dig

_KIND = "x-kubernetes-group-version-kind"
_known: WeakKeyDictionary[Cluster, dict[str, tuple[str, Object]]] = WeakKeyDictionary()
"""By path, with the hash by which the server names its content."""


async def answer_openapi(client: Client, request: Relayed) -> GatewayAnswer | None:
    path, wanted = request.path, request.query.get("hash")
    if request.method != "GET" or not path.startswith("/openapi/v3/") or not wanted:
        return None
    known = _known.setdefault(client.cluster, {})
    if path not in known or known[path][0] != wanted:
        try:
            whole = await client.transport.request("GET", path, query={"hash": wanted})
        except KeyhaulError:
            return None  # helm hears it from the server
        if not isinstance(whole.get("paths"), dict):
            return None
        known[path] = wanted, _patches_of(whole)
    return GatewayAnswer(200, known[path][1])


def _patches_of(document: Object) -> Object:
    paths = {
        path: {"patch": _bare(patch)}
        for path, operations in document["paths"].items()
        if isinstance(patch := dig(operations, "patch"), dict)
    }
    head = {key: document[key] for key in ("openapi", "info") if key in document}
    return head | {
        "paths": paths,
        "components": {"parameters": dig(document, "components", "parameters") or {}},
    }


def _bare(operation: Object) -> Object:
    parameters = [
        {key: each[key] for key in ("name", "in", "$ref") if key in each}
        for each in operation.get("parameters") or ()
    ]
    return {_KIND: operation.get(_KIND), "parameters": parameters}
