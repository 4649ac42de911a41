"""What the deployed revision of each release declares. Helm's record says it, so no chart is needed."""

import hmac
from collections.abc import Collection, Mapping
from contextlib import suppress

from keyhaul.build.context import Context
from keyhaul.dialects.helm.carrier import Carrying, Emission, carried, emission_of
from keyhaul.dialects.helm.emitting import may_emit
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.release import Release
from keyhaul.dialects.helm.template import Templating
from keyhaul.engine.records import Records
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.model import Object, ObjectId
from keyhaul.programs.threads import in_thread
from keyhaul.releases.history import History, last_good, read_record, rewrite_record, unfinished_tail


class Emissions:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.known: Mapping[ObjectId, Emission] = {}
        """It is replaced and never changed, since a render reads it from another thread."""
        self.emitting: set[ObjectId] = set()
        """The releases whose chart may emit something, or did."""
        self.unread: dict[ObjectId, KeyhaulError] = {}
        self._caught: set[ObjectId] = set()
        """The releases whose chart has emitted something, although its files name no such object."""
        self._read_from: dict[ObjectId, str] = {}
        """The UID of Helm's Secret."""

    def keep_only(self, present: Collection[ObjectId]) -> None:
        for gone in self.emitting.difference(present):
            self._take(gone, None)
            self.emitting.remove(gone)
            self._caught.discard(gone)

    async def read(self, client: Client, release: Release, history: History) -> None:
        """It asks nothing for a release that has never emitted. What cannot be read stays as it was."""
        if release.id not in self.emitting and not any(each.emits for each in history):
            return
        self.emitting.add(release.id)
        if not (good := last_good(history)):
            self._take(release.id, None)
        elif self._read_from.get(release.id) != good.metadata["uid"]:
            try:
                self.take_from(release, await read_record(client, good))
                self._read_from[release.id] = good.metadata["uid"]
            except KeyhaulError as error:
                self.unread[release.id] = error

    def take_from(self, release: Release, record: Object) -> None:
        self._take(release.id, emission_of(record, self._key(release)))

    async def carrying(
        self, release: Release, inputs: Inputs, context: Context | None = None
    ) -> Carrying | None:
        """None for an ordinary chart. With no `context` it has no masks, and is only to tell the objects."""
        is_known = release.id in self._caught or release.id in self.known
        if not (is_known or await in_thread(lambda: may_emit(inputs))):
            return None
        self.emitting.add(release.id)
        witness = await in_thread(lambda: _witness(context, release, inputs)) if context else None
        return Carrying(self._key(release), witness)

    def catch(self, release: Release) -> bool:
        """From now on it gets a `carrying`. False if that is no news."""
        is_news = release.id not in self._caught
        self._caught.add(release.id)
        return is_news

    async def convert(self, client: Client, release: Release, history: History, carrying: Carrying) -> None:
        """For revisions that sent such objects. helm would delete them, and their controller all below."""
        for revision in filter(None, [last_good(history), *unfinished_tail(history)]):
            if not revision.emits:
                manifest = str((await read_record(client, revision)).get("manifest") or "")
                if (converted := carried(manifest, carrying)) != manifest:
                    await rewrite_record(client, revision, marks={"emits": "true"}, manifest=converted)
                    self._read_from.pop(release.id, None)

    def _take(self, release_id: ObjectId, emission: Emission | None) -> None:
        self.unread.pop(release_id, None)
        self._read_from.pop(release_id, None)
        if emission != self.known.get(release_id):
            others = {key: each for key, each in self.known.items() if key != release_id}
            self.known = others | ({release_id: emission} if emission else {})

    def _key(self, release: Release) -> bytes:
        return hmac.digest(self._records.head.digest_key, f"emitted {release.stored_id}".encode(), "sha256")


def _witness(context: Context, release: Release, inputs: Inputs) -> str | None:
    """Empty if the chart fails on decoys, so that all but identities is masked."""
    chart = Templating(context, release.name, release.target_namespace, inputs)
    if not (inputs.has_secrets or chart.looks_up):
        return None
    with suppress(KeyhaulError):
        return chart.offline(inputs.public, "--skip-schema-validation").decode(errors="replace")
    return ""
