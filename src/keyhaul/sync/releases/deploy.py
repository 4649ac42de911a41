"""Makes a new revision of one release, and cleans up after a failed one."""

import json
from collections.abc import Iterator
from functools import partial

from keyhaul.errors import ImmutableError, KeyhaulError, located
from keyhaul.helm.inputs import Inputs
from keyhaul.helm.program import Helm, HelmError, operation_flags
from keyhaul.helm.release import Operation, Release
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import discover
from keyhaul.model import Manifest, Object
from keyhaul.programs.threads import in_thread
from keyhaul.render.ciphertext import may_stay_encrypted, refuse_ciphertext
from keyhaul.sync.preview import ReleasePreview
from keyhaul.sync.releases.crds import apply_crds, crds_of
from keyhaul.sync.releases.history import (
    History,
    Revision,
    labels_option,
    last_good,
    mark_failed,
    next_number,
    objects_of,
    read_history,
    read_record,
    rewrite_record,
)
from keyhaul.sync.releases.uninstall import holdings, uninstall
from keyhaul.sync.settings import SyncSettings
from keyhaul.yamlio.objects import dump_yaml, leaves


class Deployment:
    def __init__(
        self,
        client: Client,
        helm: Helm,
        release: Release,
        inputs: Inputs,
        digest: str,
        uid: str,
        settings: SyncSettings,
    ) -> None:
        self._client, self._helm = client, helm
        self._release, self._inputs, self._digest, self._uid = release, inputs, digest, uid
        self._settings = settings
        self._server_side = True

    async def deploy(self, history: History) -> tuple[int, Object | None]:
        """The new revision's number, and for a dry run the record that it would have."""
        if preview := self._settings.preview:
            preview.admit(self._release, self._inputs)
        history, record = await self._recovered(history), None
        good = last_good(history)
        operation = self._release.upgrade if good else self._release.install
        if history and history[-1].status != "uninstalled":
            record = await read_record(self._client, good or history[-1])
            self._check_namespace(record)
            self._server_side = record.get("apply_method") == "ssa"
            self._client.transport.redactor.learn(partial(_replaced_values, record, self._inputs))
        crds = [] if operation.crds == "Skip" else await in_thread(lambda: crds_of(self._inputs))
        await apply_crds(self._client, crds, operation.crds, dry_run=self._settings.dry_run)
        if self._inputs.holds_ciphertext() and not may_stay_encrypted(self._release.manifest.body):
            await self._refuse_ciphertext(operation, history)
        if preview:
            stored, replaces_crds = record if good else None, operation.crds == "CreateReplace"
            preview.releases[self._release.id] = ReleasePreview(self._inputs, stored, crds, replaces_crds)
        if self._settings.dry_run:
            planned = await self._planned(operation, history)
            if preview:
                preview.releases[self._release.id].planned = planned
            return next_number(history), planned
        # Inputs that have used up their retries get one attempt in each later sync.
        has_failed = any(each.status == "failed" and each.was_made_from(self._digest) for each in history)
        retries = 0 if has_failed else operation.retries
        while True:
            number = next_number(history)
            try:
                await self._attempt(operation, history)
                return number, None
            except HelmError as error:
                history = await read_history(self._client, self._release.stored_id)
                # A chart that does not render makes no revision: nothing to undo, and no use in retrying.
                if next_number(history) <= number or not (retries or operation.remediate_last_failure):
                    raise
                await self._remediate(error, history)
                if not retries:
                    raise
            retries -= 1
            history = await read_history(self._client, self._release.stored_id)

    def _check_namespace(self, record: Object) -> None:
        if (installed := record.get("namespace")) != self._release.target_namespace:
            raise ImmutableError(
                f"the release {self._release.name} is installed in {installed}, and Helm cannot move it",
                hint="give it a new releaseName along with the new targetNamespace",
            )

    async def _planned(self, operation: Operation, history: History) -> Object:
        return dict(json.loads(await self._attempt(operation, history, "--dry-run=server", "--output=json")))

    async def _refuse_ciphertext(self, operation: Operation, history: History) -> None:
        """Only helm knows whether a template uses what stayed encrypted."""
        record = await self._planned(operation, history)
        for part in (record, *(record.get("hooks") or ())):
            for body in objects_of(part):
                manifest = Manifest(body, "", None, lambda *_: False)
                with located(self._release.manifest.file, subject=f"{manifest.id} of {self._release.id}"):
                    refuse_ciphertext(manifest)

    async def _recovered(self, history: History) -> History:
        """We hold the Lease, so whatever is pending was abandoned."""
        if not history or self._settings.dry_run:
            return history
        if history[-1].status.startswith("pending"):
            await mark_failed(self._client, history[-1])
        elif history[-1].status == "uninstalling":
            await in_thread(lambda: self._helm.uninstall(self._release.name, self._release.uninstall))
        else:
            return history
        return await read_history(self._client, self._release.stored_id)

    async def _attempt(self, operation: Operation, history: History, *options: str) -> bytes:
        release = self._release

        def call() -> bytes:
            flags = [
                *operation_flags(operation, server_side=self._server_side),
                "--skip-crds",
                f"--history-max={release.max_history}",
            ]
            flags += [labels_option(self._settings.name, self._uid, self._digest, history)]
            # Given no values at all, helm would otherwise keep those of the last revision.
            flags += ["--reset-values"] * ("--reuse-values" not in flags)
            flags += options
            return self._helm.with_chart(
                ["upgrade", "--install"], release.name, self._inputs, flags, operation.seconds
            )

        return await in_thread(call)

    async def _remediate(self, failure: HelmError, history: History) -> None:
        """Spares what the failed attempts did not make, and all that pruning would not delete unasked."""
        client, release, good = self._client, self._release, last_good(history)
        try:
            # The chart may have brought new kinds.
            held = (await holdings(client, await discover(client), history, ())).only_expendable()
            if good and release.remediation == "rollback":
                if spared := held.spared - held.settled:
                    rest = [body for each, body in held.recorded.items() if each not in spared]
                    await rewrite_record(client, held.revision, manifest=dump_yaml(rest))
                await in_thread(lambda: self._roll_back(good))
                failure.message += f"; rolled back to revision {good.number}"
            else:
                spared = held.spared
                await uninstall(client, self._helm, held, release.uninstall)
                failure.message += "; uninstalled"
        except KeyhaulError as error:
            failure.details += (f"then {error.message}:", *error.details)
            raise failure from None
        if spared:
            failure.details += (f"left in the cluster: {', '.join(map(str, sorted(spared)))}",)

    def _roll_back(self, good: Revision) -> None:
        release = self._release
        flags = operation_flags(release.rollback, server_side=self._server_side)
        arguments = ["rollback", release.name, str(good.number), f"--history-max={release.max_history}"]
        self._helm.call([*arguments, *flags], release.rollback.seconds)


def _replaced_values(record: Object, inputs: Inputs) -> Iterator[str]:
    """An error may quote the previous revision, whose secrets the repository no longer has."""
    current = dict(leaves(inputs.values))
    for path, value in leaves(record.get("config")):
        if isinstance(value, str) and (path not in current or inputs.trace.is_secret(path, current[path])):
            yield value
