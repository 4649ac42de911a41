"""A release's revisions, read from Helm's own Secrets. That needs no helm process."""

import base64
import gzip
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any

from keyhaul.dialects.helm.carrier import with_lists_of
from keyhaul.dialects.helm.release import stored_as
from keyhaul.errors import KeyhaulError, StateError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.errors import ApiError
from keyhaul.kube.pool import for_each
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Object, ObjectId, dig
from keyhaul.source.compressed import inflated
from keyhaul.state.settings import SyncName
from keyhaul.yamlio.objects import load_yaml

_LABEL = "keyhaul.dev/"
_OUTDATED = "outdated"
_INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Revision:
    metadata: Object

    def label(self, name: str) -> str:
        return str(dig(self.metadata, "labels", name) or "")

    @property
    def number(self) -> int:
        return int(version) if (version := self.label("version")).isdecimal() else 0

    @property
    def status(self) -> str:
        return self.label("status")

    @property
    def is_unfinished(self) -> bool:
        return self.status == "failed" or self.status.startswith("pending")

    @property
    def owner(self) -> str | None:
        name = self.label(_LABEL + "sync")
        return f"{self.label(_LABEL + 'state-namespace')}/{name}" if name else None

    @property
    def uid(self) -> str:
        """Helm carries labels over to each later revision, so this lasts until an uninstall."""
        return self.label(_LABEL + "uid")

    @property
    def tried_since(self) -> int:
        """When the run of attempts began that this one belongs to. helm trims the earlier ones."""
        since = self._own_label("since")
        return int(since) if since.isdecimal() and int(since) else created_at(self.metadata)

    @property
    def is_outdated(self) -> bool:
        """Something else has taken objects that it lists."""
        return self._own_label("inputs") == _OUTDATED

    @property
    def was_interrupted(self) -> bool:
        """It is `failed` to Helm, but that says nothing against its inputs."""
        return self.status == "failed" and self._own_label("inputs") == _INTERRUPTED

    @property
    def failed_test(self) -> str:
        """The digest of the HelmRelease's spec, if a test of this revision failed under that."""
        return self._mark("failed-test")

    @property
    def is_unchecked(self) -> bool:
        """helm has deployed it, but healthCheckExprs have yet to find it ready."""
        return bool(self._mark("unchecked"))

    @property
    def emits(self) -> bool:
        """Its record may carry the chart's Flux and Argo CD objects. Later revisions inherit this."""
        return bool(self.label(_LABEL + "emits"))

    def _mark(self, name: str) -> str:
        """Later revisions inherit it, so it begins with the number of the one that it is about."""
        number, _, value = self.label(_LABEL + name).partition(".")
        return value if number == str(self.number) else ""

    def was_made_from(self, digest: str) -> bool:
        return self._own_label("inputs") == digest

    def _own_label(self, name: str) -> str:
        """A `helm upgrade` by hand inherits our labels, but not under the number that they name."""
        return self.label(_LABEL + name) if self.label(_LABEL + "revision") == str(self.number) else ""


History = list[Revision]
"""Oldest first."""


def created_at(metadata: Object) -> int:
    return int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp())


def next_number(history: History) -> int:
    return history[-1].number + 1 if history else 1


def last_good(history: History) -> Revision | None:
    for revision in reversed(history):
        if revision.status == "uninstalled":
            break
        if revision.status in ("deployed", "superseded"):
            return revision
    return None


def judged_by_tests(history: History) -> History:
    """With each revision whose test failed as `failed`. To Helm it was a success."""
    return [
        Revision(each.metadata | {"labels": each.metadata["labels"] | {"status": "failed"}})
        if each.failed_test and each.status in ("deployed", "superseded")
        else each
        for each in history
    ]


def unfinished_tail(history: History) -> History:
    return list(takewhile(lambda each: each.is_unfinished, reversed(history)))[::-1]


