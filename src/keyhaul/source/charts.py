"""Charts in HTTP repositories, and charts and artifacts in OCI registries."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from urllib.parse import urljoin, urlsplit

from keyhaul.errors import SourceError, located
from keyhaul.programs.tls import tls_context
from keyhaul.source.chart_cache import ChartCache, WrongDigestError
from keyhaul.source.chart_index import ChartIndex, chosen, version_of
from keyhaul.source.download import Access, download
from keyhaul.source.proxy import Proxy
from keyhaul.source.registry import OwnIdentity, Registry, is_digest
from keyhaul.source.remote import Remote, Shared, public_address
from keyhaul.source.signatures.signers import Signers
from keyhaul.source.url import GitUrl
from keyhaul.source.versions import is_exact


@dataclass(frozen=True, repr=False)
class Server:
    url: str
    login: str | None = None
    """An Authorization header."""
    insecure: bool = False
    authority: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = None
    identity_token: str | None = None
    """A registry's token service takes it in place of a password."""
    is_unverified: bool = False
    """Any certificate is accepted."""
    proxy: Proxy | None = None
    identity: OwnIdentity | None = None
    """A registry gets it in place of `login`."""
    passes_login: bool = False
    """The server that its index names for a chart gets the login too."""

    def __str__(self) -> str:
        return public_address(self.url)

    def access(self) -> Access:
        has_tls = self.authority or self.certificate or self.is_unverified
        pem = self.authority, self.certificate, self.key
        tls = tls_context(*pem, verify=not self.is_unverified, with_system_roots=True) if has_tls else None
        if self.url.startswith("oci://"):
            return Access({}, tls, self.proxy)
        return Access({GitUrl(self.url).server: self.login} if self.login else {}, tls, self.proxy)

    def cache(self, shared: Shared) -> ChartCache:
        def opened() -> ChartCache:
            has_credentials = self.login or self.key or self.certificate or self.url != str(self)
            credentials = ascii((self.url, self.login, self.certificate, self.key)).encode()
            if self.identity_token:
                has_credentials, credentials = True, credentials + ascii(self.identity_token).encode()
            if self.identity or self.proxy:  # a proxy may reach, or be, a server that others do not
                route = ascii((self.identity, self.proxy and self.proxy.with_login))
                has_credentials, credentials = True, credentials + route.encode()
            # Another authority, or no TLS at all, may let another server answer under the same name.
            address = ascii((str(self), self.insecure or self.is_unverified, self.authority))
            return ChartCache(address, credentials if has_credentials else b"")

        cache: ChartCache = shared.get(("cache", self), opened)
        return cache

    def registry(self, name: str, seconds: float, shared: Shared) -> Registry:
        address, cache = f"{self.url.rstrip('/')}/{name}", self.cache(shared)
        return Registry(
            address,
            self.login,
            self.access(),
            insecure=self.insecure,
            seconds=seconds,
            cache=cache,
            identity_token=self.identity_token,
            identity=self.identity,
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
    """Or a range, of which the best is taken. In a registry it may be a digest."""
    as_flux: bool = False
    """Flux chooses among the versions of an index otherwise than helm."""

    @property
    def can_move(self) -> bool:
        return not is_digest(self.version)

    @property
    def _pin(self) -> str | None:
        if not is_exact(self.version) and self.can_move:
            return None
        return ascii((self.name, self.version))

    def _pull(self, seconds: float, shared: Shared) -> bytes:
        if not self.server.url.startswith("oci://"):
            assert not self.signers
            return self._from_index(seconds, shared)
        registry = self.server.registry(self.name, seconds, shared)
        return registry.archive(registry.resolve(self.version), signers=self.signers)

    def _from_index(self, seconds: float, shared: Shared) -> bytes:
        server, name, access = self.server, self.name, self.server.access()

        def get(url: str) -> bytes:
            url = _resolved(server.url, url)
            return download(url, seconds, _passed_on(server, access, url)).content()

        with located(f"{server}/index.yaml"):
            index: ChartIndex = shared.get(("index", server, seconds), lambda: ChartIndex(get("index.yaml")))
            entries = index.entries(name)
        entry = chosen(entries, self.version, as_flux=self.as_flux)
        if entry is None or not isinstance(urls := entry.get("urls"), list) or not urls:
            newest = ", ".join(map(version_of, entries[:5]))
            known = f"its newest versions are {newest}" if entries else "check the chart's name"
            raise SourceError(f"{server} has no chart {name} that matches {self.version or '*'}", hint=known)
        best = version_of(entry)
        if (url := str(urls[0])).startswith("oci://"):
            # The repository's login is not the registry's.
            folder, _, last = url.rpartition("/")
            chart, _, tag = last.partition(":")
            registry = Server(folder, proxy=server.proxy).registry(chart, seconds, shared)
            return registry.archive((tag or best).replace("+", "_"))
        try:
            return server.cache(shared).archive(str(entry.get("digest")), lambda: get(url))
        except WrongDigestError:
            raise SourceError(
                f"the archive of {name} {best} does not have the digest that the index of {server} lists",
                details=["helm, Flux and Argo CD do not compare the two, and would install it"],
                hint="choose another version, or have the repository's owner rebuild its index",
            ) from None


def _passed_on(server: Server, access: Access, url: str) -> Access:
    """A login that is for HTTPS is never sent in the clear."""
    if not (
        server.passes_login and server.login and GitUrl(url).scheme in ("https", GitUrl(server.url).scheme)
    ):
        return access
    return replace(access, authorizations={**access.authorizations, GitUrl(url).server: server.login})


def _resolved(repository: str, reference: str) -> str:
    """As in Helm, a relative address gets the repository's query, which may be its token."""
    base = urlsplit(repository)
    joined = urljoin(base._replace(path=base.path.rstrip("/") + "/").geturl(), reference)
    if not base.query or urlsplit(reference).netloc:
        return joined
    return urlsplit(joined)._replace(query=base.query).geturl()
