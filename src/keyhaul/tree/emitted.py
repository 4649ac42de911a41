"""Finds what the charts of a tree's releases declare."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from keyhaul.build.context import Context
from keyhaul.build.duplicates import DuplicateError
from keyhaul.build.emitted import EmittedUnit
from keyhaul.build.lookup import Lookup
from keyhaul.build.redaction import redacted
from keyhaul.dialects.kinds import all_marked
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, ObjectId, Unit, UnitPolicy, dig, policy
from keyhaul.tree.graph import DependencyError, Graph
from keyhaul.tree.standing import named_account
from keyhaul.tree.umbrellas import comes_after

if TYPE_CHECKING:
    from keyhaul.dialects.helm.carrier import Emission


_SOURCE_KIND = ("spec", "chart", "spec", "sourceRef", "kind")


class UnknownEmissionError(InputError):
    """A warning."""


class UnseenDependencyError(InputError):
    """A warning, for a dependency that no file declares and a chart may."""

    missing: DependencyError
    releases: list[Unit]
    """Those whose charts were not looked into, and could bring it in time."""


@runtime_checkable
class EmissionMemory(Protocol):
    """What a cluster may offer: what each release's deployed revision emits."""

    emitted: "Mapping[ObjectId, Emission]"


def candidates(context: Context, cluster: object, releases: list[Manifest], namespace: str) -> list[Manifest]:
    """Those of the releases that may emit something. Most trees have none, and load nothing for it."""
    if not releases:  # the question below is slow, and is asked for every unit
        return []
    if isinstance(cluster, EmissionMemory):
        emitted = cluster.emitted
        return (
            [each for each in releases if each.placed(namespace) in emitted and not each.unsent]
            if emitted
            else []
        )
    how, found = context.settings.follows_charts, [each for each in releases if not each.unsent]
    if how != "local":
        return found if how == "all" else []
    if not (in_git := [each for each in found if dig(each.body, *_SOURCE_KIND) == "GitRepository"]):
        return []
    from keyhaul.dialects.helm.foresight import has_emitting_templates

    return [each for each in in_git if has_emitting_templates(context, each)]


def doubt_about(context: Context, graph: Graph, error: KeyhaulError) -> UnseenDependencyError | None:
    """For a render with no cluster. None if the error stands."""
    if context.settings.follows_charts != "local" or not isinstance(error, DependencyError):
        return None
    if not (needed := error.needed) or not graph.releases:
        return None
    if any(
        node.id and node.id._replace(namespace=needed.namespace) == needed and node.name != error.subject
        for node in graph.nodes.values()
    ):
        return None  # it has the wrong namespace
    from keyhaul.dialects.helm.foresight import is_in_synced

    releases: list[Unit] = [
        each
        for each in graph.releases
        if each.declared_by
        and not is_in_synced(context, each.declared_by)
        and not comes_after(graph, each.name, str(error.subject))
    ]
    if not releases:
        return None
    doubt = UnseenDependencyError(
        f"{error.message}, unless a chart emits it",
        file=error.file,
        line=error.line,
        subject=error.subject,
        hint="`keyhaul render --expand-charts` looks into every chart",
    )
    doubt.missing, doubt.releases = error, releases
    return doubt


def emission_for(context: Context, cluster: object, lookup: Lookup, unit: EmittedUnit) -> "Emission | None":
    """With no cluster the chart is templated, and `lookup` may raise `AwaitedError`."""
    assert unit.id
    assert unit.declared_by
    if isinstance(cluster, EmissionMemory):
        return cluster.emitted.get(unit.id)
    from keyhaul.dialects.helm.foresight import foreseen

    is_local = context.settings.follows_charts == "local"
    own = context.with_settings(offline=context.settings.offline or is_local)
    own.warnings = []  # whoever deploys or expands the release tells them
    if unit.standing.refusal:
        return None
    if unit.standing.withholding:
        context.standings[unit.id, unit.declared_by.file] = unit.standing
    try:
        return foreseen(own, lookup, unit.declared_by, unit.id.namespace)
    except KeyhaulError as error:
        if is_local:
            cause = redacted(error, unit.declared_by, context.files.redactor)
            message = f"the units that its chart may emit are not shown: {cause.message}"
            context.warnings.append(unit.blame(UnknownEmissionError(message, details=cause.details)))
        return None


def fill_in(
    context: Context, unit: EmittedUnit, emission: "Emission", taken: Mapping[ObjectId, tuple[str, Manifest]]
) -> Unit:
    """Returns what it builds. `taken` has the objects that another unit declares too, with that unit.

    The chart gives way. Its record may be older than the commit, and must not fail the unit that mends it.
    """
    by = unit.declared_by
    assert by

    def placed(manifests: Iterable[Manifest]) -> list[Manifest]:
        return [replace(each, file=by.file, line=by.line) for each in manifests]

    account = named_account(by) or unit.standing.default_account
    is_spared = policy(by.body, "prune") == "disabled" or dig(by.body, "spec", "suspend")
    built = Unit(unit.name, policy=UnitPolicy(service_account=account, prunes_when_removed=not is_spared))
    unit.holders = [each for each in placed(emission.holders) if each.id not in taken]
    for manifest in placed(emission.objects):
        if manifest.id not in taken:
            built.manifests.append(manifest)
        elif (rival := taken[manifest.id])[1].body.get("spec") != manifest.body.get("spec"):
            message = f"its chart emits {manifest.id}, which is also in {rival[1].place}, under {rival[0]}"
            unit.clashes.append(DuplicateError(message, hint="remove or rename one of them"))
    built.manifests = all_marked(context, built.manifests, by)
    return built
