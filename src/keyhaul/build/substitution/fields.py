"""What type a field has.

A rule is the end of a path that starts with the kind. `[]` is any item of a list, and `*` any last key.
"""

import re
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from keyhaul.errors import KeyPath
from keyhaul.model import CRD, Manifest, dig

# Derived from the API server's schema by tests/render/test_substitution_fields.py.
BUILT_IN_RULES = Path(__file__).with_name("built_in_strings.txt")

_BUILT_IN_GROUP = re.compile(
    r"|apps|autoscaling|batch|policy|(admissionregistration|apiextensions|apiregistration|certificates"
    r"|coordination|discovery|events|flowcontrol\.apiserver|networking|node|rbac\.authorization|resource"
    r"|scheduling|storage)\.k8s\.io"
)
# Names that custom resources borrow from Kubernetes, and the fields of Flux and Argo CD.
_CUSTOM_RULES = """
    apiVersion kind name generateName namespace labels.* annotations.* matchLabels.* nodeSelector.*
    matchExpressions.[].key matchExpressions.[].values.[] tolerations.[].key tolerations.[].value
    env.[].value args.[] command.[] image imageName stringData.* secretName serviceAccountName
    storageClassName ingressClassName secretKeyRef.key configMapKeyRef.key headers.[].value
    host hostname hosts.[] hostnames.[] dnsNames.[] commonName url path
    postBuild.substitute.* targetNamespace storageNamespace releaseName namePrefix nameSuffix components.[]
    images.[].newName images.[].newTag patches.[].patch chart.spec.chart chart.spec.version
    ref.branch ref.tag ref.semver ref.commit targetRevision helm.parameters.[].value
"""
# Only a chart knows the types of its values.
_FREE_FORM = (("spec", "values"), ("helm", "valuesObject"))
_BASE64 = (("Secret", "data"), ("ConfigMap", "binaryData"))


class Field(Enum):
    STRING = auto()
    BASE64 = auto()
    TYPED = auto()
    """Its schema asks for a number, a boolean, a list or a map."""
    CHART_VALUE = auto()
    UNKNOWN = auto()


class Fields:
    """`known` gives the objects among which to look for a custom resource's definition."""

    def __init__(self, known: Callable[[], Iterable[Manifest]] = tuple) -> None:
        self._known = known

    def close(self) -> None:
        """Lets go of the render. A values file, which is filled in later, has no custom resources."""
        self._known = tuple

    def at(self, manifest: Manifest, path: KeyPath) -> Field:
        group, kind = manifest.id.type
        if (kind, *path[:-1]) in _BASE64 or path[-1] == "caBundle":
            return Field.BASE64
        if must_be_string(group, kind, path):
            return Field.STRING
        if _BUILT_IN_GROUP.fullmatch(group):
            return Field.TYPED
        if is_free_form(path):
            return Field.CHART_VALUE
        schema = self._schemas.get((manifest.body["apiVersion"], kind))
        for step in path:
            if isinstance(step, int):
                schema = dig(schema, "items")
            else:
                schema = dig(schema, "properties", step) or dig(schema, "additionalProperties")
        if not dig(schema, "type"):
            return Field.UNKNOWN
        if dig(schema, "type") != "string":
            return Field.TYPED
        return Field.BASE64 if dig(schema, "format") == "byte" else Field.STRING

    @cached_property
    def _schemas(self) -> dict[tuple[str, str], object]:
        schemas = {}
        for spec in (each.body.get("spec") for each in self._known() if each.id.type == CRD):
            versions = dig(spec, "versions")
            for version in versions if isinstance(versions, list) else ():
                api_version = f"{dig(spec, 'group')}/{dig(version, 'name')}"
                schemas[api_version, str(dig(spec, "names", "kind"))] = dig(
                    version, "schema", "openAPIV3Schema"
                )
        return schemas


def is_free_form(path: KeyPath) -> bool:
    return any(pair in _FREE_FORM for pair in pairwise(path))


def must_be_string(group: str, kind: str, path: KeyPath) -> bool:
    steps = (kind, *("[]" if isinstance(step, int) else step for step in path))
    is_built_in = _BUILT_IN_GROUP.fullmatch(group) is not None
    if not is_built_in and is_free_form(steps):
        return False
    rules = _rules(is_built_in)
    spellings = [steps] if isinstance(path[-1], int) else [steps, (*steps[:-1], "*")]
    return any(each[start:] in rules for each in spellings for start in range(len(steps)))


@cache
def _rules(is_built_in: bool) -> frozenset[tuple[str, ...]]:
    text = BUILT_IN_RULES.read_text(encoding="utf-8") if is_built_in else _CUSTOM_RULES
    return frozenset(tuple(rule.split(".")) for rule in text.split())
