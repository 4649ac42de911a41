""".sops.yaml as sops reads it: which keys and which selection a file is to be encrypted with."""

import os
import posixpath
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from keyhaul.errors import InputError, located
from keyhaul.limits import check_size
from keyhaul.secrets.sops.config_fields import ConfigFields
from keyhaul.secrets.sops.path_patterns import PathPatterns
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.secrets.sops.selection import RULE_NAMES, Rule, matches, regex_problem
from keyhaul.source.snapshot import Kind, Snapshot, join

CONFIG_NAME = ".sops.yaml"
_PROVIDER_FIELDS = {
    "age": "age",
    "pgp": "pgp",
    "kms": "kms",
    "gcp_kms": "gcp_kms",
    "hckms": "hckms",
    "azure_kv": "azure_keyvault",
    "hc_vault": "hc_vault_transit_uri",
}
_REGEX_HINT = "write it in Go's RE2 syntax, which is not a glob and has no lookahead or backreferences"

Group = tuple[Recipient, ...]


@dataclass(frozen=True)
class CreationRule:
    line: int | None
    path_regex: str
    groups: tuple[Group, ...] = ()
    """Empty if the rule leaves the keys to flags."""
    threshold: int = 1
    selection: Rule | None = None
    mac_only_encrypted: bool = False
    problem: InputError | None = None
    """As in sops, it stops only the files that come to this rule."""


@dataclass(frozen=True)
class Config:
    file: str
    rules: tuple[CreationRule, ...]
    indents: dict[str, int]
    """Those that `stores` sets, for yaml, json and json_binary."""

    def rule_for(self, path: str) -> CreationRule | None:
        """`path` is spelled like `file`: both from a snapshot's root, or both absolute."""
        folder = posixpath.dirname(self.file)
        relative = path.removeprefix(f"{folder}/") if folder else path
        for rule in (self.rules[at] for at in self._patterns.candidates(relative)):
            if matches(rule.path_regex, relative) or (rule.problem and regex_problem(rule.path_regex)):
                if rule.problem:
                    raise rule.problem.at(self.file)
                return rule
        return None

    @cached_property
    def _patterns(self) -> PathPatterns:
        return PathPatterns([rule.path_regex for rule in self.rules])


def parse_config(data: bytes, file: str) -> Config:
    with located(file):
        top = ConfigFields.of_file(data)
        stores = top.map("stores")
        indents = {
            name: indent
            for name in ("yaml", "json", "json_binary")
            if (indent := stores.map(name).number("indent")) is not None
        }
        return Config(file, tuple(map(_rule, top.maps("creation_rules"))), indents)


def config_on_disk(folder: Path) -> Config | None:
    """The nearest one at or above `folder`."""
    start = Path(os.path.normpath(folder.absolute()))
    found = (above / CONFIG_NAME for above in (start, *start.parents))
    return next((read_config(file) for file in found if os.access(file, os.F_OK)), None)


def read_config(file: Path) -> Config:
    name = os.path.normpath(file.absolute())
    try:
        if not file.is_file():
            raise InputError("there is no such file", file=name)
        check_size(name, file.stat().st_size)
        return parse_config(file.read_bytes(), name)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=name) from None


@dataclass
class Configs:
    """Those of a snapshot. Each is read once."""

    snapshot: Snapshot
    _by_folder: dict[str, Config | InputError | None] = field(default_factory=dict)

    def nearest(self, folder: str) -> Config | None:
        unknown = []
        while folder not in self._by_folder:
            unknown.append(folder)
            if (own := self._own(folder)) or not folder:
                self._by_folder[folder] = own
            else:
                folder = posixpath.dirname(folder)
        found = self._by_folder[folder]
        self._by_folder |= dict.fromkeys(unknown, found)
        if isinstance(found, InputError):
            raise found.at(found.file)
        return found

    def _own(self, folder: str) -> Config | InputError | None:
        file = join(folder, CONFIG_NAME)
        try:
            if (
                self.snapshot.kind(file)
                and self.snapshot.kind(target := self.snapshot.resolve(file)) is Kind.FILE
            ):
                return parse_config(self.snapshot.content(target), file)
        except InputError as error:
            return error
        return None


def _rule(fields: ConfigFields) -> CreationRule:
    # A field of the wrong type spoils the whole file for sops, so these are read outside the `try`.
    path_regex, threshold = fields.text("path_regex"), fields.number("shamir_threshold")
    selections = [Rule(name, pattern) for name in RULE_NAMES if (pattern := fields.text(name))]
    mac_only_encrypted = fields.flag("mac_only_encrypted")
    try:
        _check_selection(fields, selections)
        groups = tuple(map(_group, fields.maps("key_groups"))) or _only_group(fields)
        if len(groups) > 1 and threshold and not 2 <= threshold <= len(groups):
            raise fields.error("shamir_threshold", f"is not between 2 and the {len(groups)} key groups")
    except InputError as problem:
        return CreationRule(fields.line, path_regex, problem=problem)
    needed = (threshold or len(groups)) if len(groups) > 1 else 1
    return CreationRule(
        fields.line, path_regex, groups, needed, next(iter(selections), None), mac_only_encrypted
    )


def _check_selection(fields: ConfigFields, selections: list[Rule]) -> None:
    for name in ("path_regex", *(rule.name for rule in selections if rule.name.endswith("regex"))):
        if problem := regex_problem(fields.text(name)):
            effect = ", so sops would encrypt nothing" if name.startswith("encrypted") else ""
            raise fields.error(name, f"does not compile ({problem}){effect}", _REGEX_HINT)
    if len(selections) > 1:
        raise fields.error(
            selections[1].name, f"cannot be used with {selections[0].name}", "keep one of them"
        )


def _only_group(fields: ConfigFields) -> tuple[Group, ...]:
    profile = fields.text("aws_profile")
    keys = [
        key
        for provider, name in _PROVIDER_FIELDS.items()
        for text in (fields.texts(name) if provider == "hckms" else fields.text_or_texts(name))
        for key in _keys(fields, name, provider, text, profile)
    ]
    return (tuple(keys),) if keys else ()


def _group(fields: ConfigFields) -> Group:
    if not (keys := _members(fields)):
        raise InputError("a key group is empty", line=fields.line, hint="give it a key, or remove it")
    return keys


def _members(fields: ConfigFields) -> Group:
    keys = [key for merged in fields.maps("merge") for key in _members(merged)]
    for text in fields.texts("age"):
        keys += _keys(fields, "age", "age", text)
    keys += [Recipient.parse("pgp", text) for text in fields.texts("pgp")]
    for key in fields.maps("kms"):
        context = key.map("context")
        pairs = {name: context.text(name) for name in context.names}
        keys.append(Recipient.kms(key.text("arn"), key.text("role"), pairs, key.text("aws_profile")))
    keys += [Recipient.parse("gcp_kms", key.text("resource_id")) for key in fields.maps("gcp_kms")]
    for key in fields.maps("hckms"):
        keys += _keys(key, "key_id", "hckms", key.text("key_id"))
    for key in fields.maps("azure_keyvault"):
        stored = {"vault_url": key.text("vaultUrl"), "name": key.text("key"), "version": key.text("version")}
        keys.append(Recipient("azure_kv", stored))
    for text in fields.texts("hc_vault"):
        keys += _keys(fields, "hc_vault", "hc_vault", text)
    return tuple(dict.fromkeys(keys))


def _keys(fields: ConfigFields, name: str, provider: str, text: str, profile: str = "") -> list[Recipient]:
    try:
        return Recipient.parse_list(provider, text, profile)
    except InputError as error:
        error.line = fields.line_of(name)
        raise
