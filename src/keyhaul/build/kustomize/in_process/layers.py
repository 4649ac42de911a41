"""Follows a staged kustomization through its bases and components, in kustomize's order."""

import posixpath
from functools import partial

from keyhaul.build.kustomize.batch import Contents
from keyhaul.build.kustomize.in_process.fields import listed, typed, with_fields
from keyhaul.build.kustomize.in_process.generators import add_hash, generate, options_in
from keyhaul.build.kustomize.in_process.images import set_image
from keyhaul.build.kustomize.in_process.names import Names
from keyhaul.build.kustomize.in_process.order import as_printed
from keyhaul.build.kustomize.in_process.patches import apply_patch
from keyhaul.build.kustomize.in_process.resources import Resource, check_unique
from keyhaul.build.kustomize.in_process.transformers import add_annotations, add_labels, set_namespace
from keyhaul.build.kustomize.merge_schema import EMPTY_SCHEMA
from keyhaul.build.kustomize.references import KUSTOMIZATION_NAMES
from keyhaul.model import Object
from keyhaul.yamlio.doubt import DoubtError, Effort, require
from keyhaul.yamlio.kyaml import read

_GENERATORS = {"configMapGenerator": "ConfigMap", "secretGenerator": "Secret"}
_FIELDS = {
    *("apiVersion", "kind", "metadata", "openapi", "resources", "bases", "components", "patches"),
    *("namespace", "images", "labels", "commonAnnotations", "generatorOptions", *_GENERATORS),
}
_VERSIONS = {
    "Kustomization": "kustomize.config.k8s.io/v1beta1",
    "Component": "kustomize.config.k8s.io/v1alpha1",
}


def build(contents: Contents, top: str, effort: Effort) -> list[Object]:
    """What kustomize would print, or a DoubtError."""
    resources = _Layers(dict(contents), effort).accumulate((top,), "Kustomization", [])
    for each in resources:
        if each.needs_hash:
            add_hash(each)
    check_unique(resources)
    Names(resources, effort).mend()
    return as_printed(resources)


class _Layers:
    def __init__(self, files: dict[str, bytes], effort: Effort) -> None:
        self._files, self._effort = files, effort

    def accumulate(self, chain: tuple[str, ...], kind: str, resources: list[Resource]) -> list[Resource]:
        """`chain` ends with the folder. A component starts with the objects of the layer that includes it."""
        folder = chain[-1]
        layer, content = self._layer(folder, kind), partial(self._content, folder)
        for path in [*listed(layer.get("resources"), str), *listed(layer.get("bases"), str)]:
            if _joined(folder, path) in self._files:
                resources += map(Resource, read(content(path), self._effort))
            else:
                resources += self.accumulate(_entering(chain, path), "Kustomization", [])
        self._generate(folder, layer, resources)
        for path in listed(layer.get("components"), str):
            self.accumulate(_entering(chain, path), "Component", resources)
        check_unique(resources)
        for entry in listed(layer.get("patches"), dict):
            apply_patch(resources, entry, content, self._effort)
        added = str([layer.get("labels"), layer.get("commonAnnotations")])
        self._effort.spend(len(resources) * (1 + len(added) // 20))
        if "namespace" in layer:
            set_namespace(resources, layer["namespace"])
            check_unique(resources)
        for entry in listed(layer.get("labels"), dict):
            add_labels(resources, entry)
        add_annotations(resources, layer.get("commonAnnotations"))
        for entry in listed(layer.get("images"), dict):
            self._effort.spend(sum(len(str(each.body)) for each in resources) // 200)
            set_image(resources, entry)
        return resources

    def _layer(self, folder: str, kind: str) -> Object:
        documents = read(self._content(folder, f"./{KUSTOMIZATION_NAMES[0]}"), self._effort, blank=None)
        require(len(documents) == 1, "an empty kustomization")
        layer = with_fields(documents[0], _FIELDS)
        require(layer.pop("kind", "Kustomization") == kind, "a kustomization of another kind")
        require(layer.pop("apiVersion", _VERSIONS[kind]) == _VERSIONS[kind], "another apiVersion")
        require(any(layer.values()) or "resources" in layer, "an empty kustomization")
        for name in with_fields(layer.get("metadata"), {"name", "namespace"}).values():
            typed(name, str)
        if "openapi" in layer:  # the stager's, which changes nothing that is built here
            path = typed(with_fields(layer["openapi"], {"path"}).get("path"), str)
            require(self._content(folder, path) == EMPTY_SCHEMA, "a schema")
        return layer

    def _generate(self, folder: str, layer: Object, resources: list[Resource]) -> None:
        options, content = options_in(layer.get("generatorOptions")), partial(self._content, folder)
        entries = sum(len(listed(layer.get(field), dict)) for field in _GENERATORS)
        self._effort.hold(entries * len(str(options)) // 10)
        made = [
            generate(kind, entry, options, content)
            for field, kind in _GENERATORS.items()
            for entry in listed(layer.get(field), dict)
        ]
        earlier = {(each.type, one) for each in resources for one in each.earlier_ids} if made else set()
        require(earlier.isdisjoint((each.type, each.id) for each in made), "an object given twice")
        resources += made

    def _content(self, folder: str, path: str) -> bytes:
        whole = _joined(folder, path)
        if whole not in self._files or not whole.startswith(f"{folder}/"):
            raise DoubtError("a file that kustomize would not read")
        self._effort.hold(len(self._files[whole]) // 100)
        return self._files[whole]


def _joined(folder: str, path: str) -> str:
    require(path.startswith("./"), "an unusual path")
    return posixpath.normpath(f"{folder}/{path}")


def _entering(chain: tuple[str, ...], path: str) -> tuple[str, ...]:
    folder = _joined(chain[-1], path)
    require(not any(f"{each}/".startswith(f"{folder}/") for each in chain), "a base above its overlay")
    return *chain, folder
