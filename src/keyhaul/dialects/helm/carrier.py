"""Keeps the Flux and Argo CD objects that a chart emits in Helm's record, and out of the cluster.

They travel in an annotation of an empty list, from which helm makes no object. So each revision has its own,
and a rollback brings them back. Run as a program, this is the last of a release's post-renderers.
"""

import base64
import hmac
import json
import re
import sys
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keyhaul.errors import KeyhaulError, StateError
from keyhaul.masking.witness import Witness
from keyhaul.model import NOTHING_SECRET, Manifest, Mask, Object, ObjectId, dig
from keyhaul.yamlio.objects import dump_yaml, to_object
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import kubectl_dialect

_FLUX_GROUP = re.compile(r"(\w+\.toolkit|\w+\.extensions|helm)\.fluxcd\.io|fluxcd\.controlplane\.io")
_ARGO_KINDS = ("Application", "ApplicationSet", "AppProject")
_IMAGE_UPDATER = ("argocd-image-updater.argoproj.io", "ImageUpdater")
_HOLDERS = (("", "Secret"), ("", "ConfigMap"))
_ANNOTATION = "keyhaul.dev/emitted"
_HELMS_OWN = "postrenderer.helm.sh/postrender-filename"
_TOKEN = re.compile(rf"^ +{re.escape(_ANNOTATION)}: ['\"]?([\w=-]+\.[0-9a-f]{{64}})", re.MULTILINE)
_NEXT_DOCUMENT = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_OF_INTEREST = re.compile(r"fluxcd|argoproj|Secret|ConfigMap")


class UncarriedError(KeyhaulError):
    """Keeps helm from sending such objects, for a chart whose files gave no sign of them."""


@dataclass(frozen=True, repr=False)
class Carrying:
    key: bytes
    """Signs the list. Whoever can write Helm's Secrets must not be able to declare units."""
    witness: str | None = None
    """What the chart prints for decoys. None if it is given no secret."""

    def to_json(self) -> bytes:
        return json.dumps([self.key.hex(), self.witness]).encode()


@dataclass(frozen=True, repr=False)
class Emission:
    """Of one revision."""

    token: str
    objects: list[Manifest] = field(compare=False)
    holders: list[Manifest] = field(compare=False)
    """The chart's Secrets and ConfigMaps that the objects name, or that hold a secret. helm applies these."""


def is_emitted(object_id: ObjectId) -> bool:
    is_argo = object_id.group == "argoproj.io" and object_id.kind in _ARGO_KINDS
    return is_argo or object_id.type == _IMAGE_UPDATER or bool(_FLUX_GROUP.fullmatch(object_id.group))


def lacks_emitted_kind(complaint: str) -> bool:
    """Whether helm has failed for want of the CRD of an object that is not to be sent."""
    found = re.findall(r'no matches for kind "(\w+)" in version "([\w.-]+)/', complaint)
    return any(is_emitted(ObjectId(group, kind, "", "")) for kind, group in found)


def is_declaration(manifest: Manifest) -> bool:
    """A hook of an install or an upgrade counts as an ordinary object."""
    events = str(dig(manifest.body, "metadata", "annotations", "helm.sh/hook") or "install")
    return is_emitted(manifest.id) and ("install" in events or "upgrade" in events)


def split(manifests: list[Manifest]) -> tuple[list[Manifest], list[Manifest]]:
    """As `Emission.objects` and `Emission.holders`."""
    objects = list(filter(is_declaration, manifests))
    text = json.dumps([each.body for each in objects])
    holders = (each for each in manifests if each.id.type in _HOLDERS)
    return objects, [each for each in holders if each.mask or json.dumps(each.id.name) in text]


