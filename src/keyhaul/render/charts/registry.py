"""The part of the OCI distribution API that pulls a chart or an artifact."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode, urljoin

from keyhaul.errors import InputError, SourceError, UnavailableError
from keyhaul.model import dig
from keyhaul.render.charts.cache import cached_archive
from keyhaul.render.charts.versions import best_match, is_exact
from keyhaul.source.download import Access, Answer, download
from keyhaul.source.url import GitUrl

CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_OLD_CHART_LAYER = "application/tar+gzip"  # as Helm before 3.7 pushed it
_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
)
_ADDRESS = re.compile(r"oci://([\w.-]+(?::\d+)?)/([a-z0-9._/-]+?)/?")
_REFERENCE = re.compile(r"\w[\w.-]{0,127}|sha256:[0-9a-f]{64}")
_NEXT_PAGE = re.compile(r'<[^>]*/(tags/list[^>]*)>;\s*rel="?next')
_PAGES = 1000
PAGE_SIZE = 1000


class Registry:
    def __init__(
        self, address: str, login: str | None, access: Access, *, insecure: bool, seconds: float
    ) -> None:
        """`login` is an Authorization header. `insecure` means plain HTTP."""
        if not (match := _ADDRESS.fullmatch(address)):
            raise InputError("the registry's address is not of the form oci://HOST/PATH")
        self._address, self._name = address, match[2]
        self._host = "registry-1.docker.io" if match[1] == "docker.io" else match[1]
        self._scheme = "http" if insecure else "https"
        self._login, self._tls, self._seconds = login, access.tls, seconds
        self._authorization: str | None = None

    def resolve(self, wanted: str) -> str:
        """The tag of a chart's best version. A tag has _ where a version has +."""
        return wanted.replace("+", "_") if is_exact(wanted) else self._best(self._versions(""), wanted)

    def newest(self, wanted: str, pattern: str) -> str:
        """As an OCIRepository chooses: only a tag with three numbers is a version."""
        return self._best(filter(is_exact, self._versions(pattern)), wanted)

    def _versions(self, pattern: str) -> list[str]:
        import re2

        tags = self._tags()
        try:
            return [tag.replace("_", "+") for tag in tags if re2.search(pattern, tag)]
        except re2.error:
            raise InputError("semverFilter is not a valid regular expression") from None

    def _tags(self) -> list[str]:
        tags: dict[str, None] = {}
        path = f"tags/list?n={PAGE_SIZE}"
        for _ in range(_PAGES):
            answer, before = self._get(path), len(tags)
            page = list(map(str, dig(_json(answer), "tags") or ()))
            tags |= dict.fromkeys(page)
            if following := _NEXT_PAGE.search(answer.headers.get("link", "")):
                path = following[1]
            elif len(page) == PAGE_SIZE and len(tags) > before:  # a registry need not send a link
                path = f"tags/list?{urlencode({'n': PAGE_SIZE, 'last': page[-1]})}"
            else:
                break
        return list(tags)

    def _best(self, versions: Iterable[str], wanted: str) -> str:
        if (best := best_match(versions, wanted)) is None:
            raise SourceError(f"no tag of {self._address} matches {wanted or '*'}")
        return best.replace("+", "_")

    def archive(self, reference: str, media_type: str = CHART_LAYER) -> bytes:
        """The first layer of this type, or of any if it is empty."""
        if not _REFERENCE.fullmatch(reference):
            raise InputError(f"{reference!r} is not a tag or a digest")
        answer = self._get(f"manifests/{reference}", _MANIFESTS)
        layers = dig(_json(answer), "layers")
        layers = layers if isinstance(layers, list) else []
        if ":" in reference and reference != f"sha256:{hashlib.sha256(answer.body).hexdigest()}":
            raise SourceError(f"{self._address} answered with another manifest than {reference}")
        types = (media_type, _OLD_CHART_LAYER) if media_type == CHART_LAYER else (media_type,)
        fitting = (each for kind in types for each in layers if not kind or dig(each, "mediaType") == kind)
        digest = str(dig(next(fitting, None), "digest"))
        if ":" not in digest or not _REFERENCE.fullmatch(digest):
            wanted = f" of the type {media_type}" if media_type else ""
            raise SourceError(f"{self._address}:{reference} has no layer{wanted}")
        return cached_archive(digest, lambda: self._get(f"blobs/{digest}").content())

    def _get(self, path: str, accept: str = "*/*") -> Answer:
        answer = self._ask(path, accept)
        if answer.status == 401:
            self._authorization = self._authorize(answer)
            answer = self._ask(path, accept)
        return answer

    def _ask(self, path: str, accept: str) -> Answer:
        url = f"{self._scheme}://{self._host}/v2/{self._name}/{path}"
        known = {GitUrl(url).server: self._authorization} if self._authorization else {}
        try:
            return download(url, self._seconds, Access(known, self._tls), accept)
        except UnavailableError:
            # Like Docker, expects no TLS of a registry on this machine.
            if (
                self._scheme == "http"
                or self._host.partition(":")[0] not in ("localhost", "127.0.0.1")
                or self._tls
            ):
                raise
        self._scheme = "http"
        return self._ask(path, accept)

    def _authorize(self, refusal: Answer) -> str | None:
        """The login goes to the registry, or to the token service that the registry itself names."""
        challenge = refusal.headers.get("www-authenticate", "")
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            return self._login
        realm = urljoin(refusal.url, fields.get("realm", ""))
        if not realm.startswith(("https://", f"{self._scheme}://")):
            raise SourceError(f"{self._address} names a token service that does not use HTTPS")
        query = urlencode({"service": fields.get("service", ""), "scope": f"repository:{self._name}:pull"})
        known = {GitUrl(realm).server: self._login} if self._login else {}
        grant = _json(
            download(f"{realm}{'&' if '?' in realm else '?'}{query}", self._seconds, Access(known, self._tls))
        )
        return f"Bearer {dig(grant, 'token') or dig(grant, 'access_token')}"


def _json(answer: Answer) -> Any:
    try:
        return json.loads(answer.content())
    except ValueError:
        raise SourceError(f"{answer.url} does not answer as an OCI registry does") from None
