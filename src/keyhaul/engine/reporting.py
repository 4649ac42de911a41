"""Puts the statuses of all units together into a Report."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import UNSET, structs

from keyhaul.apply.recorder import result_of
from keyhaul.build.lockdown import LockdownError
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.units import stays_with_keyhaul
from keyhaul.engine.engine import Engine
from keyhaul.engine.pruner import with_rename_hint
from keyhaul.engine.sweep import SWEEP
from keyhaul.errors import NoKeyError, PruneHeldError
from keyhaul.model import SyncWindow
from keyhaul.problems import Problem, storable
from keyhaul.secrets.file import Decryption
from keyhaul.state.report import Action, DecryptedFile, KeyResult, Report, SkippedFile, UnitResult
from keyhaul.tree.graph import Node
from keyhaul.tree.tree import Tree

_OF_AN_ACCOUNT = re.compile(r"ServiceAccount|system:serviceaccount:")


def add_units(report: Report, engine: Engine, tree: Tree) -> None:
    """The part that the inventory keeps."""
    statuses, running = engine.statuses, engine.queue.running
    report.source, report.revision = storable(tree.rendered.origin.location), tree.rendered.origin.revision
    for node in tree.graph.nodes.values():
        engine.advance(tree, node)
    report.units = [
        _placed(tree, node, statuses.result(node, running.get(name)))
        for name, node in tree.graph.nodes.items()
        if not (node.unit.runs_on and tree.rendered.visit)
    ]
    errors = [*report.errors, *map(Problem.of, () if tree.rendered.visit else tree.rendered.context.outages)]
    notes = tree.rendered.context.lockdown_notes
    failed: dict[Problem, dict[str, None]] = defaultdict(dict)
    for name in _own_units(tree):
        for each in statuses[name].errors:
            failed[_with_notes(each, notes.get(name, ()))][storable(name)] = None
    errors += failed
    all_notes = tuple(dict.fromkeys(note for each in notes.values() for note in each))
    errors += [_with_notes(each, all_notes) for each in statuses[SWEEP].errors]
    report.errors = sorted(
        (
            structs.replace(
                with_rename_hint(each, engine.sweep.undeleted), units=tuple(failed[each]) or UNSET
            )
            for each in dict.fromkeys(errors)
        ),
        key=lambda each: (
            each.code == PruneHeldError.code,
            each.file or "",
            each.line or 0,
            each.object or "",
        ),
    )
    report.ok = not report.errors


def _own_units(tree: Tree) -> list[str]:
    return [name for name in tree.graph.nodes if not tree.is_mirror(name)]


def _placed(tree: Tree, node: Node, result: UnitResult) -> UnitResult:
    if cluster := node.unit.policy.cluster:
        return structs.replace(result, cluster=storable(node.unit.runs_on or cluster.name))
    return structs.replace(result, parent=None) if tree.rendered.is_visitor(node.name) else result


def _with_notes(error: Problem, notes: tuple[str, ...]) -> Problem:
    """Says where a remembered lockdown comes from, if that may be the cause."""
    if notes and (
        error.code in (LockdownError.code, NoKeyError.code)
        or any(map(_OF_AN_ACCOUNT.search, (error.message, *error.details)))
    ):
        return structs.replace(error, details=(*error.details, *(n for n in notes if n not in error.details)))
    return error


def add_objects(report: Report, engine: Engine, tree: Tree) -> None:
    """Each write is in one report only."""
    names, is_native = (*_own_units(tree), SWEEP), not tree.settings.delegate_releases
    warnings, outsiders = list(map(Problem.of, tree.warnings)), []
    if tree.settings.dry_run and not tree.settings.is_automatic and not engine.permission.is_preview:
        warnings += _left_by_the_agent(tree)
    for target in (each for targets in tree.by_unit.values() for each in targets):
        warnings += map(Problem.of, target.warnings())
        is_source = is_native and stays_with_keyhaul(target.id) and target.id.kind != "HelmRelease"
        if target.id in tree.outside:
            outsiders.append(result_of(target.entry(), Action.IGNORED, tree.outside[target.id]))
        elif reason := target.manifest.unsent or (is_source and "a source, which keyhaul reads"):
            report.skipped.append(
                SkippedFile(storable(target.manifest.file), f"{target.id} is not sent: {reason}")
            )
    report.objects = engine.statuses.drain(names, outsiders)
    warnings += [each for name in names for each in engine.statuses[name].warnings]
    report.warnings = list(dict.fromkeys([*report.warnings, *warnings]))


def _left_by_the_agent(tree: Tree) -> Iterator[Problem]:
    """A sync by hand passes these gates, so its dry run would not show them."""
    units = [node.unit for node in tree.graph.nodes.values() if not node.unit.policy.paused]
    manual = [each.name for each in units if each.policy.manual]
    unhealed = [each.name for each in units if not (each.policy.manual or each.policy.self_heals)]
    closed = [each.name for each in units if each.policy.windows and _is_closed(each.policy.windows)]
    for names, message in (
        (closed, "the agent does not sync these now, as their sync windows are closed"),
        (manual, "the agent syncs these only on `keyhaul trigger UNIT`, as they are not automated"),
        (unhealed, "the agent does not repair the drift of these, as they have no selfHeal"),
    ):
        if names:
            yield Problem(code="not-automated", message=message, details=tuple(map(storable, names)))


def _is_closed(windows: Sequence[SyncWindow]) -> bool:
    from keyhaul.dialects.argo.windows import forbidding

    return bool(forbidding(windows, time.time(), is_manual=False))


def add_render(report: Report, rendered: Rendered) -> None:
    report.source, report.revision = storable(rendered.origin.location), rendered.origin.revision
    opened = () if rendered.visit else rendered.decrypted  # the hub's list has a spoke's too
    report.decrypted = [_decrypted(file.path, each) for file in opened for each in file.decryptions]
    report.skipped[:0] = [
        SkippedFile(storable(each.file), storable(each.reason)) for each in rendered.skipped
    ]
    errors = {each.without_units for each in report.errors}
    report.warnings[:0] = (each for each in map(Problem.of, rendered.warnings) if each not in errors)


def _decrypted(path: str, decryption: Decryption) -> DecryptedFile:
    keys = (KeyResult(key.provider, storable(key.key), storable(key.credential)) for key in decryption.keys)
    return DecryptedFile(storable(path), decryption.scheme, tuple(keys))
