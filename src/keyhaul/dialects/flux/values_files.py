"""Settles the variables in the entries that releases parse as values files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from keyhaul.dialects.helm.release import is_release
from keyhaul.dialects.helm.units import for_its_cluster, release_units, releases_of
from keyhaul.errors import KeyhaulError
from keyhaul.memo import Memo
from keyhaul.model import Manifest, ObjectId, Unit, UnitPolicy, dig


def settle_values_files(units: Sequence[Unit], default_namespace: str, memo: Memo) -> list[KeyhaulError]:
    """After all is rendered, since the release may be in any unit. Returns warnings."""
    keys: defaultdict[ObjectId, set[str]] = defaultdict(set)
    remote = [
        Unit(each.name, [for_its_cluster(each.declared_by)], policy=UnitPolicy(namespace=each.id.namespace))
        for each in units
        if each.runs_on and each.declared_by and each.id and is_release(each.id)
    ]
    for release in releases_of(release_units([*units, *remote], default_namespace)):
        for source in (each for each in release.values_from if not each.target_path):
            keys[ObjectId("", source.kind, source.namespace, source.name)].add(source.key)
    warnings: list[KeyhaulError] = []
    names = {holder.name for holder in keys}
    for unit in units if names else ():
        if not any(each.as_values and each.id.name in names for each in unit.manifests):
            continue
        manifests, errors = [], []
        for each in unit.manifests:
            try:
                read = keys.get(each.placed(unit.policy.namespace or default_namespace), set())
                manifests.append(_settled_once(each, read, memo) if each.as_values and read else each)
            except KeyhaulError as error:
                errors.append(error.at(each.file, each.line, str(each.id)))
        unit.manifests = [] if errors else manifests
        (warnings if unit.policy.paused else unit.errors).extend(errors)
    return warnings


def _settled_once(manifest: Manifest, keys: set[str], memo: Memo) -> Manifest:
    """The memo holds the manifest too, so that no other can get its id."""
    key = "settled", id(manifest), frozenset(keys)
    return memo.get(key, lambda: (manifest, _settled(manifest, keys)))[1]


def _settled(manifest: Manifest, keys: set[str]) -> Manifest:
    body, integers = manifest.body, manifest.integers
    for (field, key), fill in manifest.as_values:
        if key in keys and dig(body, field, key) is not None and (filled := fill()):
            body = body | {field: body[field] | {key: filled[0]}}
            integers += filled[1]
    return replace(manifest, body=body, integers=integers, as_values=())
