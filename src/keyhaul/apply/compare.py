"""Finds which objects of a plan differ from the cluster's, and changes none."""

from collections.abc import Sequence
from dataclasses import replace

from keyhaul.apply.plan import Change, Step
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.apply.writer import Writer
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.pool import for_each
from keyhaul.state.report import Action
from keyhaul.state.settings import SyncSettings

MISSING = "it is missing"


async def compare(
    client: Client, view: ClusterView, changes: Sequence[Change], recorder: Recorder, settings: SyncSettings
) -> list[Change]:
    """Returns those that differ."""
    differing, dry = [], replace(settings, dry_run=True)

    async def difference(change: Change) -> str | None:
        target = change.target
        if change.refusal:
            return change.refusal.message
        resource = view.discovery.find(target.body["apiVersion"], target.id.kind)
        if change.step is Step.CREATE or resource is None:
            return MISSING
        try:
            action, live = await Writer(client, resource, change, dry, view.client).write()
        except KeyhaulError as error:
            if error.temporary:
                raise
            return "it differs, and the server would not take it as it is"  # its words may hold a secret
        if action is not Action.UNCHANGED:
            return "it differs"
        recorder.succeeded(target, action, live)
        return None

    async def compare_one(change: Change) -> None:
        if change.step is Step.KEEP:
            recorder.succeeded(change.target, Action.UNCHANGED, change.live, change.reason)
        elif change.step is Step.IGNORE:
            recorder.note(change.target.entry(), Action.IGNORED, change.reason)
        elif reason := await difference(change):
            recorder.note(change.target.entry(), Action.OUT_OF_SYNC, reason)
            differing.append(change)

    await for_each("comparing", changes, compare_one)
    return differing
