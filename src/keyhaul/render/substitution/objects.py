"""Substitutes variables in one object, scalar by scalar."""

import re
from dataclasses import replace
from typing import Any

import msgspec

from keyhaul import limits
from keyhaul.errors import InputError, KeyhaulError, KeyPath, LimitError, located
from keyhaul.model import Manifest, Object, dig
from keyhaul.redact import MASK
from keyhaul.render.checks import checked
from keyhaul.render.context import Context
from keyhaul.render.substitution.expansion import Expander, Expansion, UndefinedVariableError, Variables
from keyhaul.render.substitution.fields import must_be_string
from keyhaul.render.substitution.retyping import as_flux_reads, as_string
from keyhaul.render.substitution.secrecy import Secrecy
from keyhaul.yamlio.objects import scalar_text

__all__ = ["UndefinedVariableError", "Variables", "substitute"]

_OPT_OUT = "kustomize.toolkit.fluxcd.io/substitute"
_SPECIAL = re.compile(rb"\$[${]")


def substitute(context: Context, manifest: Manifest, variables: Variables) -> tuple[Manifest, set[str]]:
    """The new manifest, and the names that were kept as written. One inside a secret is given as MASK."""
    body = manifest.body
    opts_out = any(
        dig(body, "metadata", place, _OPT_OUT) == "disabled" for place in ("labels", "annotations")
    )
    if opts_out or not _may_change(body):
        return manifest, set()
    walk = _Walk(manifest, variables)
    with located(manifest.file, manifest.line, str(manifest.id)):
        changed = walk.visit(body, ())
        if changed is body:
            return manifest, walk.kept
        if secrets := walk.secrets:
            context.files.redactor.learn(lambda: secrets)
        keys = frozenset(walk.secrecy.keys)
        result = replace(manifest, body=changed, is_secret=walk.secrecy, secret_keys=keys)
        try:
            checked(context, result)
        except KeyhaulError as error:
            error.key_path = walk.secrecy.shown(error.key_path)
            raise
    return result, walk.kept


def _may_change(body: Object) -> bool:
    try:
        return _SPECIAL.search(msgspec.json.encode(body)) is not None
    except (UnicodeError, TypeError):  # a Secret may hold bytes that are not text
        return True


class _Walk:
    """Copies only what changes."""

    def __init__(self, manifest: Manifest, variables: Variables) -> None:
        self._manifest = manifest
        self._expander = Expander(variables)
        self.secrecy = Secrecy(manifest.is_secret)
        self.secrets: list[str] = []
        self.kept: set[str] = set()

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
                raise InputError(
                    "substitution makes two of its keys the same", key_path=self.secrecy.former(path)
                )
            new[key] = self.visit(child, (*path, key))
        return old if all(key in new and new[key] is child for key, child in old.items()) else new

    def _key(self, written: str, parent: KeyPath) -> str:
        expansion = self._expand(written, (*parent, written), was_secret=False)
        key = as_string(written, expansion)
        if key != written:
            self.secrecy.former_keys[*parent, key] = written
        if expansion.secrets:
            self.secrecy.keys.add((*parent, key))
            self.secrets += [key, *expansion.secrets]
        return key

    def _scalar(self, template: str, path: KeyPath) -> Any:
        was_secret = self._manifest.is_secret(self.secrecy.former(path), template)
        expansion = self._expand(template, path, was_secret=was_secret)
        if expansion.text == template and not expansion.secrets:
            return template
        value: Any
        if expansion.kept:
            value = expansion.text
        elif not expansion.values or must_be_string(*self._manifest.id.type, path):
            value = as_string(template, expansion)
        else:
            value = as_flux_reads(template, expansion, self._expander, in_list=isinstance(path[-1], int))
        if _height(value) + len(path) > limits.NESTING:
            raise LimitError(
                f"values are nested more than {limits.NESTING} levels deep",
                key_path=self.secrecy.former(path),
            )
        if was_secret or expansion.secrets:
            self.secrecy.fields.add(path)
            self.secrets += expansion.secrets
            if (
                "\n" in template and isinstance(value, str) and not was_secret
            ):  # the other lines of a file are no secret
                written = set(template.split("\n"))
                self.secrets += [line for line in value.split("\n") if line not in written]
            else:
                self._hide(value, path)
        return value

    def _expand(self, template: str, path: KeyPath, *, was_secret: bool) -> Expansion:
        try:
            expansion = self._expander.expand(template)
        except InputError as error:
            error.key_path = self.secrecy.former(path)
            if was_secret and isinstance(error, UndefinedVariableError):
                error.message = "the encrypted value names a variable that is not defined"
                error.args = (error.message,)
            raise
        self.kept |= {MASK} if was_secret and expansion.kept else expansion.kept
        return expansion

    def _hide(self, value: Any, path: KeyPath) -> None:
        if isinstance(value, dict):
            for key, child in value.items():
                self.secrecy.keys.add((*path, key))
                self.secrets.append(key)
                self._hide(child, (*path, key))
        elif isinstance(value, list):
            for index, child in enumerate(value):
                self._hide(child, (*path, index))
        elif value is not None:
            self.secrets.append(scalar_text(value))


def _height(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_height, value.values() if isinstance(value, dict) else value), default=0)
