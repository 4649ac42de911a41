"""An ApplicationSet's RollingSync, as an order among its Applications."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta

from keyhaul.build.schema import Spec
from keyhaul.model import Manifest, RollingStep, dig


class _Expression(Spec, frozen=True):
    key: str
    operator: Literal["In", "NotIn"]
    values: tuple[str, ...] = ()


class _Step(Spec, frozen=True):
    match_expressions: tuple[_Expression, ...] = ()
    max_update: Annotated[int, Meta(ge=0)] | Annotated[str, Meta(pattern=r"^[0-9]{1,9}%$")] = "100%"

    def selects(self, manifest: Manifest) -> bool:
        return all(
            (dig(manifest.body, "metadata", "labels", each.key) in each.values) == (each.operator == "In")
            for each in self.match_expressions
        )

    def at_once(self, members: int) -> int:
        if isinstance(self.max_update, int):
            return self.max_update
        percent = int(self.max_update[:-1])
        return percent and max(members * percent // 100, 1)


class _RollingSync(Spec, frozen=True):
    steps: tuple[_Step, ...] = ()


class Strategy(Spec, frozen=True):
    type: Literal["", "AllAtOnce", "RollingSync"] = ""
    rolling_sync: _RollingSync = _RollingSync()
    # Pruning goes against the order of the steps, which either value allows.
    deletion_order: str = ""


def in_steps(manifests: Sequence[Manifest], strategy: Strategy) -> list[Manifest]:
    """Each follows the step before its own, and the member that is `maxUpdate` places ahead of it."""
    if strategy.type != "RollingSync" or not strategy.rolling_sync.steps:
        return list(manifests)
    steps: dict[str, RollingStep] = {}
    earlier: list[str] = []
    for number, step in enumerate(strategy.rolling_sync.steps, 1):
        names = sorted(each.id.name for each in manifests if each.id.name not in steps and step.selects(each))
        width = step.at_once(len(names))
        manual = None if width else f"step {number} of its ApplicationSet has a maxUpdate of 0"
        for index, name in enumerate(names):
            after = [names[index - width]] if 0 < width <= index else earlier
            steps[name] = RollingStep(tuple(after), manual=manual)
        earlier = names[-width:] or earlier
    awaited = {name for step in steps.values() for name in step.after}
    steps |= {name: steps[name]._replace(is_awaited=True) for name in awaited}
    unselected = RollingStep(manual="no step of its ApplicationSet selects it", is_in_a_step=False)
    return [replace(each, step=steps.get(each.id.name, unselected)) for each in manifests]
