"""Substitutes into text that is later parsed as YAML: Helm values and patches.

The text is parsed with a mark for each placeholder. A scalar that is to arrive as stored, and would not,
is written anew in quotes. All else is plain substitution.
"""

import re
from collections.abc import Callable
from enum import Enum, auto
from itertools import count
from typing import Any, NamedTuple

from keyhaul.build.choices import Readings, Result
from keyhaul.build.substitution.expansion import Expander, Expansion
from keyhaul.build.substitution.fields import Field, Fields, is_free_form
from keyhaul.build.substitution.grammar import parse
from keyhaul.build.substitution.readings import meant, survives
from keyhaul.build.substitution.retyping import as_part_of, as_string
from keyhaul.errors import InputError, KeyPath, LimitError
from keyhaul.model import NOTHING_SECRET, Manifest, dig
from keyhaul.yamlio.scalars import go_prints_in_full, kubectl_dialect, parse_timestamp
from keyhaul.yamlio.spots import Spot, quoted, scalars_of

_DECLARING_GROUPS = ("kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io", "argoproj.io")
_ENTRIES = (("Secret", "stringData"), ("ConfigMap", "data"))
_STRINGS = (Field.STRING, Field.BASE64)
_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_WORDS = re.compile(r"\w[-\w./]*", re.ASCII)
_PLAINLY_ESCAPED = re.compile(r'(?:[^\\]|\\["\\])*')
_OTHER_SHAPE = object()
"""What a value is read as if it reaches beyond its scalar."""

Pick = Callable[[Expansion, Readings, KeyPath], Any]


class Text(Enum):
    VALUES = auto()
    PATCH = auto()


def parsed_as(group: str, kind: str, path: KeyPath) -> Text | None:
    """For the fields that are always parsed."""
    if group not in _DECLARING_GROUPS or path[0] != "spec" or is_free_form(path):
        return None
    if path[-2:] == ("helm", "values") or path[-1] == "elementsYaml":
        return Text.VALUES
    is_patch = path[-1] == "patch" and path[-3:-2] in (("patches",), ("patchesJson6902",))
    return Text.PATCH if is_patch or (kind, path[-1]) == ("ApplicationSet", "templatePatch") else None


def is_entry(kind: str, path: KeyPath) -> bool:
    """Of a Secret or a ConfigMap. It is parsed only if a release takes its values from it."""
    return (kind, *path[:-1]) in _ENTRIES


class _Part(NamedTuple):
    written: str
    joined: Expansion
    stored: str
    pasted: str
    """What Flux leaves in the text."""


