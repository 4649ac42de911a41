"""Fills in a ResourceSet's templates: here if they only name inputs, or else in one run of helm."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from keyhaul.build.context import Context
from keyhaul.errors import InputError, KeyPath, LimitError
from keyhaul.model import Object, dig
from keyhaul.yamlio.objects import load_yaml

_PLAIN_ACTION = re.compile(r"<< *inputs((?:\.[A-Za-z_][A-Za-z0-9_]*)+) *(\| *quote *)?>>")
_MOST_BYTES = 64 * 2**20
_PLACE = re.compile(r"template/templates/_(\d+):(\d+)(?::\d+)?\)?:?")
_RUNNER = """\
{{- $sets := SETS -}}
apiVersion: v1
kind: ConfigMap
data:
{{- range $template := until COUNT }}
{{- range $sets }}
- "{{ include (print $template) (list . nil) | b64enc }}"
{{- end }}
{{- end }}
"""


class Template(NamedTuple):
    text: str
    path: KeyPath


def fill(context: Context, templates: Sequence[Template], sets: Sequence[Object]) -> list[list[str]]:
    """For each template, a text for each set."""
    if sum(len(each.text) for each in templates) * len(sets) > _MOST_BYTES:
        raise _too_large()
    filled = _fill_plainly(templates, sets)
    return _fill_with_helm(context, templates, sets) if filled is None else filled


def _too_large() -> LimitError:
    return LimitError(f"its templates and inputs come to more than {_MOST_BYTES // 2**20} MiB")


class _NotPlainError(Exception):
    pass


def _fill_plainly(templates: Sequence[Template], sets: Sequence[Object]) -> list[list[str]] | None:
    if any("<<" in _PLAIN_ACTION.sub(" ", each.text) or "<<<" in each.text for each in templates):
        return None
    size = 0

    def filled(text: str, inputs: Object) -> str:
        def value_of(action: re.Match[str]) -> str:
            nonlocal size
            printed = _printed(dig(inputs, *action[1].split(".")[1:]), is_quoted=bool(action[2]))
            if (size := size + len(printed)) > _MOST_BYTES:
                raise _too_large()
            return printed

        return _PLAIN_ACTION.sub(value_of, text)

    try:
        return [[filled(each.text, inputs) for inputs in sets] for each in templates]
    except _NotPlainError:
        return None


def _printed(value: Any, *, is_quoted: bool) -> str:
    if isinstance(value, int) and abs(value) < 2**63:
        value = json.dumps(value)
    if not (isinstance(value, str) and value.isascii() and value.isprintable()):
        raise _NotPlainError
    return json.dumps(value) if is_quoted else value


def _fill_with_helm(
    context: Context, templates: Sequence[Template], sets: Sequence[Object]
) -> list[list[str]]:
    from keyhaul.build.charts.chart import Chart
    from keyhaul.dialects.helm.inputs import Inputs
    from keyhaul.dialects.helm.program import HelmError, helm
    from keyhaul.dialects.operator.translation import helpers, literal, translated

    members = {"Chart.yaml": "apiVersion: v2\nname: template\nversion: 1.0.0\n"}
    for index, each in enumerate(templates):
        try:
            members[f"templates/_{index}"] = translated(each.text, str(index))
        except InputError as error:
            error.key_path = each.path
            raise
    before, _, after = _RUNNER.replace("COUNT", str(len(templates))).partition("SETS")
    members["templates/run.yaml"] = before + literal(list(sets)) + after
    members["templates/_helpers"] = helpers(members.values())
    try:
        chart = Chart.of({name: text.encode() for name, text in members.items()})
        with helm(context.files.redactor, []) as program:
            seconds = context.settings.build_seconds / 3
            output = program.evaluate("set", Inputs(chart, {}, ()), seconds)
    except UnicodeError:
        raise InputError("an input or a template is not UTF-8 text") from None
    except HelmError as error:
        raise _failure(error.words, error.details, templates) from None
    texts = [base64.b64decode(each).decode(errors="surrogateescape") for each in load_yaml(output)[0]["data"]]
    return [texts[start : start + len(sets)] for start in range(0, len(texts), len(sets))]


def _failure(words: Sequence[str], details: Sequence[str], templates: Sequence[Template]) -> InputError:
    """helm quotes the rewritten action, which would mean nothing to the user. Its cause comes last."""

    def cause(lines: Sequence[str]) -> tuple[str, ...]:
        last = re.sub(r"^.*(?:\): |>: )", "", lines[-1]) if lines else ""
        return (last,)

    places = _PLACE.findall("\n".join(words))
    failure = InputError("its template failed", key_path=("spec",), details=cause(details))
    if places and int(places[-1][0]) < len(templates):
        failure.key_path = templates[int(places[-1][0])].path
        if failure.key_path[-1] == "resourcesTemplate":
            failure.message += f" in line {places[-1][1]}"
    failure.words = cause(words)
    return failure
