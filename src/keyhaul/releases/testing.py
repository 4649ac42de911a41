"""Runs a revision's test hooks, and keeps the verdict in Helm's record, where any later sync finds it."""

from typing import Literal

from keyhaul.apply.writer import await_deletion
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.release import Operation, Release, Tests
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.gateway import SUCCESS, GatewayAnswer, Relayed
from keyhaul.model import Object, dig
from keyhaul.releases.history import Revision, decode_record, objects_by_id, rewrite_record
from keyhaul.releases.holdings import Holdings, read_metadata
from keyhaul.releases.hooks import hooks_of, left_over
from keyhaul.releases.plan import Proposal, ReleasePlan, plan_release
from keyhaul.releases.planner import Planner
from keyhaul.releases.progress import Progress
from keyhaul.releases.session import is_about_history, named_by

Outcome = Literal["passed", "failed", "untested"]


class FailedTestError(HelmError):
    is_verdict = True
    """If not, helm did not get as far as a test, so the next sync runs them again."""


def selected_tests(record: Object, tests: Tests) -> list[Object]:
    hooks = record.get("hooks") or ()
    return [each for each in hooks if "test" in (each.get("events") or ()) and tests.selects(each["name"])]


def outcome_of(revision: Revision, record: Object, tests: Tests) -> Outcome:
    """Only a failure that keyhaul saw itself counts, but a `helm test` by hand can lift it."""
    phases = {dig(each, "last_run", "phase") for each in selected_tests(record, tests)}
    if phases <= {"Succeeded"}:
        return "passed"
    return "failed" if "Failed" in phases and revision.failed_test else "untested"


def made_by(release: Release, record: Object) -> Operation:
    is_install = str(dig(record, "info", "description")).startswith("Install")
    return release.install if is_install else release.upgrade


def earlier_failure(revision: Revision, record: Object, tests: Tests) -> FailedTestError:
    failed = [each for each in selected_tests(record, tests) if dig(each, "last_run", "phase") == "Failed"]
    return FailedTestError(
        f"the test {', '.join(each['name'] for each in failed)} failed on revision {revision.number}",
        hint="change the HelmRelease, its chart or its values, or run `helm test` until it passes",
    )


class Tester:
    """For one run of one revision's tests."""

    def __init__(
        self, client: Client, planner: Planner, release: Release, inputs: Inputs, tests: Tests
    ) -> None:
        self._client, self._planner, self._view = client, planner, planner.view
        self._release, self._inputs, self._tests = release, inputs, tests
        self._results: dict[tuple[str, str], Object] = {}
        self._earlier: dict[tuple[str, str], Object] = {}

    async def run(self, revision: Revision, record: Object, spec_digest: str) -> None:
        """Raises FailedTestError."""
        release, tests, selected = self._release, self._tests, selected_tests(record, self._tests)
        self._earlier = {(each["kind"], each["name"]): each.get("last_run") or {} for each in selected}
        self._plan = plan = await self._make_plan(record, selected)
        await self._clear_the_way(plan)
        interruption = self._planner.settings.interruption
        progress = Progress(
            self._client, lambda: self._view.discovery, release.stored_id, self._guard, interruption
        )
        progress.expect(f"test revision {revision.number}", (), plan.hooks, are_tests=True)
        arguments = ["test", release.name, f"--timeout={tests.seconds:g}s"]
        arguments += [f"--filter=name={each['name']}" for each in selected if tests.only or tests.excluded]
        failure = None
        try:
            await progress.run(
                release.target_namespace, lambda helm: helm.call(arguments, tests.seconds * len(selected))
            )
        except HelmError as error:
            await self._planner.mask_failure(self._client, self._inputs, record, error, plan)
            failure = FailedTestError(error.message, details=error.details)
        for each in selected:
            each["last_run"] = self._results.get((each["kind"], each["name"]), {"phase": ""})
        has_failed = any(dig(each, "last_run", "phase") == "Failed" for each in selected)
        if not failure or has_failed:
            failed_test = spec_digest if failure else ""
            await rewrite_record(
                self._client, revision, marks={"failed-test": failed_test}, hooks=record["hooks"]
            )
        if failure:
            failure.is_verdict = has_failed
            raise failure

    async def _make_plan(self, record: Object, selected: list[Object]) -> ReleasePlan:
        """Raises if a test would displace what is not its own last run."""
        release, claims = self._release, self._planner.claims
        await self._view.rediscover(always=True)  # the chart may have brought new kinds
        discovery = self._view.discovery
        objects, hooks = (
            objects_by_id(record, discovery),
            hooks_of(record | {"hooks": selected}, discovery, tests=True),
        )
        live = await read_metadata(self._client, discovery, hooks)
        neighbours = await claims.neighbours(release, {*objects, *hooks}, live, set())
        held = Holdings(release.marks, objects, [], {}, set())
        try:
            return plan_release(
                release,
                Proposal(objects, {}, hooks, hooks, ()),
                held,
                live,
                neighbours,
                self._planner.settings,
            )
        except KeyhaulError as error:
            error.message = f"not tested, because of {error.message}"
            error.hint = error.hint and error.hint.replace("set disableHooks", "exclude it in test.filters")
            raise

    async def _clear_the_way(self, plan: ReleasePlan) -> None:
        for each in sorted(left_over(plan.hooks, plan.live)):
            resource, live = self._view.discovery.versions(*each.type)[0], plan.live[each]
            await self._client.delete(resource, each.namespace, each.name, live["metadata"]["uid"])
            await await_deletion(self._client, resource, each, live, self._tests.seconds)

    async def _guard(self, request: Relayed) -> GatewayAnswer | None:
        if request.method == "GET":
            return None
        if is_about_history(request, self._release.name):
            return await self._note_results(request)
        if request.method != "DELETE" or not (named := named_by(request, self._view.discovery)):
            return None
        # A later commit may have declared it while a test ran.
        is_declared = self._planner.claims.is_declared(named[1], self._release)
        return SUCCESS if is_declared or named[1] not in self._plan.hooks else None

    async def _note_results(self, request: Relayed) -> GatewayAnswer:
        """Stores nothing: while it tests, helm leaves every hook that a filter skips out of its record."""
        secret = await self._client.transport.request(
            request.method,
            request.path,
            query={"dryRun": "All"},
            body=request.body,
            content_type=request.content_type,
        )
        for each in selected_tests(decode_record(secret), self._tests):
            if (result := each.get("last_run") or {}) != self._earlier.get(
                key := (each["kind"], each["name"])
            ):
                self._results[key] = result
        return GatewayAnswer(200, secret)
