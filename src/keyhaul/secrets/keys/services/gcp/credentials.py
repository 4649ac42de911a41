"""Google access tokens, from the places where sops looks and in its order."""

import json
import os
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import google.auth
from google.auth import compute_engine, exceptions
from google.auth.transport.requests import Request
from requests import PreparedRequest

from keyhaul.secrets.keys.provider import Cause, KeyMissError
from keyhaul.secrets.keys.services import Setting, rest
from keyhaul.secrets.keys.services.renewing import FOR_EVER, Renewing
from keyhaul.secrets.keys.trace import step, using

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PROBE_SECONDS = 2.0
_HINT = (
    "set GOOGLE_APPLICATION_CREDENTIALS, use workload identity, or pass sops.gcp-kms with --keys; "
    "on a workstation, `gcloud auth application-default login` will do"
)

# It warns against credential files from strangers. Ours come from the operator.
warnings.filterwarnings("ignore", ".*load_credentials_from_dict", DeprecationWarning)


@dataclass(frozen=True, repr=False)
class Token:
    value: str
    description: str
    quota_project: str | None = None

    def authorize(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.value}"
        if self.quota_project:
            request.headers["X-Goog-User-Project"] = self.quota_project
        return request


class _Request(Request):
    """Off Google's cloud, the library would probe for a metadata server again and again."""

    seconds = _PROBE_SECONDS

    def __call__(self, url: str, *arguments: Any, **options: Any) -> Any:
        is_probe = urlsplit(url).path in ("", "/")
        options["timeout"] = _PROBE_SECONDS if is_probe else self.seconds
        try:
            return super().__call__(url, *arguments, **options)  # type: ignore[no-untyped-call]
        except exceptions.TransportError:
            if is_probe:
                raise _none_found() from None
            raise rest.unreachable(f"the token service at {urlsplit(url).hostname}") from None


class Tokens:
    def __init__(self, setting: Setting, more_scopes: tuple[str, ...] = ()) -> None:
        self._given = setting.given
        self._scopes = [*_SCOPES, *more_scopes]
        self._request = _Request(rest.new_session())
        self._request.seconds = setting.seconds
        self._token: Renewing[Token] = Renewing()
        self._found: tuple[Any, str] | None = None

    def get(self) -> Token:
        return self._token.get(None, self.fetch)

    def fetch(self) -> tuple[Token, float]:
        variable = "GOOGLE_OAUTH_ACCESS_TOKEN"
        if os.environ.get(variable) and not (self._given or os.environ.get("GOOGLE_CREDENTIALS")):
            value = rest.clean_token(os.environ[variable], variable)
            return Token(value, variable, os.environ.get("GOOGLE_CLOUD_QUOTA_PROJECT")), FOR_EVER
        with step("Google credentials"):
            credentials, origin = self._found = self._found or self._search()
        using(origin)
        with step("a Google access token"):
            _refresh(credentials, self._request, origin)
        email = getattr(credentials, "service_account_email", None)
        token = Token(
            credentials.token, f"{origin} ({email})" if email else origin, credentials.quota_project_id
        )
        expiry = credentials.expiry and credentials.expiry.replace(tzinfo=UTC)
        return token, (expiry - datetime.now(UTC)).total_seconds() if expiry else FOR_EVER

    def _search(self) -> tuple[Any, str]:
        if self._given:
            return self._from_json(self._given.data, self._given.origin)
        if text := os.environ.get("GOOGLE_CREDENTIALS", "").strip():
            try:
                data = os.fsencode(text) if text.startswith("{") else Path(text).read_bytes()
            except OSError:  # the value is not shown, since it may be a mangled key
                reason = "GOOGLE_CREDENTIALS is neither JSON nor a file that can be read"
                raise KeyMissError(reason, cause=Cause.BAD_CREDENTIALS) from None
            return self._from_json(data, "GOOGLE_CREDENTIALS")
        variable = "GOOGLE_APPLICATION_CREDENTIALS"
        try:
            credentials, _ = google.auth.default(self._scopes, self._request)
        except exceptions.GoogleAuthError:
            raise (_unusable(variable) if os.environ.get(variable) else _none_found()) from None
        if isinstance(credentials, compute_engine.Credentials):
            return credentials, "the metadata server"
        return credentials, variable if os.environ.get(variable) else "gcloud's application default"

    def _from_json(self, data: bytes, origin: str) -> tuple[Any, str]:
        load: Any = google.auth.load_credentials_from_dict
        try:
            return load(json.loads(data), self._scopes, request=self._request)[0], origin
        except (ValueError, exceptions.GoogleAuthError):
            raise _unusable(origin) from None


def _refresh(credentials: Any, request: Request, origin: str) -> None:
    try:
        credentials.refresh(request)
    except exceptions.GoogleAuthError as error:
        if error.retryable:
            raise rest.unreachable("Google's token service") from None
        if "invalid_grant" in str(error) or isinstance(error, exceptions.ReauthFailError):
            hint = "make a new service account key, or renew the login; a wrong clock has the same effect"
            raise KeyMissError(
                f"the credential from {origin} has expired or was revoked", hint, Cause.EXPIRED
            ) from None
        hint = "check the credential; with workload identity, check the service account's binding"
        raise KeyMissError(f"Google gave no access token for {origin}", hint, Cause.BAD_CREDENTIALS) from None


def _none_found() -> KeyMissError:
    return KeyMissError("no Google credentials were found", _HINT, Cause.NO_CREDENTIALS)


def _unusable(origin: str) -> KeyMissError:
    return KeyMissError(f"{origin} is not a usable Google credential file", _HINT, Cause.BAD_CREDENTIALS)
