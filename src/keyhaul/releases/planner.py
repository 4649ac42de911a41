"""Gathers what the plan of a release's revision needs, and stores what must outlast helm's own record."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from keyhaul.apply.ownership import release_of
from keyhaul.apply.recorder import Recorder
from keyhaul.apply.view import ClusterView
from keyhaul.dialects.argo_itself import INSTALL, is_wanted, runs_argo_cd
from keyhaul.dialects.helm.carrier import has_emission
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.program import HelmError, helm
from keyhaul.dialects.helm.release import Operation, Release
from keyhaul.errors import InputError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.model import Object
from keyhaul.programs.threads import in_thread
from keyhaul.releases.claims import Claims
from keyhaul.releases.entries import dropped_entry
from keyhaul.releases.history import objects_by_id
from keyhaul.releases.holdings import Holdings, Objects, read_metadata
from keyhaul.releases.hooks import hooks_of, run_at
from keyhaul.releases.plan import Proposal, ReleasePlan, may_shrink, plan_release, secret_keys
from keyhaul.releases.preview import Preview
from keyhaul.state.settings import SyncSettings


@dataclass(frozen=True, repr=False)
class Planner:
    """For one run of a release."""

    view: ClusterView
    claims: Claims
    recorder: Recorder
    settings: SyncSettings
    save_inventory: Callable[[], Awaitable[None]]
    mask_failure: Callable[[Client, Inputs, Object | None, HelmError, ReleasePlan | None], Awaitable[None]]
    """Takes helm's record of the revision that was to be replaced."""
    preview: Preview | None

    async def plan(
        self,
        client: Client,
        release: Release,
        inputs: Inputs,
        operation: Operation,
        held: Holdings,
        record: Object,
    ) -> ReleasePlan:
        proposal = _proposal(record, self.view.discovery, operation, held)
        if not all(self.view.discovery.versions(*each.type) for each in proposal.wanted):
            await self.view.rediscover(always=True)
            proposal = _proposal(record, self.view.discovery, operation, held)
        _refuse_argo_cd(release, proposal)
        wanted = proposal.wanted
        live = held.live | await read_metadata(client, self.view.discovery, wanted - held.live.keys())
        # What it drops may have moved into a unit that it emits, so that is left to the sweep.
        dropped = set() if has_emission(record) else held.own - proposal.objects.keys()
        neighbours = await self.claims.neighbours(release, wanted, live, dropped)
        plan = plan_release(release, proposal, held, live, neighbours, self.settings)
        self.claims.publish(release, plan.objects)
        if any(may_shrink(plan, each) for each in plan.objects.keys() & live.keys()):
            plan.autoscaled.update(await self.claims.autoscaled_by_charts())
        # With its own marks, an object may come from this release as stored in another namespace.
        renamed = {each for each in plan.inherited if release_of(live[each]) == release.marks}
        await self.claims.take({each: live[each] for each in renamed.union(neighbours.given_up)}, release)
        if plan.dropped_keys and not self.settings.dry_run:
            plan = await self._without_keys_of_an_install(client, release, inputs, plan)
        await self._record_left(release, held, plan)
        if not self.settings.dry_run:
            versions = {key: (held.recorded.get(key), body) for key, body in plan.written.items()}
            deleted = {key: plan.dropped[key] for key in plan.deleted}
            self.recorder.release_changes(release, versions, client.transport.redactor, deleted=deleted)
        return plan

    async def _record_left(self, release: Release, held: Holdings, plan: ReleasePlan) -> None:
        """Before helm goes on, since it forgets them once the revision is deployed."""
        entries, unit, file = self.recorder.entries, str(release.id), release.manifest.file
        for each in plan.left:
            known = entries.get(each)
            if not (known and known.uid and known.digest):  # a manifest may have taken it meanwhile
                body, live = plan.dropped[each], plan.live[each]
                entries[each] = dropped_entry(unit, file, held.marks, each, body, live, each in held.settled)
        if plan.left:
            await self.save_inventory()

    async def _without_keys_of_an_install(
        self, client: Client, release: Release, inputs: Inputs, plan: ReleasePlan
    ) -> ReleasePlan:
        """Some charts write a generated password only at first, and count on its staying."""

        def template() -> bytes:
            flags = [f"--namespace={release.target_namespace}", "--skip-schema-validation"]
            with helm(client.transport.redactor, release.marks) as program:
                return program.with_chart(["template"], release.name, inputs, flags, release.upgrade.seconds)

        fresh: Objects = {}
        with suppress(HelmError):
            record = {"manifest": (await in_thread(template)).decode(), "namespace": release.target_namespace}
            fresh = objects_by_id(record, self.view.discovery)
        keys = {each: dropped - secret_keys(fresh.get(each)) for each, dropped in plan.dropped_keys.items()}
        return replace(plan, dropped_keys=keys)


def _refuse_argo_cd(release: Release, proposal: Proposal) -> None:
    """Leaving it out of the revision would have helm delete the one that is there."""
    found = next((key for key, body in proposal.objects.items() if runs_argo_cd(body)), None)
    if found and not is_wanted(release.manifest):
        raise InputError(
            f"its chart would install Argo CD, whose place keyhaul takes: it has {found}",
            hint="release the chart argo-cd on its own, with no extraObjects, and keyhaul leaves it out\n"
            f"to install it all the same, annotate the HelmRelease {INSTALL}: enabled",
        )


def _proposal(record: Object, discovery: Discovery, operation: Operation, held: Holdings) -> Proposal:
    verb = str(record["info"]["status"]).removeprefix("pending-")

    hooks = hooks_of(record, discovery)
    run = {} if "--no-hooks" in operation.flags else hooks
    replaced = held.recorded if verb == "rollback" else held.settled or held.recorded
    early, late = run_at(run, f"pre-{verb}"), run_at(run, f"post-{verb}")
    return Proposal(objects_by_id(record, discovery), early, late, hooks, replaced)
