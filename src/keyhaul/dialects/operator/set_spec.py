"""The spec of a ResourceSet."""

from typing import Any, Literal

from keyhaul.build.schema import Spec, seconds
from keyhaul.build.selector import LabelSelector
from keyhaul.dialects.flux.spec import CommonMetadata
from keyhaul.dialects.kinds import INPUT_PROVIDER
from keyhaul.dialects.operator.policy import Need, SetPolicy, annotation
from keyhaul.durations import parse_duration
from keyhaul.errors import InputError
from keyhaul.model import Object, ObjectId, is_left_alone, policy

_DEFAULT_SECONDS = 300.0
_INPUTS_FROM = ("spec", "inputsFrom")


class Strategy(Spec, frozen=True):
    name: Literal["", "Flatten", "Permute"] = ""
    include_empty_providers: bool = False


class _Reference(Spec, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    selector: LabelSelector | None = None


class _Dependency(Spec, frozen=True):
    api_version: str
    kind: str
    name: str
    namespace: str = ""
    ready: bool = False
    ready_expr: str = ""

    def need(self, namespace: str) -> Need:
        group = self.api_version.rpartition("/")[0]
        is_flux = group.endswith(("fluxcd.io", "fluxcd.controlplane.io"))
        needed = ObjectId(group, self.kind, self.namespace or namespace * is_flux, self.name)
        return Need(needed, self.ready, self.ready_expr * self.ready)


class _Step(Spec, frozen=True):
    name: str
    resources: tuple[Object, ...] = ()
    resources_template: str = ""
    timeout: str = ""


class SetSpec(Spec, frozen=True):
    inputs: tuple[Object, ...] = ()
    inputs_from: tuple[_Reference, ...] = ()
    input_strategy: Strategy = Strategy()
    resources: tuple[Any, ...] = ()
    resources_template: str = ""
    steps: tuple[_Step, ...] = ()
    common_metadata: CommonMetadata = CommonMetadata()
    depends_on: tuple[_Dependency, ...] = ()
    service_account_name: str = ""
    wait: bool = False

    def check(self) -> None:
        if self.steps and (self.resources or self.resources_template):
            raise InputError("it cannot have resources or resourcesTemplate too", key_path=("spec", "steps"))
        for index, step in enumerate(self.steps):
            if not (step.resources or step.resources_template):
                raise InputError(
                    "a step needs resources or resourcesTemplate", key_path=("spec", "steps", index)
                )
        if len({step.name for step in self.steps}) < len(self.steps):
            raise InputError("two steps have one name", key_path=("spec", "steps"))
        for each in self.inputs_from:
            if bool(each.name) == (each.selector is not None) or each.kind not in ("", INPUT_PROVIDER[1]):
                message = f"an entry needs either the name of a {INPUT_PROVIDER[1]} or a selector"
                raise InputError(message, key_path=_INPUTS_FROM)

    def policy(self, body: Object, namespace: str, default_account: str) -> SetPolicy:
        is_disabled = annotation(body, "reconcile").lower() == "disabled"
        timeout = parse_duration(annotation(body, "reconcileTimeout")) or _DEFAULT_SECONDS
        step_seconds = tuple(seconds(step.timeout, timeout) for step in self.steps)
        return SetPolicy(
            paused="it is suspended" if is_disabled else None,
            prunes_when_removed=not (
                is_disabled or policy(body, "prune") == "disabled" or is_left_alone(body)
            ),
            allows_empty=bool(self.inputs_from),  # the last pull request has been closed
            force=annotation(body, "force").lower() == "enabled",
            wait=self.wait,
            seconds=step_seconds[-1] if step_seconds else timeout,
            service_account=self.service_account_name or default_account,
            needs=tuple(each.need(namespace) for each in self.depends_on),
            step_seconds=step_seconds,
            selectors=tuple(each.selector.parsed() for each in self.inputs_from if each.selector),
        )
