"""Looks into remote charts for a dependency that no file declares."""

from collections.abc import Iterator
from contextlib import suppress

from keyhaul.build.lookup import Lookup
from keyhaul.build.parallel import in_parallel
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.kinds import is_followed
from keyhaul.errors import KeyhaulError
from keyhaul.model import ObjectId, Unit
from keyhaul.review.check.findings import Code, Finding
from keyhaul.review.check.renders.problems import Problems
from keyhaul.tree.emitted import UnseenDependencyError


class EmittedDependencies(Problems):
    def findings(self, namespace: str) -> Iterator[Finding]:
        """For a whole tree. It fetches nothing unless such a dependency is left."""
        rendered = self._rendered
        doubts = [each for each in rendered.context.warnings if isinstance(each, UnseenDependencyError)]
        if not doubts:
            return
        lookup = Lookup((), namespace, rendered.redactor)
        for unit in rendered.units:
            lookup.add(unit.manifests, unit.policy.namespace or namespace)
        releases = {release.name: release for each in doubts for release in each.releases}
        found = in_parallel(lambda each: self._units_of(each, lookup), list(releases.values()))
        emitted = dict(zip(releases, found, strict=True))
        for doubt in doubts:
            assert doubt.missing.needed
            theirs = [emitted[each.name] for each in doubt.releases]
            # An entry of dependsOn with no kind may mean either.
            if any(each[2:] == doubt.missing.needed[2:] for units in theirs for each in units or ()):
                continue
            if all(units == [] for units in theirs):
                yield from self._error(doubt.missing, None, None)
            else:  # a chart could not be read, or one of its units may declare more
                yield self._finding(Code.NOT_CHECKED, doubt, None)

    def _units_of(self, release: Unit, lookup: Lookup) -> list[ObjectId] | None:
        """None if its chart cannot be fetched or rendered."""
        from keyhaul.dialects.helm.foresight import foreseen

        assert release.id
        assert release.declared_by
        context, lookup = self._rendered.surroundings(release.name, lookup)
        context = context.with_settings()
        context.warnings = []
        with suppress(KeyhaulError):
            emission = foreseen(context, lookup, release.declared_by, release.id.namespace)
            objects = emission.objects if emission else ()
            return [each.id for each in objects if is_followed(each) or is_release(each.id)]
        return None
