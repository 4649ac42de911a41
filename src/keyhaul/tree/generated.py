"""Holds a tree to what Flux's installer asks of the source and the root Kustomization that it generates.

`made_sources` has that Kustomization followed where it can be. Their `verify` becomes a demand on the synced
revision, and any other field that would change what is deployed, and is not followed, fails.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from keyhaul.build.lookup import Lookup
from keyhaul.build.redaction import redacted
from keyhaul.build.rendered import Rendered
from keyhaul.build.sources.flux import BOOTSTRAP
from keyhaul.build.sources.git import is_being_synced
from keyhaul.build.sources.own_artifact import MAKES_THE_SYNCED, made_sources
from keyhaul.build.sources.spec import SourceObject
from keyhaul.build.sources.verify import is_tenant
from keyhaul.dialects.flux.generated import SyncObjects, sync_objects
from keyhaul.dialects.flux.installation import may_install_flux
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import Manifest, Unit, dig
from keyhaul.tree.made_sources import NARROWING, OF_ROOT
from keyhaul.tree.tenants import Chain, ClusterQueries, chain_with

_KINDS = ("FluxInstance", "HelmRelease")
# The operator's options say where the source is, and how to log in.
_OF_SOURCE = (
    *("url", "ref", "interval", "timeout", "recurseSubmodules", "gitImplementation", "insecure"),
    *("secretRef", "certSecretRef", "proxySecretRef", "provider", "serviceAccountName"),
)


@dataclass(repr=False)
class _Verdict:
    verified: list[Manifest] = field(default_factory=list)
    failed: dict[str | None, KeyhaulError] = field(default_factory=dict)
    """By the name of the unit."""


def verified_sources(rendered: Rendered, namespace: str, cluster: ClusterQueries | None) -> list[Manifest]:
    """The generated GitRepositories that stand for the synced revision and have `verify`."""
    return _verdict(rendered, namespace, cluster).verified


def heed_installers(rendered: Rendered, namespace: str, cluster: ClusterQueries | None) -> None:
    """A unit fails as if its build had, which leaves no unit below it."""
    if not (failed := _verdict(rendered, namespace, cluster).failed):
        return
    below: set[str] = set()
    for unit in rendered.units:
        if unit.parent in failed or unit.parent in below:
            below.add(unit.name)
        elif unit.name in failed:
            unit.errors, unit.manifests = [*unit.errors, failed[unit.name]], []
    rendered.units[:] = [unit for unit in rendered.units if unit.name not in below]


def _verdict(rendered: Rendered, namespace: str, cluster: ClusterQueries | None) -> _Verdict:
    """Once in a render, since a unit that it fails no longer shows its objects."""

    def judge() -> _Verdict:
        found = [
            (unit, each)
            for unit in rendered.units
            for each in unit.manifests
            if each.id.kind in _KINDS and not each.is_placeholder and may_install_flux(each)
        ]
        return _Installers(rendered, namespace, cluster).judge(found) if found else _Verdict()

    return rendered.context.once(_Verdict, judge)


class _Installers:
    def __init__(self, rendered: Rendered, namespace: str, cluster: ClusterQueries | None) -> None:
        self._rendered, self._context, self._namespace = rendered, rendered.context, namespace
        self._platform = Lookup((), namespace, rendered.redactor, cluster)
        self._paths = [unit for unit in rendered.units if not unit.id]
        self._verdict = _Verdict()
        self._tenants: set[str] = set()
        chains: dict[str | None, Chain] = {}
        replaced = {unit.name for unit in self._paths if not unit.manifests}
        for unit in rendered.units:
            chains[unit.name] = chain_with(chains.get(unit.parent, ()), unit)
            if is_tenant(chains[unit.name]) and unit.parent not in replaced:
                self._tenants.add(unit.name)
            else:
                self._platform.add(unit.manifests, unit.policy.namespace or namespace)

    def judge(self, found: list[tuple[Unit, Manifest]]) -> _Verdict:
        failed = self._verdict.failed
        for unit, manifest in found:
            if unit.name in self._tenants:  # it has no say over the synced revision, nor a right to Secrets
                continue
            objects = None
            try:
                if objects := sync_objects(
                    manifest, unit.policy.namespace or self._namespace, self._platform
                ):
                    self._check(objects)
            except KeyhaulError as error:
                placed = redacted(error, manifest, self._rendered.redactor)
                for each in (unit, *(self._covered(objects) if objects else ())):
                    failed[each.name] = placed.at(manifest.file, manifest.line, str(manifest.id))
        return self._verdict

    def _check(self, objects: SyncObjects) -> None:
        source, accepted = objects.source, list(_OF_SOURCE)
        if dig(source.body, "spec", "verify") is not None and self._is_synced(objects):
            self._verdict.verified.append(source)
            accepted.append("verify")
        elif (made := made_sources(self._context).get(source.id)) and made.id.kind == "OCIRepository":
            accepted.append("verify")  # of the synced artifact, or of the units that name it
            if made.unsent != MAKES_THE_SYNCED and self._covered(objects):
                accepted.pop()
        followed = [root for root in objects.roots if self._is_followed(root)]
        if followed and len(followed) == len(objects.roots):
            accepted += NARROWING
        refused = list(self._refused(source, accepted))
        for root, path in zip(objects.roots, objects.paths, strict=True):
            if root in followed:
                continue
            spec, accepted = root.body["spec"], list(OF_ROOT)
            accepted += ["path"] * (spec.get("path") == path or bool(self._paths_of(root)))
            accepted += ["sourceRef"] * (
                spec.get("sourceRef") == {"kind": source.id.kind, "name": source.id.name}
            )
            refused += self._refused(root, accepted)
        if refused:
            raise InputError(
                f"not supported in what it generates: {', '.join(refused)}",
                hint="declare that source and Kustomization in the synced path, with those fields, "
                "or take the fields away",
            )

    def _is_followed(self, root: Manifest) -> bool:
        return any(
            unit.declared_by and unit.declared_by.body == root.body
            for unit in self._rendered.units
            if unit.id == root.id and unit.is_followed
        )

    def _refused(self, generated: Manifest, accepted: list[str]) -> Iterator[str]:
        """A field is honoured if the repository declares the same object with it."""
        declared = self._platform.rendered.get(generated.id)
        for key, value in generated.body["spec"].items():
            is_set = bool(value) or (key == "verify" and value is not None)
            if is_set and key not in accepted and not (declared and dig(declared.body, "spec", key) == value):
                yield f"spec.{key} of {generated.id}"

    def _is_synced(self, objects: SyncObjects) -> bool:
        source = objects.source
        if source.id.kind != "GitRepository":
            return False
        if source.id[1:] == BOOTSTRAP or self._covered(objects):
            return True
        spec = SourceObject.read(source.body, source.id.namespace).spec
        return is_being_synced(self._context, spec.url, spec.ref.revision)

    def _covered(self, objects: SyncObjects) -> list[Unit]:
        return [unit for root in objects.roots for unit in self._paths_of(root)]

    def _paths_of(self, root: Manifest) -> list[Unit]:
        resolve = self._context.synced.resolve
        with suppress(KeyhaulError):
            path = resolve(str(dig(root.body, "spec", "path") or "").lstrip("/") or ".")
            return [unit for unit in self._paths if resolve(unit.name) == path]
        return []
