"""Charts in HTTP repositories and OCI registries."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urljoin, urlsplit

from keyhaul.build.charts.chart import Chart, unpack
from keyhaul.build.context import Context
from keyhaul.build.redaction import redacting
from keyhaul.errors import InputError, SourceError, located
from keyhaul.model import Manifest, Object, dig
from keyhaul.programs.tls import tls_context
from keyhaul.source.chart_cache import cached_archive
from keyhaul.source.download import Access, download
from keyhaul.source.registry import Registry
from keyhaul.source.url import GitUrl
from keyhaul.source.versions import best_match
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
    declared_by: Manifest | None = field(default=None, compare=False)
    """The source object, whose URL may be a secret."""

    def __str__(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.url).partition("?")[0]

    def access(self) -> Access:
        has_tls = self.authority or self.certificate
        tls = tls_context(self.authority, self.certificate, self.key) if has_tls else None
        if self.url.startswith("oci://"):
            return Access({}, tls)
        return Access({GitUrl(self.url).server: self.login} if self.login else {}, tls)


def chart_from(archive: bytes) -> Chart:
    return Chart(hashlib.sha256(archive).hexdigest(), partial(unpack, archive))


def registry_at(context: Context, server: Server, name: str = "") -> Registry:
    address = f"{server.url.rstrip('/')}/{name}"
    context.require_network(f"the chart {str(server).rstrip('/')}/{name}".rstrip("/"))
    seconds = context.settings.fetch_seconds
    return Registry(address, server.login, server.access(), insecure=server.insecure, seconds=seconds)


def fetch_archive(context: Context, server: Server, name: str, version: str) -> bytes:
    """The best version in the range. It is looked up once in a pass."""

    def fetch() -> bytes:
        if server.url.startswith("oci://"):
            registry = registry_at(context, server, name)
            return registry.archive(registry.resolve(version))
        if not server.url.startswith(("https://", "http://")):
            raise InputError(
                f"the repository of the chart {name} must start with https://, http:// or oci://"
            )
        context.require_network(f"the chart {name} from {server}")
        return _from_index(context, server, name, version)

    with redacting(server.declared_by, context.files.redactor):
        return context.fetched.get((server, name, version), fetch)


def _from_index(context: Context, server: Server, name: str, version: str) -> bytes:
    access = server.access()

    def get(url: str) -> bytes:
        return download(_resolved(server.url, url), context.settings.fetch_seconds, access).content()

    with located(f"{server}/index.yaml"):
        entries = _entries(context.fetched.get(server, lambda: get("index.yaml")), name)
    by_version = {scalar_text(each.get("version")): each for each in entries}
    best = best_match(by_version, version)
    if best is None or not isinstance(urls := by_version[best].get("urls"), list) or not urls:
        known = (
            f"its newest versions are {', '.join(list(by_version)[:5])}"
            if by_version
            else "check the chart's name"
        )
        raise SourceError(f"{server} has no chart {name} that matches {version or '*'}", hint=known)
    if (url := str(urls[0])).startswith("oci://"):
        # The repository's login is not the registry's.
        folder, _, last = url.rpartition("/")
        chart, _, tag = last.partition(":")
        return registry_at(context, Server(folder), chart).archive((tag or best).replace("+", "_"))
    return cached_archive(str(by_version[best].get("digest")), lambda: get(url))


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
