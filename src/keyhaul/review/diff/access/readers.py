"""The keys that open one thing, and how two such sets differ."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from keyhaul.problems import storable
from keyhaul.review.diff.result import AccessChange, AccessPlace
from keyhaul.secrets.sops.creation_rules import CreationRule
from keyhaul.secrets.sops.metadata import Metadata
from keyhaul.secrets.sops.recipients import Recipient

_PRIVATE = re.compile(r"SECRET-KEY|AGE-PLUGIN-|PRIVATE ?KEY", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/]*@")


@dataclass(frozen=True, order=True)
class Key:
    provider: str
    identity: str
    """Equal for the spellings of one key."""
    name: str = field(compare=False)

    @classmethod
    def named(cls, provider: str, name: str) -> "Key":
        return cls(provider, name.lower() if provider == "pgp" else name, name)

    @classmethod
    def of(cls, recipient: Recipient) -> "Key":
        """Another role or context lets other people in. A profile is only a name on one machine."""
        context = recipient.fields.get("context")
        pairs = sorted(f"{k}:{v}" for k, v in context.items()) if isinstance(context, dict) else []
        ways = {"role": recipient.fields.get("role"), "context": ",".join(pairs) or context}
        suffix = "".join(f", {way} {value}" for way, value in ways.items() if value)
        name = _LOGIN.sub("", recipient.name.rstrip("/") + suffix)
        shown = "(not shown: it looks private)" if _PRIVATE.search(name) else name
        return cls(recipient.provider, recipient.comparable_name + suffix, shown)


@dataclass(frozen=True)
class Readers:
    groups: tuple[frozenset[Key], ...] = ()
    threshold: int = 1

    @classmethod
    def any_of(cls, keys: Iterable[Key]) -> "Readers":
        return cls((frozenset(keys),))

    @classmethod
    def of_file(cls, metadata: Metadata) -> "Readers":
        groups = (frozenset(Key.of(Recipient.of(key)) for key in group) for group in metadata.groups)
        return cls(tuple(groups), metadata.threshold)

    @classmethod
    def of_rule(cls, rule: CreationRule) -> "Readers":
        return cls(tuple(frozenset(map(Key.of, group)) for group in rule.groups), rule.threshold)

    @property
    def keys(self) -> frozenset[Key]:
        return frozenset[Key]().union(*self.groups)

    def groups_of(self, key: Key) -> tuple[int, ...]:
        numbers = (number for number, group in enumerate(self.groups, 1) if key in group)
        return tuple(numbers) if len(self.groups) > 1 else ()

    def shape(self, keys: frozenset[Key]) -> object:
        return self.threshold, sorted(sorted(group & keys) for group in self.groups)

    def described(self) -> tuple[str, ...]:
        count = len(self.groups)
        names = (", ".join(f"{key.provider} {key.name}" for key in sorted(group)) for group in self.groups)
        groups = (storable(f"group {number}: {each}") for number, each in enumerate(names, 1))
        return f"{self.threshold} of {count} key group{'s' * (count > 1)} needed", *groups


def differences(before: Readers, after: Readers, file: str, part: str | None) -> Iterator[AccessChange]:
    def place(groups: tuple[int, ...] = ()) -> tuple[AccessPlace]:
        return (AccessPlace(file=storable(file), part=part and storable(part), groups=groups),)

    for key in sorted(before.keys ^ after.keys):
        is_added = key in after.keys
        yield AccessChange(
            change="added" if is_added else "removed",
            provider=storable(key.provider),
            recipient=storable(key.name),
            places=place((after if is_added else before).groups_of(key)),
        )
    both = before.keys & after.keys
    if before.keys and after.keys and before.shape(both) != after.shape(both):
        yield AccessChange(
            change="regrouped", before=before.described(), after=after.described(), places=place()
        )
