"""Rewrites an ApplicationSet's Go template so that helm gives what Argo CD would.

helm has more functions and lacks two, forgives bad YAML, and has one fixed way with a missing key.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from keyhaul.build.go_text import KEYWORD, NAME, STRING, tokens
from keyhaul.dialects.argo.sets.parameters import Texts
from keyhaul.errors import InputError

OnMissingKey = Literal["invalid", "zero", "error"]

NO_SUCH_KEY = "map has no entry for key"
_ACTION = re.compile(
    rf"\{{\{{(-\s)?(/\*.*?\*/|(?>{STRING}|(?!\s-\}}\}}|\}}\}})[^\"`'])*+)(\s-)?\}}\}}", re.DOTALL
)
_AS_IN_HELM = """
    true false nil and or not call html slice js len print printf println urlquery eq ne lt le gt ge
    hello ago date date_in_zone date_modify dateInZone dateModify duration durationRound htmlDate
    htmlDateInZone must_date_modify mustDateModify mustToDate now toDate unixEpoch abbrev abbrevboth trunc
    trim upper lower title untitle substr repeat trimall trimAll trimSuffix trimPrefix nospace initials
    randAlphaNum randAlpha randAscii randNumeric swapcase shuffle snakecase camelcase kebabcase wrap wrapWith
    contains hasPrefix hasSuffix quote squote cat indent nindent replace plural sha1sum sha256sum sha512sum
    adler32sum toString atoi int64 int float64 seq toDecimal split splitList splitn toStrings until untilStep
    add1 add sub div mod mul randInt add1f addf subf divf mulf biggest max min maxf minf ceil floor round join
    sortAlpha default empty coalesce all any compact mustCompact toJson toPrettyJson toRawJson mustFromJson
    mustToJson mustToPrettyJson mustToRawJson ternary deepCopy mustDeepCopy typeOf typeIs typeIsLike kindOf
    kindIs deepEqual base dir clean ext isAbs osBase osClean osDir osExt osIsAbs b64enc b64dec b32enc b32dec
    tuple list dict get set unset hasKey pluck keys pick omit merge mergeOverwrite mustMerge
    mustMergeOverwrite values append push mustAppend mustPush prepend mustPrepend first mustFirst rest
    mustRest last mustLast initial mustInitial reverse mustReverse uniq mustUniq without mustWithout has
    mustHas mustSlice concat dig chunk mustChunk bcrypt htpasswd genPrivateKey derivePassword buildCustomCert
    genCA genCAWithKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert genSignedCertWithKey
    encryptAES decryptAES randBytes uuidv4 semver semverCompare fail regexMatch mustRegexMatch regexFindAll
    mustRegexFindAll regexFind mustRegexFind regexReplaceAll mustRegexReplaceAll regexReplaceAllLiteral
    mustRegexReplaceAllLiteral regexSplit mustRegexSplit regexQuoteMeta urlParse urlJoin toYaml
