"""Writes a release's object by server-side apply, or as a client-side apply would once that is refused."""

import json
from collections.abc import Callable
from functools import partial

from keyhaul.apply import client_side
from keyhaul.apply.immutable import STORAGE
from keyhaul.apply.ownership import HELM_MANAGER
from keyhaul.apply.strays import strays_in, without
from keyhaul.errors import KeyPath
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.gateway import GatewayAnswer, Relayed
from keyhaul.kube.resources import Resource
from keyhaul.model import Object
from keyhaul.releases.repeats import answer_with, apply_with_repeats, repeats_in

_ATTEMPTS = 5
_Judge = Callable[[Object], bool]
"""Sees what a live object would become once the fields that stand in the way are reset."""


async def apply_for_helm(
    client: Client,
    resource: Resource,
    body: Object,
    *,
    dry_run: bool = False,
    manager: str = HELM_MANAGER,
    accepts: _Judge = bool,
) -> Object:
    try:
        return await apply_with_repeats(client, resource, body, dry_run=dry_run, manager=manager)
    except ApiError as error:
        refusal = error
    return await _client_side(client, resource, body, refusal, dry_run, manager, accepts)


async def apply_without_strays(
    client: Client,
    resource: Resource,
    body: Object,
    *,
    dry_run: bool = False,
    manager: str = HELM_MANAGER,
    accepts: _Judge = bool,
    on_stray: Callable[[KeyPath], None] = lambda _: None,
) -> Object:
    """Leaves out the fields that its kind does not have, as the server does in helm's client-side writes."""
    while True:
        try:
            return await apply_for_helm(
                client, resource, body, dry_run=dry_run, manager=manager, accepts=accepts
            )
        except ApiError as error:
            if not (strays := strays_in(body, error)):
                raise
        for path in strays:
            body = without(body, path)
            on_stray(path)


async def answer_apply(client: Client, request: Relayed) -> GatewayAnswer | None:
    """Answers helm's apply of an object with repeats. Any other goes to the server first."""
    if request.content_type != "application/apply-patch+yaml":
        return None
    if b'"containers"' in request.body and repeats_in(json.loads(request.body)):
        writing = apply_for_helm(client, *_applied(request), dry_run="dryRun" in request.query)
        return await answer_with(request, writing)
    request.second_try = partial(_answer_refused, client, request)
    return None


async def _answer_refused(client: Client, request: Relayed, refusal: ApiError) -> GatewayAnswer | None:
    try:
        written = await _client_side(
            client, *_applied(request), refusal, "dryRun" in request.query, HELM_MANAGER
        )
    except ApiError:
        return None  # helm gets the first refusal, which is about what it sent
    return GatewayAnswer(200, written)


def _applied(request: Relayed) -> tuple[Resource, Object]:
    body, address = json.loads(request.body), request.address
    body["metadata"]["namespace"] = address.namespace
    return Resource(
        address.group, address.version, body["kind"], address.plural, bool(address.namespace)
    ), body


async def _client_side(
    client: Client,
    resource: Resource,
    body: Object,
    refusal: ApiError,
    dry_run: bool,
    manager: str,
    accepts: _Judge = bool,
) -> Object:
    # Without its repeats, a Job's template looks changed.
    is_beyond_apply = client_side.is_beyond_apply(refusal) or (
        refusal.status == 422 and bool(repeats_in(body))
    )
    if not (is_beyond_apply or client_side.may_be_in_the_live_object(refusal)):
        raise refusal
    metadata, attempts_left = body["metadata"], _ATTEMPTS
    while live := await client.get(resource, metadata.get("namespace", ""), metadata["name"]):
        update = client_side.Update(client, resource, live, [], manager)
        try:
            preview = await update.preview(
                body, refusal, may_reset=(resource.group, resource.kind) not in STORAGE
            )
            if not accepts(preview):
                raise refusal
            return preview if dry_run else await update.write()
        except ApiError as error:
            attempts_left -= 1
            if error.status != 409 or not attempts_left:
                raise
    if not is_beyond_apply:
        raise refusal
    return await client_side.create(client, resource, body, dry_run=dry_run, manager=manager)
