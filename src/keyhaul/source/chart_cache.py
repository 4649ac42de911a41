"""Downloaded charts and artifacts, by digest. They hold nothing that was decrypted."""

import hashlib
import re
import secrets
from collections.abc import Callable
from contextlib import suppress

from keyhaul.errors import SourceError
from keyhaul.programs.cache import cache_folder
from keyhaul.source.cache import mark_used


def cached_archive(digest: str, fetch: Callable[[], bytes]) -> bytes:
    """With no valid digest to go by, it is fetched every time."""
    digest = digest.removeprefix("sha256:").lower()
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        return fetch()
    file = cache_folder() / "charts" / f"{digest}.tgz"
    with suppress(OSError):
        if hashlib.sha256(archive := file.read_bytes()).hexdigest() == digest:
            mark_used(file)
            return archive
    archive = fetch()
    if hashlib.sha256(archive).hexdigest() != digest:
        raise SourceError("the archive does not have the digest that its repository lists")
    partial = file.with_suffix(f".{secrets.token_hex(4)}")
    with suppress(OSError):  # a full disk costs only another download
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            partial.write_bytes(archive)
            partial.replace(file)
            mark_used(file)
        finally:
            partial.unlink(missing_ok=True)
    return archive
