"""Google Cloud KMS, over REST."""

import base64
import os
from typing import Any

import requests

from keyhaul.model import dig
from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services import Service, ServiceRoute, Setting, checked, ciphertext, rest
from keyhaul.secrets.keys.services.gcp.credentials import Tokens
from keyhaul.secrets.keys.trace import step, using

_SERVICE = "Google Cloud KMS"
_RESOURCE = r"projects/\w[\w.:-]*/locations/(\w[\w-]*)/keyRings/[\w-]+/cryptoKeys/[\w-]+"


class GcpKms:
    def __init__(self, setting: Setting) -> None:
        self._seconds = setting.seconds
        self._tokens = Tokens(setting)
        self._session = rest.new_session()
        universe = os.environ.get("SOPS_GCP_KMS_UNIVERSE_DOMAIN") or "googleapis.com"
        endpoint = (os.environ.get("SOPS_GCP_KMS_ENDPOINT") or f"cloudkms.{universe}").rstrip("/")
        self._endpoint = endpoint if "://" in endpoint else f"https://{endpoint}"

    def route(self, key: WrappedKey) -> ServiceRoute:
        return ServiceRoute(f"{_SERVICE} in {checked(key, 'resource_id', _RESOURCE, 'the name of a key')[1]}")

    def unwrap(self, key: WrappedKey) -> Unwrapped:
        body, who = self._call(key, "decrypt", {"ciphertext": base64.b64encode(ciphertext(key)).decode()})
        return Unwrapped(rest.secret_in(body.get("plaintext"), self.route(key).name), who)

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        service = self.route(key).name
        request = {"plaintext": base64.b64encode(secret).decode(), "plaintextCrc32c": str(crc32c(secret))}
        body, _ = self._call(key, "encrypt", request)
        wrapped = rest.secret_in(body.get("ciphertext"), service)
        # A key damaged on the way would show only when someone needs the file.
        is_whole = str(body.get("ciphertextCrc32c")) == str(crc32c(wrapped))
        if not (is_whole and body.get("verifiedPlaintextCrc32c")):
            raise KeyMissError(f"the answer of {service} fails its checksum", cause=Cause.UNREACHABLE)
        return {"enc": base64.b64encode(wrapped).decode()}

    def _call(self, key: WrappedKey, verb: str, request: dict[str, str]) -> tuple[dict[str, Any], str]:
        service = self.route(key).name
        token = self._tokens.get()
        using(token.description)
        with step(service), rest.reaching(service):
            answer = self._session.post(
                f"{self._endpoint}/v1/{key.text('resource_id')}:{verb}",
                json=request,
                auth=token.authorize,
                timeout=self._seconds * 2,
                allow_redirects=False,
            )
        if answer.status_code != 200:
            raise _refusal(answer, service, token.description, verb)
        return rest.body_of(answer.content), token.description


def connect(setting: Setting) -> Service:
    return GcpKms(setting)


def crc32c(data: bytes) -> int:
    remainder = 0xFFFFFFFF
    for byte in data:
        remainder ^= byte
        for _ in range(8):
            remainder = remainder >> 1 ^ 0x82F63B78 * (remainder & 1)
    return remainder ^ 0xFFFFFFFF


def _refusal(answer: requests.Response, service: str, who: str, verb: str) -> KeyMissError:
    status = dig(rest.body_of(answer.content), "error", "status")
    match answer.status_code:
        case 400 if status == "FAILED_PRECONDITION":
            hint = "enable or restore it with `gcloud kms keys versions`"
            return KeyMissError("the key's version is disabled or destroyed", hint, Cause.DISABLED)
        case 400:
            return rest.bad_request(service, verb)
        case 401:
            hint = "get a new token, or run `gcloud auth application-default login`"
            return KeyMissError(f"the token from {who} has expired or is not valid", hint, Cause.EXPIRED)
        case 403 if b"SERVICE_DISABLED" in answer.content:
            hint = "enable it there, or name another project in GOOGLE_CLOUD_QUOTA_PROJECT"
            return KeyMissError(f"the KMS API is not enabled in the project of {who}", hint, Cause.DISABLED)
        case 403 if b"ACCESS_TOKEN_SCOPE_INSUFFICIENT" in answer.content:
            hint = "give the node the cloud-platform access scope, or use workload identity"
            return KeyMissError(f"the token from {who} lacks the scope for KMS", hint, Cause.DENIED)
        case 403:
            hint = f"grant it roles/cloudkms.cryptoKey{verb.title()}er on the key"
            return KeyMissError(f"the identity from {who} may not {verb} with this key", hint, Cause.DENIED)
        case 404:
            hint = "check the project, the location and the key ring in the resource_id"
            return KeyMissError(f"{service} has no such key", hint, Cause.NOT_FOUND)
    return rest.other_failure(service, answer.status_code, answer.headers)
