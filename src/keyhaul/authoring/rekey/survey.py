"""Finds the encrypted files under a folder, each with the rule that governs it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.authoring.on_disk import read_regular, rule_for
from keyhaul.authoring.rekey import passed_over
from keyhaul.authoring.rekey.passed_over import PassedOver
from keyhaul.authoring.rekey.unlisted import MOST_UNLISTED, count_not_checked_out, may_be_sops, unlisted_files
from keyhaul.authoring.rekey.writing import is_leftover
from keyhaul.build.committed import Committed
from keyhaul.errors import InputError, KeyhaulError, LimitError, located
from keyhaul.secrets import git_crypt
from keyhaul.secrets.keys.pgp.recognising import is_pgp_message
from keyhaul.secrets.sops.container import SopsFile, parse_sops
from keyhaul.secrets.sops.creation_rules import CONFIG_NAME, Config, CreationRule, config_on_disk, read_config
from keyhaul.secrets.sops.embedded import Embedded, decoded_ciphertext, embedded_in_file, holds_encoded
from keyhaul.secrets.sops.metadata import Metadata
from keyhaul.source.folder import FolderSnapshot
from keyhaul.yamlio.replacing import with_strings_replaced
from keyhaul.yamlio.tree import decode

_CIPHERTEXT = re.compile(rb"ENC\[AES256_GCM,data:[\w+/=]+,iv:")
# These quote SOPS files, so one that does not parse is not a damaged one.
_PROSE_OR_PROGRAM = re.compile(
    r"\.(?:md|rst|adoc|html|py|go|rs|[jt]s|sh|patch|diff|orig|rej)$", re.IGNORECASE
)
_IGNORED = "Git ignores it, or it is in a tool's folder; name it to re-key it"
_INNER = "it is in another Git repository; run rekey inside that"


@dataclass(frozen=True, repr=False)
class Found:
    path: Path
    data: bytes
    sops: SopsFile | None
    """None for a clear file whose Secrets hold SOPS files."""
    rule: CreationRule
    embedded: list[Embedded]
    """Those that show with no key."""

    @property
    def metadata(self) -> list[Metadata]:
        return [each.metadata for each in (self.sops, *(each.sops for each in self.embedded)) if each]


@dataclass
class KeySurvey:
    folder: Path
    files: list[Found] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)
    errors: list[KeyhaulError] = field(default_factory=list)


def survey(target: Path, config: Path | None) -> KeySurvey:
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
            reason = (
                result.passed_over[0].reason if result.passed_over else "the file is not encrypted with SOPS"
            )
            raise InputError(reason, file=str(target))
    return result


class _Surveyor:
    def __init__(self, folder: Path, config: Path | None) -> None:
        self.result = KeySurvey(folder)
        self._given = read_config(config) if config else None
        self._nearest = cache(config_on_disk)

    def visit_all(self) -> None:
        folder, left = self.result.folder, self.result.passed_over
        committed = Committed(FolderSnapshot(folder))
        with doing("reading", len(committed.paths)) as progress:
            for name in committed.paths:
                progress.done += 1
                if self._is_own_file(path := folder / name):
                    if committed.is_unlocked_git_crypt(name):
                        left.append(passed_over.of_git_crypt(path))
                    self.visit(path)
        self._search(folder, set(committed.paths), _IGNORED)
        is_whole = all(os.path.lexists(folder / name) for name in committed.paths)
        if not is_whole and (absent := count_not_checked_out(folder)):
            reason = f"the sparse checkout leaves out {absent} of its files; run rekey in a full one"
            left.append(passed_over.unread(folder, reason))

    def _search(self, folder: Path, listed: set[str], reason: str) -> None:
        """For SOPS files that are not this repository's."""
        paths = list(islice(unlisted_files(folder, listed), MOST_UNLISTED + 1))
        with doing("reading ignored files", len(paths)) as progress:
            for path in sorted(paths[:MOST_UNLISTED]):
                progress.done += 1
                with suppress(KeyhaulError):
                    is_candidate = not is_leftover(path.name) and may_be_sops(path)
                    data = read_regular(path) if is_candidate else b""
                    own = parse_sops(data, path.name)
                    for sops in filter(None, (own, *(each.sops for each in embedded_in_file(data, own)))):
                        rule = None
                        with suppress(KeyhaulError):
                            rule = rule_for(path, self._config(path))
                        self.result.passed_over.append(passed_over.unlisted(path, reason, sops, rule))
        if len(paths) > MOST_UNLISTED:
            cut_short = f"only {MOST_UNLISTED:,} of the files that Git does not list in it were searched"
            self.result.passed_over.append(PassedOver(folder, cut_short))

    def _is_own_file(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        root = self._real_folder
        if not real.is_relative_to(root):
            self.result.passed_over.append(PassedOver(path, "a symlink that leads out of the folder"))
        elif real != root / path.relative_to(self.result.folder):
            return False  # what it points to is listed under its own name
        elif os.path.isdir(real):  # noqa: PTH112
            self.result.passed_over.append(PassedOver(path, "another Git repository; run rekey inside it"))
            self._search(path, set(), _INNER)
        else:
            return not is_leftover(path.name) and not _is_missing_or_special(real)
        return False

    @cached_property
    def _real_folder(self) -> Path:
        return self.result.folder.resolve()

    def visit(self, path: Path) -> None:
        try:
            with located(str(path)):
                found = self._examine(path)
        except KeyhaulError as error:
            self.result.errors.append(error)
            return
        if isinstance(found, Found):
            self.result.files.append(found)
        elif found:
            self.result.passed_over.append(found)

    def _examine(self, path: Path) -> Found | PassedOver | None:
        """None for a clear file."""
        try:
            data = read_regular(path)
        except LimitError as error:
            return (passed_over.unread if may_be_sops(path) else PassedOver)(path, error.message)
        if data.startswith(git_crypt.MAGIC):
            return passed_over.of_git_crypt(path)
        if is_pgp_message(data):
            return passed_over.of_git_secret(path)
        try:
            sops = parse_sops(data, path.name)
        except KeyhaulError as error:
            if not _CIPHERTEXT.search(data):
                return self._pasted(path, data, [])
            if not _PROSE_OR_PROGRAM.search(path.name) and not isinstance(self._rule(path), str):
                raise
            return self._with_ciphertext(path, data, f"cannot be read as a SOPS file: {error.message}")
        embedded = embedded_in_file(data, sops)
        opened = [each for each in embedded if each.is_opened]
        if pasted := self._pasted(path, data, embedded, is_sops=sops is not None):
            self.result.passed_over.append(pasted)
        if sops is None and not opened:
            return None
        if isinstance(rule := self._rule(path), str):
            return passed_over.without_rule(path, rule)
        found = Found(path, data, sops, rule, opened)
        _ = found.metadata  # raises if it is broken
        return found

    def _pasted(
        self, path: Path, data: bytes, embedded: list[Embedded], *, is_sops: bool = False
    ) -> PassedOver | None:
        """For ciphertext that is neither the file's own, nor a Secret's value that can be re-keyed."""
        replaced = {each.text: "" for each in embedded if each.is_opened}
        rest = with_strings_replaced(decode(data), replaced).encode() if replaced else data
        others = [each.sops for each in embedded if each.text not in replaced]
        in_base64 = decoded_ciphertext(rest) if holds_encoded(rest) else b""
        in_text = rest if not is_sops and _CIPHERTEXT.search(rest) else b""
        if not (others or in_base64 or in_text):
            return None
        flaw = "not as a value of a Secret that keyhaul decrypts" if others else "no sops metadata of its own"
        return self._with_ciphertext(path, in_text + in_base64, flaw, others)

    def _with_ciphertext(
        self, path: Path, data: bytes, flaw: str, inner: Sequence[SopsFile] = ()
    ) -> PassedOver:
        reason = f"it holds SOPS ciphertext, but {flaw}"
        if _PROSE_OR_PROGRAM.search(path.name):
            return PassedOver(path, reason)
        return passed_over.with_ciphertext(path, reason, data, inner, self._config(path))

    def _config(self, path: Path) -> Config | None:
        return self._given or self._nearest(path.parent)

    def _rule(self, path: Path) -> CreationRule | str:
        """Or why there is none."""
        if (config := self._config(path)) is None:
            return f"there is no {CONFIG_NAME} in its folder or above"
        if (rule := rule_for(path, config)) is None:
            return f"no rule in {os.path.relpath(config.file)} matches it"
        return rule if rule.groups else f"its rule at {os.path.relpath(config.file)}:{rule.line} names no key"


def _is_missing_or_special(path: Path) -> bool:
    """Git also lists a file that was deleted."""
    try:
        return not path.is_file()
    except OSError:
        return False  # reading it says why
