"""`configMapGenerator` and `secretGenerator`, and the hashes in their names."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from keyhaul.build.kustomize.in_process.fields import listed, typed, with_fields
from keyhaul.build.kustomize.in_process.resources import Resource, pairs_in
from keyhaul.model import Object
from keyhaul.yamlio.doubt import require
from keyhaul.yamlio.kyaml import as_text, check_key, check_text

_FIELDS = {"name", "namespace", "behavior", "literals", "files", "envs", "options"}
_OPTIONS = {"labels", "annotations", "disableNameSuffixHash", "immutable"}
_KEY = re.compile(r"[\w.-]+", re.ASCII)
_LONGEST_ENV_LINE = 16_000  # characters; kustomize stops reading at a line of 64 KiB
_BASE64_WIDTH = 70
_GO_ESCAPES = {ord(each): f"\\u{ord(each):04x}" for each in "<>&"}
_NO_WORDS = str.maketrans("013ae", "ghkmt")


def options_in(value: Any) -> Object:
    options = with_fields(value, _OPTIONS)
    for name, each in options.items():
        pairs_in(each) if name in ("labels", "annotations") else typed(each, bool)
    return options


def generate(kind: str, value: Any, shared: Object, content: Callable[[str], bytes]) -> Resource:
    entry = with_fields(value, _FIELDS | ({"type"} if kind == "Secret" else set()))
    require(entry.get("behavior", "create") == "create", "a generator that merges or replaces")
    own = options_in(entry.get("options"))
    metadata: Object = {name: entry[name] for name in ("name", "namespace") if name in entry}
    for name in ("labels", "annotations"):
        if pairs := {**shared.get(name, {}), **own.get(name, {})}:
            metadata[name] = pairs
    data: dict[str, str] = {}
    for key, held in _entries(entry, content):
        check_key(key)
        require(_KEY.fullmatch(key) and key not in data, "an unusual key")
        data[key] = _wrapped(held) if kind == "Secret" else as_text(held)
        check_text(data[key])
    require(data, "a generator with no data")
    body: Object = {"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data}
    if kind == "Secret":
        body["type"] = typed(entry.get("type", ""), str) or "Opaque"
    if shared.get("immutable") or own.get("immutable"):
        body["immutable"] = True
    resource = Resource(body)
    resource.needs_hash = not (shared.get("disableNameSuffixHash") or own.get("disableNameSuffixHash"))
    return resource


def _entries(entry: Object, content: Callable[[str], bytes]) -> Iterator[tuple[str, bytes]]:
    for path in listed(entry.get("envs"), str):
        for line in as_text(content(path)).split("\n"):
            require(len(line) < _LONGEST_ENV_LINE, "a long line")
            if line.lstrip(" \t")[:1] not in ("", "#"):
                key, _, value = line.lstrip(" \t").partition("=")
                yield key, value.encode()
    for literal in listed(entry.get("literals"), str):
        key, equals, value = literal.partition("=")
        require(equals, "a literal with no value")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        yield key, (value[1:-1] if is_quoted else value).encode()
    for source in listed(entry.get("files"), str):
        require(source.count("=") == 1, "an unusual path")  # the stager has given each its key
        key, path = source.split("=")
        yield key, content(path)


def _wrapped(data: bytes) -> str:
    text = base64.b64encode(data).decode()
    if len(text) < _BASE64_WIDTH:
        return text
    return "".join(f"{text[at : at + _BASE64_WIDTH]}\n" for at in range(0, len(text), _BASE64_WIDTH))


def add_hash(resource: Resource) -> None:
    body = resource.body
    hashed = {"kind": resource.kind, "name": "", "data": body.get("data")}
    require(body.keys().isdisjoint(("binaryData", "stringData")), "a patch of generated data")
    require(
        all(type(each) is str for each in typed(hashed["data"], dict).values()), "a patch of generated data"
    )
    if resource.kind == "Secret":
        hashed["type"] = typed(body.get("type"), str)
    text = json.dumps(hashed, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    digest = hashlib.sha256(text.translate(_GO_ESCAPES).encode()).hexdigest()
    resource.earlier_ids.append(resource.id)
    resource.metadata["name"] += "-" + digest[:10].translate(_NO_WORDS)
