"""Stands in for Cloud KMS, Google's token service and the metadata server."""

import base64
import json
import os
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.secrets.keys.services.gcp import crc32c
from tests.support.stand_in import Answer, StandIn, private_pem

KEY = "projects/shop/locations/europe-west1/keyRings/main/cryptoKeys/sops"
TOKEN = "gcp-token-canary"
ACCOUNT = "deploy@shop.test"


def refusal(code: int, status: str, message: str = "") -> Answer:
    return Answer({"error": {"code": code, "status": status, "message": message}}, code)


class Gcp(StandIn):
    def __init__(self):
        super().__init__()
        self._cipher = AESGCM(os.urandom(32))
        self.env = {"SOPS_GCP_KMS_ENDPOINT": self.url, "SOPS_GCP_KMS_CLIENT_TYPE": "rest"}
        self.metadata_env = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), self.url[7:])

    def service_account(self) -> str:
        key = private_pem(rsa.generate_private_key(65537, 2048)).decode()
        fields = {"client_email": ACCOUNT, "private_key": key, "token_uri": f"{self.url}/token"}
        return json.dumps({"type": "service_account", "project_id": "shop", **fields})

    def calls(self, ending: str):
        return [request for request in self.requests if request.path.endswith(ending)]

    def answer(self, request):
        flavor = {"Metadata-Flavor": "Google"}
        if request.path.endswith("/token"):
            return Answer({"access_token": TOKEN, "expires_in": 3600, "token_type": "Bearer"}, headers=flavor)
        if request.headers["Metadata-Flavor"]:
            is_account = "/service-accounts/" in request.path
            return Answer({"email": ACCOUNT, "scopes": []} if is_account else "shop", headers=flavor)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return refusal(401, "UNAUTHENTICATED", f"bad {request.headers['Authorization']}")
        name, _, verb = request.path.removeprefix("/v1/").rpartition(":")
        if name != KEY:
            return refusal(404, "NOT_FOUND")
        if verb == "encrypt":
            nonce = os.urandom(12)
            sealed = nonce + self._cipher.encrypt(nonce, base64.b64decode(request.json["plaintext"]), None)
            claimed = request.json.get("plaintextCrc32c")
            if claimed not in (None, str(crc32c(base64.b64decode(request.json["plaintext"])))):
                return refusal(400, "INVALID_ARGUMENT")
            checks = {"ciphertextCrc32c": str(crc32c(sealed)), "verifiedPlaintextCrc32c": claimed is not None}
            return Answer({"name": name, "ciphertext": base64.b64encode(sealed).decode(), **checks})
        sealed = base64.b64decode(request.json["ciphertext"])
        with suppress(InvalidTag):
            return Answer(
                {"plaintext": base64.b64encode(self._cipher.decrypt(sealed[:12], sealed[12:], None)).decode()}
            )
        return refusal(400, "INVALID_ARGUMENT")
