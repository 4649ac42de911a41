"""Rolls back or uninstalls a release whose revision has failed."""

from collections.abc import Awaitable, Callable

from keyhaul.apply.ownership import release_of
from keyhaul.dialects.helm.program import Helm, HelmError, operation_flags
from keyhaul.dialects.helm.release import Operation, Release
from keyhaul.errors import InterruptedWaitError, KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.model import ObjectId
from keyhaul.prune.rules import is_expendable
from keyhaul.releases.history import History, Revision, judged_by_tests, last_good, rewrite_record
from keyhaul.releases.holdings import Holdings, holdings
from keyhaul.releases.planner import Planner
from keyhaul.releases.uninstall import to_delete, uninstall
from keyhaul.yamlio.objects import dump_yaml

Reviser = Callable[[Operation, History, Callable[[Helm], object], Holdings], Awaitable[set[ObjectId]]]
"""Has helm make one revision, and gives what that deleted."""


class Remediation:
    def __init__(
        self, client: Client, planner: Planner, release: Release, revise: Reviser, *, server_side: bool
    ) -> None:
        self._client, self._planner, self._release = client, planner, release
        self._settings, self._view = planner.settings, planner.view
        self._revise, self._server_side = revise, server_side

    async def run(
        self, failure: HelmError, history: History, operation: Operation, *, is_by_test: bool
    ) -> None:
        """Spares what the failed attempts did not make, and all that pruning would not delete unasked."""
        was_deployed = last_good(history[:-1]) or (is_by_test and operation is self._release.upgrade)
        if self._release.tests and operation.remediates_tests:
            history = judged_by_tests(history)
        good = last_good(history)
        if was_deployed and not good and self._release.remediation == "rollback":
            failure.message += "; there is no revision that passed its tests to roll back to"
            raise failure
        try:
            await self._view.rediscover(always=True)  # the chart may have brought new kinds
            if good and self._release.remediation == "rollback":
                spared = await self._roll_back(good, history)
                failure.message += f"; rolled back to revision {good.number}"
            else:
                spared = await self._uninstall(history)
                failure.message += "; uninstalled"
        except InterruptedWaitError:
            raise
        except KeyhaulError as error:
            failure.details += (f"then {error.message}:", *error.details)
            raise failure from None
        if spared:
            failure.details += (f"left in the cluster: {', '.join(map(str, sorted(spared)))}",)

    async def _uninstall(self, history: History) -> set[ObjectId]:
        client, discovery, claims = self._client, self._view.discovery, self._planner.claims
        held = await holdings(client, discovery, history)
        # Only what has been taken for sure: this release still declares the rest.
        declared = {*claims.targets, *claims.planned_by_others(self._release, held.own)}
        doomed = {each for each in to_delete(held, declared) if is_expendable(each, held.live[each])}
        how, settings = self._release.uninstall, self._settings
        await uninstall(
            client, discovery, history[-1], held, doomed, declared, how, settings, settings.interruption
        )
        return (held.recorded.keys() & held.live.keys()) - doomed

    async def _roll_back(self, good: Revision, history: History) -> set[ObjectId]:
        client, release = self._client, self._release
        held = await holdings(client, self._view.discovery, history)
        undeleted = (held.settled.keys() - held.recorded.keys()) & held.live.keys()
        # The rollback must not take back what has been handed over. Helm 3 fails on what it took to be gone.
        if handed_over := {each for each in undeleted if release_of(held.live[each]) != held.marks}:
            rest = [body for each, body in held.settled.items() if each not in handed_over]
            await rewrite_record(client, good, manifest=dump_yaml(rest))
        if kept := [held.settled[each] for each in undeleted - handed_over]:
            await rewrite_record(client, history[-1], manifest=dump_yaml([*held.recorded.values(), *kept]))

        def call(helm: Helm) -> None:
            flags = operation_flags(release.rollback, server_side=self._server_side)
            arguments = ["rollback", release.name, str(good.number), f"--history-max={release.max_history}"]
            helm.call([*arguments, *flags], release.rollback.seconds)

        deleted = await self._revise(release.rollback, history, call, held)
        return ((held.recorded.keys() - held.settled.keys()) & held.live.keys()) - deleted
