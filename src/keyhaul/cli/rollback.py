import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click.core import ParameterSource
from msgspec import Struct
from msgspec.structs import replace

from keyhaul.apply.fluxd_marks import possible_fluxd
from keyhaul.build.opening import open_source
from keyhaul.cli import terminal
from keyhaul.cli.naming import meant_sync
from keyhaul.cli.options import opener_for, output_option
from keyhaul.cli.output import print_json, show_problems
from keyhaul.cli.rendering import RenderRequest, take_request
from keyhaul.cli.signatures import take_signatures
from keyhaul.cli.sync import sync_options
from keyhaul.errors import KeyhaulError, OutOfSyncError
from keyhaul.kube.client import connect
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.printable import short_revision
from keyhaul.problems import Problem
from keyhaul.review.diff import text
from keyhaul.review.diff.result import Difference, ObjectChange
from keyhaul.review.rollback import Proposal, propose
from keyhaul.state.control import pin_unit, read_control, resolve
from keyhaul.state.inventory import Inventory
from keyhaul.state.owners import steered_from_hub
from keyhaul.state.pins import Pin, Revisions, RollbackError, last_healthy, point_at
from keyhaul.state.proposals import ask_agent
from keyhaul.state.report import UnitResult, UnitState, timestamp
from keyhaul.state.requests import has_agent
from keyhaul.state.settings import SignatureSettings, SyncName, SyncSettings
from keyhaul.state.store import Store
from keyhaul.state.unit_requests import await_units, request_units
from keyhaul.tree.pins import Wish
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole

if TYPE_CHECKING:
    from keyhaul.build.rendered import Rendered

_HELD_BACK = (UnitState.OUT_OF_SYNC, UnitState.PAUSED)
_USED_WITH_AN_AGENT = {
    *("unit", "to", "yes", "dry_run", "timeout", "output", "verbose"),
    *("name", "state_namespace", "kubeconfig", "context"),
}


class _RolledBack(Struct, rename="camel", kw_only=True):
    """The shape of `-o json`."""

    ok: bool = False
    name: str
    unit: str | None = None
    revision: str | None = None
    """The one that it is, or would be, pinned to."""
    is_pinned: bool = msgspec.field(default=False, name="pinned")
    """By this command."""
    objects: list[ObjectChange] = []
    result: UnitResult | None = None
    warnings: list[Problem] = []
    errors: list[Problem] = []


