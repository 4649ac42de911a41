"""Finds the kubeconfigs and cluster Secrets of the repository that a sync would refuse."""

from collections.abc import Iterator

from msgspec import structs

from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.installation import SECRET_TYPE
from keyhaul.errors import InputError
from keyhaul.model import SECRET, ClusterRef, ObjectId, dig
from keyhaul.review.check.findings import Code, Finding
from keyhaul.review.check.renders.problems import Problems

_FLUX_GROUPS = ("kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io")


class ClusterLogins(Problems):
    def findings(self, namespace: str) -> Iterator[Finding]:
        """What has failed a unit is not told again. No unit need use a cluster Secret, so that only warns."""
        rendered = self._rendered
        lookup = Lookup((), namespace, rendered.redactor)
        for each in rendered.units:
            lookup.add(each.manifests, each.policy.namespace or namespace)
        if not (refs := dict.fromkeys(_refs(lookup))):
            return
        from keyhaul.dialects.clusters import access_to

        context = rendered.context.with_settings()
        context.warnings = []
        told = {error.message for error in rendered.errors}
        for ref in refs:
            if not (ref.holder and (manifest := lookup.rendered.get(ref.holder))):
                continue
            try:
                access_to(context, lookup, _named(ref, lookup))
            except InputError as error:
                if error.message not in told:
                    unit = next(u for u in rendered.units if any(each is manifest for each in u.manifests))
                    placed = error.at(manifest.file, manifest.line)
                    found = self._finding(Code.REFUSED_CLUSTER, placed, unit)
                    yield structs.replace(found, level="warning") if ref.is_argo else found


def _refs(lookup: Lookup) -> Iterator[ClusterRef]:
    for object_id in lookup.matching(SECRET[1], (SECRET_TYPE, "cluster")):
        yield ClusterRef("", object_id, is_argo=True)
    for object_id, manifest in lookup.rendered.items():
        if object_id.group not in _FLUX_GROUPS or dig(manifest.body, "spec", "suspend"):
            continue
        for kind, field in (("Secret", "secretRef"), ("ConfigMap", "configMapRef")):
            written = dig(manifest.body, "spec", "kubeConfig", field)
            if name := dig(written, "name"):
                holder = ObjectId("", kind, object_id.namespace, str(name))
                yield ClusterRef(f"{holder.namespace}/{name}", holder, str(dig(written, "key") or ""))


def _named(ref: ClusterRef, lookup: Lookup) -> ClusterRef:
    """So that a cluster which the operator supplies takes its place."""
    if not (ref.is_argo and ref.holder):
        return ref
    entries = lookup.data(ref.holder) or {}
    name, server = (entries.get(key, b"").decode(errors="replace").strip() for key in ("name", "server"))
    return ref._replace(name=name or server, server=server)
