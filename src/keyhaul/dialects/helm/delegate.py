"""For clusters that run helm-controller: moves a HelmRelease's values into a Secret, where they may rest."""

import copy
import hashlib
import hmac
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from keyhaul.build.duplicates import fail_duplicates_in_render
from keyhaul.build.lookup import Lookup
from keyhaul.build.rendered import Rendered
from keyhaul.dialects.helm.release import V2_GROUP, ValuesSource, is_release
from keyhaul.dialects.helm.units import read_release
from keyhaul.dialects.helm.values import merge_values
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import NOTHING_SECRET, Manifest, Object, ObjectId, dig, policy
from keyhaul.yamlio.objects import dump_values, leaves

Stamp = Callable[[Manifest, str], str]
"""Changes when the values do, and tells nothing about them."""

_ONLY_READ = ("Bucket", "ExternalArtifact", "ArtifactGenerator")
_VALUES, _VALUES_FROM = ("spec", "values"), ("spec", "valuesFrom")


def values_secret_name(release: str) -> str:
    return f"{release}-keyhaul-values"


def keyed_stamp(key: bytes) -> Stamp:
    return lambda _, values: hmac.digest(key, values.encode(), "sha256")[:6].hex()


def ciphertext_stamp(rendered: Rendered) -> Stamp:
    """With no cluster there is no key to hash under, so it follows the encrypted files instead."""
    files = rendered.context.files

    def stamp(manifest: Manifest, _: str) -> str:
        opened = [file.path for file in files.decrypted()]
        paths = [manifest.file] if manifest.file in opened and not manifest.built_by else opened
        stored = [files.sealed(files.stored_path(path) or path) for path in paths]
        clear = [(path, value) for path, value in leaves(manifest.body) if not manifest.mask.hides(path)]
        return hashlib.sha256(b"".join(stored) + ascii(clear).encode()).hexdigest()[:12]

    return stamp


def delegate_releases(rendered: Rendered, default_namespace: str, stamp: Stamp) -> None:
    lookup = Lookup(rendered.manifests, default_namespace, rendered.redactor)
    for unit in rendered.units:
        manifests = []
        for manifest in unit.manifests:
            try:
                manifests += (
                    _delegated(manifest, lookup, default_namespace, stamp)
                    if is_release(manifest.id) and not manifest.unsent
                    else [manifest]
                )
            except KeyhaulError as error:
                unit.errors.append(error.at(manifest.file, manifest.line, str(manifest.id)))
        unit.manifests = [] if unit.errors else manifests
    _send_sources(rendered, default_namespace)
    fail_duplicates_in_render(rendered.units, for_cluster=rendered.context.settings.for_cluster)