class Document:
    """One field's text. `pick` is also given the path inside it."""

    def __init__(
        self, template: str, expander: Expander, fields: Fields, pick: Pick, *, is_encrypted: bool
    ) -> None:
        self._template, self._fields, self._pick, self._is_encrypted = template, fields, pick, is_encrypted
        self._parts: list[_Part] = []
        self.integers: list[tuple[KeyPath, int]] = []
        self.rewritten_secrets: list[str] = []
        """In their escaped form, which is another to keep out of messages."""
        pieces: list[str | _Part] = []
        for piece in parse(template):
            if isinstance(piece, str):
                pieces.append(piece)
                continue
            joined = expander.expand(piece.written)
            if not any(joined.values) or not joined.text:
                pieces.append(joined.text)  # a default is YAML as its author wrote it
                continue
            whole = expander.expand(piece.written, keeps_lines=True) if joined.lost_lines else joined
            pasted = as_part_of(template, joined)
            pieces.append(_Part(piece.written, joined, whole.text, pasted))
        written = "".join(each for each in pieces if isinstance(each, str))
        self._stem = next(stem for number in count() if (stem := f"kh{number}v") not in written)
        self._mark = re.compile(rf"{self._stem}([0-9]+)_")
        self._marked = "".join(each if isinstance(each, str) else self._mark_for(each) for each in pieces)

    def _mark_for(self, part: _Part) -> str:
        self._parts.append(part)
        return f"{self._stem}{len(self._parts) - 1}_"

    def filled(self, kind: Text, target: Any = None) -> str | None:
        """None if the text is no map or list without its variables, so that they are the YAML."""
        text = self._rewritten(self._marked.removeprefix("\ufeff"), kind, target, is_outermost=True)
        return None if text is None else as_string(self._template, Expansion(text))

    def _rewritten(self, marked: str, kind: Text, target: Any, *, is_outermost: bool) -> str | None:
        if self._stem not in marked:
            return None
        seen, found = marked, scalars_of(marked)
        if found is None:
            found = scalars_of(seen := self._without_fragments(marked))
        if found is None:
            if scalars_of(self._pasted(marked)):
                self._ask_about_all(marked)
            return None
        documents, spots = found
        if not any(isinstance(each, dict | list) for each in documents):
            return None
        pieces, position = [], 0
        for spot in (each for each in spots if self._stem in each.value and each.role != "root"):
            place = _Place.of(kind, documents[spot.document], spot.path, target)
            written = marked[spot.start : spot.end]
            text = self._scalar(spot, written, place, seen, is_outermost=is_outermost)
            if text is not None and written != seen[spot.start : spot.end]:
                raise self._unplaceable()
            new = self._pasted(written) if text is None else quoted(text) + "\n" * written.endswith("\n")
            if text is not None:
                secrets = (each for each in self._parts_of(written) if each.joined.has_secret_text)
                self.rewritten_secrets += [quoted(each.stored)[1:-1] for each in secrets]
            pieces += [self._between(marked[position : spot.start]), new]
            position = spot.end
        return "".join([*pieces, self._between(marked[position:])])

    def _without_fragments(self, marked: str) -> str:
        """A template's actions, and variables that are whole lines, hide the structure. The length stays."""
        text = _ACTION.sub(lambda match: "\0" * len(match[0]), marked)
        alone = re.compile(rf"(?m)^(?:[ \0]|{self._mark.pattern})+$")
        return alone.sub(lambda match: " " * len(match[0]), text).replace("\0", "x")

    def _ask_about_all(self, marked: str) -> None:
        """Only its variables make it YAML, so nothing says where a secret lands."""
        for part in self._parts_of(marked):
            is_word = _WORDS.fullmatch(part.stored) and kubectl_dialect(part.stored) is part.stored
            if is_word or not part.joined.has_secret_text:
                continue
            if self._pick(part.joined, Readings(part.stored, _OTHER_SHAPE, None), ()) is part.stored:
                raise self._unplaceable()

    def _unplaceable(self) -> InputError:
        return InputError(
            "a variable cannot be put into this text as it was stored",
            hint="give it a field of its own, in text that is YAML before it is filled in",
        )

    def _between(self, marked: str) -> str:
        """Comments, and variables that are whole lines of YAML."""

        def fill(match: re.Match[str]) -> str:
            part = self._parts[int(match[1])]
            if "#" in marked[marked.rfind("\n", 0, match.start()) + 1 : match.start()]:
                return part.pasted if part.pasted.isprintable() else ""  # it would end the comment
            return str(self._pick(part.joined, Readings(part.stored, part.pasted, None), ()))

        return self._mark.sub(fill, marked)

    def _scalar(
        self, spot: Spot, written: str, place: "_Place", whole: str, *, is_outermost: bool
    ) -> str | None:
        """The string to write in its place. None if plain substitution gives the result."""
        if spot.tag and not spot.tag.endswith(":str"):
            return None
        read = _read(spot, pasted := self._pasted(written))
        if spot.role == "value" and (kind := place.parsed_as()):
            text = self._rewritten(spot.value, kind, place.target, is_outermost=False)
            if text is not None:
                return None if read == (text,) else text
        joined = Expansion()
        for part in self._parts_of(spot.value):
            joined.absorb(part.joined)
        is_secret = joined.has_secret_text
        stored: str = self._mark.sub(lambda match: self._parts[int(match[1])].stored, spot.value)
        joined.text = stored
        if not spot.style:
            stored = as_string(spot.value.replace("\n", " "), joined, keeps_own_quotes=is_secret)
        if not read and scalars_of(whole[: spot.start] + pasted + whole[spot.end :]) is None:
            return stored  # Flux fails, so nobody has been given another value
        altered: Any = read[0] if read else _OTHER_SHAPE
        if place.is_merged and not (spot.style or spot.tag) and (moment := parse_timestamp(pasted)):
            altered = moment.text  # kustomize writes a date in full
        field = Field.STRING if spot.role == "key" else place.field(self._fields, is_secret=is_secret)
        if _needs_no_change(altered, stored, field):
            return None
        if field in _STRINGS and read and not isinstance(altered, str | None):
            return stored  # the API server refuses any other type here
        return self._chosen(spot, joined, stored, altered, field, is_outermost=is_outermost)

    def _chosen(
        self, spot: Spot, joined: Expansion, stored: str, altered: Any, field: Field, *, is_outermost: bool
    ) -> str | None:
        is_long = field is Field.CHART_VALUE and type(altered) is int and not go_prints_in_full(altered)
        is_secret = joined.has_secret_text or (is_long and self._is_encrypted)
        default = None if is_secret else _default(spot, joined, stored, altered, field)
        path = tuple(self._as_written(step) if isinstance(step, str) else step for step in spot.path)
        if self._pick(joined, Readings(stored, altered, default), path) is stored:
            return str(stored)
        if is_long and is_outermost and not is_secret and path == spot.path:
            self.integers.append((path, altered))
        return None

    def _parts_of(self, marked: str) -> list[_Part]:
        return [self._parts[int(number)] for number in self._mark.findall(marked)]

    def _pasted(self, marked: str) -> str:
        return self._mark.sub(lambda match: self._parts[int(match[1])].pasted, marked)

    def _as_written(self, marked: str) -> str:
        return self._mark.sub(lambda match: self._parts[int(match[1])].written, marked)


