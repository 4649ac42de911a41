"""Brings the keys of every SOPS file under a folder into line with its rule: all of them, or none."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from keyhaul.activity import doing
from keyhaul.authoring.rekey.file import Rekeyer, is_in_line, takes_access_away
from keyhaul.authoring.rekey.survey import Found, survey
from keyhaul.authoring.rekey.writing import Journal, Replacement, remove_drafts, replace_all
from keyhaul.errors import KeyhaulError, NoKeyError
from keyhaul.problems import Problem, storable
from keyhaul.programs.threads import for_each
from keyhaul.secrets.files import FILES_AT_ONCE
from keyhaul.secrets.opener import Opener
from keyhaul.secrets.sops.alignment import missing_and_extra
from keyhaul.secrets.sops.metadata import Metadata
from keyhaul.state.report import SkippedFile

# No SOPS file is shorter.
_LONG_VALUE = re.compile(rb"ENC\[AES256_GCM,data:[A-Za-z0-9+/]{700}")
_SECRET = re.compile(rb"""kind"?: *["']?(?:Secret|ENC\[)""")
_REMINDER = (
    "Old commits stay readable to the old keys, and so does any copy of these files. "
    "Change the secrets themselves too: `keyhaul access --key KEY` lists those that are left."
)


class LockOutError(KeyhaulError):
    code = "lock-out"


class KeyChange(Struct, rename="camel", kw_only=True):
    file: str
    added: list[str]
    removed: list[str]
    regrouped: bool
    new_data_key: bool
    locks_out: bool
    written: bool = False


class RekeyReport(Struct, rename="camel", kw_only=True):
    ok: bool = False
    dry_run: bool
    changes: list[KeyChange] = []
    unchanged: list[str] = []
    skipped: list[SkippedFile] = []
    reminder: str | None = None
    warnings: list[Problem] = []
    errors: list[Problem] = []


