"""The API server's refusals. It echoes what it was sent, so its words are scrubbed on arrival."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from keyhaul.errors import RejectedError
from keyhaul.model import dig

_LONGEST_MESSAGE = 2000
_IMMUTABLE = re.compile(
    r"(?:is|are) immutable|cannot change roleRef|may not change once set|updates to .{0,400} are forbidden"
    r"|pod updates may not change|(?:may not|cannot|can not) be changed"
)
_TOO_LARGE = re.compile(r"etcdserver: request is too large|trying to send message larger than max")
_MISFIT = re.compile(
    r"failed to create typed patch|field not declared in schema|duplicate entries for key"
    r"|unable to convert unstructured object"
)
_QUOTED = re.compile(r'"(?>\\.|[^"\\])*+"?')  # an open quote matches too, or each would be a new scan
_HINTS = {
    401: "the credentials in the kubeconfig are wrong or have expired",
    413: "the object is larger than the API server accepts",
}


class FieldCause(NamedTuple):
    field: str
    message: str

    @property
    def is_immutable(self) -> bool:
        """The API has no code for this, only wordings."""
        return bool(_IMMUTABLE.search(_QUOTED.sub("", self.message)))


class ApiError(RejectedError):
    status = 0
    reason = ""
    causes: tuple[FieldCause, ...] = ()
    """Not scrubbed: for telling errors apart, never for showing."""
    missing_kind = ""
    """What a 404 did not find, such as `namespaces`."""
    continue_token = ""
    """Where a list can go on after a 410."""


def without_live_values(payload: bytes) -> bytes:
    """A Status for another program. That a field is immutable comes with a diff against the live object."""
    with suppress(ValueError, LookupError, TypeError):
        status = json.loads(payload)
        for cause in status["details"]["causes"]:
            words = cause["message"]
            cause["message"] = (
                "field is immutable" if FieldCause("", words).is_immutable else words.partition("\n")[0]
            )
            status["message"] = status["message"].replace(words, cause["message"])
        return json.dumps(status).encode()
    return payload


def api_error(status: int, payload: bytes, scrub: Callable[[str], str], user: str | None = None) -> ApiError:
    """`user` is whom the request impersonated."""
    text = payload.decode(errors="replace")
    try:
        body: Any = json.loads(text)
    except ValueError:
        body = None
    listed = dig(body, "details", "causes") if dig(body, "reason") == "Invalid" else None
    causes = tuple(
        FieldCause(str(dig(each, "field") or ""), str(dig(each, "message") or "")) for each in listed or ()
    )

    def safe(words: str) -> str:
        return scrub(words.strip())[:_LONGEST_MESSAGE]  # cut afterwards, or half a secret would stay

    def shown(cause: FieldCause) -> str:
        # These come with a diff against the live object, whose old secrets no redactor knows.
        words = "cannot be changed in place" if cause.is_immutable else safe(cause.message).partition("\n")[0]
        return f"{cause.field}: {words}".removeprefix(": ")

    message, reason = str(dig(body, "message") or text), str(dig(body, "reason") or "")
    error = ApiError(
        f"the API server answered {status} {reason}".strip(),
        details=list(map(shown, causes)) or safe(message).splitlines(),
        hint=_HINTS.get(status),
    )
    error.status, error.reason, error.causes = status, reason, causes or (FieldCause("", message),)
    error.missing_kind = str(dig(body, "details", "kind") or "") if status == 404 else ""
    error.continue_token = str(dig(body, "metadata", "continue") or "")
    is_too_large = status == 500 and bool(_TOO_LARGE.search(message))
    # A body that does not fit the schema, or etcd, comes back as a 500 too.
    is_bodys_fault = is_too_large or bool(_MISFIT.search(message))
    error.temporary = status == 429 or (status >= 500 and not is_bodys_fault)
    if is_too_large:
        error.hint = _HINTS[413]
    if status == 403 and user and f'"{user}" cannot ' in message:  # otherwise keyhaul may not impersonate it
        account = user.removeprefix("system:serviceaccount:").replace(":", "/", 1)
        error.hint = scrub(f"grant this permission to the ServiceAccount {account}, which this unit acts as")
    elif status == 403 and " cannot " in message:
        error.hint = "grant this permission to the user or service account that keyhaul runs as"
    return error
