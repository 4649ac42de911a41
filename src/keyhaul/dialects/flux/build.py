"""Builds a Kustomization's folder as kustomize-controller does."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from msgspec import structs

from keyhaul.build.context import Context
from keyhaul.build.ignore import IgnoreRules
from keyhaul.build.kustomize.build import build_kustomization, is_component
from keyhaul.build.kustomize.origins import objects_in
from keyhaul.build.kustomize.references import kustomization_in, spellings
from keyhaul.build.kustomize.stager import Overlay
from keyhaul.build.place import Place
from keyhaul.build.plain import read_files
from keyhaul.build.scan import Kustomization, Scan
from keyhaul.dialects.flux.spec import KustomizationSpec
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import NAMESPACE, Manifest, Object, Skipped, Unit
from keyhaul.source.snapshot import Kind

# kubectl reads these words as booleans, and kustomize as text.
_OLD_BOOLEAN = re.compile(rb"(?im)(?:^|[:\[{,-])[ \t\r]*(?:y|n|yes|no|on|off)[ \t\r]*(?:$|[#:,\]}])")
# kustomize writes a bare date as a full timestamp.
_DATE = re.compile(rb"(?m)(?:^|[:\[{,-])[ \t]*(?:&\S+ +)?\d{4}-\d\d?-\d\d?")

_Amend = Callable[[Place, KustomizationSpec, Object], None]


@dataclass(repr=False)
class Built:
    unit: Unit
    used: set[Place] = field(default_factory=set)


def build(
    context: Context, folder: Place, spec: KustomizationSpec, decoy: KustomizationSpec, ignore: str | None
) -> Built:
    """`decoy` is the spec with decoys for the secrets that kustomize would be given."""

    def overlay(amend: _Amend, resources: list[str] | None = None) -> Overlay:
        return Overlay(lambda feed, document: amend(folder, feed.either(spec, decoy), document), resources)

    built = Built(Unit(str(folder)))
    try:
        if kustomization_in(context.files, folder.path):
            built.unit.add(build_kustomization(context, folder.path, overlay(_amend_written), built.used))
        else:
            _build_generated(context, folder, spec, ignore, partial(overlay, _amend), built)
        _refuse_ignored(folder, built.used, ignore)
    except KeyhaulError as error:
        built.unit.fail(error)
    folder.qualify(built.unit)
    if spec.target_namespace and any(each.id.type == NAMESPACE for each in built.unit.manifests):
        context.warnings.extend(_renamed_namespaces(built.used, spec.target_namespace))
    return built


def _refuse_ignored(folder: Place, used: set[Place], ignore: str | None) -> None:
    """Flux's copy of the source would lack them, so its build would fail."""
    for place in sorted(used, key=str) if ignore else ():
        is_own = place.files.snapshot is folder.files.snapshot and place.kind is Kind.FILE
        if is_own and (reason := _by_spec(ignore).reason(place.path, False)):
            raise InputError(f"a kustomization uses it, but it is {reason}", file=place.path)


@lru_cache(64)
def _by_spec(ignore: str) -> IgnoreRules:
    return IgnoreRules().overridden_by(ignore)


def _renamed_namespaces(used: set[Place], target: str) -> Iterator[InputError]:
    """A name that no cluster would take is a placeholder, and meant to be replaced."""
    for place in sorted((each for each in used if each.kind is Kind.FILE), key=str):
        for kind, name, line in objects_in(place.files.peek(place.path).data):
            if kind == "Namespace" and name != target and re.fullmatch(r"[a-z0-9-]+", name):
                yield InputError(
                    "targetNamespace renames this Namespace, so its unit owns the target namespace",
                    file=str(place),
                    line=line,
                    hint="give it the target's name, or move it to a unit with no targetNamespace",
                )


def changes_the_build(spec: KustomizationSpec) -> bool:
    names = spec.target_namespace, spec.name_prefix, spec.name_suffix
    patches = spec.patches, spec.patches_strategic_merge, spec.patches_json6902
    return any((*names, *patches, spec.images, spec.components, spec.build_metadata))


