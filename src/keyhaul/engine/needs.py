"""A ResourceSet's `dependsOn`, which may name any object: a unit, something keyhaul reads, or a live one."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from keyhaul.apply.view import ClusterView
from keyhaul.build.cel import Expression
from keyhaul.dialects.flux.installation import FLUX_NAMESPACE
from keyhaul.dialects.operator.policy import GROUP, Need
from keyhaul.engine.reader import check_may_read
from keyhaul.errors import InputError
from keyhaul.health.readiness import condition, unavailable
from keyhaul.model import CRD, SECRET, Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.state.settings import SyncSettings
from keyhaul.tree.graph import Node
from keyhaul.tree.ready_expr import reads, unknowable
from keyhaul.tree.tenancy import acting_as, tenants_of
from keyhaul.tree.tree import Tree

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FLUX_GROUPS = (".toolkit.fluxcd.io", ".extensions.fluxcd.io", GROUP)
_FLUX_WORKLOADS = {
    *(f"{each}-controller" for each in ("source", "kustomize", "helm", "notification")),
    *("flux-operator", "source-watcher"),
}
_ONLY_OF_A_CONTROLLER = ("artifact", "exportedInputs", "lastExportedRevision", "lastAppliedRevision")
_READY: Object = {
    "observedGeneration": 1,
    "conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}],
}


async def verdict_on(node: Node, index: int, expression: Expression, found: Object) -> str | None:
    """Why it is not met."""
    verdict = await in_thread(partial(expression.evaluate, found))
    if verdict is True:
        return None
    if verdict and node.manifest and node.manifest.mask.hides(("spec", "dependsOn", index, "readyExpr")):
        verdict = "cannot be evaluated"
    return f"for which its readyExpr {verdict or 'is false'}"


def stand_in(tree: Tree, need: Need) -> Object | None:
    """For what is never sent because keyhaul does its work. None for any other object."""
    needed = need.id
    is_flux = (
        (needed.type == CRD and needed.name.endswith(_FLUX_GROUPS))
        or needed.type == (GROUP, "FluxInstance")
        or (needed[1:3] == ("Deployment", FLUX_NAMESPACE) and needed.name in _FLUX_WORKLOADS)
        or (needed.group.endswith(_FLUX_GROUPS) and needed.namespace == needed.name == FLUX_NAMESPACE)
    )
    if not is_flux and needed not in tree.graph.unsent:
        return None
    if field := next((each for each in _ONLY_OF_A_CONTROLLER if reads(need.expression, each)), None):
        raise unknowable(f"status.{field} of {needed}")
    target = tree.targets.get(needed)
    # True or false is enough to spell out a secret.
    body = target.manifest.body if target and not target.manifest.mask else {}
    metadata = {**body.get("metadata", {}), "name": needed.name, "generation": 1}
    status = _READY
    if name := {"Deployment": "Available", CRD[1]: "Established"}.get(needed.kind):
        status = _READY | {"conditions": [{"type": name, "status": "True"}]}
    return {**body, "kind": needed.kind, "metadata": metadata, "status": status}


class LiveNeed:
    def __init__(self, view: ClusterView, tree: Tree, node: Node, index: int, settings: SyncSettings) -> None:
        self._view, self._tree, self._node, self._index, self._settings = view, tree, node, index, settings
        self._need = node.needs[index]
        self._exists = False

    async def wait(
        self, has_news: Callable[[int, str], Awaitable[bool]], pause: Callable[[float, str], Awaitable[None]]
    ) -> str | None:
        """Why it is not met. It waits while other units may bring it, and then while it may become ready."""
        view, settings, needed = self._view, self._settings, self._need.id
        what, deadline = f"{needed}, which it depends on", None
        while True:
            seen = view.changes
            if not (why := await self._why_not()) or (settings.dry_run and self._would_come()):
                return None
            if deadline is None and await has_news(seen, what):
                continue
            deadline = deadline or time.monotonic() + settings.timeout
            if settings.dry_run or not (self._exists and view.changes) or time.monotonic() > deadline:
                return why
            await pause(1, what)

    def _would_come(self) -> bool:
        view, needed = self._view, self._need.id
        is_new = needed.name in view.namespaces_to_come and needed.kind == "Namespace"
        return is_new or needed in view.written or view.has_changed_release

    async def _why_not(self) -> str | None:
        need, live = self._need, await self._read()
        self._exists = live is not None
        if live is None:
            return "which does not exist"
        if need.expression:
            return await verdict_on(
                self._node, self._index, self._node.ready_expr(self._index, is_live=True), live
            )
        is_unreconciled = need.id.group == GROUP and condition(live, "Ready").get("status") != "True"
        return (
            "which is not ready"
            if need.is_ready and (is_unreconciled or unavailable(need.id, live))
            else None
        )

    async def _read(self) -> Object | None:
        view, node, (needed, _, expression) = self._view, self._node, self._need
        if not view.discovery.versions(*needed.type):
            await view.rediscover(always=True)
        if not (served := view.discovery.versions(*needed.type)):
            return None
        if served[0].namespaced and not needed.namespace:
            raise InputError(f"{needed} needs a namespace", key_path=("spec", "dependsOn", self._index))
        place = served[0], needed.namespace * served[0].namespaced, needed.name
        if expression and self._may_hold_secrets(needed):
            check_may_read(needed, self._settings)
            for tenant in tenants_of(self._tree.graph, node.name):  # the server refuses what it may not read
                await acting_as(view.client, tenant).get(*place)
        if live := await view.client.get(*place):
            (dig(live, "metadata", "annotations") or {}).pop(_LAST_APPLIED, None)
            if needed.type == SECRET and node.id and needed.namespace != node.id.namespace:
                live.pop("data", None)
        return live

    def _may_hold_secrets(self, needed: ObjectId) -> bool:
        target = self._tree.targets.get(needed)
        return needed.type in (SECRET, ("", "ConfigMap")) or bool(target and target.manifest.mask)
