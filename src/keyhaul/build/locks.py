"""Names the version that a source outside the synced revision gave, and asks it for that version again."""

import hashlib
import io
import posixpath
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

from keyhaul.errors import KeyhaulError, SourceError
from keyhaul.model import dig
from keyhaul.source.refs import TAGS, is_full_commit
from keyhaul.source.remote import Remote, RemoteFile, RemoteRepository, public_address
from keyhaul.source.revision import WantedRevision
from keyhaul.source.snapshot import Snapshot
from keyhaul.yamlio.objects import load_yaml

R = TypeVar("R", bound=Remote[Any])


class LockError(SourceError):
    code = "rollback"


class Moment(NamedTuple):
    """An earlier revision of the synced source, with the versions that other sources then gave."""

    commit: str
    locks: tuple[tuple[str, str], ...]

    def version(self, key: str | None) -> str | None:
        return next((version for name, version in self.locks if name == key), None)

    def revision(self, url: str, wanted: WantedRevision) -> WantedRevision:
        if version := self.version(key_of_revision(url, wanted)):
            return WantedRevision(version)
        from keyhaul.source.versions import is_exact

        name = wanted.versions or wanted.name
        if is_exact(name) or (not wanted.versions and (is_full_commit(name) or name.startswith(TAGS))):
            return wanted
        raise _unknown("a branch or a range of tags of another repository")

    def remote(self, remote: R) -> R:
        """One that cannot be asked for a version stays, and `check` judges what it gives."""
        from keyhaul.source.charts import RemoteArtifact, RemoteChart
        from keyhaul.source.versions import is_exact

        version, found = self.version(key_of(remote)), cast(Remote[Any], remote)
        if isinstance(found, RemoteRepository):
            found = replace(found, revision=self.revision(found.url, found.revision))
        elif isinstance(found, RemoteChart):
            if not (version or is_exact(found.version) or not found.can_move):
                raise _unknown("a range of chart versions")
            found = replace(found, version=version or found.version)
        elif isinstance(found, RemoteArtifact):
            if not (version or found.digest or is_exact((found.versions or found.tag).replace("_", "+"))):
                raise _unknown("an artifact's tag or range")
            found = replace(found, digest=version or found.digest)
        return cast(R, found)

    def check(self, remote: Remote[Any], fetched: object) -> None:
        """A bucket or a URL keeps no old versions."""
        if not (key := _key_of_unversioned(remote)):
            return
        version, is_file = self.version(key), isinstance(remote, RemoteFile)
        if version is None and not is_file:
            raise _unknown("a bucket or an external artifact")
        if version not in (None, version_of(remote, fetched)):
            raise LockError(
                f"{'a remote file' if is_file else 'a bucket or an external artifact'} that it reads has "
                "changed since that revision, and keeps no earlier version",
                hint="restore it there",
            )


def key_of_revision(url: str, wanted: WantedRevision) -> str:
    return _key("git", public_address(url), wanted.name, wanted.versions)


def key_of(remote: Remote[Any]) -> str | None:
    """None for a live input, such as a list of pull requests. No revision has a say in that."""
    if isinstance(remote, RemoteRepository):
        return key_of_revision(remote.url, remote.revision)
    from keyhaul.source.charts import RemoteArtifact, RemoteChart

    if isinstance(remote, RemoteChart):
        return _key("chart", str(remote.server), remote.name, remote.version)
    if isinstance(remote, RemoteArtifact):
        wanted = remote.digest, remote.tag, remote.versions, remote.version_filter
        return _key("artifact", str(remote.server), *wanted)
    return _key_of_unversioned(remote)


def _key_of_unversioned(remote: Any) -> str | None:
    """By the names of their types, which few trees need loaded."""
    match type(remote).__name__:
        case "RemoteFile":
            return _key("file", public_address(remote.url))
        case "RemoteBucket":
            return _key("bucket", str(remote.server), remote.prefix)
        case "_Published":
            return _key("published", posixpath.dirname(public_address(remote.url)))
    return None


def version_of(remote: Remote[Any] | None, fetched: object) -> str | None:
    if isinstance(fetched, Snapshot):
        return fetched.origin.revision
    from keyhaul.source.chart_cache import Layer
    from keyhaul.source.charts import RemoteChart
    from keyhaul.source.content import RemoteContent

    assert isinstance(fetched, bytes)
    if isinstance(remote, RemoteFile):
        return hashlib.sha256(fetched).hexdigest()
    if isinstance(remote, RemoteContent):
        return fetched[:256].split(b" ")[1].decode()
    is_from_index = isinstance(remote, RemoteChart) and not remote.server.url.startswith("oci://")
    return fetched.manifest if isinstance(fetched, Layer) and not is_from_index else _chart_version(fetched)


def _chart_version(archive: bytes) -> str | None:
    """helm packs Chart.yaml first, so little of the archive is inflated."""
    import tarfile

    with suppress(tarfile.TarError, OSError, EOFError, KeyhaulError):
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            found = next((each for each in tar if each.name.partition("/")[2] == "Chart.yaml"), None)
            data = (found and (file := tar.extractfile(found)) and file.read(2**20)) or b""
        return str(dig(next(iter(load_yaml(data)), None), "version") or "") or None
    return None


def _key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _unknown(what: str) -> LockError:
    return LockError(
        f"it reads {what}, and nothing records which version that gave at this revision",
        hint="choose a revision that the cluster remembers for this unit, or name the version in a commit",
    )
