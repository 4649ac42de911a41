"""Finds the value that the server cannot read, where its refusal names no field.

Halves of the object are sent as dry runs. Each has an unknown field, so none gets as far as admission.
"""

import re
from contextlib import suppress
from typing import Any

from keyhaul.apply.strays import is_built_in
from keyhaul.errors import KeyhaulError, KeyPath
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object
from keyhaul.tree.targets import Target
from keyhaul.yamlio.objects import leaves

_UNREADABLE = re.compile(r"unable to convert unstructured object|cannot be handled as a")
_ONLY_STRAYS = "strict decoding error"
_WRONG_TYPE = (
    "the value has the wrong type",
    "give the field a value of the type that is expected; text such as 1 or true needs quotes",
)
_FAULTS = {
    "quantit": (
        "the value is not a quantity",
        "write a number with a suffix such as m, M, Mi or Gi, or with none",
    ),
    "illegal base64": ("the value is not base64", "encode it; a Secret takes plain text under stringData"),
    "parsing time": ("the value is not a time", "write it as 2026-01-31T12:00:00Z"),
}


async def name_misfit(client: Client, resource: Resource, target: Target, error: ApiError) -> None:
    """Rewords `error` if the field is found. No value is quoted."""
    is_patch = any(cause.field == "patch" for cause in error.causes)
    if not (is_built_in(target) and (is_patch or _is_unreadable(error))):
        return
    with suppress(KeyhaulError):  # the server's own words are still true
        if found := await _find(client, resource, target):
            path, words = found
            fault, error.hint = next((each for key, each in _FAULTS.items() if key in words), _WRONG_TYPE)
            steps = target.manifest.mask.shown(path)
            field = "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in steps)
            error.message, error.details = "it does not fit the schema of its kind", (f"{field}: {fault}",)


def _is_unreadable(error: ApiError) -> bool:
    words = error.causes[0].message
    return error.status in (400, 500) and bool(_UNREADABLE.search(words)) and _ONLY_STRAYS not in words


async def _find(client: Client, resource: Resource, target: Target) -> tuple[KeyPath, str] | None:
    body = target.body

    async def refusal(paths: list[KeyPath]) -> str | None:
        part: Object = {**_only(body, paths), "apiVersion": body["apiVersion"], "kind": body["kind"]}
        try:
            await client.transport.request(
                "POST",
                resource.path(target.id.namespace),
                query={"dryRun": "All", "fieldValidation": "Strict"},
                body={**part, "keyhaulProbe": True},
            )
        except ApiError as error:
            if error.status != 400:
                raise
            return error.causes[0].message if _is_unreadable(error) else None
        return None

    paths = [path for path, _ in leaves(body)]
    while len(paths) > 1:
        first, second = paths[: len(paths) // 2], paths[len(paths) // 2 :]
        paths = first if await refusal(first) else second
    words = await refusal(paths)
    return (paths[0], words) if words else None


def _only(value: Any, paths: list[KeyPath]) -> Any:
    if not isinstance(value, dict | list):
        return value
    below: dict[Any, list[KeyPath]] = {}
    for step, *rest in paths:
        below.setdefault(step, []).append(tuple(rest))
    kept = {step: _only(value[step], each) for step, each in below.items()}
    return kept if isinstance(value, dict) else list(kept.values())
