"""What the Helm releases would install in two commits, where their inputs differ."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import UnreadVariablesError
from keyhaul.dialects.helm.carrier import is_declaration
from keyhaul.dialects.helm.inputs import locate_chart
from keyhaul.dialects.helm.program import HelmError
from keyhaul.dialects.helm.release import CHART_FOLDERS, Release
from keyhaul.dialects.helm.template import add_emitted, template_release
from keyhaul.dialects.helm.units import release_units, releases_of
from keyhaul.errors import KeyhaulError, NotFollowedError, SourceError, UnavailableError
from keyhaul.model import Manifest, ObjectId, Unit, UnitPolicy
from keyhaul.review.diff.commits.sides import Side, SideReference
from keyhaul.secrets.stand_in import holds_stand_in


@dataclass
class Templated:
    """With neither objects nor an error, the commit has no such release."""

    units: list[Unit] = field(default_factory=list)
    error: KeyhaulError | None = None
    is_unknown: bool = False
    """The error says nothing against the commit: a chart, a key or the cluster is out of reach."""


class ComparedReleases:
    def __init__(self, side: Side) -> None:
        self._side = side
        units = release_units(side.rendered.units, side.namespace)
        self.by_id = {release.id: release for release in releases_of(units)}
        self.broken = {unit.id: unit.errors[0] for unit in units if unit.errors}
        self._lookup = Lookup((), side.namespace, side.rendered.redactor)
        for unit in side.rendered.units:
            self._lookup.add(unit.manifests, unit.policy.namespace or side.namespace)
        self._followed = add_emitted(side.rendered, self._lookup)

    def reads(self, release: Release) -> set[SideReference]:
        return self._side.home_of(str(release.id)).reads(release.manifest, release.id.namespace)

    def _surroundings(self, release: Release) -> tuple[Context, Lookup]:
        return self._side.rendered.surroundings(str(release.id), self._lookup)

    def own_files(self, release: Release) -> object:
        """What it takes from a Git repository, which can change while no object does."""
        source = release.chart.source
        is_in_git = any(each.kind in CHART_FOLDERS for each in self.reads(release))
        if is_in_git or (isinstance(source, dict) and source.get("kind") == "GitRepository"):
            with suppress(KeyhaulError):
                located = locate_chart(*self._surroundings(release), release)
                names = [each.name for each in release.values_from if each.kind == "ChartFile"]
                return located.chart.digest, [
                    located.read(f"{located.folder or '.'}/{each}") for each in names
                ]
        return None

    def templated(self, release_id: ObjectId) -> Templated:
        """The same inputs give both commits one result, even if the chart draws random values."""
        if release_id in self.broken or not (release := self.by_id.get(release_id)):
            return Templated(error=self.broken.get(release_id))
        try:
            # The two commits always differ, and a sync keeps the version of a chart that has not changed.
            manifests = template_release(*self._surroundings(release), release, with_commit=False)
        except KeyhaulError as error:
            is_out_of_reach = isinstance(error, SourceError | UnavailableError | NotFollowedError)
            return Templated(
                [],
                release.blame(error),
                is_out_of_reach or lacks_a_file(error) or self._lacks_inputs(release),
            )
        if str(release.id) in self._followed:  # the render has those
            manifests = [each for each in manifests if not is_declaration(each)]
        return Templated(
            [Unit(str(release.id), manifests, policy=UnitPolicy(namespace=release.target_namespace))]
        )

    def _lacks_inputs(self, release: Release) -> bool:
        read: list[Manifest] = [release.manifest]
        home = self._side.home_of(str(release.id))
        for reference in self.reads(release):
            if declared := home.referred.get(reference):
                read.append(declared.manifest)
            elif reference.kind in ("Secret", "ConfigMap"):
                return True
        has_variables = any(isinstance(each, UnreadVariablesError) for each in home.rendered.context.warnings)
        return any(holds_stand_in(each.body) or (has_variables and "${" in str(each.body)) for each in read)


def lacks_a_file(error: KeyhaulError) -> bool:
    return isinstance(error, HelmError) and error.lacks_a_file


def touched_releases(
    before: Side, after: Side, changed: set[ObjectId], on_hub: Collection[ObjectId] = ()
) -> list[ObjectId]:
    """Fetches no chart from a Helm or OCI repository. For a spoke, `on_hub` is what has changed there."""
    old, new = ComparedReleases(before), ComparedReleases(after)
    named = set(map(SideReference.to, (*changed, *on_hub)))

    def is_touched(release_id: ObjectId) -> bool:
        was, now = old.by_id.get(release_id), new.by_id.get(release_id)
        if release_id in changed or not was or not now:
            return release_id in changed
        if (release_id in old.broken) != (release_id in new.broken):
            return True
        return not named.isdisjoint(new.reads(now)) or old.own_files(was) != new.own_files(now)

    return sorted(filter(is_touched, {*old.by_id, *old.broken, *new.by_id, *new.broken}))
