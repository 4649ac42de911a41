"""The steps of one pass: plan, record the intent, apply, run releases, wait, prune, record the result."""

import asyncio
from datetime import UTC, datetime

from msgspec.structs import replace

from keyhaul.activity import doing
from keyhaul.errors import InputError
from keyhaul.helm.delegate import delegate_releases, keyed_stamp
from keyhaul.helm.found import Found, find_releases, stays_with_keyhaul
from keyhaul.helm.release import Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.model import ObjectId
from keyhaul.render.tree import Rendered
from keyhaul.sync.apply import Applier
from keyhaul.sync.claim import claim_namespace, claim_source
from keyhaul.sync.health import wait_until_ready
from keyhaul.sync.inventory import Entry, Inventory, Outcome
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.live import read_live, unserved_but_stored
from keyhaul.sync.plan import Plan, make_plan
from keyhaul.sync.prune import prune
from keyhaul.sync.releases.entries import read_departed
from keyhaul.sync.releases.reconcile import Releases
from keyhaul.sync.report import Action, Problem, Report, SkippedFile, storable
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.store import Store
from keyhaul.sync.targets import Target, make_targets

_STORED_ERRORS = 100
_WRITES = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.PRUNED)
# The CRDs in a chart's templates take a moment to be served, unless helm has waited for them.
_LAST_CHANCES = 3


