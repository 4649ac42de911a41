"""Stands in for Key Vault, Microsoft Entra and managed identity. It is reached as an HTTPS proxy."""

import base64
import time

from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from tests.support.stand_in import Answer, StandIn

HOSTS = ("shop.vault.test", "other.vault.test", "login.test")
KEY = "https://shop.vault.test/keys/sops/0123abcd"
TENANT = "11111111-2222-3333-4444-555555555555"
TOKEN = "azure-token-canary"
SECRET = "azure-secret-canary"
_OAEP = padding.OAEP(padding.MGF1(SHA256()), SHA256(), None)


def challenge(resource="https://vault.test", tenant=TENANT) -> Answer:
    header = f'Bearer authorization="https://login.test/{tenant}", resource="{resource}"'
    return Answer({"error": {"code": "Unauthorized"}}, 401, {"WWW-Authenticate": header})


class Azure(StandIn):
    def __init__(self, certificate):
        super().__init__(certificate)
        self._key = rsa.generate_private_key(65537, 2048)
        self.env = {
            "HTTPS_PROXY": self.url,
            **dict.fromkeys(("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"), str(certificate)),
            "KEYHAUL_AZURE_VAULT_DOMAINS": "vault.test",
            "AZURE_AUTHORITY_HOST": "https://login.test",
        }
        self.managed_env = {"IDENTITY_ENDPOINT": f"{self.url}/identity/token", "IDENTITY_HEADER": "header"}

    def token_requests(self):
        return [request for request in self.requests if request.path.endswith("/token")]

    def answer(self, request):
        if request.path.endswith("/openid-configuration"):
            base = f"https://login.test/{request.path.split('/')[1]}"
            endpoints = {"token_endpoint": f"{base}/token", "authorization_endpoint": f"{base}/authorize"}
            return Answer({"issuer": f"{base}/v2.0", **endpoints})
        if request.path.endswith("/token"):
            return self._token(request.form)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return challenge()
        if request.method == "GET" and KEY.rpartition("/")[0].endswith(request.path.rstrip("/")):
            return Answer({"key": {"kid": KEY, "kty": "RSA"}})
        name, _, verb = request.path.rpartition("/")
        if not KEY.endswith(name):
            return Answer({"error": {"code": "KeyNotFound"}}, 404)
        assert request.json["alg"] == "RSA-OAEP-256"
        operation = self._key.public_key().encrypt if verb == "encrypt" else self._key.decrypt
        value = operation(base64.urlsafe_b64decode(request.json["value"] + "=="), _OAEP)
        return Answer({"kid": KEY, "value": base64.urlsafe_b64encode(value).rstrip(b"=").decode()})

    def _token(self, form):
        if (secret := form.get("client_secret", SECRET)) != SECRET:
            code = "AADSTS7000222" if secret.startswith("old") else "AADSTS7000215"
            return Answer({"error": "invalid_client", "error_description": f"{code}: not {secret}"}, 401)
        expiry = {"expires_on": str(int(time.time()) + 3600), "expires_in": 3600}
        return Answer(
            {"access_token": TOKEN, "token_type": "Bearer", "resource": form.get("resource"), **expiry}
        )
