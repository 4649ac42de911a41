"""Image automation in the leader: scans, and pushes what is new. No sync waits for it, or fails by it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from keyhaul.agent import log
from keyhaul.agent.alerts.news import Event
from keyhaul.agent.settings import AgentSettings
from keyhaul.agent.sinks import Sinks
from keyhaul.build.rendered import Rendered
from keyhaul.engine.session import Session
from keyhaul.errors import KeyhaulError, SetupError, UnavailableError, as_reportable
from keyhaul.images.automation import Automation, Scene
from keyhaul.images.dialects import FLUX_GROUP, automations_of
from keyhaul.images.model import Change, Choice, Policy
from keyhaul.images.pushing import Draft, Pushed, is_synced_branch, push
from keyhaul.images.scanning import Scanner
from keyhaul.images.settings import ImageSettings
from keyhaul.images.updating import Move, move_of, repositories_of, shown, update
from keyhaul.kube.client import Client
from keyhaul.problems import Problem
from keyhaul.programs.threads import in_thread
from keyhaul.source.snapshot import Snapshot
from keyhaul.tree.tree import Tree
from keyhaul.waiting import is_set_within

_SHORTEST_PAUSE = 0.2
_RETRY_SECONDS = 10.0
_PATIENCE_SECONDS = 3.0
"""For one registry, before the images of the others go ahead."""


class _OutdatedError(Exception):
    """The branch has moved since the render. The new commit may have changed what is automated."""


@dataclass(repr=False)
class _Memory:
    """Of one automation."""

    seen: object = None
    """The synced revision and the choices that it last ran with."""
    settled: object = None
    """Those, and the revision of its own branch, when that needed no change."""
    due: float = 0
    problems: list[KeyhaulError] = field(default_factory=list)
    """Of its files."""
    failure: KeyhaulError | None = None
    moves: dict[Policy, set[Move]] = field(default_factory=dict)
    """What it last pushed for each policy."""


class _Gate:
    """For the thread that pushes."""

    def __init__(self, client: Client, admit: Callable[[Snapshot], Awaitable[None]]) -> None:
        self._cluster, self._admit, self._loop = client.cluster, admit, asyncio.get_running_loop()

    def admit(self, snapshot: Snapshot) -> None:
        async def ask() -> None:
            await self._admit(snapshot)

        asyncio.run_coroutine_threadsafe(ask(), self._loop).result()

    def confirm(self) -> None:
        if self._loop.time() >= self._cluster.writable_until:
            raise UnavailableError("this replica no longer leads, and pushes nothing")


class _Attempt:
    """To bring one automation's branch up to date. It blocks."""

    def __init__(
        self,
        rendered: Rendered,
        automation: Automation,
        scanner: Scanner,
        memory: _Memory,
        settings: ImageSettings,
        theirs: dict[Move, str],
    ) -> None:
        self._files, self._automation, self._scanner = rendered.context.synced, automation, scanner
        self._memory, self._settings, self._is_synced = memory, settings, False
        self._theirs = theirs
        self.changes: list[Change] = []

    def run(self, gate: _Gate) -> Pushed | None:
        synced, target, settings = self._files.snapshot, self._automation.target, self._settings
        self._is_synced = is_synced_branch(target, synced, settings.git_seconds)
        with self._files.opener.keyring.in_use():
            # No server is asked about what the synced revision does not need.
            if self._is_synced and not self._make(synced):
                return None
            pushed = push(target, synced, settings, self._make, gate)
        if settings.is_readonly and self.changes:
            raise SetupError(
                f"{len(self.changes)} of its images could be updated, but --git-readonly forbids a push",
                hint="`keyhaul images --write` edits a work tree",
            )
        return pushed

    def _make(self, snapshot: Snapshot) -> Draft | None:
        automation, memory, revision = self._automation, self._memory, snapshot.origin.revision
        self.changes = []
        if self._is_synced and revision != self._files.snapshot.origin.revision:
            raise _OutdatedError
        if memory.settled == (memory.seen, revision):
            return None
        workspace = automation.open(snapshot)
        result = update(automation, workspace, self._scanner, self._theirs)
        self.changes, memory.problems = result.changes, result.problems
        if not self.changes:
            is_final = not (result.is_partial or any(each.temporary for each in result.problems))
            memory.settled = (memory.seen, revision) if is_final else None
            memory.seen = None if result.is_partial else memory.seen
            return None
        return Draft(
            workspace.changed(), automation.message(self.changes), automation.push_branch(self.changes)
        )


