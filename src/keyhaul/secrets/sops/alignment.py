"""How the keys of a file differ from those of its creation rule."""

from collections.abc import Sequence

from keyhaul.secrets.keys.provider import WrappedKey
from keyhaul.secrets.sops.creation_rules import CreationRule
from keyhaul.secrets.sops.metadata import Metadata
from keyhaul.secrets.sops.recipients import Recipient


def differences(metadata: Metadata, rule: CreationRule) -> list[str]:
    """Empty if the file is in line with the rule."""
    missing, extra = missing_and_extra(metadata, rule)
    details = [*(f"missing: {key}" for key in missing), *(f"not in the rule: {key}" for key in extra)]
    if len(rule.groups) != len(metadata.groups):
        details.append(f"key groups: {len(metadata.groups)} in the file, {len(rule.groups)} in the rule")
    elif rule.threshold != metadata.threshold:
        details.append(f"shamir_threshold: {metadata.threshold} in the file, {rule.threshold} in the rule")
    if not details and len(rule.groups) > 1:
        details = [
            f"the file has no group with just the keys of the rule's group {number}"
            for number, wanted in enumerate(rule.groups, 1)
            if all(any(group_difference(wanted, group)) for group in metadata.groups)
        ]
    return details


def missing_and_extra(metadata: Metadata, rule: CreationRule) -> tuple[list[Recipient], list[Recipient]]:
    return group_difference(
        [key for group in rule.groups for key in group], [key for group in metadata.groups for key in group]
    )


def group_difference(
    wanted: Sequence[Recipient], keys: Sequence[WrappedKey]
) -> tuple[list[Recipient], list[Recipient]]:
    missing = [each for each in wanted if not any(map(each.matches, keys))]
    return missing, [Recipient.of(key) for key in keys if not any(each.matches(key) for each in wanted)]
