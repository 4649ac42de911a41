"""Fills a notification's Go templates. helm, which has sprig, runs them with no files and no cluster.

What an action prints comes back between marks, so that it can be escaped for the place where it stands.
"""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any

from keyhaul.build.charts.chart import Chart
from keyhaul.dialects.helm.inputs import Inputs
from keyhaul.dialects.helm.program import HelmError, helm
from keyhaul.errors import InputError, LimitError
from keyhaul.model import Object
from keyhaul.redact import Redactor
from keyhaul.yamlio.objects import load_yaml

_SECONDS, _LONGEST = 5, 2**20
_FIELD, _COMPUTED, _END = "\ufdd0", "\ufdd1", "\ufdd2"  # Unicode keeps these for a program's own use
_MARKS = re.compile(f"[{_FIELD}{_COMPUTED}{_END}]")
_PRINTED = re.compile(f"([{_FIELD}{_COMPUTED}])([^{_END}]*){_END}")
_STRING = r""""(?>\\.|[^"\\])*+"|`[^`]*+`|'(?:\\.|[^'\\])'"""
_ACTION = re.compile(rf"\{{\{{(-\s)?(/\*.*?\*/|(?:{_STRING}|[^\"`{{}}])*?)(\s-)?\}}\}}", re.DOTALL)
_SILENT = re.compile(
    r"\s*(/\*|(if|else|end|range|with|define|template|block|break|continue)\b|\$\w*\s*:?=)", re.ASCII
)
_CALL = re.compile(rf"{_STRING}|\bcall\s+\$?\.((?:repo|time|strings|sync)\.\w+)")
_CHAIN = re.compile(rf"{_STRING}|(?<![\w).])(\$\w*|\.[A-Za-z_]\w*)((?:\.[A-Za-z_]\w*)+)")
_SECRETS = re.compile(rf'{_STRING}|((?<![\w).])\$?\.secrets\b|\bindex\s+[.$]\s+"secrets")')
_PIECE = re.compile(rf"{_STRING}|[()|]")
_RFC3339 = "2006-01-02T15:04:05Z07:00"
_LAYOUTS = {
    "RFC3339": _RFC3339,
    "RFC1123": "Mon, 02 Jan 2006 15:04:05 MST",
    "RFC822": "02 Jan 06 15:04 MST",
    "Kitchen": "3:04PM",
}
_PLAIN = {
    "strings.ToUpper": "upper",
    "strings.ToLower": "lower",
    "repo.QueryEscape": "urlquery",
    "time.Now": "now",
    "time.Parse": f'mustToDate "{_RFC3339}"',
}
_OF_A_LIST = {
    "strings.ReplaceAll": 'include "keyhaul.replace"',
    "repo.RepoURLToHTTPS": 'include "keyhaul.https"',
    "repo.FullNameByRepoURL": 'include "keyhaul.name"',
    "repo.GetCommitMetadata": 'include "keyhaul.commit" | fromJson',
}
_HELPERS = r"""
{{- define "keyhaul.replace" }}{{ replace (index . 1) (index . 2) (first .) }}{{ end }}
{{- define "keyhaul.https" -}}
{{ $url := regexReplaceAll "^([^/:]+):([^/]|/[^/])" (first .) "ssh://${1}/${2}" -}}
{{ regexReplaceAll "^[a-z+]+://([^/]*@)?" $url "https://" }}
{{- end }}
{{- define "keyhaul.name" -}}
{{ $steps := (include "keyhaul.https" . | urlParse).path | trimSuffix ".git" | splitList "/" | compact -}}
{{ slice $steps 0 (min 2 (len $steps)) | join "/" }}
{{- end }}
{{- define "keyhaul.commit" -}}
{{ get (b64dec "COMMITS" | fromJson) (first . | toString) | required "that commit is not at hand" | toJson }}
{{- end }}
"""
_RUNNER = b"""\
{{- $given := .Values.given | b64dec | fromJson -}}
{{- $filled := list -}}
{{- range until (int .Values.count) -}}
{{- $filled = append $filled (include (print "notification/templates/_" .) $given) -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
data: {{ toJson $filled | b64enc | quote }}
"""


