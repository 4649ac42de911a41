"""`patches`. A merge is made only where no schema has a say: maps merge, and a list replaces a list."""

import re
from collections.abc import Callable
from typing import Any

from keyhaul.build.kustomize.in_process.fields import typed, with_fields
from keyhaul.build.kustomize.in_process.operations import apply_operations
from keyhaul.build.kustomize.in_process.resources import Resource, pairs_in
from keyhaul.model import Object
from keyhaul.yamlio.doubt import DoubtError, Effort, require
from keyhaul.yamlio.kyaml import BLANK, FlowMap, check_foldable, copied, read, read_list
from keyhaul.yamlio.objects import find_leaf

_TARGET_FIELDS = {"group", "version", "kind", "name", "namespace"}
# Both RE2 and Python read these alike, and quickly.
_WORD = r"[\w.-]{0,253}"
_PATTERN = re.compile(rf"{_WORD}(?:\.\*{_WORD})?|[\w.|-]*|\([\w.|-]*\)", re.ASCII)
_LIST = re.compile(rb"(?>(?:---)? *+(?:#.*)?\r?\n)*+ *(?:-\s|\[)")
_NO_SCHEMA = re.compile(r"(?:(?!.*\.k8s\.io/)[^/.]*+\.[^/]*+|gateway\.networking\.k8s\.io)/[^/]*")


def apply_patch(
    resources: list[Resource], value: Any, content: Callable[[str], bytes], effort: Effort
) -> None:
    entry = with_fields(value, {"patch", "path", "target"})
    require(("patch" in entry) != ("path" in entry), "a patch that is given twice, or not at all")
    text = (
        content(typed(entry["path"], str)) if "path" in entry else typed(entry["patch"], str).strip().encode()
    )
    if _LIST.match(text):
        require("target" in entry, "a JSON patch with no target")
        operations = read_list(text, effort)
        effort.spend(len(resources))
        for each in _selected(resources, entry["target"]):
            effort.hold(len(str(operations)) // 10)
            effort.spend(len(str(each.body)) // 100)
            apply_operations(each, operations)
        return
    patches = list(map(_as_merge, read(text, effort)))
    require(len(patches) == 1 or (patches and "target" not in entry), "no patch, or several for one target")
    for patch in patches:
        effort.spend(len(resources))
        if "target" in entry:
            chosen = _selected(resources, entry["target"])
        else:
            chosen = [each for each in resources if each.has_had(patch)]
            require(len(chosen) == 1, "a patch that fits no object, or several")
        for each in chosen:
            effort.hold(len(str(patch.body)) // 10)
            _Merge(effort, has_comments=b"#" in text).into(each, patch)


def _as_merge(body: Object) -> Resource:
    """Looks at it as it was written, since a Resource drops annotations that are null."""
    require(find_leaf(body, lambda leaf: leaf is BLANK) is None, "a blank in a patch")
    metadata = typed(body.get("metadata"), dict)
    require(metadata.get("labels", True), "a patch that clears labels")
    require(metadata.get("annotations", {}) is not None, "a patch that clears annotations")
    pairs_in(metadata.get("labels"))
    return Resource(body)


def _selected(resources: list[Resource], value: Any) -> list[Resource]:
    target = {name: typed(each, str) for name, each in with_fields(value, _TARGET_FIELDS).items()}
    require(all(map(_PATTERN.fullmatch, target.values())), "a target's pattern")
    patterns = {name: re.compile(each) for name, each in target.items() if each}

    def fits(resource: Resource, name: str) -> bool:
        holders = (resource.first_id, resource.id) if name in ("name", "namespace") else (resource,)
        return any(patterns[name].fullmatch(getattr(each, name)) for each in holders)

    return [each for each in resources if all(fits(each, name) for name in patterns)]


class _Merge:
    def __init__(self, effort: Effort, *, has_comments: bool) -> None:
        self._effort, self._has_comments = effort, has_comments

    def into(self, resource: Resource, patch: Resource) -> None:
        require(not resource.shares_values, "a patch after commonAnnotations")
        changes = copied(patch.body)
        del changes["apiVersion"], changes["kind"], changes["metadata"]["name"]
        changes["metadata"].pop("namespace", None)
        require(not (self._has_comments and isinstance(resource.metadata, FlowMap)), "a comment in brackets")
        self._maps(resource.body, changes, has_schema=False)
        resource.tidy_annotations()

    def _maps(self, ours: Object, changes: Object, *, has_schema: bool) -> None:
        """kustomize walks all of the object's maps, and looks for a schema in each that names a type."""
        self._effort.spend(len(ours) + len(changes))
        require("$patch" not in ours and "$patch" not in changes, "a $patch directive")
        require(not (changes and self._has_comments and isinstance(ours, FlowMap)), "a comment in brackets")
        has_schema = has_schema or _may_have_schema(ours) or _may_have_schema(changes)
        for key in [*ours, *(key for key in changes if key not in ours)]:
            old, new = ours.get(key), changes.get(key)
            if has_schema and (isinstance(old, list) or isinstance(new, list)):
                raise DoubtError("a patch of a built-in kind with lists")
            if key not in changes:
                if old is BLANK:
                    del ours[key]
                elif isinstance(old, dict):
                    self._maps(old, {}, has_schema=has_schema)
            elif new is None:
                ours.pop(key, None)
            elif isinstance(new, dict):
                self._maps(typed(ours.setdefault(key, type(new)()), dict), new, has_schema=has_schema)
            else:
                if key in ours:
                    self._check_replaces(old, new)
                ours[key] = new

    def _check_replaces(self, old: Any, new: Any) -> None:
        """The new value takes the old one's style, so a number would get its quotes."""
        is_same_type = type(old) is type(new) or {type(old), type(new)} <= {bool, int, float}
        require(is_same_type, "a patch that changes a type")
        if isinstance(new, str):
            check_foldable(new)
        require(not (isinstance(new, list) and self._has_comments), "a comment in brackets")


def _may_have_schema(body: Object) -> bool:
    return "kind" in body and "apiVersion" in body and not _NO_SCHEMA.fullmatch(str(body["apiVersion"]))
