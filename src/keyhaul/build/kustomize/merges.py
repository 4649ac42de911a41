"""Gives back the keys that `behavior: merge` drops: kustomize merges `data`, but not `stringData`.

To move those keys into `data` beforehand would change hash suffixes, and hide them from patches and from
substitution. So this follows each Secret through the staged layers, and patches them in after the merge.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from keyhaul.build.kustomize.batch import Contents
from keyhaul.build.kustomize.references import KUSTOMIZATION_NAMES, spellings
from keyhaul.build.problems import DroppedKeysError
from keyhaul.errors import InputError
from keyhaul.model import Object, dig
from keyhaul.yamlio.objects import dump_yaml, load_yaml

_BEHAVIOR = "kustomize.config.k8s.io/behavior"
_MERGES = re.compile(rb"""(?i)behavior["']?\s*:\s*["']?merge""")
_COMPONENT = "./.keyhaul-merged-keys"


@dataclass(repr=False, eq=False)
class _Secret:
    ids: list[tuple[str, str]]
    """Each namespace and name that it has had. kustomize finds it by any of them."""
    strings: Object
    dropped: set[str] = field(default_factory=set)
    """Those of `strings` that the generators of the current layer have dropped."""
    is_known: bool = True
    """False once its stringData may have been changed in a way that is not followed here."""


def with_merged_keys(contents: Contents, top: str) -> Contents:
    if not any(merges(data) for _, data in contents):
        return contents
    layers = _Layers(dict(contents))
    layers.accumulate(top, [])
    return tuple((layers.files | layers.amended).items())


def merges(text: bytes) -> bool:
    return bool(_MERGES.search(text))


def keys_to_inherit(contents: Contents, top: str, generated: Object) -> Object:
    """What the top layer's merge of this Secret would drop, for a plugin that can only print it."""
    layers = _Layers(dict(contents))
    layers.accumulate(top, [])
    wanted = _new(generated).ids[0]
    return next((strings for folder, ids, strings in layers.restored if folder == top and wanted in ids), {})


class _Layers:
    """Whatever is malformed is passed over, for kustomize to report."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.amended: dict[str, bytes] = {}
        self.restored: list[tuple[str, list[tuple[str, str]], Object]] = []
        self._has_charts = self._renames = False

    def accumulate(self, folder: str, secrets: list[_Secret]) -> list[_Secret]:
        """In kustomize's order. A component starts with the Secrets of the layer that includes it."""
        for layer in self._documents(folder, KUSTOMIZATION_NAMES[0]):
            for path in _items(layer, str, "resources", "bases"):
                secrets += self.accumulate(_joined(folder, path), [])
                secrets += [_new(each) for each in self._documents(folder, path) if _is_secret(each)]
            self._has_charts |= bool(_items(layer, dict, "helmCharts"))
            for body, own_keys in self._generated(folder, layer):
                self._require_known_base(body, secrets)
                _absorb(secrets, body, own_keys)
            self._restore(folder, layer, [each for each in secrets if each.dropped])
            for path in _items(layer, str, "components"):
                self.accumulate(_joined(folder, path), secrets)
            self._transform(folder, layer, secrets)
        return secrets

    def _require_known_base(self, body: Object, secrets: list[_Secret]) -> None:
        new = _new(body)
        if dig(body, "metadata", "annotations", _BEHAVIOR) != "merge" or any(
            new.ids[0] in each.ids for each in secrets
        ):
            return
        if self._renames and any(each.strings for each in secrets):
            raise _unsure(new, "a transformer has renamed it")
        if self._has_charts and any(
            "/templates/" in path and b"stringData" in data for path, data in self.files.items()
        ):
            raise _unsure(new, "it comes from a chart that writes stringData")

    def _documents(self, folder: str, path: str) -> list[Object]:
        return _maps(self.files.get(_joined(folder, path), b""))

    def _text(self, folder: str, path_or_text: str) -> bytes:
        return self.files.get(_joined(folder, path_or_text), path_or_text.encode(errors="replace"))

    def _generated(self, folder: str, layer: Object) -> Iterator[tuple[Object, set[str]]]:
        """Each Secret, with the keys of its `data`."""
        for generator in _items(layer, dict, "secretGenerator"):
            yield self._built_in(folder, generator, generator)
        for entry in _items(layer, str, "generators"):
            for config in _maps(self._text(folder, entry)):
                if config.get("kind") == "SecretGenerator":
                    yield self._built_in(folder, config, _map(config, "metadata") | config)
                elif config.get("kind") == "Generated":
                    found = self._documents(folder, str(config.get("argsOneLiner")))
                    yield from ((each, set(_map(each, "data"))) for each in found if _is_secret(each))

    def _built_in(self, folder: str, generator: Object, named: Object) -> tuple[Object, set[str]]:
        lines = _items(generator, str, "literals", "files")
        for path in [*_items(generator, str, "envs"), str(generator.get("env"))]:
            lines += self.files.get(_joined(folder, path), b"").decode("utf-8-sig", "replace").split("\n")
        metadata = {"name": named.get("name"), "namespace": named.get("namespace")}
        body = {"metadata": metadata | {"annotations": {_BEHAVIOR: generator.get("behavior")}}}
        return body, {line.partition("=")[0].strip() for line in lines}

    def _restore(self, folder: str, layer: Object, secrets: list[_Secret]) -> None:
        """By a component, since those run after the generators and before all else."""
        if not secrets:
            return
        patches = []
        for secret in secrets:
            namespace, name = secret.ids[-1]
            patch = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}}
            strings = {key: secret.strings[key] for key in sorted(secret.dropped)}
            patches.append({"patch": dump_yaml([patch | {"stringData": strings}])})
            self.restored.append((folder, list(secret.ids), strings))
            secret.dropped = set()
        component = {
            "apiVersion": "kustomize.config.k8s.io/v1alpha1",
            "kind": "Component",
            "patches": patches,
        }
        amended = {key: value for key, value in layer.items() if key not in spellings(layer, "components")}
        amended["components"] = [_COMPONENT, *_items(layer, str, "components")]
        for where, document in ((_joined(folder, _COMPONENT), component), (folder, amended)):
            path, data = _joined(where, KUSTOMIZATION_NAMES[0]), dump_yaml([document]).encode()
            if self.amended.setdefault(path, data) != data:
                raise _unsure(secrets[0], "one component merges into it and into another Secret")

    def _transform(self, folder: str, layer: Object, secrets: list[_Secret]) -> None:
        if not secrets:
            return
        patches = [{"patch": each} for each in _items(layer, str, "patchesStrategicMerge")]
        for entry in [*patches, *_items(layer, dict, "patches", "patchesJson6902")]:
            text = self._text(folder, str(entry.get("path") or entry.get("patch")))
            if b"stringData" in text or b"$patch" in text:
                _patch(secrets, text, _map(entry, "target"))
        for secret in secrets:
            namespace, name = secret.ids[-1]
            namespace = _word(layer, "namespace") or namespace
            prefixed = _word(layer, "namePrefix") + name
            secret.ids += [
                (namespace, each) for each in (name, prefixed, prefixed + _word(layer, "nameSuffix"))
            ]
        replacements = _items(layer, dict, "replacements")
        for entry in list(replacements):
            replacements += self._documents(folder, str(entry.get("path")))
        for entry in _items(layer, str, "transformers"):
            for config in _maps(self._text(folder, entry)):
                self._renames |= str(config.get("kind")).startswith(("Prefix", "Suffix", "Namespace"))
                replacements += _items(config, dict, "replacements")
                paths = [*_items(config, str, "paths"), str(config.get("path") or config.get("patch"))]
                for text in (self._text(folder, path) for path in paths):
                    _patch(secrets if b"stringData" in text else [], text, _map(config, "target"))
        for target in (each for entry in replacements for each in _items(entry, dict, "targets")):
            if "stringData" in str(target.get("fieldPaths")):
                for secret in _selected(secrets, _map(target, "select")):
                    secret.is_known = False


