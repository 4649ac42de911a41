"""The `sops` block: which keys wrap the data key, which leaves are encrypted, and the MAC."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from keyhaul import limits
from keyhaul.errors import IntegrityError
from keyhaul.secrets.keys.provider import KEY_NAME_FIELDS, WrappedKey
from keyhaul.secrets.sops.selection import DEFAULT_RULE, RULE_NAMES, Rule
from keyhaul.yamlio.scalars import parse_timestamp


class Metadata(NamedTuple):
    groups: tuple[tuple[WrappedKey, ...], ...]
    threshold: int
    rule: Rule
    mac: str
    mac_only_encrypted: bool
    last_modified: str


def is_metadata(block: object) -> bool:
    """Tells sops's own block from a chart value that happens to be called `sops`."""
    if not isinstance(block, dict):
        return False
    return "mac" in block or "lastmodified" in block or any(map(_keys_in, [block, *_listed_groups(block)]))


def parse_metadata(block: dict[str, Any]) -> Metadata:
    groups = (own,) if (own := _keys_in(block)) else tuple(map(_keys_in, _listed_groups(block)))
    if not any(groups):
        raise _broken("lists no key")
    modified = parse_timestamp(str(block.get("lastmodified")))
    if modified is None:
        raise _broken("has no valid lastmodified")
    return Metadata(
        groups=groups,
        threshold=_threshold(block.get("shamir_threshold"), len(groups)),
        rule=_rule(block),
        mac=str(block.get("mac") or ""),
        mac_only_encrypted=str(block.get("mac_only_encrypted")).lower() == "true",
        last_modified=re.sub(r"\.\d+", "", modified.text) if "." in modified.text else modified.text,
    )


def _listed_groups(block: dict[str, Any]) -> list[dict[str, Any]]:
    groups = block.get("key_groups")
    return [group for group in groups if isinstance(group, dict)] if isinstance(groups, list) else []


def _keys_in(group: dict[str, Any]) -> tuple[WrappedKey, ...]:
    """A list that a later sops may add counts too, so that the error can name it."""
    providers = dict.fromkeys([*KEY_NAME_FIELDS, *group])
    return tuple(
        WrappedKey(provider, entry)
        for provider in providers
        if isinstance(entries := group.get(provider), list)
        for entry in entries
        if isinstance(entry, dict) and isinstance(entry.get("enc"), str)
    )


def _threshold(written: object, groups: int) -> int:
    if groups == 1 or written in (None, 0, "0"):
        return groups
    if str(written) not in map(str, range(2, groups + 1)):
        raise _broken(f"has a shamir_threshold that is not between 2 and its {groups} key groups")
    return int(str(written))


def _rule(block: dict[str, Any]) -> Rule:
    rules = [Rule(name, str(block[name])) for name in RULE_NAMES if block.get(name)]
    if len(rules) > 1:
        raise _broken(f"has both {rules[0].name} and {rules[1].name}")
    return rules[0] if rules else DEFAULT_RULE


def flatten(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from flatten(child, f"{name}__map_{key}" if name else key)
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from flatten(child, f"{name}__list_{index}")
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)


def unflatten(pairs: dict[str, str]) -> dict[str, Any]:
    """dotenv and INI files spell `age[0].enc` as `age__list_0__map_enc`."""
    root: dict[Any, Any] = {}
    for name, value in pairs.items():
        first, *rest = re.split(r"__(map|list)_", name)
        steps = [first, *(_step(kind, step) for kind, step in zip(rest[::2], rest[1::2], strict=True))]
        if len(steps) > limits.NESTING:
            raise _broken("is nested too deep")
        parent = root
        for step in steps[:-1]:
            parent = parent.setdefault(step, {})
            if not isinstance(parent, dict):
                raise _broken(f"gives {first} two shapes")
        parent[steps[-1]] = value
    return {name: _with_lists(value) for name, value in root.items()}


def _step(kind: str, step: str) -> str | int:
    return int(step) if kind == "list" and re.fullmatch(r"[0-9]{1,9}", step) else step


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if all(isinstance(step, int) for step in value):
        return [_with_lists(value[index]) for index in sorted(value)]
    return {str(step): _with_lists(child) for step, child in value.items()}


def _broken(what: str) -> IntegrityError:
    return IntegrityError(
        f"the sops metadata {what}", hint="the file looks cut short or edited by hand; restore it from Git"
    )
