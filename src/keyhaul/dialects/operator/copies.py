"""The annotations by which a ResourceSet's objects take data, or a checksum of it, from others."""

import base64
import hashlib
import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.operator.policy import GROUP, annotation
from keyhaul.errors import InputError, KeyPath, RejectedError, located
from keyhaul.model import SECRET, Manifest, Mask, Object, ObjectId, dig
from keyhaul.yamlio.objects import leaves, load_yaml

_CONFIG_MAP = ("", "ConfigMap")
_NAME = r"([^/\s]+)/([^/\s]+?)"
_CHECKSUM_FROM = ("metadata", "annotations", f"{GROUP}/checksumFrom")
_UNKEYED = "sha256:"
_ONLY_IN_A_CLUSTER = "its data is in an object that only a cluster has"


class _UnreadError(Exception):
    pass


class Copies:
    def __init__(self, context: Context, lookup: Lookup) -> None:
        self._context, self._lookup = context, lookup
        self._own = Lookup((), lookup.default_namespace, context.files.redactor)
        self.unread: set[ObjectId] = set()
        """What the repository lacks, if there is no cluster to ask."""
        self.sums_secrets = False

    def resolve(self, manifests: list[Manifest]) -> list[Manifest]:
        namespace = self._lookup.default_namespace
        self._own.add(filter(is_complete, manifests), namespace)
        manifests = [each if is_complete(each) else self._with_data(each) for each in manifests]
        self._own.add((each for each in manifests if not each.is_placeholder), namespace)
        return list(map(self._with_checksums, manifests))

    def _with_data(self, manifest: Manifest) -> Manifest:
        with located(manifest.file, manifest.line, str(manifest.id)):
            if not isinstance(manifest.body.get("data") or {}, dict):
                raise InputError("this must be a map", key_path=("data",))
            try:
                if annotation(manifest.body, "copyFrom"):
                    manifest = self._copied(manifest)
                if manifest.id.type == _CONFIG_MAP and annotation(manifest.body, "convertKubeConfigFrom"):
                    manifest = self._converted(manifest)
            except _UnreadError:  # so that no unit takes it for an empty one
                return replace(manifest, unsent=_ONLY_IN_A_CLUSTER, is_placeholder=True, is_unresolved=True)
        return manifest

    def _holder_of(self, source: ObjectId) -> Lookup:
        """A tenant needs the right to read it, even if it is taken from the repository."""
        if source in self._own.rendered:
            return self._own
        context, lookup = self._context, self._lookup
        for account in context.settings.accounts() if context.settings.cluster else ():
            if why := context.ask_the_cluster(_refusal, account, source):
                hint = "grant it that right; a dry run cannot count on a grant that is not applied yet"
                raise RejectedError(f"{source} is not read: {why}", hint=hint)
        if lookup.find(source) is None:
            if lookup.cluster:
                raise lookup.missing(source)
            self.unread.add(source)
            raise _UnreadError
        is_empty = source in lookup.rendered and not lookup.data(source)
        if is_empty and lookup.cluster and (live := lookup.cluster(source)):  # a controller fills it in
            body = {"apiVersion": "v1", "kind": source.kind, **live}
            return Lookup([Manifest(body, "", None, Mask())], source.namespace, context.files.redactor)
        return lookup

    def _copied(self, manifest: Manifest) -> Manifest:
        source = ObjectId(*manifest.id.type, *_reference(manifest, "copyFrom", _NAME))
        holder = self._holder_of(source)
        original, declared = holder.find(source) or {}, holder.rendered.get(source)
        body, mask = dict(manifest.body), manifest.mask
        if source.type == SECRET:
            entries = holder.data(source) or {}
            body.pop("stringData", None)
            encoded = {key: base64.b64encode(value).decode() for key, value in entries.items()}
            body["data"] = {**(body.get("data") or {}), **encoded}
            body.setdefault("type", original.get("type") or "Opaque")
        else:
            body["data"] = original.get("data") or {}
            if original.get("binaryData"):
                body["binaryData"] = original["binaryData"]
        for part in ("data", "binaryData") if declared and declared.mask else ():
            assert declared
            mask |= declared.mask.below(part).under(part)
        is_unresolved = manifest.is_unresolved or bool(declared and declared.is_unresolved)
        return replace(manifest, body=body, mask=mask, is_unresolved=is_unresolved)

    def _converted(self, manifest: Manifest) -> Manifest:
        namespace, name, key = _reference(manifest, "convertKubeConfigFrom", rf"{_NAME}(?::([^:/]*))?")
        source = ObjectId(*SECRET, namespace, name)
        entries = self._holder_of(source).data(source) or {}
        keys = [key] if key else ["kubeconfig", "value"]
        if (text := next((entries[each] for each in keys if each in entries), None)) is None:
            raise InputError(f"{source} has no key {' or '.join(keys)}")
        try:
            cluster = load_yaml(text)[0]["clusters"][0]["cluster"]
            authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
            found = {"address": cluster["server"], "ca.crt": authority}
        except (InputError, LookupError, TypeError, ValueError):
            found = {}
        if not (found and all(each and isinstance(each, str) for each in found.values())):
            raise InputError(f"{source} holds no kubeconfig with a server and certificate-authority-data")
        self._context.files.redactor.learn(found.values)
        own = manifest.body.get("data") or {}
        mask = manifest.mask | Mask(frozenset(("data", each) for each in found if each not in own))
        return replace(manifest, body=manifest.body | {"data": found | own}, mask=mask)

    def _with_checksums(self, manifest: Manifest) -> Manifest:
        for path, listed, place in _requests(manifest.body):
            try:
                with located(manifest.file, manifest.line, str(manifest.id)):
                    checksum, is_secret = self._checksum(listed, path)
            except _UnreadError:
                manifest = replace(manifest, is_unresolved=True)
                continue
            mask = manifest.mask | Mask(frozenset([place] * is_secret))
            if is_secret:
                self.sums_secrets = True
                self._context.files.redactor.learn([checksum].copy)
            manifest = replace(manifest, body=with_leaf(manifest.body, place, checksum), mask=mask)
        return manifest

    def _checksum(self, listed: str, path: KeyPath) -> tuple[str, bool]:
        digest, is_secret = hashlib.sha256(), False
        for reference in filter(None, map(str.strip, listed.split(","))):
            if not (found := re.fullmatch(f"(ConfigMap|Secret)/{_NAME}", reference)):
                raise InputError(
                    "each entry is ConfigMap/NAMESPACE/NAME or Secret/NAMESPACE/NAME", key_path=path
                )
            source = ObjectId("", *found.groups())
            holder = self._holder_of(source)
            digest.update(reference.encode() + b"\0")
            for key, value in sorted((holder.data(source) or {}).items()):
                digest.update(b"%b\0%b\0" % (key.encode(), value))
                is_secret |= holder.is_secret(source, key)
        return _UNKEYED + digest.hexdigest(), is_secret


