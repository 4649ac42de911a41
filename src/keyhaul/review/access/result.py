"""What `access` found, as its JSON has it. It holds no value, and no hash of one."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from keyhaul.problems import Problem


class Because(StrEnum):
    RECIPIENT = "recipient"
    DATA_KEY = "data-key"
    GIT_CRYPT = "git-crypt"
    CLEAR = "clear"


class Reader(Struct, frozen=True):
    provider: str
    key: str
    names: tuple[str, ...] = ()


class FileAccess(Struct, rename="camel", kw_only=True):
    file: str
    part: str | None
    """The value that is a SOPS file itself."""
    scheme: str
    groups: list[list[Reader]]
    threshold: int


class ClusterReader(Struct, rename="camel"):
    reader: Reader
    files: int
    """Those that it opens alone."""
    shared_files: int
    """Those for which it needs other key groups too."""


class ClusterAccess(Struct):
    name: str
    files: list[str]
    readers: list[ClusterReader]


class ValueInUse(Struct, rename="camel", kw_only=True):
    file: str
    object: str | None
    key_path: str
    since: datetime | None
    """Of the first commit that has it. None if there is none."""
    days: int | None
    may_be_older: bool
    expires: list[datetime]
    """For each certificate in it."""


class ExposedValue(ValueInUse, kw_only=True):
    because: Because
    partly: bool
    seen_in: str | None
    """The file in which it could be read. None for the message of a commit."""
    seen_at: str | None
    """The commit. None for the work tree."""
    only_in_head: bool
    """The work tree no longer has it, but that is not committed."""


class Unknown(Struct, frozen=True):
    reason: str
    file: str | None = None
    commit: str | None = None
    hint: str | None = None


class AccessReport(Struct, rename="camel", kw_only=True):
    ok: bool = True
    keys: list[Reader] = []
    """Those that `--key` stands for."""
    commits: int = 0
    files: list[FileAccess] = []
    clusters: list[ClusterAccess] = []
    values: list[ValueInUse] = []
    exposed: list[ExposedValue] = []
    unknown: list[Unknown] = []
    accepted: int = 0
    """The entries that options took out of those two lists."""
    warnings: list[Problem] = []
    errors: list[Problem] = []
