"""Lets a tree's units find the sources that no file declares, since a controller of Flux would make them."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.build.sources.flux import BOOTSTRAP
from keyhaul.build.sources.own_artifact import MAKES_THE_SYNCED, made_sources
from keyhaul.build.sources.verify import is_tenant
from keyhaul.dialects.flux.generated import SyncObjects, sync_objects
from keyhaul.dialects.flux.installation import may_install_flux
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.kinds import ARTIFACT_GENERATOR
from keyhaul.errors import KeyhaulError
from keyhaul.model import NOTHING_SECRET, Manifest, ObjectId, Unit, dig
from keyhaul.tree.tenants import Chain, Declared, audience

_INSTALLERS = ("FluxInstance", "HelmRelease")
NARROWING = ("ignore", "sparseCheckout")
OF_ROOT = ("interval", "retryInterval", "timeout", "decryption", "prune", "deletionPolicy")
"""The operator's options say which keys decrypt a path, and whether it is pruned."""


def publish_made_sources(rendered: Rendered, lookup: Lookup, declared: Declared, chain: Chain) -> None:
    """For one unit, once its own objects are in `lookup`. `chain` has its tenants."""
    made: dict[ObjectId, Manifest] = {}
    for object_id, manifest in declared.objects.items():
        if object_id.kind == ARTIFACT_GENERATOR[1] and not audience(chain, object_id.namespace):
            made |= dict(_artifacts(object_id, manifest))
        elif object_id.kind in _INSTALLERS and any(each is manifest for each in declared.flux):
            objects = None if is_tenant(chain) else _made_by(rendered, lookup, manifest, object_id.namespace)
            if objects and (source := _source(rendered, objects)):
                made[source.id] = made_sources(rendered.context)[source.id] = source
    if new := {key: each for key, each in made.items() if key not in lookup.objects}:
        lookup.objects.add(new)


def generated_root(rendered: Rendered, lookup: Lookup, path: Unit) -> list[Manifest]:
    """The Kustomization that an installer in the path makes for that path, and then its source.

    Empty unless they ask for more than a plain sync of the path does.
    """
    for installer in path.manifests:
        if installer.id.kind not in _INSTALLERS or not may_install_flux(installer):
            continue
        objects = _made_by(rendered, lookup.with_more(path.manifests), installer, lookup.default_namespace)
        for root in objects.roots if objects else ():
            assert objects
            spec, named = root.body["spec"], {"kind": objects.source.id.kind, "name": objects.source.id.name}
            if _folder(spec.get("path")) != _folder(path.name) or spec.get("sourceRef") != named:
                continue
            if _is_narrowed(objects.source) or any(
                spec[key] for key in spec.keys() - {*OF_ROOT, "path", "sourceRef"}
            ):
                return [root, *filter(None, [_source(rendered, objects)])]
    return []


def _artifacts(generator: ObjectId, manifest: Manifest) -> Iterator[tuple[ObjectId, Manifest]]:
    """They only wake the units that wait for them."""
    outputs = dig(manifest.body, "spec", "artifacts")
    for each in outputs if isinstance(outputs, list) else ():
        metadata = {"namespace": generator.namespace, "name": str(dig(each, "name"))}
        body = {"apiVersion": f"{SOURCE_GROUP}/v1", "kind": "ExternalArtifact", "metadata": metadata}
        artifact = Manifest(body, manifest.file, manifest.line, NOTHING_SECRET)
        yield artifact.id, artifact


def _made_by(rendered: Rendered, lookup: Lookup, installer: Manifest, namespace: str) -> SyncObjects | None:
    so_far = Lookup((), lookup.default_namespace, rendered.redactor, lookup.cluster)
    so_far.rendered = lookup.rendered
    with suppress(KeyhaulError):  # `heed_installers` reports it
        return sync_objects(installer, namespace, so_far)
    return None


def _source(rendered: Rendered, objects: SyncObjects) -> Manifest | None:
    """None for Flux's own GitRepository, which is the synced one without being declared."""
    is_bootstrap = objects.source.id[1:] == BOOTSTRAP
    if is_bootstrap and not _is_narrowed(objects.source):
        return None
    theirs = tuple(_folder(dig(each.body, "spec", "path")) for each in objects.roots)
    ours = [_folder(unit.name) for unit in rendered.units if not unit.id]
    below = tuple(each for each in theirs if each != "/")
    is_synced = is_bootstrap or any(own in theirs or own.startswith(below) for own in ours)
    return replace(objects.source, unsent=MAKES_THE_SYNCED if is_synced else None)


def _is_narrowed(source: Manifest) -> bool:
    return any(dig(source.body, "spec", key) for key in NARROWING)


def _folder(path: object) -> str:
    return posixpath.normpath(f"/{str(path or '').lstrip('/')}").rstrip("/") + "/"
