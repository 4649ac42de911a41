"""What a wave asks of the units in it, before the next may start."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from keyhaul.dialects.helm.values import parse_values
from keyhaul.dialects.kinds import APPLICATION, APPLICATION_SET
from keyhaul.engine.attempt import Attempt
from keyhaul.engine.order import Order
from keyhaul.errors import InputError, KeyhaulError, NotReadyError
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.model import Object, dig
from keyhaul.tree.graph import Node
from keyhaul.tree.targets import Target

_CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps", True)
_SETTINGS, _HEALTH = "argocd-cm", "resource.customizations.health."


class WaveError(NotReadyError):
    code = "wave"


class Children:
    def __init__(
        self,
        attempt: Attempt,
        order: Order,
        unready: Callable[[Sequence[Target]], Awaitable[list[KeyhaulError]]],
    ) -> None:
        self._attempt, self._tree, self._order, self._unready = attempt, attempt.tree, order, unready

    async def await_wave(self, children: Sequence[Node]) -> list[KeyhaulError]:
        """Argo CD knows an ApplicationSet's health, but an Application's only if argocd-cm has a check."""
        applications, sets = _of_kind(children, APPLICATION), _of_kind(children, APPLICATION_SET)
        for child in applications:
            await self._order.await_end(self._attempt.run, child.name)
        is_judged = bool(applications) and any(
            fnmatchcase("/".join(APPLICATION), each) for each in await customized_kinds(self._attempt)
        )
        for child in (*sets, *applications * is_judged):
            if errors := await self._problems(child, is_judged):
                details = [str(each) for each in errors]
                message = f"its later waves wait for {child.name}, which is not healthy"
                return [self._attempt.node.blame(WaveError(message, details=details))]
        return []

    async def await_step(self, children: Sequence[Node]) -> list[KeyhaulError]:
        """A ResourceSet waits for every unit that the step makes."""
        for child in children:
            if not await self._order.is_ready(self._attempt.run, self._tree, child.name):
                message = f"its later steps wait for {child.name}, which is not ready"
                return [self._attempt.node.blame(WaveError(message))]
        return []

    async def _problems(self, node: Node, is_judged: bool) -> list[KeyhaulError]:
        tree = self._tree
        await self._order.await_end(self._attempt.run, node.name)
        if reason := self._order.why_not_deployed(node.name):
            return [NotReadyError(reason, subject=node.name)]
        if errors := await self._unready(list(filter(tree.is_applied, tree.by_unit[node.name]))):
            self._attempt.run.stop_if_superseded()
            return errors
        below = tree.graph.children.get(node.name, [])
        if node.id and node.id.type == APPLICATION_SET:  # it is in progress only during a rollout
            parts = [
                each
                for each in below
                if each.manifest and each.manifest.step and each.manifest.step.is_in_a_step
            ]
        else:
            parts = _of_kind(below, APPLICATION_SET) + _of_kind(below, APPLICATION) * is_judged
        for part in parts:
            if errors := await self._problems(part, is_judged):
                return errors
        return []


async def customized_kinds(attempt: Attempt) -> list[str]:
    """As globs of GROUP/KIND. Wherever an argocd-cm is, its checks can only make a wave stricter."""
    found = [
        each.body
        for key, each in attempt.tree.targets.items()
        if (key.kind, key.name) == (_CONFIG_MAPS.kind, _SETTINGS)
    ]
    assert attempt.node.id
    for namespace in () if found else {attempt.node.id.namespace, "argocd"}:
        try:
            found += filter(None, [await attempt.client.get(_CONFIG_MAPS, namespace, _SETTINGS)])
        except ApiError as error:
            if error.status != 403:
                raise
    return [kind for settings in found for kind in _customized_in(settings.get("data") or {})]


def _of_kind(nodes: Sequence[Node], kind: tuple[str, str]) -> list[Node]:
    return [each for each in nodes if each.id and each.id.type == kind]


def _customized_in(data: Object) -> Iterator[str]:
    for key, script in data.items():
        if script and key.startswith(_HEALTH):
            yield key.removeprefix(_HEALTH).replace("_", "/")
    with suppress(InputError):
        older = parse_values(str(data.get("resource.customizations") or ""))
        yield from (str(key) for key in older if dig(older, key, "health.lua"))
