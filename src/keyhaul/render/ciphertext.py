"""The last check before an object leaves a renderer: it holds no ciphertext."""

import base64
import re
from contextlib import suppress
from typing import Any

import msgspec

from keyhaul.errors import CiphertextError, KeyPath
from keyhaul.model import SECRET, Manifest, Object, policy
from keyhaul.secrets.git_crypt import MAGIC
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.yamlio.objects import leaves

_ENVELOPE_START = re.compile(re.escape(MARKER) + r"(?:data:|d?a?t?a?\s*$)")
# One for each place in a group of three bytes where the envelope can start.
_SHIFTED = [base64.b64encode(f"{MARKER}data:"[shift:][:15].encode()).decode() for shift in range(3)]
_IN_BASE64 = re.compile("|".join(map(re.escape, _SHIFTED)))
_HINT = (
    "the file may be cut short, or hold a value pasted from another file; "
    "if the ciphertext is meant for the cluster, annotate the object keyhaul.dev/decrypt: disabled"
)


def may_stay_encrypted(body: Any) -> bool:
    return isinstance(body, dict) and (
        body.get("kind") == "SopsSecret" or policy(body, "decrypt") == "disabled"
    )


def refuse_ciphertext(manifest: Manifest) -> None:
    body = manifest.body
    if may_stay_encrypted(body):
        return
    base64_field = "data" if manifest.id.type == SECRET else "binaryData"
    suspects = body if _may_hold_ciphertext(body) else {base64_field: body.get(base64_field)}
    for path, value in leaves(suspects):
        if isinstance(value, str) and is_ciphertext(_decoded(value) if path[0] == base64_field else value):
            raise _leftover(path)
    if "sops" in body:
        raise CiphertextError("the object still has sops metadata", key_path=("sops",), hint=_HINT)


def _may_hold_ciphertext(body: Object) -> bool:
    """One look at the whole object is much quicker than one at each value."""
    try:
        text = msgspec.json.encode(body).decode()
    except UnicodeError:
        return True
    return MARKER in text or "GITCRYPT" in text or holds_encoded_envelope(text)


def refuse_envelopes(document: Any) -> None:
    """For a document that is no manifest: it may be what remains of one that was cut short."""
    for path, value in leaves(document):
        if isinstance(value, str) and _ENVELOPE_START.match(value):
            raise _leftover(path)


def _decoded(value: str) -> str:
    with suppress(ValueError):
        return base64.b64decode("".join(value.split()), validate=True).decode("latin-1")
    return value


def holds_encoded_envelope(text: str) -> bool:
    return _IN_BASE64.search(text) is not None


def is_ciphertext(text: str) -> bool:
    return (
        bool(_ENVELOPE_START.search(text)) or holds_encoded_envelope(text) or text.startswith(MAGIC.decode())
    )


def _leftover(path: KeyPath) -> CiphertextError:
    return CiphertextError(
        "the value is still encrypted, and nothing says how to open it", key_path=path, hint=_HINT
    )
