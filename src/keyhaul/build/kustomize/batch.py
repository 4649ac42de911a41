"""Gives several small builds to one kustomize, since starting it is most of their cost.

kustomize finishes a build by mending references to objects that were renamed or moved, among all it has.
So only builds with nothing to mend go together. If the joint build fails, each is made alone.
"""

import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from keyhaul.build.kustomize.merge_schema import EMPTY_SCHEMA
from keyhaul.build.parallel import program_slots
from keyhaul.errors import KeyhaulError
from keyhaul.model import Object

Contents = tuple[tuple[str, bytes], ...]
"""Files by their absolute paths in a staged copy."""

_AT_ONCE = 16
_CROWD, _GATHERING_SECONDS = 3, 0.04
_MOST_BYTES = 64 * 1024  # kustomize's time grows with the square of its objects
_MARK = "keyhaul.dev/build"
_LOCAL_FIELDS = {
    *("apiVersion", "kind", "metadata", "resources", "components", "patches", "namespace"),
    *("labels", "commonLabels", "commonAnnotations", "images", "replicas"),
}
# A patch that renames, also with an escaped slash or by replacing the whole object;
# a reference that holds a namespace; kustomize's own marks; our own.
_REACHES_OUT = re.compile(
    rb"/metadata/name\b|path\W+/metadata[\s\"',}]|(?i:allow(?:name|kind)change)|/kind\b"
    rb"|\\(?:/|(?:x|u00|U000000)2[fF])|path\\?[\"']*: *(?:\\?[\"']){2}"
    rb"|subjects|clientConfig|APIService|config\.k8s\.io/(?!v1)|config\.kubernetes\.io/"
    rb"|keyhaul\.dev/build|\0"
)
_MARKED = re.compile(rb"(?m)^(  annotations:\n)?    keyhaul\.dev/build: b(\d+)\n(    )?")
_SET_APART = re.compile(rb"(?m)^(apiVersion: \W?)keyhaul-\d+--")


@dataclass(eq=False, repr=False)
class Job:
    contents: Contents
    top: str
    needs_schema: bool
    output: Future[bytes | None] = field(default_factory=Future)


_waiting: list[Job] = []
_arrivals: deque[float] = deque(maxlen=_CROWD)
_lock = threading.Lock()


def is_self_contained(kustomization: Object) -> bool:
    return kustomization.keys() <= _LOCAL_FIELDS


def build_with_others(job: Job, run: Callable[[Contents, str], bytes]) -> bytes | None:
    """None if it has to be built alone. It waits a moment for company only if builds come in a crowd."""
    if sum(len(data) for _, data in job.contents) > _MOST_BYTES or any(
        _REACHES_OUT.search(data) for _, data in job.contents
    ):
        return None
    with _lock:
        _waiting.append(job)
        _arrivals.append(time.monotonic())
        is_crowded = len(_arrivals) == _CROWD and _arrivals[-1] - _arrivals[0] < 2 * _GATHERING_SECONDS
    with program_slots:
        if is_crowded and job in _waiting and len(_waiting) < _AT_ONCE:
            time.sleep(_GATHERING_SECONDS)
        with _lock:
            alike = [each for each in _waiting if each is not job and each.needs_schema == job.needs_schema]
            batch = [job, *alike][:_AT_ONCE] if job in _waiting else []
            _waiting[:] = [each for each in _waiting if each not in batch]
        if len(batch) == 1:
            return run(job.contents, job.top)
        outputs: list[bytes | None] = [None] * len(batch)
        try:
            outputs = _split(run(_joined(batch), "/all"), len(batch)) if batch else []
        except KeyhaulError:
            pass
        finally:
            for each, output in zip(batch, outputs, strict=True):
                each.output.set_result(output)
    return job.output.result()


def _joined(batch: list[Job]) -> Contents:
    top: Object = {"resources": [f"../{number}{job.top}" for number, job in enumerate(batch)]}
    top |= {} if batch[0].needs_schema else {"openapi": {"path": "schema.json"}}
    text = json.dumps(top, ensure_ascii=False).encode(errors="replace")
    files = [("/all/kustomization.yaml", text), ("/all/schema.json", EMPTY_SCHEMA)]
    for number, job in enumerate(batch):
        own = f"{job.top}/kustomization.yaml"
        files += [
            (f"/{number}{path}", _marking(number, data) if path == own else data)
            for path, data in job.contents
        ]
    return tuple(files)


def _marking(number: int, kustomization: bytes) -> bytes:
    """Adds transformers, which run last, to a kustomization as `dump_yaml` wrote it."""
    mark = {
        "kind": "AnnotationsTransformer",
        "annotations": {_MARK: f"b{number}"},
        "fieldSpecs": [{"path": "metadata/annotations", "create": True}],
    }
    # Two builds may have an object of the same name, above all before substitution.
    apart = {
        "kind": "PrefixTransformer",
        "prefix": f"keyhaul-{number}--",
        "fieldSpecs": [{"path": "apiVersion"}],
    }
    configs = [
        json.dumps({"apiVersion": "builtin", "metadata": {"name": "a"}, **each}) for each in (mark, apart)
    ]
    return f"transformers: {json.dumps(configs)}\n".encode() + kustomization.removeprefix(b"---\n")


def _split(output: bytes, count: int) -> list[bytes | None]:
    documents: list[list[bytes]] = [[] for _ in range(count)]
    for document in filter(None, re.split(rb"(?m)^---\n", output)):
        if not (mark := _MARKED.search(document)):
            return [None] * count
        heading, following = mark[1] or b"", mark[3] or b""
        kept = heading + following if following else b""
        documents[int(mark[2])].append(
            _SET_APART.sub(rb"\1", document[: mark.start()] + kept + document[mark.end() :])
        )
    # kustomize refuses an empty kustomization, but no longer sees one once it is marked.
    return [b"---\n".join(each) or None for each in documents]
