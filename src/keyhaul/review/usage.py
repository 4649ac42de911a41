"""Which files of the synced source a render has come to, with whichever unit's keys."""

from collections.abc import Callable, Iterable

from keyhaul.build.rendered import Rendered
from keyhaul.secrets.files import Files


def files_looked_at(rendered: Rendered) -> set[str]:
    """As Git has them, so a git-secret file goes by its hidden name."""
    return _own(rendered, lambda files: (files.stored_path(each.path) or "" for each in files.looked_at()))


def files_opened(rendered: Rendered) -> set[str]:
    """Those that it decrypted or stood in for, and those that gave it an object. As Files names them."""
    opened = _own(rendered, lambda files: (file.path for file in files.decrypted()))
    return opened | _own(rendered, lambda files: (each.path for each in files.looked_at() if not each.sops))


def _own(rendered: Rendered, paths_in: Callable[[Files], Iterable[str]]) -> set[str]:
    """Another repository's file may have the same path, and an included one may lie at another."""
    root, prefix = rendered.context.synced.snapshot.holder("")
    held = (files.snapshot.holder(path) for files in rendered.context.all_files() for path in paths_in(files))
    return {path.removeprefix(prefix).lstrip("/") for holder, path in held if holder is root}
