"""Azure Key Vault and Managed HSM."""

import base64
import os

from azure.core.exceptions import ServiceRequestError, ServiceResponseError
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest, HttpResponse
from azure.keyvault.keys import KeyClient

from keyhaul.model import dig
from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services import Route, Service, Setting, answers, checked, ciphertext
from keyhaul.secrets.keys.services.azure_credentials import Tokens, VaultCredential
from keyhaul.secrets.keys.trace import step

DOMAINS_VARIABLE = "KEYHAUL_AZURE_VAULT_DOMAINS"
_DOMAINS = [
    f"{kind}.{cloud}"
    for kind in ("vault", "managedhsm")
    for cloud in ("azure.net", "azure.cn", "usgovcloudapi.net")
]
_URL = r"(?i)https://([a-z0-9-]+)\.([a-z0-9.-]+)(?::443)?/?"
_API_VERSION = "7.4"  # which every cloud has


class AzureKeyVault:
    def __init__(self, setting: Setting) -> None:
        self._seconds = setting.seconds
        self._tokens = Tokens(setting)
        self._session = answers.new_session()
        self._domains = [*_DOMAINS, *os.environ.get(DOMAINS_VARIABLE, "").lower().replace(",", " ").split()]

    def route(self, key: WrappedKey) -> Route:
        checked(key, "name", r"[A-Za-z0-9-]+", "the name of a key")
        checked(key, "version", r"[A-Za-z0-9]*", "the version of a key")
        return Route(self._host(key))

    def unwrap(self, key: WrappedKey) -> Unwrapped:
        host = self._host(key)
        value = base64.urlsafe_b64encode(ciphertext(key)).rstrip(b"=").decode()
        # The SDK's own decrypt would first fetch the key, which takes another call and another permission.
        path = "/".join(filter(None, ("keys", key.text("name"), key.text("version"), "decrypt")))
        request = HttpRequest("POST", path, json={"alg": "RSA-OAEP-256", "value": value})
        try:
            with step(host):
                answer = self._client(host).send_request(request)
        except (ServiceRequestError, ServiceResponseError) as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            raise (answers.untrusted if is_untrusted else answers.unreachable)(host) from None
        except ValueError:  # how the SDK refuses a challenge
            raise KeyMissError(
                f"{host} asks for a token for another service", cause=Cause.NOT_ALLOWED
            ) from None
        who = self._tokens.announce()
        if answer.status_code != 200:
            raise _refusal(answer, host, who)
        return Unwrapped(answers.secret_in(answers.body_of(answer.content).get("value"), host), who)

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


def _refusal(answer: HttpResponse, host: str, who: str) -> KeyMissError:
    detail = dig(answers.body_of(answer.content), "error", "innererror", "code")
    match answer.status_code:
        case 400:
            return answers.rejected_ciphertext(host)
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
        case 403:
            hint = "give it the role Key Vault Crypto User, or the decrypt permission in an access policy"
            return KeyMissError(f"the identity from {who} may not decrypt with this key", hint, Cause.DENIED)
        case 404:
            hint = "check the key's name and version; `az keyvault key recover` restores a deleted one"
            return KeyMissError(f"{host} has no such key", hint, Cause.NOT_FOUND)
    return answers.other_failure(host, answer.status_code, answer.headers)
