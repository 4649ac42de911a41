"""The part of the OCI distribution API that pulls a chart or an artifact."""

import hashlib
import json
import os
import re
from dataclasses import replace
from typing import Any, Protocol
from urllib.parse import urlencode, urljoin

from keyhaul.errors import InputError, SetupError, SourceError, UnavailableError
from keyhaul.memo import forgettable_cache
from keyhaul.model import dig
from keyhaul.source.challenges import challenges_in
from keyhaul.source.chart_cache import ChartCache, Layer
from keyhaul.source.download import Access, Download, download
from keyhaul.source.signatures.signers import Signers
from keyhaul.source.url import GitUrl
from keyhaul.source.versions import best_match, is_exact

CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_CHART_CONFIG = "application/vnd.cncf.helm.config.v1+json"
_ARCHIVES = ("tar+gzip", "tar.gzip", "tar")
_OLD_CHART_LAYER = "application/tar+gzip"  # as Helm before 3.7 pushed it
MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json"
)
_HOST = r"[\w.-]+(?::\d+)?"
_ADDRESS = re.compile(rf"oci://({_HOST})/([a-z0-9._/-]+?)/?")
_ALIAS = re.compile(rf"({_HOST})=([\w.-]+(?::(\d{{1,5}}))?)")
_ALIASES_VARIABLE = "KEYHAUL_REGISTRY_HOSTS"
_USUAL_ALIASES = {"docker.io": "registry-1.docker.io"}
_REFERENCE = re.compile(r"\w[\w.-]{0,127}|sha256:[0-9a-f]{64}")
_NEXT_PAGE = re.compile(r'<([^<>]*+)>;\s*+rel="?next')
_PAGES = 1000
PAGE_SIZE = 1000
_VERDICTS = 10_000


class OwnIdentity(Protocol):
    """A login of keyhaul's own, which is fetched when a registry asks for one. Its repr tells it apart."""

    def header(self, server: str, seconds: float, access: Access) -> str: ...

    def forget(self, access: Access) -> None: ...


