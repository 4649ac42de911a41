"""keyhaul's own cloud identity as the login at ECR, Artifact Registry and ACR.

Anyone can own a registry there, but the cloud runs its host, and shows an owner no caller's token. So the
patterns admit no name that a customer could serve, such as a bucket's under amazonaws.com, and no port.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from keyhaul.errors import InputError, SetupError, SourceError, UnavailableError
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.secrets.keys.services import Setting, load_module
from keyhaul.source.charts import Server
from keyhaul.source.download import Access, basic, download
from keyhaul.source.tokens import Tokens

_REGION = r"(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)"
_AWS_DOMAINS = r"amazonaws\.(?:com|com\.cn|eu)|on\.aws|on\.amazonwebservices\.com\.cn"
_REGISTRIES = {
    "aws": ("ECR", rf"\d{{12}}\.dkr[.-]ecr(?:-fips)?\.{_REGION}\.(?:{_AWS_DOMAINS})|public\.ecr\.aws"),
    "gcp": ("Artifact Registry", r"(?:[a-z0-9-]+\.)?gcr\.io|[a-z0-9-]+-docker\.pkg\.dev"),
    "azure": ("ACR", r"[a-z0-9][a-z0-9-]*\.azurecr\.(?:io|cn|us)"),
}
_ACR_USER = "00000000-0000-0000-0000-000000000000"
_LONGEST_SECONDS = 3600.0
"""So that a change of the operator's credentials takes effect."""
_TOKENS = Tokens()


def with_cloud_login(server: Server, provider: str) -> Server:
    """Asks nothing yet. Whether a unit may use the identity at all is for the caller to judge."""
    if provider not in _REGISTRIES:
        raise InputError(f"the provider {provider} is none of generic, aws, azure and gcp")
    if not (login := _login_at(server, provider)):
        name = _REGISTRIES[provider][0]
        raise InputError(
            f"the provider is {provider}, and {server} is not a registry of {name}, so it gets no token",
            hint="remove the provider, and give any login in secretRef",
        )
    if server.insecure or server.is_unverified or server.authority:
        raise InputError(
            f"keyhaul's cloud identity goes to {login.host} only over TLS that this machine trusts",
            hint="remove insecure and the ca.crt of certSecretRef, or give a login in secretRef",
        )
    return replace(server, identity=login)


def with_login_by_host(server: Server) -> Server:
    """For a registry that the operator names, and gives no login for."""
    logins = (_login_at(server, provider) for provider in _REGISTRIES)
    return replace(server, identity=next(filter(None, logins), None))


def _login_at(server: Server, provider: str) -> "CloudLogin | None":
    host = server.url.removeprefix("oci://").partition("/")[0].lower()
    if server.url.startswith("oci://") and (match := re.fullmatch(_REGISTRIES[provider][1], host, re.ASCII)):
        return CloudLogin(provider, host, match.groupdict().get("region") or "")
    return None


@dataclass(frozen=True)
class CloudLogin:
    provider: str
    host: str
    region: str

    def header(self, server: str, seconds: float, access: Access) -> str:
        issuer = f"the provider {self.provider}"
        # A repository's proxy that hangs must not hold up those who share the token.
        return _TOKENS.get((self, access.proxy), lambda: self._mint(server, seconds, access), seconds, issuer)

    def forget(self, access: Access) -> None:
        _TOKENS.forget((self, access.proxy))

    def _mint(self, server: str, seconds: float, access: Access) -> tuple[str, float]:
        try:
            cloud = load_module(f"{self.provider}.registry", f"the provider {self.provider}")
            token, lifetime = cloud.registry_token(Setting(None, seconds, lambda _: None), self.region)
        except KeyMissError as miss:
            failure = UnavailableError if miss.temporary else SetupError
            hint = miss.hint and re.sub(r", or pass sops\.\S+ with --keys", "", miss.hint)
            raise failure(f"cannot log in to {self.host}: {miss.reason}", hint=hint) from None
        if self.provider == "azure":
            header = basic(_ACR_USER, self._exchanged(token, server, seconds, access))
        else:
            header = f"Basic {token}" if self.provider == "aws" else basic("oauth2accesstoken", token)
        return header, min(lifetime, _LONGEST_SECONDS)

    def _exchanged(self, token: str, server: str, seconds: float, access: Access) -> str:
        """ACR takes an Entra token only in exchange for one that is good at that registry alone."""
        form = {"grant_type": "access_token", "service": self.host, "access_token": token}
        answer = download(f"{server}/oauth2/exchange", seconds, access, form=form)
        if answer.status in (401, 403):
            raise SourceError(
                f"cannot log in to {self.host}: it answered {answer.status} to keyhaul's Azure identity",
                hint="give the identity the role AcrPull on the registry",
            )
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return str(json.loads(answer.content())["refresh_token"])
        raise SourceError(f"cannot log in to {self.host}: its answer holds no token")