def labels_option(
    owner: SyncName,
    uid: str,
    digest: str,
    history: History,
    *,
    is_unchecked: bool = False,
    emits: bool = False,
) -> str:
    """For the revision that follows the history."""
    attempts = unfinished_tail(history)
    labels = {
        "sync": owner.name,
        "state-namespace": owner.state_namespace,
        "uid": uid,
        "inputs": digest,
        "revision": next_number(history),
        "since": attempts[0].tried_since if attempts else 0,
    }
    if emits:
        labels["emits"] = "true"
    if is_unchecked:
        labels["unchecked"] = f"{next_number(history)}.true"
    return "--labels=" + ",".join(f"{_LABEL}{name}={value}" for name, value in labels.items())


async def disown(client: Client, stored_id: ObjectId, uid: str) -> None:
    """Leaves the release as if it had been installed by hand."""
    for revision in [each for each in await read_history(client, stored_id) if each.uid == uid]:
        labels = {name: None for name in revision.metadata["labels"] if name.startswith(_LABEL)}
        patch = {"metadata": {"uid": revision.metadata["uid"], "labels": labels}}
        await client.merge(SECRETS, stored_id.namespace, revision.metadata["name"], patch)


async def mark_outdated(
    client: Client, discovery: Discovery, stored_id: ObjectId, taken: Iterable[ObjectId]
) -> None:
    """If the release's record lists one of `taken`, it no longer stands for the inputs that made it."""
    for latest in (await read_history(client, stored_id))[-1:]:
        if latest.is_outdated:
            return
        if objects_by_id(await read_record(client, latest), discovery).keys() & set(taken):
            patch = {"metadata": {"labels": {_LABEL + "inputs": _OUTDATED}}}
            await client.merge(SECRETS, stored_id.namespace, latest.metadata["name"], patch)


async def read_histories(client: Client, ids: Iterable[ObjectId]) -> dict[ObjectId, History | KeyhaulError]:
    by_namespace: dict[str, set[ObjectId]] = defaultdict(set)
    for each in ids:
        by_namespace[each.namespace].add(each)
    histories: dict[ObjectId, History | KeyhaulError] = {}

    async def read(namespace: str) -> None:
        wanted = by_namespace[namespace]
        try:
            revisions = await _revisions(client, namespace, "owner=helm")
        except ApiError as error:
            histories.update(dict.fromkeys(wanted, error))
        else:
            histories.update(
                {each: [found for found in revisions if found.label("name") == each.name] for each in wanted}
            )

    await for_each("reading Helm's history", list(by_namespace), read)
    return histories


async def read_history(client: Client, stored_id: ObjectId) -> History:
    return await _revisions(client, stored_id.namespace, f"owner=helm,name={stored_id.name}")


async def _revisions(client: Client, namespace: str, labels: str) -> History:
    found = [
        Revision(item["metadata"])
        async for item in client.list(SECRETS, namespace, labels=labels, metadata_only=True)
    ]
    return sorted(found, key=lambda revision: revision.number)


async def read_record(client: Client, revision: Revision) -> Object:
    return decode_record(await _secret(client, revision))


def objects_of(record: Object) -> list[Object]:
    return objects_in(str(record.get("manifest") or "").encode(errors="replace"))


def objects_by_id(record: Object, discovery: Discovery) -> dict[ObjectId, Object]:
    return by_id(objects_of(record), discovery, str(record.get("namespace")))


def by_id(bodies: Iterable[Object], discovery: Discovery, namespace: str) -> dict[ObjectId, Object]:
    objects = {}
    for body in bodies:
        group, metadata = str(body["apiVersion"]).rpartition("/")[0], body["metadata"]
        written = ObjectId(
            group, str(body["kind"]), str(metadata.get("namespace") or ""), str(metadata["name"])
        )
        objects[discovery.place(written, namespace)] = body
    return objects