class Registry:
    def __init__(
        self,
        address: str,
        login: str | None,
        access: Access,
        *,
        insecure: bool,
        seconds: float,
        cache: ChartCache | None,
        identity_token: str | None = None,
        identity: OwnIdentity | None = None,
    ) -> None:
        """`login` is an Authorization header. `insecure` means plain HTTP. Only archives need a `cache`."""
        if not (match := _ADDRESS.fullmatch(address)):
            raise InputError("the registry's address is not of the form oci://HOST/PATH")
        self._address, self._name = address.rstrip("/"), match[2]
        self._host = _api_host(match[1])
        self._scheme = "http" if insecure else "https"
        self._login, self._identity, self._seconds = login, identity, seconds
        self._access = replace(access, authorizations={})
        self._cache, self._identity_token = cache, identity_token
        self._authorization: str | None = None

    def resolve(self, wanted: str) -> str:
        """The tag of a chart's best version. A tag has _ where a version has +."""
        if is_digest(wanted):
            return wanted
        return wanted.replace("+", "_") if is_exact(wanted) else self.newest(wanted)

    def newest(self, wanted: str, pattern: str = "") -> str:
        """As in Helm and Flux, a range sees only tags with three numbers. A date would outrank them all."""
        import re2

        tags = self.tags()
        try:
            versions = [tag.replace("_", "+") for tag in tags if re2.search(pattern, tag)]
        except re2.error:
            raise InputError("semverFilter is not a valid regular expression") from None
        best = best_match((each for each in versions if is_exact(each) or each == wanted), wanted)
        if best is None:
            raise SourceError(f"no tag of {self._address} matches {wanted or '*'}")
        return best.replace("+", "_")

    def tags(self) -> list[str]:
        tags: dict[str, None] = {}
        query = f"n={PAGE_SIZE}"
        for _ in range(_PAGES):
            answer, before = self._get(f"tags/list?{query}"), len(tags)
            listed = json_of(answer)
            if not (isinstance(listed, dict) and isinstance(listed.get("tags", 0), list | None)):
                raise SourceError(f"{answer.url} answered with no list of tags")
            page = list(map(str, listed["tags"] or ()))
            tags |= dict.fromkeys(page)
            if following := _NEXT_PAGE.search(answer.headers.get("link", "")):
                query = following[1].partition("?")[2]
            elif len(page) == PAGE_SIZE and len(tags) > before:  # a registry need not send a link
                query = urlencode({"n": PAGE_SIZE, "last": page[-1]})
            else:
                return list(tags)
        raise SourceError(f"{self._address} lists its tags on more than {_PAGES:,} pages")

    def digest(self, tag: str) -> str:
        """After `tags`, which logs in. Docker Hub counts a GET of a manifest as a pull, but no HEAD."""
        if not _REFERENCE.fullmatch(tag):
            raise SourceError(f"{self._address} lists a tag that is not valid")
        answer = self._ask(f"manifests/{tag}", MANIFESTS, "HEAD")
        digest = answer.headers.get("docker-content-digest", "")
        return digest if answer.status == 200 and is_digest(digest) else self._manifest(tag)[1]

    def archive(self, reference: str, media_type: str = CHART_LAYER, signers: Signers | None = None) -> bytes:
        """The first layer of this type, or of any if it is empty.

        A tag is resolved once. From the manifest that was verified, only digests lead to the layer.
        """
        if not _REFERENCE.fullmatch(reference):
            raise InputError(f"{reference!r} is not a tag or a digest")
        manifest, signed = self._manifest(reference)
        if signers:
            self._verify(reference, signed, signers)
        layers = dig(self._image(reference, manifest), "layers")
        layers = layers if isinstance(layers, list) else []
        types = (media_type, _OLD_CHART_LAYER) if media_type == CHART_LAYER else (media_type,)
        fitting = (each for kind in types for each in layers if not kind or dig(each, "mediaType") == kind)
        if not (digest := digest_of(next(fitting, None))):
            wanted = f" of the type {media_type}" if media_type else ""
            raise SourceError(f"{self._address}:{reference} has no layer{wanted}")
        archive = self._layer(digest)
        made_from = dig(manifest, "annotations", "org.opencontainers.image.revision")
        return Layer.of(archive, signed, made_from if isinstance(made_from, str) else "")

    def content(self, reference: str) -> tuple[Layer, bool]:
        """Its chart, or else its only archive; and whether that is a chart."""
        if not _REFERENCE.fullmatch(reference):
            raise InputError(f"{reference!r} is not a tag or a digest")
        manifest, own_digest = self._manifest(reference)
        listed = dig(image := self._image(reference, manifest), "layers")
        layers = [(str(dig(each, "mediaType")), each) for each in listed] if isinstance(listed, list) else []
        has_config = dig(image, "config", "mediaType") == _CHART_CONFIG
        charts = [
            each for kind, each in layers if kind == CHART_LAYER or (has_config and kind == _OLD_CHART_LAYER)
        ]
        found = charts[:1] or [each for kind, each in layers if kind.endswith(_ARCHIVES)]
        if len(found) != 1 or not (digest := digest_of(found[0])):
            raise SourceError(
                f"{self._address}:{reference} must have exactly one layer that is a tar archive"
            )
        archive = self._layer(digest)
        return Layer.of(archive, own_digest), bool(charts)

    def _layer(self, digest: str) -> bytes:
        assert self._cache
        return self._cache.archive(digest, lambda: self._get(f"blobs/{digest}").content())

    def _verify(self, reference: str, digest: str, signers: Signers) -> None:
        from keyhaul.source.signatures.cosign import verify

        if not (verdict := _verdict(self._host, self._name, digest, signers)).is_signed:
            name = self._address if reference == digest else f"{self._address}:{reference}"
            verify(name, digest, signers, self._get, self._seconds)
            verdict.is_signed = True

    def _image(self, reference: str, manifest: Any) -> Any:
        """As in Flux, an index stands for its first image for linux/amd64 or for no platform."""
        if not isinstance(images := dig(manifest, "manifests"), list):
            return manifest
        if not (digest := digest_of(next(filter(_is_for_usual_platform, images), None))):
            raise SourceError(f"{self._address}:{reference} is an index with no image for linux/amd64")
        return self._manifest(digest)[0]

    def _manifest(self, reference: str) -> tuple[Any, str]:
        """With its digest, which is that of its bytes whatever the server says."""
        answer = self._get(f"manifests/{reference}", MANIFESTS)
        manifest, digest = json_of(answer), f"sha256:{hashlib.sha256(answer.body).hexdigest()}"
        if ":" in reference and reference != digest:
            raise SourceError(f"{self._address} answered with another manifest than {reference}")
        return manifest, digest

    def _get(self, path: str, accept: str = "*/*") -> Download:
        return self._admitted(self._ask(path, accept), path, accept)

    def _admitted(self, answer: Download, path: str, accept: str, method: str | None = None) -> Download:
        """Logs in and asks again, if the answer calls for that."""
        # A server that it redirects to, such as its storage, must not say where the login goes.
        if answer.status == 401 and answer.server == GitUrl(answer.url).server:
            if self._identity:
                return self._ask_as(self._identity, answer, path, accept, method)
            self._authorization = self._authorize(answer)
            answer = self._ask(path, accept, method)
        return answer

    def _ask_as(
        self, identity: OwnIdentity, refusal: Download, path: str, accept: str, method: str | None
    ) -> Download:
        """The identity goes to the registry alone. Where there is none, a public artifact is still read."""
        bearer = challenges_in(refusal.headers.get("www-authenticate", "")).get("bearer", {})
        if GitUrl(urljoin(refusal.url, bearer.get("realm", ""))).server != refusal.server:
            raise SourceError(
                f"{self._address} names a token service on another server, "
                "which does not get keyhaul's cloud identity"
            )
        lack = None
        try:
            self._login = identity.header(refusal.server, self._seconds, self._access)
        except SetupError as error:
            self._login, lack = None, SourceError(error.message, hint=error.hint)
        try:
            self._authorization = self._authorize(refusal)
        except SourceError as error:
            identity.forget(self._access)
            raise lack or error from None
        if (answer := self._ask(path, accept, method)).status in (401, 403):
            identity.forget(self._access)
            if lack:
                raise lack
        return answer

    def _download(self, url: str, access: Access, accept: str = "*/*", **how: Any) -> Download:
        return download(url, self._seconds, access, accept, **how)

    def _with(self, authorizations: dict[str, str]) -> Access:
        return replace(self._access, authorizations=authorizations)

    def _ask(self, path: str, accept: str, method: str | None = None) -> Download:
        url = f"{self._scheme}://{self._host}/v2/{self._name}/{path}"
        known = {GitUrl(url).server: self._authorization} if self._authorization else {}
        try:
            return self._download(url, self._with(known), accept, method=method)
        except UnavailableError:
            # Like Docker, expects no TLS of a registry on this machine.
            if (
                self._scheme == "http"
                or self._host.partition(":")[0] not in ("localhost", "127.0.0.1")
                or self._access.tls
                or self._identity
            ):
                raise
        self._scheme = "http"
        return self._ask(path, accept, method)

    def _authorize(self, refusal: Download) -> str | None:
        """The login goes to the registry, or to the token service that the registry itself names."""
        offered = challenges_in(refusal.headers.get("www-authenticate", ""))
        # A registry token is what the token service would give, and is for the registry alone.
        if "bearer" not in offered or (self._login or "").startswith("Bearer "):
            return self._login
        realm = urljoin(refusal.url, offered["bearer"].get("realm", ""))
        if not realm.startswith(("https://", f"{self._scheme}://")):
            raise SourceError(f"{self._address} names a token service that does not use HTTPS")
        answer = self._ask_for_token(realm, offered["bearer"])
        if answer.status != 200 and not answer.is_passing_failure and self._login and "basic" in offered:
            return self._login
        grant = json_of(answer)
        return f"Bearer {dig(grant, 'token') or dig(grant, 'access_token')}"

    def _ask_for_token(self, realm: str, challenge: dict[str, str]) -> Download:
        """A mirror may know the repository by another name, which is then in its challenge's scope."""
        scopes = list(dict.fromkeys([f"repository:{self._name}:pull", *challenge.get("scope", "").split()]))
        service = challenge.get("service", "")
        if self._identity_token:
            form = {"grant_type": "refresh_token", "refresh_token": self._identity_token}
            form |= {"service": service, "scope": " ".join(scopes), "client_id": "keyhaul"}
            return self._download(realm, self._access, form=form)
        query = urlencode({"service": service, "scope": scopes}, doseq=True)
        known = {GitUrl(realm).server: self._login} if self._login else {}
        return self._download(f"{realm}{'&' if '?' in realm else '?'}{query}", self._with(known))


