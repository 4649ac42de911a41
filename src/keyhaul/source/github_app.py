"""Installation tokens of a GitHub App, for Git and for GitHub's API."""

import base64
import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from keyhaul.errors import InputError, SourceError, UnavailableError
from keyhaul.programs.tls import tls_context
from keyhaul.source.download import Access, Download, download
from keyhaul.source.proxy import Proxy
from keyhaul.source.tokens import Tokens
from keyhaul.source.url import GitUrl

_API = "https://api.github.com"
_LIFETIME = 3600.0
_HINTS = {
    401: "check githubAppID, githubAppPrivateKey and this machine's clock",
    403: "check that the installation is not suspended, and that its owner admits this address",
    404: "check githubAppInstallationID or githubAppInstallationOwner, and githubAppBaseURL",
}
_TOKENS = Tokens()


def app_token(entries: Mapping[str, bytes], seconds: float, proxy: Proxy | None = None) -> str:
    """From a Secret's data. It may be called for each request, since tokens are kept and renewed."""
    return GitHubApp.from_secret(entries, proxy).token(seconds)


@dataclass(frozen=True, repr=False)
class GitHubApp:
    app_id: str
    installation: str
    owner: str
    private_key: bytes
    api: str = _API
    tls: tuple[bytes | None, bytes | None, bytes | None] = (None, None, None)
    proxy: Proxy | None = None

    @classmethod
    def from_secret(cls, entries: Mapping[str, bytes], proxy: Proxy | None = None) -> "GitHubApp":
        """By Flux's names for the entries, or Argo CD's."""

        def entry(*names: str) -> bytes | None:
            return next(filter(None, map(entries.get, names)), None)

        def text(pattern: str, what: str, *names: str) -> str:
            value = (entry(*names) or b"").decode(errors="replace").strip()
            if value and not re.fullmatch(pattern, value, re.ASCII):
                raise InputError(f"the Secret's {names[0]} is not {what}")
            return value

        app_id = text(r"[\w.]+", "the ID of a GitHub App", "githubAppID")
        installation = text(r"\d+", "a number", "githubAppInstallationID").lstrip("0")
        owner = text(r"\w[\w.-]*", "the name of an account", "githubAppInstallationOwner")
        api = text(r"https?://[^\s@?#]+", "an HTTP(S) URL", "githubAppBaseURL", "githubAppEnterpriseBaseUrl")
        if not (key := entry("githubAppPrivateKey")) or not app_id:
            raise InputError("the Secret of a GitHub App needs githubAppID and githubAppPrivateKey")
        if bool(installation) == bool(owner):
            raise InputError(
                "the Secret of a GitHub App needs either githubAppInstallationID or "
                "githubAppInstallationOwner, and not both"
            )
        client = entry("tls.crt", "tlsClientCertData"), entry("tls.key", "tlsClientCertKey")
        tls = entry("ca.crt", "caFile"), *client
        return cls(app_id, installation, owner, key, api.rstrip("/") or _API, tls, proxy)

    def token(self, seconds: float) -> str:
        """A password for the user x-access-token, or a bearer token for the API."""
        return _TOKENS.get(self, lambda: self._mint(seconds), seconds, self.api)

    def forget_token(self) -> None:
        _TOKENS.forget(self)

    def _mint(self, seconds: float) -> tuple[str, float]:
        tls = tls_context(*self.tls, with_system_roots=True) if any(self.tls) else None
        access = Access({GitUrl(self.api).server: f"Bearer {self._assertion()}"}, tls, self.proxy)

        def ask(path: str, form: dict[str, str] | None = None) -> Download:
            return download(f"{self.api}/{path}", seconds, access, "application/vnd.github+json", form=form)

        if not (installation := self.installation):
            if (found := ask(f"orgs/{self.owner}/installation")).status == 404:
                found = ask(f"users/{self.owner}/installation")
            installation = self._field(found, "id", r"\d+")
        granted = ask(f"app/installations/{installation}/access_tokens", {})
        token, lifetime = self._field(granted, "token", r"[!-~]+"), _LIFETIME
        with suppress(ValueError, SourceError):
            expiry = datetime.fromisoformat(self._field(granted, "expires_at", ".+"))
            lifetime = min(lifetime, expiry.timestamp() - time.time())
        return token, lifetime

    def _field(self, answer: Download, name: str, pattern: str) -> str:
        """The server's words are not repeated, since they may quote a credential."""
        failure = f"{self.api} gave the GitHub App no token: the server answered {answer.status}"
        is_limited = answer.headers.get("x-ratelimit-remaining") == "0" or "retry-after" in answer.headers
        if answer.is_passing_failure or (answer.status == 403 and is_limited):
            raise UnavailableError(failure)
        if answer.status not in (200, 201):
            raise SourceError(failure, hint=_HINTS.get(answer.status))
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if re.fullmatch(pattern, value := str(json.loads(answer.body)[name] or ""), re.ASCII):
                return value
        raise SourceError(
            f"{self.api} does not answer as GitHub's API does",
            hint="for GitHub Enterprise Server, githubAppBaseURL ends in /api/v3",
        )

    def _assertion(self) -> str:
        """A JSON Web Token. GitHub takes none that is from the future, or lasts over ten minutes."""
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import padding, rsa

        key, now = None, int(time.time())
        with suppress(TypeError, ValueError, UnsupportedAlgorithm):
            key = serialization.load_pem_private_key(self.private_key, None)
        if not isinstance(key, rsa.RSAPrivateKey):
            raise InputError("the Secret's githubAppPrivateKey is not an RSA private key in PEM")
        claims = {"iat": now - 60, "exp": now + 240, "iss": self.app_id}
        parts: list[Any] = [{"alg": "RS256", "typ": "JWT"}, claims]
        signed = ".".join(_encoded(json.dumps(each).encode()) for each in parts)
        return f"{signed}.{_encoded(key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
