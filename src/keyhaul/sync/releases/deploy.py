"""Makes a new revision of one release, and cleans up after a failed one."""

from collections.abc import Iterator
from functools import partial

from keyhaul.errors import KeyhaulError
from keyhaul.helm.inputs import Inputs
from keyhaul.helm.program import Helm, HelmError, operation_flags
from keyhaul.helm.release import Operation, Release
from keyhaul.model import Object
from keyhaul.redact import Redactor
from keyhaul.sync.releases.crds import apply_crds, crds_of
from keyhaul.sync.releases.history import (
    History,
    Revision,
    labels_option,
    mark_failed,
    read_history,
    read_record,
)
from keyhaul.sync.releases.session import Session, in_thread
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
        history = await self._recovered(history)
        good = last_good(history)
        operation = self._release.upgrade if good else self._release.install
        if good:
            record = await read_record(self._client, good)
            self._server_side = record.get("apply_method") == "ssa"
            redactor.learn(partial(_replaced_values, record, self._inputs))
        crds = await in_thread(lambda: crds_of(self._inputs))
        await apply_crds(self._client, crds, operation.crds, dry_run=self._settings.dry_run)
        retries = operation.retries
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

    async def _attempt(self, operation: Operation, number: int) -> None:
        release = self._release

        def call() -> None:
            flags = [
                *operation_flags(operation, server_side=self._server_side),
                "--skip-crds",
                f"--history-max={release.max_history}",
            ]
            flags += [labels_option(self._settings.name, self._uid, self._digest, number)]
            # Given no values at all, helm would otherwise keep those of the last revision.
            flags += ["--reset-values"] * ("--reuse-values" not in flags)
            flags += ["--dry-run=server"] * self._settings.dry_run
            self._helm.with_chart(
                ["upgrade", "--install"], release.name, self._inputs, flags, operation.seconds
            )

        await in_thread(call)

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


async def uninstall(helm: Helm, name: str, operation: Operation) -> None:
    await in_thread(lambda: helm.call(["uninstall", name, *operation_flags(operation)], operation.seconds))


def _replaced_values(record: Object, inputs: Inputs) -> Iterator[str]:
    """An error may quote the previous revision, whose secrets the repository no longer has."""
    current = dict(leaves(inputs.values))
    for path, value in leaves(record.get("config")):
        if isinstance(value, str) and (path not in current or inputs.trace.is_secret(path, current[path])):
            yield value
