"""The shapes of `explain -o json`. Fields and codes may be added, never changed. None holds a value."""

from enum import StrEnum
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from keyhaul.problems import Problem

UNKNOWN = "<encrypted>"
"""For a part of an object's name that no key at hand opens."""


class FileUse(StrEnum):
    UNIT = "unit"
    RESOURCE = "resource"
    COMPONENT = "component"
    PATCH = "patch"
    GENERATOR_INPUT = "generator input"
    KSOPS_FILE = "KSOPS file"
    CHART_FILE = "chart file"
    VALUES_FILE = "values file"
    IMPORT = "import"
    CONFIGURATION = "configuration"


class Obstacle(StrEnum):
    OUTSIDE_PATHS = "outside-paths"
    NOT_LISTED = "not-listed"
    UNLISTED_KUSTOMIZATION = "unlisted-kustomization"
    IGNORED = "ignored"
    WRONG_SUFFIX = "wrong-suffix"
    NOT_A_MANIFEST = "not-a-manifest"
    CHART = "chart"
    PASSED_OVER = "passed-over"
    GENERATED = "generated"
    SUSPENDED = "suspended"
    NOT_FOLLOWED = "not-followed"
    UNIT_FAILED = "unit-failed"


class ChainStep(Struct, rename="camel", frozen=True):
    """A unit or a file, and what the step before it uses it as."""

    name: str
    role: FileUse
    declared_in: str | None = None


class Reason(Struct, rename="camel", frozen=True):
    code: Obstacle
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    add: str | None = None
    """With `file` and `line`, the text to add below that line."""
    details: tuple[str, ...] = ()


class ExplainedRecipient(Struct, rename="camel", frozen=True):
    scheme: str
    provider: str
    key: str
    group: int = 1
    opened_with: str | None = None
    reason: str | None = None
    """Why it does not open the file. With neither, it was not needed."""


class Encryption(Struct, rename="camel", kw_only=True, frozen=True):
    schemes: tuple[str, ...]
    opens: bool
    rule: str | None = None
    threshold: int = 1
    recipients: tuple[ExplainedRecipient, ...] = ()
    problem: Problem | None = None


class Yielded(Struct, rename="camel", kw_only=True, frozen=True):
    api_version: str
    kind: str
    namespace: str | None
    name: str
    unit: str
    cluster: str | UnsetType = UNSET
    """Unless it is for the synced one."""
    unsent: str | None = None
    last_result: Literal["applied", "pending", "failed", "stale", "absent"] | None = None
    stays_because: str | UnsetType = UNSET
    """Why a stale one has not been pruned."""
    errors: tuple[Problem, ...] = ()

    @property
    def label(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class LastSync(Struct, rename="camel", frozen=True):
    state: str
    revision: str | None = None
    reason: str | None = None
    """Why the state is `unknown`."""


class Explanation(Struct, rename="camel", kw_only=True, frozen=True):
    ok: bool = True
    """The question was answered. `included` is the answer."""
    file: str
    stored_as: str | None
    included: bool
    chains: tuple[tuple[ChainStep, ...], ...]
    more_chains: bool
    reasons: tuple[Reason, ...]
    encryption: Encryption | None
    objects: tuple[Yielded, ...]
    cluster: LastSync | None = None
