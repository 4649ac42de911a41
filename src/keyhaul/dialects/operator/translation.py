"""Rewrites a ResourceSet's Go template so that helm gives what the Flux Operator would.

helm has other delimiters, no `inputs`, more functions, a few that differ, and forgives a missing key.
"""

import json
import re
from collections.abc import Collection
from typing import Any

from keyhaul.build.go_text import KEYWORD, NAME, STRING, spelling, tokens
from keyhaul.errors import InputError

_ACTION = re.compile(rf"<<(-\s)?(/\*.*?\*/|(?>{STRING}|(?!\s->>|>>)[^\"`'])*+)(\s-)?>>", re.DOTALL)
_SPACE = " \t\r\n"
_INPUTS = "$keyhaul_inputs"
_OF_INTEGERS = frozenset("int int64 add add1 sub div mod mul biggest max min".split())  # noqa: SIM905
_KNOWN = """
    true false nil and or not call html index slice js len print printf println urlquery eq ne lt le gt ge
    hello ago duration durationRound must_date_modify mustDateModify mustToDate toDate unixEpoch
    trunc trim upper lower title substr repeat trimall trimAll trimSuffix trimPrefix contains hasPrefix
    hasSuffix quote squote cat indent nindent replace plural sha1sum sha256sum adler32sum toString atoi
    float64 seq toDecimal split splitList splitn toStrings until untilStep randInt maxf minf ceil floor round
    join sortAlpha default empty coalesce all any compact mustCompact toJson toPrettyJson toRawJson
    mustFromJson mustToJson mustToPrettyJson mustToRawJson ternary typeOf typeIs typeIsLike kindOf kindIs
    deepEqual base dir clean ext isAbs osBase osClean osDir osExt osIsAbs b64enc b64dec b32enc b32dec
    tuple list dict get set unset hasKey pluck keys pick omit values append push mustAppend mustPush prepend
    mustPrepend first mustFirst rest mustRest last mustLast initial mustInitial reverse mustReverse uniq
    mustUniq without mustWithout has mustHas mustSlice concat dig chunk mustChunk fail regexMatch
    mustRegexMatch regexFindAll mustRegexFindAll regexFind mustRegexFind regexReplaceAll mustRegexReplaceAll
    regexReplaceAllLiteral mustRegexReplaceAllLiteral regexSplit mustRegexSplit regexQuoteMeta
    urlParse urlJoin
"""
_WORDS = {
    **{name: name for name in (*_KNOWN.split(), *_OF_INTEGERS)},
    "inputs": _INPUTS,
    "toYaml": 'include "toYaml"',
    "mustToYaml": 'include "toYaml"',
    "slugify": 'include "slugify"',
    "fromJson": "mustFromJson",  # helm's own reads only maps
}
_DECIMAL = 'include "decimal"'
# A template that is called sees only its argument, so that is a pair, with the inputs.
_OPEN = f"{{{{{_INPUTS} := index . 0}}}}{{{{range rest .}}}}{{{{$ := .}}}}"
_CLOSE = "{{end}}{{end}}"
_HELPERS = """\
{{define "toYaml"}}{{toYaml .}}
{{end}}
{{define "decimal"}}{{if kindIs "string" .}}{{atoi .}}{{else}}{{int64 .}}{{end}}{{end}}
{{define "slugify"}}
{{- $text := regexReplaceAll "[\\"'\\\\x{10000}-\\\\x{10FFFF}]" (trim .) "" SPELT_OUT}}
{{- if regexMatch "[^\\\\x00-\\\\x7F]" $text}}{{fail "slugify cannot spell decoded characters"}}{{end}}
{{- $text = regexReplaceAll "[^a-z0-9_]+" (lower $text) "-" | trimAll "-_"}}
{{- if gt (len $text) 63}}{{$text = regexReplaceAll "-[^-]*$" (trunc 64 $text) "" | trunc 63}}{{end}}
{{- $text}}
{{- end}}
"""


def helpers(texts: Collection[str]) -> str:
    """The definitions that translated templates call. `texts` have all that `slugify` may meet."""
    met = "".join(set().union(*texts)) if any(_WORDS["slugify"] in each for each in texts) else ""
    characters = {"&", "@", *(each for each in met + met.lower() + met.upper() if not each.isascii())}
    steps = (f"| replace {literal(each)} {literal(spelling(each))}" for each in sorted(characters))
    return _HELPERS.replace("SPELT_OUT", " ".join(steps))


def literal(value: Any) -> str:
    """With the types that Go gives JSON in Kubernetes. helm's values would make every number a float."""
    if isinstance(value, dict):
        return f"(dict {' '.join(literal(part) for pair in value.items() for part in pair)})"
    if isinstance(value, list):
        return f"(list {' '.join(map(literal, value))})"
    if isinstance(value, int | float) and not isinstance(value, bool):
        is_integer = abs(value) < 2**63 and value == int(value)
        return f'(int64 "{int(value)}")' if is_integer else f'(float64 "{value!r}")'
    return "nil" if value is None else json.dumps(value, ensure_ascii=False)