class _Verdict:
    is_signed = False


@forgettable_cache(_VERDICTS)
def _verdict(host: str, name: str, digest: str, signers: Signers) -> _Verdict:
    """Kept in memory alone, so that polling starts no cosign and no file can vouch for an artifact."""
    return _Verdict()


def is_digest(reference: str) -> bool:
    return ":" in reference and bool(_REFERENCE.fullmatch(reference))


def digest_of(descriptor: Any) -> str | None:
    digest = str(dig(descriptor, "digest"))
    return digest if is_digest(digest) else None


def _is_for_usual_platform(image: Any) -> bool:
    platform = dig(image, "platform")
    return not platform or (dig(platform, "os"), dig(platform, "architecture")) == ("linux", "amd64")


def _api_host(named: str) -> str:
    """A registry's API may be on another host than the one in its addresses."""
    hosts = dict(_USUAL_ALIASES)
    for entry in os.environ.get(_ALIASES_VARIABLE, "").lower().replace(",", " ").split():
        if not (alias := _ALIAS.fullmatch(entry)) or int(alias[3] or 0) >= 2**16:
            raise SetupError(
                f"{_ALIASES_VARIABLE} must be a list of NAME=HOST[:PORT], with no scheme or path"
            )
        hosts[alias[1]] = alias[2]
    return hosts.get(named.lower(), named)


def json_of(answer: Download) -> Any:
    try:
        if answer.status == 404 and answer.body.lstrip().startswith(b"<"):
            raise ValueError  # a web site; a registry words its errors in JSON
        return json.loads(answer.content())
    except (ValueError, RecursionError):
        raise SourceError(
            f"{answer.url} does not answer as an OCI registry does",
            hint=f"if its API is on another host, set {_ALIASES_VARIABLE}=NAME=HOST",
        ) from None
