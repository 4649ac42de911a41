"""Finds the encrypted files under a folder, each with the rule that governs it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.authoring.rekey_unlisted import MOST_IGNORED, count_not_checked_out, ignored_files, may_be_sops
from keyhaul.authoring.rekey_writing import is_leftover
from keyhaul.errors import InputError, KeyhaulError, LimitError, located
from keyhaul.render.committed import Committed
from keyhaul.secrets import git_crypt
from keyhaul.secrets.git_secret import is_pgp_message
from keyhaul.secrets.sops.container import SopsFile, parse_sops
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME, CreationRule, config_on_disk, read_config
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.snapshot import check_size

_CIPHERTEXT = re.compile(rb"ENC\[AES256_GCM,data:[\w+/=]+,iv:")
# These quote SOPS files, so one that does not parse is not a damaged one.
_PROSE_OR_PROGRAM = re.compile(
    r"\.(?:md|rst|adoc|html|py|go|rs|[jt]s|sh|patch|diff|orig|rej)$", re.IGNORECASE
)
_IGNORED = "Git ignores it, or it is in a tool's folder; name it to re-key it"
_GIT_CRYPT = "git-crypt encrypts it, and has no way to change its key"
_GIT_SECRET = "an OpenPGP message; for git-secret, run `git secret removeperson`, then `git secret hide`"


@dataclass(frozen=True, repr=False)
class Found:
    path: Path
    data: bytes
    sops: SopsFile
    rule: CreationRule


@dataclass
class Survey:
    folder: Path
    files: list[Found] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    left_alone: list[tuple[Path, SopsFile]] = field(default_factory=list)
    """Those of the skipped that are SOPS files."""
    errors: list[KeyhaulError] = field(default_factory=list)


def survey(target: Path, config: Path | None) -> Survey:
    """`target` is a folder or one file. Paths in the result start as it does."""
    surveyor = _Surveyor(target if os.path.isdir(target) else target.parent, config)  # noqa: PTH112
    result = surveyor.result
    if result.folder == target:
        surveyor.visit_all()
    elif not os.path.isfile(target):  # noqa: PTH113 (Path's own raises where it may not look)
        raise InputError("there is no such file or folder", file=str(target))
    else:
        surveyor.visit(target)
        if not (result.files or result.errors):
            reason = result.skipped[0][1] if result.skipped else "the file is not encrypted with SOPS"
            raise InputError(reason, file=str(target))
    return result


class _Surveyor:
    def __init__(self, folder: Path, config: Path | None) -> None:
        self.result = Survey(folder)
        self._given = read_config(config) if config else None
        self._nearest = cache(config_on_disk)

    def visit_all(self) -> None:
        folder = self.result.folder
        committed = Committed(FolderSnapshot(folder))
        with doing("reading", len(committed.paths)) as progress:
            for name in committed.paths:
                progress.done += 1
                if self._is_own_file(path := folder / name):
                    if committed.is_unlocked_git_crypt(name):
                        self.result.skipped.append((path, _GIT_CRYPT))
                    self.visit(path)
        self._list_ignored(set(committed.paths))
        is_whole = all(os.path.lexists(folder / name) for name in committed.paths)
        if not is_whole and (absent := count_not_checked_out(folder)):
            reason = f"the sparse checkout leaves out {absent} of its files; run rekey in a full one"
            self.result.skipped.append((folder, reason))

    def _list_ignored(self, listed: set[str]) -> None:
        paths = list(islice(ignored_files(self.result.folder, listed), MOST_IGNORED + 1))
        with doing("reading ignored files", len(paths)) as progress:
            for path in sorted(paths[:MOST_IGNORED]):
                progress.done += 1
                with suppress(KeyhaulError):
                    is_candidate = not is_leftover(path.name) and may_be_sops(path)
                    if is_candidate and (sops := parse_sops(_read(path), path.name)):
                        self.result.skipped.append((path, _IGNORED))
                        self.result.left_alone.append((path, sops))
        if len(paths) > MOST_IGNORED:
            reason = f"only {MOST_IGNORED:,} of the files that Git ignores in it were searched"
            self.result.skipped.append((self.result.folder, reason))

    def _is_own_file(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        root = self._real_folder
        if not real.is_relative_to(root):
            self.result.skipped.append((path, "a symlink that leads out of the folder"))
        elif real != root / path.relative_to(self.result.folder):
            return False  # what it points to is listed under its own name
        elif os.path.isdir(real):  # noqa: PTH112
            self.result.skipped.append((path, "another Git repository; run rekey inside it"))
        else:
            return not is_leftover(path.name) and not _is_missing_or_special(real)
        return False

    @cached_property
    def _real_folder(self) -> Path:
        return self.result.folder.resolve()

    def visit(self, path: Path) -> None:
        try:
            with located(str(path)):
                reason = self._take(path)
        except KeyhaulError as error:
            self.result.errors.append(error)
        else:
            if reason:
                self.result.skipped.append((path, reason))

    def _take(self, path: Path) -> str | None:
        """Gives the reason for which an encrypted file is left out."""
        try:
            data = _read(path)
        except LimitError as error:
            return error.message
        if data.startswith(git_crypt.MAGIC):
            return _GIT_CRYPT
        if is_pgp_message(data):
            return _GIT_SECRET
        try:
            sops = parse_sops(data, path.name)
        except KeyhaulError as error:
            if not _CIPHERTEXT.search(data):
                return None
            if _PROSE_OR_PROGRAM.search(path.name) or isinstance(self._rule(path), str):
                return f"it holds SOPS ciphertext, but cannot be read as a SOPS file: {error.message}"
            raise
        if sops is None:
            holds_ciphertext = _CIPHERTEXT.search(data)
            return "it holds SOPS ciphertext, but no sops metadata of its own" if holds_ciphertext else None
        if isinstance(rule := self._rule(path), str):
            self.result.left_alone.append((path, sops))
            return rule
        _ = sops.metadata  # raises if it is broken
        self.result.files.append(Found(path, data, sops, rule))
        return None

    def _rule(self, path: Path) -> CreationRule | str:
        """Or why there is none."""
        config = self._given or self._nearest(path.parent)
        if config is None:
            return f"there is no {CONFIG_NAME} in its folder or above"
        rule = config.rule_for(os.path.normpath(path.absolute()))
        if rule is None:
            return f"no rule in {os.path.relpath(config.file)} matches it"
        return rule if rule.groups else f"its rule at {os.path.relpath(config.file)}:{rule.line} names no key"


def _is_missing_or_special(path: Path) -> bool:
    """Git also lists a file that was deleted."""
    try:
        return not path.is_file()
    except OSError:
        return False  # reading it says why


def _read(path: Path) -> bytes:
    try:
        check_size(str(path), path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from None
