"""Makes a new revision of one release, and cleans up after a failed one."""

import json
from collections.abc import Iterator
from functools import partial

from keyhaul.errors import ImmutableError, KeyhaulError, located
from keyhaul.helm.inputs import Inputs
from keyhaul.helm.program import HelmError, operation_flags
from keyhaul.helm.release import Operation, Release
from keyhaul.model import Manifest, Object
from keyhaul.programs.threads import in_thread
from keyhaul.redact import Redactor
from keyhaul.render.ciphertext import may_stay_encrypted, refuse_ciphertext
from keyhaul.sync.preview import ReleasePreview
from keyhaul.sync.releases.crds import apply_crds, crds_of
from keyhaul.sync.releases.history import (
    History,
    Revision,
    labels_option,
    mark_failed,
    objects_of,
    read_history,
    read_record,
)
from keyhaul.sync.releases.session import Session
from keyhaul.sync.releases.uninstall import uninstall
from keyhaul.sync.settings import SyncSettings
from keyhaul.yamlio.objects import leaves


def last_good(history: History) -> Revision | None:
    for revision in reversed(history):
        if revision.status == "uninstalled":
            break
        if revision.status in ("deployed", "superseded"):
            return revision
    return None


class Deployment:
    def __init__(
        self,
        session: Session,
        release: Release,
        inputs: Inputs,
        digest: str,
        uid: str,
        settings: SyncSettings,
    ) -> None:
        self._client, self._helm = session.client, session.helm
        self._release, self._inputs, self._digest, self._uid = release, inputs, digest, uid
        self._settings = settings
        self._server_side = True

    async def deploy(self, history: History, redactor: Redactor) -> int:
        """Returns the new revision's number."""
        if preview := self._settings.preview:
            preview.admit(self._release, self._inputs)
        history, record = await self._recovered(history), None
        good = last_good(history)
        operation = self._release.upgrade if good else self._release.install
        if history and history[-1].status != "uninstalled":
            record = await read_record(self._client, good or history[-1])
            self._check_namespace(record)
            self._server_side = record.get("apply_method") == "ssa"
            redactor.learn(partial(_replaced_values, record, self._inputs))
        crds = [] if operation.crds == "Skip" else await in_thread(lambda: crds_of(self._inputs))
        await apply_crds(self._client, crds, operation.crds, dry_run=self._settings.dry_run)
        if self._inputs.holds_ciphertext() and not may_stay_encrypted(self._release.manifest.body):
            await self._refuse_ciphertext(operation)
        if preview:
            seen = ReleasePreview(
                self._inputs, record if good else None, crds, operation.crds == "CreateReplace"
            )
            preview.releases[self._release.id] = seen
            seen.planned = await self._planned(operation)
            return history[-1].number + 1 if history else 1
        # Inputs that have used up their retries get one attempt in each later sync.
        has_failed = any(each.status == "failed" and each.was_made_from(self._digest) for each in history)
        retries = 0 if has_failed else operation.retries
        while True:
            number = history[-1].number + 1 if history else 1
            try:
                await self._attempt(operation, number)
                return number
            except HelmError as error:
                history = await read_history(self._client, self._release.stored_id)
                # A chart that does not render makes no revision: nothing to undo, and no use in retrying.
                if (
                    not history
                    or history[-1].number < number
                    or not (retries or operation.remediate_last_failure)
                ):
                    raise
                await self._remediate(error, good)
                if not retries:
                    raise
            retries -= 1
            history = await read_history(self._client, self._release.stored_id)
            good = last_good(history)

    def _check_namespace(self, record: Object) -> None:
        if (installed := record.get("namespace")) != self._release.target_namespace:
            raise ImmutableError(
                f"the release {self._release.name} is installed in {installed}, and Helm cannot move it",
                hint="give it a new releaseName along with the new targetNamespace",
            )

    async def _planned(self, operation: Operation) -> Object:
        return dict(json.loads(await self._attempt(operation, 0, "--dry-run=server", "--output=json")))

    async def _refuse_ciphertext(self, operation: Operation) -> None:
        """Only helm knows whether a template uses what stayed encrypted."""
        record = await self._planned(operation)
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
            await uninstall(self._helm, self._release.name, self._release.uninstall)
        else:
            return history
        return await read_history(self._client, self._release.stored_id)

    async def _attempt(self, operation: Operation, number: int, *options: str) -> bytes:
        release = self._release

        def call() -> bytes:
            flags = [
                *operation_flags(operation, server_side=self._server_side),
                "--skip-crds",
                f"--history-max={release.max_history}",
            ]
            flags += [labels_option(self._settings.name, self._uid, self._digest, number)]
            # Given no values at all, helm would otherwise keep those of the last revision.
            flags += ["--reset-values"] * ("--reuse-values" not in flags)
            flags += options or ["--dry-run=server"] * self._settings.dry_run
            return self._helm.with_chart(
                ["upgrade", "--install"], release.name, self._inputs, flags, operation.seconds
            )

        return await in_thread(call)

    async def _remediate(self, failure: HelmError, good: Revision | None) -> None:
        release, rollback = self._release, self._release.rollback
        try:
            if good and release.remediation == "rollback":
                flags = [
                    *operation_flags(rollback, server_side=self._server_side),
                    f"--history-max={release.max_history}",
                ]
                await in_thread(
                    lambda: self._helm.call(
                        ["rollback", release.name, str(good.number), *flags], rollback.seconds
                    )
                )
                failure.message += f"; rolled back to revision {good.number}"
            else:
                await uninstall(self._helm, release.name, release.uninstall)
                failure.message += "; uninstalled"
        except KeyhaulError as error:
            failure.details += (f"then {error.message}:", *error.details)
            raise failure from None


def _replaced_values(record: Object, inputs: Inputs) -> Iterator[str]:
    """An error may quote the previous revision, whose secrets the repository no longer has."""
    current = dict(leaves(inputs.values))
    for path, value in leaves(record.get("config")):
        if isinstance(value, str) and (path not in current or inputs.trace.is_secret(path, current[path])):
            yield value
