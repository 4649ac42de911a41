"""Downloaded charts and artifacts. They hold nothing that was decrypted.

An entry is found only with the address and the credentials that fetched it. Otherwise whoever knows the
digest of another's private chart could list it in an index of their own, and be handed the chart.
"""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from keyhaul.errors import SourceError
from keyhaul.programs.cache import cache_folder
from keyhaul.source.cache import mark_used


class WrongDigestError(SourceError):
    """A download is not what its repository says."""


class Layer(bytes):
    """An archive from a registry."""

    manifest: str
    """The digest that its tag stood for."""
    made_from: str

    @classmethod
    def of(cls, archive: bytes, manifest: str, made_from: str = "") -> "Layer":
        layer = cls(archive)
        layer.manifest, layer.made_from = manifest, made_from
        return layer


class ChartCache:
    """The part of the cache that belongs to one server and one set of credentials."""

    def __init__(self, address: str, credentials: bytes = b"") -> None:
        self._key = os.fsencode(address)
        if credentials:  # names on the disk must not make a password cheap to guess
            self._key = hidden(credentials, self._key)

    def archive(self, digest: str, fetch: Callable[[], bytes]) -> bytes:
        """With no valid digest to go by, it is fetched every time."""
        digest = digest.removeprefix("sha256:").lower()
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            return fetch()
        if (archive := self._read(digest)) is not None:
            return archive
        archive = fetch()
        if hashlib.sha256(archive).hexdigest() != digest:
            raise WrongDigestError("the archive does not have the digest that its repository lists")
        _write(self._file(digest, "tgz"), archive)
        return archive

    def pinned(self, name: str) -> bytes | None:
        """What the server last gave for this exact version."""
        with suppress(OSError):
            digest, _, manifest = self._file(name, "pin").read_bytes().decode(errors="replace").partition(" ")
            archive = self._read(digest)
            return Layer.of(archive, manifest) if archive and manifest else archive
        return None

    def pin(self, name: str, archive: bytes) -> None:
        digest = hashlib.sha256(archive).hexdigest()
        self.archive(digest, lambda: archive)
        pin = f"{digest} {archive.manifest}" if isinstance(archive, Layer) else digest
        _write(self._file(name, "pin"), pin.encode())

    def unpin(self, name: str) -> None:
        with suppress(OSError):
            self._file(name, "pin").unlink()

    def _read(self, digest: str) -> bytes | None:
        file = self._file(digest, "tgz")
        with suppress(OSError):
            if hashlib.sha256(archive := file.read_bytes()).hexdigest() == digest:
                mark_used(file)
                return archive
        return None

    def _file(self, name: str, suffix: str) -> Path:
        keyed = hmac.digest(self._key, name.encode(errors="replace"), "sha256").hex()
        return cache_folder() / "charts" / f"{keyed}.{suffix}"


def hidden(credentials: bytes, address: bytes) -> bytes:
    """What stands for credentials in a name on the disk."""
    return hashlib.scrypt(credentials, salt=_salt() + address, n=2**13, r=8, p=1)


def _salt() -> bytes:
    """One for each cache. Of two processes that make it at once, the first wins."""
    file, fresh = cache_folder() / "chart-salt", secrets.token_bytes(16)
    with suppress(OSError):
        if not file.exists():
            _write(draft := file.with_suffix(f".{secrets.token_hex(4)}"), fresh)
            with suppress(OSError):
                os.link(draft, file)
            draft.unlink()
        return file.read_bytes()
    return fresh


def _write(file: Path, data: bytes) -> None:
    partial = file.with_suffix(f".{secrets.token_hex(4)}")
    with suppress(OSError):  # a full disk costs only another download
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            partial.write_bytes(data)
            partial.replace(file)
            mark_used(file)
        finally:
            partial.unlink(missing_ok=True)