class Images:
    def __init__(
        self,
        settings: AgentSettings,
        client: Client,
        session: Session,
        sinks: Sinks,
        admit: Callable[[Snapshot], Awaitable[None]],
        fetch_now: Callable[[], None],
    ) -> None:
        self._settings, self._session, self._sinks, self._fetch_now = settings, session, sinks, fetch_now
        self._gate, self._scanner = (
            _Gate(client, admit),
            Scanner(settings.render.fetch_seconds, _PATIENCE_SECONDS),
        )
        self._newest: tuple[Tree, list[str]] | None = None
        self._tree: Tree | None = None
        self._automations: list[Automation] = []
        self._refusals: list[KeyhaulError] = []
        self._memories: dict[str, _Memory] = defaultdict(_Memory)
        self._wanted: set[str] = set()
        self._told: set[Problem] = set()
        self._wake = asyncio.Event()

    def hear(self, tree: Tree, dialects: list[str]) -> None:
        self._newest = tree, dialects
        self._wake.set()

    def scan_now(self, subjects: Collection[str] | None) -> None:
        """With None, every image."""
        if subjects is None:
            subjects = [each.subject for each in self._automations]
        for each in self._automations:
            for policy in each.policies:
                if not {each.subject, policy.subject, policy.repository.subject}.isdisjoint(subjects):
                    self._wanted.add(policy.repository.subject)
            if each.subject in subjects:
                self._memories[each.subject].due = 0
        self._wanted.update(subjects)  # a render may be about to bring them
        self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                pause = _RETRY_SECONDS
                with log.if_it_fails("image automation"):
                    await self._look()
                    due = (self._memories[each.subject].due for each in self._automations if not each.paused)
                    pause = min(self._scanner.seconds_until_due(), min(due, default=1e9) - time.monotonic())
                await asyncio.sleep(_SHORTEST_PAUSE)
                await is_set_within(self._wake, min(max(pause, 0), self._settings.interval_seconds))
        finally:
            self._sinks.images_failed([])

    async def _look(self) -> None:
        assert self._newest
        tree, dialects = self._newest
        if tree is not self._tree:
            scene = Scene(tree.rendered, self._settings.images, tree.namespace, self._session.reader)
            self._automations, self._refusals = await in_thread(lambda: automations_of(scene, dialects))
            self._tree = tree
            self._session.follow_inputs()
            for gone in self._memories.keys() - {each.subject for each in self._automations}:
                del self._memories[gone]
        active = [each for each in self._automations if not each.paused]
        wanted, self._wanted = self._wanted, set()
        await in_thread(lambda: self._scanner.scan(repositories_of(active), now=wanted))
        by_repository = defaultdict(list)
        for each in active:
            by_repository[each.target.url].append(each)
        failures = await asyncio.gather(*(self._serve(tree, each) for each in by_repository.values()))
        self._tell([*self._refusals, *(each for group in failures for each in group)])

    async def _serve(self, tree: Tree, automations: list[Automation]) -> list[KeyhaulError]:
        """One after another, since they would only race each other."""
        failures = []
        for each in automations:
            memory = self._memories[each.subject]
            choices = await in_thread(partial(self._choices, each))
            seen = tree.rendered.origin.revision, each.target, each.policies, [one.image for one in choices]
            if (
                (seen != memory.seen or memory.due <= time.monotonic())
                and self._newest
                and self._newest[0] is tree
            ):
                await self._update(tree, each, memory, seen)
            failures += [
                choice.error.at(None, None, policy.subject)
                for policy, choice in zip(each.policies, choices, strict=True)
                if choice.error
            ]
            said = {choice.error.message for choice in choices if choice.error}
            failures += [
                one.at(one.file, one.line, one.subject or each.subject)  # by which an Alert selects it
                for one in memory.problems
                if one.message not in said
            ]
            failures += filter(None, [memory.failure])
        return failures

    def _choices(self, automation: Automation) -> list[Choice]:
        return [self._scanner.choose(each) for each in automation.policies]

    async def _update(self, tree: Tree, automation: Automation, memory: _Memory, seen: object) -> None:
        theirs = self._moves_of_others(automation)
        attempt = _Attempt(tree.rendered, automation, self._scanner, memory, self._settings.images, theirs)
        memory.seen, memory.due = seen, time.monotonic() + automation.seconds
        try:
            pushed, memory.failure = await in_thread(partial(attempt.run, self._gate)), None
        except _OutdatedError:
            self._fetch_now()
            return
        except Exception as caught:
            error = as_reportable(caught)
            memory.failure = error.at(error.file, error.line, error.subject or automation.subject)
            if error.temporary:
                memory.due = min(memory.due, time.monotonic() + _RETRY_SECONDS)
            return
        if pushed:
            moves = defaultdict(set)
            for place, new in attempt.changes:
                if (move := move_of(place.file, place.current, new))[2] != move[3]:
                    moves[place.policy].add(move)
            memory.moves = {
                each: moves.get(each) or memory.moves.get(each, set()) for each in automation.policies
            }
            self._tell_of_push(automation, pushed, attempt.changes)
            self._fetch_now()

    def _moves_of_others(self, automation: Automation) -> dict[Move, str]:
        """Those that their policies still stand behind, and so would make again."""
        return {
            move: other.subject
            for other in self._automations
            if other is not automation and not other.paused
            for policy in other.policies
            for move in self._memories[other.subject].moves.get(policy, ())
        }

    def _tell_of_push(self, automation: Automation, pushed: Pushed, changes: list[Change]) -> None:
        images = ", ".join(dict.fromkeys(shown(each.place, each.new) for each in changes))
        log.info(
            "images updated",
            automation=automation.subject,
            branch=pushed.branch,
            commit=pushed.commit,
            images=images,
        )
        self._sinks.metrics.image_commits.inc()
        self._alert(
            automation.subject, "Succeeded", f"pushed {pushed.commit[:12]} to {pushed.branch}: {images}"
        )

    def _tell(self, errors: list[KeyhaulError]) -> None:
        """Each once, for as long as it lasts."""
        problems = {Problem.of(each): each for each in errors}
        for problem in problems.keys() - self._told:
            log.problem("image automation failed", problems[problem])
            self._alert(problem.object or "", "Failure", problem.message, is_error=True)
        self._told = set(problems)
        self._sinks.images_failed(list(problems))

    def _alert(self, subject: str, reason: str, message: str, *, is_error: bool = False) -> None:
        targets = self._tree.targets.items() if self._tree else ()
        for key, target in targets:
            if key.group == FLUX_GROUP and str(key) == subject:
                self._sinks.alerts.hear_event(Event(key, target.manifest, reason, message, is_error=is_error))
