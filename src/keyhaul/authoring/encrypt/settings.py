"""Joins flags and .sops.yaml into the keys and the rule of a new file, with sops's precedence."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from keyhaul.authoring.on_disk import rule_for
from keyhaul.errors import InputError
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.creation_rules import Config, CreationRule, Group, config_on_disk, read_config
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.secrets.sops.selection import DEFAULT_RULE, Rule, regex_problem

_STORES = {Format.YAML: "yaml", Format.JSON: "json", Format.BINARY: "json_binary"}
_WIDEST_INDENT = 9


@dataclass(frozen=True)
class Flags:
    keys: dict[str, str] = field(default_factory=dict)
    """Comma-separated, by provider."""
    selections: dict[str, str] = field(default_factory=dict)
    encryption_context: str = ""
    aws_profile: str = ""
    threshold: int = 0
    mac_only_encrypted: bool = False
    config: Path | None = None
    format: Format | None = None
    allow_clear: bool = False


@dataclass(frozen=True)
class Settings:
    groups: tuple[Group, ...]
    threshold: int
    rule: Rule
    mac_only_encrypted: bool
    indent: int | None


def settings_for(path: Path, format: Format, flags: Flags) -> Settings:
    config = _config(path, flags.config)
    creation = _creation_rule(config, path)
    groups = _groups(creation, flags)
    is_whole = format is Format.BINARY  # its one value is always encrypted
    return Settings(
        groups,
        _threshold(flags.threshold, creation, len(groups)),
        DEFAULT_RULE if is_whole else _selection(creation, flags),
        not is_whole and (flags.mac_only_encrypted or creation.mac_only_encrypted),
        _indent(config, format),
    )


def overlooked_rule(path: Path, flags: Flags, settings: Settings) -> list[InputError]:
    """sops looks from the working folder, but `rekey` and `check` from the file's."""
    if flags.config or any(flags.keys.values()):
        return []
    with suppress(InputError):
        nearest = config_on_disk(path.parent)
        rule = rule_for(path, nearest)
        if nearest and rule and rule.groups and _names(rule.groups) != _names(settings.groups):
            message = f"the working folder's .sops.yaml chose the keys, but {nearest.file} names others"
            return [InputError(message, hint="`keyhaul rekey` gives it those; --config chooses the rules")]
    return []


def _names(groups: tuple[Group, ...]) -> list[set[str]]:
    return [{key.name for key in group} for group in groups]


def _config(path: Path, named: Path | None) -> Config | None:
    if named:
        return None if named == Path(os.devnull) else read_config(named)
    return config_on_disk(Path.cwd()) or config_on_disk(path.parent)


def _creation_rule(config: Config | None, path: Path) -> CreationRule:
    if not config or not config.rules:
        return CreationRule(None, "")
    if rule := rule_for(path, config):
        return rule
    raise InputError(
        f"no creation rule of {config.file} matches this file",
        hint=f"add one, or go by flags alone with --config {os.devnull}",
    )


def _groups(creation: CreationRule, flags: Flags) -> tuple[Group, ...]:
    flagged = [key for provider, text in flags.keys.items() for key in Recipient.parse_list(provider, text)]
    groups = (tuple(dict.fromkeys(flagged)),) if flagged else creation.groups
    if not groups:
        raise InputError(
            "no key is named to encrypt to",
            hint="run `keyhaul init`, name one in a creation rule of .sops.yaml, or pass one, as with --age",
        )
    context = _context(flags.encryption_context)
    return tuple(tuple(_completed(key, context, flags.aws_profile) for key in group) for group in groups)


def _context(text: str) -> dict[str, str]:
    pairs = [pair.split(":") for pair in text.split(",")] if text else []
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("the encryption context is not KEY:VALUE pairs with commas between them")
    return {pair[0]: pair[1] for pair in pairs}


def _completed(key: Recipient, context: dict[str, str], profile: str) -> Recipient:
    if key.provider != "kms":
        return key
    own = key.fields
    return Recipient.kms(
        own["arn"], own.get("role", ""), own.get("context") or context, own["aws_profile"] or profile
    )


def _threshold(flagged: int, creation: CreationRule, groups: int) -> int:
    if not flagged:
        return creation.threshold if groups > 1 else 1
    if not min(2, groups) <= flagged <= groups:
        raise InputError(
            f"a Shamir threshold of {flagged} does not fit {groups} key group{'s' * (groups > 1)}",
            hint="it counts the key_groups of .sops.yaml, from 2 up; keys given as flags form one group",
        )
    return flagged


def _selection(creation: CreationRule, flags: Flags) -> Rule:
    patterns = {creation.selection.name: creation.selection.pattern} if creation.selection else {}
    patterns |= {name: pattern for name, pattern in flags.selections.items() if pattern}
    if len(patterns) > 1:
        raise InputError(
            f"{' and '.join(patterns)} cannot be used together",
            hint="a flag replaces the selection of .sops.yaml only if both are of one kind",
        )
    rule = next((Rule(*pair) for pair in patterns.items()), DEFAULT_RULE)
    if rule.name.endswith("regex") and (problem := regex_problem(rule.pattern)):
        raise InputError(
            f"the {rule.name} does not compile ({problem})",
            hint="write it in Go's RE2 syntax, which is not a glob and has no lookahead or backreferences",
        )
    return rule


def _indent(config: Config | None, format: Format) -> int | None:
    indent = config.indents.get(_STORES.get(format, "")) if config else None
    if indent is None or indent == (0 if format is Format.YAML else -1):  # how sops spells its default
        return None
    if config and not 0 <= indent <= _WIDEST_INDENT:
        raise InputError(f"an indent under stores is not between 0 and {_WIDEST_INDENT}", file=config.file)
    return max(indent, 2) if format is Format.YAML else indent
