"""Holds a running helm to its release's plan, from inside the gateway.

helm stores a revision's record before it runs a hook or writes an object. That request is where the plan is
made, so it is made from the very manifest that helm applies, at no cost of a second render.
"""

import json
from collections.abc import Awaitable, Callable
from functools import partial

from keyhaul.apply.client_side import may_be_in_the_live_object
from keyhaul.apply.ownership import HELM_MANAGER, is_apply_by, managers_for_helm
from keyhaul.apply.ports import SERVICE, delete_holders, holders_of_ports
from keyhaul.apply.replicas import Count, count_to_keep, hold, may_have_count
from keyhaul.apply.rollout import INPUTS, template_of, with_marks_of
from keyhaul.apply.running import first_running
from keyhaul.apply.view import ClusterView
from keyhaul.apply.writer import await_deletion
from keyhaul.dialects.helm.release import Release
from keyhaul.errors import KeyhaulError, NotReadyError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.gateway import SUCCESS, GatewayAnswer, Relayed, Rule
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, ObjectId, dig
from keyhaul.releases.history import decode_record
from keyhaul.releases.holdings import Objects
from keyhaul.releases.plan import ReleasePlan, may_shrink
from keyhaul.releases.repeats import answer_patch
from keyhaul.releases.session import is_about_history, named_by, only_with_uid
from keyhaul.releases.strategy import switch_strategy
from keyhaul.releases.takeover import hand_to_helm
from keyhaul.releases.writing import apply_for_helm

_APPLY = "application/apply-patch+yaml"
_STRATEGIC = "application/strategic-merge-patch+json"
_OF_MANAGERS = "application/json-patch+json"
"""helm sends this only to merge its own field managers."""
_HOOK_DELETION_SECONDS = 30

PlanMaker = Callable[[Object], Awaitable[ReleasePlan]]
"""Takes helm's record of the revision."""


