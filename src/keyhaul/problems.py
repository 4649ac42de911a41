"""An error or a warning as data: the shape that JSON, the log and the stored status give it."""

import re
from typing import Self

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from keyhaul.errors import KeyhaulError, format_key_path

_DETAILS = 10
_PART_OF_A_KEY = re.compile(r"(?<= )(?:age1[a-z0-9]*|ssh-(?:rsa|ed25519) \S*)\Z")
"""Somebody would copy it."""


class Problem(Struct, rename="camel", kw_only=True, frozen=True):
    code: str
    message: str
    file: str | None = None
    line: int | None = None
    object: str | None = None
    key_path: str | None = None
    details: tuple[str, ...] = ()
    hint: str | None = None
    temporary: bool = False
    cluster: str | UnsetType = UNSET
    """Unless it is the synced one."""
    units: tuple[str, ...] | UnsetType = UNSET
    """Those that it fails, unless it is an error of the whole sync."""

    @classmethod
    def of(cls, error: KeyhaulError) -> Self:
        return cls(
            code=error.code,
            message=storable(error.message),
            file=error.file and storable(error.file),
            line=error.line,
            object=error.subject and storable(error.subject),
            key_path=storable(format_key_path(error.key_path)) or None,
            details=tuple(map(storable, error.details)),
            hint=error.hint and storable(error.hint),
            temporary=error.temporary,
        )

    def fails(self, unit: str) -> bool:
        return unit in (self.units or ())

    @property
    def without_units(self) -> Self:
        return replace(self, units=UNSET)

    @property
    def headline(self) -> str:
        key_path = (self.key_path,) if self.key_path else ()
        error = KeyhaulError(
            self.message, file=self.file, line=self.line, subject=self.object, key_path=key_path
        )
        return f"on {self.cluster}: {error}" if self.cluster else str(error)


def storable(text: str) -> str:
    """File names need not be UTF-8, but JSON must be."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def shortened(text: str, most_bytes: int = 500) -> str:
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) <= most_bytes:
        return text
    return _PART_OF_A_KEY.sub("", encoded[: most_bytes - 3].decode(errors="ignore")) + "..."


def brief(problem: Problem) -> Problem:
    """Cut to size, for places that hold little."""
    return replace(
        problem.without_units,
        message=shortened(problem.message),
        file=problem.file and shortened(problem.file),
        object=problem.object and shortened(problem.object),
        key_path=problem.key_path and shortened(problem.key_path),
        details=tuple(map(shortened, problem.details[:_DETAILS])),
        hint=problem.hint and shortened(problem.hint),
    )
