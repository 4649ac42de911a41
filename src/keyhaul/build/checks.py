"""What every object must get right, whichever renderer made it."""

import math
import re

from keyhaul.build.ciphertext import refuse_ciphertext, refuse_envelopes
from keyhaul.build.context import Context
from keyhaul.build.embedded import decrypt_embedded
from keyhaul.build.problems import NotAStringError
from keyhaul.errors import InputError, located
from keyhaul.model import ANNOTATION_VALUES, SECRET, Manifest, Object, dig
from keyhaul.yamlio.objects import find_leaf, leaves

_NOT_UTF8 = "[\ud800-\udfff]"
_NOT_A_PATH_STEP = re.compile(r"[/%\ud800-\udfff]|\A\.\.?\Z")
_PLACEHOLDER = re.compile(r"\$\{[^{}]*\}")  # an object is checked again once it is substituted
_TYPE_NAMES = {bool: "a boolean", int: "a number", float: "a number", dict: "a map", list: "a list"}


def checked(context: Context, manifest: Manifest) -> Manifest:
    is_hook = context.settings.for_argocd and not dig(manifest.body, "metadata", "name")
    _check_identity(
        manifest.body,
        "generateName" if is_hook and dig(manifest.body, "metadata", "generateName") else "name",
    )
    with located(manifest.file, manifest.line, str(manifest.id)):
        _check_shape(manifest)
        decrypt_embedded(context, manifest)
        refuse_ciphertext(manifest)
        _check_values(manifest)
    return manifest


def _check_identity(body: Object, name: str) -> None:
    identity = [("apiVersion",), ("kind",), ("metadata", name)]
    if dig(body, "metadata", "namespace") not in (None, ""):
        identity.append(("metadata", "namespace"))
    for path in identity:
        value = dig(body, *path)
        if not isinstance(value, str) or not value or value.startswith("ENC["):
            refuse_envelopes(body)
            raise InputError(
                "a manifest needs this field"
                if value is None or isinstance(value, str)
                else _not_a_string(value),
                key_path=path,
                hint="if the file is not meant for the cluster, list it in .sourceignore",
            )
        if path[0] == "metadata" and _NOT_A_PATH_STEP.search(_PLACEHOLDER.sub("x", value)):
            raise InputError("a name cannot hold / or %, or be . or ..", key_path=path)


def _check_shape(manifest: Manifest) -> None:
    maps = [
        ("metadata", "annotations"),
        *([("data",), ("stringData",)] if manifest.id.type == SECRET else []),
    ]
    for path in maps:
        if not isinstance(dig(manifest.body, *path), dict | None):
            raise InputError("this must be a map", key_path=path)


def _check_values(manifest: Manifest) -> None:
    body = manifest.body
    is_secret = manifest.id.type == SECRET
    for key, value in (body.get("stringData") or {}).items() if is_secret else ():
        if not isinstance(value, str | None):  # the server reads null as an empty string
            hint = "quote it; in an encrypted file use `keyhaul edit`, and check that it kept its digits"
            raise NotAStringError(_not_a_string(value), key_path=("stringData", key), hint=hint)
    for name, value in (body["metadata"].get("annotations") or {}).items():
        allowed, text = ANNOTATION_VALUES.get(name), str(value)
        if allowed and value is not None and text.lower() not in allowed and not _PLACEHOLDER.search(text):
            where = ("metadata", "annotations", name)
            raise InputError(f"the value must be {' or '.join(allowed)}", key_path=where)
    # A Secret's stringData may hold any bytes, since it is sent as base64.
    sent_as_json = {**body, "stringData": None} if is_secret else body
    if (path := find_leaf(sent_as_json, _is_unfit_for_json)) is None:
        return
    if isinstance(dict(leaves(body))[path], float):
        raise InputError("Kubernetes has no infinity or NaN", key_path=path, hint="put it in quotes")
    raise InputError("the value is not UTF-8 text", key_path=path, hint="give it as base64")


def _is_unfit_for_json(value: object) -> object:
    if isinstance(value, str):
        return not value.isascii() and re.search(_NOT_UTF8, value)
    return isinstance(value, float) and not math.isfinite(value)


def _not_a_string(value: object) -> str:
    return f"the value must be a string, but YAML reads it as {_TYPE_NAMES.get(type(value), 'null')}"