def _absorb(secrets: list[_Secret], body: Object, own_keys: set[str]) -> None:
    new, behavior = _new(body), dig(body, "metadata", "annotations", _BEHAVIOR)
    old = next((each for each in secrets if new.ids[0] in each.ids), None)
    if old is None or behavior not in ("merge", "replace"):
        secrets.append(new)
        return
    if behavior == "merge" and not old.is_known:
        raise _unsure(old, "a patch or a replacement has changed its stringData")
    inherited = old.strings.keys() - new.strings.keys() - own_keys if behavior == "merge" else set()
    old.strings = {key: old.strings[key] for key in inherited} | new.strings
    old.dropped, old.is_known = inherited, True


def _patch(secrets: list[_Secret], text: bytes, target: Object) -> None:
    is_followed = target.keys() <= {"group", "version", "kind", "name", "namespace"}
    for patch in _loaded(text):
        if target:
            found = _selected(secrets, target)
        else:
            found = [each for each in secrets if _is_secret(patch) and _new(patch).ids[0] in each.ids]
        for secret in found:
            if is_followed and dig(patch, "$patch") == "delete":
                secrets.remove(secret)
            elif not (is_followed and _change(secret.strings, patch)):
                secret.is_known = False


def _change(strings: Object, patch: object) -> bool:
    """False for a patch that does more than set and remove whole keys."""
    if isinstance(patch, dict):
        changes = patch.get("stringData", {})
        if "$patch" in patch or not isinstance(changes, dict) or "$patch" in changes:
            return False
    else:
        changes = {}
        for operation in patch if isinstance(patch, list) else ():
            _, _, key = str(dig(operation, "path")).partition("/stringData/")
            if key and operation.get("op") in ("add", "replace", "remove"):
                changes[key] = operation.get("value")
            elif "stringData" in str(operation) and dig(operation, "op") != "test":
                return False
    strings.update(changes)
    for key in [key for key, value in changes.items() if value is None]:
        del strings[key]
    return True