class Rekey:
    """Making one reads, opens and wraps everything. Only `write` touches the disk."""

    def __init__(self, target: Path, opener: Opener, *, config: Path | None = None, rotate: bool = False):
        self._survey = survey(target, config)
        self._rotate = rotate
        self._journal = Journal(self._survey.folder) if self._survey.folder == target else None
        self._rekeyer = Rekeyer(opener)
        self._made: dict[Path, tuple[KeyChange, Replacement]] = {}
        self._former: dict[Path, tuple[Metadata, ...]] = {}
        self._errors = list(self._survey.errors)
        self._warnings: list[KeyhaulError] = []
        self._make_all(
            [each for each in self._survey.files if rotate or not _is_in_line(each) or self._hides_keys(each)]
        )
        self._warnings += opener.keyring.warnings

    def _hides_keys(self, found: Found) -> bool:
        if not (found.sops and _LONG_VALUE.search(found.data) and _SECRET.search(found.data)):
            return False
        try:
            return self._rekeyer.hides_other_keys(found.sops, found.rule)
        except KeyhaulError as error:
            error.message = f"a value may be a SOPS file with other keys, and is not checked: {error.message}"
            self._warnings.append(error.at(str(found.path)))
            return False

    def _left_open(self) -> list[KeyhaulError]:
        """They fail the run, but do not keep a leaver's key in the other files."""
        changed = (each for each in self._survey.files if each.path in self._made)
        removed = {
            key
            for each in changed
            for old in self._former[each.path]
            for key in missing_and_extra(old, each.rule)[1]
        }
        return [each.error for each in self._survey.passed_over if each.fails(removed)]

    def _make_all(self, due: Sequence[Found]) -> None:
        with doing("re-keying", len(due)) as progress:

            def make(found: Found) -> None:
                try:
                    self._make(found)
                except KeyhaulError as error:
                    if not (isinstance(error, NoKeyError) and self._was_just_rotated(found)):
                        self._errors.append(error.at(str(found.path)))
                progress.done += 1

            # age alone is so quick that threads would only cost time.
            for_each(due, make, 1 if all(map(_is_age_only, due)) else FILES_AT_ONCE)

    def _was_just_rotated(self, found: Found) -> bool:
        return self._journal is not None and found.data in self._journal and _is_in_line(found)

    def _make(self, found: Found) -> None:
        rule = found.rule
        if found.sops:
            rekeyed = self._rekeyer.rekey(found.sops, rule, self._rotate)
        else:
            rekeyed = self._rekeyer.rekey_inside(found.data, found.embedded, rule, self._rotate)
        former = self._former[found.path] = rekeyed.former
        added, removed = (
            list(dict.fromkeys(storable(str(key)) for keys in of_each for key in keys))
            for of_each in zip(*(missing_and_extra(each, rule) for each in former), strict=True)
        )
        is_reshaped = any(
            (len(each.groups), each.threshold) != (len(rule.groups), rule.threshold) for each in former
        )
        change = KeyChange(
            file=_name(found.path),
            added=added,
            removed=removed,
            regrouped=is_reshaped or not (added or removed or _is_in_line(found)),
            new_data_key=rekeyed.has_new_data_key,
            locks_out=rekeyed.locks_out,
        )
        self._made[found.path] = change, Replacement(found.path, found.data, rekeyed.data)

    def preview(self) -> RekeyReport:
        return self._report(dry_run=True)

    @property
    def locked_out(self) -> list[str]:
        """The files that no key at hand would open. Empty if an error stops the run anyway."""
        closed = (change.file for change, _ in self._made.values() if change.locks_out)
        return [] if self._errors else sorted(closed)

    def write(self, *, may_lock_out: bool = False) -> RekeyReport:
        if (closed := self.locked_out) and not may_lock_out:
            hint = "put your key in the rule, give the new one with --keys, or pass --yes to go on"
            message = "none of your keys would open these files afterwards"
            self._errors.append(LockOutError(message, details=closed, hint=hint))
        if not self._errors:
            try:
                self._replace(needs_journal=self._rotate and bool(closed))
            except KeyhaulError as error:
                self._errors.append(error)
        return self._report(dry_run=False)

    def _replace(self, needs_journal: bool) -> None:
        replacements = [self._made[path][1] for path in sorted(self._made)]
        replaced: list[Path] = []
        remove_drafts({self._survey.folder, *(each.path.parent for each in self._survey.files)})
        if self._journal is not None and needs_journal:
            self._journal.record(each.new for each in replacements)
        self._errors += replace_all(replacements, replaced)
        for path in replaced:
            self._made[path][0].written = True
        if self._journal is not None and not self._errors:
            self._journal.remove()

    def _report(self, dry_run: bool) -> RekeyReport:
        files, failed = self._survey.files, {storable(error.file or "") for error in self._errors}
        made = [(each, self._made[each.path][0]) for each in files if each.path in self._made]
        is_revoking = any(
            takes_access_away(metadata, found.rule)
            for found, change in made
            for metadata in self._former[found.path]
            if change.written or not self._errors
        )
        # A broken .sops.yaml is one problem, however many files come to it.
        problems = dict.fromkeys(map(Problem.of, sorted([*self._errors, *self._left_open()], key=str)))
        untouched = (_name(each.path) for each in files if each.path not in self._made)
        skipped = (SkippedFile(_name(each.path), storable(each.reason)) for each in self._survey.passed_over)
        return RekeyReport(
            ok=not problems,
            dry_run=dry_run,
            changes=[change for _, change in made],
            unchanged=[file for file in untouched if file not in failed],
            skipped=list(dict.fromkeys(skipped)),
            reminder=_REMINDER if is_revoking else None,
            warnings=[Problem.of(each) for each in self._warnings],
            errors=list(problems),
        )


def _is_in_line(found: Found) -> bool:
    return all(is_in_line(each, found.rule) for each in found.metadata)


def _is_age_only(found: Found) -> bool:
    old = {key.provider for each in found.metadata for group in each.groups for key in group}
    return old | {key.provider for group in found.rule.groups for key in group} == {"age"}


def _name(path: Path) -> str:
    return storable(str(path))
