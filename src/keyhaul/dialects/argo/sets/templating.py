"""Fills parameters into an ApplicationSet's templates. helm, which has sprig, runs the Go ones."""

import base64
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from keyhaul import limits
from keyhaul.build.context import Context
from keyhaul.dialects.argo.sets.parameters import Texts, normalized
from keyhaul.dialects.argo.sets.translation import NO_SUCH_KEY, OnMissingKey, helpers, surely_read, translated
from keyhaul.errors import InputError, LimitError
from keyhaul.model import Object
from keyhaul.yamlio.objects import load_yaml

_OPTIONS: dict[str, OnMissingKey] = {
    "missingkey=default": "invalid",
    "missingkey=invalid": "invalid",
    "missingkey=zero": "zero",
    "missingkey=error": "error",
}
_PATH = r"((?:\.[A-Za-z_][A-Za-z0-9_]*)+)"
_PLAIN_ACTION = re.compile(
    rf'\{{\{{ *(?:{_PATH}|index +{_PATH} +(?:(0|[1-9][0-9]{{0,3}})|"([^"\\\n]*)")) *(\| *normalize *)?\}}\}}'
)
# `tpl` would drop "<no value>". `include` keeps it.
_RUNNER = """\
apiVersion: v1
kind: ConfigMap
data:
{{- range $set := .Values.sets | b64dec | fromJsonArray }}
{{- range until (int $.Values.count) }}
- "{{ include (print "set/templates/_" .) $set | b64enc }}"
{{- end }}
{{- end }}
"""


class _MissingKeyError(InputError):
    pass


class _NotPlainError(Exception):
    pass


def on_missing_key(options: Sequence[str]) -> OnMissingKey:
    if not _OPTIONS.keys() >= set(options):
        raise InputError(f"Go has only {', '.join(_OPTIONS)}", key_path=("spec", "goTemplateOptions"))
    return _OPTIONS[options[-1]] if options else "invalid"


@dataclass(frozen=True, repr=False)
class Templates:
    context: Context
    is_go: bool
    on_missing_key: OnMissingKey = "invalid"

    def fill(self, template: Any, sets: Sequence[Object], where: str = "spec.template") -> list[Any]:
        """One copy for each set of parameters. Keys are templates too."""
        texts: dict[str, None] = {}
        _map_texts(template, lambda text: texts.setdefault(text) or text)
        try:
            columns = self._columns(list(texts), sets)
        except InputError as error:
            error.key_path = (where,)
            raise
        rows = ({text: column[index] for text, column in columns.items()} for index in range(len(sets)))
        return [_map_texts(template, row.__getitem__) for row in rows]

    def with_values(self, sets: list[Object], values: dict[str, str], where: str) -> list[Object]:
        """A generator's `values` are templates over its other parameters."""
        if not values:
            return sets
        rows = self.fill(list(values.values()), sets, f"{where}.values")
        filled = [Texts(zip(values, row, strict=True)) for row in rows]
        if self.is_go:
            return [each | {"values": more} for each, more in zip(sets, filled, strict=True)]
        return [
            each | {f"values.{key}": text for key, text in more.items()}
            for each, more in zip(sets, filled, strict=True)
        ]

    def fill_or_keep(self, text: str, sets: Sequence[Object], where: str) -> list[str]:
        """It stays as it is for a set that lacks a parameter, which a later generator may give."""
        if not self.is_go:
            return self.fill(text, sets, where)
        strict, paths = replace(self, on_missing_key="error"), list[list[str]]()
        with suppress(InputError):  # to run it reports that
            paths = list(surely_read(text))

        def tried(some: list[Object]) -> list[str]:
            try:
                return strict.fill(text, some, where)
            except _MissingKeyError:  # helm does not say for which
                half = len(some) // 2
                return [*tried(some[:half]), *tried(some[half:])] if half else [text]

        hopeful = [all(_has(each, path) for path in paths) for each in sets]
        filled = iter(tried([each for each, is_hopeful in zip(sets, hopeful, strict=True) if is_hopeful]))
        return [next(filled) if is_hopeful else text for is_hopeful in hopeful]

    def _columns(self, texts: list[str], sets: Sequence[Object]) -> dict[str, list[str]]:
        """For each text, its result with each set. Most only name parameters, and need no program."""
        columns, left = {}, limits.OUTPUT_BYTES

        def counted(text: str) -> str:
            nonlocal left
            if (left := left - len(text)) < 0:
                raise LimitError(f"it comes to more than {limits.OUTPUT_BYTES // 2**20} MiB")
            return text

        pieces = _plain_pieces if self.is_go else _tag_pieces
        for text in texts:
            with suppress(_NotPlainError):
                columns[text] = ["".join(map(counted, pieces(text, each))) for each in sets]
        if others := [text for text in texts if text not in columns]:
            results = self._run_helm(others, sets)
            columns |= {text: results[index :: len(others)] for index, text in enumerate(others)}
        return columns

    def _run_helm(self, texts: list[str], sets: Sequence[Object]) -> list[str]:
        from keyhaul.build.charts.chart import Chart
        from keyhaul.dialects.helm.inputs import Inputs
        from keyhaul.dialects.helm.program import HelmError, helm

        members = {"Chart.yaml": "apiVersion: v2\nname: set\nversion: 1.0.0\n", "templates/run.yaml": _RUNNER}
        for index, text in enumerate(texts):
            try:
                members[f"templates/_{index}"] = translated(text, str(index), self.on_missing_key)
            except InputError as error:
                error.message = f"a Go template failed: {error.message}"
                raise
        try:
            members["templates/_helpers"] = helpers(list(sets))
            chart = Chart.of({name: text.encode() for name, text in members.items()})
            values = {"sets": base64.b64encode(msgspec.json.encode(sets)).decode(), "count": len(texts)}
            with helm(self.context.files.redactor, []) as program:
                seconds = self.context.settings.build_seconds / 3
                output = program.evaluate("set", Inputs(chart, values, ()), seconds)
        except UnicodeError:
            raise InputError("a template or a generator's parameter is not UTF-8 text") from None
        except HelmError as error:
            raise _failure(error.words, error.details) from None
        return [base64.b64decode(each).decode(errors="replace") for each in load_yaml(output)[0]["data"]]


