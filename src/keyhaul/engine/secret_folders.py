"""Keeps a path that is a secret, or was made from one, out of the file names that the agent shows."""

import posixpath
import re
from collections.abc import Iterable, Sequence, Set
from typing import TypeVar

from msgspec import structs

from keyhaul.build.sieve import Sieve
from keyhaul.dialects.helm.release import is_release
from keyhaul.model import Unit
from keyhaul.problems import Problem, storable
from keyhaul.redact import MASK
from keyhaul.state.report import DecryptedFile, ObjectHealth, ObjectResult, Report, SkippedFile
from keyhaul.yamlio.objects import leaves

Named = TypeVar("Named", ObjectResult, ObjectHealth, DecryptedFile, SkippedFile, Problem)

_PATH_FIELDS = {"path", "chart", "valuesFile", "valuesFiles", "valueFiles"}
_NOT_PATHS = {"values", "valuesObject", "patches", "postRenderers"}
_TEXT_FIELDS = ("file", "message", "reason", "hint")


class SecretFolders:
    def __init__(self) -> None:
        self._paths: set[str] = set()
        """Earlier ones too, since the inventory names the file of what is pruned."""
        self._masked_releases = Sieve(lambda manifest: is_release(manifest.id) and manifest.mask)

    @property
    def is_empty(self) -> bool:
        return not self._paths

    def learn(self, units: Sequence[Unit]) -> None:
        if self._masked_releases.units_in(units) or any(
            unit.declared_by and unit.declared_by.mask for unit in units
        ):
            self._paths |= secret_paths(units)

    def hide_in(self, report: Report) -> None:
        hide_paths(report, self._paths)


def secret_paths(units: Iterable[Unit]) -> set[str]:
    """Less those that a path in clear gives away."""
    secret, public = set[str](), set[str]()
    for unit in units:
        public |= set() if unit.id else {unit.name}
        for manifest in (unit.declared_by, *(each for each in unit.manifests if is_release(each.id))):
            for at, value in leaves(manifest.body.get("spec"), ("spec",)) if manifest else ():
                field = at[-2] if isinstance(at[-1], int) else at[-1]
                if (
                    manifest
                    and field in _PATH_FIELDS
                    and _NOT_PATHS.isdisjoint(at)
                    and isinstance(value, str)
                ):
                    (secret if manifest.mask.hides(at) else public).add(posixpath.normpath(value).strip("/"))
    return {
        storable(path)
        for path in secret - {"", "."}
        if not any(f"{each}/".startswith(f"{path}/") for each in public)
    }


def hide_paths(report: Report, paths: Set[str]) -> None:
    if not paths:
        return
    either = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    in_file = re.compile(rf"(?:^|(?<=//))(?:{either})(?=/|$)")
    in_text = re.compile(rf"(?:(?<![\w/.-])|(?<=\./)|(?<=//))(?:{either})(?=/)")

    def hidden(entry: Named) -> Named:
        texts = {name: text for name in _TEXT_FIELDS if (text := getattr(entry, name, None))}
        changes = {
            name: (in_file if name == "file" else in_text).sub(MASK, text) for name, text in texts.items()
        }
        if isinstance(entry, Problem):
            return structs.replace(
                entry, **changes, details=tuple(in_text.sub(MASK, x) for x in entry.details)
            )
        return structs.replace(entry, **changes)

    report.objects = [hidden(each) for each in report.objects]
    if report.object_health:
        report.object_health = [hidden(each) for each in report.object_health]
    report.decrypted = [hidden(each) for each in report.decrypted]
    report.skipped = [hidden(each) for each in report.skipped]
    report.warnings = [hidden(each) for each in report.warnings]
    report.errors = [hidden(each) for each in report.errors]