"""
# An assignment inside a pipeline lets a value be used twice and worked out once.
_IT = "$keyhaul_it"
_OF_ONE_ARGUMENT = {
    "normalize": 'include "normalize" %s',
    "fromJson": '(fromJson (printf "{\\"it\\":%%s}" %s)).it',
    "fromYaml": f'or (include "is a map" ({_IT} := %s)) (fromYaml {_IT})',
    "fromYamlArray": f'or (include "is a list" ({_IT} := %s)) (fromYamlArray {_IT})',
}
_REWRITTEN = {*_OF_ONE_ARGUMENT, "slugify", "index"}
_FUNCTIONS = {*_AS_IN_HELM.split(), *_REWRITTEN}
_HELPERS = """\
{{define "normalize"}}{{regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-."}}{{end}}
{{define "slugify"}}
{{- $length := 50}}{{if gt (len .) 1}}{{$length = first .}}{{end}}
{{- $by_words := true}}{{if gt (len .) 2}}{{$by_words = index . 1}}{{end}}
{{- $text := include "normalize" (last .)}}
{{- if not $by_words}}{{$text = trunc $length $text}}{{end}}
{{- $text = regexReplaceAll "[-.]+" $text "-" | trimAll "-"}}
{{- if and (gt $length 0) (gt (len $text) $length)}}
{{- $text = regexReplaceAll "-[^-]*$" (trunc (add1 $length | int) $text) "" | trunc $length}}
{{- end}}
{{- $text}}
{{- end}}
{{define "is a map"}}
{{- $said := get (fromYaml .) "Error" | toString}}
{{- if and (hasPrefix "error " $said) (not (contains $said .))}}{{fail "fromYaml needs a map in YAML"}}{{end}}
{{- end}}
{{define "is a list"}}
{{- $said := first (fromYamlArray .) | toString}}
{{- if and (hasPrefix "error " $said) (not (contains $said .))}}
{{- fail "fromYamlArray needs a list in YAML"}}
{{- end}}
{{- end}}
{{define "needs"}}
{{- $map := first .}}
{{- if or (kindIs "invalid" $map) (include "lacks" .)}}{{fail (printf "NO_SUCH_KEY %q" (last .))}}{{end}}
{{- end}}
{{define "lacks"}}
{{- if and (typeIs "map[string]interface {}" (first .)) (not (hasKey (first .) (last .)))}}yes{{end}}
{{- end}}
{{define "entries"}}{{range $key, $value := .}}{{$key}}={{$value}};{{end}}{{end}}
{{define "lacks a text"}}
{{- if and (include "lacks" .) (contains (include "entries" (first .) | sha256sum) "DIGESTS")}}yes{{end}}
{{- end}}
"""


def helpers(parameters: Any) -> str:
    """helm has no way to make a map of texts, so those are known by the digests of their entries."""
    entries = {"".join(f"{key}={each[key]};" for key in sorted(each)) for each in _maps_of_texts(parameters)}
    digests = sorted(hashlib.sha256(each.encode()).hexdigest() for each in entries)
    return _HELPERS.replace("NO_SUCH_KEY", NO_SUCH_KEY).replace("DIGESTS", " ".join(digests))


def _maps_of_texts(value: Any) -> Iterator[Texts]:
    if isinstance(value, Texts):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _maps_of_texts(each)


def actions(text: str) -> Iterator[tuple[re.Match[str], str, str]]:
    """Each with its keyword, if it has one, and what follows that. Comments are left out."""
    position = 0
    while (start := text.find("{{", position)) >= 0:
        if not (action := _ACTION.match(text, start)):
            raise InputError("an action is not closed")
        position, keyword = action.end(), KEYWORD.match(action[2])
        if not action[2].startswith("/*"):
            yield (action, keyword[1], action[2][keyword.end() :]) if keyword else (action, "", action[2])


def surely_read(text: str) -> Iterator[list[str]]:
    """The paths of the parameters that it reads before it takes any decision."""
    for _, keyword, rest in actions(text):
        for token in tokens(rest):
            if token["base"] in ("and", "or"):
                return
            if token["base"] in ("", "$") and token["fields"]:
                yield token["fields"].split(".")[1:]
        if keyword:
            return


def translated(text: str, name: str, on_missing_key: OnMissingKey) -> str:
    """`name` keeps its definitions apart from those of other texts."""
    parts, position = ['{{""}}'], 0
    for action, keyword, written in actions(text):
        called, rest = "", written
        if keyword in ("define", "block", "template"):
            if not (found := NAME.match(rest)):
                raise InputError("an action names no template")
            called, rest = json.dumps(f"{name}/{found[1][1:-1]}"), rest[found.end() :]
        pipeline = _Pipelines(rest, on_missing_key).whole()
        parts += [text[position : action.start(2)], f" {keyword} {called} {pipeline} "]
        position = action.end(2)
    return "".join([*parts, text[position:]])


class _Pipelines:
    def __init__(self, text: str, on_missing_key: OnMissingKey) -> None:
        self._tokens, self._on_missing_key = tokens(text), on_missing_key

    def whole(self) -> str:
        try:
            text, closing = self._pipeline()
        except RecursionError:
            raise InputError("an action is nested too deeply") from None
        if closing:
            raise InputError("the parentheses of an action do not match")
        return text

    def _pipeline(self) -> tuple[str, re.Match[str] | None]:
        """Up to its closing parenthesis, if it has one."""
        declared, commands, closing = "", [list[tuple[str, list[str]]]()], None
        for token in self._tokens:
            if token["base"] == ")":
                closing = token
                break
            if token["mark"] == "|":
                commands.append([])
            elif token["mark"] in (":=", "="):
                declared = f"{' '.join(base for base, _ in commands[-1])} {token['mark']} "
                commands[-1] = []
            else:
                commands[-1].append(self._operand(token))
        text = ""
        for operands in commands:
            text = self._command(operands, text)
        return declared + text, closing

    def _operand(self, token: re.Match[str]) -> tuple[str, list[str]]:
        if token["mark"] == "(":
            inner, closing = self._pipeline()
            if not closing:
                raise InputError("the parentheses of an action do not match")
            return f"({inner})", closing["fields"].split(".")[1:]
        if token["base"] is None:
            return token["literal"] or token["mark"], []
        base = token["base"] or "."
        if base[0] not in ".$" and base not in _FUNCTIONS:
            error = InputError("it calls a function that Argo CD does not have")
            error.words = error.details = (base,)
            raise error
        return base, token["fields"].split(".")[1:]

    def _command(self, operands: list[tuple[str, list[str]]], piped: str) -> str:
        if not operands:
            return piped
        (head, fields), arguments = operands[0], [self._value(*each) for each in operands[1:]]
        if head in _REWRITTEN and not fields:
            return _call(head, [*arguments, *[f"({piped})"] * bool(piped)])
        is_method = fields and (arguments or piped)
        head = f"({self._value(head, fields[:-1])}).{fields[-1]}" if is_method else self._value(head, fields)
        return " ".join([*[piped, "|"] * bool(piped), head, *arguments])

    def _value(self, value: str, fields: list[str]) -> str:
        """Parentheses turn helm's nil for a missing key into Go's "no value", whose fields are none too."""
        for field in fields:
            if self._on_missing_key == "error":
                value = f'((or (include "needs" (list ({_IT} := {value}) "{field}")) {_IT}).{field})'
            elif self._on_missing_key == "zero":
                value = _or_empty_text(value, f'"{field}"', f"{_IT}.{field}")
            else:
                value = f"(({value}).{field})"
        return value


def _call(function: str, arguments: list[str]) -> str:
    if not arguments or (function in _OF_ONE_ARGUMENT and len(arguments) > 1):
        raise InputError(f"{function} has the wrong number of arguments")
    if function == "slugify":
        return f'include "slugify" (list {" ".join(arguments)})'
    if function != "index":
        return _OF_ONE_ARGUMENT[function] % arguments[0]
    if len(arguments) == 1:
        return f"index {arguments[0]}"
    *path, key = arguments
    pair = f"({_IT} := list (index {' '.join(path)}) {key})"
    found = f"index (first {_IT}) (last {_IT})"
    return f'first (or (and (include "lacks a text" {pair}) (list "")) (list ({found})))'


def _or_empty_text(holder: str, key: str, otherwise: str) -> str:
    pair = f"(list ({_IT} := {holder}) {key})"
    return f'(first (or (and (include "lacks a text" {pair}) (list "")) (list {otherwise})))'
