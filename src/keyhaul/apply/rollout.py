"""Rolls a workload when the data that its pods use has changed."""

import hmac
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from keyhaul.apply.ownership import HELM_MANAGER, release_of
from keyhaul.apply.pod_inputs import inputs_of, used_data
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import FIELD_MANAGER, Client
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
WORKLOADS = {("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")}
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


def choice_of(body: Object) -> bool | None:
    """What the annotation of a workload or a unit says, if it has one."""
    value = dig(body, "metadata", "annotations", ROLL)
    return None if value is None else str(value).lower() == "enabled"


def is_rolled(object_id: ObjectId, body: Object, by_default: bool) -> bool:
    choice = choice_of(body)
    return object_id.type in WORKLOADS and (by_default if choice is None else choice)


def template_of(workload: Object | None) -> Object:
    return dig(workload, "spec", "template") or {}


def with_marks_of(live: Object, body: Object) -> Object:
    """For a write that replaces a workload. To lose the template's mark would restart its pods."""

    def kept(holder: Object, source: Object, name: str) -> Object:
        if not (value := dig(source, "metadata", "annotations", name)):
            return holder
        metadata = holder.get("metadata") or {}
        return holder | {
            "metadata": metadata | {"annotations": (metadata.get("annotations") or {}) | {name: value}}
        }

    if not (template := template_of(body)):
        return body
    spec = body["spec"] | {"template": kept(template, template_of(live), ROLLED_FOR)}
    return kept(body, live, INPUTS) | {"spec": spec}


@dataclass(repr=False)
class Start:
    """How things stood before a run wrote its workloads.

    If it then changes a template, the new pods have this data already, and need no second restart.
    """

    templates: dict[ObjectId, Object]
    sources: Live
    declared: dict[ObjectId, Object] = field(default_factory=dict)
    """The sources that the run itself writes before the workloads."""
    foreseen: dict[ObjectId, bool] = field(default_factory=dict)
    """Whether a dry run would have changed each template."""

    def given_to(self, workload_id: ObjectId, workload: Object, sources: Live) -> set[str]:
        """The sources whose present data is that with which the run has started new pods."""
        template = template_of(workload)
        if not self.foreseen.get(workload_id, self.templates.get(workload_id, template) != template):
            return set()
        return {
            _label(source)
            for source, keys in inputs_of(workload).items()
            for then in (self.sources.get(source), self.declared.get(source))
            if isinstance(then, dict)
            and isinstance(now := sources.get(source), dict)
            and used_data(then, keys) == used_data(now, keys)
        }


