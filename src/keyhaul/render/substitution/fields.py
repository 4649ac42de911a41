"""Which fields must be strings.

A rule is the end of a path that starts with the kind. `[]` is any item of a list, and `*` any last key.
"""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

from keyhaul.errors import KeyPath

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


def must_be_string(group: str, kind: str, path: KeyPath) -> bool:
    steps = (kind, *("[]" if isinstance(step, int) else step for step in path))
    is_built_in = _BUILT_IN_GROUP.fullmatch(group) is not None
    if not is_built_in and any(pair in _FREE_FORM for pair in pairwise(steps)):
        return False
    rules = _rules(is_built_in)
    spellings = [steps] if isinstance(path[-1], int) else [steps, (*steps[:-1], "*")]
    return any(each[start:] in rules for each in spellings for start in range(len(steps)))


@cache
def _rules(is_built_in: bool) -> frozenset[tuple[str, ...]]:
    text = BUILT_IN_RULES.read_text(encoding="utf-8") if is_built_in else _CUSTOM_RULES
    return frozenset(tuple(rule.split(".")) for rule in text.split())
