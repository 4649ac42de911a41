"""Keeps the `default` entry of ~/.netrc, which curl offers to any server, from one run of git."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keyhaul.programs.staging import private_folder, write_file
from keyhaul.source.login import Variables

_DEFAULT = re.compile(rb"""(?i)(?<!\S)"?default"?(?!\S)""")
_COMMENT = re.compile(rb"(?m)^[ \t]*#.*")


@contextmanager
def without_default_login() -> Iterator[Variables]:
    """git has no setting for this, so it gets a home of links to all that is in the real one."""
    home, text = Path(), b""
    with suppress(OSError, RuntimeError):
        home = Path.home()
        text = (home / ".netrc").read_bytes()
    if not _DEFAULT.search(text):
        yield {}
        return
    with private_folder() as folder:
        # The format has `default` after every named machine.
        write_file(folder / ".netrc", _DEFAULT.split(_COMMENT.sub(b"", text))[0])
        with suppress(OSError):
            for entry in home.iterdir():
                if entry.name != ".netrc":
                    (folder / entry.name).symlink_to(entry)
        yield {"HOME": str(folder)}
