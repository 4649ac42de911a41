"""Writes what kubectl's client-side apply would, for an object that server-side apply refuses.

The fields end up with the manager's apply all the same, so the next change can take either way.
"""

from keyhaul.apply.merging import merge_patch, merged, without_obstacles
from keyhaul.apply.ownership import is_apply_by, managers_after_takeover
from keyhaul.kube.client import FIELD_MANAGER, Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, dig

_BAD_LIST = ("duplicate entries for key", "may not have a null element")
_ROUNDS = 6
_ATTEMPTS = 5


def is_beyond_apply(error: ApiError) -> bool:
    """Whether it minds what a plain write allows: a repeated key, or a null."""
    if error.status == 422:
        return any('Invalid value: "null"' in cause.message for cause in error.causes)
    return error.status in (400, 500) and any(each in error.causes[0].message for each in _BAD_LIST)


def may_be_in_the_live_object(error: ApiError) -> bool:
    """A default, a hand edit, or fields that are recorded under another API version."""
    if error.status == 422:
        return not all(each.is_immutable or "already allocated" in each.message for each in error.causes)
    return _is_about_versions(error)


def _is_about_versions(error: ApiError) -> bool:
    words = error.causes[0].message
    return error.status == 500 and "not declared in schema" in words and "typed patch" not in words


async def create(
    client: Client, resource: Resource, body: Object, *, dry_run: bool, manager: str = FIELD_MANAGER
) -> Object:
    made = await client.create(resource, body, dry_run=dry_run, strict=True, manager=manager)
    return made if dry_run else await _as_applied(client, resource, made, manager)


class Update:
    def __init__(
        self,
        client: Client,
        resource: Resource,
        live: Object,
        absorbed: list[Object],
        manager: str = FIELD_MANAGER,
    ) -> None:
        self._client, self._resource, self._live, self._manager = client, resource, live, manager
        managers = dig(live, "metadata", "managedFields") or []
        self._managers = managers_after_takeover(live, absorbed, manager) if absorbed else managers
        self._patch: Object = {}

    async def preview(self, body: Object, refusal: ApiError, *, may_reset: bool) -> Object:
        """`may_reset` lets it remove what Git does not have, where that alone stands in the way."""
        if _is_about_versions(refusal):
            self._managers = [{**each, "apiVersion": body["apiVersion"]} for each in self._managers]
        ours: list[Object] = []
        theirs: list[Object] = []
        for each in self._managers:
            (ours if is_apply_by(each, self._manager) else theirs).append(each.get("fieldsV1") or {})
        wanted = merged(self._live, body, list(filter(None, ours)), list(filter(None, theirs)))
        first = None
        for _ in range(_ROUNDS):
            self._patch = merge_patch(self._live, wanted)
            self._patch["metadata"] = {
                **self._patch.get("metadata", {}),
                "resourceVersion": self._live["metadata"]["resourceVersion"],
                "managedFields": self._managers,
            }
            try:
                return await self._send(dry_run=True)
            except ApiError as error:
                if error.status != 422:
                    raise
                # A later refusal may be the fault of a reset, and must not get the object made anew.
                first = first or error
                fields = [cause.field for cause in error.causes if not cause.is_immutable]
                if not may_reset or (wanted := without_obstacles(wanted, body, fields)) is None:
                    break
        raise first or refusal

    async def write(self) -> Object:
        """What was previewed. Raises a 409 if the object has changed since."""
        return await _as_applied(self._client, self._resource, await self._send(dry_run=False), self._manager)

    async def _send(self, *, dry_run: bool) -> Object:
        try:
            return await self._client.merge(
                self._resource,
                *_address(self._live),
                self._patch,
                manager=self._manager,
                dry_run=dry_run,
                strict=True,
            )
        except ApiError as error:
            if any(cause.field == "patch" for cause in error.causes):  # it quotes the whole live object
                error.details = ("a field is unknown, or has a value of the wrong type",)
            raise


async def _as_applied(client: Client, resource: Resource, live: Object, manager: str) -> Object:
    """Otherwise the fields that were just written would stay when Git drops them."""
    attempts_left = _ATTEMPTS
    while written := [
        each
        for each in dig(live, "metadata", "managedFields") or ()
        if (each.get("manager"), each.get("operation")) == (manager, "Update")
    ]:
        ours, *others = managers_after_takeover(live, written, manager)
        metadata = {
            "managedFields": [{**ours, "apiVersion": live["apiVersion"]}, *others],
            "resourceVersion": live["metadata"]["resourceVersion"],
        }
        try:
            return await client.merge(resource, *_address(live), {"metadata": metadata}, manager=manager)
        except ApiError as error:
            attempts_left -= 1
            if error.status != 409 or not attempts_left:
                raise
            live = await client.get(resource, *_address(live)) or live
    return live


def _address(body: Object) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]
