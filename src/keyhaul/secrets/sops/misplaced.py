"""Finds values that a slip in a manifest's spelling or indentation has put out of the rule's reach."""

from collections.abc import Iterator

from keyhaul.errors import KeyPath
from keyhaul.secrets.sops.copies import is_credential
from keyhaul.secrets.sops.real_values import is_real
from keyhaul.secrets.sops.selection import Leaf, Rule, leaves_of
from keyhaul.yamlio.tree import MERGE_KEY, Mapping

MISPLACED = "the value is outside the fields that the rule encrypts, and stays in clear"
PUT_BACK = "correct the spelling or indentation, so that it is under data, stringData or a release's values"

_SECRET_FIELDS = {"apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData"}
_METADATA_FIELDS = {
    *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences"),
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields", "clusterName"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
}
_RELEASE_FIELDS = {"chart", "valuesFrom", "postRenderers"}  # the only ones with keys of the user's choice


def misplaced_values(document: Mapping, rule: Rule) -> Iterator[Leaf]:
    if rule.name != "encrypted_regex":
        return  # the other rules go by marks, which are set on purpose
    leaves = list(leaves_of(document, rule))
    kinds = _kinds(document, ())
    for leaf in leaves:
        start = 0
        while leaf.path[start] == "items" and leaf.path[: start + 2] in kinds:
            start += 2
        kind, path = (
            kinds.get(leaf.path[:start]),
            tuple(each for each in leaf.path[start:] if each != MERGE_KEY),
        )
        value = str(leaf.value)
        if not leaf.selected and kind and path and _is_astray(kind, path, value, rule):
            yield from [leaf] if is_real(str(path[-1]), value) else []


def _kinds(node: object, path: KeyPath) -> dict[KeyPath, str]:
    """Of an object and, if it is a List, of its items. Another group's Secret has other fields."""
    if not isinstance(node, Mapping) or not isinstance(kind := node.get("kind"), str):
        return {}
    is_foreign = kind == "Secret" and "/" in str(node.get("apiVersion"))
    kinds = {path: "other" if is_foreign else kind.lower()}
    items = node.get("items")
    for index, item in (
        enumerate(each for each in items if isinstance(each, Mapping)) if isinstance(items, list) else ()
    ):
        kinds |= _kinds(item, (*path, "items", index))
    return kinds


def _is_astray(kind: str, path: KeyPath, value: str, rule: Rule) -> bool:
    if kind == "secret":
        field, known = (
            (path[1], _METADATA_FIELDS) if path[:-1][:1] == ("metadata",) else (path[0], _SECRET_FIELDS)
        )
        is_unknown = field not in known and not str(field).startswith("$")  # as a patch's directives do
        return is_unknown and (len(value) > 2 or is_credential(path))
    if kind == "helmrelease" and rule.marks_key("values"):
        return is_credential(path) and path[0] != "metadata" and _RELEASE_FIELDS.isdisjoint(path[1:2])
    is_near = len(path) == 1 or (kind == "configmap" and path[0] not in ("metadata", "data", "binaryData"))
    return rule.is_for_manifests and is_near and is_credential(path)