def carried(stream: str, carrying: Carrying) -> str:
    """All other documents stay as they are written."""
    kept, found = [], list[Manifest]()
    for text in _NEXT_DOCUMENT.split(stream):
        items = _items_in(text)
        manifests = [_manifest(each) for each in items]
        found += filter(None, manifests)
        rest = [
            item for item, each in zip(items, manifests, strict=True) if not (each and is_declaration(each))
        ]
        kept.append(text if len(rest) == len(items) else f"---\n{dump_yaml(rest)}" if rest else "")
    if carrying.witness is not None:
        masks = Witness.of(carrying.witness.encode).masks(found)
        found = [Manifest(each.body, "", None, mask) for each, mask in zip(found, masks, strict=True)]
    objects, holders = split(found)
    if not objects:
        return stream
    packed = json.dumps([list(map(_stored, objects)), list(map(_stored, holders))])
    text = base64.urlsafe_b64encode(zlib.compress(packed.encode())).decode()
    return _with_list("".join(kept), f"{text}.{_signature(text, carrying.key)}")


def with_lists_of(old: str, new: str) -> str:
    """For a manifest that was written anew from the objects of `old`."""
    for token in () if _TOKEN.search(new) else _TOKEN.findall(old):
        new = _with_list(new, token)
    return new


def has_emission(record: Object) -> bool:
    return bool(_TOKEN.search(str(record.get("manifest") or "")))


def emission_of(record: Object, key: bytes) -> Emission | None:
    tokens = _TOKEN.findall(str(record.get("manifest") or ""))
    for token in tokens:
        text, _, signature = token.partition(".")
        if hmac.compare_digest(signature, _signature(text, key)):
            objects, holders = (
                [_restored(str(record.get("namespace")), *each) for each in part]
                for part in json.loads(zlib.decompress(base64.urlsafe_b64decode(text)))
            )
            return Emission(token, objects, holders)
    if tokens:
        raise StateError(
            "what Helm's record says of the units that the chart emits was not written by this sync",
            hint="the next upgrade that succeeds writes it anew",
        )
    return None


def _items_in(text: str) -> list[Any]:
    """Empty if helm is to judge it."""
    if _OF_INTEREST.search(text):
        with suppress(KeyhaulError):
            for body in map(to_object, parse_yaml(text, kubectl_dialect)):
                is_list = str(dig(body, "kind")).endswith("List") and isinstance(dig(body, "items"), list)
                return list(body["items"]) if is_list else [body]
    return []


def _manifest(body: Any) -> Manifest | None:
    identity = dig(body, "apiVersion"), dig(body, "kind"), dig(body, "metadata", "name")
    if not all(isinstance(part, str) and part for part in identity):
        return None
    metadata = dict(body["metadata"])
    if not isinstance(metadata.get("namespace") or "", str):
        return None
    if isinstance(annotations := metadata.get("annotations"), dict):
        metadata["annotations"] = {key: each for key, each in annotations.items() if key != _HELMS_OWN}
        if not metadata["annotations"]:
            del metadata["annotations"]
    return Manifest(body | {"metadata": metadata}, "", None, NOTHING_SECRET)


def _stored(manifest: Manifest) -> list[Any]:
    return [manifest.body, sorted(manifest.mask.values, key=repr), sorted(manifest.mask.keys, key=repr)]


def _restored(namespace: str, body: Object, values: list[Any], keys: list[Any]) -> Manifest:
    mask = Mask(frozenset(map(tuple, values)), frozenset(map(tuple, keys)))
    return in_namespace(Manifest(body, "", None, mask), namespace)


def in_namespace(manifest: Manifest, namespace: str) -> Manifest:
    metadata = manifest.body["metadata"] | {"namespace": manifest.id.namespace or namespace}
    return Manifest(manifest.body | {"metadata": metadata}, "", None, manifest.mask)


def _signature(text: str, key: bytes) -> str:
    return hmac.digest(key, text.encode(), "sha256").hex()


def _with_list(stream: str, token: str) -> str:
    """Two lists, since Helm 4 unwraps one that is the only document."""
    empty = "---\napiVersion: v1\nkind: List\nitems: []\n"
    ended = stream + "\n" * (stream[-1:] not in ("", "\n"))
    return f"{ended}{empty}{empty}metadata:\n  annotations:\n    {_ANNOTATION}: {token}\n"


def main() -> None:
    key, witness = json.loads(Path(sys.argv[1]).read_bytes())
    stream = sys.stdin.buffer.read().decode(errors="surrogateescape")
    result = carried(stream, Carrying(bytes.fromhex(key), witness))
    sys.stdout.buffer.write(result.encode(errors="surrogateescape"))


if __name__ == "__main__":
    main()
