"""Deletes the failed Jobs that ask to be made anew, so that the apply which follows runs them again."""

from collections.abc import Awaitable, Callable, Sequence

from keyhaul.apply.ownership import sync_of
from keyhaul.apply.writer import await_deletion
from keyhaul.dialects.operator.policy import annotation
from keyhaul.health.readiness import condition
from keyhaul.kube.client import Client
from keyhaul.kube.resources import Resource
from keyhaul.model import ObjectId
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.targets import Target

_JOBS = Resource("batch", "v1", "Job", "jobs", True)


async def delete_failed_jobs(
    client: Client, targets: Sequence[Target], settings: SyncSettings, confirm: Callable[[], Awaitable[None]]
) -> set[ObjectId]:
    deleted = set()
    for target in targets:
        job = target.id
        if job.type != ("batch", "Job") or annotation(target.body, "recreateOnFailure") != "enabled":
            continue
        live = await client.get(_JOBS, job.namespace, job.name)
        if live and sync_of(live) == str(settings.name) and condition(live, "Failed").get("status") == "True":
            await confirm()
            await client.delete(_JOBS, job.namespace, job.name, live["metadata"]["uid"])
            await await_deletion(client, _JOBS, job, live, settings.timeout, settings.interruption)
            deleted.add(job)
    return deleted
