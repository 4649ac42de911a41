"""How each Git host proves that it knows the webhook's secret, and names its event."""

import base64
import binascii
import hmac
from collections.abc import Callable, Mapping

Headers = Mapping[str, str]


def _signature(secret: bytes, body: bytes) -> bytes:
    return hmac.digest(secret, body, "sha256").hex().encode()


def _is_signature(given: bytes, secret: bytes, body: bytes) -> bool:
    return hmac.compare_digest(given.lower().removeprefix(b"sha256="), _signature(secret, body))


def _is_token(given: bytes, secret: bytes, _: bytes) -> bool:
    # As digests, so that the time taken does not tell the secret's length either.
    return hmac.compare_digest(_signature(secret, given), _signature(secret, secret))


def _is_authorization(given: bytes, secret: bytes, body: bytes) -> bool:
    """A bearer token, or the password of any user, which is what Azure DevOps sends."""
    scheme, _, token = given.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return _is_token(base64.b64decode(token.strip(), validate=True).partition(b":")[2], secret, body)
        except binascii.Error:
            return False
    return scheme.lower() == b"bearer" and _is_token(token.strip(), secret, body)


def _is_standard_signature(given: bytes, secret: bytes, signed: bytes) -> bool:
    """GitLab's signing token, by the Standard Webhooks specification."""
    try:
        key = base64.b64decode(secret.removeprefix(b"whsec_"), validate=True)
    except binascii.Error:
        return False
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    return bool(key) and any(hmac.compare_digest(each, expected) for each in given.split())


_STANDARD = "Webhook-Signature"
PROOFS: dict[str, Callable[[bytes, bytes, bytes], bool]] = {
    "X-Hub-Signature-256": _is_signature,
    "X-Hub-Signature": _is_signature,  # Bitbucket's. GitHub puts a SHA-1 there, which proves nothing here
    "X-Gitea-Signature": _is_signature,
    "X-Signature": _is_signature,
    "X-Gitlab-Token": _is_token,
    _STANDARD: _is_standard_signature,
    "Authorization": _is_authorization,
}
_EVENT_HEADERS = ("X-Gitea-Event", "X-GitHub-Event", "X-Gitlab-Event", "X-Event-Key")
# GitLab's system hooks have one name for all their events.
_PUSHES = ("push", "push hook", "tag push hook", "system hook", "repo:push", "repo:refs_changed")


def is_proven(headers: Headers, secret: bytes, body: bytes) -> bool:
    """One proof is enough: Gitea sends several, and a proxy may add an Authorization of its own."""

    def sent(name: str) -> bytes:
        return headers.get(name, "").encode(errors="surrogateescape")

    def signed(name: str) -> bytes:
        return b".".join((sent("Webhook-Id"), sent("Webhook-Timestamp"), body)) if name == _STANDARD else body

    return any(holds(sent(name), secret, signed(name)) for name, holds in PROOFS.items() if name in headers)


def is_push(headers: Headers) -> bool:
    """The generic form names no event, and Azure DevOps does so only in the payload."""
    return next((headers[name] for name in _EVENT_HEADERS if name in headers), "push").lower() in _PUSHES