def _build_generated(
    context: Context,
    folder: Place,
    spec: KustomizationSpec,
    ignore: str | None,
    overlay_of: Callable[[list[str]], Overlay],
    built: Built,
) -> None:
    """Where Flux fails on YAML that is no manifest, this passes over it."""
    unit = built.unit
    rules = IgnoreRules.above(context.files, folder.path).overridden_by(ignore)
    found = list(Scan(context.files, folder.path, like_flux=True).run(rules))
    if folder.path and rules.reason(folder.path, True) and all(isinstance(each, Skipped) for each in found):
        # Flux's copy of the source would lack the folder. To call it empty would prune everything.
        raise InputError(f"{folder} is {rules.reason(folder.path, True)}", key_path=("spec", "path"))
    unit.add(each for each in found if isinstance(each, Skipped))
    read_files(context, [each for each in found if isinstance(each, str)], unit)
    sources = {each.file for each in unit.manifests}
    built.used.update(replace(folder, path=each) for each in sources)
    bases = [
        each
        for each in found
        if isinstance(each, Kustomization) and not _skips_component(context, each, unit)
    ]
    is_enough = not bases and not changes_the_build(spec) and _kustomize_would_change_nothing(context, unit)
    if unit.errors or is_enough or not (sources or bases or spec.components):
        return
    paths = [
        each.folder if isinstance(each, Kustomization) else str(each)
        for each in found
        if each in sources or each in bases
    ]
    overlay = overlay_of(["./" + posixpath.relpath(each, folder.path or ".") for each in paths])
    unit.manifests = []
    built_anew = build_kustomization(context, folder.path, overlay, built.used)
    unit.add(each for each in built_anew if isinstance(each, Manifest))


def _skips_component(context: Context, found: Kustomization, unit: Unit) -> bool:
    if skips := is_component(context, found.file):
        unit.add([Skipped(found.folder, "a Kustomize component, which counts only where it is included")])
    return skips


def _kustomize_would_change_nothing(context: Context, unit: Unit) -> bool:
    """It is slow on many objects, and loses their lines."""
    texts = (context.files.peek(file).data for file in {each.file for each in unit.manifests})
    annotations = [each.body["metadata"].get("annotations", {"": ""}) for each in unit.manifests]
    return all(
        each and all(isinstance(value, str) for value in each.values()) for each in annotations
    ) and not any(pattern.search(text) for text in texts for pattern in (_OLD_BOOLEAN, _DATE))


def _amend_written(folder: Place, spec: KustomizationSpec, document: Object) -> None:
    if not any(document[key] for key in spellings(document, "resources")):
        # Flux's way to build an empty kustomization, which kustomize refuses. It shows on what is generated.
        spec = structs.replace(spec, build_metadata=spec.build_metadata or ("originAnnotations",))
    _amend(folder, spec, document)


def _amend(folder: Place, spec: KustomizationSpec, document: Object) -> None:
    def take(name: str) -> list[Any]:
        listed = [document.pop(key) for key in spellings(document, name)]
        if listed and not isinstance(listed[-1], list | None):
            raise InputError("this must be a list", key_path=(name,))
        return (listed[-1] if listed else None) or []

    replaced = {
        "namespace": spec.target_namespace,
        "namePrefix": spec.name_prefix,
        "nameSuffix": spec.name_suffix,
    }
    for name, value in {**replaced, "buildMetadata": list(spec.build_metadata)}.items():
        if value:
            for key in spellings(document, name):
                del document[key]
            document[name] = value
    appended: dict[str, Sequence[object]] = {
        "patches": [_patch(each.patch, each.target) for each in spec.patches],
        "patchesStrategicMerge": [json.dumps(each) for each in spec.patches_strategic_merge],
        "patchesJson6902": [_patch(each.patch, each.target) for each in spec.patches_json6902],
        "components": _components(folder, spec),
    }
    document |= {name: [*take(name), *more] for name, more in appended.items() if more}
    if spec.images:
        document["images"] = _merged_images(take("images"), spec.images)
    if not any(document[key] for key in document if key not in ("apiVersion", "kind")):
        document["namespace"] = (
            "unused"  # all of its components are missing, and kustomize refuses an empty file
        )


def _patch(patch: str | list[object], target: Object | None) -> Object:
    text = patch if isinstance(patch, str) else json.dumps(patch)
    return {"patch": text, **({} if target is None else {"target": target})}


def _components(folder: Place, spec: KustomizationSpec) -> list[str]:
    if any("://" in each or each.startswith(("/", "git@", "github.com")) for each in spec.components):
        raise InputError("a component must be a relative path", key_path=("spec", "components"))
    return [
        each for each in spec.components if not spec.ignore_missing_components or folder.follow(each).kind
    ]


def _merged_images(own: list[object], overrides: tuple[Object, ...]) -> list[object]:
    merged = list(own)
    for image in overrides:
        same = next(
            (each for each in merged if isinstance(each, dict) and each.get("name") == image.get("name")),
            None,
        )
        if same is None:
            merged.append(dict(image))
            continue
        if image.get("newTag") or image.get("digest"):
            same.pop("newTag", None)
            same.pop("digest", None)
        same.update({key: value for key, value in image.items() if value})
    return merged
