"""The edits to a generated Application that its set spares. Only an object that Argo CD has left has any."""

from collections.abc import Sequence
from dataclasses import replace

from keyhaul.build.field_paths import Path, jq_paths, pointer_path, unsupported_jq
from keyhaul.build.kept_fields import keep
from keyhaul.build.lookup import Lookup
from keyhaul.build.schema import Spec
from keyhaul.errors import InputError
from keyhaul.model import Manifest, Mask, Object, Skipped, dig
from keyhaul.yamlio.objects import leaves

_OF_METADATA = ("labels", "annotations")


class IgnoredDifferences(Spec, frozen=True):
    name: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()


class PreservedFields(Spec, frozen=True):
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()


def with_edits(
    lookup: Lookup,
    new: Manifest,
    rules: Sequence[IgnoredDifferences],
    preserved: PreservedFields,
    skipped: list[Skipped],
) -> Manifest:
    own = [each for each in rules if each.name in ("", new.id.name)]
    if not lookup.cluster or not (own or preserved.labels or preserved.annotations):
        return new
    if not (found := lookup.cluster(new.placed(lookup.default_namespace))):
        return new
    theirs = {part: entries for part in _OF_METADATA if (entries := dig(found, "metadata", part))}
    rest = {key: each for key, each in new.body["metadata"].items() if key not in _OF_METADATA}
    live = new.body | {"metadata": rest | theirs, "spec": found.get("spec") or {}}
    paths: list[Path] = [
        ("metadata", part, key)
        for part, keys in zip(_OF_METADATA, (preserved.labels, preserved.annotations), strict=True)
        for key in keys
        if key in theirs.get(part, ())
    ]
    for rule in own:
        if any(map(unsupported_jq, rule.jq_path_expressions)):
            raise InputError(
                f"keyhaul cannot tell which fields of {new.id} a jq expression spares",
                key_path=("spec", "ignoreApplicationDifferences"),
                hint="write it as a path, with select() at most, or use jsonPointers",
            )
        paths += map(pointer_path, rule.json_pointers)
        paths += (path for each in rule.jq_path_expressions for path in jq_paths(each))
    body: Object = new.body
    for path in paths:
        body = keep(body, live, path)
    if body == new.body:
        return new
    skipped.append(Skipped(new.file, f"{new.id} keeps the edits that its ApplicationSet spares"))
    return replace(new, body=body, mask=new.mask and new.mask | _changed(body, new.body))


def _changed(body: Object, before: Object) -> Mask:
    """Where a secret was filled in, the cluster may have an earlier one, or have it in another place."""
    known = dict(leaves(before))
    return Mask(frozenset(path for path, value in leaves(body) if known.get(path) != value))
