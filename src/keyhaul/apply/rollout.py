"""Rolls an annotated workload when the data that its pods use has changed."""

import hmac
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keyhaul.apply.pod_inputs import inputs_of, used_data
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.live import Live, read_live
from keyhaul.kube.pool import for_each
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig
from keyhaul.state.report import Action
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target

ROLL = "keyhaul.dev/roll"
INPUTS = "keyhaul.dev/inputs"
ROLLED_FOR = "keyhaul.dev/rolled-for"
MANAGER = "keyhaul-roll"
_WORKLOADS = {("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")}
_ATTEMPTS = 5


class Seen(Struct, frozen=True):
    """Stored on the workload, so every later release must open it."""

    basis: str
    """Stands for the digest key and for what the template uses. Only digests of one basis are compared."""
    digests: dict[str, str]


def seen_now(key: bytes, workload: Object, sources: Live) -> tuple[Seen, list[str]]:
    """With the sources that have changed. One that is missing keeps its digest: no pod could start anyway."""

    def digest(value: object) -> str:
        # With the uid, so that nobody can try guesses on a workload of their own.
        message = msgspec.json.encode([workload["metadata"]["uid"], value], order="sorted")
        return hmac.digest(key, message, "sha256")[:16].hex()

    inputs = inputs_of(workload)
    basis, before = digest({_label(source): keys for source, keys in inputs.items()}), {}
    with suppress(msgspec.DecodeError):
        stored = msgspec.json.decode(dig(workload, "metadata", "annotations", INPUTS) or "", type=Seen)
        before = stored.digests if stored.basis == basis else {}
    now = {}
    for source, keys in inputs.items():
        if isinstance(found := sources.get(source), KeyhaulError):
            raise found
        if found:
            now[_label(source)] = digest([_label(source), used_data(found, keys)])
    return Seen(basis, before | now), sorted(name for name in now if before.get(name, now[name]) != now[name])


def wants_rolling(target: Target) -> bool:
    return target.id.type in _WORKLOADS and (
        str(dig(target.body, "metadata", "annotations", ROLL)).lower() == "enabled"
    )


class Rollouts:
    """For one run of a unit."""

    def __init__(
        self, view: ClusterView, recorder: Recorder, settings: SyncSettings, digest_key: bytes
    ) -> None:
        self._view, self._recorder, self._settings = view, recorder, settings
        self._key = digest_key

    async def roll(self, client: Client, applied: Sequence[Target]) -> list[Target]:
        """Returns those that were rolled. Failures go into the recorder."""
        workloads, rolled = list(filter(wants_rolling, applied)), []
        if not workloads:
            return []
        live = await self._read(client, [each.id for each in workloads])
        used = {source for each in live.values() if isinstance(each, dict) for source in inputs_of(each)}
        sources = await self._read(client, list(used))
        if self._settings.dry_run:
            for target in [each for each in self._view.written.values() if each.id in used]:
                sources[target.id] = await self._preview(client, target)

        async def roll_one(target: Target) -> None:
            try:
                if await self._roll(client, target, live, sources):
                    rolled.append(target)
            except KeyhaulError as error:
                blamed = target.blame(error)
                blamed.message = f"cannot be rolled for its Secrets and ConfigMaps: {error.message}"
                self._recorder.error(blamed)

        await for_each("rolling workloads", workloads, roll_one)
        return rolled

    async def _read(self, client: Client, ids: list[ObjectId]) -> Live:
        return await read_live(client, self._view.discovery, ids, metadata_only=False)

    def _resource(self, target: Target) -> Resource:
        return self._view.discovery.versions(*target.id.type)[0]

    async def _preview(self, client: Client, target: Target) -> Object:
        with suppress(ApiError):  # it may have to be made anew
            return await client.apply(self._resource(target), target.body, dry_run=True)
        return target.body

    async def _roll(self, client: Client, target: Target, live: Live, sources: Live) -> bool:
        workload, attempts_left = live.get(target.id), _ATTEMPTS
        while workload is not None:
            if isinstance(workload, KeyhaulError):
                raise workload
            try:
                return await self._stamp(client, target, workload, sources)
            except ApiError as error:
                attempts_left -= 1
                if error.status != 409 or not attempts_left:  # its controller writes the status
                    raise
            workload = await client.get(self._resource(target), target.id.namespace, target.id.name)
        return False

    async def _stamp(self, client: Client, target: Target, workload: Object, sources: Live) -> bool:
        seen, changed = seen_now(self._key, workload, sources)
        text, metadata = msgspec.json.encode(seen, order="sorted").decode(), workload["metadata"]
        if text == dig(metadata, "annotations", INPUTS):
            return False
        kept = {name: metadata[name] for name in ("name", "namespace", "uid", "resourceVersion")}
        body = {
            "apiVersion": target.body["apiVersion"],
            "kind": target.id.kind,
            "metadata": kept | {"annotations": {INPUTS: text}},
        }
        # An apply that left the old mark out would remove it, and that too is a rollout.
        mark = dig(workload, "spec", "template", "metadata", "annotations", ROLLED_FOR)
        if changed:
            mark = hmac.digest(self._key, f"{mark}{text}".encode(), "sha256")[:8].hex()
        if mark:
            body["spec"] = {"template": {"metadata": {"annotations": {ROLLED_FOR: mark}}}}
        after = await client.apply(
            self._resource(target), body, dry_run=self._settings.dry_run, manager=MANAGER
        )
        self._recorder.advance(target.id, workload, after)
        self._report(target, changed)
        return bool(changed)

    def _report(self, target: Target, changed: list[str]) -> None:
        results, label = self._recorder.objects, str(target.id)
        for index, each in enumerate(results):
            if each.name != target.id.name or each.label != label or each.unit != target.entry().unit:
                continue
            if changed or each.action is Action.UNCHANGED:
                reason = f"rolled for {', '.join(changed)}" if changed else "its inputs were noted"
                action = Action.CONFIGURED if each.action is Action.UNCHANGED else each.action
                results[index] = replace(each, action=action, reason=reason)


def _label(source: ObjectId) -> str:
    return f"{source.kind}/{source.name}"
