"""Charts in HTTP repositories, and charts and artifacts in OCI registries."""

import re
from abc import abstractmethod
from dataclasses import dataclass, field
from urllib.parse import urljoin, urlsplit

from keyhaul.errors import SourceError, located
from keyhaul.model import Object, dig
from keyhaul.programs.tls import tls_context
from keyhaul.source.chart_cache import ChartCache
from keyhaul.source.download import Access, download
from keyhaul.source.registry import Registry
from keyhaul.source.remote import Remote, Shared, public_address
from keyhaul.source.signatures.signers import Signers
from keyhaul.source.url import GitUrl
from keyhaul.source.versions import best_match, is_exact
from keyhaul.yamlio.objects import load_yaml, scalar_text


@dataclass(frozen=True, repr=False)
class Server:
    url: str
    login: str | None = None
    """An Authorization header."""
    insecure: bool = False
    authority: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = None

    def __str__(self) -> str:
        return public_address(self.url)

    def access(self) -> Access:
        has_tls = self.authority or self.certificate
        tls = tls_context(self.authority, self.certificate, self.key) if has_tls else None
        if self.url.startswith("oci://"):
            return Access({}, tls)
        return Access({GitUrl(self.url).server: self.login} if self.login else {}, tls)

    def cache(self, shared: Shared) -> ChartCache:
        def opened() -> ChartCache:
            has_credentials = self.login or self.key or self.certificate or self.url != str(self)
            credentials = ascii((self.url, self.login, self.certificate, self.key)).encode()
            # Another authority, or no TLS at all, may let another server answer under the same name.
            address = ascii((str(self), self.insecure, self.authority))
            return ChartCache(address, credentials if has_credentials else b"")

        cache: ChartCache = shared.get(("cache", self), opened)
        return cache

    def registry(self, name: str, seconds: float, shared: Shared) -> Registry:
        address, cache = f"{self.url.rstrip('/')}/{name}", self.cache(shared)
        return Registry(
            address, self.login, self.access(), insecure=self.insecure, seconds=seconds, cache=cache
        )


@dataclass(frozen=True, repr=False)
class _Archive(Remote[bytes]):
    server: Server
    signers: Signers | None = field(default=None, kw_only=True)
    """With them, no copy on the disk stands in for the server: it could not be verified."""

    @property
    @abstractmethod
    def _pin(self) -> str | None:
        """What names it in the cache, if it is asked for by an exact version or a digest."""

    @abstractmethod
    def _pull(self, seconds: float, shared: Shared) -> bytes: ...

    def on_disk(self, shared: Shared) -> bytes | None:
        return self.server.cache(shared).pinned(self._pin) if self._pin and not self.signers else None

    def fetch(self, seconds: float, shared: Shared, last: bytes | None) -> bytes:
        if not self._pin or self.signers:
            return self._pull(seconds, shared)
        cache = self.server.cache(shared)
        try:
            archive = self._pull(seconds, shared)
        except SourceError:  # a later outage must not bring back what the server has refused
            cache.unpin(self._pin)
            raise
        cache.pin(self._pin, archive)
        return archive


@dataclass(frozen=True, repr=False)
class RemoteArtifact(_Archive):
    media_type: str
    """Empty for the first layer."""
    digest: str = ""
    tag: str = ""
    versions: str = ""
    version_filter: str = ""

    @property
    def can_move(self) -> bool:
        return not self.digest

    @property
    def _pin(self) -> str | None:
        version = self.versions or self.tag
        if self.digest or is_exact(version.replace("_", "+")):
            return ascii((self.media_type, self.digest or version, self.version_filter))
        return None

    def _pull(self, seconds: float, shared: Shared) -> bytes:
        registry, reference = self.server.registry("", seconds, shared), self.digest
        if not reference and self.versions:
            reference = registry.newest(self.versions, self.version_filter)
        return registry.archive(reference or self.tag or "latest", self.media_type, self.signers)


@dataclass(frozen=True, repr=False)
class RemoteChart(_Archive):
    name: str
    version: str
    """Or a range, of which the best is taken."""

    @property
    def _pin(self) -> str | None:
        return ascii((self.name, self.version)) if is_exact(self.version) else None

    def _pull(self, seconds: float, shared: Shared) -> bytes:
        if not self.server.url.startswith("oci://"):
            assert not self.signers
            return self._from_index(seconds, shared)
        registry = self.server.registry(self.name, seconds, shared)
        return registry.archive(registry.resolve(self.version), signers=self.signers)

    def _from_index(self, seconds: float, shared: Shared) -> bytes:
        server, name, access = self.server, self.name, self.server.access()

        def get(url: str) -> bytes:
            return download(_resolved(server.url, url), seconds, access).content()

        with located(f"{server}/index.yaml"):
            entries = _entries(shared.get(("index", server, seconds), lambda: get("index.yaml")), name)
        by_version = {scalar_text(each.get("version")): each for each in entries}
        best = best_match(by_version, self.version)
        if best is None or not isinstance(urls := by_version[best].get("urls"), list) or not urls:
            known = (
                f"its newest versions are {', '.join(list(by_version)[:5])}"
                if by_version
                else "check the chart's name"
            )
            raise SourceError(f"{server} has no chart {name} that matches {self.version or '*'}", hint=known)
        if (url := str(urls[0])).startswith("oci://"):
            # The repository's login is not the registry's.
            folder, _, last = url.rpartition("/")
            chart, _, tag = last.partition(":")
            return Server(folder).registry(chart, seconds, shared).archive((tag or best).replace("+", "_"))
        return server.cache(shared).archive(str(by_version[best].get("digest")), lambda: get(url))


def _resolved(repository: str, reference: str) -> str:
    """As in Helm, a relative address gets the repository's query, which may be its token."""
    base = urlsplit(repository)
    joined = urljoin(base._replace(path=base.path.rstrip("/") + "/").geturl(), reference)
    if not base.query or urlsplit(reference).netloc:
        return joined
    return urlsplit(joined)._replace(query=base.query).geturl()


def _entries(index: bytes, name: str) -> list[Object]:
    # An index can run to tens of megabytes; helm lays it out so that one chart's part is easy to cut out.
    part = re.search(rb"^  %b:\n(?:(?:  - |   ).*\n?|\n)++" % re.escape(name.encode()), index, re.MULTILINE)
    entries = dig(next(iter(load_yaml(b"entries:\n" + part[0] if part else index)), None), "entries", name)
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []
