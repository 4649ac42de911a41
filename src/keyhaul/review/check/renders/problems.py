"""The errors and warnings of a render, as findings."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from msgspec import structs

from keyhaul.build.context import Context
from keyhaul.build.duplicates import DuplicateError
from keyhaul.build.jsonnet.evaluator import JsonnetError
from keyhaul.build.kustomize.references import Role
from keyhaul.build.lockdown import GovernedUnit
from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import (
    AlteredValueError,
    BuildError,
    DroppedKeysError,
    GenerationOffError,
    MissingObjectError,
    NotAStringError,
    NotHonouredError,
    OfflineError,
    UnreadVariablesError,
)
from keyhaul.build.redaction import redacting
from keyhaul.build.rendered import Rendered
from keyhaul.build.sources.flux import open_source
from keyhaul.build.substitution.objects import UndefinedVariableError
from keyhaul.dialects.helm.inputs import check_target_paths
from keyhaul.dialects.helm.units import release_units
from keyhaul.errors import (
    CiphertextError,
    InputError,
    IntegrityError,
    KeyhaulError,
    KeyPath,
    NotFollowedError,
)
from keyhaul.model import Manifest, ObjectId, Unit, dig
from keyhaul.redact import MASK
from keyhaul.review.check.findings import Code, Finding, finding
from keyhaul.review.check.renders.places import Places
from keyhaul.review.clusters import all_renders
from keyhaul.review.layout import MANIFEST_NAME, Layout, LayoutUse
from keyhaul.review.paths import is_within
from keyhaul.secrets.stand_in import holds_stand_in
from keyhaul.source.signatures.commits import SignatureError, UnverifiableError
from keyhaul.tree.emitted import UnknownEmissionError
from keyhaul.tree.graph import DependencyError
from keyhaul.tree.signatures import verify_synced

_WITH_KEY = "run check with a key that opens the repository's files, with --keys"
_FIXES = {
    Code.RENDER_FAILED: "correct it; `keyhaul render` shows the same error",
    Code.UNDEFINED_VARIABLE: "define it under postBuild, or write $$ for a literal $",
    Code.BAD_DEPENDENCY: "take that entry out of dependsOn, or name a unit that can go first",
    Code.NOT_HONOURED: "remove it, or silence this finding if you can do without its effect",
}
_CODES = {
    UndefinedVariableError: Code.UNDEFINED_VARIABLE,
    AlteredValueError: Code.ALTERED_VALUE,
    DroppedKeysError: Code.DROPPED_KEYS,
    DuplicateError: Code.DUPLICATE_OBJECT,
    DependencyError: Code.BAD_DEPENDENCY,
    NotAStringError: Code.NOT_A_STRING,
}
_STEERING = (Role.FILE, Role.PATCH, Role.PLUGINS, Role.VALUES)
_FIELD = re.compile(r"spec(?:\.\w+|\[\d+\])+")


class Problems:
    def __init__(self, rendered: Rendered, layout: Layout, *, is_fragment: bool = False) -> None:
        """A fragment is no whole tree, so what it names may well be elsewhere."""
        self._rendered, self._layout, self._is_fragment = rendered, layout, is_fragment
        self._places = Places(rendered.context.synced)
        self._stood_in = {file.path: file for file in rendered.stood_in}
        self._units = {unit.name: unit for unit in rendered.units}
        self._causes: set[object] = set()

    def of_render(self, namespace: str) -> Iterator[Finding]:
        verify_synced(self._rendered, namespace)
        for unit in self._rendered.own_units:
            for error in unit.errors:
                yield from self._error(error, unit, unit.declared_by)
            for skipped in (each for each in unit.skipped if each.surprising):
                error = KeyhaulError(f"not applied: {skipped.reason}", file=skipped.file)
                yield self._finding(Code.NOT_INCLUDED, error, unit, "mend it, or list it in .sourceignore")
        for error in self._rendered.tree_errors:
            yield from self._error(error, None, None)
        for warning in self._rendered.context.warnings:
            yield from self._warning(warning)
        yield from self._unopened_of_tenants()
        if not self._rendered.visit:
            yield from self._unopened()

    def _unopened(self) -> Iterator[Finding]:
        blamed = {error.file for each in all_renders(self._rendered) for error in each.errors}
        for path, file in self._stood_in.items():
            if (
                file.is_opaque
                and MANIFEST_NAME.search(path)
                and path not in blamed
                and self._places.own_file(path)
            ):
                yield finding(
                    Code.NOT_CHECKED, path, 1, "no key opens it, so its content is unknown", _WITH_KEY
                )

    def _unopened_of_tenants(self) -> Iterator[Finding]:
        """The operator's key is not enough for these, so that a sync has it proves nothing."""
        withheld = (each for each in self._rendered.context.all_files() if each.opener.keyring.refusal)
        shut = {file.path for files in withheld for file in files.decrypted() if file.unopened}
        for unit in self._rendered.units if shut else ():
            if not (isinstance(unit, GovernedUnit) and unit.reads_tenant):
                continue
            doubted = (each for each in unit.manifests if each.file in shut or holds_stand_in(each.body))
            if paths := sorted({each.file for each in doubted}):
                message = "whether this tenant's keys open its encrypted files is not checked"
                fix = f"{_WITH_KEY}; if only the cluster has the tenant's key, run `keyhaul sync --dry-run`"
                error = unit.blame(KeyhaulError(message, details=paths))
                yield self._finding(Code.NOT_CHECKED, error, unit, fix)

    def paused_releases(self, namespace: str) -> list[str]:
        return [each.name for each in release_units(self._rendered.units, namespace) if each.policy.paused]

    def of_releases(self, namespace: str) -> Iterator[Finding]:
        """No chart is fetched."""
        lookup = Lookup(self._rendered.manifests, namespace, self._rendered.redactor)
        for unit in release_units(self._rendered.units, namespace):
            parent, manifest = self._units[unit.parent], unit.declared_by
            if unit.release and (ignored := unit.release.not_honoured):
                error = unit.blame(NotHonouredError(f"not honoured: {', '.join(ignored)}"))
                yield self._finding(Code.NOT_HONOURED, error, parent)
            if unit.release and not unit.release.is_paused:
                try:
                    with redacting(manifest, self._rendered.redactor):
                        context, seen = self._rendered.surroundings(unit.name, lookup)
                        check_target_paths(seen, unit.release)
                        self._check_bucket(context, seen, unit.release.chart.source)
                except InputError as refused:
                    yield from self._error(unit.blame(refused), parent, manifest)
            for broken in unit.errors:
                if "${" in str(_steering_part(manifest)) and self._has_unread_variables(parent):
                    continue  # the unit has its own finding for that
                yield from self._error(broken, parent, manifest)

    def _check_bucket(self, context: Context, lookup: Lookup, source: object) -> None:
        """Raises if no sync could read it."""
        if isinstance(source, ObjectId) and source.kind == "Bucket" and source in lookup.rendered:
            with suppress(OfflineError):
                open_source(context.with_settings(offline=True), lookup, source)

    def _has_unread_variables(self, unit: Unit) -> bool:
        warnings = self._rendered.context.warnings
        return any(isinstance(each, UnreadVariablesError) and each.subject == unit.name for each in warnings)

    def _error(self, error: KeyhaulError, unit: Unit | None, owner: Manifest | None) -> Iterator[Finding]:
        if self._is_fragment and isinstance(error, DependencyError | MissingObjectError):
            return
        if isinstance(error, SignatureError):
            yield from self._signature(error, unit)
        elif isinstance(error, OfflineError | GenerationOffError):
            if self._is_new(error.message):
                yield self._finding(Code.NOT_CHECKED, error, unit)
        elif self._stood_in and self._is_for_want_of_key(error, unit, owner):
            unsure = KeyhaulError(
                "it does not render with stand-ins for the encrypted values",
                file=error.file,
                line=error.line,
                subject=error.subject,
                key_path=error.key_path,
                details=(error.message, *error.details),
            )
            yield self._finding(Code.NOT_CHECKED, unsure, unit, _WITH_KEY)
        elif isinstance(error, DuplicateError) and not self._is_new(error.subject):
            return
        elif not isinstance(error, DependencyError) or error.details or self._is_new(error.message):
            code = _CODES.get(type(error), Code.RENDER_FAILED)
            yield structs.replace(self._finding(code, error, unit), level="error")

    def _warning(self, warning: KeyhaulError) -> Iterator[Finding]:
        unit = self._units.get(warning.subject or "")
        if isinstance(warning, SignatureError):
            yield from self._signature(warning, unit)
        elif isinstance(warning, UnreadVariablesError):
            if self._is_new(warning.sources):
                fix = (
                    "commit that object, encrypted if need be; until then only sync can check these variables"
                )
                yield self._finding(Code.NOT_CHECKED, warning, unit, fix)
        elif isinstance(warning, UnknownEmissionError):
            yield self._finding(
                Code.NOT_CHECKED, warning, unit, "see why with `keyhaul render --expand-charts`"
            )
        elif isinstance(warning, DuplicateError):
            yield self._finding(Code.REPEATED_OBJECT, warning, unit)
        elif isinstance(warning, NotFollowedError) and warning.key_path == ("spec", "path"):
            yield self._finding(Code.NOT_CHECKED, warning, unit, "define the variable in the repository")
        elif isinstance(warning, NotHonouredError | NotFollowedError):
            if (
                self._stood_in
                and unit
                and unit.declared_by
                and holds_stand_in(dig(unit.declared_by.body, *map(str, warning.key_path or ("none",))))
            ):
                yield self._finding(Code.NOT_CHECKED, warning, unit, _WITH_KEY)
            elif unit and unit.policy.is_unsupported and warning.message == unit.policy.paused:
                yield self._finding(Code.NOT_FOLLOWED, warning, unit)
            else:
                yield self._finding(Code.NOT_HONOURED, warning, unit)

    def _signature(self, error: SignatureError, unit: Unit | None) -> Iterator[Finding]:
        """A clean checkout that a sync would refuse is an error here, and a warning in other previews."""
        code = Code.NOT_CHECKED if isinstance(error, UnverifiableError) else Code.UNVERIFIED
        if self._is_new((error.message, error.subject if code == Code.UNVERIFIED else None)):
            yield self._finding(code, error, unit)

    def _is_new(self, cause: object) -> bool:
        is_new = cause not in self._causes
        self._causes.add(cause)
        return is_new

    def _is_for_want_of_key(self, error: KeyhaulError, unit: Unit | None, owner: Manifest | None) -> bool:
        if isinstance(error, IntegrityError | CiphertextError | NotAStringError | DuplicateError):
            return False
        if isinstance(error, JsonnetError) and error.lacks_a_file:
            return True
        if isinstance(error, UndefinedVariableError):
            reads_objects = owner and dig(owner.body, "spec", "postBuild", "substituteFrom")
            return bool(reads_objects) and any(file.is_opaque for file in self._stood_in.values())
        if error.file in self._stood_in and self._stood_in[error.file].is_opaque:
            return True
        words = [error.message, error.file or "", *error.details]
        if holds_stand_in(words) or MASK in error.message:
            return True
        if isinstance(error, MissingObjectError) or (isinstance(error, DependencyError) and error.details):
            return self._hides_objects
        is_owners = owner and (error.file == owner.file or isinstance(error, BuildError))
        if owner and is_owners and holds_stand_in(_steering_part(owner)):
            return True
        return isinstance(error, BuildError) and any(map(self._steers, self._inputs(error, owner)))

    @cached_property
    def _hides_objects(self) -> bool:
        return any(
            self._steers(LayoutUse(path, Role.RESOURCE))
            for path in self._stood_in
            if MANIFEST_NAME.search(path)
        )

    def _inputs(self, error: KeyhaulError, owner: Manifest | None) -> set[LayoutUse]:
        layout, named = self._layout, "" if error.file == "." else error.file or ""
        folders = [each.folder for each in layout.targets_of(owner.body, owner.file)] if owner else []
        if named not in layout.folders:
            return layout.inputs([posixpath.dirname(named), *folders])
        below = [each for each in layout.kustomizations if is_within(each, named)]
        scanned = {LayoutUse(path, Role.RESOURCE) for path in self._stood_in if is_within(path, named)}
        return scanned | layout.inputs([*below, *folders])

    def _steers(self, use: LayoutUse) -> bool:
        """Whether its stand-ins can decide more than the values of an object."""
        if (file := self._stood_in.get(use.path)) is None:
            return False
        if file.is_opaque or use.role in _STEERING:
            return use.role is not Role.GENERATOR_FILE
        return any(
            holds_stand_in(
                [body.get("kind"), dig(body, "metadata", "name"), dig(body, "metadata", "namespace")]
            )
            for body in self._layout.documents(use.path)
        )

    def _finding(self, code: Code, error: KeyhaulError, unit: Unit | None, fix: str = "") -> Finding:
        file, line, details = self._places.own_file(error.file), error.line, error.details
        if file:
            line = self._places.line_of(file, line, _written_path(error))
        while file is None and unit:  # it is in another repository, so blame what brings it in
            by = unit.declared_by
            file, line = self._places.own_file(by.file if by else unit.name), by.line if by else None
            details = (f"in {error.file}", *error.details) if file and error.file else details
            unit = self._units.get(unit.parent or "")
        return finding(
            code,
            file or error.file or ".",
            line,
            error.message,
            fix or error.hint or _FIXES.get(code, _FIXES[Code.RENDER_FAILED]),
            subject=error.subject,
            key_path=error.key_path,
            details=details,
        )


def _steering_part(manifest: Manifest) -> object:
    spec = manifest.body.get("spec")
    fields = spec if isinstance(spec, dict) else {}
    return [
        manifest.id.name,
        manifest.id.namespace,
        {name: each for name, each in fields.items() if name not in ("values", "postBuild")},
    ]


def _written_path(error: KeyhaulError) -> KeyPath:
    """A spec's fields are named as dotted text."""
    text = error.message if isinstance(error, NotHonouredError) else "".join(map(str, error.key_path[:1]))
    if match := _FIELD.search(text):
        return tuple(int(step) if step.isdecimal() else step for step in re.findall(r"\w+", match[0]))
    return error.key_path
