"""The hub's hold on one spoke: it connects, takes the Lease, and keeps a Session of its own there.

Whatever goes wrong with the spoke ends that session and no other. The agent then connects again.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import structs

from keyhaul.build.builds import Builds
from keyhaul.build.rendered import Rendered
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.clearance import Clearance
from keyhaul.engine.engine import Engine
from keyhaul.engine.order import AFTERCARE
from keyhaul.engine.queue import Run, Trigger, retry_seconds
from keyhaul.engine.reader import ClusterReader
from keyhaul.engine.session import Session
from keyhaul.engine.status import UnitStatus
from keyhaul.errors import KeyhaulError, as_reportable
from keyhaul.kube.client import Client, connect
from keyhaul.model import Object
from keyhaul.problems import Problem, storable
from keyhaul.programs.threads import in_thread
from keyhaul.prune.neighbours import Neighbour
from keyhaul.releases.preview import Preview
from keyhaul.state.inventory import Inventory
from keyhaul.state.lease import DURATION_SECONDS, sole_writer
from keyhaul.state.owners import HubOwnsError, refuse_other_owner
from keyhaul.state.report import WRITES, Report, SpokeResult, UnitState, on_cluster
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.state.store import Store
from keyhaul.tree.graph import OF_THE_HUB
from keyhaul.tree.spokes import Spoke, hubs_units, render_spoke
from keyhaul.tree.tree import Tree
from keyhaul.waiting import cancel_all, is_set_within, slot_of

T = TypeVar("T")

_LONGEST_PAUSE = 10.0
_RENDER_SECONDS = 2.0
"""After that it is waiting for a server."""
_AGENTS_PATIENCE = DURATION_SECONDS + 5.0
_NAME_LENGTH = 40
_UNWINDING_SECONDS = 0.1
_THE_HUB = "\0hub"


class Hub(NamedTuple):
    """What the links of one sync share."""

    session: Session
    settings: SyncSettings
    preview: Preview | None
    spokes: Collection[str]
    rendering: asyncio.Semaphore
    neighbours: "Callable[[Link], Awaitable[list[Neighbour]]]"


class Link:
    def __init__(self, fleet: Hub, spoke: Spoke) -> None:
        self._fleet, self._hub, self.spoke = fleet, fleet.session, spoke
        assert self._hub.engine
        self._home: Engine = self._hub.engine
        self.busy = self._home.queue.busy
        self.clearance = Clearance(
            lambda: self._home.home, self.catch_up, self._check_hub, self._why_not_pruned
        )
        self._settings = replace(fleet.settings, spoke=storable(spoke.name), namespace="default", fluxd=None)
        self.session: Session | None = None
        self._ended: Session | None = None
        """It may have writes to tell of."""
        self._client: Client | None = None
        self._error: KeyhaulError | None = None
        self._stored: Inventory | None = None
        self._builds: tuple[Builds | None, Builds | None] = None, None
        """Its own, and the hub's that those go with."""
        self._next: Run | None = None
        """It stands for what the next update will cause."""
        self._is_request = self._is_second = self._is_ended = False
        self._first_there = ""
        """Whose sync has the plain name on its cluster, once that is known."""
        self._has_news, self._is_current = asyncio.Event(), asyncio.Event()
        self._is_current.set()
        self.open_runs: set[Run] = set()
        self._caused: list[Run] = []
        """The hub's runs, for the pass that the spoke's work belongs to."""
        self._jobs: set[asyncio.Task[Any]] = set()
        self._crash: BaseException | None = None
        self._requests: dict[str, object] = {}
        self._holds: list[object] = []
        self.task = asyncio.create_task(self._keep())
        self.task.add_done_callback(lambda _: self._let_go())

    # For the fleet.

    def can_serve(self, spoke: Spoke) -> bool:
        """A new login does not end what is running."""
        assert spoke.config
        assert self.spoke.config
        return spoke.config.cluster == self.spoke.config.cluster

    def follow(self, spoke: Spoke, trigger: Trigger, *, is_request: bool) -> Run:
        assert spoke.config
        is_new_login, self.spoke = spoke.config != self.spoke.config, spoke
        if is_new_login and self._client:
            self._client.cluster.credentials.use(spoke.config)
        self._is_request |= is_request
        # A session that is just coming back may have begun on the last tree.
        if self._error and not (self.session or (self._hub.is_continuous and (is_request or is_new_login))):
            return _ended_run()
        return self._wake(trigger)

    @property
    def is_behind(self) -> bool:
        return not self._is_current.is_set()

    @property
    def last_session(self) -> Session | None:
        """One that has ended, until a report has told of its writes."""
        return self.session or self._ended

    @property
    def is_busy(self) -> bool:
        return bool(self.open_runs)

    @property
    def is_emptied(self) -> bool:
        """Nothing is for it, and nothing of this sync is left on it."""
        session = self.session
        return not self.spoke.visitors and bool(session and session.engine and not session.records.entries)

    @property
    def result(self) -> SpokeResult:
        return SpokeResult(
            name=storable(self.spoke.name),
            sync=self._settings.name.name,
            is_connected=self._error is None and (self.session or self._ended) is not None,
        )

    @property
    def place(self) -> tuple[Client, Tree] | None:
        """The cluster and its tree. None while it is out of reach."""
        tree = self._engine and self._engine.tree
        return (self._client, tree) if self._client and tree else None

    def is_beside(self, other: "Link | None") -> bool:
        """Whether both lead to one cluster. None is the hub.

        A gateway may have many behind one address, so that counts only until both have been reached.
        """
        first = other._first_there if other else _THE_HUB
        if first and self._first_there:
            return first == self._first_there
        config = other.spoke.config if other else self._home.home.client.transport.config
        return bool(config and self.spoke.config and config.server == self.spoke.config.server)

    async def catch_up(self) -> None:
        while self.is_behind:
            await self._is_current.wait()

    async def attempt(self, work: Callable[[Session], Awaitable[T]]) -> T | None:
        async def job(session: Session) -> T:
            return await work(session)

        if not self.session:
            return None
        await asyncio.wait([task := self._spawn(job(self.session))])
        if not task.cancelled() and not task.exception():
            return task.result()
        await asyncio.wait([self.task])
        return None

    def report(self, *, whole: bool) -> Report:
        session = self.session or self._ended
        report = session.report(whole=whole) if session else Report(name=self._settings.name.name)
        if not self._error:
            return report
        if whole:
            self._ended = None
        problem = Problem.of(self._error)
        # Nothing is left undeployed on a cluster that no unit is for, or only those that are paused.
        needing = tuple(
            storable(each.name) for each in self.spoke.visitors if not self._why_paused(each.name)
        )
        errors, warnings = ([structs.replace(problem, units=needing)], []) if needing else ([], [problem])
        written = [each for each in report.objects if each.action in WRITES]
        return Report(name=report.name, objects=written, errors=errors, warnings=warnings)

    def declared_there(self) -> list[str]:
        tree = self._engine and self._engine.tree
        nodes = tree.graph.nodes.values() if tree else ()
        return [each.name for each in nodes if tree and not tree.rendered.is_the_hubs(each.unit)]

    def request(self, name: str, token: object, known_as: str) -> Run:
        if not (engine := self._engine):
            return _ended_run()
        self._requests[name] = token
        return self._work_on([engine.request(name, token)], known_as)

    def withdraw(self, token: object) -> None:
        self._requests = {name: each for name, each in self._requests.items() if each is not token}
        if self._engine:
            self._engine.permission.withdraw(token)

    def sweep_if_freed(self) -> None:
        """What has left one of the hub's units may wait for that unit's gates."""
        engine = self._engine
        if self.is_busy or not (engine and engine.tree and engine.sweep.departed(engine.tree)):
            return
        if self._holds != self._holds_at_home():
            engine.needs_sweep = True
            self.on_woken("input", [])

    def stop(self) -> None:
        if self.session:
            self.session.stop()
        else:
            self.end()

    def end(self) -> None:
        if not self._is_ended:
            self._is_ended = True
            self._cancel()

    def _cancel(self) -> None:
        """A deadline, as of a lost Lease, takes its own cancellation back once the task has cleaned up."""
        if self.task.cancelling() and not self.task.done():
            asyncio.get_running_loop().call_later(_UNWINDING_SECONDS, self._cancel)
        else:
            self.task.cancel()

    async def mirror(self, run: Run) -> UnitStatus:
        """A run of the hub that was woken for a reason of the hub's wakes the visitor."""
        name, what = run.name, f"the cluster {self.spoke.name}"
        while True:
            if self.is_behind:
                await self._home.queue.park(run, self, what)
                continue
            if not ((engine := self._engine) and engine.tree and name in engine.tree.graph.nodes):
                return self._cut_off(name)
            if Trigger.FULL in run.triggers:
                run.triggers = {Trigger.CHANGE}
                token = self._home.permission.requests.get(name)
                if token and self._requests.get(name) is not token:
                    run.successors.append(self.request(name, token, name))
                else:
                    run.successors.append(self._work_on([engine.queue.wake(name, Trigger.FULL)], name))
            other = engine.queue.running.get(name)
            if not other or other.is_ready or other.triggers <= AFTERCARE:
                status, cluster = engine.statuses[name], storable(self.spoke.name)
                errors = tuple(structs.replace(each, cluster=cluster) for each in status.errors)
                return replace(status, errors=errors)
            await engine.queue.park(run, other, what)

    def _cut_off(self, name: str) -> UnitStatus:
        revision = self._home.statuses[name].revision
        if paused := self._why_paused(name):
            return UnitStatus(UnitState.PAUSED, paused, revision, is_ready=revision is not None)
        errors = (
            (structs.replace(Problem.of(self._error), cluster=storable(self.spoke.name)),)
            if self._error
            else ()
        )
        reason = f"the cluster {self.spoke.name} cannot be synced"
        return UnitStatus(UnitState.FAILED, reason, revision, errors=errors)

    def _why_paused(self, name: str) -> str | None:
        node = self._home.home.tree.graph.nodes.get(name)
        return node.unit.policy.paused if node else None

    # For the spoke's session.

    def suspensions(self, rendered: Rendered) -> Mapping[str, str]:
        """The hub's, by the names that the units have here."""
        found, suffix = {}, on_cluster("", storable(self.spoke.name))
        known = {*(storable(each.name) for each in self.spoke.visitors), *self._recorded()}
        for name in self._hub.suspensions:
            found[name.removesuffix(suffix) if name.endswith(suffix) else OF_THE_HUB + name] = name
            if name in known:
                found[name] = name
        return found | {
            each.name: each.name
            for each in rendered.units
            if not each.id and each.name in self._hub.suspensions
        }

    async def before_writes(self) -> None:
        await self._hub.before_writes()
        await self.catch_up()

    async def neighbours(self) -> list[Neighbour]:
        return await self._fleet.neighbours(self)

    def on_adopted(self, runs: list[Run]) -> None:
        """Before any of them begins, so that nothing that depends on one goes ahead of it."""
        self._hub.follow_inputs()
        for run in runs:
            self.on_start(run.name)

    def on_start(self, name: str) -> None:
        tree, queue = self._home.tree, self._home.queue
        node = tree.graph.nodes.get(name) if tree and name not in queue.running else None
        if node and node.unit.runs_on == self.spoke.name and not node.unit.errors:
            self._caused.append(queue.wake(name, Trigger.CHANGE))

    def on_end(self, attempt: Attempt) -> None:
        self._home.has_written |= attempt.recorder.has_written
        self._hub.follow_inputs()
        self._hub.on_spoke_news([])
        self.on_start(attempt.node.name)

    def on_woken(self, cause: Literal["drift", "input"], runs: list[Run]) -> None:
        if self.session:
            self._hub.on_spoke_news([self._work_on(runs)], is_drift=cause == "drift")

    def on_retry(self) -> None:
        if self.session and not self._hub.is_held:
            self._hub.on_spoke_news([self._wake(Trigger.CHANGE)])

    def on_progress(self, report: Report) -> None:
        self._hub.on_change()

    def on_stall(self) -> None:
        self._hub.on_spoke_news([])

    # Its own life.

    @property
    def _engine(self) -> Engine | None:
        return self.session.engine if self.session else None

    def _wake(self, trigger: Trigger) -> Run:
        if self.task.done():
            return _ended_run()
        self._next = self._next or self._open_run()
        self._next.triggers.add(trigger)
        if not self.is_behind:
            self._is_current.clear()
            self.busy.enter()
        self._has_news.set()
        return self._next

    def _caught_up(self) -> None:
        if self.is_behind:
            self._is_current.set()
            self._home.queue.signal(self)
            self.busy.leave()

    def _open_run(self, name: str = "") -> Run:
        """It is in no queue. A pass of the hub waits for it."""
        self.open_runs.add(run := Run(name, set()))
        return run

    def _close_run(self, run: Run) -> None:
        run.successors, self._caused = [*run.successors, *self._caused], []
        self.open_runs.discard(run)
        run.ended.set()

    def _work_on(self, runs: list[Run], name: str = "", whole: Run | None = None) -> Run:
        async def finish(session: Session, run: Run) -> None:
            self._holds = self._holds_at_home()
            await session.finish(runs)
            self._close_run(run)

        assert self.session
        self._spawn(finish(self.session, whole := whole or self._open_run(name)))
        return whole

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def on_done(task: asyncio.Task[T]) -> None:
            self._jobs.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._crash = error
                self._has_news.set()

        self._jobs.add(task := asyncio.create_task(work))
        task.add_done_callback(on_done)
        return task

    async def _keep(self) -> None:
        failures = 0
        while True:
            was_down = self._error and Problem.of(self._error)
            try:
                await self._hold()
            except HubOwnsError as error:
                if not self._is_second and self._is_sibling(error.spoke):
                    self._is_second, self._first_there = True, error.spoke
                    continue
                self._error = error
            except Exception as caught:  # a bug must not end the other clusters' syncs
                failures, self._error = failures + 1 if self._error else 1, as_reportable(caught)
            if self._is_ended:
                return
            assert self._error
            is_awaited = self.is_busy
            for unit in self.spoke.visitors if was_down != Problem.of(self._error) else ():
                self.on_start(unit.name)
            if not is_awaited and was_down != Problem.of(self._error):
                self._hub.on_spoke_news([self._open_run()])
            self._let_go()
            if not self._hub.is_continuous:
                return
            await is_set_within(self._has_news, min(retry_seconds(max(failures, 1)), _LONGEST_PAUSE))

    def _let_go(self) -> None:
        self._next, self._crash = None, None
        self._has_news.clear()
        for run in list(self.open_runs):
            self._close_run(run)
        self._caught_up()
        if self._builds[0]:
            self._builds[0].close()
        self._builds = None, None

    async def _hold(self) -> None:
        """It ends only by an error."""
        assert self.spoke.config
        await self._hub.records.store_intents()
        async with AsyncExitStack() as stack:
            redactor = self._home.home.tree.rendered.redactor
            self._client = client = await stack.enter_async_context(connect(self.spoke.config, redactor))
            await self._choose_name(client)
            settings, is_agent = self._settings, self._hub.is_continuous
            if not settings.dry_run:
                patience, onlooker = (_AGENTS_PATIENCE, _look_on) if is_agent else (settings.timeout, None)
                await stack.enter_async_context(
                    sole_writer(client, settings.name, patience, onlooker, settings.spoke)
                )
            preview = self._fleet.preview and self._fleet.preview.for_spoke(self.spoke.name, client)
            self.session = session = self._hub.of_spoke(client, settings, self._render, preview, self)
            session.health.of_hub = self._hub.health
            stack.push_async_callback(self._end_session, session)
            if not self._next:
                self._hub.on_spoke_news([self._wake(Trigger.FULL)])
            while True:
                await self._has_news.wait()
                self._has_news.clear()
                if self._crash:
                    raise self._crash
                await self._update(session)

    async def _update(self, session: Session) -> None:
        whole, is_request, self._next, self._is_request = self._next, self._is_request, None, False
        if not whole:
            return
        trigger = Trigger.FULL if Trigger.FULL in whole.triggers else Trigger.CHANGE
        runs = await session.take(trigger, is_request=is_request)
        self._error = None
        self._work_on(runs, whole=whole)
        if not self._next:
            self._caught_up()

    async def _end_session(self, session: Session) -> None:
        self.session, self._ended, self._client, self._requests = None, session, None, {}
        await cancel_all(self._jobs)
        await session.close()

    async def _choose_name(self, client: Client) -> None:
        """The hub's, unless this very sync has that there already: by another login, or as the hub."""
        plain = self._fleet.settings.name
        digest = hashlib.sha256(self._settings.spoke.encode()).hexdigest()[:8]
        second = SyncName(f"{plain.name[:_NAME_LENGTH]}-{digest}", plain.state_namespace)
        name, stored, first = second, await Store(client, second).load(), await Store(client, plain).load()
        if not self._is_second:
            self._first_there = self._settings.spoke
        if first and first.digest_key == self._hub.records.head.digest_key:
            self._first_there = _THE_HUB
        elif first and self._is_sibling(first.spoke):
            self._first_there = first.spoke
        elif not (stored or self._is_second):
            name, stored = plain, first
        self._settings, self._stored = replace(self._settings, name=name), stored
        refuse_other_owner(stored, self._settings)

    def _is_sibling(self, name: str) -> bool:
        return name != self._settings.spoke and name in map(storable, self._fleet.spokes)

    def _recorded(self) -> set[str]:
        if self.session and self.session.engine:
            return hubs_units(self.session.records.lineage.records.values(), self._home.home.tree.rendered)
        return hubs_units(self._stored.units if self._stored else (), self._home.home.tree.rendered)

    async def _render(self, reader: ClusterReader) -> Rendered:
        def render() -> Rendered:
            with hub.context.synced.opener.keyring.in_use():
                if builds:
                    builds.begin_render()
                rendered = render_spoke(hub, spoke, "default", reader, builds, recorded)
                if builds:
                    builds.end_render(awaits_any=any(unit.awaited for unit in rendered.units))
                if preview:
                    preview.spokes[spoke.name].take(rendered)
                return rendered

        async with slot_of(self._fleet.rendering, _RENDER_SECONDS):
            hub, spoke, recorded = self._home.home.tree.rendered, self.spoke, self._recorded()
            builds, preview = self._builds_for(hub), self._fleet.preview
            return await in_thread(render)

    def _builds_for(self, hub: Rendered) -> Builds | None:
        """They are forgotten when the hub's are, as when a key is taken away."""
        own, hubs = self._builds
        if hubs is not hub.builds:
            if own:
                own.close()
            loop = asyncio.get_running_loop()

            def on_news() -> None:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self.on_retry)

            self._builds = own, _ = Builds(on_news), hub.builds
        return own

    async def _check_hub(self) -> None:
        if self._hub.reader.has_read:
            await self._hub.check_inputs()

    def _why_not_pruned(self) -> str | None:
        """The hub still has a Secret that has left Git, until its own sweep."""
        holder, home = self.spoke.ref.holder, self._home.home
        is_leaving = holder in self._hub.records.entries and holder not in home.tree.wanted
        if is_leaving and not self._settings.allow_mass_prune:
            return f"{holder}, by which this cluster is reached, has left the repository"
        return None

    def _holds_at_home(self) -> list[object]:
        tree = self._engine and self._engine.tree
        places = (name for name in (tree.graph.nodes if tree else ()) if name.startswith(OF_THE_HUB))
        return [self._why_not_pruned(), *map(self.clearance.hold, places)]


def _ended_run() -> Run:
    run = Run("", set())
    run.ended.set()
    return run


async def _look_on(lease: Object | None, is_taken: bool) -> None:
    """Requests go to the hub's Lease."""