class Guard:
    def __init__(
        self,
        client: Client,
        view: ClusterView,
        release: Release,
        is_declared: Callable[[ObjectId, Release], bool],
    ) -> None:
        self._is_declared = is_declared
        self._client, self._view, self._release = client, view, release
        self._make_plan: PlanMaker | None = None
        self._prepared: set[ObjectId] = set()
        self._made_anew: set[ObjectId] = set()
        self.overwritten: set[ObjectId] = set()
        """Objects with fields from an unfinished revision, of which helm's patch knows nothing."""
        self.left_over: set[ObjectId] = set()
        """Hooks of an unfinished revision, which helm expects to have been deleted after their run."""
        self.earlier: list[Objects] = []
        """What the revisions list that the new one replaces."""
        self.history_rule: Rule | None = None
        self.plan: ReleasePlan | None = None
        self.refusal: KeyhaulError | None = None
        """Why the revision was not let through."""
        self.deleted: set[ObjectId] = set()

    def expect(self, make_plan: PlanMaker) -> None:
        """Before each helm process that makes a revision."""
        self._make_plan, self.plan, self.refusal, self._prepared = make_plan, None, None, set()
        self.deleted, self._made_anew = set(), set()
        self.overwritten, self.left_over = set(), set()

    async def __call__(self, request: Relayed) -> GatewayAnswer | None:
        if request.method == "GET":
            await self._before_read(request)
            return await self.history_rule(request) if self.history_rule else None
        if is_about_history(request, self._release.name):
            if request.method == "POST" and self._make_plan:
                await self._plan_revision(request, self._make_plan)
            return None
        if self.plan is None or not (named := named_by(request, self._view.discovery)):
            return None  # the plan has seen to it that every kind which can have objects yet is known
        if request.method == "DELETE":
            return self._judge_deletion(self.plan, request, named[1])
        if named[1] in self.left_over:
            await self._delete_last_run(self.plan, *named)
        if named[1] in self.plan.lasting_hooks:
            self._made_anew.add(named[1])
        if request.content_type == _OF_MANAGERS or named[1] not in self.plan.objects:
            return None
        if answer := await self._before_write(self.plan, request, *named):
            return answer
        if request.method == "PATCH" and request.content_type != _APPLY and named[1] not in self.plan.hooks:
            request.second_try = partial(self._apply_instead, self.plan, *named)
        await self._keep_roll_marks(self.plan, request, *named)
        if request.content_type != _STRATEGIC:
            return None
        earlier = [each[named[1]] for each in self.earlier if named[1] in each]
        return await answer_patch(self._client, named[0], request, self.plan.objects[named[1]], earlier)

    async def _keep_roll_marks(
        self, plan: ReleasePlan, request: Relayed, resource: Resource, object_id: ObjectId
    ) -> None:
        """A forced upgrade would remove them, and so would a patch from a chart's empty `annotations:`."""
        is_noted = dig(plan.live.get(object_id), "metadata", "annotations", INPUTS)
        if not (is_noted and (request.method == "PUT" or request.content_type == _STRATEGIC)):
            return
        body = json.loads(request.body)
        empties = (dig(template_of(body), "metadata") or {}).get("annotations", True) is None
        if not (request.method == "PUT" or empties):
            return
        if live := await self._client.get(resource, object_id.namespace, object_id.name):
            if request.method != "PUT":
                present = dig(template_of(live), "metadata", "annotations") or ()
                template_of(body)["metadata"]["annotations"] = dict.fromkeys(present)
            request.body = json.dumps(with_marks_of(live, body)).encode()

    async def _apply_instead(
        self, plan: ReleasePlan, resource: Resource, object_id: ObjectId, refusal: ApiError
    ) -> GatewayAnswer | None:
        """For a patch of helm's that a hand edit may have blocked."""
        if not may_be_in_the_live_object(refusal):
            return None
        body = plan.objects[object_id]
        try:
            await apply_for_helm(self._client, resource, body, dry_run=True)
            await hand_to_helm(self._client, resource, body, is_shared=object_id in plan.shared)
            return GatewayAnswer(200, await apply_for_helm(self._client, resource, body))
        except ApiError:
            return None

    async def _before_read(self, request: Relayed) -> None:
        """helm reads each object before it patches it, and sends no patch if it sees no change."""
        named = named_by(request, self._view.discovery) if self.overwritten else None
        if self.plan and named and named[1] in self.overwritten - self._prepared:
            body = json.dumps(self.plan.objects[named[1]]).encode()
            await self._before_write(self.plan, Relayed("PATCH", request.path, {}, body, ""), *named)

    async def _delete_last_run(self, plan: ReleasePlan, resource: Resource, hook: ObjectId) -> None:
        self.left_over.remove(hook)
        live = plan.live[hook]
        if running := await first_running(self._client, [hook]):
            raise NotReadyError(f"the hook {running} is still running, and is left to finish")
        await self._client.delete(resource, hook.namespace, hook.name, live["metadata"]["uid"])
        await await_deletion(self._client, resource, hook, live, _HOOK_DELETION_SECONDS)

    async def _plan_revision(self, request: Relayed, make_plan: PlanMaker) -> None:
        """A dry run of the request turns Protobuf into JSON."""
        try:
            secret = await self._client.transport.request(
                "POST",
                request.path,
                query={"dryRun": "All"},
                body=request.body,
                content_type=request.content_type,
            )
            self.plan = await make_plan(decode_record(secret))
        except KeyhaulError as error:
            self.refusal = error
            raise

    def _judge_deletion(
        self, plan: ReleasePlan, request: Relayed, object_id: ObjectId
    ) -> GatewayAnswer | None:
        """helm does not wait for what an upgrade deletes, so it can be told that a spared object is gone."""
        # A later commit may have moved it to another unit while a hook ran.
        if object_id in plan.deleted and not self._is_declared(object_id, self._release):
            only_with_uid(request, plan.live[object_id])
            self.deleted.add(object_id)
            return None
        if hook := plan.hooks.get(object_id):
            is_by_policy = hook.is_deleted_before or hook.is_deleted_after
            return None if is_by_policy and object_id not in self._made_anew else SUCCESS
        return SUCCESS if object_id in plan.dropped or object_id in plan.live else None

    async def _before_write(
        self, plan: ReleasePlan, request: Relayed, resource: Resource, object_id: ObjectId
    ) -> GatewayAnswer | None:
        body, is_apply = plan.objects[object_id], request.content_type == _APPLY
        is_first = object_id not in self._prepared
        self._prepared.add(object_id)
        if is_first and object_id.type == SERVICE:
            doomed = {
                each: plan.live[each]["metadata"]["uid"]
                for each in plan.expendable
                if not self._is_declared(each, self._release)
            }
            holders = await holders_of_ports(self._client, resource, body, doomed)
            await delete_holders(self._client, resource, holders)
            self.deleted.update(holders)
        if object_id not in plan.live or object_id in plan.hooks:
            return None
        address, is_shared = (resource, object_id.namespace, object_id.name), object_id in plan.shared
        if request.method == "PUT" and not is_shared:
            await self._replace_with_live_count(plan, request, resource, object_id)
            return None  # it replaces all fields, and any write before it would be a conflict
        if may_shrink(plan, object_id):
            await self._keep_replicas(plan, request, resource, object_id)
        if is_first:
            await switch_strategy(self._client, resource, object_id, body)
        managers = managers_for_helm(plan.live[object_id], body, is_shared=is_shared)
        # A patch removes only what the last revision had, and gains no field that has its value already.
        if is_first and (
            _needs_takeover(plan, object_id, managers, is_apply)
            or (is_shared and not is_apply)
            or object_id in self.overwritten
        ):
            await hand_to_helm(self._client, resource, body, is_shared=is_shared)
            if not is_apply:
                await apply_for_helm(self._client, resource, body)
        if is_first and (keys := plan.dropped_keys.get(object_id)):
            await self._client.merge(*address, {"data": dict.fromkeys(keys)}, manager=HELM_MANAGER)
        if request.method == "PUT":  # it would remove the manifest's fields
            return GatewayAnswer(200, await apply_for_helm(self._client, resource, body))
        return None

    async def _live_count(
        self, plan: ReleasePlan, resource: Resource, object_id: ObjectId
    ) -> tuple[Object, Count] | None:
        if not (live := await self._client.get(resource, object_id.namespace, object_id.name)):
            return None
        body, is_autoscaled = plan.objects[object_id], object_id in plan.autoscaled
        count = await count_to_keep(self._view.client, resource, body, live, is_autoscaled=is_autoscaled)
        return (live, count) if count else None

    async def _replace_with_live_count(
        self, plan: ReleasePlan, request: Relayed, resource: Resource, object_id: ObjectId
    ) -> None:
        if may_have_count(object_id.type) and (found := await self._live_count(plan, resource, object_id)):
            request.body = json.dumps(found[1].put_into(json.loads(request.body))).encode()

    async def _keep_replicas(
        self, plan: ReleasePlan, request: Relayed, resource: Resource, object_id: ObjectId
    ) -> None:
        while found := await self._live_count(plan, resource, object_id):
            live, count = found
            try:
                await hold(self._client, resource, live, count)
            except ApiError as error:
                if error.status != 409:
                    raise
                continue
            request.body = json.dumps(count.left_out_of(json.loads(request.body))).encode()
            plan.objects[object_id].update(count.left_out_of(plan.objects[object_id]))
            return


def _needs_takeover(plan: ReleasePlan, object_id: ObjectId, managers: list[Object], is_apply: bool) -> bool:
    if object_id in plan.marked:
        return True
    others = [each for each in managers if not is_apply_by(each, HELM_MANAGER)]
    if is_apply:  # it removes only the fields that it alone holds
        return bool(others) or (object_id in plan.inherited and bool(managers))
    if object_id in plan.retried and not any(dig(each, "operation") == "Apply" for each in managers):
        return False
    return object_id in plan.inherited and bool(managers)
