"""Gathers the variables of postBuild, and puts them into a unit."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.problems import UnreadVariablesError
from keyhaul.build.redaction import redacted
from keyhaul.build.substitution.fields import Fields
from keyhaul.build.substitution.objects import UndefinedVariableError, Variables, substitute
from keyhaul.dialects.flux.spec import PostBuild
from keyhaul.dialects.kinds import is_bootstrap
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import CRD, Manifest, ObjectId, Unit, dig
from keyhaul.yamlio.objects import scalar_text


@dataclass(repr=False)
class Gathered:
    values: dict[str, str] = field(default_factory=dict)
    secret: set[str] = field(default_factory=set)
    unread: dict[ObjectId, bool] = field(default_factory=dict)
    """Sources that only a cluster could have, and whether each is optional."""
    always: bool = False
    unresolved: set[str] = field(default_factory=set)
    known: Callable[[], Iterable[Manifest]] = tuple
    """The CRDs that have been rendered so far."""

    def set(self, name: str, value: str, is_secret: bool, holder: Manifest | None = None) -> None:
        is_unresolved = holder and holder.is_unresolved and "${" in value
        (self.unresolved.add if is_unresolved else self.unresolved.discard)(name)
        self.values[name] = value
        (self.secret.add if is_secret else self.secret.discard)(name)

    def with_given(self, given: Mapping[str, str]) -> "Gathered":
        for name, value in given.items():
            self.set(name, value, False)
        return self


def gather(post_build: PostBuild, declaration: Manifest, namespace: str, lookup: Lookup) -> Gathered:
    gathered = Gathered(always=post_build.substitute_strategy == "Always")
    gathered.known = lambda: lookup.matching(CRD[1]).values()
    for source in post_build.substitute_from:
        holder = ObjectId("", source.kind, namespace, source.name)
        entries, manifest = lookup.data(holder), lookup.rendered.get(holder)
        if entries is None and not lookup.cluster:
            gathered.unread[holder] = source.optional
        elif entries is None and not source.optional:
            raise lookup.missing(holder)
        binary = (
            dig(manifest.body, "binaryData") if manifest and source.kind == "ConfigMap" else None
        )  # Flux does not read it
        for name, data in (entries or {}).items():
            if name in (binary or ()):
                continue
            value = data.decode(errors="surrogateescape")
            gathered.set(name, value, lookup.is_secret(holder, name), manifest)
    for name, written in post_build.substitute.items():
        if isinstance(written, dict | list):
            raise InputError("the value must be a string", key_path=("spec", "postBuild", "substitute", name))
        is_secret = declaration.mask.hides(("spec", "postBuild", "substitute", name))
        gathered.set(name, scalar_text(written), is_secret, declaration)
    return gathered


def substitute_in(
    context: Context, unit: Unit, gathered: Gathered, used: Iterable[Place] = (), *, sends_flux: bool = False
) -> None:
    """`used` are the files of a build, in which an undefined variable is looked for."""
    if not (gathered.values or gathered.always or gathered.unread):
        return
    variables = Variables(
        gathered.values,
        frozenset(gathered.secret),
        _when_undefined(context, gathered),
        frozenset(gathered.unresolved),
    )
    fields = Fields(lambda: [*gathered.known(), *unit.manifests])
    manifests, kept = [], set[str]()
    for manifest in unit.manifests:
        if is_bootstrap(manifest) and not sends_flux:
            manifests.append(_as_far_as_defined(context, manifest, variables, fields, unit.declared_by))
            continue
        try:
            substituted, names = substitute(context, manifest, variables, fields, unit.declared_by)
        except KeyhaulError as error:
            if isinstance(error, UndefinedVariableError):
                _find_place(error, manifest, used)
            unit.errors.append(error.at(manifest.file, manifest.line, str(manifest.id)))
        else:
            manifests.append(substituted)
            kept |= names
    unit.manifests = manifests
    fields.close()
    if kept:
        sources = ", ".join(map(str, gathered.unread))
        message = f"left as written, because {sources} is not in the repository: {', '.join(sorted(kept))}"
        unread = UnreadVariablesError(message, hint="sync reads it from the cluster")
        unread.sources = sources
        warning: KeyhaulError = unread
        if unit.declared_by:
            warning = redacted(warning, unit.declared_by, context.files.redactor)
        context.warnings.append(unit.blame(warning))


def _as_far_as_defined(
    context: Context, manifest: Manifest, variables: Variables, fields: Fields, declared_by: Manifest | None
) -> Manifest:
    """Flux's own objects are never sent. Some are read for their settings, which may be variables."""
    if manifest.id.type != CRD:
        with suppress(KeyhaulError):
            lenient = (
                variables
                if variables.undefined != "error"
                else replace(variables, undefined="keep-or-default")
            )
            return substitute(context, manifest, lenient, fields, declared_by)[0]
    return manifest


def _when_undefined(
    context: Context, gathered: Gathered
) -> Literal["error", "empty", "keep", "keep-or-default"]:
    if gathered.unread:
        return "keep-or-default" if all(gathered.unread.values()) else "keep"
    return "empty" if context.settings.allow_undefined_variables else "error"


def _find_place(error: UndefinedVariableError, manifest: Manifest, used: Iterable[Place]) -> None:
    """kustomize's output has no files or lines. A file that also holds the object's name is likeliest."""
    placeholder = re.compile(rb"(?<!\$)\$\{#?%b\b" % re.escape(error.variable.encode(errors="replace")))
    found = []
    for place in used:
        with suppress(KeyhaulError):
            data = place.files.peek(place.path).data
            is_own = str(place) == manifest.file
            start = sum(map(len, data.splitlines(True)[: (manifest.line or 1) - 1])) if is_own else 0
            if match := placeholder.search(data, start):
                has_name = manifest.id.name.encode(errors="replace") in data
                found.append((not is_own, not has_name, str(place), data.count(b"\n", 0, match.start()) + 1))
    if found:
        error.file, error.line = min(found)[2:]