class Pass:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        store: Store,
        stored: Inventory | None,
        rendered: Rendered,
        settings: SyncSettings,
        report: Report,
    ) -> None:
        self._client, self._store, self._stored = client, store, stored
        self._rendered, self._settings, self._report = rendered, settings, report
        self._namespace = settings.namespace or client.transport.config.namespace
        self._inventory = claim_source(stored, rendered, settings)
        self._ledger = Ledger(report, {entry.id: entry for entry in self._inventory.entries})
        self._applier = Applier(client, discovery, self._ledger, settings)
        self._found = Found()
        self._withheld: set[ObjectId] = set()
        self._catching_up = asyncio.Lock()
        self._was_caught_up = False

    async def converge(self) -> None:
        client, settings, ledger = self._client, self._settings, self._ledger
        targets = self._prepare()
        if self._stored is None and not targets:  # a mistyped path should not take the name
            ledger.warn(InputError("the source declares no object"))
            return
        plan = await self._plan(targets)
        ledger.entries |= plan.intent
        releases = Releases(
            client, self._applier.discovery, self._rendered, self._found, settings, self._inventory.digest_key
        )
        await releases.observe(ledger)
        await self._save_intent()
        await releases.create_namespaces()
        self._applier.releases_to_come = bool(self._found.releases)
        await self._applier.apply(plan.changes)
        await releases.reconcile(ledger, self._catch_up)
        if self._found.releases or any(each.entry.release for each in plan.removals):
            plan = await self._after_releases(plan)
        if settings.wait and not settings.dry_run:
            if self._has_written():
                await self._save(outcome=None)
            for error in await wait_until_ready(
                client, self._applier.discovery, ledger.applied, settings.timeout
            ):
                ledger.error(error)
        await prune(client, self._applier.discovery, plan.removals, self._releases, ledger, settings)
        await self._conclude()

    def _prepare(self) -> list[Target]:
        rendered = self._rendered
        if self._settings.delegate_releases:
            delegate_releases(rendered, self._namespace, keyed_stamp(self._inventory.digest_key))
        targets = self._targets()
        if not self._settings.delegate_releases:
            self._found = find_releases(rendered.units, self._namespace)
            self._withheld = stays_with_keyhaul(rendered.units, self._namespace)
        self._report.errors[:] = map(Problem.of, rendered.errors)
        for target in targets:
            self._report.warnings += map(Problem.of, target.warnings())
            if target.id in self._withheld and target.id.kind != "HelmRelease":
                reason = f"{target.id} is a source of charts, which keyhaul reads and does not send"
                self._report.skipped.append(SkippedFile(storable(target.manifest.file), reason))
        self._inventory = claim_namespace(self._inventory, targets, self._settings)
        return targets

    @property
    def _releases(self) -> list[Release]:
        return [release for _, release in self._found.releases]

    def _targets(self) -> list[Target]:
        units, key = self._rendered.units, self._inventory.digest_key
        return make_targets(units, self._applier.discovery, self._namespace, self._settings.name, key)

    async def _plan(self, targets: list[Target]) -> Plan:
        client, discovery, entries = (
            self._client,
            self._applier.discovery,
            list(self._ledger.entries.values()),
        )
        wanted = {target.id for target in targets} | {release.stored_id for release in self._releases}
        departed: list[Entry] = [entry for entry in entries if entry.id not in wanted]
        objects = [entry.id for entry in departed if not entry.release]
        live = await read_live(client, discovery, [*(wanted - self._withheld), *objects], metadata_only=True)
        live |= await unserved_but_stored(client, discovery, objects)
        live |= await read_departed(
            client, discovery, [entry for entry in departed if entry.release], self._releases
        )
        return make_plan(
            self._rendered.units, targets, entries, live, self._settings, self._found, self._withheld
        )

    async def _catch_up(self) -> None:
        """Applies what had to wait for a release. Its scope was a guess until now, so it is planned again."""
        async with self._catching_up:
            applier = self._applier
            if not applier.postponed or self._settings.dry_run:
                return
            waiting, applier.postponed = {id(change.target.manifest) for change, _ in applier.postponed}, []
            applier.discovery, self._was_caught_up = await discover(self._client), True
            targets = [target for target in self._targets() if id(target.manifest) in waiting]
            live = await read_live(
                self._client, applier.discovery, [each.id for each in targets], metadata_only=True
            )
            known = [entry for target in targets if (entry := self._ledger.entries.get(target.id))]
            plan = make_plan(self._rendered.units, targets, known, live, self._settings, Found(), ())
            self._ledger.entries |= plan.intent
            await self._save_intent()
            await applier.apply(plan.changes)

    async def _after_releases(self, plan: Plan) -> Plan:
        applier, is_changed = self._applier, self._has_written()
        if self._settings.dry_run and is_changed:
            for change, _ in applier.postponed:
                self._ledger.succeeded(
                    change.target, Action.CREATED, None, "not validated: it may need a release first"
                )
            return plan
        for _ in range(_LAST_CHANCES if is_changed else 0):
            if applier.postponed:
                await asyncio.sleep(1)
                await self._catch_up()
        applier.give_up_waiting()
        # A release may have taken over an object that was about to be pruned, or corrected a guess.
        return (
            await self._plan(self._targets())
            if is_changed and (plan.removals or self._was_caught_up)
            else plan
        )

    def _has_written(self) -> bool:
        return any(each.action in _WRITES for each in self._report.objects)

    async def _conclude(self) -> None:
        report = self._report
        report.errors.sort(key=lambda error: (error.code == "prune-held", error.file or "", error.line or 0))
        outcome = Outcome(
            source=report.source or "", revision=report.revision, errors=tuple(report.errors[:_STORED_ERRORS])
        )
        if outcome != self._inventory.outcome or self._has_written():
            self._inventory = replace(
                self._inventory, changed_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            )
        await self._save(outcome)

    async def _save_intent(self) -> None:
        stored = set(self._stored.entries) if self._stored else set()
        if any(not entry.uid and entry not in stored for entry in self._ledger.entries.values()):
            await self._save(outcome=None)

    async def _save(self, outcome: Outcome | None) -> None:
        inventory = replace(self._inventory, entries=tuple(self._ledger.entries.values()), outcome=outcome)
        if inventory != self._stored and not self._settings.dry_run:
            with doing("writing the inventory"):
                await self._store.save(inventory)
            self._stored = inventory
