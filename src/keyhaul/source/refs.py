"""The branches and tags of a repository, and what a short name means among them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from keyhaul.errors import SourceError

HEAD = "HEAD"
BRANCHES = "refs/heads/"
TAGS = "refs/tags/"
USUAL_DEFAULTS = (f"{BRANCHES}main", f"{BRANCHES}master")
COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")


@dataclass(frozen=True)
class Refs:
    ids: Mapping[str, str]
    """By full name. An annotated tag has its own id, not its commit's."""
    default: str | None = None
    """The full name of the default branch."""

    @property
    def tags(self) -> list[str]:
        return [name.removeprefix(TAGS) for name in self.ids if name.startswith(TAGS)]

    def full_name(self, name: str) -> str | None:
        """None if no branch or tag has this short name. git would take a tag over a branch, silently."""
        branch, tag = BRANCHES + name, TAGS + name
        if branch in self.ids and tag in self.ids:
            raise SourceError(f"{name!r} is both a tag and a branch", hint=f"write {branch} or {tag}")
        return next((each for each in (branch, tag) if each in self.ids), None)


def is_full_commit(name: str) -> bool:
    return len(name) in (40, 64) and bool(COMMIT.fullmatch(name))


def is_short_name(name: str) -> bool:
    return name != HEAD and not name.startswith("refs/") and not is_full_commit(name)
