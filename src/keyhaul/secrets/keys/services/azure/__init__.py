"""Azure Key Vault and Managed HSM."""

import base64
import os
import re
from typing import Any

from azure.core.exceptions import ServiceRequestError, ServiceResponseError
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest, HttpResponse
from azure.keyvault.keys import KeyClient

from keyhaul.model import dig
from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services import Service, ServiceRoute, Setting, checked, ciphertext, rest
from keyhaul.secrets.keys.services.azure.credentials import AzureTokens, VaultCredential
from keyhaul.secrets.keys.services.renewing import Renewing
from keyhaul.secrets.keys.trace import step

DOMAINS_VARIABLE = "KEYHAUL_AZURE_VAULT_DOMAINS"
_DOMAINS = [
    f"{kind}.{cloud}"
    for kind in ("vault", "managedhsm")
    for cloud in ("azure.net", "azure.cn", "usgovcloudapi.net")
]
_URL = r"(?i)https://([a-z0-9-]+)\.([a-z0-9.-]+)(?::443)?/?"
_API_VERSION = "7.4"  # which every cloud has
_VERSION_SECONDS = 600.0


class AzureKeyVault:
    def __init__(self, setting: Setting) -> None:
        self._seconds = setting.seconds
        self._tokens = AzureTokens(setting)
        self._session = rest.new_session()
        self._versions: Renewing[str] = Renewing()
        self._domains = [*_DOMAINS, *os.environ.get(DOMAINS_VARIABLE, "").lower().replace(",", " ").split()]

    def route(self, key: WrappedKey) -> ServiceRoute:
        checked(key, "name", r"[A-Za-z0-9-]+", "the name of a key")
        checked(key, "version", r"[A-Za-z0-9]*", "the version of a key")
        return ServiceRoute(self._host(key))

    def unwrap(self, key: WrappedKey) -> Unwrapped:
        return Unwrapped(*self._operate(key, key.text("version"), "decrypt", ciphertext(key)))

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        # Without its version, the entry would stop working when the key is next rotated.
        version = key.text("version") or self._versions.get(key.name, lambda: self._current_version(key))
        return {"enc": _encoded(self._operate(key, version, "encrypt", secret)[0]), "version": version}

    def _current_version(self, key: WrappedKey) -> tuple[str, float]:
        host = self._host(key)
        body, _ = self._send(host, "get", HttpRequest("GET", f"keys/{key.text('name')}"))
        if not (found := re.search(r"/keys/[^/]+/([A-Za-z0-9]+)\Z", str(dig(body, "key", "kid")))):
            raise KeyMissError(f"the answer of {host} names no version of the key", cause=Cause.OTHER)
        return found[1], _VERSION_SECONDS

    def _operate(self, key: WrappedKey, version: str, verb: str, value: bytes) -> tuple[bytes, str]:
        # The SDK's own methods would first fetch the key, which takes another call and another permission.
        host = self._host(key)
        path = "/".join(filter(None, ("keys", key.text("name"), version, verb)))
        request = HttpRequest("POST", path, json={"alg": "RSA-OAEP-256", "value": _encoded(value)})
        body, who = self._send(host, verb, request)
        return rest.secret_in(body.get("value"), host), who

    def _send(self, host: str, verb: str, request: HttpRequest) -> tuple[dict[str, Any], str]:
        try:
            with step(host):
                answer = self._client(host).send_request(request)
        except (ServiceRequestError, ServiceResponseError) as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            raise (rest.untrusted if is_untrusted else rest.unreachable)(host) from None
        except ValueError:  # how the SDK refuses a challenge
            raise KeyMissError(
                f"{host} asks for a token for another service", cause=Cause.NOT_ALLOWED
            ) from None
        who = self._tokens.announce()
        if answer.status_code != 200:
            raise _refusal(answer, host, who, verb)
        return rest.body_of(answer.content), who

    def _host(self, key: WrappedKey) -> str:
        try:
            name, domain = checked(key, "vault_url", _URL, "a URL").groups()
        except KeyMissError:
            name = domain = ""
        if domain.lower() not in self._domains:
            raise KeyMissError(
                "its vault_url is not an HTTPS address in a Key Vault domain, so it gets no token",
                f"if it is your private cloud's, list the domain in {DOMAINS_VARIABLE}",
                Cause.NOT_ALLOWED,
            )
        return f"{name}.{domain}".lower()

    def _client(self, host: str) -> KeyClient:
        """For one call. A client keeps a challenge's state, and in 4.11 would send another file's request."""
        seconds = self._seconds * 2
        return KeyClient(
            f"https://{host}",
            VaultCredential(self._tokens, host),
            api_version=_API_VERSION,
            transport=RequestsTransport(
                session=self._session, session_owner=False, connection_timeout=seconds, read_timeout=seconds
            ),
            retry_total=0,
            permit_redirects=False,
        )


def connect(setting: Setting) -> Service:
    return AzureKeyVault(setting)


def _encoded(value: bytes) -> str:
    return base64.urlsafe_b64encode(value).rstrip(b"=").decode()


def _refusal(answer: HttpResponse, host: str, who: str, verb: str) -> KeyMissError:
    detail = dig(rest.body_of(answer.content), "error", "innererror", "code")
    match answer.status_code:
        case 400 if verb != "get":
            return rest.bad_request(host, verb)
        case 401:
            hint = "check that the identity belongs to the vault's tenant, and this machine's clock"
            return KeyMissError(
                f"the token from {who} has expired or is not for this vault", hint, Cause.EXPIRED
            )
        case 403 if detail == "KeyDisabled":
            return KeyMissError(
                "the key is disabled", "enable it with `az keyvault key set-attributes`", Cause.DISABLED
            )
        case 403 if detail in ("ForbiddenByFirewall", "ForbiddenByConnection"):
            hint = "allow this network in the vault's firewall, or use its private endpoint"
            return KeyMissError(f"the firewall of {host} refuses this address", hint, Cause.DENIED)
        case 403 if verb == "get":
            hint = "put the version in the key's URL, or give the identity the get permission"
            return KeyMissError(
                f"the identity from {who} may not look up the key's version", hint, Cause.DENIED
            )
        case 403:
            hint = f"give it the role Key Vault Crypto User, or the {verb} permission in an access policy"
            return KeyMissError(f"the identity from {who} may not {verb} with this key", hint, Cause.DENIED)
        case 404:
            hint = "check the key's name and version; `az keyvault key recover` restores a deleted one"
            return KeyMissError(f"{host} has no such key", hint, Cause.NOT_FOUND)
    return rest.other_failure(host, answer.status_code, answer.headers)