def _send_sources(rendered: Rendered, default_namespace: str) -> None:
    """The controller needs the Buckets and artifacts of its releases, which keyhaul otherwise only reads."""
    placed = [
        (each.placed(unit.policy.namespace or default_namespace), each)
        for unit in rendered.units
        for each in unit.manifests
    ]
    if not any(key.kind in _ONLY_READ and each.unsent for key, each in placed):
        return
    from keyhaul.build.sources.generator import may_be_named

    def names(key: ObjectId, manifest: Manifest, wanted: ObjectId) -> bool:
        if key.kind == "ArtifactGenerator" and (wanted.kind, wanted.namespace) == (
            "ExternalArtifact",
            key.namespace,
        ):
            outputs = _listed(dig(manifest.body, "spec", "artifacts"))
            return any(may_be_named(str(dig(each, "name")), wanted.name) for each in outputs)
        return key[1:] == wanted[1:]

    sources = [(key, each) for key, each in placed if key.kind in (*_ONLY_READ, "HelmChart")]
    due = [(key, each) for key, each in placed if is_release(key) and not each.unsent]
    needed: set[ObjectId] = set()
    while due:
        owner, manifest = due.pop()
        spec = manifest.body.get("spec")
        references = [dig(spec, "chartRef"), dig(spec, "chart", "spec", "sourceRef"), dig(spec, "sourceRef")]
        for reference in filter(None, [*references, *_listed(dig(spec, "sources"))]):
            kind, name = str(dig(reference, "kind")), str(dig(reference, "name"))
            wanted = ObjectId("", kind, str(dig(reference, "namespace") or owner.namespace), name)
            found = [(key, each) for key, each in sources if key not in needed and names(key, each, wanted)]
            needed.update(key for key, _ in found)
            due += found
    for unit in rendered.units:
        namespace = unit.policy.namespace or default_namespace
        unit.manifests = [
            replace(each, unsent=None)
            if each.id.kind in _ONLY_READ and each.placed(namespace) in needed
            else each
            for each in unit.manifests
        ]


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _delegated(manifest: Manifest, lookup: Lookup, default_namespace: str, stamp: Stamp) -> list[Manifest]:
    secret_paths = [path for path, _ in leaves(manifest.body) if manifest.mask.hides(path)]
    for path in secret_paths:
        if path[:2] == ("spec", "postRenderers") and not {"patch", "patchesStrategicMerge"}.isdisjoint(path):
            hint = "keep secrets in values, or leave out --helm-releases delegate"
            raise InputError(
                "an encrypted patch would rest in the cluster outside a Secret", key_path=path, hint=hint
            )
    if not any(path[:2] == _VALUES for path in secret_paths):
        return [manifest]
    body = copy.deepcopy(manifest.body)
    spec, metadata = body["spec"], body["metadata"]
    values = dump_values(spec.pop("values"))
    # The key changes with the values, so the controller sees a new generation.
    name, key = values_secret_name(metadata["name"]), f"values-{stamp(manifest, values)}.yaml"
    references = spec.get("valuesFrom") or []
    if not isinstance(references, list):
        raise InputError("it must be a list", key_path=("spec", "valuesFrom"))
    if manifest.id.group == V2_GROUP:
        late = _beating_inline_values(manifest, lookup, default_namespace)
        ours: Object = {"kind": "Secret", "name": name, "valuesKey": key}
    else:
        late, ours = [], {"secretKeyRef": {"name": name, "key": key}}
    order = [*(index for index in range(len(references)) if index not in late), None, *late]
    spec["valuesFrom"] = [ours if index is None else references[index] for index in order]
    mask = manifest.mask.without(_VALUES, _VALUES_FROM)
    for position, index in enumerate(order):
        if index is not None:
            mask |= manifest.mask.below(*_VALUES_FROM, index).under(*_VALUES_FROM, position)
    where = {"namespace": metadata["namespace"]} if metadata.get("namespace") else {}
    if policy(body, "prune") == "disabled":
        where["annotations"] = {"keyhaul.dev/prune": "disabled"}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, **where},
        "stringData": {key: values},
    }
    return [replace(manifest, body=secret, mask=NOTHING_SECRET), replace(manifest, body=body, mask=mask)]


def _beating_inline_values(manifest: Manifest, lookup: Lookup, default_namespace: str) -> list[int]:
    """The targetPath entries that the controller would let win. They have to follow our Secret."""
    if not any(dig(each, "targetPath") for each in dig(manifest.body, "spec", "valuesFrom") or ()):
        return []
    release = read_release(manifest, default_namespace)

    def text(index: int, source: ValuesSource) -> str:
        if source.target_path:
            return f"\0{index}"
        data = lookup.data(ObjectId("", source.kind, source.namespace, source.name)) or {}
        return data.get(source.key, b"").decode(errors="replace")

    merged: Object = {}
    with suppress(InputError):  # the controller will report it
        merged = merge_values(
            release.values, [(each, text(index, each)) for index, each in enumerate(release.values_from)]
        )
    texts = {value for _, value in leaves(merged) if isinstance(value, str)}
    return [index for index in range(len(release.values_from)) if f"\0{index}" in texts]
