"""An admission policy or webhook can say anything of a secret, so it is asked about decoys too."""

import base64
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.discovery import Discovery
from keyhaul.masking.decoys import decoy, decoyed
from keyhaul.masking.words import agreed
from keyhaul.model import SECRET, Manifest, Object, ObjectId, is_identity, with_string_data_folded
from keyhaul.redact import MASK
from keyhaul.tree.targets import Target

_DENIAL = re.compile(r"denied (?:the )?request:?")
_WITHHELD = "its words are withheld, because they depend on a secret"
_MUST_BE_JSON = (".dockerconfigjson", ".dockercfg")


def holds_secrets(manifest: Manifest) -> bool:
    return bool(manifest.mask) or manifest.id.type == SECRET


def is_denial(lines: Sequence[str]) -> bool:
    return any(map(_DENIAL.search, lines))


@asynccontextmanager
async def redacting_client(client: Client, discovery: Discovery, target: Target) -> AsyncIterator[Client]:
    """For the writes of one object."""
    own = client.scrubbing(client.transport.redactor)
    if not holds_secrets(target.manifest):
        try:
            yield own
        finally:
            client.transport.warnings.update(
                {_placed(target.id, each): None for each in own.transport.warnings}
            )
        return
    try:
        yield own
    except KeyhaulError as error:
        if is_denial(error.details):
            harmless, _ = await said_of_decoys(client, discovery, target.id, target.body, target.manifest)
            error.details = after_denial(error.details, harmless)
        error.message = _without_keys(error.message, target.manifest)
        error.details = tuple(_without_keys(each, target.manifest) for each in error.details)
        raise
    finally:
        if said := list(own.transport.warnings):
            _, warnings = await said_of_decoys(client, discovery, target.id, target.body, target.manifest)
            for each in said:
                shown = " ".join(agreed([each], [each] if each in warnings else warnings))
                shown = f"{target.id}: {_WITHHELD}" if shown == MASK else _placed(target.id, shown)
                client.transport.warnings[shown] = None


def _placed(object_id: ObjectId, warning: str) -> str:
    """One about a field does not say whose. Others, as of a deprecated API, are the same for many objects."""
    return f"{object_id}: {warning}" if warning.startswith(("spec.", "metadata.")) else warning


async def said_of_decoys(
    client: Client, discovery: Discovery, object_id: ObjectId, body: Object, manifest: Manifest
) -> tuple[list[str], list[str]]:
    """The refusal and the warnings of a dry run. `body` is the manifest's, as it is sent."""
    own, refusal = client.scrubbing(client.transport.redactor), []
    if resource := discovery.find(body["apiVersion"], object_id.kind):
        sent = _with_decoys(object_id, body, manifest)
        try:
            if sent["metadata"].get("name"):
                await own.apply(resource, sent, dry_run=True)
            else:
                await own.create(resource, sent, dry_run=True)
        except KeyhaulError as error:
            refusal = list(error.details)
    return refusal, list(own.transport.warnings)


def after_denial(lines: Sequence[str], harmless: Sequence[str]) -> tuple[str, ...]:
    """Up to the denial, the words are the server's own."""
    text, other = "\n".join(lines), "\n".join(harmless)
    if not (denial := _DENIAL.search(text)):
        return tuple(lines)
    known = _DENIAL.search(other)
    rest = "\n".join(agreed([text[denial.end() :]], [other[known.end() :]])) if known else f" {_WITHHELD}"
    return tuple((text[: denial.end()] + rest).splitlines())


def _without_keys(text: str, manifest: Manifest) -> str:
    """Scrubbing leaves the steps of a key path alone."""
    for key in sorted((str(path[-1]) for path in manifest.mask.keys), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", MASK, text) if key else text
    return text


def _with_decoys(object_id: ObjectId, body: Object, manifest: Manifest) -> Object:
    """The server must find it valid, or no policy is asked."""
    sent: Object = decoyed(
        body, manifest.mask, lambda path: not (is_identity(body, path) or path == ("type",))
    )
    if object_id.type != SECRET:
        return sent
    sent = with_string_data_folded(object_id, sent)
    data = {}
    for key, value in (with_string_data_folded(object_id, body).get("data") or {}).items():
        with suppress(ValueError):
            text = "{}" if key in _MUST_BE_JSON else decoy(base64.b64decode(value or "").decode("latin-1"))
            is_secret_key = not manifest.mask.keys.isdisjoint([("data", key), ("stringData", key)])
            data[decoy(key) if is_secret_key else key] = base64.b64encode(text.encode()).decode()
    return {**sent, "data": data}