def translated(text: str) -> str:
    """For helm. Raises if it uses what keyhaul does not give."""

    def marked(action: re.Match[str]) -> str:
        before, code, after = action[1] or "", action[2], action[3] or ""
        if code.startswith("/*"):
            return action[0]
        if any(each[1] for each in _SECRETS.finditer(code)):
            raise InputError(
                "it reads .secrets, and a message may hold no secret",
                hint="put the value in the service's url or headers, as $key",
            )
        rewritten = _CHAIN.sub(_forgiving, _without_calls(code))
        if _SILENT.match(code):
            return "{{" + before + rewritten + after + "}}"
        mark = _FIELD if re.fullmatch(r"\s*[$.][\w.]*\s*", code) else _COMPUTED
        return f'{{{{{before}"{mark}"}}}}{{{{{rewritten}}}}}{{{{"{_END}"{after}}}}}'

    return _ACTION.sub(marked, _MARKS.sub("", text))


def _forgiving(chain: re.Match[str]) -> str:
    """In Argo CD a field of what is missing is missing too. helm has that only after a parenthesis."""
    if not chain[1]:
        return chain[0]
    return "(" * chain[2].count(".") + chain[1] + chain[2].replace(".", ").")


def _without_calls(code: str) -> str:
    """Last first, so that each leaves the places of the others as they are."""
    for call in reversed([each for each in _CALL.finditer(code) if each[1]]):
        head, rest = code[: call.start()], code[call.end() :]
        if call[1] in _PLAIN:
            code = head + _PLAIN[call[1]] + rest
        elif call[1] in _OF_A_LIST:
            end = _end_of_command(rest)
            code = f"{head}list{rest[:end]} | {_OF_A_LIST[call[1]]}{rest[end:]}"
        else:
            raise InputError(f"it calls {call[1]}, which keyhaul lacks")
    return code


def _end_of_command(code: str) -> int:
    depth = 0
    for piece in _PIECE.finditer(code):
        if piece[0] in ")|" and not depth:
            return piece.start()
        depth += (piece[0] == "(") - (piece[0] == ")")
    return len(code)


def check_syntax(texts: Sequence[str]) -> None:
    _run(texts, {}, {}, count=0)


def fill(texts: Sequence[str], variables: Object, commits: Object) -> list[str]:
    """Give each result to `as_text` or `as_json`. `commits` are what GetCommitMetadata knows."""
    active = list(dict.fromkeys(each for each in texts if "{{" in each))
    filled = _run(active, {**variables, "time": _LAYOUTS}, commits, len(active)) if active else []
    if sum(map(len, filled)) > _LONGEST:
        raise LimitError("its template makes more than 1 MiB")
    known = dict(zip(active, filled, strict=True))
    return [known.get(each, each) for each in texts]


def _packed(value: Any) -> str:
    text = _MARKS.sub("", json.dumps(value, ensure_ascii=False, default=str))
    return base64.b64encode(text.encode(errors="replace")).decode()


def _run(texts: Sequence[str], variables: Object, commits: Object, count: int) -> list[str]:
    members = {
        "Chart.yaml": b"apiVersion: v2\nname: notification\nversion: 1.0.0\n",
        "templates/_helpers": _HELPERS.replace("COMMITS", _packed(commits)).encode(),
        "templates/run.yaml": _RUNNER,
    }
    for number, text in enumerate(texts):
        members[f"templates/_{number}"] = ('{{""}}' + translated(text)).encode(errors="replace")
    inputs = Inputs(Chart.of(members), {"given": _packed(variables), "count": count}, ())
    try:
        with helm(Redactor(), []) as program:  # it is given nothing secret
            output = program.evaluate("notification", inputs, _SECONDS)
    except HelmError as error:
        said = re.sub(r"\(?notification/templates/[\w.:]+\)?:? ?", "", error.words[-1] if error.words else "")
        raise InputError("its template fails", details=[said[-300:]]) from None
    filled: list[str] = json.loads(base64.b64decode(load_yaml(output)[0]["data"]))
    return filled


def as_text(filled: str) -> str:
    return _MARKS.sub("", filled)


def as_json(filled: str) -> str:
    """What is printed inside a JSON string stays inside it, whatever quotes or line breaks it has."""
    pieces, position, is_in_string = [], 0, False
    for each in _PRINTED.finditer(filled):
        literal, value, position = filled[position : each.start()], each[2], each.end()
        is_in_string ^= _has_odd_quotes(literal)
        if not is_in_string:
            is_in_string = _has_odd_quotes(value)
        elif each[1] == _FIELD or not _is_escaped(value):  # a function may have escaped it already
            value = json.dumps(value, ensure_ascii=False)[1:-1]
        pieces += [literal, value]
    return as_text("".join(pieces) + filled[position:])


def _has_odd_quotes(text: str) -> bool:
    return re.findall(r'\\.|"', text, re.DOTALL).count('"') % 2 == 1


def _is_escaped(text: str) -> bool:
    return bool(re.fullmatch(r'(?>[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+', text))