def translated(text: str, name: str) -> str:
    """Defines `name`, which takes a list of the inputs and nil. Each line keeps its number."""
    parts, blocks, position = [f'{{{{define "{name}"}}}}{_OPEN}'], list[str](), 0
    definitions: list[str] = []
    starts: list[int] = []
    trims, line, counted = False, 1, 0
    while (start := text.find("<<", position)) >= 0:
        line, counted = line + text.count("\n", counted, start), start
        if not (action := _ACTION.match(text, start)):
            raise InputError(f"the action in line {line} of the template is not closed")
        parts.append(_text(text[position:start], trims_start=trims, trims_end=bool(action[1])))
        position, body, trims = action.end(), action[2], bool(action[3])
        place = f"(template/templates/_{name}:{line})"  # as helm names one
        keyword = KEYWORD.match(body)
        word, rest = (keyword[1], body[keyword.end() :]) if keyword else ("", body)
        try:
            if word in ("define", "block", "template"):
                called, rest = _called(rest, name)
                if word != "define":
                    parts.append(f"{{{{template {called} list {_INPUTS} {_grouped(rest, place)}}}}}")
                if word != "template":
                    starts.append(len(parts))
                    parts.append(f"{{{{define {called}}}}}{_OPEN}")
            elif word == "end" and not blocks:
                raise InputError("it ends nothing")
            elif word == "end" and blocks.pop() in ("define", "block"):
                definitions.append("".join(parts[starts[-1] :]) + _CLOSE)  # Go nests no definitions
                parts[starts.pop() :] = [_blank_lines(definitions[-1])]
            elif not body.startswith("/*"):
                parts.append(f"{{{{{word} {_Pipelines(rest, place).whole()}}}}}")
        except InputError as error:
            error.message = f"the action in line {line} of the template is not valid: {error.message}"
            raise
        parts.append(_blank_lines(action[0]))
        blocks += [word] * (word in ("if", "with", "range", "define", "block"))
    if blocks:
        raise InputError(f"the template has no end for its {blocks[-1]}")
    parts.append(_text(text[position:], trims_start=trims, trims_end=False))
    return "".join([*parts, _CLOSE, *definitions])


def _text(text: str, *, trims_start: bool, trims_end: bool) -> str:
    kept = text.lstrip(_SPACE) if trims_start else text
    kept = kept.rstrip(_SPACE) if trims_end else kept
    lost = text.count("\n") - kept.count("\n")
    return kept.replace("{", '{{"{"}}') + _blank_lines("\n" * lost)


def _blank_lines(text: str) -> str:
    lines = "\n" * text.count("\n")
    return lines and f"{{{{/*{lines}*/}}}}"


def _called(rest: str, owner: str) -> tuple[str, str]:
    """Each template has its own names, and cannot reach another's."""
    if not (found := NAME.match(rest)):
        raise InputError("it names no template")
    return literal(f"{owner}/{found[1][1:-1]}"), rest[found.end() :]


def _grouped(rest: str, place: str) -> str:
    return f"({_Pipelines(rest, place).whole()})" if rest.strip() else "nil"


class _Pipelines:
    def __init__(self, text: str, place: str) -> None:
        self._tokens, self._place = tokens(text), place

    def whole(self) -> str:
        try:
            text, closing = self._pipeline()
        except RecursionError:
            raise InputError("it is nested too deeply") from None
        if closing:
            raise InputError("its parentheses do not match")
        return text

    def _pipeline(self) -> tuple[str, re.Match[str] | None]:
        """Up to its closing parenthesis, if it has one."""
        declared, commands, closing = "", [list[str]()], None
        for token in self._tokens:
            if token["base"] == ")":
                closing = token
                break
            if token["mark"] == "|":
                commands.append([])
            elif token["mark"] in (":=", "="):
                declared, commands[-1] = f"{' '.join(commands[-1])} {token['mark']} ", []
            else:
                commands[-1].append(self._operand(token))
        steps = []
        for index, words in enumerate(commands):
            if words[:1] and words[0] in _OF_INTEGERS:  # helm's read "010" as 8
                steps += [_DECIMAL] * bool(index)
                words[1:] = [f"({_DECIMAL} {each})" for each in words[1:]]
            steps.append(" ".join(words))
        return declared + " | ".join(steps), closing

    def _operand(self, token: re.Match[str]) -> str:
        if token["mark"] == "(":
            inner, closing = self._pipeline()
            if not closing:
                raise InputError("its parentheses do not match")
            return _strictly(f"({inner})", closing["fields"], self._place)
        if token["base"] is None:
            return token["literal"] or token["mark"]
        base = token["base"] or "."
        if base[0] not in ".$":
            if base not in _WORDS:
                error = InputError("it calls a function that the Flux Operator does not have")
                error.words = error.details = (base,)
                raise error
            base = _WORDS[base]
        return _strictly(base, token["fields"], self._place)


def _strictly(value: str, fields: str, place: str) -> str:
    for field in fields.split(".")[1:]:
        if re.fullmatch(r"_\d+", field):  # of `split`, whose kind of map `pluck` does not take
            value = f"({value} | toJson | fromJson)"
        value = f'(index (or (pluck "{field}" {value}) (fail "{place}: there is no key {field}")) 0)'
    return value
