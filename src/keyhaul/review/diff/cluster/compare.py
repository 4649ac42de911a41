"""What a sync would change: its own dry run, with the fields filled in."""

import dataclasses
from collections.abc import Callable
from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict, replace

from keyhaul.build.context import Context
from keyhaul.build.rendered import Rendered
from keyhaul.engine.admission import Candidate
from keyhaul.engine.sync import sync_through
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.discovery import Discovery
from keyhaul.kube.pool import for_each
from keyhaul.model import ObjectId
from keyhaul.problems import Problem, storable
from keyhaul.programs.threads import in_thread
from keyhaul.releases.preview import Preview
from keyhaul.review.diff.cluster.objects import changed_fields, created_fields
from keyhaul.review.diff.cluster.releases import ReleaseChanges
from keyhaul.review.diff.cluster.unopened import refuse_unopened, withhold_unopened
from keyhaul.review.diff.folding import folded
from keyhaul.review.diff.result import Difference, ObjectChange
from keyhaul.state.report import Action, ObjectResult, Report
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.tenants import ClusterQueries

_WRITES = (Action.CREATED, Action.CONFIGURED, Action.RECREATED)
_REMOVALS = (Action.PRUNED, Action.STALE, Action.HELD)


async def against_cluster(
    render: Callable[[ClusterQueries], Rendered],
    config: ClusterConfig,
    settings: SyncSettings,
    candidate: Candidate | None = None,
    public: dict[str, set[str]] | None = None,
) -> Difference:
    """Writes nothing and takes no Lease, whatever the settings say. Failures go into the result.

    `public` is for a rollback, and is filled in as `Preview` says.
    """
    renders: list[Rendered] = []
    unopened: list[KeyhaulError] = []

    async def without_stand_ins(reader: ClusterQueries) -> Rendered:
        renders[:] = [await in_thread(lambda: render(reader))]
        unopened[:] = withhold_unopened(renders[0], delegates_releases=settings.delegate_releases)
        return renders[0]

    def vet(spoke: Rendered) -> None:
        unopened.extend(withhold_unopened(spoke, delegates_releases=settings.delegate_releases))

    async def look_at_spokes(report: Report) -> None:
        for name, spoke in preview.spokes.items():
            if spoke.rendered and not spoke.client.cluster.is_closed:
                await _add_details(
                    report, storable(name), spoke.rendered, spoke.client, spoke.preview, difference
                )

    difference = Difference(against="cluster")
    preview = Preview(
        lambda release, inputs: refuse_unopened(renders[0], release, inputs),
        vet=vet,
        look_at_spokes=look_at_spokes,
        public=public,
    )
    async with connect(config) as client:
        report = await sync_through(
            client, without_stand_ins, dataclasses.replace(settings, dry_run=True), preview, candidate
        )
        difference.errors[:0] = [*dict.fromkeys(map(Problem.of, unopened)), *report.errors]
        if not renders:  # its signature was refused
            return difference
        difference.revision, difference.warnings = report.revision, report.warnings
        await _add_details(report, UNSET, renders[0], client, preview, difference)
    difference.objects.sort(key=lambda each: (each.clusters or (), _place(each)))
    difference.objects = folded(difference.objects)
    difference.ok = not difference.errors
    return difference


async def _add_details(
    report: Report,
    cluster: str | UnsetType,
    rendered: Rendered,
    client: Client,
    preview: Preview,
    difference: Difference,
) -> None:
    unread = {file.path for file in rendered.stood_in}  # their objects may only seem to have left
    results = [
        each
        for each in report.objects
        if each.cluster == cluster
        and (each.action in _WRITES or (each.action in _REMOVALS and each.file not in unread))
    ]
    if results and preview.discovery:
        client = client.scrubbing(rendered.redactor)
        details = _Details(rendered.context, client, preview.discovery, preview, difference)
        await for_each("comparing fields", results, details.add)


def _place(change: ObjectChange) -> tuple[str, ...]:
    """A release's objects follow it."""
    own = change.namespace or "", change.kind, change.name
    if not change.release:
        return own
    kind, namespace, name = change.release.split("/", 2)
    return namespace, kind, name, *own


class _Details:
    def __init__(
        self, context: Context, client: Client, discovery: Discovery, preview: Preview, difference: Difference
    ) -> None:
        self._client, self._discovery, self._preview = client, discovery, preview
        self._context, self._difference = context, difference
        self._targets = {each.id: each for each in preview.targets}
        self._declared = {each.id: each for each in preview.declared}
        self._installed = {each.declared_id: each for each in preview.entries.values() if each.release}

    async def add(self, result: ObjectResult) -> None:
        facts: dict[str, Any] = asdict(result) | {"action": result.action.value}
        clusters = (cluster,) if (cluster := facts.pop("cluster")) else UNSET
        change = ObjectChange(**facts)
        try:
            changes = await self._detailed(change)
        except KeyhaulError as error:
            changes = [change]
            problem = Problem.of(error.at(result.file, subject=result.label))
            self._difference.errors.append(replace(problem, cluster=result.cluster))
        self._difference.objects += [replace(each, clusters=clusters) for each in changes]

    async def _detailed(self, change: ObjectChange) -> list[ObjectChange]:
        client, discovery, preview = self._client, self._discovery, self._preview
        key = ObjectId(
            change.api_version.rpartition("/")[0], change.kind, change.namespace or "", change.name
        )
        of_release = ReleaseChanges(self._context, client, discovery, preview, change)
        if change.action == "pruned" and (entry := self._installed.get(key)):
            return [change, *await of_release.of_departed(entry)]
        if change.action in _REMOVALS:
            is_dropped = change.unit in map(str, self._declared)
            return [replace(change, release=change.unit) if is_dropped else change]
        if release := self._declared.get(key):
            return [change, *await of_release.of_declared(release)]
        target = self._targets[key]
        if change.action == "created":
            return [replace(change, fields=created_fields(target))]
        if key not in preview.written:  # it would only be rolled
            return [change]
        fields = await changed_fields(
            client, discovery, target, preview.written[key], preview.entries.get(key)
        )
        return [replace(change, fields=fields)]