def _failure(words: Sequence[str], details: Sequence[str]) -> InputError:
    """helm quotes the rewritten action, which would mean nothing to the user. Its cause comes last."""

    def cause(lines: Sequence[str]) -> tuple[str, ...]:
        return (re.sub(r"^.*(?:\): |>: )", "", lines[-1]) if lines else "",)

    failure = InputError("a Go template failed")
    if cause(words)[0].startswith((NO_SUCH_KEY, "can't evaluate field")):
        failure = _MissingKeyError("it uses a parameter that a generator does not give")
    failure.words, failure.details = cause(words), cause(details)
    return failure


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """As in Argo CD, a map loses its nulls on the way."""
    if isinstance(value, dict):
        kept = ((key, each) for key, each in value.items() if each is not None)
        return {_map_texts(key, change): _map_texts(each, change) for key, each in kept}
    if isinstance(value, list):
        return [_map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) and "{{" in value else value


def _has(value: Any, path: Sequence[str]) -> bool:
    for step in path:
        if not isinstance(value, dict) or step not in value:
            return False
        value = value[step]
    return True


def _tag_pieces(text: str, parameters: Object) -> list[str]:
    """A tag that names no parameter stays, since it may be for a chart."""
    pieces, position = [], 0
    while (start := text.find("{{", position)) >= 0 and (end := text.find("}}", start + 2)) >= 0:
        value = parameters.get(text[start + 2 : end].strip())
        pieces += [text[position:start], value if isinstance(value, str) else text[start : end + 2]]
        position = end + 2
    return [*pieces, text[position:]]


def _plain_pieces(text: str, parameters: Object) -> list[str]:
    pieces, position = [], 0
    while (start := text.find("{{", position)) >= 0:
        if not (action := _PLAIN_ACTION.match(text, start)):
            raise _NotPlainError
        path, indexed, number, key, normalizes = action.groups()
        value: Any = parameters
        for step in (*(path or indexed).split(".")[1:], *[key] * (key is not None)):
            value = value.get(step) if isinstance(value, dict) else None
        if number:
            value = value[int(number)] if isinstance(value, list) and int(number) < len(value) else None
        if not isinstance(value, str):
            raise _NotPlainError
        pieces += [text[position:start], normalized(value) if normalizes else value]
        position = action.end()
    return [*pieces, text[position:]]
