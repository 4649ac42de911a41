"""Runs one keyhaul command and says where its processor time went, for the targets that are missed.

cProfile would triple the cost of Python and leave that of the libraries alone, so only stages are timed.
"""

import functools
import importlib
import json
import resource
import sys
import threading
import time
from collections import Counter

STAGES = {
    "reading files": ["source.folder:FolderSnapshot.content", "source.folder:FolderSnapshot.listing"],
    "parsing YAML": ["yamlio.parse:parse_yaml"],
    "SOPS metadata": ["secrets.sops.container:parse_sops", "secrets.sops.metadata:parse_metadata"],
    "unwrapping data keys": ["secrets.keys.keyring:Keyring.data_key"],
    "decrypting values, and the MAC": ["secrets.sops.decrypt:decrypt_documents"],
    "making and checking objects": ["build.context:Context.remembered"],
    "staging builds, and starting kustomize": [
        "build.kustomize.build:build_kustomization",
        "build.kustomize.build:_Build.manifests",
    ],
    "units, substitution and origins": ["dialects.flux.kustomization:FluxKustomization.render"],
    "planning": ["tree.targets:Targets.of", "apply.plan:make_plan"],
    "masking and writing YAML": ["masking.shown:masked", "yamlio.objects:dump_yaml"],
}
START = "starting Python, and imports"

_seconds = Counter()
_here = threading.local()


def _timed(stage, function):
    """A stage's time leaves out that of the stages inside it."""

    @functools.wraps(function)
    def run(*arguments, **options):
        outer, _here.stage = getattr(_here, "stage", None), stage
        started = time.thread_time()
        try:
            return function(*arguments, **options)
        finally:
            spent, _here.stage = time.thread_time() - started, outer
            _seconds[stage] += spent
            _seconds[outer] -= spent

    return run


class _Timing:
    """Times each stage's functions from the moment that the command imports them."""

    def __init__(self):
        self._load = _timed(START, importlib._bootstrap._load_unlocked)

    def __call__(self, spec):
        module = self._load(spec)
        for stage, targets in STAGES.items():
            for home, _, name in (target.partition(":") for target in targets):
                if spec.name == f"keyhaul.{home}":
                    *owners, last = name.split(".")
                    owner = functools.reduce(getattr, owners, module)
                    setattr(owner, last, _timed(stage, getattr(owner, last)))
        return module


def _run():
    _seconds[START] = time.process_time()
    importlib._bootstrap._load_unlocked = _Timing()
    try:
        importlib.import_module("keyhaul.cli").main()
    finally:
        del _seconds[None]
        _seconds["the rest of keyhaul"] = time.process_time() - _seconds.total()
        _seconds["other programs"] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        print(json.dumps(_seconds), file=sys.stderr)


if __name__ == "__main__":
    _run()
