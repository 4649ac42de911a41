"""Microsoft Entra tokens for Key Vault."""

import os
import re
import time
from typing import Any

from azure import identity
from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ServiceRequestError, ServiceResponseError

from keyhaul.secrets.keys.keyfiles import KeyFile
from keyhaul.secrets.keys.provider import Cause, KeyMissError
from keyhaul.secrets.keys.services import Setting, rest, settings_in
from keyhaul.secrets.keys.services.renewing import FOR_EVER, Renewing
from keyhaul.secrets.keys.trace import step, using

_HINT = (
    "set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, "
    "use workload identity, or pass sops.azure-kv with --keys; on a workstation, `az login` will do"
)
_SOURCES = {
    "EnvironmentCredential": "the AZURE_* variables",
    "WorkloadIdentityCredential": "workload identity",
    "ManagedIdentityCredential": "managed identity",
    "AzureCliCredential": "az login",
}
# A client secret, a federated token and a login session that have run out.
_EXPIRED = ("AADSTS7000222", "AADSTS700024", "AADSTS700082", "AADSTS70043", "AADSTS50173")


class AzureTokens:
    def __init__(self, setting: Setting) -> None:
        self._given = setting.given
        self._options: dict[str, Any] = {
            "connection_timeout": setting.seconds,
            "read_timeout": setting.seconds,
            "retry_total": 0,
        }
        self._credential: Renewing[Any] = Renewing()
        self._tokens: Renewing[AccessToken] = Renewing()
        self._description = setting.given.origin if setting.given else None

    def announce(self) -> str:
        """Where the tokens come from."""
        if self._description:
            using(self._description)
        return self._description or "the Azure credential chain"

    def get(self, scope: str, tenant: str | None, claims: str | None) -> AccessToken:
        self.announce()
        return self._tokens.get((scope, tenant, claims), lambda: self._fetch(scope, tenant, claims))

    def _fetch(self, scope: str, tenant: str | None, claims: str | None) -> tuple[AccessToken, float]:
        with step("an Azure token"):
            credential = self._credential.get(None, lambda: (self._search(), FOR_EVER))
            try:
                token = credential.get_token(scope, tenant_id=tenant, claims=claims)
            except AzureError as error:
                raise _refusal(error) from None
        if not self._given:
            source = type(getattr(credential, "_successful_credential", credential)).__name__
            self._description = _SOURCES.get(source, source)
        return token, token.expires_on - time.time()

    def _search(self) -> Any:
        # The operator chose the authority, so Microsoft need not be asked to vouch for it.
        options = {**self._options, "disable_instance_discovery": True}
        try:
            if self._given:
                return self._from_flux_entry(self._given, options)
            return identity.DefaultAzureCredential(**options)
        except (ValueError, TypeError, OSError):
            origin = self._description or "the AZURE_* variables"
            reason = f"the tenant, the certificate or its password in {origin} is not valid"
            raise KeyMissError(reason, cause=Cause.BAD_CREDENTIALS) from None

    def _from_flux_entry(self, file: KeyFile, options: dict[str, Any]) -> Any:
        entry = {name: str(value) for name, value in settings_in(file).items() if value}
        options["authority"] = entry.get("authorityHost") or os.environ.get("AZURE_AUTHORITY_HOST")
        match entry:
            case {"tenantId": tenant, "clientId": client, "clientSecret": secret}:
                return identity.ClientSecretCredential(tenant, client, secret, **options)
            case {"tenantId": tenant, "clientId": client, "clientCertificate": certificate}:
                return identity.CertificateCredential(
                    tenant,
                    client,
                    certificate_data=certificate.encode(),
                    password=entry.get("clientCertificatePassword"),
                    send_certificate_chain=entry.get("clientCertificateSendChain", "").lower() == "true",
                    **options,
                )
            case {"tenant": tenant, "appId": client, "password": secret}:  # as `az ad sp` prints them
                return identity.ClientSecretCredential(tenant, client, secret, **options)
            case {"clientId": client}:
                return identity.ManagedIdentityCredential(client_id=client, **self._options)
        raise KeyMissError(
            f"{file.origin} names no identity",
            "give it tenantId, clientId, and clientSecret or clientCertificate; or only clientId",
            Cause.BAD_CREDENTIALS,
        )


class VaultCredential:
    """What one vault's client gets. The vault's challenge names a scope, but only Key Vault's is served."""

    def __init__(self, tokens: AzureTokens, host: str) -> None:
        self._tokens = tokens
        self._host = host

    def get_token(
        self, *scopes: str, claims: str | None = None, tenant_id: str | None = None, **_: Any
    ) -> AccessToken:
        scope = f"https://{self._host.partition('.')[2]}/.default"
        if scopes != (scope,):
            raise KeyMissError(f"{self._host} asks for a token for another service", cause=Cause.NOT_ALLOWED)
        return self._tokens.get(scope, tenant_id, claims)


def _refusal(error: AzureError) -> KeyMissError:
    # The credential chain hands on nothing but the text of its members' errors.
    text = str(error)
    if code := re.search(r"AADSTS\d{5,7}", text):
        if code[0] in _EXPIRED:
            hint = "make a new client secret; on a workstation, `az login` renews a login"
            return KeyMissError(f"the Azure credential has expired ({code[0]})", hint, Cause.EXPIRED)
        hint = "check the tenant, the client ID, and the secret, certificate or federated credential"
        return KeyMissError(
            f"Microsoft Entra refused the credential ({code[0]})", hint, Cause.BAD_CREDENTIALS
        )
    if "additionally_allowed_tenants" in text:
        hint = "check the tenant ID, or list the vault's in AZURE_ADDITIONALLY_ALLOWED_TENANTS"
        return KeyMissError("the vault is in another tenant than the credential", hint, Cause.NOT_ALLOWED)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return rest.untrusted("Microsoft Entra")
    is_network = re.search(r"Authentication failed: .*(?:[Cc]onnect|timed out|resolve)", text)
    if is_network or isinstance(error, ServiceRequestError | ServiceResponseError):
        return rest.unreachable("Microsoft Entra")
    return KeyMissError("no Azure credentials were found", _HINT, Cause.NO_CREDENTIALS)
