"""A ResourceSet that selects providers by label must have seen them all, or it would prune what they gave."""

from collections.abc import Sequence
from dataclasses import replace

from keyhaul.dialects.kinds import INPUT_PROVIDER, is_for_another_cluster
from keyhaul.dialects.operator.policy import SetPolicy, is_selected
from keyhaul.errors import InputError
from keyhaul.model import Unit


def guard_selections(units: Sequence[Unit], default_namespace: str) -> None:
    selecting = [each for each in units if isinstance(each.policy, SetPolicy) and each.policy.selectors]
    if not selecting:
        return
    parents = {each.name: each.parent for each in units}

    def line_of(name: str | None) -> list[str]:
        return [name, *line_of(parents[name])] if name else []

    accounts = {each.name for each in units if each.policy.service_account}
    dark = [each.name for each in units if _is_dark(each)]
    providers = [
        (each.placed(unit.policy.namespace or default_namespace), each, unit)
        for unit in units
        for each in unit.manifests
        if each.id.type == INPUT_PROVIDER
    ]
    for unit in selecting:
        policy, own = unit.policy, line_of(unit.name)
        assert isinstance(policy, SetPolicy)
        assert unit.id
        # What it makes itself does not count, and no other tenant may stop it.
        others = {
            each.name
            for each in units
            if unit.name not in (line := line_of(each.name)) and accounts.intersection(line) <= set(own)
        }
        for provider, manifest, holder in () if unit.errors or unit.awaited else providers:
            is_missed = provider.namespace == unit.id.namespace and provider not in policy.providers
            if is_missed and holder.name in others and is_selected(policy.selectors, manifest.body):
                message = f"it selects {provider}, which {holder.name} declares only after it is built"
                unit.fail(unit.blame(InputError(message, hint="name that provider in inputsFrom")))
        if unsure_of := min(others.intersection(dark), default=""):
            unit.policy = replace(policy, unsure_of=unsure_of)


def _is_dark(unit: Unit) -> bool:
    is_elsewhere = unit.declared_by and is_for_another_cluster(unit.declared_by)
    return bool(unit.errors or unit.awaited or not unit.is_followed) and not is_elsewhere
