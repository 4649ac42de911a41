"""One pass of a sync, from a render to a Report."""

from contextlib import AsyncExitStack
from datetime import UTC, datetime

from msgspec.structs import replace

from keyhaul.activity import doing
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.kube.client import Client, connect
from keyhaul.kube.config import ClusterConfig
from keyhaul.kube.discovery import Discovery, discover
from keyhaul.render.tree import Rendered
from keyhaul.sync.apply import Applier
from keyhaul.sync.claim import claim_namespace, claim_source
from keyhaul.sync.health import wait_until_ready
from keyhaul.sync.inventory import Inventory, Outcome
from keyhaul.sync.lease import sole_writer
from keyhaul.sync.ledger import Ledger
from keyhaul.sync.live import read_live, unserved_but_stored
from keyhaul.sync.plan import Plan, make_plan
from keyhaul.sync.prune import prune
from keyhaul.sync.report import Action, DecryptedFile, KeyResult, Problem, Report, SkippedFile, storable
from keyhaul.sync.settings import SyncSettings
from keyhaul.sync.store import Store
from keyhaul.sync.targets import make_targets

_STORED_ERRORS = 100
_WRITES = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.PRUNED)


async def sync(rendered: Rendered, config: ClusterConfig, settings: SyncSettings) -> Report:
    """Failures go into the report. If no unit rendered, the cluster is not even contacted."""
    report = _start_report(rendered, settings)
    if not all(unit.errors for unit in rendered.units):
        try:
            async with connect(config, rendered.redactor) as client:
                await _Pass(client, rendered, settings, report).run()
        except KeyhaulError as error:
            report.errors.append(Problem.of(error))
    report.objects.sort(key=lambda each: (each.namespace or "", each.kind, each.name))
    report.ok = not report.errors
    return report


def _start_report(rendered: Rendered, settings: SyncSettings) -> Report:
    return Report(
        name=settings.name.name,
        source=storable(rendered.origin.location),
        revision=rendered.origin.revision,
        dry_run=settings.dry_run,
        decrypted=[
            DecryptedFile(
                storable(file.path),
                decryption.scheme,
                tuple(
                    KeyResult(key.provider, storable(key.key), storable(key.credential))
                    for key in decryption.keys
                ),
            )
            for file in rendered.decrypted
            for decryption in file.decryptions
        ],
        skipped=[SkippedFile(storable(each.file), storable(each.reason)) for each in rendered.skipped],
        warnings=[Problem.of(warning) for warning in rendered.warnings],
        errors=[Problem.of(error) for error in rendered.errors],
    )


class _Pass:
    def __init__(self, client: Client, rendered: Rendered, settings: SyncSettings, report: Report) -> None:
        self._client = client
        self._rendered = rendered
        self._settings = settings
        self._report = report
        self._store = Store(client, settings.name)
        self._stored: Inventory | None = None

    async def run(self) -> None:
        with doing(f"connecting to {self._client.transport.config.server}"):
            await self._client.transport.request("GET", "/api")
        async with AsyncExitStack() as stack:
            if not self._settings.dry_run:
                await stack.enter_async_context(
                    sole_writer(self._client, self._settings.name, self._settings.timeout)
                )
            await self._converge()

    async def _converge(self) -> None:
        client, settings = self._client, self._settings
        with doing("reading the inventory"):
            self._stored = await self._store.load()
            discovery = await discover(client)
        inventory, plan = await self._plan(discovery)
        if self._stored is None and not plan.changes:
            # A mistyped path should not take the name.
            self._report.warnings.append(
                Problem(code=InputError.code, message="the source declares no object")
            )
            return
        if any(not entry.uid for entry in plan.intent.values()):
            await self._save(replace(inventory, entries=tuple(plan.intent.values()), outcome=None))
        ledger = Ledger(self._report, plan.intent)
        applier = Applier(client, discovery, ledger, settings)
        await applier.apply(plan.changes)
        if settings.wait and not settings.dry_run:
            if self._has_written():
                await self._save(replace(inventory, entries=tuple(ledger.entries.values()), outcome=None))
            for error in await wait_until_ready(client, applier.discovery, ledger.applied, settings.timeout):
                ledger.error(error)
        await prune(client, discovery, plan.removals, ledger, settings)
        self._report.warnings += [
            Problem(code="server-warning", message=text) for text in client.transport.warnings
        ]
        await self._save(self._concluded(replace(inventory, entries=tuple(ledger.entries.values()))))

    async def _plan(self, discovery: Discovery) -> tuple[Inventory, Plan]:
        client, settings, units = self._client, self._settings, self._rendered.units
        inventory = claim_source(self._stored, self._rendered, settings)
        namespace = settings.namespace or client.transport.config.namespace
        targets = make_targets(units, discovery, namespace, settings.name, inventory.digest_key)
        self._report.errors[:] = map(Problem.of, self._rendered.errors)
        self._report.warnings += [Problem.of(warning) for target in targets for warning in target.warnings()]
        inventory = claim_namespace(inventory, targets, settings)
        wanted, recorded = {target.id for target in targets}, {entry.id for entry in inventory.entries}
        live = await read_live(client, discovery, wanted | recorded, metadata_only=True)
        live |= await unserved_but_stored(client, discovery, recorded - wanted)
        return inventory, make_plan(units, targets, inventory.entries, live, settings)

    def _has_written(self) -> bool:
        return any(each.action in _WRITES for each in self._report.objects)

    def _concluded(self, inventory: Inventory) -> Inventory:
        report = self._report
        report.errors.sort(key=lambda error: (error.code == "prune-held", error.file or "", error.line or 0))
        outcome = Outcome(
            source=report.source or "", revision=report.revision, errors=tuple(report.errors[:_STORED_ERRORS])
        )
        if outcome == inventory.outcome and not self._has_written():
            return inventory
        return replace(
            inventory, outcome=outcome, changed_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        )

    async def _save(self, inventory: Inventory) -> None:
        if inventory != self._stored and not self._settings.dry_run:
            with doing("writing the inventory"):
                await self._store.save(inventory)
            self._stored = inventory
