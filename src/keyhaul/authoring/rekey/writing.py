"""Replaces many files, so that each is whole at every moment and a killed run can be finished."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from keyhaul.activity import doing
from keyhaul.authoring.on_disk import check_unchanged, locked
from keyhaul.errors import KeyhaulError
from keyhaul.programs.threads import for_each
from keyhaul.secrets.replacing import flush, write_draft, writing

_SUFFIX = ".keyhaul-rekey"
_JOURNAL = ".rotating" + _SUFFIX
_DRAFT = re.compile(rf"\..+\.\w{{8}}{re.escape(_SUFFIX)}", re.DOTALL)
_FLUSHES_AT_ONCE = 16
"""A file system commits flushes that wait together as one."""


@dataclass(frozen=True, repr=False)
class Replacement:
    path: Path
    old: bytes
    new: bytes


def is_leftover(name: str) -> bool:
    return name == _JOURNAL or bool(_DRAFT.fullmatch(name))


def remove_drafts(folders: Iterable[Path]) -> None:
    """Those of a killed run. Git may ignore them, so its list of files would not do."""
    for folder in folders:
        with writing(folder):
            for path in folder.iterdir():
                if _DRAFT.fullmatch(path.name):
                    path.unlink(missing_ok=True)


class Journal:
    """Digests of what an unfinished `--rotate` wrote.

    A user who removed their own key cannot open those files again, and the next run must not fail for that.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / _JOURNAL
        self._digests: set[bytes] = set()
        with suppress(OSError):
            if self._path.is_file() and not self._path.is_symlink():
                self._digests = set(self._path.read_bytes().split())

    def __contains__(self, content: bytes) -> bool:
        return _digest(content) in self._digests

    def record(self, contents: Iterable[bytes]) -> None:
        self._digests.update(map(_digest, contents))
        with writing(self._path):
            if self._path.is_symlink():
                self._path.unlink()
            draft = write_draft(self._path, b"\n".join(self._digests), keep_mode=False, suffix=_SUFFIX)
            flush(draft)
            draft.replace(self._path)
            flush(self._path.parent)

    def remove(self) -> None:
        if self._digests:
            with writing(self._path):
                self._path.unlink(missing_ok=True)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def replace_all(replacements: Sequence[Replacement], replaced: list[Path]) -> list[KeyhaulError]:
    """Every new file is on the disk before the first takes its place, so a full disk changes nothing.

    `replaced` grows as they do.
    """
    drafts: dict[Path, Path] = {}

    def flush_draft(path: Path) -> None:
        with writing(path):
            flush(drafts[path])

    try:
        with doing("writing", len(replacements)) as progress:
            for each in replacements:
                drafts[each.path] = write_draft(each.path, each.new, keep_mode=True, suffix=_SUFFIX)
                progress.done += 1
            for_each(list(drafts), flush_draft, _FLUSHES_AT_ONCE)
        if changed := list(_changes_on_disk(replacements)):
            return changed
        with doing("replacing", len(replacements)) as progress:
            for each in replacements:
                with locked(each.path), writing(each.path):
                    check_unchanged(each.path, each.old)
                    drafts[each.path].replace(each.path.resolve())
                del drafts[each.path]
                replaced.append(each.path)
                progress.done += 1
            for_each(list({path.parent for path in replaced}), _flush_folder, _FLUSHES_AT_ONCE)
    except KeyhaulError as error:
        return [error]
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
    return []


def _flush_folder(folder: Path) -> None:
    with suppress(OSError):  # not every file system can
        flush(folder)


def _changes_on_disk(replacements: Sequence[Replacement]) -> Iterator[KeyhaulError]:
    for each in replacements:
        try:
            check_unchanged(each.path, each.old)
        except KeyhaulError as error:
            yield error
