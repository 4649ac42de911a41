"""The faults of one cluster's objects, as findings."""

from collections.abc import Iterator

from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.units import stays_with_keyhaul
from keyhaul.model import Manifest, Unit
from keyhaul.review.check.findings import Code, Finding
from keyhaul.review.check.renders.objects import ObjectChecks
from keyhaul.review.check.renders.schemas.faults import Fault
from keyhaul.review.check.renders.schemas.keys import DeclaredKeys
from keyhaul.review.check.renders.schemas.kinds import Kinds
from keyhaul.review.check.renders.schemas.partial import may_be_partial


class SchemaChecks(ObjectChecks):
    def of_cluster(self, rendered: Rendered, namespace: str, *, is_fragment: bool) -> Iterator[Finding]:
        """With those of ObjectChecks. What a fragment lacks, the overlay that uses it may add."""
        yield from (of_values := list(self.findings(rendered.units)))
        told = {(each.object, each.key_path) for each in of_values if each.code == Code.NOT_A_STRING}
        kinds = Kinds(rendered.manifests)
        has_opaque_files = any(file.is_opaque for file in self._rendered.stood_in)
        keys = DeclaredKeys(rendered.units, namespace, has_opaque_files=has_opaque_files)
        for unit in rendered.units:
            for manifest in unit.manifests:
                if manifest.unsent or (stays_with_keyhaul(manifest.id) and not self._sends_releases):
                    continue
                for fault in (*kinds.faults(manifest), *(() if is_fragment else keys.faults(unit, manifest))):
                    if fault.code == Code.MISSING_FIELD and (is_fragment or may_be_partial(unit, manifest)):
                        continue
                    if fault.code == Code.UNKNOWN_VALUE and self._may_be_stand_in(manifest, fault):
                        continue
                    found = self._placed(unit, manifest, fault)
                    if fault.code != Code.WRONG_TYPE or (found.object, found.key_path) not in told:
                        yield found

    def _may_be_stand_in(self, manifest: Manifest, fault: Fault) -> bool:
        """That of a boolean cannot be told from a value."""
        return manifest.mask.hides(fault.path) and bool(self._rendered.stood_in)

    def _placed(self, unit: Unit, manifest: Manifest, fault: Fault) -> Finding:
        mask, path = manifest.mask, fault.path
        # As in a render, nothing is shown of what lies below a secret key.
        cut = next((path[:end] for end in range(1, len(path) + 1) if path[:end] in mask.keys), None)
        is_secret = cut or (fault.code != Code.UNKNOWN_FIELD and mask.hides(path))
        fix = fault.fix if is_secret else fault.guess or fault.fix
        return self._finding(fault.code, unit, manifest, cut or path, fault.message, fix)
