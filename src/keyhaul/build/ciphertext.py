"""The last check before an object leaves a renderer: it holds no ciphertext."""

import base64
import re
from contextlib import suppress
from typing import Any

from keyhaul.errors import CiphertextError, KeyPath
from keyhaul.model import SECRET, Manifest, policy
from keyhaul.secrets.git_crypt import MAGIC
from keyhaul.secrets.sops.envelope import MARKER
from keyhaul.yamlio.objects import find_leaf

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
    for field, value in body.items():
        path = find_leaf(value, _is_encoded_ciphertext if field == base64_field else _is_ciphertext_value)
        if path is not None:
            raise _leftover((field, *path))
    if "sops" in body:
        raise CiphertextError("the object still has sops metadata", key_path=("sops",), hint=_HINT)


def _is_ciphertext_value(value: object) -> bool:
    return isinstance(value, str) and len(value) >= len(MAGIC) and is_ciphertext(value)


def _is_encoded_ciphertext(value: object) -> bool:
    return isinstance(value, str) and is_ciphertext(_decoded(value))


def refuse_envelopes(document: Any) -> None:
    """For a document that is no manifest: it may be what remains of one that was cut short."""
    path = find_leaf(document, lambda value: isinstance(value, str) and _ENVELOPE_START.match(value))
    if path is not None:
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
