"""Google Cloud KMS, over REST."""

import base64
import os

import requests

from keyhaul.model import dig
from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services import Route, Service, Setting, answers, checked, ciphertext
from keyhaul.secrets.keys.services.gcp_credentials import Tokens
from keyhaul.secrets.keys.trace import step, using

_SERVICE = "Google Cloud KMS"
_RESOURCE = r"projects/\w[\w.:-]*/locations/(\w[\w-]*)/keyRings/[\w-]+/cryptoKeys/[\w-]+"


class GcpKms:
    def __init__(self, setting: Setting) -> None:
        self._seconds = setting.seconds
        self._tokens = Tokens(setting)
        self._session = answers.new_session()
        universe = os.environ.get("SOPS_GCP_KMS_UNIVERSE_DOMAIN") or "googleapis.com"
        endpoint = (os.environ.get("SOPS_GCP_KMS_ENDPOINT") or f"cloudkms.{universe}").rstrip("/")
        self._endpoint = endpoint if "://" in endpoint else f"https://{endpoint}"

    def route(self, key: WrappedKey) -> Route:
        return Route(f"{_SERVICE} in {checked(key, 'resource_id', _RESOURCE, 'the name of a key')[1]}")

    def unwrap(self, key: WrappedKey) -> Unwrapped:
        service = self.route(key).name
        request = {"ciphertext": base64.b64encode(ciphertext(key)).decode()}
        token = self._tokens.get()
        using(token.description)
        with step(service), answers.reaching(service):
            answer = self._session.post(
                f"{self._endpoint}/v1/{key.text('resource_id')}:decrypt",
                json=request,
                auth=token.authorize,
                timeout=self._seconds * 2,
                allow_redirects=False,
            )
        if answer.status_code != 200:
            raise _refusal(answer, service, token.description)
        return Unwrapped(
            answers.secret_in(answers.body_of(answer.content).get("plaintext"), service), token.description
        )


def connect(setting: Setting) -> Service:
    return GcpKms(setting)


def _refusal(answer: requests.Response, service: str, who: str) -> KeyMissError:
    status = dig(answers.body_of(answer.content), "error", "status")
    match answer.status_code:
        case 400 if status == "FAILED_PRECONDITION":
            hint = "enable or restore it with `gcloud kms keys versions`"
            return KeyMissError("the key's version is disabled or destroyed", hint, Cause.DISABLED)
        case 400:
            return answers.rejected_ciphertext(service)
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
            hint = "grant it roles/cloudkms.cryptoKeyDecrypter on the key"
            return KeyMissError(f"the identity from {who} may not decrypt with this key", hint, Cause.DENIED)
        case 404:
            hint = "check the project, the location and the key ring in the resource_id"
            return KeyMissError(f"{service} has no such key", hint, Cause.NOT_FOUND)
    return answers.other_failure(service, answer.status_code, answer.headers)