def _selected(secrets: list[_Secret], target: Object) -> list[_Secret]:
    import re2

    options = re2.Options()
    options.log_errors = False

    def matches(name: str, text: str) -> bool:
        with suppress(re2.error, UnicodeError):
            return re2.fullmatch(str(target.get(name) or ".*"), text, options) is not None
        return False

    return [
        secret
        for secret in secrets
        if matches("kind", "Secret")
        and any(matches("name", name) for _, name in (secret.ids[0], secret.ids[-1]))
        and any(matches("namespace", namespace) for namespace, _ in (secret.ids[0], secret.ids[-1]))
    ]


def _unsure(secret: _Secret, why: str) -> DroppedKeysError:
    return DroppedKeysError(
        f"the merge into Secret {secret.ids[0][1]} would drop keys of stringData: {why}",
        hint="use a patch in place of the merge, or repeat the base's keys and use behavior: replace",
    )


def _new(body: Any) -> _Secret:
    metadata = _map(body, "metadata")
    object_id = str(metadata.get("namespace") or "default"), str(metadata.get("name"))
    return _Secret([object_id], dict(_map(body, "stringData")))


def _is_secret(body: object) -> bool:
    return (dig(body, "apiVersion"), dig(body, "kind")) == ("v1", "Secret")


def _loaded(data: bytes) -> list[Any]:
    with suppress(InputError):
        return load_yaml(data)
    return []


def _maps(data: bytes) -> list[Object]:
    documents = [each for each in _loaded(data) if isinstance(each, dict)]
    return [*documents, *(item for each in documents for item in _items(each, dict, "items"))]


def _map(parent: object, name: str) -> Object:
    value = dig(parent, name)
    return value if isinstance(value, dict) else {}


def _items(parent: Object, item_type: type, *names: str) -> list[Any]:
    lists = [parent[key] for name in names for key in spellings(parent, name)]
    return [item for each in lists if isinstance(each, list) for item in each if isinstance(item, item_type)]


def _word(layer: Object, name: str) -> str:
    return "".join(str(layer[key] or "") for key in spellings(layer, name)[-1:])


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(f"{folder}/{path}")
