"""What the drivers ask of the clone that they run in."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from keyhaul.errors import SetupError
from keyhaul.programs import process

DRIVER = "keyhaul"


def git(*arguments: str, cwd: Path | None = None, stdin: bytes = b"") -> str:
    finished = process.run(["git", *arguments], seconds=120, cwd=cwd, stdin=stdin)
    if finished.status:
        raise SetupError(f"git {arguments[0]} failed", details=finished.complaint)
    return os.fsdecode(finished.stdout).removesuffix("\n")


def mask_key(folder: Path | None = None) -> bytes:
    """Random, and private to the clone. A data key would not do: masks must outlast its rotation."""
    common = (folder or Path()) / git("rev-parse", "--git-common-dir", cwd=folder)
    file = common / "keyhaul-mask-key"
    try:
        if not file.exists():
            with tempfile.NamedTemporaryFile(dir=common) as new, suppress(FileExistsError):
                new.write(os.urandom(32))
                new.flush()
                os.link(new.name, file)  # of two runs at once, the first wins
        key = file.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot use {file}: {error.strerror}") from None
    if len(key) != 32:
        raise SetupError(f"{file} is damaged", hint="remove it")
    return key


def caches_listings() -> bool:
    """Git would then keep each listing in the repository, as a note."""
    return git("config", "--type=bool", "--default=false", f"diff.{DRIVER}.cachetextconv") == "true"
