"""Tells which of a chart's output may be shown.

A template can hash a secret, look one up or draw one at random, and no search for known values finds those.
So a value is shown only if all its words come from the chart or from values that are known to be clear.
"""

import base64
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from keyhaul.errors import KeyPath
from keyhaul.helm.inputs import Inputs
from keyhaul.helm.release import Release
from keyhaul.model import Object, dig
from keyhaul.redact import Redactor
from keyhaul.sync.secret_paths import EVERYTHING, Patterns, covers
from keyhaul.yamlio.objects import leaves, scalar_text

_WORD = re.compile(r"[^\W_]+")
_OF_HELM = "Helm true false"
_LARGEST_SUBCHART = 16 << 20


class Vocabulary:
    def __init__(self, release: Release) -> None:
        self._words: set[str] = set()
        self._own = Redactor()
        self._secret_keys = {str(path[-1]) for path in release.manifest.secret_keys}
        self._own.learn(lambda: self._secret_keys)
        self._add([_OF_HELM, release.name, release.target_namespace])
        self._inputs: Inputs | None = None

    def add_inputs(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._add(map(_as_text, inputs.chart.members.values()))
        for path, value in leaves([inputs.values, list(inputs.post_renderers)]):
            self._add(str(key) for key in path[1:] if key not in self._secret_keys)
            if not inputs.trace.is_secret(path, value):
                self._add([scalar_text(value)])

    def add_stored(self, record: Object, secret_paths: Patterns | None) -> None:
        """With no paths on record, any of its values may have been secret, and so may its chart."""
        patterns = EVERYTHING if secret_paths is None else secret_paths
        chart, inputs = record.get("chart") or {}, self._inputs
        self._add(str(dig(chart, "metadata", name)) for name in ("name", "version", "appVersion"))
        current = dict(leaves(inputs.values)) if inputs else {}
        secrets = []
        for path, value in leaves(record.get("config") or {}):
            if not covers(patterns, path):
                self._add([scalar_text(value), *map(str, path)])
            elif value is not None and (path not in current or current[path] != value):
                secrets.append(scalar_text(value))
            if secret_paths == EVERYTHING:
                secrets += [key for key in path if isinstance(key, str) and not self._knows(key)]
        self._own.learn(lambda: secrets)
        if patterns != EVERYTHING:
            self._add(
                _as_text(base64.b64decode(each.get("data") or "")) for each in chart.get("templates") or ()
            )
            self._add(scalar_text(value) for _, value in leaves(chart.get("values")))

    def is_secret(self, path: KeyPath, value: Any) -> bool:
        text = scalar_text(value)
        if self._inputs and self._inputs.trace.is_secret(path, value):
            return True
        return self._own.finds(text) or not self._knows(text)

    def secret_keys(self, body: Object) -> frozenset[KeyPath]:
        """A template can make a key of a value."""
        paths = {path[:end] for path, _ in leaves(body) for end in range(2, len(path) + 1)}
        inputs = self._inputs
        return frozenset(
            path
            for path in paths
            if isinstance(key := path[-1], str)
            and not self._knows(key)
            and (self._own.finds(key) or (inputs and inputs.trace.is_secret(path, key)))
        )

    def _knows(self, text: str) -> bool:
        return self._words.issuperset(_WORD.findall(text))

    def _add(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._words.update(_WORD.findall(text))


def _as_text(data: bytes) -> str:
    if data.startswith(b"\x1f\x8b"):  # a packaged subchart, whose tar has the text as it is
        with suppress(zlib.error):
            data = zlib.decompressobj(31).decompress(data, _LARGEST_SUBCHART)
    return data.decode(errors="replace")
