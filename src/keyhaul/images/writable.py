"""Which paths of a snapshot are the repository's own files, or may become so."""

import os
import posixpath
from itertools import accumulate

from keyhaul.errors import InputError
from keyhaul.source.folder import SUBMODULE_PATH, FolderSnapshot
from keyhaul.source.snapshot import Kind, Snapshot, join


def writable_path(snapshot: Snapshot, path: str) -> str:
    """Its plain spelling. Raises for one that leads through a link, into a submodule or out."""
    resolved = snapshot.resolve(path)
    if resolved != posixpath.normpath(path):
        raise InputError("a symlink is not written through", file=path, hint=f"name {resolved} itself")
    if "\0" in resolved or ".git" in resolved.lower().split("/"):
        raise InputError("Git cannot store a file of this name", file=path)
    holder, inside = snapshot.holder(resolved)
    if holder is not snapshot.holder("")[0]:
        raise _foreign("is included from another repository", path)
    *folders, _ = accumulate(inside.split("/"), join)
    has_list = holder.kind(".gitmodules") is Kind.FILE
    submodules = SUBMODULE_PATH.findall(os.fsdecode(holder.content(".gitmodules"))) if has_list else []
    for folder in folders:
        if folder in submodules or (holder.kind(folder) is Kind.FOLDER and _is_repository(holder, folder)):
            raise _foreign(f"is in the submodule {folder}", path)
        if holder.kind(folder) not in (Kind.FOLDER, None):
            raise InputError(f"{folder} is not a folder", file=path)
    if snapshot.kind(resolved) not in (Kind.FILE, None):
        raise InputError("this is not a file", file=path)
    return resolved


def _is_repository(holder: Snapshot, folder: str) -> bool:
    if isinstance(holder, FolderSnapshot):
        return os.path.lexists(holder.root / folder / ".git")
    return not holder.listing(folder)  # Git has no empty folders


def _foreign(where: str, path: str) -> InputError:
    return InputError(f"this file {where}", file=path, hint="automate its images in that repository")
