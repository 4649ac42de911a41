"""Why a connection failed, in words for people. The libraries' own are reprs, and hold addresses."""

import os
from collections.abc import Iterator

_CUT_OFF = "the connection was closed before the answer was complete"
_NOT_HTTP = "the answer is not HTTP"
_BY_TYPE = {
    "TimeoutError": "no answer in time",
    "ServerDisconnectedError": _CUT_OFF,
    "RemoteDisconnected": _CUT_OFF,
    "IncompleteRead": _CUT_OFF,
    "ClientPayloadError": _CUT_OFF,
    "SMTPServerDisconnected": _CUT_OFF,
    "SSLEOFError": _CUT_OFF,
    "BadStatusLine": _NOT_HTTP,
    "HttpProcessingError": _NOT_HTTP,
    "SMTPNotSupportedError": "the server offers no TLS, or no login",
    "InvalidURL": "the address is not valid",
    "UnicodeError": "the address is not valid",
}
"""By name, so that no library need be imported."""


def why_unreachable(error: BaseException) -> str:
    """It names no address."""
    return next(filter(None, map(_words, _causes(error))), "the connection failed")


def why_tls_failed(error: BaseException) -> str:
    if refusal := getattr(error, "verify_message", None):
        return f"its certificate is not trusted: {str(refusal).partition(',')[0]}"  # a host name follows
    reason = str(getattr(error, "reason", None) or "").replace("_", " ").lower()
    if reason in ("wrong version number", "record layer failure"):
        return "the server does not speak TLS"
    return f"TLS failed: {reason}" if reason else "TLS failed"


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    current: object = error
    while isinstance(current, BaseException) and current not in seen:
        seen.append(current)
        yield current
        inner = getattr(current, "reason", None)  # urllib's
        current = inner if isinstance(inner, BaseException) else current.__cause__


def _words(error: BaseException) -> str | None:
    kinds = [each.__name__ for each in type(error).__mro__]
    if known := next((_BY_TYPE[each] for each in kinds if each in _BY_TYPE), None):
        return known
    if "ClientConnectorError" in kinds and error.__cause__:  # it copies a number, but not what that is of
        return None
    if "SSLError" in kinds:
        return why_tls_failed(error)
    if "gaierror" in kinds:
        return "its name does not resolve"
    if "URLError" in kinds and isinstance(reason := getattr(error, "reason", None), str):
        return reason
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else None