@click.command()
@click.argument("unit")
@click.option("--to", metavar="REF", help="A commit, branch or tag of the unit's source.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@sync_options
@output_option("text")
def rollback(
    unit: str,
    to: str | None,
    yes: bool,
    name: str,
    state_namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    output: str,
    **options: Any,
) -> None:
    """Pin UNIT to its last healthy revision, until `keyhaul resume UNIT`.

    It shows the difference and asks first. A running agent does the work, so this needs neither a checkout
    nor a key. With no agent, give SOURCE and the options as for `keyhaul sync`.
    """
    if to is not None and not to.strip():  # an unset variable must not choose another revision
        raise click.BadParameter("it is empty", param_hint="--to")
    request, signatures = take_request(options), take_signatures(options)
    settings = SyncSettings(
        SyncName(name, state_namespace),
        delegate_releases=request.delegates_releases,
        fluxd=possible_fluxd(request.source, request.ref, request.paths),
        **options,
    )
    result = _RolledBack(name=name)
    try:
        _Rollback(load_config(kubeconfig, context), settings, result, output).run(
            unit, to, yes, request, signatures
        )
    except KeyhaulError as error:
        result.errors.append(Problem.of(error))
    result.ok = not result.errors
    show_problems("error", result.errors, request.verbose)
    if output == "json":
        print_json(result)
    elif result.is_pinned:
        click.echo(_verdict(result))
    if not result.ok:
        raise click.exceptions.Exit(1)


class _Rollback:
    def __init__(
        self, config: ClusterConfig, settings: SyncSettings, result: _RolledBack, output: str
    ) -> None:
        self._config, self._settings, self._name = config, settings, settings.name
        self._result, self._output = result, output
        self._unsynced: set[str] = set()
        self._known = Revisions(unit="")
        self._failed_parent: str | None = None
        self._may_be_there = self._has_asked = False

    def run(
        self, word: str, to: str | None, yes: bool, request: RenderRequest, signatures: SignatureSettings
    ) -> None:
        with terminal.progress():
            pin, runs = asyncio.run(self._begin(word, to))
            proposal = self._proposal(pin, self._ask_agent) if runs else None
        if proposal:
            self._result.warnings += _unused_options()
            # What the agent is holding back for other reasons is no part of this.
            hidden = self._unsynced.difference(proposal.family)
            proposal.objects = [each for each in proposal.objects if each.unit not in hidden]
            if agreed := self._agreed(proposal, yes):
                with terminal.progress():
                    asyncio.run(self._through_agent(agreed))
            return
        with opener_for(request.keys, request.sops_ignore_mac) as opener:
            from keyhaul.engine.admission import Candidate
            from keyhaul.engine.sync import sync

            def render(cluster: ClusterQueries, wish: Wish | None = None) -> "Rendered":
                return render_whole(
                    snapshot,
                    opener,
                    request.paths,
                    how,
                    follows=not request.no_follow,
                    namespace=self._settings.namespace or self._config.namespace,
                    cluster=cluster,
                    wish=wish,
                )

            how = request.settings
            terminal.say(
                terminal.plain(f"No agent runs, so this is a sync of {_place(request)} with the pin.")
            )
            with terminal.progress():
                snapshot = open_source(
                    request.source, request.ref, git_seconds=how.fetch_seconds, offline=how.offline
                )
                candidate = Candidate(snapshot, signatures, how)
                proposal = self._proposal(
                    pin, partial(propose, render, self._config, self._settings, candidate=candidate)
                )
            if agreed := self._agreed(proposal, yes):
                with terminal.progress():
                    asyncio.run(self._store(agreed))
                    report = asyncio.run(sync(render, self._config, self._settings, candidate))
                self._end(agreed, report.units, report.errors)

    async def _begin(self, word: str, to: str | None) -> tuple[Pin, bool]:
        """With whether an agent runs."""
        async with connect(self._config) as client:
            self._name = name = await meant_sync(client, self._name)
            self._result.name = name.name
            stored, control = await Store(client, name).load_existing(), await read_control(client, name)
            if stored.spoke:
                raise steered_from_hub(name, stored.spoke)
            units = stored.latest.units if stored.latest else ()
            self._result.unit = unit = resolve(
                word, {each.name for each in units}, f"unit of the sync {name}"
            )
            self._unsynced = {each.name for each in units if each.state is not UnitState.SYNCED}
            failed = {each.name for each in units if each.state is UnitState.FAILED}
            self._failed_parent = next(
                (each.parent for each in units if each.name == unit and each.parent in failed), None
            )
            self._known = known = _revisions_of(stored, unit)
            pinned = next((each for each in control.pinned if each.unit == unit), None)
            if to:  # whoever names a revision asks for that, whatever was once synced from it
                point = replace(point_at(known, to), is_of_work_tree=False)
            else:
                point = last_healthy(known, pinned)
                self._may_be_there = not pinned and any(
                    each.name == unit and each.state in _HELD_BACK for each in units
                )
            if any(each.unit == unit for each in control.suspended):
                lifted = RollbackError("it is suspended by command, and the pin ends that", subject=unit)
                self._result.warnings.append(Problem.of(lifted))
            runs = await has_agent(client, name)
        if not runs and name != self._settings.name:
            raise RollbackError(
                f"no agent runs, so this would sync SOURCE as {name}, which you have not named",
                hint=f"pass --name {name.name}, with the SOURCE and options of that sync",
            )
        return Pin(unit=unit, point=point, keeps=known.adopted), runs

    async def _ask_agent(self, pin: Pin) -> Proposal:
        async with connect(self._config) as client:
            answer = await ask_agent(client, self._name, pin, self._settings.timeout)
        return msgspec.json.decode(answer, type=Proposal)

    def _proposal(self, pin: Pin, ask: Callable[[Pin], Coroutine[Any, Any, Proposal]]) -> Proposal:
        """A unit that is held back may lack its newest commit. What runs is then the present state."""
        proposal, known = asyncio.run(ask(pin)), self._known
        is_last_applied = self._may_be_there and pin.point == known.points[0]
        if is_last_applied and proposal.pin and not proposal.changes_the_unit:
            point = last_healthy(replace(known, current=pin.point.digest), None)
            return asyncio.run(ask(replace(pin, point=point)))
        return proposal

    def _agreed(self, proposal: Proposal, yes: bool) -> Pin | None:
        result = self._result
        result.errors += proposal.errors
        if not (pin := proposal.pin):
            if parent := self._failed_parent:
                message, hint = f"{parent}, which declares it, has failed", "mend that unit, or roll it back"
                result.warnings.append(Problem.of(RollbackError(message, subject=result.unit, hint=hint)))
                show_problems("warning", result.warnings[-1:], verbose=False)
            return None
        result.revision, result.objects = pin.revision, proposal.objects
        result.warnings += proposal.warnings
        asks = not (yes or self._settings.dry_run)
        if self._output == "text" or (asks and terminal.has_terminal()):
            self._show(Difference(against="cluster", objects=proposal.objects))
        show_problems("warning", result.warnings, verbose=False)
        if self._settings.dry_run:
            return None
        if asks and not terminal.has_terminal():
            raise RollbackError("nothing was pinned: there is no terminal to ask on", hint="pass --yes")
        question = terminal.plain(f"Pin {pin.unit} to {short_revision(pin.revision)}?")
        if asks and not click.confirm(question, err=True):
            raise RollbackError("nothing was pinned")
        self._has_asked = asks
        return replace(pin, since=timestamp())

    def _show(self, difference: Difference) -> None:
        result, aside = self._result, self._output != "text"
        heading = f"Rollback of {result.unit} to {short_revision(result.revision or '')}"
        click.secho(terminal.plain(heading) + "\n", bold=True, err=aside)
        for line in text.body(difference):
            click.secho(str(line), fg=line.colour, bold=line.is_heading or None, err=aside)
        click.secho(text.summary(difference), bold=True, err=aside)

    async def _store(self, pin: Pin) -> None:
        async with connect(self._config) as client:
            if self._has_asked:  # the question may have been open for long
                now = _revisions_of(await Store(client, self._name).load_existing(), pin.unit)
                if now.current != self._known.current:
                    message = "nothing was pinned: it has changed since that difference was made"
                    raise RollbackError(message, subject=pin.unit, hint="run the command again")
            await pin_unit(client, self._name, pin)
        self._result.is_pinned = True

    async def _through_agent(self, pin: Pin) -> None:
        await self._store(pin)
        async with connect(self._config) as client:
            number = await request_units(client, self._name, [pin.unit])
            answer = await await_units(client, self._name, number, self._settings.timeout)
        self._end(pin, list(answer.units), list(answer.errors))

    def _end(self, pin: Pin, units: list[UnitResult], errors: list[Problem]) -> None:
        """Only the unit's own errors count, and those of the sync as a whole."""
        result = self._result
        result.result = unit = next((each for each in units if each.name == pin.unit), None)
        result.errors += [each for each in errors if not each.units or pin.unit in each.units]
        others = [each for each in errors if each not in result.errors]
        result.warnings += others
        show_problems("warning", others, verbose=False)
        if not result.errors and not (
            unit and unit.state is UnitState.SYNCED and unit.pinned_to == pin.revision
        ):
            reason = (unit.reason or f"it is {unit.state}") if unit else "it is no longer declared"
            result.errors.append(Problem.of(OutOfSyncError(f"not synced: {reason}", subject=pin.unit)))


def _revisions_of(stored: Inventory, unit: str) -> Revisions:
    return next((each for each in stored.revisions if each.unit == unit), Revisions(unit=unit))


def _unused_options() -> list[Problem]:
    context = click.get_current_context()
    given = [
        max(each.opts, key=len) if isinstance(each, click.Option) else "SOURCE"
        for each in context.command.params
        if each.name not in _USED_WITH_AN_AGENT
        and context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
    ]
    message = f"the agent syncs with its own options, so this has no effect: {', '.join(given)}"
    return [Problem.of(RollbackError(message))] if given else []


def _place(request: RenderRequest) -> str:
    return "this folder" if request.source == "." else "SOURCE"


def _verdict(result: _RolledBack) -> str:
    word = "Rolled back" if result.ok else "Pinned, with errors"
    health = f", and it is {result.result.health}" if result.result and result.result.health else ""
    return click.style(word, fg="green" if result.ok else "red", bold=True) + terminal.plain(
        f": {result.unit} is pinned to {short_revision(result.revision or '')}{health}. "
        "`keyhaul resume` lifts the pin."
    )