def _read(spot: Spot, written: str) -> tuple[Any] | None:
    try:
        return (spot.read(written),)
    except LimitError as error:
        error.line = None
        raise
    except InputError:
        return None


def _needs_no_change(altered: Any, stored: str, field: Field) -> bool:
    if altered is _OTHER_SHAPE:
        return False
    if field in _STRINGS:
        return bool(altered == (stored.replace("\n", "") if field is Field.BASE64 else stored))
    return (field is Field.TYPED and not isinstance(altered, str)) or survives(altered, stored, field)


def _default(spot: Spot, joined: Expansion, stored: str, altered: Any, field: Field) -> Result | None:
    """For a public value. The text is YAML, so what could be meant as YAML is."""
    if joined.lost_lines:
        return None if altered is _OTHER_SHAPE or spot.style in ("|", ">") else Result.STORED
    if altered is _OTHER_SHAPE or spot.style in ("|", ">", "'"):
        return Result.ALTERED
    if spot.style:
        return Result.ALTERED if all(map(_PLAINLY_ESCAPED.fullmatch, joined.values)) else None
    if stored[:1] in ("'", '"', "&", "*") or stored.startswith("!!"):
        return Result.ALTERED
    return meant("", joined, stored, altered, field) or Result.ALTERED


class _Place(NamedTuple):
    """The field that a scalar ends up in."""

    path: KeyPath = ()
    api_version: str | None = None
    """None if a patch's target names no group."""
    kind: str | None = None
    """None in Helm values."""
    target: Any = None
    """Of the patch that this scalar may be."""
    is_merged: bool = False

    @classmethod
    def of(cls, kind: Text, document: Any, path: KeyPath, target: Any) -> "_Place":
        if kind is Text.VALUES:
            return cls()
        own_target = dig(value_at(document, path[:-1]), "target")
        version, type_name = dig(document, "apiVersion"), dig(target, "kind") or dig(document, "kind")
        if group := dig(target, "group"):
            version = f"{group}/{dig(target, 'version') or str(version).rpartition('/')[2]}"
        if isinstance(document, list) and path[1:2] == ("value",):
            steps = str(dig(value_at(document, path[:1]), "path")).split("/")[1:]
            path = (*map(_step, steps), *path[2:]) or ("",)
        return cls(
            path,
            str(version) if version else None,
            str(type_name or ""),
            own_target,
            isinstance(document, dict),
        )

    def parsed_as(self) -> Text | None:
        if self.kind is None:
            return None
        if is_entry(self.kind, self.path):  # which release reads it is not known yet
            return Text.VALUES if self.path[-1] == "values.yaml" else None
        group = self.api_version.rpartition("/")[0] if self.api_version else _DECLARING_GROUPS[0]
        return parsed_as(group, self.kind, self.path)

    def field(self, fields: Fields, *, is_secret: bool) -> Field:
        if self.kind is None or is_free_form(self.path):
            return Field.CHART_VALUE
        body = {"apiVersion": self.api_version or "v1", "kind": self.kind, "metadata": {"name": "target"}}
        field = fields.at(Manifest(body, "", None, NOTHING_SECRET), self.path)
        # With no group, the kind may be anyone's.
        return Field.UNKNOWN if field is Field.TYPED and is_secret and not self.api_version else field


def _step(written: str) -> str | int:
    """Of a JSON pointer. Which item of a list it is makes no difference to its type."""
    return 0 if written == "-" or written.isdigit() else written.replace("~1", "/").replace("~0", "~")


def value_at(value: Any, path: KeyPath) -> Any:
    for step in path:
        is_item = isinstance(value, list) and isinstance(step, int) and step < len(value)
        value = value[step] if is_item else dig(value, str(step))
    return value