def _requests(body: Object) -> list[tuple[KeyPath, str, KeyPath]]:
    """The path and value of each checksumFrom, and the path of its checksum."""
    return [
        (path, listed, (*path[:-1], f"{GROUP}/checksum"))
        for path, listed in leaves(body)
        if path[-3:] == _CHECKSUM_FROM and listed and isinstance(listed, str)
    ]


def unkeyed_checksums(manifest: Manifest) -> dict[KeyPath, str]:
    """Those of secrets."""
    if not manifest.mask:
        return {}
    places = {place for _, _, place in _requests(manifest.body) if manifest.mask.hides(place)}
    found = leaves(manifest.body) if places else ()
    return {path: str(text) for path, text in found if path in places and str(text).startswith(_UNKEYED)}


def is_complete(manifest: Manifest) -> bool:
    """Whether it takes no data from another object."""
    names = {SECRET: ["copyFrom"], _CONFIG_MAP: ["copyFrom", "convertKubeConfigFrom"]}
    return not any(annotation(manifest.body, name) for name in names.get(manifest.id.type, ()))


def _reference(manifest: Manifest, name: str, pattern: str) -> tuple[Any, ...]:
    if not (found := re.fullmatch(pattern, annotation(manifest.body, name))):
        raise InputError("it must be NAMESPACE/NAME", key_path=("metadata", "annotations", f"{GROUP}/{name}"))
    return found.groups()


def _refusal(context: Context, account: tuple[str, str], source: ObjectId) -> str:
    """To be told that it is not there is to have the right."""
    assert context.settings.cluster
    if {source.namespace, source.name} & {".", ".."}:
        return "no object has such a name"
    namespace, name = quote(source.namespace, safe=""), quote(source.name, safe="")
    path = f"/api/v1/namespaces/{namespace}/{source.kind.lower()}s/{name}"
    (reply,) = context.settings.cluster.replies((account,), [path])
    return "" if reply.status in (200, 404) else str(dig(reply.body, "message"))


def with_leaf(value: Any, path: KeyPath, leaf: str) -> Object:
    changed: Any = value.copy()
    changed[path[0]] = with_leaf(value[path[0]], path[1:], leaf) if path[1:] else leaf
    result: Object = changed
    return result
