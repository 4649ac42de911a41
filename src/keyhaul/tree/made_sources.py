"""Lets a tree's units find the sources that no file declares, since a controller of Flux would make them."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.build.sources.flux import BOOTSTRAP
from keyhaul.build.sources.own_artifact import MAKES_THE_SYNCED, made_sources
from keyhaul.build.sources.verify import is_tenant
from keyhaul.dialects.flux.generated import SyncObjects, sync_objects
from keyhaul.dialects.flux.installation import may_install_flux
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.helm.units import read_release
from keyhaul.dialects.kinds import ARTIFACT_GENERATOR, FOLLOWED, KUSTOMIZATION
from keyhaul.errors import KeyhaulError, LeftAloneError, NotFollowedError
from keyhaul.model import NOTHING_SECRET, Manifest, Mask, ObjectId, Unit, dig
from keyhaul.tree.tenants import Chain, Declared, audience
from keyhaul.yamlio.objects import leaves

_INSTALLERS = ("FluxInstance", "HelmRelease")
_VALUES = (("postBuild", "substitute"), ("commonMetadata", "labels"), ("commonMetadata", "annotations"))
NARROWING = ("ignore", "sparseCheckout")
OF_ROOT = ("interval", "retryInterval", "timeout", "decryption", "prune", "deletionPolicy")
"""The operator's options say which keys decrypt a path, and whether it is pruned."""


@dataclass(repr=False)
class _Roots:
    """By path, what `generated_root` gives when the installer lies in a unit below that path."""

    assumed: dict[str, list[Manifest]]
    found: dict[str, list[Manifest]] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)


_last_roots: WeakKeyDictionary[object, dict[str, list[Manifest]]] = WeakKeyDictionary()
"""By an agent's kept builds, so that it need not walk twice in each render."""


def publish_made_sources(
    rendered: Rendered, lookup: Lookup, declared: Declared, chain: Chain
) -> list[Manifest]:
    """For one unit, once its own objects are in `lookup`. `chain` has its tenants.

    Returns the root Kustomizations that its FluxInstances have for a path that is not synced.
    """
    made: dict[ObjectId, Manifest] = {}
    elsewhere: list[Manifest] = []
    for object_id, manifest in declared.objects.items():
        if object_id.kind == ARTIFACT_GENERATOR[1] and not audience(chain, object_id.namespace):
            made |= dict(_artifacts(object_id, manifest))
        elif object_id.kind in _INSTALLERS and any(each is manifest for each in declared.flux):
            objects = None if is_tenant(chain) else _made_by(rendered, lookup, manifest, object_id.namespace)
            if objects and (source := _source(rendered, objects)):
                made[source.id] = made_sources(rendered.context)[source.id] = source
            for path, earlier in (found := _roots_of(rendered).found).items():
                found[path] = earlier or (_root_for(rendered, objects, path) if objects else [])
            if objects and objects.is_of_instance:
                elsewhere += (each for each in objects.roots if not _meets_synced_path(rendered, each))
    if new := {key: each for key, each in made.items() if key not in lookup.objects}:
        lookup.objects.add(new)
    return [replace(each, unsent=FOLLOWED) for each in elsewhere]


def is_deployed_by(root: Manifest, units: Iterable[Unit]) -> bool:
    """Whether one of the units takes the place of a FluxInstance's root Kustomization."""
    return any(
        each.id == root.id or (each.declared_by and _path_of(each.declared_by) == _path_of(root))
        for each in units
        if each.id and each.id.type == KUSTOMIZATION
    )


def why_not_deployed(root: Manifest, *, for_cluster: bool) -> NotFollowedError:
    """It fails no preview, since a repository is often checked one folder at a time."""
    return (NotFollowedError if for_cluster else LeftAloneError)(
        "it is the root of a FluxInstance whose sync.path is not among the synced paths",
        hint="give that path with --path, correct sync.path, or take sync out of the FluxInstance",
    )


def _meets_synced_path(rendered: Rendered, root: Manifest) -> bool:
    prefix, theirs = rendered.origin.prefix, _path_of(root)
    names = [unit.name for unit in rendered.units if not unit.id]
    # An artifact that is pushed from a folder has its paths start there.
    ours = [*(_folder(f"{prefix}/{name}") for name in names), *map(_folder, names)]
    return any(own.startswith(theirs) or theirs.startswith(own) for own in ours)


def _path_of(kustomization: Manifest) -> str:
    return _folder(dig(kustomization.body, "spec", "path"))


def generated_root(rendered: Rendered, lookup: Lookup, path: Unit) -> list[Manifest]:
    """The Kustomization that an installer makes for a path, and then its source.

    Empty unless they ask for more than a plain sync of the path does.
    """
    for installer in path.manifests:
        if installer.id.kind in _INSTALLERS and may_install_flux(installer):
            objects = _made_by(
                rendered, lookup.with_more(path.manifests), installer, lookup.default_namespace
            )
            if objects and (made := _root_for(rendered, objects, path.name)):
                return made
    roots = _roots_of(rendered)
    roots.found[path.name] = []
    return roots.assumed.get(path.name, [])


def has_right_roots(rendered: Rendered) -> bool:
    """After a walk. False if a unit below a path has shown that the path is to be built otherwise."""
    roots, is_right = _roots_of(rendered), True
    for path, found in roots.found.items():
        # One that this render has seen stays, since it may have failed the path and so hidden its installer.
        is_kept = not found and path in roots.seen
        if not is_kept and [each.body for each in found] != [
            each.body for each in roots.assumed.get(path, [])
        ]:
            roots.assumed[path], is_right = found, False
        if found:
            roots.seen.add(path)
    return is_right


def _roots_of(rendered: Rendered) -> _Roots:
    builds = rendered.builds
    return rendered.context.once(_Roots, lambda: _Roots(_last_roots.setdefault(builds, {}) if builds else {}))


def _root_for(rendered: Rendered, objects: SyncObjects, path: str) -> list[Manifest]:
    named = {"kind": objects.source.id.kind, "name": objects.source.id.name}
    for root in objects.roots:
        spec = root.body["spec"]
        asks_more = any(spec[key] for key in spec.keys() - {*OF_ROOT, "path", "sourceRef"})
        is_for_path = _folder(spec.get("path")) == _folder(path) and spec.get("sourceRef") == named
        if is_for_path and (asks_more or _is_narrowed(objects.source)):
            return [replace(root, unsent=FOLLOWED), *filter(None, [_source(rendered, objects)])]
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
        if (objects := sync_objects(installer, namespace, so_far)) and _has_secrets(
            installer, namespace, so_far
        ):
            return replace(objects, roots=[replace(each, mask=_masked(each)) for each in objects.roots])
        return objects
    return None


def _has_secrets(installer: Manifest, namespace: str, lookup: Lookup) -> bool:
    sources = read_release(installer, namespace).values_from if is_release(installer.id) else ()
    holders = ((ObjectId("", each.kind, each.namespace, each.name), each.key) for each in sources)
    return bool(installer.mask) or any(lookup.is_secret(*each) for each in holders)


def _masked(root: Manifest) -> Mask:
    """Which of its fields came from the installer's secrets is not known, so all that reach objects count."""
    paths = (path for path, _ in leaves(root.body))
    return Mask(frozenset(path for path in paths if path[1:3] in _VALUES or path[-1] == "patch"))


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
