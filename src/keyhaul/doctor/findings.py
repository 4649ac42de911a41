"""What doctor found. These are the shapes of `-o json`, so fields may be added but never changed."""

from enum import StrEnum

from msgspec import Struct

from keyhaul.errors import KeyhaulError
from keyhaul.problems import Problem, storable
from keyhaul.secrets.keys.provider import Cause


class CheckStatus(StrEnum):
    OK = "ok"
    FAILED = "failed"
    NOT_NEEDED = "not-needed"
    """It does not work here, and nothing depends on it."""


class CheckStep(Struct, frozen=True):
    name: str
    seconds: float


class KeyFinding(Struct, kw_only=True):
    provider: str
    key: str
    role: str | None = None
    profile: str | None = None
    context: str | None = None
    status: CheckStatus
    files: list[str]
    credential: str | None
    seconds: float
    steps: list[CheckStep]
    cause: Cause | None = None
    reason: str | None = None
    hint: str | None = None


class Check(Struct, kw_only=True):
    """The source, a program or the cluster."""

    name: str
    status: CheckStatus
    seconds: float = 0.0
    detail: str
    hint: str | None = None


class Diagnosis(Struct, rename="camel", kw_only=True):
    ok: bool = False
    keys: list[KeyFinding] = []
    unopened_files: list[str] = []
    checks: list[Check] = []
    warnings: list[Problem] = []
    errors: list[Problem] = []


def passed(name: str, detail: str, seconds: float) -> Check:
    return Check(name=name, status=CheckStatus.OK, seconds=round(seconds, 3), detail=storable(detail))


def failed(
    name: str, error: KeyhaulError, seconds: float = 0.0, status: CheckStatus = CheckStatus.FAILED
) -> Check:
    detail = storable("; ".join([str(error), *error.details]))
    return Check(name=name, status=status, seconds=round(seconds, 3), detail=detail, hint=error.hint)
