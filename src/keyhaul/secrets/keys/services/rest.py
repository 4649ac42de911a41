"""What the services that are called over plain REST have in common."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import requests
from requests.adapters import HTTPAdapter

from keyhaul.secrets.keys.provider import Cause, KeyMissError
from keyhaul.secrets.keys.services import CALLS_AT_ONCE


def new_session() -> requests.Session:
    session = requests.Session()
    session.auth = lambda request: request  # or a password in ~/.netrc would be sent, in place of the token
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=CALLS_AT_ONCE))
    return session


def unreachable(service: str) -> KeyMissError:
    return KeyMissError(
        f"cannot reach {service}", "check its address, the network and HTTPS_PROXY", Cause.UNREACHABLE
    )


def untrusted(service: str, variable: str = "REQUESTS_CA_BUNDLE") -> KeyMissError:
    hint = f"name your certificate authority in {variable}"
    return KeyMissError(f"the certificate of {service} is not trusted", hint, Cause.UNTRUSTED)


@contextmanager
def reaching(service: str, authority_variable: str = "REQUESTS_CA_BUNDLE") -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise untrusted(service, authority_variable) from None
        raise unreachable(service) from None


def body_of(content: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(content, type=dict[str, Any])
    except msgspec.DecodeError:
        return {}


def secret_in(text: object, service: str) -> bytes:
    if not (text and isinstance(text, str)):
        raise KeyMissError(f"the answer of {service} holds no key", cause=Cause.OTHER)
    return base64.urlsafe_b64decode(text + "==")


def other_failure(service: str, status: int, headers: Mapping[str, str]) -> KeyMissError:
    """For a status that means the same everywhere."""
    pause = headers.get("Retry-After", "")
    retry_after = int(pause) if pause.isdecimal() else 0
    if status == 429:
        return KeyMissError(
            f"{service} keeps throttling", "raise the request quota", Cause.THROTTLED, retry_after
        )
    if status >= 500 or status in (408, 412):
        return KeyMissError(f"{service} failed with HTTP {status}", None, Cause.UNREACHABLE, retry_after)
    if 300 <= status < 400:
        return KeyMissError(f"{service} redirects, and no credential follows that", cause=Cause.NOT_ALLOWED)
    return KeyMissError(f"{service} answered HTTP {status}", cause=Cause.OTHER)


def bad_request(service: str, verb: str) -> KeyMissError:
    if verb == "encrypt":
        hint = "check that the key is of a type and purpose that can encrypt"
        return KeyMissError(f"{service} cannot encrypt with this key", hint, Cause.OTHER)
    return KeyMissError(
        f"{service} cannot decrypt the wrapped key: it is damaged, or another key made it",
        "restore the file from Git",
        Cause.DAMAGED,
    )


def clean_token(text: str, origin: str) -> str:
    token = text.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise KeyMissError(f"{origin} does not hold a token", cause=Cause.BAD_CREDENTIALS)
    return token
