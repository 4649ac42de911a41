"""Builds a commit in a mirror's object store. There is no checkout, so no filter or hook runs."""

import os
import re
import time
from collections.abc import Mapping

from keyhaul.errors import InputError, UnavailableError
from keyhaul.images.signing import Sign
from keyhaul.source.git import Mirror

_FILE_MODES, _FOLDER_MODE = (b"100644", b"100755"), b"040000"


def write_commit(
    mirror: Mirror,
    parent: str,
    files: Mapping[str, bytes],
    message: str,
    author: tuple[str, str],
    sign: Sign | None,
) -> str | None:
    """None if the parent has just these files already."""
    if "\0" in message:
        raise InputError("the commit message holds a NUL character")
    for path in files:
        if "\0" in path or not {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/")):
            raise InputError("Git cannot hold a file of this name", file=path)
    old = _git(mirror, "rev-parse", f"{parent}^{{tree}}").decode().strip()
    if (tree := _write_tree(mirror, old, "", files)) == old:
        return None
    # git drops these characters too. They would end the name, or start another header.
    name, email = (re.sub(r"[<>\0-\x1f]", "", each).strip() for each in author)
    person = f"{name or 'keyhaul'} <{email}> {int(time.time())} +0000"
    head = f"tree {tree}\nparent {parent}\nauthor {person}\ncommitter {person}\n".encode(errors="replace")
    body = f"\n{message.strip() or 'Update images'}\n".encode(errors="replace")
    if sign:
        head += b"gpgsig " + sign(head + body).strip().replace(b"\n", b"\n ") + b"\n"
    return _store(mirror, "commit", head + body)


def _write_tree(mirror: Mirror, old: str | None, prefix: str, files: Mapping[str, bytes]) -> str:
    listed = _git(mirror, "ls-tree", "-z", old).split(b"\0")[:-1] if old else []
    entries = {name: about.split() for about, _, name in (each.partition(b"\t") for each in listed)}
    folders: dict[str, dict[str, bytes]] = {}
    for path, content in files.items():
        name, _, below = path.partition("/")
        if below:
            folders.setdefault(name, {})[below] = content
            continue
        mode = entries.get(os.fsencode(name), _FILE_MODES)[0]
        if mode not in _FILE_MODES:
            raise InputError("only a regular file can be updated", file=prefix + name)
        entries[os.fsencode(name)] = [mode, b"blob", _store(mirror, "blob", content).encode()]
    for name, inside in folders.items():
        mode, _, known = entries.get(os.fsencode(name), (_FOLDER_MODE, b"", b""))
        if mode != _FOLDER_MODE:
            raise InputError(
                "this is a submodule, a symlink or a file, so nothing below it can be committed",
                file=prefix + name,
                hint="automate the image in the repository that holds the file",
            )
        made = _write_tree(mirror, known.decode() or None, f"{prefix}{name}/", inside)
        entries[os.fsencode(name)] = [mode, b"tree", made.encode()]
    records = b"".join(b" ".join(about) + b"\t" + name + b"\0" for name, about in entries.items())
    return _git(mirror, "mktree", "-z", stdin=records).decode().strip()


def _store(mirror: Mirror, kind: str, content: bytes) -> str:
    stored = _git(mirror, "hash-object", "-t", kind, "-w", "--no-filters", "--stdin", stdin=content)
    return stored.decode().strip()


def _git(mirror: Mirror, *arguments: str, stdin: bytes = b"") -> bytes:
    finished = mirror.git(*arguments, stdin=stdin)
    if finished.status != 0:
        raise UnavailableError(f"cannot build a commit for {mirror.url}", details=finished.complaint)
    return finished.stdout