class Rollouts:
    """For one run of a unit."""

    def __init__(
        self,
        view: ClusterView,
        recorder: Recorder,
        settings: SyncSettings,
        digest_key: bytes,
        release: Release | None,
    ) -> None:
        """With a `release`, the workloads are its own, and its result tells of them."""
        self._view, self._recorder, self._settings = view, recorder, settings
        self._key, self._release = digest_key, release
        self._written: dict[ObjectId, list[str]] = {}
        """Each with the sources that it was rolled for."""

    async def look(self, client: Client, ids: list[ObjectId]) -> Start:
        live, sources = await self._read_with_sources(client, ids)
        return Start(
            {key: template_of(each) for key, each in live.items() if isinstance(each, dict)}, sources
        )

    async def roll(self, client: Client, workloads: Sequence[Target], start: Start | None) -> list[Target]:
        """Returns those that were rolled. Failures go into the recorder."""
        live, sources = await self._read_with_sources(client, [each.id for each in workloads])
        if self._settings.dry_run:
            await self._foresee(client, _used_by(live), sources)

        async def roll_one(target: Target) -> None:
            try:
                await self._roll(client, target, live, sources, start)
            except KeyhaulError as error:
                blamed = target.blame(error)
                blamed.message = f"cannot be rolled for its Secrets and ConfigMaps: {error.message}"
                if isinstance(error, ApiError) and error.status == 403:
                    blamed.hint = f"grant that right, or annotate the workload or its unit {ROLL}: disabled"
                self._recorder.error(blamed)

        await for_each("rolling workloads", workloads, roll_one)
        self._report(workloads)
        return [each for each in workloads if self._written.get(each.id)]

    async def _read_with_sources(self, client: Client, ids: list[ObjectId]) -> tuple[Live, Live]:
        live = await self._read(client, ids)
        if release := self._release:  # something else may have taken one since
            live = {
                key: each
                for key, each in live.items()
                if not isinstance(each, dict) or release_of(each) == release.marks
            }
        return live, await self._read(client, list(_used_by(live)))

    async def _foresee(self, client: Client, used: set[ObjectId], sources: Live) -> None:
        for source in [each for each in used if not isinstance(sources.get(each), KeyhaulError)]:
            if target := self._view.written.get(source):
                sources[source] = await self._preview(client, target.id, target.body)
            elif body := self._view.foreseen.get(source):
                placed = body | {"metadata": body["metadata"] | {"namespace": source.namespace}}
                sources[source] = await self._preview(client, source, placed, HELM_MANAGER)

    async def _read(self, client: Client, ids: list[ObjectId]) -> Live:
        return await read_live(client, self._view.discovery, ids, metadata_only=False)

    def _resource(self, object_id: ObjectId) -> Resource:
        return self._view.discovery.versions(*object_id.type)[0]

    async def _preview(
        self, client: Client, source: ObjectId, body: Object, manager: str = FIELD_MANAGER
    ) -> Object:
        with suppress(ApiError):  # it may have to be made anew
            return await client.apply(self._resource(source), body, dry_run=True, manager=manager)
        return body

    async def _roll(
        self, client: Client, target: Target, live: Live, sources: Live, start: Start | None
    ) -> None:
        workload, attempts_left = live.get(target.id), _ATTEMPTS
        while workload is not None:
            if isinstance(workload, KeyhaulError):
                raise workload
            try:
                await self._stamp(client, target, workload, sources, start)
                return
            except ApiError as error:
                attempts_left -= 1
                if error.status != 409 or not attempts_left:  # its controller writes the status
                    raise
            workload = await client.get(self._resource(target.id), target.id.namespace, target.id.name)

    async def _stamp(
        self, client: Client, target: Target, workload: Object, sources: Live, start: Start | None
    ) -> None:
        if earlier := self._view.noted.get(target.id):
            workload = workload | {"metadata": workload["metadata"] | {"annotations": {INPUTS: earlier}}}
        seen, changed = seen_now(self._key, workload, sources)
        if changed and start:
            changed = sorted(set(changed) - start.given_to(target.id, workload, sources))
        text, metadata = msgspec.json.encode(seen, order="sorted").decode(), workload["metadata"]
        noted = dig(metadata, "annotations", INPUTS)
        if text == noted or not (noted or seen.digests):
            return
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
            self._resource(target.id), body, dry_run=self._settings.dry_run, manager=MANAGER
        )
        self._recorder.advance(target.id, workload, after)
        self._written[target.id] = changed
        if self._settings.dry_run:
            self._view.noted[target.id] = text

    def _report(self, workloads: Sequence[Target]) -> None:
        written = {
            each.id: ", ".join(self._written[each.id]) for each in workloads if each.id in self._written
        }
        if not self._release:
            reasons = {str(each): why and f"rolled for {why}" for each, why in written.items()}
        elif written:
            rolled = (f"rolled {_label(each)} for {why}" for each, why in written.items() if why)
            reasons = {str(self._release.id): "; ".join(rolled)}
        else:
            return
        results = self._recorder.objects
        for index, each in enumerate(results) if reasons else ():
            if (reason := reasons.get(each.label)) is None:
                continue
            if each.action is Action.UNCHANGED:
                results[index] = replace(
                    each, action=Action.CONFIGURED, reason=reason or "its inputs were noted"
                )
            elif reason:
                results[index] = replace(each, reason=f"{each.reason}; {reason}" if self._release else reason)


def _used_by(live: Live) -> set[ObjectId]:
    return {source for each in live.values() if isinstance(each, dict) for source in inputs_of(each)}


def _label(source: ObjectId) -> str:
    return f"{source.kind}/{source.name}"
