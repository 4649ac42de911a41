"""The one archive in an OCI artifact, as Argo CD reads it: a chart, or any files."""

import gzip
import io
import tarfile
from dataclasses import dataclass
from typing import NamedTuple

from keyhaul.errors import InputError, SourceError
from keyhaul.source.archive import MemorySnapshot, unpacked
from keyhaul.source.chart_cache import Layer
from keyhaul.source.charts import RemoteChart
from keyhaul.source.compressed import inflated
from keyhaul.source.registry import Registry
from keyhaul.source.remote import Shared
from keyhaul.source.snapshot import Origin
from keyhaul.source.versions import is_exact, is_range, is_version

_CHART, _FILES = b"chart", b"files"


class Content(NamedTuple):
    archive: bytes
    is_chart: bool
    digest: str = ""

    @classmethod
    def of(cls, fetched: bytes) -> "Content":
        """From what a RemoteContent gives."""
        kind, digest, archive = fetched.split(b" ", 2)
        return cls(archive, kind == _CHART, digest.decode())

    def snapshot(self, url: str, version: str) -> MemorySnapshot:
        """A chart lies at the root, without the folder that its archive has."""
        what = f"the artifact {url}"
        archive = self.archive if self.archive[:2] == b"\x1f\x8b" else gzip.compress(self.archive, 0)
        entries = list(unpacked(archive, what))
        with tarfile.open(fileobj=io.BytesIO(inflated(archive, what)), mode="r:") as tar:
            if link := next((each for each in tar if each.issym() or each.islnk()), None):
                hint = "pack the file itself in its place"
                raise InputError(
                    f"{what} holds a link, which keyhaul does not follow", file=link.name, hint=hint
                )
        if self.is_chart:
            entries = [(path.partition("/")[2], data) for path, data in entries if "/" in path]
        return MemorySnapshot(entries, Origin(url, url, url, revision=self.digest or version))


@dataclass(frozen=True, repr=False)
class RemoteContent(RemoteChart):
    """Its bytes begin with what they are, so that the copy on the disk says that too."""

    @property
    def _pin(self) -> str | None:
        pin = super()._pin
        return pin and f"content {pin}"

    def _pull(self, seconds: float, shared: Shared) -> bytes:
        registry = self.server.registry(self.name, seconds, shared)
        layer, is_chart = self._content(registry)
        return b" ".join([_CHART if is_chart else _FILES, layer.manifest.encode(), layer])

    def _content(self, registry: Registry) -> tuple[Layer, bool]:
        """What could be a tag or a range, such as 1.2, is a tag if there is one."""
        if self.version and not (is_range(self.version) or is_exact(self.version) or "*" in self.version):
            try:
                return registry.content(self.version)
            except SourceError:
                if not is_version(self.version):
                    raise
        return registry.content(registry.resolve(self.version))
