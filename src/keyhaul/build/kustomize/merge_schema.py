"""Spares kustomize its built-in OpenAPI schema, which takes it several times as long to load as to build.

It loads the schema for any strategic merge, but uses it only on Kubernetes' own kinds. So where every such
patch is for a custom kind, an empty schema gives the same result. Any doubt keeps the real one.
"""

import re
from contextlib import suppress

from keyhaul.build.place import Place
from keyhaul.errors import KeyhaulError
from keyhaul.model import Object, dig
from keyhaul.yamlio.objects import load_yaml

EMPTY_SCHEMA = b'{"definitions": {}}'

_FIELDS_WITHOUT_MERGES = {
    *("apiVersion", "kind", "metadata", "resources", "bases", "components", "patches", "patchesJson6902"),
    *("namespace", "namePrefix", "nameSuffix", "labels", "commonLabels", "commonAnnotations", "images"),
    *(
        "replicas",
        "configMapGenerator",
        "secretGenerator",
        "generatorOptions",
        "configurations",
        "replacements",
    ),
}
_CUSTOM_GROUP = re.compile(r"(?!.*k8s\.io$)[a-z0-9-]+(?:\.[a-z0-9-]+)+")
_CUSTOM_KINDS = (
    "HelmRelease",
    "Kustomization",
    "OCIRepository",
    "GitRepository",
    "HelmRepository",
    "Application",
)


def may_need_schema(folder: Place, kustomization: Object) -> bool:
    patches = kustomization.get("patches") or []
    if not kustomization.keys() <= _FIELDS_WITHOUT_MERGES or not isinstance(patches, list):
        return True
    return not all(_spares_built_in_kinds(folder, each) for each in patches)


def _spares_built_in_kinds(folder: Place, entry: object) -> bool:
    if not isinstance(entry, dict) or not entry.keys() <= {"patch", "path", "target", "options"}:
        return False
    target = entry.get("target")
    if _CUSTOM_GROUP.fullmatch(str(dig(target, "group"))) or dig(target, "kind") in _CUSTOM_KINDS:
        return True
    with suppress(KeyhaulError):
        if path := entry.get("path"):
            text = folder.files.peek(folder.existing_file(str(path)).path).data
        else:
            text = str(entry.get("patch")).encode(errors="replace")
        return all(
            isinstance(patch, list)  # a JSON patch
            or (target is None and _CUSTOM_GROUP.fullmatch(str(dig(patch, "apiVersion")).partition("/")[0]))
            for patch in load_yaml(text)
        )
    return False
