"""The clusters that Argo CD would know: by the Secrets in its namespace, of the tree and of the cluster."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from keyhaul.build.context import Context
from keyhaul.build.fleet import is_for_flux
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.installation import SECRET_TYPE, Installation, namespace_of
from keyhaul.dialects.argo.knowledge import answer
from keyhaul.errors import InputError
from keyhaul.model import NOTHING_SECRET, SECRET, Mask, Object, ObjectId, dig
from keyhaul.yamlio.objects import leaves, scalar_text

IN_CLUSTER, IN_CLUSTER_SERVER = "in-cluster", "https://kubernetes.default.svc"
_LABEL = SECRET_TYPE, "cluster"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # it holds the credentials
_MAKERS = {"ExternalSecret": ("spec", "target", "template"), "SealedSecret": ("spec", "template")}


@dataclass(frozen=True, repr=False)
class KnownCluster:
    name: str
    server: str
    """As written. Argo CD compares it without a slash at its end."""
    project: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    secret: ObjectId | None = None
    """None for the implicit in-cluster, and for one that the operator supplies."""
    config: bytes = b""
    """The Secret's JSON, with the credentials."""
    namespaces: tuple[str, ...] = ()
    cluster_resources: bool = False
    mask: Mask = NOTHING_SECRET
    """Of the Secret."""
    is_live: bool = False
    """Only the cluster has the Secret."""


@dataclass(frozen=True, repr=False)
class _Listing:
    clusters: tuple[KnownCluster, ...] = ()
    refusal: str = ""


def known_clusters(context: Context, lookup: Lookup) -> list[KnownCluster]:
    """In the order of their Secrets' names, then the operator's, then in-cluster unless a Secret has it.

    A Secret of the tree hides the cluster's copy. Where the cluster's may not be listed, `why_unlisted` says
    so, and there are only the tree's.
    """
    lookup.await_the_rest()
    found = {each.secret: each for each in (*_listing(context).clusters, *_of_the_tree(context))}
    clusters = sorted(found.values(), key=lambda each: each.secret.name if each.secret else "")
    names = {each.name for each in clusters}
    clusters += [
        KnownCluster(name, each.server)
        for name, each in context.settings.clusters.items()
        if name not in names and not is_for_flux(name)
    ]
    if all(each.server != IN_CLUSTER_SERVER for each in clusters):
        clusters.append(KnownCluster(IN_CLUSTER, IN_CLUSTER_SERVER))
    return clusters


def why_unlisted(context: Context) -> str:
    """Empty unless there is a cluster, and it refuses to list the Secrets."""
    return _listing(context).refusal


def promised_clusters(context: Context, lookup: Lookup) -> dict[ObjectId, Object]:
    """The cluster Secrets that a controller is to make from an object of the tree, each with its labels."""
    home, promised = namespace_of(context), {}
    for kind, path in _MAKERS.items():
        for object_id, manifest in lookup.matching(kind).items():
            template = dig(manifest.body, *path)
            # With no template, an ExternalSecret hands on its own labels.
            labels = dig(template or manifest.body, "metadata", "labels")
            if dig(labels, _LABEL[0]) == _LABEL[1] and object_id.namespace == home:
                name = dig(manifest.body, "spec", "target", "name") or object_id.name
                promised[ObjectId(*SECRET, home, str(name))] = labels
    return promised


def _of_the_tree(context: Context) -> tuple[KnownCluster, ...]:
    if (given := context.ask(answer, _declared, ())) is None:
        return ()
    if given.error:
        raise given.error.at(None)
    clusters: tuple[KnownCluster, ...] = given.value
    return clusters


def _declared(installation: Installation) -> tuple[KnownCluster, ...]:
    lookup = installation.lookup
    return tuple(
        _cluster(object_id, manifest.body, lookup.data(object_id) or {}, manifest.mask, is_live=False)
        for object_id, manifest in lookup.matching(SECRET[1], _LABEL).items()
    )


def _listing(context: Context) -> _Listing:
    if not context.settings.cluster:
        return _Listing()
    return context.ask_the_cluster(_listed, namespace_of(context))


def _listed(context: Context, namespace: str) -> _Listing:
    assert context.settings.cluster
    selector = quote("=".join(_LABEL), safe="")
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/secrets?labelSelector={selector}"
    (reply,) = context.settings.cluster.replies((), [path])
    if reply.status == 403:
        return _Listing(refusal=reply.body["message"])
    if reply.status not in (200, 404):
        failure = InputError(f"Argo CD's cluster Secrets cannot be listed: {reply.body['message']}")
        failure.temporary = True
        raise failure
    clusters = tuple(
        _cluster(
            ObjectId(*SECRET, namespace, each["metadata"]["name"]),
            each,
            {key: base64.b64decode(value or "") for key, value in (each.get("data") or {}).items()},
            _live_mask(each),
            is_live=True,
        )
        for each in reply.body.get("items", ())
    )
    context.files.redactor.learn(lambda: [text for each in clusters for text in _credentials(each.config)])
    return _Listing(clusters)


def _live_mask(secret: Object) -> Mask:
    """One that a sync has written, and that has left the tree, may have had its annotations encrypted."""
    is_ours = any(each.get("manager") == "keyhaul" for each in secret["metadata"].get("managedFields") or ())
    return Mask(frozenset([("data",), *[("metadata", "annotations")] * is_ours]))


def _credentials(config: bytes) -> Iterator[str]:
    yield config.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        yield from (each for _, each in leaves(json.loads(config)) if isinstance(each, str))


def _cluster(
    secret: ObjectId, body: Object, data: Mapping[str, bytes], mask: Mask, *, is_live: bool
) -> KnownCluster:
    def text(key: str) -> str:
        return data.get(key, b"").decode(errors="replace").strip()

    def texts(part: str) -> dict[str, str]:
        written = dig(body, "metadata", part)
        entries = written.items() if isinstance(written, dict) else ()
        return {
            key: "" if each is None else scalar_text(each) for key, each in entries if key != _LAST_APPLIED
        }

    return KnownCluster(
        text("name"),
        text("server"),
        text("project"),
        texts("labels"),
        texts("annotations"),
        secret,
        data.get("config", b""),
        tuple(filter(None, map(str.strip, text("namespaces").split(",")))),
        text("clusterResources") == "true",
        mask,
        is_live,
    )
