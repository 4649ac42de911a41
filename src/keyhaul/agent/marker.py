"""Shows the synced revision where fluxd did: in a tag, or on the deploy key's Secret."""

from keyhaul.agent.settings import AgentSettings, MarkerSettings
from keyhaul.images.signing import Sign, operators_signer
from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.model import dig
from keyhaul.programs.threads import in_thread
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.git import Mirror
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.report import Report

ANNOTATION = "flux.weave.works/sync-hwm"


class Marker:
    def __init__(self, settings: AgentSettings, client: Client) -> None:
        self._marker, self._client = settings.marker, client
        self._sign = operators_signer(settings.images)
        self._secret = SECRETS, settings.identity.secret_namespace, settings.identity.secret_name

    async def move(self, snapshot: Snapshot | None, report: Report) -> None:
        marker, revision = self._marker, report.revision
        if not (marker and revision and report.ok) or report.dry_run:
            return
        if marker.state == "secret":
            await self._annotate(revision)
        elif isinstance(snapshot, CommitSnapshot):
            # The snapshot may be newer than what was synced, so the revision is the report's.
            await in_thread(lambda: _move_tag(snapshot.mirror, marker, revision, self._sign))

    async def last(self, mirror: Mirror) -> str | None:
        """The revision that the tag or annotation names. Whoever can push can move the tag."""
        if not (marker := self._marker):
            return None
        if marker.state == "secret":
            secret = await self._client.get(*self._secret, metadata_only=True)
            return dig(secret, "metadata", "annotations", ANNOTATION) or None
        return await in_thread(lambda: mirror.tagged(marker.tag))

    async def _annotate(self, revision: str) -> None:
        secret = await self._client.get(*self._secret, metadata_only=True)
        metadata = {"annotations": {ANNOTATION: revision}}
        if secret is None:  # an HTTPS URL needs no deploy key
            metadata_in_full = {**metadata, "namespace": self._secret[1], "name": self._secret[2]}
            await self._client.create(
                SECRETS, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata_in_full}
            )
        elif dig(secret, "metadata", "annotations", ANNOTATION) != revision:
            await self._client.merge(*self._secret, {"metadata": metadata})


def _move_tag(mirror: Mirror, marker: MarkerSettings, revision: str, sign: Sign | None) -> None:
    if mirror.tagged(marker.tag) != revision:
        mirror.push_tag(marker.tag, revision, "Sync pointer", marker.user, marker.email, sign)