def objects_in(stream: bytes) -> list[Object]:
    documents = load_yaml(stream)
    expanded = [each for document in documents for each in dig(document, "items") or [document]]
    return [
        each
        for each in expanded
        if dig(each, "metadata", "name") and dig(each, "kind") and dig(each, "apiVersion")
    ]


async def recovered(client: Client, history: History) -> History:
    """For the holder of the Lease. helm refuses to touch a release that a killed run left half done."""
    latest = history[-1] if history else None
    if latest is None or not (latest.status.startswith("pending") or latest.status == "uninstalling"):
        return history
    # To finish an uninstall would delete what is declared again, so the upgrade starts from what is left.
    status = "superseded" if latest.status == "uninstalling" else "failed"
    info = (await read_record(client, latest))["info"]
    info |= {"status": status, "description": f"Was {latest.status}; keyhaul found it abandoned"}
    await rewrite_record(client, latest, inputs=_INTERRUPTED if status == "failed" else "", info=info)
    return await read_history(client, stored_as(latest.metadata["namespace"], latest.label("name")))


async def mark_interrupted(client: Client, stored_id: ObjectId, before: History) -> None:
    """Unlocks the release. No attempt made since `before` counts as a failure of its inputs."""
    earlier = {each.metadata["uid"] for each in before}
    history = await read_history(client, stored_id)
    for revision in reversed(history):
        is_new = revision.metadata["uid"] not in earlier
        if is_new and (revision.is_unfinished or revision.status == "uninstalling"):
            info = (await read_record(client, revision))["info"]
            if revision.status != "failed":
                info |= {"status": "failed", "description": f"Was {revision.status}; keyhaul interrupted it"}
            await rewrite_record(client, revision, inputs=_INTERRUPTED, info=info)
    # An install marks the kept record of an uninstall as superseded, which would pass for a good revision.
    if (good := last_good(history)) and good.status == "superseded":
        info = (await read_record(client, good))["info"]
        if info.get("description") == "superseded by new release":
            await rewrite_record(client, good, info=info | {"status": "uninstalled"})


async def mark_superseded(client: Client, history: History) -> None:
    """helm carries on if it cannot mark the previous revision, and never comes back to it."""
    for revision in [each for each in history if each.status == "deployed"][:-1]:
        info = (await read_record(client, revision))["info"]
        await rewrite_record(client, revision, info=info | {"status": "superseded"})


async def rewrite_record(
    client: Client,
    revision: Revision,
    *,
    inputs: str = "",
    marks: Mapping[str, str] | None = None,
    **fields: Any,
) -> None:
    """`inputs` replaces the label that says what it was made from. An empty mark is removed."""
    secret = await _secret(client, revision)
    record = decode_record(secret)
    if "manifest" in fields:
        fields["manifest"] = with_lists_of(str(record.get("manifest") or ""), fields["manifest"])
    record |= fields
    secret["metadata"]["labels"]["status"] = record["info"]["status"]
    if inputs:
        secret["metadata"]["labels"][_LABEL + "inputs"] = inputs
    for name, value in (marks or {}).items():
        secret["metadata"]["labels"].pop(_LABEL + name, None)
        secret["metadata"]["labels"] |= {_LABEL + name: f"{revision.number}.{value}"} if value else {}
    await client.replace(SECRETS, {**secret, "data": {"release": encode_record(record)}})


async def _secret(client: Client, revision: Revision) -> Object:
    return await client.get(SECRETS, revision.metadata["namespace"], revision.metadata["name"]) or {}


def encode_record(record: Object) -> str:
    return base64.b64encode(base64.b64encode(gzip.compress(json.dumps(record).encode()))).decode()


def decode_record(secret: Object) -> Object:
    try:
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        return dict(json.loads(inflated(packed, "Helm's record of the release")))
    except (KeyError, TypeError, ValueError, RecursionError, OSError, EOFError, zlib.error):
        raise StateError("Helm's record of the release is missing or damaged") from None
