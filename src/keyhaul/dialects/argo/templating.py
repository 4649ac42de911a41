"""Fills parameters into an ApplicationSet's templates. helm, which has sprig, runs the Go ones."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from keyhaul.build.charts.chart import Chart
from keyhaul.build.context import Context
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.program import HelmError, helm
from keyhaul.errors import InputError, NotFollowedError
from keyhaul.model import Object
from keyhaul.yamlio.objects import load_yaml

_TAG = re.compile(r"\{\{([^{}]*)\}\}")
_STRING = r'"(?:\\.|[^"\\])*+"|`[^`]*+`'
_ACTION = re.compile(rf'\{{\{{(?:{_STRING}|[^"`{{}}])*+\}}\}}')
_FUNCTION = re.compile(rf"{_STRING}|(?<![\w.$])(normalize|slugify)\b")
_NO_VALUE = "<no value>"
# `tpl` would drop "<no value>", which is the only sign of a missing key. `include` keeps it.
_RUNNER = b"""\
{{- define "normalize" -}}
{{ regexReplaceAll "^[-.]+|[-.]+$" (regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253) "" }}
{{- end -}}
{{- $all := list -}}
{{- range $set := .Values.sets | b64dec | fromJsonArray -}}
{{- $filled := list -}}
{{- range until (int $.Values.count) -}}
{{- $filled = append $filled (include (print "field" .) $set) -}}
{{- end -}}
{{- $all = append $all $filled -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
data: {{ toJson $all | b64enc | quote }}
"""


@dataclass(frozen=True, repr=False)
class Templates:
    context: Context
    is_go: bool
    is_strict: bool

    def fill(self, template: Any, sets: Sequence[Object]) -> list[Any]:
        """One copy for each set of parameters. Keys are templates too."""
        texts: dict[str, None] = {}
        _map_texts(template, lambda text: texts.setdefault(text) or text)
        if self.is_go and sets and texts:
            rows = self._run_go(list(texts), sets)
        else:
            rows = [[_replace_tags(text, each) for text in texts] for each in sets]
        return [_map_texts(template, dict(zip(texts, row, strict=True)).__getitem__) for row in rows]

    def _run_go(self, texts: list[str], sets: Sequence[Object]) -> list[list[str]]:
        # The bars keep a brace or a trim mark at either end from reaching the definition around it.
        fields = "".join(
            f'{{{{define "field{index}"}}}}|{_ACTION.sub(_with_helm_functions, text)}|{{{{end}}}}'
            for index, text in enumerate(texts)
        )
        members = {
            "Chart.yaml": b"apiVersion: v2\nname: template\nversion: 1.0.0\n",
            "templates/_fields": fields.encode(errors="replace"),
            "templates/run.yaml": _RUNNER,
        }
        try:
            values = {"sets": base64.b64encode(msgspec.json.encode(sets)).decode(), "count": len(texts)}
            with helm(self.context.files.redactor, []) as program:
                inputs = Inputs(Chart.of(members), values, ())
                output = program.with_chart(
                    ["template"], "set", inputs, [], self.context.settings.build_seconds / 3
                )
        except UnicodeError:
            raise InputError("a generator's parameter is not UTF-8 text") from None
        except HelmError as error:
            failure = InputError("a Go template failed", key_path=("spec", "template"), details=error.details)
            failure.words = error.words
            raise failure from None
        rows = msgspec.json.decode(base64.b64decode(load_yaml(output)[0]["data"]), type=list[list[str]])
        if self.is_strict and any(_NO_VALUE in text for row in rows for text in row):
            raise InputError(
                "it uses a parameter that a generator does not give", key_path=("spec", "template")
            )
        return [[text[1:-1] for text in row] for row in rows]


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_texts(key, change): _map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) and "{{" in value else value


def _replace_tags(text: str, parameters: Object) -> str:
    """A tag that names no parameter stays, since it may be for a chart."""
    return _TAG.sub(lambda tag: str(parameters.get(tag[1].strip(), tag[0])), text)


def _with_helm_functions(action: re.Match[str]) -> str:
    def replacement(word: re.Match[str]) -> str:
        if word[1] == "slugify":
            raise NotFollowedError("it uses the function slugify", key_path=("spec", "template"))
        return 'include "normalize"' if word[1] else word[0]

    return _FUNCTION.sub(replacement, action[0])
