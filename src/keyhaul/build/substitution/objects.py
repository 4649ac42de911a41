"""Substitutes variables in one object, scalar by scalar."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from keyhaul import limits
from keyhaul.build.checks import checked
from keyhaul.build.choices import EVERY_NAME, Choices, Readings
from keyhaul.build.context import Context
from keyhaul.build.substitution.documents import Document, Text, is_entry, parsed_as, value_at
from keyhaul.build.substitution.expansion import Expander, Expansion, UndefinedVariableError, Variables
from keyhaul.build.substitution.fields import Field, Fields
from keyhaul.build.substitution.readings import readings
from keyhaul.build.substitution.retyping import as_string
from keyhaul.errors import InputError, KeyhaulError, KeyPath, LimitError, located
from keyhaul.model import Manifest, Mask, Object, ValuesFile, dig
from keyhaul.redact import MASK, Redactor
from keyhaul.yamlio.objects import scalar_text
from keyhaul.yamlio.scalars import go_prints_in_full

__all__ = ["UndefinedVariableError", "Variables", "substitute"]

_OPT_OUT = "kustomize.toolkit.fluxcd.io/substitute"
_SPECIAL = re.compile(rb"\$[${]")
_DOUBLED = re.compile(r"\$\$(\{?)")
_PLAIN = re.compile(r"(?:[A-Za-z][-\w.]*)?")
_WHY = "Flux takes the line breaks out of a variable, and reads the field as YAML again"
_WHY_IN_TEXT = "it is put into text that is then read as YAML"


def substitute(
    context: Context,
    manifest: Manifest,
    variables: Variables,
    fields: Fields | None = None,
    declared_by: Manifest | None = None,
) -> tuple[Manifest, set[str]]:
    """The new manifest, and the names that were kept as written. One inside a secret is given as MASK."""
    body = manifest.body
    opts_out = any(
        dig(body, "metadata", place, _OPT_OUT) == "disabled" for place in ("labels", "annotations")
    )
    if opts_out or not _may_change(body):
        return manifest, set()
    owners = (body, declared_by.body) if declared_by else (body,)
    choices = Choices(owners, "this object or its Kustomization" if declared_by else "this object")
    walk = _Walk(manifest, variables, fields or Fields(), choices, context.files.redactor)
    with located(manifest.file, manifest.line, str(manifest.id)):
        changed = walk.visit(body, ())
        if changed is body:
            return replace(manifest, is_unresolved=True) if walk.is_unresolved else manifest, walk.kept
        if secrets := walk.secrets:
            context.files.redactor.learn(lambda: secrets)
        result = replace(
            manifest,
            body=changed,
            mask=walk.mask(),
            is_unresolved=walk.is_unresolved,
            integers=tuple(walk.integers),
            as_values=tuple(walk.as_values),
        )
        try:
            checked(context, result)
        except KeyhaulError as error:
            error.key_path = result.mask.shown(error.key_path)
            raise
    return result, walk.kept


def _may_change(body: Object) -> bool:
    try:
        return _SPECIAL.search(msgspec.json.encode(body)) is not None
    except (UnicodeError, TypeError):  # a Secret may hold bytes that are not text
        return True


class _Walk:
    """Copies only what changes."""

    def __init__(
        self, manifest: Manifest, variables: Variables, fields: Fields, choices: Choices, redactor: Redactor
    ) -> None:
        self._variables, self._fields, self._choices = variables, fields, choices
        self._manifest, self._redactor = manifest, redactor
        self._expander = Expander(variables)
        self._secret_values: set[KeyPath] = set()
        self._secret_keys: set[KeyPath] = set()
        self._former_keys: dict[KeyPath, str] = {}
        self.secrets: list[str] = []
        self.kept: set[str] = set()
        self.is_unresolved = False
        self.integers: list[tuple[KeyPath, int]] = []
        self.as_values: list[tuple[tuple[str, str], Callable[[], ValuesFile | None]]] = []

    def mask(self) -> Mask:
        """Of the new object, whose keys may have changed."""
        new_keys, old = {self._former(path): str(path[-1]) for path in self._former_keys}, self._manifest.mask
        values, keys = (
            frozenset(_renamed(path, new_keys) for path in each) for each in (old.values, old.keys)
        )
        return Mask(values | self._secret_values, keys | self._secret_keys)

    def _former(self, path: KeyPath) -> KeyPath:
        return _renamed(path, self._former_keys)

    def visit(self, value: Any, path: KeyPath) -> Any:
        if isinstance(value, str):
            return self._scalar(value, path) if "${" in value or "$$" in value else value
        if isinstance(value, dict) and _may_change(value):
            return self._map(value, path)
        if isinstance(value, list):
            items = [self.visit(item, (*path, index)) for index, item in enumerate(value)]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        return value

    def _map(self, old: Object, path: KeyPath) -> Object:
        new: Object = {}
        for written, child in old.items():
            key = self._key(written, path) if "$" in written else written
            if key in new:
                raise InputError("substitution makes two of its keys the same", key_path=self._former(path))
            new[key] = self.visit(child, (*path, key))
        return old if all(key in new and new[key] is child for key, child in old.items()) else new

    def _key(self, written: str, parent: KeyPath) -> str:
        expansion = self._expand(written, (*parent, written), was_secret=False)
        key = as_string(written, expansion)
        if key != written:
            self._former_keys[*parent, key] = written
        if expansion.secrets:
            self._secret_keys.add((*parent, key))
            self.secrets += [key, *expansion.secrets]
        return key

    def _scalar(self, template: str, path: KeyPath) -> Any:
        was_secret = self._manifest.mask.hides(self._former(path))
        if was_secret and "$$" in template:
            template = self._with_dollars_chosen(template, path)
        expansion = self._expand(template, path, was_secret=was_secret)
        if expansion.text == template and not expansion.secrets:
            return template
        value: Any
        if expansion.kept:
            value = expansion.text
        elif not expansion.values:
            value = as_string(template, expansion)
        elif (kind := parsed_as(*self._manifest.id.type, path)) and (
            filled := self._document(template, path, kind, was_secret=was_secret)
        ):
            value = filled[0]
            self.integers += filled[1]
        else:
            value = self._value(template, expansion, path, was_secret=was_secret)
            if is_entry(self._manifest.id.kind, path):
                later = partial(self._document, template, path, Text.VALUES, was_secret=was_secret)
                self.as_values.append(((str(path[0]), str(path[1])), later))
        if _height(value) + len(path) > limits.NESTING:
            raise LimitError(
                f"values are nested more than {limits.NESTING} levels deep",
                key_path=self._former(path),
            )
        if was_secret or expansion.secrets:
            self._secret_values.add(path)
            self.secrets += expansion.secrets
            if (
                "\n" in template and isinstance(value, str) and not was_secret
            ):  # the other lines of a file are no secret
                written = set(template.split("\n"))
                self.secrets += [line for line in value.split("\n") if line not in written]
            else:
                self._hide(value, path)
        return value

    def _document(self, template: str, path: KeyPath, kind: Text, *, was_secret: bool) -> ValuesFile | None:
        def pick(expansion: Expansion, found: Readings, inner: KeyPath) -> Any:
            where = f", at {'.'.join(map(str, inner))}," if inner else ""
            return self._choose(expansion, found, path, _WHY_IN_TEXT, where, was_secret=was_secret)

        document = Document(template, Expander(self._variables), self._fields, pick, is_encrypted=was_secret)
        text = document.filled(kind, dig(value_at(self._manifest.body, self._former(path)[:-1]), "target"))
        if text is None:
            return None
        if secrets := document.rewritten_secrets:
            self._redactor.learn(lambda: secrets)
        can_be_set = kind is Text.VALUES and not self._secret_keys
        return text, tuple(((*path, *inner), number) for inner, number in document.integers if can_be_set)

    def _with_dollars_chosen(self, template: str, path: KeyPath) -> str:
        """In a secret, `$${` is taken for an escape, but any other `$$` may be part of a password."""
        escaped = _DOUBLED.sub(lambda match: match[0] if match[1] else "$$$$", template)
        found = Readings(escaped, template, None)
        return str(
            self._pick([self._name_of(path)], found, path, "the encrypted value", "Flux makes $ of $$")
        )

    def _value(self, template: str, expansion: Expansion, path: KeyPath, *, was_secret: bool) -> Any:
        field = self._fields.at(self._manifest, path)
        found = readings(template, expansion, self._expander, field, in_list=isinstance(path[-1], int))
        is_long = (
            field is Field.CHART_VALUE and type(found.altered) is int and not go_prints_in_full(found.altered)
        )
        if is_long and (was_secret or expansion.has_secret_text):
            found, is_long = found._replace(default=None), False
        value = self._choose(expansion, found, path, _WHY, was_secret=was_secret)
        if is_long and type(value) is int:
            has_secret_key = any(path[:end] in self._secret_keys for end in range(len(path) + 1))
            if has_secret_key or self._manifest.id.kind == "ApplicationSet":
                return found.stored  # nothing can take it to helm as an integer
            self.integers.append((path, value))
        return value

    def _choose(
        self,
        expansion: Expansion,
        found: Readings,
        path: KeyPath,
        why: str,
        where: str = "",
        *,
        was_secret: bool,
    ) -> Any:
        if was_secret:  # so are the names of its variables
            return self._pick([self._name_of(path)], found, path, "the encrypted value", why)
        names = self._suspects(expansion)
        return self._pick(
            names, found, path, f"the variable{'s' * (len(names) > 1)} {', '.join(names)}{where}", why
        )

    def _suspects(self, expansion: Expansion) -> list[str]:
        """The variables that a choice is about. A plain word beside others alters nothing."""
        names = list(dict.fromkeys(expansion.names))
        names = [
            name for name in names if name in self._variables.secret and expansion.has_secret_text
        ] or names
        return [
            name
            for name in names
            if not _PLAIN.fullmatch(self._variables.values.get(name, ""))
            or name in self._variables.with_lines
        ] or names

    def _name_of(self, path: KeyPath) -> str:
        shown = self._manifest.mask.shown(self._former(path))
        name = next(step for step in reversed(shown) if isinstance(step, str))
        return EVERY_NAME if name == MASK else name

    def _pick(self, names: list[str], found: Readings, path: KeyPath, what: str, why: str) -> Any:
        try:
            return self._choices.pick(names, found, what, why)
        except InputError as error:
            error.key_path = self._manifest.mask.shown(self._former(path))
            raise

    def _expand(self, template: str, path: KeyPath, *, was_secret: bool) -> Expansion:
        try:
            expansion = self._expander.expand(template)
        except InputError as error:
            error.key_path = self._former(path)
            if was_secret and isinstance(error, UndefinedVariableError):
                error.message = "the encrypted value names a variable that is not defined"
                error.args = (error.message,)
            raise
        self.kept |= {MASK} if was_secret and expansion.kept else expansion.kept
        self.is_unresolved |= bool(expansion.kept) or not self._variables.unresolved.isdisjoint(
            expansion.names
        )
        return expansion

    def _hide(self, value: Any, path: KeyPath) -> None:
        if isinstance(value, dict):
            for key, child in value.items():
                self._secret_keys.add((*path, key))
                self.secrets.append(key)
                self._hide(child, (*path, key))
        elif isinstance(value, list):
            for index, child in enumerate(value):
                self._hide(child, (*path, index))
        elif value is not None:
            self.secrets.append(scalar_text(value))


def _renamed(path: KeyPath, keys: dict[KeyPath, str]) -> KeyPath:
    return tuple(keys.get(path[:end], step) for end, step in enumerate(path, 1)) if keys else path


def _height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)
